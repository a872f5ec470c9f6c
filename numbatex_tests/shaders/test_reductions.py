"""``reduce=`` and ``axis=``, against NumPy."""

import math

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex.runtime import threads
from numbatex_tests.shaders.support import function_from
from numbatex_tests.support import MLIR, SIMULATED, on_host, placed

pytestmark = pytest.mark.skipif(MLIR, reason="numba-cuda compiles shaders")
element = nt.shader(lambda at, a: a[at])
pair = nt.shader(lambda at, a: (a[at], -a[at]))
#: A shape, the axes, an operation and a dtype.
CASES = [
    ((5000,), None, "sum", "f4"),
    ((7, 45), None, "mean", "f4"),
    ((3, 9, 40), (1, 2), "max", "f4"),
    ((300, 3), 0, "min", "f8"),
    ((300, 3), -1, "sum", "c8"),
    ((2, 3, 5, 7), (0, 2), "sum", "u1"),
    ((70, 2, 33), (2, 0), "mean", "i4"),
    ((4, 5), (), "sum", "f2"),
    ((9, 11), 1, "min", "i2"),
    ((9, 11), None, "max", "?"),
]


def values(shape, dtype):
    rng = np.random.default_rng(0)
    data = rng.uniform(0 if dtype == "u1" else -200, 250, shape)
    return (data + 1j * data[::-1] if dtype == "c8" else data).astype(dtype)


def check(found, data, axis, operation):
    exact = data.astype(np.result_type(data, np.int64 if data.dtype.kind in "biu" else np.float64))
    expected = np.asarray(getattr(exact, operation)(axis))
    if operation in ("min", "max"):
        expected = expected.astype(data.dtype)
    elif data.dtype.kind in "fc":
        expected = expected.astype(np.result_type(data, np.float32))
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert_allclose(found * 1, expected * 1, rtol=1e-14)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(("shape", "axis", "operation", "dtype"), CASES)
def test_against_numpy(device, shape, axis, operation, dtype):
    data = values(shape, dtype)
    found = element(placed(data), shape=shape, reduce=operation, axis=axis)
    check(on_host(found), data, axis, operation)


@pytest.mark.compiler
@pytest.mark.sampled(1)
@pytest.mark.parametrize("axis", [None, 0, 1, (0, 2), (1, 2)])
def test_a_large_sum_is_rounded_once_and_its_bits_ignore_the_threads(device, axis, monkeypatch):
    data = values((65, 300, 257), "f4")
    check(
        on_host(element(placed(data), shape=data.shape, reduce="sum", axis=axis)), data, axis, "sum"
    )
    found = []
    for count in (1, 3):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
        sums = element(placed(data), shape=data.shape, reduce="sum", axis=axis, dtype="f8")
        found.append(on_host(sums).tobytes())
    assert found[0] == found[1]


def test_channels_and_out(device):
    data = values((6, 7), "f4")
    found = pair(placed(data), shape=(6, 7), reduce="max")
    assert on_host(found).tolist() == [data.max(), -data.min()]
    out = placed(np.zeros((2, 7), np.float32))
    assert pair(placed(data), shape=(6, 7), reduce="max", axis=0, out=out, channel_axis=0) is out
    assert_array_equal(on_host(out), [data.max(0), -data.min(0)])


def test_out_may_be_part_of_what_is_read(device):
    data = placed(np.arange(12, dtype=np.float32).reshape(3, 4))
    element(data, shape=(3, 4), reduce="sum", axis=0, out=data[0])
    assert on_host(data)[0].tolist() == [12, 15, 18, 21]


@pytest.mark.parametrize("operation", ["sum", "min", "max"])
def test_a_nan_reaches_the_result(device, operation):
    data = np.ones((3, 9), np.float32)
    data[0, 0] = data[1, 8] = np.nan
    found = element(placed(data), shape=(3, 9), reduce=operation, axis=1)
    assert_array_equal(on_host(found), getattr(data, operation)(1))


def test_integers_are_exact_and_weak_floats_follow_the_dtype(device):
    large = nt.shader(lambda at: 2**55 + at[0])
    assert on_host(large(shape=100, reduce="sum")) == 100 * 2**55 + 4950
    tenth = nt.shader(lambda at: 0.1 * at[0])
    assert math.isclose(on_host(tenth(shape=100, reduce="sum", dtype="f8")), 495, rel_tol=1e-14)


def test_the_greatest_real_number_may_be_stored_as_a_complex_one(device):
    found = element(placed(np.float32([1, 3, 2])), shape=3, reduce="max", dtype="c16")
    assert found.dtype == np.complex128 and on_host(found) == 3


def test_no_elements(device):
    empty = placed(np.zeros((0, 3), np.float32))
    assert on_host(element(empty, shape=(0, 3), reduce="sum", axis=0)).tolist() == [0, 0, 0]
    assert element(empty, shape=(0, 3), reduce="max", axis=1).shape == (0,)
    for axis in (None, None, -2):
        with pytest.warns(RuntimeWarning, match="mean of no elements") as caught:
            assert np.isnan(on_host(element(empty, shape=(0, 3), reduce="mean", axis=axis))).all()
        assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(ValueError, match="no value for no elements"):
        element(empty, shape=(0, 3), reduce="min")


@pytest.mark.parametrize(
    ("body", "options", "error", "message"),
    [
        ("1.0", {"reduce": "prod"}, ValueError, "not known"),
        ("1.0", {"reduce": np.sum}, ValueError, "not known"),
        ("1.0", {"axis": 0}, TypeError, "names the axes to reduce"),
        ("1.0", {"reduce": "sum", "axis": 2}, ValueError, "different axes"),
        ("1.0", {"reduce": "sum", "axis": (1, -1)}, ValueError, "different axes"),
        ("1.0", {"reduce": "sum", "dtype": "i4"}, TypeError, "would truncate"),
        ("1.0", {"reduce": "sum", "out": (3,)}, ValueError, r"the reduction has \(\)"),
        ("1.0", {"reduce": "sum", "out": (1,), "shape": None}, TypeError, "as shape="),
        ("1.0, 2.0", {"reduce": "sum", "out": (2,)}, ValueError, "never guessed"),
        ("1j", {"reduce": "max"}, TypeError, "needs real numbers"),
        ("None", {"reduce": "sum"}, TypeError, "returns nothing"),
    ],
)
def test_bad_calls(device, body, options, error, message):
    if "out" in options:
        options = options | {"out": placed(np.zeros(options["out"], np.float32))}
    with pytest.raises(error, match=message):
        nt.shader(function_from(body))(**{"shape": (3, 4)} | options)


@pytest.mark.skipif(not SIMULATED, reason="only the simulator runs the function's own Python")
def test_a_function_that_prints_is_reduced_too(capfd):
    shader = nt.shader(function_from("print(at[0])\n return at[0] + 0.5, at[1]"))
    assert on_host(shader(shape=(2, 3), reduce="mean", axis=1)).tolist() == [[0.5, 1], [1.5, 1]]
