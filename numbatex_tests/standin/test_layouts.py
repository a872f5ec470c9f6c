"""Kernels that are compiled for their arrays' layout. A reduction runs a GPU's own program."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numbatex as nt
from numbatex.launch.arguments import ArrayForm
from numbatex.lifting.results import Element, Layout, Result, Rows, Use
from numbatex.runtime.adapters import OTHER
from numbatex.shaders.gpu_forms import kernel_layout
from numbatex_tests.derivatives import test_channels
from numbatex_tests.shaders import test_paths
from numbatex_tests.shaders.support import function_from
from numbatex_tests.shaders.test_vector_sampling import by_scipy
from numbatex_tests.standin.libraries import Exported, settled

F32 = np.dtype("f4")


def form(shape, strides, misalignment=0):
    return ArrayForm(OTHER, F32, shape, strides, misalignment, None, False)


@pytest.mark.parametrize(
    ("out", "argument", "expected"),
    [
        (form((9,), (4,)), form((9, 4), (16, 4)), Layout((Rows(-1, 4, 4, 16),), True)),
        (form((9, 4), (16, 4), 8), form((9, 4), (32, 4)), Layout((Rows(-2, 4, 4, 8),), True)),
        (form((0,), (4,)), form((3, 9, 4), (148, 16, 4)), Layout((Rows(-1, 4, 4, 4),), True)),
        (form((9,), (4,)), form((9, 8), (32, 4)), Layout((), True)),
        (form((9,), (4,)), form((0,), (4,)), Layout()),
        (form((9,), (4,)), form((2**30,), (0,)), Layout()),
        (form((9,), (4,)), form((2, 2), (-(2**29), 2**29)), Layout()),
        (form((2**29,), (4,)), form((9,), (4,)), Layout()),
    ],
)
def test_what_a_kernel_may_rely_on(out, argument, expected):
    element = Element(lambda: None, 1, Result(F32, 4), (), samples_arrays=True)
    assert kernel_layout(element, (9,), [out], [argument]) == expected


@pytest.mark.parametrize(("shape", "expected"), [((99,), True), ((99, 12), True), ((2, 18), False)])
def test_paths_are_spread_unless_a_row_has_several_for_each_texel(shape, expected):
    uses, forms = [Use(reads=True), Use(writes=True)], [form((99,), (4,)), form((9, 9), (36, 4))]
    element = Element(lambda: None, len(shape), None, (), uses=uses, reads=64, samples_arrays=True)
    assert kernel_layout(element, shape, [], forms).has_spread_paths == expected


@pytest.mark.sampled(1)
@pytest.mark.parametrize("address", ["clamp", "border"])
def test_positions_beyond_32_bits_and_an_empty_slice(driver, address):
    driver.push(0)
    line = np.float32([1, 2, 4])
    points = np.float32([[-(2**40)], [-(2**31)], [0.25], [1.75], [2**30], [2**31], [2**32 + 512]])
    body = f"nt.interp.linear(a, p[at[0]], address={address!r}) + nt.interp.linear(a[n:], 0.5)"
    given = Exported(driver, line), Exported(driver, points), 3
    shader = nt.shader(function_from(body, "a, p, n"))
    found = shader(*given, shape=(7, 1), reduce="sum", axis=1)
    expected = by_scipy(line[None], points.clip(-9, 9), address=address)[:, 0]
    assert_allclose(settled(driver, found), expected)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("shape", test_paths.SHAPES)
def test_sums_that_are_held_along_paths(driver, shape, monkeypatch):
    monkeypatch.setattr("numbatex.shaders.sums._MOST_ELEMENTS", 0)  # As for a large array.
    driver.push(0)

    def run(memory, placing, *paths):
        memory, total = Exported(driver, memory), Exported(driver, memory)
        total.values = test_channels.within(memory.values, shape, *placing)
        given = total, *(Exported(driver, array) for array in paths), test_paths.STEPS
        settled(driver, nt.shader(test_paths.splat)(*given, shape=30, reduce="sum"))
        return settled(driver, memory)

    test_paths.check_paths(run, shape, test_paths.PLACINGS[1:2], 30)
