"""Misuse in a kernel has the same words under each compiler and in the simulator."""

import re

import numpy as np
import pytest

import numbatex as nt
from numbatex.compilers.contracts import Probe
from numbatex_tests.compile.support import compile_ptx, set_type
from numbatex_tests.support import GEOMETRIES, SIMULATED, cuda, define, types

MISUSES = [
    ("3d", "nt.tex2D(h, x, x)", "tex2D: tex must be a 2d texture, got a 3d texture. Use nt.tex3D"),
    ("3d", "nt.tex2DLod(h, x, x, 0)", "Use nt.tex3DLod"),
    ("linear", "nt.tex1D(h, x)", "got a texture over linear memory. Use nt.tex1Dfetch"),
    ("1d", "nt.tex1Dfetch(h, i)", "got a 1d texture. Use nt.tex1D for it"),
    ("linear", "nt.tex1Dfetch(h, x)", "i must be an integer, got a float"),
    (
        "surface",
        "nt.tex2D(h, x, x)",
        "must be a texture, got a 2d surface. Make one ... nt.Texture(",
    ),
    ("2d", "nt.surf2Dread(h, i, i)", "must be a surface, got a 2d texture"),
    ("2d", "nt.tex2D(i, x, x)", "must be a texture, got an integer. Pass an nt.Texture itself"),
    ("2d", "nt.tex2D(out, x, x)", "must be a texture, got an array"),
    ("set", "nt.tex2D(h, x, x)", "got a 2d texture set. Choose a member with textures[i]"),
    ("set", "h[x]", "must be an integer, got a float"),
    ("2d_layered", "nt.tex2DLayered(h, x, x, x)", "layer must be an integer, got a float. Convert"),
    ("2d", "nt.tex2D(h, x, 1j)", "y must be a real number, got a complex number"),
    ("2d", "nt.tex2DGrad(h, x, x, x, x)", "dPdx must be a tuple of 2 real numbers, got a float"),
    ("2d", "h[i, i] = x", "a texture is read-only ... nt.Surface(tex.array)"),
    ("2d", "out[0] = h[i]", "must be 2 integers for shape (h, w), got an integer"),
    ("2d", "out[0] = h[x, i]", "each subscript must be an integer, got a float"),
    ("cubemap", "out[0] = h[i, i, i]", "has no subscript ... nt.texCubemap"),
    ("3d", "nt.tex2Dgather(h, x, x)", "must be a 2d texture, got a 3d texture"),
    (
        "2d",
        "nt.tex2Dgather(h, x, x, 2)",
        "comp=2 is not one of the texture's 2 channels: pass 0 to 1",
    ),
    ("2d", "h[i, i] + nt.texel(x, x, x)", "a tuple of 2 real numbers, got a texel of 3 channels"),
    ("surface", "nt.surf2Dread(h, i, i, 'zeros')", "boundary='zeros' ... Did you mean 'zero'"),
    ("surface", "nt.surf2Dread(h, x, i)", "x must be an integer, got a float"),
    ("surface", "nt.surf2Dread(h, i, i, dtype=(np.uint8, 3))", "(uint8, 3) ... 1, 2 or 4"),
    (
        "surface",
        "nt.surf2Dread(h, i, i, dtype=np.complex64)",
        "complex64 is not an integer or float",
    ),
    ("surface", "nt.surf2Dwrite(h, x, i, i)", "it comes before the surface"),
    ("surface", "h[i, i] = x", "a tuple of 2 real numbers, got a float"),
    ("surface", "cuda.atomic.add(h, (i, i), x)", "got a surface: a GPU has no atomics on texels"),
    ("surface", "cuda.atomic.cas(h, i, i, i)", "no atomics on texels. Add into a device array"),
    ("2d", "cuda.atomic.max(h, (i, i), x)", "takes an array, got a texture"),
    ("cubemap", "nt.interp.linear(h, x, x, x)", "1D, 2D, 3D or layered texture, got a cubemap"),
    ("linear", "nt.interp.cubic(h, x)", "got a texture over linear memory"),
    ("3d", "nt.interp.linear(h, x, x)", "takes the coordinates (x, y, z), got 2"),
    ("2d", "nt.interp.cubic_fast(h, x, x)", 'filter="point" ... filter="linear"'),
    ("sliced", "nt.tex3D(h, x, x, x)", "a sliced texture ... nt.interp.linear"),
    ("2d", "nt.interp.linear(h, x, x, address='mirror')", "A texture keeps its own"),
    ("2d", "nt.interp.linear(h, x, x, channel_axis=0)", "channel_axis= is for shaders"),
    ("2d", "nt.interp.cubic(h, x, x, border_color=0)", "border_color= is for plain arrays"),
    ("2d", "nt.interp.linear(out, x, x)", "one coordinate for each axis ... got 2"),
    ("2d", "nt.interp.linear(out, x, layer=i)", "got 2: (x, layer) ... a[n]"),
    ("2d", "nt.interp.linear(out, x, address='reflect')", "Did you mean 'mirror'"),
    ("2d", "nt.interp.linear(out, x, address=('wrap', 'wrap'))", "2 modes: pass one, or 1"),
    ("2d", "nt.interp.linear(out, x, address=i)", "address must be a constant"),
    ("2d", "nt.interp.linear(out, x, border_color=1j)", "a real number, got a complex number"),
    ("2d", "nt.interp.cubic_fast(out, x)", "Use nt.interp.cubic for a plain array"),
    ("2d", "nt.interp.linear_adjoint(h, x, x, x)", "float or complex array, got a 2d texture"),
    ("2d", "nt.interp.cubic_adjoint(nt.shared_array(np.int32, 4), x, x)", "an array of int32"),
    ("2d", "nt.interp.linear_adjoint(out, 1j, x)", "value must be a real number"),
    ("2d", "nt.shared_array(64, np.float32)", "the order is (dtype, shape)"),
    ("2d", "nt.dynamic_shared_array((4, 4), np.float32)", "the order is (dtype, shape)"),
    ("2d", "nt.shared_array(np.float32, 0)", "shape (0,) is not positive"),
    ("2d", "nt.shared_array(np.float32, (-2, -3))", "shape (-2, -3) is not positive"),
    ("2d", "nt.shared_array(np.float32, 8 / 2)", "must be an integer, got a float. Divide with //"),
    (
        "2d",
        "nt.shared_array(np.float32, (128, 97))",
        "49664 bytes ... 48 KiB ... dynamic_shared_array",
    ),
    (
        "2d",
        "nt.shared_array(np.uint8, 30000), nt.shared_array(np.uint8, 30000)",
        "60000 bytes together",
    ),
    ("2d", "nt.dynamic_shared_array(np.float32, 4, 2)", "offset=2 ... multiple of 4"),
]
ONLY_A_COMPILER_SEES = [
    # As a kernel's last step, Python 3.12 would copy the call into each branch, with a constant.
    ("2d", "out[0] = nt.interp.linear(out, x, address='wrap' if i else 'clamp')", "be a constant"),
    ("2d", "nt.shared_array(np.float32, (4, i))", "extent 1 of the shape is not constant"),
    ("2d", "nt.tex2Dgather(h, x, x, i)", "comp must be a constant integer, got an integer"),
    ("2d", "nt.tex1D(CAPTURED, x)", "captured as a global ... pass it to the kernel"),
    ("2d", "nt.tex1D(PAIR[0], x)", "captured as a global ... pass it to the kernel"),
    ("2d", "out[0] = (h[i, i] if i else (0, 0))[0]", "on one path ... nt.texel(...)"),
    ("2d", "nt.tex2D(h, x)", "missing a required argument: 'y'. It takes (tex, x, y)"),
]


def handle_type(kind):
    if kind == "sliced":
        return nt.texture_type("3d", "f4", sliced=True)
    if kind == "surface":
        return nt.surface_type("2d", "f4", channels=2)
    return set_type(handle_type("2d")) if kind == "set" else nt.texture_type(kind, "f4", channels=2)


def handle(kind):
    if kind == "sliced":
        return nt.Texture(np.ones((2, 2, 2), "f4"), sliced=True)
    if kind == "linear":
        return nt.Texture.from_linear(cuda.device_array(4, np.float32))
    shape, storage = GEOMETRIES.get(kind, GEOMETRIES["2d"])
    array = nt.CudaArray(shape, "f4", channels=2, **storage)
    if kind == "surface":
        return nt.Surface(array)
    return nt.TextureSet([nt.Texture(array)]) if kind == "set" else nt.Texture(array)


@pytest.mark.parametrize(
    ("kind", "body", "words"),
    MISUSES + [pytest.param(*row, marks=pytest.mark.compiler) for row in ONLY_A_COMPILER_SEES],
)
def test_misuse(kind, body, words):
    kernel = define(f"def kernel(h, x, i, out): {body}", CAPTURED=Probe(), PAIR=(Probe(), 1))
    with pytest.raises(Exception, match=".*".join(map(re.escape, words.split(" ... ")))) as caught:
        if SIMULATED:
            cuda.jit(kernel)[1, 1](handle(kind), 0.5, 0, cuda.device_array(1))
        else:
            compile_ptx(kernel, [handle_type(kind), types.float32, types.int64, types.float32[::1]])
    assert (
        issubclass(caught.type, TypeError) if SIMULATED else caught.type.__name__ == "TypingError"
    )


@pytest.mark.compiler
def test_a_picture_that_became_a_volume_gets_the_fix():
    with pytest.raises(Exception, match="make it with channel_axis=-1"):
        compile_ptx(define("def kernel(h): nt.tex2D(h, 0.5, 0.5)"), [nt.texture_type("3d", "f4")])
