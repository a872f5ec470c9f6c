"""The steps of ``maps`` for positions too far away to have an index, and for undefined ones."""

import math
from functools import partial, reduce
from typing import Any

from numbatex.ir.program import F32, I32, I64, U32, Program, Value
from numbatex.sampling import boundaries, positions
from numbatex.sampling.boundaries import CUT, Edges
from numbatex.sampling.maps import Resampling, exact_positions, whole_extents
from numbatex.sampling.positions import GIVEN, Values
from numbatex.sampling.sources import Storage


def unclamped(
    plan: Resampling, p: Program, at: Values, where: Any, edges: Values, floors: Values
) -> tuple[Values, Values, Value, Value]:
    """Undo what ``locate`` did to a far position, where the boundary tells such positions apart.

    It gives the floors, the doublings that each lacks and the most of those, and a flag that is
    set if the position is undefined. Under "constant", whatever is not inside is cut off instead.
    """
    wide, zero = [floor.to(I64) for floor in floors], p.constant(0, I32)
    lacking, is_undefined = [zero] * len(wide), p.constant(0, U32)
    if not plan.may_be_far:
        return tuple(wide), tuple(lacking), zero, is_undefined
    if plan.positions == GIVEN:
        exact = positions.given(p, at, where, len(plan.moving))
    else:
        exact = [position for position, _ in exact_positions(plan, at, where)]
    boundary = Edges.of(edges, plan.work).boundary
    repeats = p.where(boundary.outside, "eq", CUT, 0, boundary.laps).to(U32)
    for axis in plan.axes:
        value, size = exact[axis], p.compute("abs", exact[axis])
        floor, doublings = positions.far_floor(p, value)
        clamped_at = 2.0**30 if value.dtype == F32 else 2.0**60
        is_far = p.all_hold([(size, "ge", clamped_at), (size, "lt", math.inf), (repeats, "ne", 0)])
        wide[axis] = p.where(is_far, "ne", 0, floor, wide[axis])
        lacking[axis] = p.where(is_far, "ne", 0, doublings, 0)
        is_lost = p.where(value, "ne", value, 1, p.where(size, "eq", math.inf, repeats, 0))
        is_undefined = p.compute("or", is_undefined, is_lost)
    is_undefined = p.where(boundary.outside, "eq", CUT, 0, is_undefined)
    return tuple(wide), tuple(lacking), reduce(partial(p.compute, "max"), lacking), is_undefined


def doubled(
    plan: Resampling, p: Program, source: Storage, edges: Values, floors: Values, lacking: Values
) -> tuple[Values, Values, Value]:
    """Double each floor that lacks a doubling, and move it by whole periods to keep it small."""
    boundary, results = Edges.of(edges, plan.work).boundary, []
    for floor, count, size in zip(floors, lacking, whole_extents(plan, p, source, edges)):
        period = boundaries.period(p, boundary, size)
        # It stays outside the array and on its own side, because "wrap" tells the sides apart.
        side = p.where(floor, "lt", 0, period * -2, period * 2)
        results.append(
            p.where(count, "gt", 0, p.compute("modulo", floor, period) * 2 + side, floor)
        )
    left = tuple(count - 1 for count in lacking)
    return tuple(results), left, reduce(partial(p.compute, "max"), left)
