"""The ``surf*`` functions. Each is one instruction, and means what it means in CUDA C++.

``x`` counts **bytes**. Outside the surface, ``boundary="trap"`` faults, ``"clamp"`` uses the
nearest texel, and ``"zero"`` reads zero and writes nothing. ``dtype=`` moves the bytes as another
type, and ``(dtype, n)`` as ``n`` of them. Both must be constant. A write converts by value.
A negative layer or face clamps to the last one.
"""

from typing import Any
from typing import SupportsIndex as Index

from numbatex.device.evaluate import constant, simulate
from numbatex.handle import AnySurface
from numbatex.rules.operations import intrinsic
from numbatex.rules.surfaces import Boundary, read, write
from numbatex.spec.geometry import GEOMETRIES


@intrinsic(read, GEOMETRIES["1d"], constants=("dtype",))
def surf1Dread(surf: AnySurface, x: Index, boundary: Boundary = "trap", dtype: Any = None) -> Any:
    """Read from a 1D surface; ``x`` counts bytes."""
    return simulate(surf1Dread, surf, x, boundary, constant(dtype))


@intrinsic(write, GEOMETRIES["1d"], constants=("dtype",))
def surf1Dwrite(
    value: Any, surf: AnySurface, x: Index, boundary: Boundary = "trap", dtype: Any = None
) -> None:
    """Write to a 1D surface; ``x`` counts bytes."""
    simulate(surf1Dwrite, value, surf, x, boundary, constant(dtype))


@intrinsic(read, GEOMETRIES["2d"], constants=("dtype",))
def surf2Dread(
    surf: AnySurface, x: Index, y: Index, boundary: Boundary = "trap", dtype: Any = None
) -> Any:
    """Read from a 2D surface; ``x`` counts bytes."""
    return simulate(surf2Dread, surf, x, y, boundary, constant(dtype))


@intrinsic(write, GEOMETRIES["2d"], constants=("dtype",))
def surf2Dwrite(
    value: Any, surf: AnySurface, x: Index, y: Index, boundary: Boundary = "trap", dtype: Any = None
) -> None:
    """Write to a 2D surface; ``x`` counts bytes."""
    simulate(surf2Dwrite, value, surf, x, y, boundary, constant(dtype))


@intrinsic(read, GEOMETRIES["3d"], constants=("dtype",))
def surf3Dread(
    surf: AnySurface, x: Index, y: Index, z: Index, boundary: Boundary = "trap", dtype: Any = None
) -> Any:
    """Read from a 3D surface; ``x`` counts bytes."""
    return simulate(surf3Dread, surf, x, y, z, boundary, constant(dtype))


@intrinsic(write, GEOMETRIES["3d"], constants=("dtype",))
def surf3Dwrite(
    value: Any,
    surf: AnySurface,
    x: Index,
    y: Index,
    z: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> None:
    """Write to a 3D surface; ``x`` counts bytes."""
    simulate(surf3Dwrite, value, surf, x, y, z, boundary, constant(dtype))


@intrinsic(read, GEOMETRIES["1d_layered"], constants=("dtype",))
def surf1DLayeredread(
    surf: AnySurface, x: Index, layer: Index, boundary: Boundary = "trap", dtype: Any = None
) -> Any:
    """Read from one layer of a layered 1D surface; ``x`` counts bytes."""
    return simulate(surf1DLayeredread, surf, x, layer, boundary, constant(dtype))


@intrinsic(write, GEOMETRIES["1d_layered"], constants=("dtype",))
def surf1DLayeredwrite(
    value: Any,
    surf: AnySurface,
    x: Index,
    layer: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> None:
    """Write to one layer of a layered 1D surface; ``x`` counts bytes."""
    simulate(surf1DLayeredwrite, value, surf, x, layer, boundary, constant(dtype))


@intrinsic(read, GEOMETRIES["2d_layered"], constants=("dtype",))
def surf2DLayeredread(
    surf: AnySurface,
    x: Index,
    y: Index,
    layer: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> Any:
    """Read from one layer of a layered 2D surface; ``x`` counts bytes."""
    return simulate(surf2DLayeredread, surf, x, y, layer, boundary, constant(dtype))


@intrinsic(write, GEOMETRIES["2d_layered"], constants=("dtype",))
def surf2DLayeredwrite(
    value: Any,
    surf: AnySurface,
    x: Index,
    y: Index,
    layer: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> None:
    """Write to one layer of a layered 2D surface; ``x`` counts bytes."""
    simulate(surf2DLayeredwrite, value, surf, x, y, layer, boundary, constant(dtype))


@intrinsic(read, GEOMETRIES["cubemap"], constants=("dtype",))
def surfCubemapread(
    surf: AnySurface,
    x: Index,
    y: Index,
    face: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> Any:
    """Read from one face of a cubemap surface; ``x`` counts bytes."""
    return simulate(surfCubemapread, surf, x, y, face, boundary, constant(dtype))


@intrinsic(write, GEOMETRIES["cubemap"], constants=("dtype",))
def surfCubemapwrite(
    value: Any,
    surf: AnySurface,
    x: Index,
    y: Index,
    face: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> None:
    """Write to one face of a cubemap surface; ``x`` counts bytes."""
    simulate(surfCubemapwrite, value, surf, x, y, face, boundary, constant(dtype))


@intrinsic(read, GEOMETRIES["cubemap_layered"], constants=("dtype",))
def surfCubemapLayeredread(
    surf: AnySurface,
    x: Index,
    y: Index,
    layerFace: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> Any:
    """Read from face ``layerFace = 6 * cube + face`` of a layered cubemap; ``x`` counts bytes."""
    return simulate(surfCubemapLayeredread, surf, x, y, layerFace, boundary, constant(dtype))


@intrinsic(write, GEOMETRIES["cubemap_layered"], constants=("dtype",))
def surfCubemapLayeredwrite(
    value: Any,
    surf: AnySurface,
    x: Index,
    y: Index,
    layerFace: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> None:
    """Write to face ``layerFace = 6 * cube + face`` of a layered cubemap; ``x`` counts bytes."""
    simulate(surfCubemapLayeredwrite, value, surf, x, y, layerFace, boundary, constant(dtype))
