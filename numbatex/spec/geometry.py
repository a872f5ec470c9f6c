"""The seven geometries and linear memory: how a NumPy shape maps to the hardware's extents."""

import math
from dataclasses import dataclass

from numbatex.spec import checks

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Geometry:
    name: str
    #: The part of CUDA's function names that stands for it: tex2DLayered, surf2DLayeredread.
    cuda_name: str
    #: The axes along which texels are filtered; a cubemap has the two of a face.
    axes: int
    layered: bool = False
    cubemap: bool = False

    @property
    def outer(self) -> int:
        """How many leading axes count layers or faces."""
        return self.layered + self.cubemap

    @property
    def rank(self) -> int:
        return self.outer + self.axes

    @property
    def coordinates(self) -> int:
        """How many coordinates a sample takes, before its layer."""
        return self.axes + self.cubemap

    @property
    def pattern(self) -> str:
        spatial = ["6", "w", "w"] if self.cubemap else ["d", "h", "w"][-self.axes :]
        names = ["n", *spatial] if self.layered else spatial
        return str(tuple(names)).replace("'", "")

    def extents(self, shape: Shape) -> tuple[int, int, int]:
        """Width, height and depth, where the depth counts slices, layers or faces."""
        planar = min(self.axes, 2)
        return shape[-1], shape[-2] if planar == 2 else 1, math.prod(shape[:-planar])

    def position(self, index: Shape) -> tuple[int, int, int]:
        """A NumPy index as x, y and z, in the terms of :meth:`extents`."""
        planar = min(self.axes, 2)
        depth = 0
        for step in index[:-planar]:
            depth = depth * 6 + step
        return index[-1], index[-2] if planar == 2 else 0, depth

    def level_shape(self, shape: Shape, level: int) -> Shape:
        return shape[: self.outer] + tuple(max(n >> level, 1) for n in shape[self.outer :])

    def most_levels(self, shape: Shape) -> int:
        return max(shape[self.outer :]).bit_length()


LINEAR = Geometry("linear", "1Dfetch", 1)
ARRAY_GEOMETRIES = {
    geometry.name: geometry
    for geometry in (
        Geometry("1d", "1D", 1),
        Geometry("2d", "2D", 2),
        Geometry("3d", "3D", 3),
        Geometry("1d_layered", "1DLayered", 1, layered=True),
        Geometry("2d_layered", "2DLayered", 2, layered=True),
        Geometry("cubemap", "Cubemap", 2, cubemap=True),
        Geometry("cubemap_layered", "CubemapLayered", 2, layered=True, cubemap=True),
    )
}
GEOMETRIES = {**ARRAY_GEOMETRIES, LINEAR.name: LINEAR}


def require_texels(shape: Shape) -> None:
    if min(shape, default=1) < 1:
        raise ValueError(
            f"shape {shape} is empty: every extent must be at least 1. "
            "For a lower geometry, leave the axis out."
        )


def geometry_of(shape: Shape, layered: object, cubemap: object) -> Geometry:
    wanted = checks.flag("layered", layered), checks.flag("cubemap", cubemap)
    family = [g for g in ARRAY_GEOMETRIES.values() if (g.layered, g.cubemap) == wanted]
    require_texels(shape)
    geometry = next((g for g in family if g.rank == len(shape)), None)
    if geometry is None:
        raise ValueError(
            f"shape {shape} fits no geometry with layered={wanted[0]} and cubemap={wanted[1]}: "
            f"it must be {' or '.join(g.pattern for g in family)}, without channels. "
            "If one axis holds channels, name it with channel_axis=."
        )
    if geometry.cubemap and (shape[-3] != 6 or shape[-1] != shape[-2]):
        raise ValueError(
            f"shape {shape} is no cubemap, which has six square faces: pass {geometry.pattern}, "
            "with the faces in the order +x, -x, +y, -y, +z, -z."
        )
    return geometry
