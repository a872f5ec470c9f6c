"""Each route of a copy delivers the right bytes."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbatex as nt
from numbatex.host.gpu import pitched, staging, transfers
from numbatex.host.gpu.current import current_gpu
from numbatex.kernels import conversions
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView, host_bytes
from numbatex_tests.kernels.test_prefilter import solved
from numbatex_tests.standin.libraries import Exported
from numbatex_tests.support import GEOMETRIES, random_texels


def pinned(driver, data):
    memory = host_bytes(driver.allocate(data.nbytes, driver.pinned), data.nbytes)
    result = memory.view(data.dtype).reshape(data.shape)
    result[...] = data
    return result


PLACES = {"pageable": lambda driver, data: data.copy(), "pinned": pinned, "device": Exported}
VIEWS = {"whole": np.s_[...], "cropped": np.s_[..., 1:, :], "reversed": np.s_[..., ::-2, :]}


def values(driver, array):
    driver.run_all()
    return getattr(array, "values", array)


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("channels", "dtype"), [(2, "f4"), (3, "f4"), (1, "f8")])
def test_a_box_goes_in_and_comes_out(driver, geometry, place, view, channels, dtype):
    (shape, storage), index = GEOMETRIES[geometry], VIEWS[view]
    data = random_texels((*shape, channels), "f4").astype(dtype)
    array, part = nt.CudaArray(shape, "f4", channels=channels, **storage), data[index]
    origin = tuple(np.subtract(data.shape, part.shape)[:-1])
    array.copy_from(PLACES[place](driver, data)[index], origin=origin)
    expected = np.zeros_like(data)
    expected[tuple(slice(start, None) for start in origin)] = part
    assert_array_equal(array.copy_to_host().reshape(data.shape), expected)
    out = array.copy_to(PLACES[place](driver, data * 0)[index], origin=origin)
    assert_array_equal(values(driver, out), part)


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_between_arrays(driver, geometry, dtype):
    shape, storage = GEOMETRIES[geometry]
    data, target = random_texels(shape, "u1"), nt.CudaArray(shape, dtype, **storage)
    target.copy_from(nt.to_cuda_array(data, **storage))
    assert_array_equal(target.copy_to_host(), data)


@pytest.mark.parametrize("devices", [(0, 0), (0, "cpu"), ("cpu", 0), ("cpu", "cpu")])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_a_box_goes_to_and_from_another_array(driver, devices, dtype):
    data, (ours, theirs) = random_texels((5, 7, 3), "u1"), devices
    part = nt.CudaArray((2, 3), dtype, channels=3, device=theirs)
    nt.to_cuda_array(data, channel_axis=-1, device=ours).copy_to(part, origin=(1, 2))
    whole = nt.CudaArray((5, 7), "f4", channels=3, device=ours)
    whole.copy_from(part, origin=(3, 1))
    expected = np.zeros_like(data)
    expected[3:, 1:4] = data[1:3, 2:5]
    assert_array_equal(whole.copy_to_host(), expected)


@pytest.mark.parametrize("dtype", [">f4", ">c8"])
def test_arrays_that_a_shader_cannot_reach_go_through_temporaries(driver, dtype):
    data = random_texels((2, 3, 4, 10), "f4").view(dtype[1:]).astype(dtype)
    out = Exported(driver, np.zeros_like(data))
    nt.ndimage.shift(Exported(driver, data), (0, 0, 1, 0), out, order=0, mode="grid-wrap")
    assert_array_equal(values(driver, out), np.roll(data, 1, 2))


@pytest.fixture
def small_buffers(monkeypatch):
    monkeypatch.setattr(staging, "BUFFER_BYTES", 256)
    monkeypatch.setattr("numbatex.host.gpu.device.TOTAL_BYTES", 512 * staging._AHEAD)
    monkeypatch.setattr(staging, "TOTAL_BYTES", 512 * staging._AHEAD)


def test_a_large_pageable_copy_goes_round_the_ring_of_pinned_buffers(driver, small_buffers):
    data = random_texels((50, 9, 7, 3), "i2")
    array = nt.to_cuda_array(data, channel_axis=-1, stream=(side := driver.stream()))
    assert_array_equal(array.copy_to_host(stream=side), data)
    assert driver.calls["cuMemAllocHost"] == 1
    assert driver.calls["cuMemcpy3DAsync"] > 4 * staging._AHEAD


@pytest.mark.parametrize("shape", [(), (700,), (9, 70), (40, 5, 3), (2, 3, 2, 5, 7)])
@pytest.mark.parametrize("layout", ["packed", "reversed", "swapped", "pinned"])
@pytest.mark.parametrize("size", ["small", "large"])
def test_ordinary_memory_takes_the_same_routes(driver, request, shape, layout, size):
    if size == "large":
        request.getfixturevalue("small_buffers")
    data = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    lay_out = {
        "packed": np.array,
        "reversed": lambda values: np.flip(np.flip(values).copy())[...],
        "swapped": lambda values: values.astype(">f4"),
        "pinned": lambda values: pinned(driver, values),
    }[layout]
    source, target = np.asarray(lay_out(data)), np.asarray(lay_out(data * 0 - np.ones(shape, "f4")))
    memory = DeviceView.packed(driver.allocate(data.nbytes), shape, data.dtype)
    gpu, side = current_gpu(), Stream(driver.stream().handle)
    pitched.copy(gpu, source, memory, side)
    source[...] = 9
    pitched.copy(gpu, memory, target, side)
    assert_array_equal(target, data)
    assert driver.calls["cuMemAllocHost"] == (
        size == "large" and layout != "pinned" and shape != ()
    )


@pytest.mark.parametrize("channels", [1, 2])
def test_a_large_pitched_array_is_filled_through_the_ring(driver, small_buffers, channels):
    memory = nt.pitched_array((30, 5), "f4", channels=channels)
    memory.copy_to_device(data := random_texels(memory.shape, "f4"))
    rows = driver.bytes_at(memory.device_ctypes_pointer.value, 30 * memory.strides[0])
    assert_array_equal(rows.view("f4").reshape(30, -1)[:, : 5 * channels], data.reshape(30, -1))
    assert driver.calls["cuMemAllocHost"] == 1


def test_only_an_array_that_can_back_a_surface_is_copied_by_kernel(driver, monkeypatch):
    monkeypatch.setattr(transfers, "_KERNEL_BYTES", 64)
    driver.attributes["MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE"] = 8192
    deep = random_texels((5000, 1, 4), "f4")
    assert_array_equal(nt.to_cuda_array(Exported(driver, deep)).copy_to_host(), deep)
    assert not driver.launches
    nt.to_cuda_array(Exported(driver, deep[:100]))
    assert driver.launches == [("converting", conversions.of_bytes("3d", True))]


def test_the_range_of_device_data_is_checked_before_it_is_converted(driver):
    fits = nt.to_cuda_array(Exported(driver, np.array([0, 255])), dtype=np.uint8)
    assert fits.copy_to_host().tolist() == [0, 255]
    for data in (np.array([1, 256]), Exported(driver, np.array([1, 256]))):
        with pytest.raises(ValueError, match="holds 256"):
            nt.to_cuda_array(data, dtype=np.uint8)


def test_without_memory_pools_a_temporary_outlives_its_copy(driver):
    driver.attributes["MEMORY_POOLS_SUPPORTED"] = 0
    data, array, side = np.arange(4.0), nt.CudaArray(4, "f4"), driver.stream()
    array.copy_from(Exported(driver, data), stream=side)
    nt.free_unused()
    assert_array_equal(array.copy_to_host(), data)
    side.graph = []
    with pytest.raises(ValueError, match="no memory pools"):
        array.copy_from(Exported(driver, data), stream=side)
    assert not side.graph and not driver.calls["cuMemAllocFromPoolAsync"]


def test_a_pageable_source_may_change_although_the_driver_reads_it_late(driver):
    data, array, side = np.ones((2, 4), "f4"), nt.CudaArray((2, 4), "f4"), driver.stream()
    memory = nt.pitched_array((2, 4), "f4")
    array.copy_from(data, stream=side)
    memory.copy_to_device(data, stream=side)
    data[...] = 2
    assert side.queue
    assert (array.copy_to_host(stream=side) == 1).all()
    assert (driver.bytes_at(memory.device_ctypes_pointer.value, 16).view("f4") == 1).all()


def test_a_pitched_array_is_aligned_and_zeroed_after_the_allocators_last_user(driver):
    nt.limits()
    driver.default.add(lambda: [block.fill(7) for block in driver.memory.values()])
    memory = nt.pitched_array((3, 5), "u1")
    driver.run_all()
    start = memory.__cuda_array_interface__["data"][0]
    assert start % 512 == 0 and not driver.bytes_at(start, 96).any()
    memory.copy_to_device(Exported(driver, data := random_texels((3, 5), "u1")))
    clone = copy.copy(nt.Texture.from_pitched(memory)).array.__cuda_array_interface__["data"][0]
    assert_array_equal(driver.bytes_at(clone, 96).reshape(3, 32)[:, :5], data)


def test_linear_memory_is_limited_in_texels_and_in_bytes(driver):
    data = Exported(driver, np.zeros(9000, "f4"))[64:]
    assert driver.objects[nt.Texture.from_linear(data[:1024]).handle].kind == "LINEAR"
    with pytest.raises(ValueError, match=r"4 bytes: the limit on Stand-in is \(1024,\)"):
        nt.Texture.from_linear(data[:1025])
    data.values = data.values[:1028].reshape(-1, 4)
    with pytest.raises(ValueError, match=r"16 bytes: the limit on Stand-in is \(256,\)"):
        nt.Texture.from_linear(data, channel_axis=1)


def test_an_integer_border_reaches_the_driver_as_its_bits(driver):
    tex = nt.Texture(np.zeros((2, 2), "i2"), channel_axis=1, border_color=(-2, 3))
    assert np.frombuffer(driver.objects[tex.handle].border, "i4").tolist() == [-2, 3, 0, 0]


def test_a_set_lists_its_size_and_its_members(driver):
    members = [nt.Texture(np.zeros(4, "f4"), levels=2, normalized_coords=True) for _ in range(2)]
    textures = nt.TextureSet(members)
    table = driver.bytes_at(textures.handle, 24).view("u8")
    assert table.tolist() == [2, *(member.handle for member in members)]
    assert driver.objects[members[0].handle].kind == "MIPMAPPED_ARRAY"


@pytest.mark.parametrize("place", [*PLACES, "array"])
def test_the_prefilter_makes_one_pass_for_each_axis(driver, place):
    data = np.random.default_rng(0).random((2, 3, 4), np.float32)
    source = nt.to_cuda_array(data) if place == "array" else PLACES[place](driver, data)
    out = Exported(driver, np.zeros_like(data))
    nt.interp.prefilter(source, address=("wrap", "mirror", "border"), out=out)
    driver.run_all()
    assert driver.launches.count(("prefilter",)) == 3
    expected = solved(data, {0: "wrap", 1: "mirror", 2: "border"})
    np.testing.assert_allclose(out.values, expected, atol=1e-5)


@pytest.mark.parametrize("place", [*PLACES, "array"])
def test_the_prefilter_fills_an_output_of_another_type(driver, place):
    data, blank = np.random.default_rng(0).random((3, 4), np.float32), np.zeros((3, 4), "f2")
    out = nt.to_cuda_array(blank) if place == "array" else PLACES[place](driver, blank)
    nt.interp.prefilter(data, address="wrap", out=out)
    found = out.copy_to_host() if place == "array" else values(driver, out)
    np.testing.assert_allclose(found, solved(data, {0: "wrap", 1: "wrap"}), atol=2e-3)


@pytest.mark.parametrize(
    ("axes", "adjacent", "order"),
    [((0, 1, 2, 3), "channel", 0), ((3, 0, 1, 2), "texel", 0), ((2, 1, 0, 3), "", 2)],
)
def test_a_large_converting_copy_is_one_kernel_that_follows_the_memory(
    driver, axes, adjacent, order
):
    source = Exported(driver, np.zeros((72, 72, 72, 3), "u1").transpose(axes).copy())
    source.values = source.values.transpose(np.argsort(axes))
    nt.to_cuda_array(source, channel_axis=-1)
    ((_, plan),) = driver.launches
    assert (plan.texels, plan.adjacent, plan.order[0]) == (4, adjacent, order)
    assert plan.width == (4 if adjacent else 1)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_another_librarys_array_is_described_and_never_freed(driver, geometry, monkeypatch):
    monkeypatch.setattr("numbatex.runtime.streams.is_pointer", bool)
    shape, options = GEOMETRIES[geometry]
    theirs = nt.CudaArray(shape, np.int16, channels=2, **options)
    with nt.CudaArray.from_handle(theirs.handle, owner=theirs) as ours:
        assert repr(ours) == repr(theirs)
    nt.free_unused()
    assert not theirs.copy_to_host().any()
