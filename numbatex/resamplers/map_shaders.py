"""The shaders that resample by an affine map or at coordinates; see ``sampling.maps``."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numbatex.rules.operations import operation_of
from numbatex.sampling import far, maps
from numbatex.sampling.maps import Resampling
from numbatex.sampling.positions import DOUBLE, FAR_DOUBLE
from numbatex.shaders.own import OwnShader


def resampling(plan: Resampling, from_texture: bool) -> Callable[..., Any]:
    rules = maps.locate, far.unclamped, far.doubled, maps.bound, maps.constant, maps.finish
    locate, unclamped, doubled, bound, constant, finish = (operation_of(r, plan) for r in rules)
    add_inside, add_at_edge = (operation_of(maps.add_part, plan, e) for e in (False, True))
    inner_parts, edge_parts = plan.parts(at_edge=False), operation_of(maps.edge_parts, plan)
    # A loop over a tuple is unrolled. A texture's few gathers can then all wait together.
    unrolled = tuple(range(inner_parts)) if from_texture else None
    splits_at_edge, may_be_far = bool(plan.looped(at_edge=True)), plan.may_be_far

    def resample(at: Any, source: Any, where: Any, edges: Any) -> Any:
        index, fractions, is_interior, total = locate(at, source, where, edges)
        if is_interior:
            for part in range(inner_parts) if unrolled is None else unrolled:
                total = add_inside(total, source, edges, index, fractions, part)
        else:
            floors, lacking, most, is_undefined = unclamped(at, where, edges, index)
            while may_be_far and most:
                floors, lacking, most = doubled(source, edges, floors, lacking)
            floors, is_cut = bound(source, edges, floors, fractions)
            if is_cut or is_undefined:
                total = constant(edges, is_undefined)
            else:
                for part in range(edge_parts(edges) if splits_at_edge else 1):
                    total = add_at_edge(total, source, edges, floors, fractions, part)
        return finish(total)

    return resample


@cache
def sharing(plan: Resampling, axis: int, count: int) -> OwnShader:
    """For the CPU. Each position serves several indices along an axis that stays.

    It takes the source, ``where``, ``edges``, the target, and how many indices one element makes.
    ``at`` counts those groups, and then the other axes. With a ``count``, there is one such group.
    """
    rules = maps.locate, maps.bound, far.unclamped, maps.constant, maps.finish
    locate, bound, unclamped, constant, finish = (operation_of(rule, plan) for rule in rules)
    add_inside, add_at_edge = (operation_of(maps.add_part, plan, e) for e in (False, True))
    on_plane, inner_parts = operation_of(maps.on_plane, plan.leading + axis), plan.parts(False)
    edge_parts, unrolled = plan.parts(True), tuple(range(count))

    def resample_planes(at: Any, source: Any, where: Any, edges: Any, out: Any, size: Any) -> None:
        before, first, after = at[1 : axis + 1], at[0] * size, at[axis + 1 :]
        index, fractions, is_interior, nothing = locate(
            (*before, first, *after), source, where, edges
        )
        planes = count or min(size, out.shape[axis] - first)
        if is_interior:
            for plane in unrolled or range(planes):
                floors, total = on_plane(index, plane), nothing
                for part in range(inner_parts):
                    total = add_inside(total, source, edges, floors, fractions, part)
                out[(*before, np.uint64(first + plane), *after)] = finish(total)
            return
        wide, _, _, is_undefined = unclamped((*before, first, *after), where, edges, index)
        wide, is_cut = bound(source, edges, wide, fractions)
        for plane in range(planes):
            moved, total = on_plane(wide, plane), nothing
            if is_cut:
                total = constant(edges, is_undefined)
            else:
                for part in range(edge_parts):
                    total = add_at_edge(total, source, edges, moved, fractions, part)
            out[(*before, np.uint64(first + plane), *after)] = finish(total)

    reads = (plan.order + 1) ** len(plan.axes) * (count or 8)
    return OwnShader(resample_planes, reads, plan.work == np.float64 or plan.positions == DOUBLE)


def _calling(rule: Callable[..., Any], plan: Resampling) -> Callable[..., Any]:
    whole = operation_of(rule, plan)

    def pick(at: Any, source: Any, where: Any, edges: Any) -> Any:
        return whole(at, source, where, edges)

    return pick


def _paired(part: Callable[..., Any]) -> Callable[..., Any]:
    def both(at: Any, sources: Any, where: Any, edges: Any) -> Any:
        real = part(at, sources[0], where, edges[0])
        return real, part(at, sources[1], where, edges[1])

    return both


def _paired_shortcut(part: Callable[..., Any]) -> Callable[..., Any]:
    def both(at: Any, sources: Any, where: Any, edges: Any) -> Any:
        real, is_done = part(at, sources[0], where, edges[0])
        return (real, part(at, sources[1], where, edges[1])[0]), is_done

    return both


@cache
def resampler(plan: Resampling, has_interior: bool, is_paired: bool = False) -> OwnShader:
    """For the CPU. It takes the source, ``where`` and ``edges``.

    For both parts of complex data at once, it takes a pair of sources and a pair of edges.
    """
    reads = max((plan.order + 1) ** len(plan.axes) // 2, 2)
    is_short = has_interior and plan.order <= 1 and 0 < len(plan.axes) <= 3
    function = resampling(plan, from_texture=False)
    shortcut = _calling(maps.shortcut, plan) if is_short else None
    if is_paired:
        function, shortcut, reads = _paired(function), shortcut and _paired_shortcut(shortcut), 8
    double = plan.work == np.float64 or plan.positions in (DOUBLE, FAR_DOUBLE)
    return OwnShader(function, reads, double, shortcut=shortcut)
