"""Host arrays in a call on a GPU: by value, as ``out``, and uploaded."""

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal

import numbatex as nt
from numbatex_tests.shaders.support import function_from
from numbatex_tests.support import MLIR

pytestmark = [pytest.mark.backend, pytest.mark.skipif(MLIR, reason="numba-cuda compiles shaders")]
DATA = np.arange(90, dtype=np.float32).reshape(9, 10)
scaled = nt.shader(lambda at, small, a: small[0][at[0] % 2, 1] * a[at])
twice = nt.shader(lambda at, a: 2 * a[at])
moving = nt.shader(function_from("b[at] += a[at]\n return a[at]", "a, b"))


@pytest.fixture
def gpu():
    """The way there and the way back."""
    return cuda.to_device, lambda array: array.copy_to_host()


@pytest.mark.sampled(1)
@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "c8", "i2", "u8", "?"])
def test_a_small_array_is_passed_by_value(gpu, dtype):
    there, back = gpu
    array, small = there(DATA), np.array([[0, 0, 0], [3, 0, 0]], dtype).T[:2]
    for step in range(2):
        small[1, 1] = step * (1 + 2j if dtype == "c8" else 1)
        expected = small[np.arange(9) % 2, 1:] * DATA
        found, total = (scaled((small,), array, shape=(9, 10), reduce=r) for r in (None, "sum"))
        small[1, 1] = 0  # The calls have their values already.
        assert_array_equal(back(found), expected)
        assert back(total) == expected.sum()


def test_what_cannot_be_passed_by_value(gpu):
    array = gpu[0](DATA)
    with pytest.raises(ValueError, match="writes b, a NumPy array that a GPU is passed by value"):
        moving(array, np.zeros((2, 2), np.float32), shape=(2, 2))
    with pytest.raises(TypeError, match="behind your back"):
        moving(array, np.zeros((1, 65), np.float32), shape=(1, 2))
    assert type(twice(np.ones(3), shape=3)) is np.ndarray


@pytest.mark.parametrize("order", ["C", "F", "strided", "swapped"])
def test_a_host_out(gpu, order):
    whole = np.full(
        (9, 20), -1, ">f4" if order == "swapped" else "f4", "F" if order == "F" else "C"
    )
    out = whole[::-1, ::2] if order == "strided" else whole[:, :10]
    array = gpu[0](DATA)
    assert twice(array, out=out) is out
    assert_array_equal(out, 2 * DATA)
    assert (whole == -1).sum() == 90


def test_a_host_out_for_a_reduction_and_beside_an_output(gpu):
    array, total, out = gpu[0](DATA), np.zeros(()), np.zeros((9, 10), np.int16)
    assert twice(array, shape=(9, 10), reduce="sum", out=total) == 2 * DATA.sum()
    same, other = moving(array, nt.Output((9, 10)), out=out)
    assert same is out and (out == DATA).all() and (gpu[1](other) == DATA).all()
    with pytest.raises(ValueError, match="read-only"):
        twice(array, out=np.broadcast_to(total, (9, 10)))


@pytest.mark.parametrize("shape", [(9, 10), (2, 3)])
def test_naming_the_gpu_uploads_the_arguments_and_returns_what_was_written(gpu, shape):
    source, target = DATA[: shape[0], : shape[1]], np.ones(shape)
    found = moving(source, target, shape=shape, device="cuda")
    assert_array_equal(gpu[1](found), source)
    moving(source[:0], np.ones((0, 3)), out=np.ones((0, 3)), device="cuda")
    assert_array_equal(target, source + 1)
    out = np.zeros(shape)
    assert moving(target, target, out=out, device="cuda") is out
    assert_array_equal([out, target], [2 * (source + 1)] * 2)


def test_uploads_of_records_and_in_place(gpu):
    records = np.zeros(70, np.dtype([("x", "f4"), ("n", "i8")], align=True))
    records["n"] = values = np.arange(70)
    nt.shader(function_from("r[at]['x'] = r[at]['n']\n", "r"))(records, shape=70, device="cuda")
    assert (records["x"] == values).all()
    nt.shader(lambda at, a: a[69 - at[0]])(values, out=values, device="cuda")
    assert values.tolist() == list(range(69, -1, -1))


def test_uploads_that_would_go_wrong_are_refused(gpu):
    data = DATA.copy()
    with pytest.raises(ValueError, match="shares memory"):
        moving(data[1:], data[:-1], shape=(8, 10), device="cuda")
    with pytest.raises(ValueError, match="read-only"):
        moving(data, np.broadcast_to(np.zeros(10), (9, 10)), shape=(9, 10), device="cuda")
    with pytest.raises(ValueError, match="disagrees with the arguments"):
        moving(nt.Texture(DATA, device="cpu"), data, shape=(9, 10), device="cuda")
    assert_array_equal(data, DATA)
