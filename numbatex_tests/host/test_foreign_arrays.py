"""``CudaArray.from_handle``, over the arrays of CuPy, cuda.core and the driver itself."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import numbatex as nt
from numbatex_tests.support import GEOMETRIES, each, random_texels


def cupys_array(cupy, data, flags=0):
    texture, kind = cupy.cuda.texture, cupy.cuda.runtime.cudaChannelFormatKindFloat
    array = texture.CUDAarray(
        texture.ChannelFormatDescriptor(32, 0, 0, 0, kind), *data.shape[::-1], flags=flags
    )
    array.copy_from(data)
    cupy.cuda.runtime.deviceSynchronize()
    return array


@pytest.mark.gpu
@pytest.mark.parametrize("normalized", [False, True])
def test_interp_on_an_array_without_the_gather_flag(cupy, normalized):
    data = random_texels((37, 20_000), "f4")
    theirs = cupys_array(cupy, data)
    texture = nt.Texture(
        nt.CudaArray.from_handle(theirs.ptr, owner=theirs), normalized_coords=normalized
    )
    scale = np.array(data.shape)[:, None] if normalized else 1
    y, x = points = (np.random.default_rng(0).random((2, 500)) * [[37], [20_000]] / scale).astype(
        "f4"
    )
    for name, order in (("linear", 1), ("cubic", 3)):
        places = points.astype(float) * scale - 0.5
        expected = ndimage.map_coordinates(
            data, places, order=order, mode="nearest", prefilter=False
        )
        assert_allclose(
            each(f"nt.interp.{name}(t, x, y)", t=texture, x=x, y=y), expected, atol=1e-5
        )


@pytest.mark.gpu
def test_copies_need_no_surface_flag_and_a_surface_does(cupy):
    data = random_texels((2048, 2048), "f4")
    theirs = cupys_array(cupy, data)
    array = nt.CudaArray.from_handle(theirs.ptr, owner=theirs)
    array.copy_from(cupy.asarray(data).T)
    assert_array_equal(array.copy_to(cupy.empty_like(data)).get(), data.T)
    with pytest.raises(ValueError, match="without the flag for surfaces"):
        nt.Surface(array)
    theirs = cupys_array(cupy, data, cupy.cuda.runtime.cudaArraySurfaceLoadStore)
    assert each("s[1, 2]", s=nt.Surface(nt.CudaArray.from_handle(theirs.ptr))) == data[1, 2]


@pytest.mark.gpu
def test_cuda_cores_array():
    from cuda.core import Device, texture

    (device := Device()).set_current()
    options = texture.OpaqueArrayOptions(
        shape=(7, 5), format=np.dtype(np.int16), num_channels=2, is_surface_load_store=True
    )
    theirs, data = device.create_opaque_array(options), random_texels((5, 7, 2), "i2")
    array = nt.CudaArray.from_handle(theirs.handle, owner=theirs)
    array.copy_from(data)
    assert_array_equal(each("s[4, 6]", 2, s=nt.Surface(array))[0], data[4, 6])


@pytest.mark.gpu
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_each_geometry_and_the_owners_life(geometry):
    shape, options = GEOMETRIES[geometry]
    owner = nt.to_cuda_array(data := random_texels((*shape, 2), "f2"), channel_axis=-1, **options)
    array, alive = nt.CudaArray.from_handle(owner.handle, owner=owner), weakref.ref(owner)
    del owner
    nt.free_unused()
    assert_array_equal(array.copy_to_host(), data)
    array.close()
    gc.collect()
    nt.free_unused()
    assert alive() is None


@pytest.mark.gpu
def test_a_format_that_we_lack():
    from cuda.bindings import driver as cu

    nt.limits()  # This makes a context current.
    shape = cu.CUDA_ARRAY3D_DESCRIPTOR()
    shape.Width, shape.Height, shape.NumChannels = 8, 8, 4
    shape.Format = cu.CUarray_format.CU_AD_FORMAT_BC1_UNORM
    _, handle = cu.cuArray3DCreate(shape)
    with pytest.raises(ValueError, match="BC1_UNORM, which numbatex lacks"):
        nt.CudaArray.from_handle(handle)
    assert cu.cuArrayDestroy(handle) == (cu.CUresult.CUDA_SUCCESS,)


@pytest.mark.backend
@pytest.mark.parametrize(
    ("handle", "error"), [(0, ValueError), (8, ValueError), (1.5, TypeError), (None, TypeError)]
)
def test_what_is_no_handle(handle, error):
    with pytest.raises(error, match="CUarray"):
        nt.CudaArray.from_handle(handle)
