"""The taps of ``maps`` one at a time, for a function that is differentiated read by read."""

from functools import partial

from numbatex.ir.program import I64, U32, Program, Value
from numbatex.sampling.bases import SPLINES
from numbatex.sampling.boundaries import KEPT, Edges
from numbatex.sampling.maps import Resampling, carried, taps_of, whole_extents
from numbatex.sampling.positions import Values
from numbatex.sampling.sources import Elements, Storage

#: The index of a tap that reads the constant.
OUTSIDE = -1


def placed(
    plan: Resampling,
    at_edge: bool,
    p: Program,
    source: Storage,
    edges: Values,
    floors: Values,
    fractions: Values,
) -> tuple[tuple[Values, ...], Values]:
    """For each axis: the index of each of its taps, and the distance past tap 0."""
    centres, past, landings = taps_of(plan, at_edge, p, source, edges, floors, fractions)
    rows = []
    for axis, centre in enumerate(centres):
        if axis in landings:
            taps = landings[axis].values()
            row = [p.where(p.all_hold(tap.tests), "ne", 0, tap.index, OUTSIDE) for tap in taps]
        else:
            offsets = SPLINES[plan.order].offsets if plan.moving[axis] else range(1)
            row = [centre.to(I64) + offset for offset in offsets]
        rows.append(tuple(row))
    return tuple(rows), tuple(t.to(plan.work) for t in past)


def looks_back(
    plan: Resampling, p: Program, source: Storage, edges: Values, floors: Values
) -> Values:
    """A flag for each axis, set at its last element if the values jump just past that.

    The only slope there is the one before it, and the next tap is a mirror image that negates it.
    """
    rule, sizes = Edges.of(edges, plan.work).boundary.outside, whole_extents(plan, p, source, edges)
    return tuple(
        p.all_hold([(rule, "ne", KEPT), (floor.to(I64), "eq", size - 1)]).to(U32)
        for floor, size in zip(floors, sizes)
    )


def weights(order: int, p: Program, t: Value) -> Values:
    if order == 1:  # The basis keeps its first weight from 0, which would lose the slope there.
        return 1 - t, t
    return tuple(SPLINES[order](p, t).weights().values())


def outside(plan: Resampling, p: Program, edges: Values) -> Value:
    return Edges.of(edges, plan.work).constant


def texel(plan: Resampling, p: Program, source: Storage, index: Values) -> Value:
    return Elements(p, source, (), partial(carried, plan, p)).read(index)[0]
