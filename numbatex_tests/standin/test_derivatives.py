"""A derivative's call on a GPU: its plans on the stand-in, and its sums thread by thread."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numbatex as nt
from numbatex_tests.derivatives.test_loops import product, until_dark
from numbatex_tests.standin.libraries import MAKERS, settled


@nt.shader
def mismatch(at, moving, fixed, pose, gain):
    return (gain * nt.interp.linear(moving, pose[0] * (at[0] + 0.5) + pose[1]) - fixed[at]) ** 2


@pytest.mark.sampled(1)
@pytest.mark.parametrize("library", MAKERS)
def test_a_loss_with_the_gradients_of_a_pose_a_float_and_a_picture(driver, library):
    driver.push(0)
    moving, fixed, pose = np.float32([0, 2, 4, 6]), np.float32([1, 1, 1]), np.float32([1, 0.5])
    arrays = [MAKERS[library](driver, array) for array in (moving, fixed)]
    function = nt.value_and_grad(mismatch, ("moving", "pose", "gain"))
    loss, gradients = function(*arrays, pose, 1.0, shape=3, stream=driver.stream())
    # The samples are 1, 3 and 5, so the errors' slopes are 0, 4 and 8.
    expected = 20, [0, 2, 6, 4], [2 * (4 * 1.5 + 8 * 2.5), 24], 52
    for found, value in zip((loss, *gradients), expected, strict=True):
        assert_allclose(settled(driver, found), value, 1e-6)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("function", "last"), [(product, 200), (until_dark, 0.6)])
def test_a_loops_gradient_is_the_one_that_the_cpu_gives(driver, function, last):
    driver.push(0)
    a, cotangent = np.linspace(0.001, 0.9 if last < 1 else 0.01, 200), np.array([1.0, 2.0])
    back, make = nt.vjp(nt.shader(function), "a"), next(iter(MAKERS.values()))
    arrays = make(driver, a), make(driver, cotangent)
    found = back(arrays[0], last, cotangent=arrays[1])
    assert_allclose(settled(driver, found), back(a, last, cotangent=cotangent), 1e-12)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("library", MAKERS)
def test_temporaries_outlive_their_kernels_on_a_named_stream(driver, library):
    driver.push(0)
    a, tangent = (MAKERS[library](driver, x) for x in (np.float32([1, 3, 2]), np.ones(3, "u1")))
    forward = nt.jvp(nt.shader(lambda at, a: a[at] ** 2), "a")
    found = forward(a, tangent=tangent, shape=3, reduce="max", stream=driver.stream())
    assert [settled(driver, array) for array in found] == [9, 6]
