import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import cuda
from numpy.testing import assert_array_equal

import numbatex as nt
from numbatex_tests.support import DTYPES, GEOMETRIES, SIMULATED, random_texels

pytestmark = pytest.mark.backend
PLACES = {"host": np.copy, "device": cuda.to_device}


def on_host(array):
    return array if isinstance(array, np.ndarray) else array.copy_to_host()


class Exported:
    """A view of device memory in any layout that NumPy can describe."""

    def __init__(self, base, view):
        self.memory = cuda.to_device(base.view(np.uint8).ravel())
        start = (
            self.memory.__cuda_array_interface__["data"][0] + view.ctypes.data - base.ctypes.data
        )
        self.__cuda_array_interface__ = view.__array_interface__ | {
            "data": (start, False),
            "version": 3,
        }


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("place", PLACES)
def test_round_trip_of_every_format(geometry, place):
    shape, storage = GEOMETRIES[geometry]
    for dtype, channels in itertools.product(DTYPES, [1, 2, 3, 4]):
        data = random_texels((*shape, channels), dtype)
        array = nt.to_cuda_array(PLACES[place](data), channel_axis=-1, **storage)
        assert (array.shape, array.dtype, array.channels, array.levels) == (
            shape,
            dtype,
            channels,
            1,
        )
        assert array.nbytes == data.nbytes // channels * (4 if channels == 3 else channels)
        assert_array_equal(
            array.copy_to_host(), data[..., 0] if channels == 1 else data, strict=True
        )
        out = PLACES[place](np.zeros_like(data))
        assert array.copy_to(out) is out
        assert_array_equal(on_host(out), data)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_new_arrays_are_zero(geometry):
    shape, storage = GEOMETRIES[geometry]
    nt.to_cuda_array(np.ones(shape, np.float32), **storage).close()
    nt.free_unused()
    assert not nt.CudaArray(shape, np.float32, **storage).copy_to_host().any()


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("place", PLACES)
@given(choices=st.data())
def test_boxes(geometry, place, choices):
    shape, storage = GEOMETRIES[geometry]
    origin = tuple(choices.draw(st.integers(0, n - 1)) for n in shape)
    box = tuple(slice(a, choices.draw(st.integers(a + 1, n))) for a, n in zip(origin, shape))
    expected = random_texels(shape, "uint8")
    array = nt.to_cuda_array(expected, **storage)
    part = random_texels(expected[box].shape, "uint8", 1)
    array.copy_from(PLACES[place](part), origin=origin)
    expected[box] = part
    assert_array_equal(array.copy_to_host(), expected)
    assert_array_equal(on_host(array.copy_to(PLACES[place](part * 0), origin=origin)), part)


VIEWS = {
    "every other": lambda a: a[:, ::2],
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, ::-1],
    "rows apart": lambda a: a[1::2, 3:],
    "big-endian": lambda a: a.view(">i4"),
    "unaligned": lambda a: a.view(np.uint8)[:, 1:-3].view(np.int32),
}


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("place", ["host", pytest.param("device", marks=pytest.mark.gpu)])
def test_any_strides_and_byte_order(name, place):
    base = random_texels((6, 10), "int32")
    view = VIEWS[name](base)
    array = nt.to_cuda_array(view if place == "host" else Exported(base, view))
    assert_array_equal(array.copy_to_host(), view)
    blank, expected = np.zeros_like(base), np.zeros_like(base)
    VIEWS[name](expected)[...] = view
    out = array.copy_to(
        VIEWS[name](blank) if place == "host" else Exported(blank, VIEWS[name](blank))
    )
    assert (blank if place == "host" else out.memory.copy_to_host()).tobytes() == expected.tobytes()


def test_broadcasts_and_array_likes():
    assert nt.to_cuda_array([[1, 2]], dtype=np.uint8).copy_to_host().tolist() == [[1, 2]]
    assert nt.to_cuda_array(memoryview(b"ab")).copy_to_host().tolist() == [97, 98]
    assert (
        nt.to_cuda_array(np.broadcast_to(np.int8(3), (2, 2))).copy_to_host().tolist()
        == [[3, 3]] * 2
    )


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
@pytest.mark.parametrize("place", PLACES)
def test_the_channel_axis_may_be_anywhere(axis, place):
    data = random_texels((2, 3, 4), "float32")
    array = nt.to_cuda_array(PLACES[place](data), channel_axis=axis)
    assert_array_equal(array.copy_to_host(), np.moveaxis(data, axis, -1))
    assert_array_equal(on_host(array.copy_to(PLACES[place](data * 0), channel_axis=axis)), data)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("values", "source", "target"),
    [
        ([0.1, 1e5, -3], "float64", "float16"),
        ([-0.9, 255.9, 7], "float32", "uint8"),
        ([-3.5, 100], "float16", "int8"),
        ([2**32 - 1, 0], "int64", "uint32"),
        ([2**63, 16777217], "uint64", "float32"),
        ([True, False], "bool", "float32"),
    ],
)
def test_dtype_converts_as_astype_does(place, values, source, target):
    data = np.array(values, source)
    with np.errstate(over="ignore"):
        expected = data.astype(target)
    assert_array_equal(
        nt.to_cuda_array(PLACES[place](data), dtype=target).copy_to_host(), expected, strict=True
    )


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("value", [256, -1, 256.0, float("nan"), float("-inf")])
def test_dtype_refuses_a_value_that_does_not_fit(place, value):
    with pytest.raises(ValueError, match=f"holds {value}, which dtype=uint8 cannot.*0 to 255"):
        nt.to_cuda_array(PLACES[place](np.array([1, value, 2])), dtype=np.uint8)


@pytest.mark.parametrize("place", PLACES)
def test_copies_convert_only_without_loss(place):
    array = nt.CudaArray((2,), np.float32)
    array.copy_from(PLACES[place](np.array([1, 2], np.int16)))
    array.copy_from(PLACES[place](np.array([0.5])), origin=1)
    for refused in (
        np.array([3, 4], np.int32),
        np.array([3, 4], np.complex64),
        np.zeros(3, np.float32),
    ):
        with pytest.raises((TypeError, ValueError)):
            array.copy_from(PLACES[place](refused))
    with pytest.raises(TypeError, match="float32 to int64 could change"):
        array.copy_to(PLACES[place](np.zeros(2, np.int64)))
    assert on_host(array.copy_to(PLACES[place](np.zeros(2)))).tolist() == [1, 0.5]


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_copies_between_cuda_arrays(geometry, dtype):
    shape, storage = GEOMETRIES[geometry]
    data = random_texels((*shape, 3), "uint8")
    source = nt.to_cuda_array(data, channel_axis=-1, **storage)
    target = nt.CudaArray(shape, dtype, channels=3, **storage)
    target.copy_from(source)
    assert_array_equal(target.copy_to_host(), data)
    if len(shape) < 4:
        part = source.copy_to(
            nt.CudaArray([n - 1 for n in shape], dtype, channels=3), origin=(1,) * len(shape)
        )
        assert_array_equal(part.copy_to_host(), data[(slice(1, None),) * len(shape)])


@pytest.mark.parametrize(
    "shape", [(70, 500, 520), (4100, 4096), (2, 3000, 3000), (3, 6, 1024, 1024)]
)
@pytest.mark.parametrize("place", ["host", "device", "pinned"])
@pytest.mark.gpu
def test_large_copies_take_the_fast_routes_intact(shape, place):
    storage = {"layered": shape[0] < 4, "cubemap": len(shape) == 4}
    data = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)

    def placed(values):
        if place != "pinned":
            return PLACES[place](values)
        pinned = cuda.pinned_array_like(values)
        pinned[...] = values
        return pinned

    array = nt.to_cuda_array(placed(data), **storage)
    assert np.array_equal(array.copy_to_host(), data)
    assert np.array_equal(on_host(array.copy_to(placed(np.zeros(shape)))), data)
    array.copy_from(placed(data[..., 8:] + 1), origin=(0,) * (len(shape) - 1) + (4,))
    data[..., 4:-4] = data[..., 8:] + 1
    assert np.array_equal(on_host(array.copy_to(placed(np.zeros_like(data)))), data)


def test_a_1d_array_too_wide_for_a_surface_still_converts_on_the_device():
    data = np.arange(100_000.0)
    assert_array_equal(
        nt.to_cuda_array(cuda.to_device(data), dtype=np.float32).copy_to_host(), data
    )


def test_pitched_arrays_are_aligned_zeroed_and_can_be_filled():
    array, data = nt.pitched_array((3, 5), np.int16, channels=2), random_texels((3, 5, 2), "int16")
    assert array.strides[0] % nt.limits().pitch_alignment == 0
    assert not array.copy_to_host().any()
    for place in PLACES.values():
        data = data[::-1].copy()
        array.copy_to_device(place(data))
        assert_array_equal(array.copy_to_host(), data)


def test_streams_of_every_spelling():
    stream = cuda.stream()
    address = 0 if SIMULATED else int(stream.handle)
    protocol = type("Stream", (), {"__cuda_stream__": lambda self: (0, address)})()
    for given_stream in (
        stream,
        address,
        protocol,
        cuda.default_stream(),
        cuda.per_thread_default_stream(),
    ):
        array = nt.to_cuda_array(np.ones(3, np.uint8), stream=given_stream)
        assert array.copy_to_host(stream=given_stream).tolist() == [1, 1, 1]


CONVERTED = {
    "rgb": ("u1", "u1", 3, lambda a: a),
    "planes": ("u1", "u1", 3, lambda a: np.moveaxis(np.moveaxis(a, -1, 0).copy(), 0, -1)),
    "halves": ("f4", "f2", 1, lambda a: a),
    "doubles": ("f8", "f4", 2, lambda a: a[..., ::-1, :]),
    "transposed": ("i2", "i2", 1, lambda a: np.asfortranarray(a)),
    "swapped": (">i4", "i4", 4, lambda a: np.swapaxes(np.swapaxes(a, 0, -2).copy(), 0, -2)),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", CONVERTED)
@pytest.mark.parametrize("shape", [(100,), (19, 64), (17, 9, 37), (2, 6, 21, 21)])
def test_the_kernel_that_converts_in_one_pass(name, shape, monkeypatch):
    monkeypatch.setattr("numbatex.host.gpu.transfers._CONVERTING_BYTES", 0)
    given, dtype, channels, arranged = CONVERTED[name]
    cube = len(shape) == 4
    array = nt.CudaArray(shape, dtype, channels=channels, layered=cube, cubemap=cube)
    data = random_texels((*shape, channels), dtype)

    def exported(values):
        view = base = arranged(values.astype(given))
        while base.base is not None:
            base = base.base
        return view, base, Exported(base.ravel("K"), view)

    for first in (0, 3):
        origin = (0,) * (len(shape) - 1) + (first,)
        view, base, source = exported(data[..., first:, :])
        array.copy_from(source, origin=origin)
        assert_array_equal(array.copy_to_host().reshape(data.shape)[..., first:, :], view)
        out = array.copy_to(exported(data[..., first:, :] * 0)[2], origin=origin)
        assert_array_equal(out.memory.copy_to_host().view(given), base.ravel("K"))


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(5, 7), (3, 9, 64), (6, 2)])
def test_arrays_that_a_kernel_zeroes(shape, monkeypatch):
    monkeypatch.setattr("numbatex.host.gpu.transfers._KERNEL_BYTES", 0)
    nt.to_cuda_array(np.ones(shape, np.float32)).close()
    nt.free_unused()
    assert not nt.CudaArray(shape, np.float32).copy_to_host().any()
