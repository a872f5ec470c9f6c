"""The ``tex*`` functions. Each is one instruction, and means what it means in CUDA C++.

Coordinates are in the order x, y, z, with texel centres at ``i + 0.5``. One channel comes back as a
scalar, and several as a texel.
"""

from typing import Any, SupportsFloat, SupportsIndex

from numbatex.device.evaluate import constant, simulate
from numbatex.device.vectors import takes_vectors
from numbatex.handle import AnyTexture
from numbatex.rules.operations import intrinsic
from numbatex.rules.textures import fetch_linear, gather, sample
from numbatex.spec.geometry import GEOMETRIES

Real = SupportsFloat
Gradient = tuple[Real, ...]


@intrinsic(fetch_linear)
def tex1Dfetch(tex: AnyTexture, i: SupportsIndex) -> Any:
    """Read one texel of a texture over linear memory, with no filter.

    :param tex: A texture from :meth:`Texture.from_linear`.
    :param i: The texel's index. Outside the memory, the result is zero.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex1Dfetch, tex, i)


@intrinsic(sample, GEOMETRIES["1d"], "")
@takes_vectors
def tex1D(tex: AnyTexture, x: Real) -> Any:
    """Sample a 1D texture through its filter.

    :param tex: A 1D texture. Outside it, its address modes apply.
    :param x: The position along the last axis. Texel ``i`` has its centre at ``i + 0.5``, unless
        the coordinates are normalized to run from 0 to 1.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex1D, tex, x)


@intrinsic(sample, GEOMETRIES["2d"], "")
@takes_vectors
def tex2D(tex: AnyTexture, x: Real, y: Real) -> Any:
    """Sample a 2D texture through its filter.

    :param tex: A 2D texture. Outside it, its address modes apply.
    :param x: The position along the last axis. Texel ``i`` has its centre at ``i + 0.5``, unless
        the coordinates are normalized to run from 0 to 1.
    :param y: The same along the axis before that.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex2D, tex, x, y)


@intrinsic(sample, GEOMETRIES["3d"], "")
@takes_vectors
def tex3D(tex: AnyTexture, x: Real, y: Real, z: Real) -> Any:
    """Sample a 3D texture through its filter.

    :param tex: A 3D texture. Outside it, its address modes apply.
    :param x: The position along the last axis. Texel ``i`` has its centre at ``i + 0.5``, unless
        the coordinates are normalized to run from 0 to 1.
    :param y: The same along the axis before that.
    :param z: The same along the first axis.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex3D, tex, x, y, z)


@intrinsic(sample, GEOMETRIES["1d_layered"], "")
@takes_vectors
def tex1DLayered(tex: AnyTexture, x: Real, layer: SupportsIndex) -> Any:
    """Sample a layered 1D texture through its filter.

    :param tex: A layered 1D texture. Outside it, its address modes apply.
    :param x: The position along the last axis. Texel ``i`` has its centre at ``i + 0.5``, unless
        the coordinates are normalized to run from 0 to 1.
    :param layer: The layer's index. One that is outside, or negative, gives the last.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex1DLayered, tex, x, layer)


@intrinsic(sample, GEOMETRIES["2d_layered"], "")
@takes_vectors
def tex2DLayered(tex: AnyTexture, x: Real, y: Real, layer: SupportsIndex) -> Any:
    """Sample a layered 2D texture through its filter.

    :param tex: A layered 2D texture. Outside it, its address modes apply.
    :param x: The position along the last axis. Texel ``i`` has its centre at ``i + 0.5``, unless
        the coordinates are normalized to run from 0 to 1.
    :param y: The same along the axis before that.
    :param layer: The layer's index. One that is outside, or negative, gives the last.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex2DLayered, tex, x, y, layer)


@intrinsic(sample, GEOMETRIES["cubemap"], "")
@takes_vectors
def texCubemap(tex: AnyTexture, x: Real, y: Real, z: Real) -> Any:
    """Sample a cubemap through its filter.

    :param tex: A cubemap.
    :param x: With ``y`` and ``z``, a direction of any length. No direction lies outside.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(texCubemap, tex, x, y, z)


@intrinsic(sample, GEOMETRIES["cubemap_layered"], "")
@takes_vectors
def texCubemapLayered(tex: AnyTexture, x: Real, y: Real, z: Real, layer: SupportsIndex) -> Any:
    """Sample a layered cubemap through its filter.

    :param tex: A layered cubemap.
    :param x: With ``y`` and ``z``, a direction of any length. No direction lies outside.
    :param layer: The cube's index. One that is outside, or negative, gives the last.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(texCubemapLayered, tex, x, y, z, layer)


@intrinsic(sample, GEOMETRIES["1d"], "Lod")
@takes_vectors
def tex1DLod(tex: AnyTexture, x: Real, lod: Real) -> Any:
    """Sample a 1D texture at a given mip level.

    :param tex: A 1D texture. Outside it, its address modes apply.
    :param x: The position along the last axis. Texel ``i`` has its centre at ``i + 0.5``, unless
        the coordinates are normalized to run from 0 to 1.
    :param lod: The level, which may be fractional. It is biased, and then clamped to ``lod_range``.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex1DLod, tex, x, lod)


@intrinsic(sample, GEOMETRIES["2d"], "Lod")
@takes_vectors
def tex2DLod(tex: AnyTexture, x: Real, y: Real, lod: Real) -> Any:
    """Sample a 2D texture at a given mip level.

    :param tex: A 2D texture. Outside it, its address modes apply.
    :param x: The position along the last axis. Texel ``i`` has its centre at ``i + 0.5``, unless
        the coordinates are normalized to run from 0 to 1.
    :param y: The same along the axis before that.
    :param lod: The level, which may be fractional. It is biased, and then clamped to ``lod_range``.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex2DLod, tex, x, y, lod)


@intrinsic(sample, GEOMETRIES["3d"], "Lod")
@takes_vectors
def tex3DLod(tex: AnyTexture, x: Real, y: Real, z: Real, lod: Real) -> Any:
    """Sample a 3D texture at a given mip level.

    :param tex: A 3D texture. Outside it, its address modes apply.
    :param x: The position along the last axis. Texel ``i`` has its centre at ``i + 0.5``, unless
        the coordinates are normalized to run from 0 to 1.
    :param y: The same along the axis before that.
    :param z: The same along the first axis.
    :param lod: The level, which may be fractional. It is biased, and then clamped to ``lod_range``.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex3DLod, tex, x, y, z, lod)


@intrinsic(sample, GEOMETRIES["1d_layered"], "Lod")
@takes_vectors
def tex1DLayeredLod(tex: AnyTexture, x: Real, layer: SupportsIndex, lod: Real) -> Any:
    """Sample a layered 1D texture at a given mip level.

    :param tex: A layered 1D texture. Outside it, its address modes apply.
    :param x: The position along the last axis. Texel ``i`` has its centre at ``i + 0.5``, unless
        the coordinates are normalized to run from 0 to 1.
    :param layer: The layer's index. One that is outside, or negative, gives the last.
    :param lod: The level, which may be fractional. It is biased, and then clamped to ``lod_range``.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex1DLayeredLod, tex, x, layer, lod)


@intrinsic(sample, GEOMETRIES["2d_layered"], "Lod")
@takes_vectors
def tex2DLayeredLod(tex: AnyTexture, x: Real, y: Real, layer: SupportsIndex, lod: Real) -> Any:
    """Sample a layered 2D texture at a given mip level.

    :param tex: A layered 2D texture. Outside it, its address modes apply.
    :param x: The position along the last axis. Texel ``i`` has its centre at ``i + 0.5``, unless
        the coordinates are normalized to run from 0 to 1.
    :param y: The same along the axis before that.
    :param layer: The layer's index. One that is outside, or negative, gives the last.
    :param lod: The level, which may be fractional. It is biased, and then clamped to ``lod_range``.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex2DLayeredLod, tex, x, y, layer, lod)


@intrinsic(sample, GEOMETRIES["cubemap"], "Lod")
@takes_vectors
def texCubemapLod(tex: AnyTexture, x: Real, y: Real, z: Real, lod: Real) -> Any:
    """Sample a cubemap at a given mip level.

    :param tex: A cubemap.
    :param x: With ``y`` and ``z``, a direction of any length. No direction lies outside.
    :param lod: The level, which may be fractional. It is biased, and then clamped to ``lod_range``.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(texCubemapLod, tex, x, y, z, lod)


@intrinsic(sample, GEOMETRIES["cubemap_layered"], "Lod")
@takes_vectors
def texCubemapLayeredLod(
    tex: AnyTexture, x: Real, y: Real, z: Real, layer: SupportsIndex, lod: Real
) -> Any:
    """Sample a layered cubemap at a given mip level.

    :param tex: A layered cubemap.
    :param x: With ``y`` and ``z``, a direction of any length. No direction lies outside.
    :param layer: The cube's index. One that is outside, or negative, gives the last.
    :param lod: The level, which may be fractional. It is biased, and then clamped to ``lod_range``.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(texCubemapLayeredLod, tex, x, y, z, layer, lod)


@intrinsic(sample, GEOMETRIES["1d"], "Grad")
@takes_vectors
def tex1DGrad(tex: AnyTexture, x: Real, dPdx: Real, dPdy: Real) -> Any:
    """Sample a 1D texture at the mip level that a pixel's footprint selects.

    :param tex: A 1D texture. Outside it, its address modes apply.
    :param x: The position along the last axis. Texel ``i`` has its centre at ``i + 0.5``, unless
        the coordinates are normalized to run from 0 to 1.
    :param dPdx: How far the position moves from one output pixel to the next in a row, as a number.
    :param dPdy: The same from one row of pixels to the next.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex1DGrad, tex, x, dPdx, dPdy)


@intrinsic(sample, GEOMETRIES["2d"], "Grad")
@takes_vectors
def tex2DGrad(tex: AnyTexture, x: Real, y: Real, dPdx: Gradient, dPdy: Gradient) -> Any:
    """Sample a 2D texture at the mip level that a pixel's footprint selects.

    :param tex: A 2D texture. Outside it, its address modes apply.
    :param x: The position along the last axis. Texel ``i`` has its centre at ``i + 0.5``, unless
        the coordinates are normalized to run from 0 to 1.
    :param y: The same along the axis before that.
    :param dPdx: How far the position moves from one output pixel to the next in a row, as a pair.
    :param dPdy: The same from one row of pixels to the next.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex2DGrad, tex, x, y, dPdx, dPdy)


@intrinsic(sample, GEOMETRIES["3d"], "Grad")
@takes_vectors
def tex3DGrad(tex: AnyTexture, x: Real, y: Real, z: Real, dPdx: Gradient, dPdy: Gradient) -> Any:
    """Sample a 3D texture at the mip level that a pixel's footprint selects.

    :param tex: A 3D texture. Outside it, its address modes apply.
    :param x: The position along the last axis. Texel ``i`` has its centre at ``i + 0.5``, unless
        the coordinates are normalized to run from 0 to 1.
    :param y: The same along the axis before that.
    :param z: The same along the first axis.
    :param dPdx: How far the position moves from one output pixel to the next in a row, as a triple.
    :param dPdy: The same from one row of pixels to the next.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex3DGrad, tex, x, y, z, dPdx, dPdy)


@intrinsic(sample, GEOMETRIES["1d_layered"], "Grad")
@takes_vectors
def tex1DLayeredGrad(tex: AnyTexture, x: Real, layer: SupportsIndex, dPdx: Real, dPdy: Real) -> Any:
    """Sample a layered 1D texture at the mip level that a pixel's footprint selects.

    :param tex: A layered 1D texture. Outside it, its address modes apply.
    :param x: The position along the last axis. Texel ``i`` has its centre at ``i + 0.5``, unless
        the coordinates are normalized to run from 0 to 1.
    :param layer: The layer's index. One that is outside, or negative, gives the last.
    :param dPdx: How far the position moves from one output pixel to the next in a row, as a number.
    :param dPdy: The same from one row of pixels to the next.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex1DLayeredGrad, tex, x, layer, dPdx, dPdy)


@intrinsic(sample, GEOMETRIES["2d_layered"], "Grad")
@takes_vectors
def tex2DLayeredGrad(
    tex: AnyTexture, x: Real, y: Real, layer: SupportsIndex, dPdx: Gradient, dPdy: Gradient
) -> Any:
    """Sample a layered 2D texture at the mip level that a pixel's footprint selects.

    :param tex: A layered 2D texture. Outside it, its address modes apply.
    :param x: The position along the last axis. Texel ``i`` has its centre at ``i + 0.5``, unless
        the coordinates are normalized to run from 0 to 1.
    :param y: The same along the axis before that.
    :param layer: The layer's index. One that is outside, or negative, gives the last.
    :param dPdx: How far the position moves from one output pixel to the next in a row, as a pair.
    :param dPdy: The same from one row of pixels to the next.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(tex2DLayeredGrad, tex, x, y, layer, dPdx, dPdy)


@intrinsic(sample, GEOMETRIES["cubemap"], "Grad")
@takes_vectors
def texCubemapGrad(
    tex: AnyTexture, x: Real, y: Real, z: Real, dPdx: Gradient, dPdy: Gradient
) -> Any:
    """Sample a cubemap at the mip level that a pixel's footprint selects.

    :param tex: A cubemap.
    :param x: With ``y`` and ``z``, a direction of any length. No direction lies outside.
    :param dPdx: How far the position moves from one output pixel to the next in a row, as a triple.
    :param dPdy: The same from one row of pixels to the next.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(texCubemapGrad, tex, x, y, z, dPdx, dPdy)


@intrinsic(sample, GEOMETRIES["cubemap_layered"], "Grad")
@takes_vectors
def texCubemapLayeredGrad(
    tex: AnyTexture, x: Real, y: Real, z: Real, layer: SupportsIndex, dPdx: Gradient, dPdy: Gradient
) -> Any:
    """Sample a layered cubemap at the mip level that a pixel's footprint selects.

    :param tex: A layered cubemap.
    :param x: With ``y`` and ``z``, a direction of any length. No direction lies outside.
    :param layer: The cube's index. One that is outside, or negative, gives the last.
    :param dPdx: How far the position moves from one output pixel to the next in a row, as a triple.
    :param dPdy: The same from one row of pixels to the next.
    :returns: A number, or a texel if there are several channels. It is float32 unless the texture
        returns integers.
    """
    return simulate(texCubemapLayeredGrad, tex, x, y, z, layer, dPdx, dPdy)


@intrinsic(gather, constants=("comp",))
@takes_vectors
def tex2Dgather(tex: AnyTexture, x: Real, y: Real, comp: int = 0) -> Any:
    """Read one channel of the four texels that a linear fetch at ``(x, y)`` would blend.

    :param tex: A 2D texture. Outside it, its address modes apply.
    :param x: The position along a row, with texel centres at ``i + 0.5``. ``y`` is the same for the
        rows.
    :param comp: The channel, as a constant.
    :returns: A texel that holds the values at (x0, y1), (x1, y1), (x1, y0) and (x0, y0).
    """
    return simulate(tex2Dgather, tex, x, y, constant(comp))
