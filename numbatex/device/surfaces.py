"""The ``surf*`` functions. Each is one instruction, and means what it means in CUDA C++.

``x`` counts **bytes**. Outside the surface, ``boundary="trap"`` faults, ``"clamp"`` uses the
nearest texel, and ``"zero"`` reads zero and writes nothing. ``dtype=`` moves the bytes as another
type, and ``(dtype, n)`` as ``n`` of them. Both must be constant. A write converts by value.
A negative layer or face clamps to the last one.
"""

from typing import Any
from typing import SupportsIndex as Index

from numbatex.device.evaluate import constant, simulate
from numbatex.device.vectors import takes_vectors
from numbatex.handle import AnySurface
from numbatex.rules.operations import intrinsic
from numbatex.rules.surfaces import Boundary, read, write
from numbatex.spec.geometry import GEOMETRIES


@intrinsic(read, GEOMETRIES["1d"], constants=("dtype",))
@takes_vectors
def surf1Dread(surf: AnySurface, x: Index, boundary: Boundary = "trap", dtype: Any = None) -> Any:
    """Read one texel of a 1D surface.

    :param surf: A 1D surface.
    :param x: The offset within the row in **bytes**: the column times ``surf.itemsize``.
    :param boundary: Outside the surface, ``"trap"`` faults, ``"clamp"`` uses the nearest texel, and
        ``"zero"`` reads zero.
    :param dtype: Another dtype, or ``(dtype, n)``, to read the bytes as.
    :returns: A number, or a texel if there are several channels.
    """
    return simulate(surf1Dread, surf, x, boundary, constant(dtype))


@intrinsic(write, GEOMETRIES["1d"], constants=("dtype",))
@takes_vectors
def surf1Dwrite(
    value: Any, surf: AnySurface, x: Index, boundary: Boundary = "trap", dtype: Any = None
) -> None:
    """Write one texel of a 1D surface.

    :param value: One number for each channel. Floats truncate and saturate on the way to integers.
    :param surf: A 1D surface.
    :param x: The offset within the row in **bytes**: the column times ``surf.itemsize``.
    :param boundary: Outside the surface, ``"trap"`` faults, ``"clamp"`` uses the nearest texel, and
        ``"zero"`` writes nothing.
    :param dtype: Another dtype, or ``(dtype, n)``, to write the bytes as.
    """
    simulate(surf1Dwrite, value, surf, x, boundary, constant(dtype))


@intrinsic(read, GEOMETRIES["2d"], constants=("dtype",))
@takes_vectors
def surf2Dread(
    surf: AnySurface, x: Index, y: Index, boundary: Boundary = "trap", dtype: Any = None
) -> Any:
    """Read one texel of a 2D surface.

    :param surf: A 2D surface.
    :param x: The offset within the row in **bytes**: the column times ``surf.itemsize``.
    :param y: The row.
    :param boundary: Outside the surface, ``"trap"`` faults, ``"clamp"`` uses the nearest texel, and
        ``"zero"`` reads zero.
    :param dtype: Another dtype, or ``(dtype, n)``, to read the bytes as.
    :returns: A number, or a texel if there are several channels.
    """
    return simulate(surf2Dread, surf, x, y, boundary, constant(dtype))


@intrinsic(write, GEOMETRIES["2d"], constants=("dtype",))
@takes_vectors
def surf2Dwrite(
    value: Any, surf: AnySurface, x: Index, y: Index, boundary: Boundary = "trap", dtype: Any = None
) -> None:
    """Write one texel of a 2D surface.

    :param value: One number for each channel. Floats truncate and saturate on the way to integers.
    :param surf: A 2D surface.
    :param x: The offset within the row in **bytes**: the column times ``surf.itemsize``.
    :param y: The row.
    :param boundary: Outside the surface, ``"trap"`` faults, ``"clamp"`` uses the nearest texel, and
        ``"zero"`` writes nothing.
    :param dtype: Another dtype, or ``(dtype, n)``, to write the bytes as.
    """
    simulate(surf2Dwrite, value, surf, x, y, boundary, constant(dtype))


@intrinsic(read, GEOMETRIES["3d"], constants=("dtype",))
@takes_vectors
def surf3Dread(
    surf: AnySurface, x: Index, y: Index, z: Index, boundary: Boundary = "trap", dtype: Any = None
) -> Any:
    """Read one texel of a 3D surface.

    :param surf: A 3D surface.
    :param x: The offset within the row in **bytes**: the column times ``surf.itemsize``.
    :param y: The row.
    :param z: The slice.
    :param boundary: Outside the surface, ``"trap"`` faults, ``"clamp"`` uses the nearest texel, and
        ``"zero"`` reads zero.
    :param dtype: Another dtype, or ``(dtype, n)``, to read the bytes as.
    :returns: A number, or a texel if there are several channels.
    """
    return simulate(surf3Dread, surf, x, y, z, boundary, constant(dtype))


@intrinsic(write, GEOMETRIES["3d"], constants=("dtype",))
@takes_vectors
def surf3Dwrite(
    value: Any,
    surf: AnySurface,
    x: Index,
    y: Index,
    z: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> None:
    """Write one texel of a 3D surface.

    :param value: One number for each channel. Floats truncate and saturate on the way to integers.
    :param surf: A 3D surface.
    :param x: The offset within the row in **bytes**: the column times ``surf.itemsize``.
    :param y: The row.
    :param z: The slice.
    :param boundary: Outside the surface, ``"trap"`` faults, ``"clamp"`` uses the nearest texel, and
        ``"zero"`` writes nothing.
    :param dtype: Another dtype, or ``(dtype, n)``, to write the bytes as.
    """
    simulate(surf3Dwrite, value, surf, x, y, z, boundary, constant(dtype))


@intrinsic(read, GEOMETRIES["1d_layered"], constants=("dtype",))
@takes_vectors
def surf1DLayeredread(
    surf: AnySurface, x: Index, layer: Index, boundary: Boundary = "trap", dtype: Any = None
) -> Any:
    """Read one texel of a layered 1D surface.

    :param surf: A layered 1D surface.
    :param x: The offset within the row in **bytes**: the column times ``surf.itemsize``.
    :param layer: The layer.
    :param boundary: Outside the surface, ``"trap"`` faults, ``"clamp"`` uses the nearest texel, and
        ``"zero"`` reads zero.
    :param dtype: Another dtype, or ``(dtype, n)``, to read the bytes as.
    :returns: A number, or a texel if there are several channels.
    """
    return simulate(surf1DLayeredread, surf, x, layer, boundary, constant(dtype))


@intrinsic(write, GEOMETRIES["1d_layered"], constants=("dtype",))
@takes_vectors
def surf1DLayeredwrite(
    value: Any,
    surf: AnySurface,
    x: Index,
    layer: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> None:
    """Write one texel of a layered 1D surface.

    :param value: One number for each channel. Floats truncate and saturate on the way to integers.
    :param surf: A layered 1D surface.
    :param x: The offset within the row in **bytes**: the column times ``surf.itemsize``.
    :param layer: The layer.
    :param boundary: Outside the surface, ``"trap"`` faults, ``"clamp"`` uses the nearest texel, and
        ``"zero"`` writes nothing.
    :param dtype: Another dtype, or ``(dtype, n)``, to write the bytes as.
    """
    simulate(surf1DLayeredwrite, value, surf, x, layer, boundary, constant(dtype))


@intrinsic(read, GEOMETRIES["2d_layered"], constants=("dtype",))
@takes_vectors
def surf2DLayeredread(
    surf: AnySurface,
    x: Index,
    y: Index,
    layer: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> Any:
    """Read one texel of a layered 2D surface.

    :param surf: A layered 2D surface.
    :param x: The offset within the row in **bytes**: the column times ``surf.itemsize``.
    :param y: The row.
    :param layer: The layer.
    :param boundary: Outside the surface, ``"trap"`` faults, ``"clamp"`` uses the nearest texel, and
        ``"zero"`` reads zero.
    :param dtype: Another dtype, or ``(dtype, n)``, to read the bytes as.
    :returns: A number, or a texel if there are several channels.
    """
    return simulate(surf2DLayeredread, surf, x, y, layer, boundary, constant(dtype))


@intrinsic(write, GEOMETRIES["2d_layered"], constants=("dtype",))
@takes_vectors
def surf2DLayeredwrite(
    value: Any,
    surf: AnySurface,
    x: Index,
    y: Index,
    layer: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> None:
    """Write one texel of a layered 2D surface.

    :param value: One number for each channel. Floats truncate and saturate on the way to integers.
    :param surf: A layered 2D surface.
    :param x: The offset within the row in **bytes**: the column times ``surf.itemsize``.
    :param y: The row.
    :param layer: The layer.
    :param boundary: Outside the surface, ``"trap"`` faults, ``"clamp"`` uses the nearest texel, and
        ``"zero"`` writes nothing.
    :param dtype: Another dtype, or ``(dtype, n)``, to write the bytes as.
    """
    simulate(surf2DLayeredwrite, value, surf, x, y, layer, boundary, constant(dtype))


@intrinsic(read, GEOMETRIES["cubemap"], constants=("dtype",))
@takes_vectors
def surfCubemapread(
    surf: AnySurface,
    x: Index,
    y: Index,
    face: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> Any:
    """Read one texel of a cubemap surface.

    :param surf: A cubemap surface.
    :param x: The offset within the row in **bytes**: the column times ``surf.itemsize``.
    :param y: The row.
    :param face: The face, from 0 to 5.
    :param boundary: Outside the surface, ``"trap"`` faults, ``"clamp"`` uses the nearest texel, and
        ``"zero"`` reads zero.
    :param dtype: Another dtype, or ``(dtype, n)``, to read the bytes as.
    :returns: A number, or a texel if there are several channels.
    """
    return simulate(surfCubemapread, surf, x, y, face, boundary, constant(dtype))


@intrinsic(write, GEOMETRIES["cubemap"], constants=("dtype",))
@takes_vectors
def surfCubemapwrite(
    value: Any,
    surf: AnySurface,
    x: Index,
    y: Index,
    face: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> None:
    """Write one texel of a cubemap surface.

    :param value: One number for each channel. Floats truncate and saturate on the way to integers.
    :param surf: A cubemap surface.
    :param x: The offset within the row in **bytes**: the column times ``surf.itemsize``.
    :param y: The row.
    :param face: The face, from 0 to 5.
    :param boundary: Outside the surface, ``"trap"`` faults, ``"clamp"`` uses the nearest texel, and
        ``"zero"`` writes nothing.
    :param dtype: Another dtype, or ``(dtype, n)``, to write the bytes as.
    """
    simulate(surfCubemapwrite, value, surf, x, y, face, boundary, constant(dtype))


@intrinsic(read, GEOMETRIES["cubemap_layered"], constants=("dtype",))
@takes_vectors
def surfCubemapLayeredread(
    surf: AnySurface,
    x: Index,
    y: Index,
    layerFace: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> Any:
    """Read one texel of a layered cubemap surface.

    :param surf: A layered cubemap surface.
    :param x: The offset within the row in **bytes**: the column times ``surf.itemsize``.
    :param y: The row.
    :param layerFace: ``6 * cube + face``.
    :param boundary: Outside the surface, ``"trap"`` faults, ``"clamp"`` uses the nearest texel, and
        ``"zero"`` reads zero.
    :param dtype: Another dtype, or ``(dtype, n)``, to read the bytes as.
    :returns: A number, or a texel if there are several channels.
    """
    return simulate(surfCubemapLayeredread, surf, x, y, layerFace, boundary, constant(dtype))


@intrinsic(write, GEOMETRIES["cubemap_layered"], constants=("dtype",))
@takes_vectors
def surfCubemapLayeredwrite(
    value: Any,
    surf: AnySurface,
    x: Index,
    y: Index,
    layerFace: Index,
    boundary: Boundary = "trap",
    dtype: Any = None,
) -> None:
    """Write one texel of a layered cubemap surface.

    :param value: One number for each channel. Floats truncate and saturate on the way to integers.
    :param surf: A layered cubemap surface.
    :param x: The offset within the row in **bytes**: the column times ``surf.itemsize``.
    :param y: The row.
    :param layerFace: ``6 * cube + face``.
    :param boundary: Outside the surface, ``"trap"`` faults, ``"clamp"`` uses the nearest texel, and
        ``"zero"`` writes nothing.
    :param dtype: Another dtype, or ``(dtype, n)``, to write the bytes as.
    """
    simulate(surfCubemapLayeredwrite, value, surf, x, y, layerFace, boundary, constant(dtype))
