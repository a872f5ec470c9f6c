"""A hidden batch axis gives what one call for each of its members would."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numbatex as nt
from numbatex.shaders.outputs import Batch, Options
from numbatex_tests.support import MLIR, on_host, placed

pytestmark = pytest.mark.skipif(MLIR, reason="numba-cuda compiles shaders")
RNG = np.random.default_rng(0)


@nt.shader
def weighted(at, common, pair, total):
    data, (weight, is_doubled) = pair
    value = data[at] * weight * len(at) * (2 if is_doubled else 1) + common[at[-1]]
    total[at[0] % 2] += value
    return value


def check(there, back, shape, reduce):
    data, common = RNG.random((3, *shape), np.float32), RNG.random(shape[-1], np.float32)
    weights, flags = np.array([0.5, -1, 3]), np.array([True, False, True])
    expected = (data.T * weights * len(shape) * (1 + flags)).T + common
    given = there(common), (there(data), (there(weights), there(flags))), nt.Output((3, 2))
    axes = tuple(range(1, data.ndim)) if reduce else None
    options = Options(data.shape, None, None, reduce, axes, batch=Batch((1, 4), (2, 3)))
    found, totals = map(back, weighted.run(given, None, options))
    assert_allclose(found, expected.sum(axes) if reduce else expected, rtol=1e-5, atol=1e-5)
    halves = [expected[:, k::2].reshape(3, -1).sum(1) for k in (0, 1)]
    assert_allclose(totals.T, halves, rtol=1e-5, atol=1e-5)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("shape", [(7,), (5, 18), (2, 3, 4, 17)])
@pytest.mark.parametrize("reduce", [None, "sum"])
def test_arrays_numbers_and_outputs(device, shape, reduce):
    check(placed, on_host, shape, reduce)


@pytest.mark.sampled(0)
@pytest.mark.compiler
def test_a_member_is_as_accurate_as_it_is_alone(device):
    splat = nt.shader(lambda at, a: nt.interp.linear_adjoint(a, 2.0**-25, 0.5))
    array = placed(np.ones((257, 4096), np.float32))
    splat.run((array,), None, Options((257, 400), None, None, batch=Batch((0,))))
    assert_allclose(on_host(array)[:, 0], 1 + 400 * 2.0**-25, rtol=2e-7)


def test_a_batch_that_does_not_fit_is_refused(device):
    fill = nt.shader(lambda at, a, b: nt.interp.linear_adjoint(b, a[at], 0.5))
    a, b = placed(np.ones((3, 4), np.float32)), placed(np.ones(4, np.float32))
    with pytest.raises(ValueError, match="a batch of 2 needs"):
        fill.run((a, b), None, Options((2, 4), None, None, batch=Batch((0,))))
    with pytest.raises(ValueError, match="writes b, which all the members of a batch share"):
        fill.run((a, b), None, Options((3, 4), None, None, batch=Batch((0,))))
