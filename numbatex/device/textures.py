"""The ``tex*`` functions. Each is one instruction, and means what it means in CUDA C++.

Coordinates are in the order x, y, z, with texel centres at ``i + 0.5``. One channel comes back as a
scalar, and several as a texel.
"""

from typing import Any, SupportsFloat, SupportsIndex

from numbatex.device.evaluate import constant, simulate
from numbatex.handle import AnyTexture
from numbatex.rules.operations import intrinsic
from numbatex.rules.textures import fetch_linear, gather, sample
from numbatex.spec.geometry import GEOMETRIES

Real = SupportsFloat
Gradient = tuple[Real, ...]


@intrinsic(fetch_linear)
def tex1Dfetch(tex: AnyTexture, i: SupportsIndex) -> Any:
    """Texel ``i`` of a texture over linear memory, or zero outside it."""
    return simulate(tex1Dfetch, tex, i)


@intrinsic(sample, GEOMETRIES["1d"], "")
def tex1D(tex: AnyTexture, x: Real) -> Any:
    """Sample a 1D texture."""
    return simulate(tex1D, tex, x)


@intrinsic(sample, GEOMETRIES["2d"], "")
def tex2D(tex: AnyTexture, x: Real, y: Real) -> Any:
    """Sample a 2D texture."""
    return simulate(tex2D, tex, x, y)


@intrinsic(sample, GEOMETRIES["3d"], "")
def tex3D(tex: AnyTexture, x: Real, y: Real, z: Real) -> Any:
    """Sample a 3D texture."""
    return simulate(tex3D, tex, x, y, z)


@intrinsic(sample, GEOMETRIES["1d_layered"], "")
def tex1DLayered(tex: AnyTexture, x: Real, layer: SupportsIndex) -> Any:
    """Sample one layer of a layered 1D texture."""
    return simulate(tex1DLayered, tex, x, layer)


@intrinsic(sample, GEOMETRIES["2d_layered"], "")
def tex2DLayered(tex: AnyTexture, x: Real, y: Real, layer: SupportsIndex) -> Any:
    """Sample one layer of a layered 2D texture."""
    return simulate(tex2DLayered, tex, x, y, layer)


@intrinsic(sample, GEOMETRIES["cubemap"], "")
def texCubemap(tex: AnyTexture, x: Real, y: Real, z: Real) -> Any:
    """Sample a cubemap in the direction ``(x, y, z)``."""
    return simulate(texCubemap, tex, x, y, z)


@intrinsic(sample, GEOMETRIES["cubemap_layered"], "")
def texCubemapLayered(tex: AnyTexture, x: Real, y: Real, z: Real, layer: SupportsIndex) -> Any:
    """Sample one cube of a layered cubemap."""
    return simulate(texCubemapLayered, tex, x, y, z, layer)


@intrinsic(sample, GEOMETRIES["1d"], "Lod")
def tex1DLod(tex: AnyTexture, x: Real, lod: Real) -> Any:
    """:func:`tex1D` at mip level ``lod``."""
    return simulate(tex1DLod, tex, x, lod)


@intrinsic(sample, GEOMETRIES["2d"], "Lod")
def tex2DLod(tex: AnyTexture, x: Real, y: Real, lod: Real) -> Any:
    """:func:`tex2D` at mip level ``lod``."""
    return simulate(tex2DLod, tex, x, y, lod)


@intrinsic(sample, GEOMETRIES["3d"], "Lod")
def tex3DLod(tex: AnyTexture, x: Real, y: Real, z: Real, lod: Real) -> Any:
    """:func:`tex3D` at mip level ``lod``."""
    return simulate(tex3DLod, tex, x, y, z, lod)


@intrinsic(sample, GEOMETRIES["1d_layered"], "Lod")
def tex1DLayeredLod(tex: AnyTexture, x: Real, layer: SupportsIndex, lod: Real) -> Any:
    """:func:`tex1DLayered` at mip level ``lod``."""
    return simulate(tex1DLayeredLod, tex, x, layer, lod)


@intrinsic(sample, GEOMETRIES["2d_layered"], "Lod")
def tex2DLayeredLod(tex: AnyTexture, x: Real, y: Real, layer: SupportsIndex, lod: Real) -> Any:
    """:func:`tex2DLayered` at mip level ``lod``."""
    return simulate(tex2DLayeredLod, tex, x, y, layer, lod)


@intrinsic(sample, GEOMETRIES["cubemap"], "Lod")
def texCubemapLod(tex: AnyTexture, x: Real, y: Real, z: Real, lod: Real) -> Any:
    """:func:`texCubemap` at mip level ``lod``."""
    return simulate(texCubemapLod, tex, x, y, z, lod)


@intrinsic(sample, GEOMETRIES["cubemap_layered"], "Lod")
def texCubemapLayeredLod(
    tex: AnyTexture, x: Real, y: Real, z: Real, layer: SupportsIndex, lod: Real
) -> Any:
    """:func:`texCubemapLayered` at mip level ``lod``."""
    return simulate(texCubemapLayeredLod, tex, x, y, z, layer, lod)


@intrinsic(sample, GEOMETRIES["1d"], "Grad")
def tex1DGrad(tex: AnyTexture, x: Real, dPdx: Real, dPdy: Real) -> Any:
    """:func:`tex1D` at the level that two derivatives select; they are numbers."""
    return simulate(tex1DGrad, tex, x, dPdx, dPdy)


@intrinsic(sample, GEOMETRIES["2d"], "Grad")
def tex2DGrad(tex: AnyTexture, x: Real, y: Real, dPdx: Gradient, dPdy: Gradient) -> Any:
    """:func:`tex2D` at the level that two derivatives select; they are pairs."""
    return simulate(tex2DGrad, tex, x, y, dPdx, dPdy)


@intrinsic(sample, GEOMETRIES["3d"], "Grad")
def tex3DGrad(tex: AnyTexture, x: Real, y: Real, z: Real, dPdx: Gradient, dPdy: Gradient) -> Any:
    """:func:`tex3D` at the level that two derivatives select; they are triples."""
    return simulate(tex3DGrad, tex, x, y, z, dPdx, dPdy)


@intrinsic(sample, GEOMETRIES["1d_layered"], "Grad")
def tex1DLayeredGrad(tex: AnyTexture, x: Real, layer: SupportsIndex, dPdx: Real, dPdy: Real) -> Any:
    """:func:`tex1DLayered` at the level that two derivatives select; they are numbers."""
    return simulate(tex1DLayeredGrad, tex, x, layer, dPdx, dPdy)


@intrinsic(sample, GEOMETRIES["2d_layered"], "Grad")
def tex2DLayeredGrad(
    tex: AnyTexture, x: Real, y: Real, layer: SupportsIndex, dPdx: Gradient, dPdy: Gradient
) -> Any:
    """:func:`tex2DLayered` at the level that two derivatives select; they are pairs."""
    return simulate(tex2DLayeredGrad, tex, x, y, layer, dPdx, dPdy)


@intrinsic(sample, GEOMETRIES["cubemap"], "Grad")
def texCubemapGrad(
    tex: AnyTexture, x: Real, y: Real, z: Real, dPdx: Gradient, dPdy: Gradient
) -> Any:
    """:func:`texCubemap` at the level that two derivatives select; they are triples."""
    return simulate(texCubemapGrad, tex, x, y, z, dPdx, dPdy)


@intrinsic(sample, GEOMETRIES["cubemap_layered"], "Grad")
def texCubemapLayeredGrad(
    tex: AnyTexture, x: Real, y: Real, z: Real, layer: SupportsIndex, dPdx: Gradient, dPdy: Gradient
) -> Any:
    """:func:`texCubemapLayered` at the level that two derivatives select; they are triples."""
    return simulate(texCubemapLayeredGrad, tex, x, y, z, layer, dPdx, dPdy)


@intrinsic(gather, constants=("comp",))
def tex2Dgather(tex: AnyTexture, x: Real, y: Real, comp: int = 0) -> Any:
    """Channel ``comp`` of the four texels that a linear fetch would blend.

    Their order is (x0, y1), (x1, y1), (x1, y0), (x0, y0). ``comp`` must be constant.
    """
    return simulate(tex2Dgather, tex, x, y, constant(comp))
