"""How a GPU launches a resampler: the shape that it runs over, and the shortcut that it takes."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from numbatex.handle import Handle
from numbatex.ir.program import F64
from numbatex.launch.arguments import Int64s
from numbatex.resamplers import map_shaders
from numbatex.rules.operations import operation_of
from numbatex.runtime.views import DeviceView
from numbatex.sampling import maps, shortcuts
from numbatex.sampling.boundaries import CUT, Boundary
from numbatex.sampling.maps import Resampling
from numbatex.sampling.positions import DOUBLE, FAR_DOUBLE, GIVEN
from numbatex.sampling.shortcuts import Shortcut
from numbatex.shaders.frames import TILE_IN_ROWS
from numbatex.shaders.own import OwnShader
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import MOST_AXES, Workspace

#: Below this share of busy threads, the last two axes are launched over as one.
_LEAST_BUSY = 0.8
_LONGEST_FOLD = 1 << 30


class Form(NamedTuple):
    """All that a shader is compiled for, beside the types of its arguments."""

    plan: Resampling
    way: Shortcut | None = None
    #: Whether it takes ``maps.shortcut``, whose taps share one address or one gather.
    by_interior: bool = False
    from_texture: bool = False
    is_paired: bool = False
    in_rows: bool = False
    #: Whether its coordinates are a list of points or of rays, whose neighbours may be far apart.
    is_list: bool = False


def _tuning(form: Form) -> dict[str, Any]:
    plan, is_given = form.plan, form.plan.positions == GIVEN
    # A gather reads four taps, and a load costs about half as much as one.
    reads = max((plan.order + 1) ** len(plan.axes) // (4 if form.from_texture else 2), 2)
    reads = 8 if form.is_paired and reads > 2 else reads
    double = plan.work == F64 or (plan.positions in (DOUBLE, FAR_DOUBLE) and not form.way)
    tuning = {"reads": reads, "double": double, "tile": TILE_IN_ROWS if form.in_rows else None}
    tuning["stores_once"] = plan.spares_cache and not form.is_paired and plan.result.itemsize > 2
    if form.is_list and plan.order == 1 and reads <= 4:
        # With more taps waiting at once, a line leaves the cache before its second tap is read.
        per_thread, resident = (1, 4) if reads == 4 else (2, 3)
        return tuning | {"per_thread": per_thread, "resident_blocks": resident}
    if reads <= 4 and not (double and (plan.order or not form.way)):
        # Four elements need more registers than they would otherwise be allowed.
        is_simple = form.way and (reads < 4 or form.way.beyond == shortcuts.NOTHING)
        is_light = form.by_interior or (is_simple and not form.is_paired)
        tuning["resident_blocks"] = 5 if is_light and not is_given else 4
    return tuning


@cache
def shader(form: Form) -> OwnShader:
    """It takes a source, a tuple of any second one, ``where``, their edges, the folds, and then
    the shortcut's own arguments. A texture within a tuple would have to be asked for its extents.
    """
    plan, is_paired = form.plan, form.is_paired
    general = map_shaders.resampling(plan, form.from_texture)
    unfolded, quick = operation_of(shortcuts.unfolded), operation_of(shortcuts.resample, form.way)
    inside, ahead = operation_of(maps.shortcut, plan), operation_of(maps.prefetch, plan)

    def resample(at: Any, one: Any, more: Any, where: Any, edges: Any, folds: Any, own: Any) -> Any:
        index = unfolded(at, folds)
        first = general(index, one, where, edges[0])
        return (first, general(index, more[0], where, edges[1])) if is_paired else first

    def anywhere(at: Any, one: Any, more: Any, where: Any, edges: Any, folds: Any, own: Any) -> Any:
        values, is_done = quick(unfolded(at, folds), (one, *more), where, edges, *own)
        return values if is_paired else values[0], is_done

    def interior(at: Any, one: Any, more: Any, where: Any, edges: Any, folds: Any, own: Any) -> Any:
        return inside(unfolded(at, folds), one, where, edges[0])

    def prefetch(at: Any, one: Any, more: Any, where: Any, edges: Any, folds: Any, own: Any) -> Any:
        ahead(at, one, where, edges[0])

    tuning = _tuning(form)
    tuning["shortcut"] = anywhere if form.way else interior if form.by_interior else None
    # These wait for their coordinates, and then for their taps. Prefetching hides the first wait.
    if tuning["reads"] <= 4 and plan.positions == GIVEN:
        tuning |= {"prefetch": None if form.is_list else prefetch, "tile": TILE_IN_ROWS}
    return OwnShader(resample, **tuning)


def _fills_blocks(height: int, width: int) -> bool:
    """Each half of a warp covers 16 columns, and a block 8 rows."""
    covered = (height + -height % 8) * (width + -width % 16)
    return width >= 32 and height * width >= _LEAST_BUSY * covered


def _merged(view: DeviceView, axis: int) -> DeviceView | None:
    """With that axis and the one before it as one, if the strides allow that."""
    (height, width), (pitch, step) = (x[axis - 1 : axis + 1] for x in (view.shape, view.strides))
    if (min(height, width) > 1 and pitch != width * step) or not 0 < height * width < _LONGEST_FOLD:
        return None
    shape = *view.shape[: axis - 1], height * width, *view.shape[axis + 1 :]
    strides = *view.strides[: axis - 1], step if width > 1 else pitch, *view.strides[axis + 1 :]
    return view.restrided(view.pointer, shape, strides)


def folded(out: Any, shape: Shape, coordinates: tuple[Any, ...]) -> tuple[Any, Any, Int64s]:
    """Both with their last axes as one, if that fills blocks or saves launches, and the folds."""
    folds: list[int] = []
    for axis in range(len(shape) - 1, 0, -1):
        if axis < MOST_AXES and _fills_blocks(*out.shape[axis - 1 : axis + 1]):
            break
        merged = [_merged(out, axis), *(_merged(a, a.ndim - 1) for a in coordinates)]
        if any(view is None for view in merged):
            break
        folds += () if coordinates else shortcuts.division(shape[axis])
        out, coordinates = merged[0], tuple(merged[1:])
    return out, coordinates, Int64s(folds)


class Launch(NamedTuple):
    """One launch but for its memory."""

    plan: Resampling
    boundary: Boundary[int]
    #: The whole input's.
    given: Shape
    is_diagonal: bool
    is_list: bool
    rough: str

    def _shortcut(self, sources: Sequence[DeviceView]) -> Shortcut | None:
        plan, first = self.plan, sources[0]
        if plan.order > 1 or (plan.order and len(plan.axes) > 4) or plan.positions == FAR_DOUBLE:
            return None
        if 0 in first.shape or not plan.narrow or max(map(abs, first.strides)) >= 2**31:
            return None
        size = first.dtype.itemsize
        is_adjacent = sources[-1].pointer - first.pointer == size
        is_interleaved = is_adjacent and math.gcd(first.pointer, *first.strides) % (2 * size) == 0
        beyond = shortcuts.beyond_for(self.boundary)
        return Shortcut(plan, beyond, self.is_diagonal, self.rough, is_interleaved)

    def _form(self, sources: Sequence[Any]) -> Form:
        plan, first, is_paired = self.plan, sources[0], len(sources) == 2
        if isinstance(first, Handle):
            return Form(plan, by_interior=plan.order == 1, from_texture=True)
        form = Form(plan, is_paired=is_paired, is_list=self.is_list)
        is_cut = plan.positions == GIVEN and self.boundary.outside == CUT and plan.order == 1
        if is_cut and not is_paired and len(self.given) <= 3 and min(self.given) > 1:
            return form._replace(by_interior=True)
        has_rows = 0 < abs(first.strides[-1]) // first.dtype.itemsize <= 2
        in_rows = has_rows and (self.is_diagonal or not plan.moving[-1])
        return form._replace(way=self._shortcut(sources), in_rows=in_rows)

    def run(
        self,
        space: Workspace,
        sources: tuple[Any, ...],
        given: tuple[object, ...],
        rough: Sequence[int],
        out: Any,
    ) -> None:
        """``given`` is ``where``, the edges and the folds. Two sources fill ``out``'s last axis."""
        # Scattered reads wait for memory, so each line that they find in the cache counts.
        plan = self.plan._replace(spares_cache=self.is_list and self.plan.order <= 1)
        form, own = self._replace(plan=plan)._form(sources), tuple[Int64s, ...]()
        if form.way:
            laps = (n for size in self.given for n in shortcuts.laps_of(self.boundary, size))
            own = Int64s(laps), Int64s(rough)
        arguments = sources[0], sources[1:], *given, own
        space.run(shader(form), arguments, out, None, -1 if form.is_paired else None)
