"""The choice of the CPU's quicker ways through a large result."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

from numbatex.resamplers import map_shaders, rows
from numbatex.resamplers.affine import Affine
from numbatex.runtime.views import View
from numbatex.sampling.maps import Resampling
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import MOST_AXES, Workspace

#: Below this many elements, tables take longer to make than they save.
_WORTH_REUSE = 1 << 16
#: Planes that are far apart in memory compete for the cache, so only a few share their weights.
_PLANES_AT_ONCE = 4


class Reuse(NamedTuple):
    """What the CPU need not work out again for each element. It depends on no tile's shape."""

    #: For a map that moves each axis on its own, the first axis of a row; or else 0.
    row_axis: int = 0
    #: An axis that stays, along which no other position changes.
    shared_axis: int | None = None


NO_REUSE = Reuse()


def reuse_for(affine: Affine, moving: Sequence[bool], given: Shape, shape: Shape) -> Reuse:
    if math.prod(shape) < _WORTH_REUSE or len(given) != len(shape) or not any(moving):
        return NO_REUSE
    row_axis = 0
    if affine.is_diagonal():
        steps = [row[axis] for axis, row in enumerate(affine.rows)]
        row_axis = rows.row_axis(moving, given, shape, steps)
    staying = [a for a in range(len(shape))[-MOST_AXES:] if not moving[a] and shape[a] > 1]
    return Reuse(row_axis, max(filter(affine.is_alone, staying), default=None))


def run_sharing(
    space: Workspace, plan: Resampling, axis: int, given: tuple[object, ...], out: View
) -> None:
    extent, is_last = out.shape[axis], axis == out.ndim - 1
    size = extent if is_last else _PLANES_AT_ONCE
    plan = plan._replace(is_finite=cast(View, given[0]).dtype.kind != "f")
    shader = map_shaders.sharing(plan, axis, extent if is_last and extent <= 4 else 0)
    shape = -(-extent // size), *out.shape[:axis], *out.shape[axis + 1 :]
    space.run(shader, (*given, out, size), None, shape)
