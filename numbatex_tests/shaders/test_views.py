"""Whole views of any size: their reductions, and changing them in place. NumPy is the reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex_tests.derivatives.support import gradient
from numbatex_tests.shaders.support import evaluated, function_from
from numbatex_tests.support import MLIR, on_host, placed

pytestmark = pytest.mark.skipif(MLIR, reason="numba-cuda compiles shaders")


@pytest.mark.compiler
@pytest.mark.sampled(1)
@pytest.mark.parametrize("fastmath", [True, False])
def test_a_mean_of_many_terms_is_accurate(device, fastmath):
    tenths = np.full((4, 2**20), 0.1, np.float32)
    found = evaluated("a.mean(), a[0].sum()", options={"fastmath": fastmath}, a=tenths)
    assert_allclose(found[0], [0.1, 0.1 * 2**20], rtol=2e-7)


def test_a_sum_that_is_not_finite(device):
    rows = np.float32([[1, np.inf, 1], [np.inf, -np.inf, 1], [np.nan, 1, 1], [-3e38, -3e38, 1]])
    assert_array_equal(evaluated("a[at].sum()", 4, a=rows), [np.inf, np.nan, np.nan, -np.inf])


@pytest.mark.sampled(0)
def test_a_sum_has_a_derivative(device):
    a = np.arange(140, dtype=np.float32).reshape(2, 70)
    found = gradient(lambda at, a: a.mean() + np.dot(a[0], a[1]), "a", a, shape=1)
    assert_allclose(found, 1 / 140 + a[::-1], rtol=1e-6)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("return np.sum(a[i]), np.mean(b), np.max(a[i]), np.dot(a[i], b[i, ::-1])", "f4"),
        ("return np.sum(a[i]), np.mean(b), np.dot(a[i], b[i])", "c8"),
        ("return np.sum(a[i]), np.dot(a[i], b[i]), a[i].any(), np.all(a[i]), b.all()", "i4"),
        ("return a[i].argmax(), a.argmin(), b[i, :3].argmax()", "i2"),
        ("a[i, 9] = a[i, 5] = math.nan\n return a[i].argmax(), a[i].argmin()", "f4"),
        ("a[i] += 1\n a[i] *= b[i]\n a[i, 2:] -= b[0, :1]", "f4"),
        ("a += b[i]\n", "i4"),
        ("r = a[i, :3]\n s = r\n r += (1, 2, 3)\n r *= 2\n return s[1]", "f4"),
        ("a[i] = a[i][::-1]\n a[i, :5] = a[i, 4::-1]", "f4"),
        ("a[i, :4] = (a[i, :4].reshape(2, 2).T * 2).reshape(4)\n", "f4"),
        ("m = a[i, :4].reshape(2, 2).copy()\n a[i, 0] = 9\n return m[0, 0]", "f4"),
    ],
)
def test_statements(device, body, dtype):
    function, rng = function_from(f"i = at[0]\n {body}\n", "a, b"), np.random.default_rng(0)
    a, b = (rng.integers(low, 9, (2, 70, 2)) @ (1, 1j) for low in (0, 1))
    a, b = ((x if dtype == "c8" else x.real).astype(dtype) for x in (a, b))
    given = placed(a.copy()), placed(b)
    found = nt.shader(function)(*given, shape=2)
    expected = [function((i,), a, b) for i in range(2)]
    assert_array_equal(on_host(given[0]), a)
    if expected[0] is not None:
        assert_allclose(on_host(found), expected, rtol=1e-6)


def test_an_in_place_operator_on_a_local_array(device):
    body = "t = cuda.local.array(99, np.float32)\n t += 3\n t *= 2\n return t.sum()"
    assert evaluated(body) == 6 * 99
