"""Each refusal gives the value, the rule and the fix."""

import io
import re

import numpy as np
import pytest
from numba import cuda

import numbatex as nt

IMAGE = np.zeros((4, 4), np.float32)
BYTES = np.zeros((4, 4), np.uint8)
NAMES = {"io": io, "nt": nt, "np": np, "cuda": cuda, "image": IMAGE, "u8": BYTES}

#: These are refused before any driver is asked, so they need no back end.
BEFORE_THE_DRIVER = [
    ("nt.Texture(np.zeros(3))", TypeError, "float64 ... dtype=np.float32"),
    ("nt.Texture(np.zeros(3, np.int64))", TypeError, "int64 ... dtype=np.int32"),
    ("nt.Texture(np.zeros(3, bool))", TypeError, "bool ... dtype=np.uint8"),
    (
        "nt.Texture(np.zeros(3, complex), dtype='f4')",
        TypeError,
        "complex128 ... view(np.float32) ... channel_axis",
    ),
    ("nt.Texture('scan.npy')", TypeError, "'scan.npy' is not an array ... np.load"),
    ("nt.Texture({'scan': u8})", TypeError, "dict is not an array ... 'scan'"),
    ("nt.Texture(['a'])", TypeError, "<U1 holds no numbers"),
    ("nt.Texture(np.ma.masked_equal(u8, 0))", TypeError, "mask ... filled"),
    ("nt.Texture(np.zeros((0, 3), 'f4'))", ValueError, "(0, 3) is empty"),
    ("nt.Texture(np.float32(1))", ValueError, "shape () fits no geometry"),
    ("nt.CudaArray((4, 0), 'f4')", ValueError, "(4, 0) is empty"),
    ("nt.CudaArray((4.0, 2), 'f4')", TypeError, "shape=(4.0, 2) ... integers"),
    ("nt.CudaArray(4, 'flaot32')", TypeError, "'flaot32' ... np.float32"),
    ("nt.CudaArray(4, None)", TypeError, "dtype=None"),
    ("nt.CudaArray((2, 2, 2, 3), 'f4')", ValueError, "(2, 2, 2, 3) ... channel_axis="),
    ("nt.CudaArray((5, 4, 4), 'f4', cubemap=True)", ValueError, "(5, 4, 4) ... six square faces"),
    ("nt.CudaArray((6, 4, 3), 'f4', cubemap=True)", ValueError, "(6, 4, 3) ... (6, w, w)"),
    ("nt.CudaArray(4, 'f4', channels=5)", ValueError, "5 channels ... 1 to 4"),
    ("nt.CudaArray(4, 'f4', layered='no')", TypeError, "layered='no' ... True or False"),
    ("nt.CudaArray((5, 3), 'f4', levels=0)", ValueError, "levels=0 ... 1 to 3"),
    ("nt.CudaArray((5, 3), 'f4', levels=4)", ValueError, "levels=4 ... 1 to 3"),
    ("nt.Texture(image, channel_axis=2)", ValueError, "channel_axis=2 ... -2 to 1"),
    ("nt.Texture(image, filter='liner')", ValueError, "'liner' ... Did you mean 'linear'"),
    ("nt.Texture(image, filtre='linear')", TypeError, "'filtre' ... Did you mean 'filter'"),
    ("nt.Texture(image, address=('clamp',))", ValueError, "1 modes ... 2 spatial"),
    (
        "nt.Texture(image, address='wrap')",
        ValueError,
        '"clamp" reproduces ... normalized_coords=True really wraps',
    ),
    (
        "nt.Texture(image, address=('clamp', 'mirror'))",
        ValueError,
        "mirror ... normalized_coords=True",
    ),
    ("nt.Texture(u8, filter='linear')", ValueError, 'uint8 ... read="normalized"'),
    ("nt.Texture(u8, mip_filter='linear')", ValueError, 'mip_filter="linear" ... uint8'),
    ("nt.Texture(u8, dtype='i4', read='normalized')", ValueError, "int32 ... 8 and 16-bit"),
    ("nt.Texture(image, read='normalized')", ValueError, "float32 ... 8 and 16-bit"),
    ("nt.Texture(u8, srgb=True)", ValueError, 'srgb=True ... read="normalized"'),
    ("nt.Texture(image, levels=2)", ValueError, "2 mip levels ... normalized_coords=True"),
    ("nt.Texture(image, seamless=True)", ValueError, "seamless=True ... 2d ... cubemap=True"),
    ("nt.Texture(u8, border_color=256)", ValueError, "256 ... 0 to 255"),
    ("nt.Texture(u8, border_color=0.5)", ValueError, "0.5 ... whole numbers"),
    ("nt.Texture(u8, border_color=255, read='normalized')", ValueError, "255 ... returns 0 to 1"),
    ("nt.Texture(u8, dtype='f2', border_color=1e5)", ValueError, "100000.0 ... 65504"),
    ("nt.Texture(image, border_color=(1, 2))", ValueError, "2 values ... 1 channels"),
    ("nt.Texture(image, lod_range=(2, 1))", ValueError, "(2, 1) ... lowest <= highest"),
    ("nt.Texture(image, lod_bias=float('nan'))", ValueError, "nan ... -15 to 15"),
    ("nt.Texture(image, max_anisotropy=17)", ValueError, "17 ... 1 (off) to 16"),
    ("nt.Texture(image, stream='fast')", TypeError, "'fast' ... __cuda_stream__"),
    ("nt.Texture(image, stream=3)", ValueError, "stream=3 is not a stream's address"),
    ("nt.Texture(image, stream=4096)", ValueError, "stream=4096 ... the stream object itself"),
    ("nt.Texture(image, filter='nearest')", ValueError, "Did you mean 'point'"),
    ("nt.Texture(image, filter='bilinear')", ValueError, "Did you mean 'linear'"),
    ("nt.Texture(image, filter='bicubic')", ValueError, "nt.interp.cubic"),
    ("nt.Texture(image, address='nearest')", ValueError, "Did you mean 'clamp'"),
    ("nt.Texture(image, address='edge')", ValueError, "Did you mean 'clamp'"),
    ("nt.Texture(image, address='reflect')", ValueError, "Did you mean 'mirror'"),
    ("nt.Texture(image, address='repeat')", ValueError, "Did you mean 'wrap'"),
    ("nt.Texture(image, address='constant')", ValueError, "Did you mean 'border'"),
    ("nt.Texture(image, address='zeros')", ValueError, "Did you mean 'border'"),
    ("nt.CudaArray(4, 'bfloat16')", TypeError, "bfloat16 ... dtype=np.float32"),
    ("nt.Texture(np.zeros(3, complex))", TypeError, "complex128 ... dtype=np.complex64"),
    ("nt.CudaArray(4, 'c8', channels=2)", ValueError, "complex64 texel has one channel, and got 2"),
    ("nt.Texture(image, border_color=1j)", TypeError, "1j ... a real number"),
    ("nt.Texture(image, sliced=True)", ValueError, "sliced=True does not apply to a 2d texture"),
    ("nt.Texture(image[None], sliced=True, levels=2)", ValueError, "sliced ... no mipmaps"),
    ("nt.texture_type('4d', 'f4')", ValueError, "'4d' ... '3d'"),
    (
        "nt.texture_type('linear', 'f4', filter='linear')",
        ValueError,
        "filter='linear' ... linear memory",
    ),
    ("nt.surface_type('linear', 'f4')", ValueError, "'linear' is not known"),
    ("nt.pitched_array((4, 4), 'u1', channels=3)", ValueError, "3 channels ... Pad"),
    ("nt.TextureSet([])", ValueError, "empty"),
    ("nt.TextureSet([image])", TypeError, "member 0 is a ndarray ... nt.Texture"),
    ("nt.interp.prefilter(image, address='reflect')", ValueError, "'reflect' ... 'mirror'"),
]
WITH_A_DEVICE = [
    (
        "nt.CudaArray((2, 2, 10**6), 'u1')",
        ValueError,
        "(2, 2, 1000000) ... the limit on ... nt.limits()",
    ),
    ("nt.CudaArray(10**7, 'u1')", ValueError, "(10000000,) ... from_linear"),
    (
        "nt.CudaArray(nt.limits().texture['3d'], 'f4', channels=4)",
        nt.DriverError,
        "out of memory ... bytes",
    ),
    (
        "nt.Surface(np.zeros(nt.limits().surface['1d'][0] + 1, 'u1'))",
        ValueError,
        "1d surface ... limit",
    ),
    (
        "nt.Texture(nt.to_cuda_array(image), layered=True)",
        TypeError,
        "layered=True ... shares a CudaArray",
    ),
    ("nt.Texture(nt.Surface(image))", TypeError, "Surface is not accepted ... tex.array"),
    ("nt.CudaArray(4, 'f4', levels=2).level(2)", ValueError, "level 2 ... 0 to 1"),
    (
        "nt.CudaArray(4, 'f4', levels=2).generate_mipmaps(srgb=True)",
        ValueError,
        "float32 ... uint8",
    ),
    ("nt.CudaArray((4, 5), 'f4').copy_from(image)", ValueError, "(4, 4) ... (4, 5) ... origin="),
    (
        "nt.CudaArray((4, 5), 'f4').copy_from(image, origin=(0, 2))",
        ValueError,
        "origin=(0, 2) ... (4, 5)",
    ),
    ("nt.CudaArray((4, 5), 'f4').copy_from(image, origin=(0, -1))", ValueError, "none negative"),
    ("nt.CudaArray(2, 'u1').copy_to([0, 0])", TypeError, "list ... pass an array"),
    ("nt.CudaArray(2, 'u1').copy_to(np.frombuffer(b'ab', 'u1'))", ValueError, "read-only"),
    ("nt.Texture.from_linear(image[0])", TypeError, "ndarray ... cuda.to_device"),
    ("nt.Texture.from_linear(cuda.to_device(image))", ValueError, "(w,) ... (4, 4)"),
    (
        "nt.Texture.from_linear(cuda.to_device(image[0])[1:])",
        ValueError,
        "4 bytes past ... alignment, 512",
    ),
    ("nt.Texture.from_linear(cuda.to_device(image[0])[::2])", ValueError, "contiguous ... (8,)"),
    (
        "nt.Texture.from_linear(cuda.to_device(image[:3].T.copy()), channel_axis=1)",
        ValueError,
        "3 channels",
    ),
    (
        "nt.Texture.from_pitched(cuda.device_array((100, 100), 'f4'))",
        ValueError,
        "pitch, 400 ... alignment, 32 ... nt.pitched_array",
    ),
    (
        "nt.TextureSet([nt.Texture(image)] * 2 + [nt.Texture(u8)])",
        TypeError,
        "member 2 ... uint8 ... float32",
    ),
    (
        "nt.TextureSet([t := nt.Texture(image), t.close()][:1])",
        nt.ClosedError,
        "member 0 is closed",
    ),
    ("nt.Texture(image) + 1", TypeError, "subscript ... copy_to_host"),
    ("image * nt.Texture(image)", TypeError, "subscript ... copy_to_host"),
    ("np.asarray(nt.Texture(image))", TypeError, "subscript ... copy_to_host"),
    ("np.array([nt.Texture(image)], float)", TypeError, "subscript ... copy_to_host"),
    ("np.save(io.BytesIO(), nt.Surface(image))", TypeError, "surf[y, x] ... copy_to_host"),
    ("nt.CudaArray((20000, 2, 2), 'u1', levels=2)", ValueError, "mipmapped 3d"),
    (
        "nt.Texture(np.zeros((nt.limits().texture['2d_layered'][0] + 1, 1, 1), 'u1'), sliced=True)",
        ValueError,
        "too large for a sliced texture ... Leave sliced=True out",
    ),
    ("nt.Texture(nt.to_cuda_array(image[None]), sliced=True)", ValueError, "layered=True"),
    ("list(nt.Texture(image[0]))", TypeError, "not iterable"),
]


@pytest.mark.parametrize(
    ("code", "error", "words"),
    BEFORE_THE_DRIVER + [pytest.param(*row, marks=pytest.mark.backend) for row in WITH_A_DEVICE],
)
def test_refusal(code, error, words):
    with pytest.raises(error, match=".*".join(map(re.escape, words.split(" ... ")))):
        eval(code, dict(NAMES))


@pytest.mark.backend
def test_a_channel_axis_that_is_not_needed_is_still_checked():
    array = nt.CudaArray((3, 4), np.float32)
    for source in (np.ones((3, 4), np.float32), array):
        with pytest.raises(ValueError, match="channel_axis=7"):
            array.copy_from(source, channel_axis=7)
    with pytest.raises(ValueError, match=r"shape \(4,\) and 1 channels.*all 2 axes"):
        array.copy_from(np.ones(4, np.float32), origin=(2, 0))


@pytest.mark.backend
def test_a_view_that_skips_texels_of_a_pitched_array_is_not_filled_wrongly():
    pitched = nt.pitched_array((4, 5), np.float32, channels=2)
    with pytest.raises(ValueError, match="contiguous"):
        pitched[:, :, 0].copy_to_device(np.ones((4, 5), np.float32))
    assert not pitched.copy_to_host().any()
