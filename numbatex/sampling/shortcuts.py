"""A GPU's way through orders 0 and 1, with no branch and with indices of 32 bits.

The reads of a thread's elements then wait together. It has the values of ``maps``, and leaves to
that only the positions that are near a tie, at a seam, or very far away.
"""

from typing import Any, Generic, NamedTuple

from numbatex.ir.program import F32, F64, I32, I64, U32, U64, ArrayValue, Comparison, Program, Value
from numbatex.rules import arrays
from numbatex.sampling import boundaries, maps, positions
from numbatex.sampling.bases import SPLINES
from numbatex.sampling.boundaries import Boundary, Edges
from numbatex.sampling.maps import Resampling
from numbatex.sampling.positions import FRACTION_BITS, GIVEN, Values
from numbatex.sampling.precision import from_bits
from numbatex.sampling.sources import Landing, extents
from numbatex.sampling.stencil import Key, Stencil
from numbatex.sampling.windows import Number, moved_into

#: What lies beyond the source: no position, the same positions again, the same elements again, the
#: nearest element, or a constant.
NOTHING, POSITIONS, ELEMENTS, NEAREST, CONSTANT = range(5)
#: The taps along one axis.
Row = list[Landing]


class Shortcut(NamedTuple):
    """All that it is compiled for, beside the types of its arguments."""

    plan: Resampling
    beyond: int
    #: A thread's elements then share their taps along all the axes but one.
    is_diagonal: bool = False
    #: At order 0, the kind of fixed point that stands in for float64 where no tie is near.
    rough: str = ""
    #: Whether both parts of a complex element can be read in one access.
    is_interleaved: bool = False


def beyond_for(boundary: Boundary[int]) -> int:
    if boundary.outside != boundaries.KEPT:
        return NOTHING if boundary.outside == boundaries.CUT else POSITIONS
    return ELEMENTS if boundary.laps else CONSTANT if boundary.has_constant else NEAREST


class _Laps(NamedTuple, Generic[Number]):
    """How one axis repeats."""

    period: Number
    #: 2**32 over the period, rounded down.
    inverse: Number
    #: Whole periods, which raise any floor to zero or more.
    lift: Number
    #: The sum of an index and its mirror image.
    fold: Number


def laps_of(boundary: Boundary[int], size: int) -> _Laps[int]:
    is_wrapped = boundary.outside == boundaries.WRAPPED
    period = max(size - 1 if is_wrapped else size * boundary.laps - boundary.shortfall, 1)
    lift, fold = -(-(2**30) // period) * period, 2 * size - max(boundary.shortfall, 1)
    return _Laps(period, (2**32 - 1) // period, lift, fold)


class _Axis(NamedTuple):
    size: Value
    boundary: Boundary[Value]
    laps: _Laps[Value]


class _Taps(NamedTuple):
    landings: Row
    #: Unless these hold, no tap is read.
    is_inside: list[Comparison]
    #: Unless these hold, the element is left to ``maps``.
    is_sure: list[Comparison]


def _positions(
    way: Shortcut, p: Program, at: Values, where: Any, rough: Values
) -> list[tuple[Value, Value]]:
    plan, rank = way.plan, len(way.plan.moving)
    if plan.positions == GIVEN:
        return maps.given_positions(plan, p, at, where, narrow=True)
    index, numbers = maps.index_and_map(plan, at, where)
    kind, numbers = (way.rough, rough[:-rank]) if way.rough else (plan.positions, numbers)

    def pairs(index: Values, numbers: Values, count: int) -> list[tuple[Value, Value]]:
        if kind in FRACTION_BITS:
            return positions.in_fixed_point(p, index, numbers, count, FRACTION_BITS[kind])
        exact = positions.in_double(index, numbers, count)
        return [positions.snapped(p, *pair, is_far=False) for pair in exact]

    if way.is_diagonal:
        lines = (positions.along(kind, numbers, axis, rank) for axis in range(rank))
        found = [pairs((i,), line, 1)[0] for i, line in zip(index, lines)]
    else:
        found = pairs(index, numbers, rank)
    for axis, moves in enumerate(plan.moving):
        if not moves:
            found[axis] = index[axis].to(I32), found[axis][1]
    return found


def _in_period(p: Program, laps: _Laps[Value], index: Value) -> Value:
    """Of a uint32 below two periods."""
    return p.compute("min", index, index - laps.period)


def _modulo(p: Program, laps: _Laps[Value], index: Value) -> Value:
    lifted = index.to(U32) + laps.lift
    # This is the quotient, or one less.
    quotient = p.compute("shr", lifted.to(U64) * laps.inverse.to(U64), 32).to(U32)
    return _in_period(p, laps, lifted - quotient * laps.period)


def _taps(
    way: Shortcut, p: Program, axis: _Axis, floor: Value, t: Value, margin: Value | None
) -> _Taps:
    """``margin`` is how far a rough position may be from SciPy's."""
    order, (size, boundary, laps), taps = way.plan.order, axis, _Taps([], [], [])
    if way.plan.positions == GIVEN and way.beyond != NOTHING:  # It may be NaN, or clamped.
        taps.is_sure.append((floor + (2**30 - 1), "below", 2**31 - 1))
    if way.beyond == POSITIONS:  # Which of the two ends a whole lap comes to is left to ``maps``.
        moved = _modulo(p, laps, floor).to(I32)
        floor = p.where(t, "gt", 0, moved, p.where(moved, "eq", 0, floor, moved))
    place = _modulo(p, laps, floor).to(I32) if way.beyond == ELEMENTS else floor
    if way.beyond == ELEMENTS or (way.beyond != NOTHING and t.dtype == F64):
        nearest = boundaries.nearest(p, boundary, floor, t, size, place)
    else:
        nearest = p.where(t, "ge", boundaries.least_tie(t.dtype), floor + 1, floor)
    if margin is not None:
        taps.is_sure.append((off_tie := p.compute("abs", t - 0.5), "ge", margin))
    if way.beyond in (NOTHING, POSITIONS):
        ceiling = p.where(t, "gt", 0, floor + 1, floor)
        taps.landings.extend(map(Landing, (floor, ceiling) if order else (nearest,)))
        taps.is_inside.extend([(floor, "below", size), (ceiling, "below", size)])
        if margin is not None:  # The values jump at each end.
            from_end = p.compute("min", nearest, size - 1 - nearest)
            taps.is_sure.append((off_tie, "le", p.where(from_end, "eq", 0, 0.5 - margin, 1)))
    elif way.beyond == ELEMENTS:
        following = _in_period(p, laps, (place + (1 if order else nearest - floor)).to(U32))
        for index in (place.to(U32), following) if order else (following,):
            taps.landings.append(Landing(p.compute("min", index, laps.fold - index).to(I32)))
    else:
        for index in (floor, floor + 1) if order else (nearest,):
            within = p.compute("max", p.compute("min", index, size - 1), 0)
            tests: list[Comparison] = [(index, "below", size)] * (way.beyond == CONSTANT)
            taps.landings.append(Landing(within, tests))
    return taps


def _holds(p: Program, tests: list[Comparison]) -> Value:
    return p.all_hold(tests) if tests else p.constant(1, U32)


def _addresses(p: Program, start: Value, rows: list[Row], strides: list[Value]) -> dict[Key, Value]:
    """Of each tap. Keys have the last of the axes first."""
    found: dict[Key, Value] = {(): start}
    for row, stride in zip(rows, strides):
        found = {
            (k, *key): p.emit("fma_wide", [landing.index, stride, address], [I64])[0]
            for key, address in found.items()
            for k, landing in enumerate(row)
        }
    return found


def resample(
    way: Shortcut,
    p: Program,
    at: Values,
    sources: tuple[ArrayValue, ...],
    where: Any,
    edges: tuple[Values, ...],
    laps: Values,
    rough: Values,
) -> tuple[Values, Value]:
    """A value for each real part, and a flag that is set if those are right.

    The parts have the same strides, which fit in 32 bits. ``laps`` has each axis's ``laps_of``.
    """
    plan, rank, first = way.plan, len(way.plan.moving), sources[0]
    pairs = _positions(way, p, at, where, rough)
    margins = [from_bits(bits, F32) for bits in rough[-rank:]]
    taps = [_Taps([Landing(floor)], [], []) for floor, _ in pairs]
    boundary = Boundary(*(number.to(I32) for number in Edges.of(edges[0], plan.work).boundary))
    for a, size in enumerate(maps.whole_extents(plan, p, first, edges[0])):
        if plan.moving[a]:
            own = _Laps(*(number.to(U32) for number in laps[4 * a : 4 * a + 4]))
            axis = _Axis(size.to(I32), boundary, own)
            taps[a] = _taps(way, p, axis, *pairs[a], margins[a] if rough else None)
    is_inside = _holds(p, [test for each in taps for test in each.is_inside])
    is_sure = [test for each in taps for test in each.is_sure]

    rows = [each.landings for each in taps]
    for row, window, held in zip(rows, Edges.of(edges[0], plan.work).windows, extents(p, first)):
        row[:] = (Landing(moved_into(p, window, x.index, held, range(1)), x.tests) for x in row)
    # With no strides, every tap of a position that is not inside is the same element.
    strides = [arrays.stride(p, first, a).to(I32) for a in range(rank)]
    for a in plan.axes:
        strides[a] = p.where(is_inside, "ne", 0, strides[a], 0)
    order = sorted(range(rank), key=lambda a: plan.moving[a])
    lanes, parts = len(sources) if way.is_interleaved else 1, list[dict[Key, Value]]()
    for source in sources[::lanes]:
        start = arrays.address(p, source, [p.constant(0, I64)] * rank)
        places = _addresses(p, start, [rows[a] for a in order], [strides[a] for a in order])
        dtypes = arrays.part_dtypes(source) * lanes
        words = {key[: len(plan.axes)]: p.emit("load", [at], dtypes) for key, at in places.items()}
        parts += ({key: word[lane] for key, word in words.items()} for lane in range(lanes))

    is_finite = plan.order and first.kind.dtype.kind != "f" and way.beyond != CONSTANT
    basis, along = maps.FiniteTent if is_finite else SPLINES[plan.order], plan.axes[::-1]
    stencil, values = Stencil(p, basis, [pairs[a][1].to(plan.work) for a in along]), []
    for part, edge in zip(parts, edges):
        outside, read = maps.carried(plan, p, Edges.of(edge, plan.work).constant), {}
        for key, value in part.items():
            tests = [test for a, k in zip(along, key) for test in rows[a][k].tests]
            read[key] = [p.where(_holds(p, tests), "ne", 0, maps.carried(plan, p, value), outside)]
        (value,) = stencil.apply(read)
        if way.beyond == NOTHING:
            value = p.where(is_inside, "ne", 0, value, outside)
        values.append(maps.finish(plan, p, value))
    if way.beyond == POSITIONS:
        is_sure.append((is_inside, "ne", 0))
    return tuple(values), _holds(p, is_sure)


def unfolded(p: Program, at: Values, folds: Values) -> Values:
    """The index in a result whose last axes were launched over as one; see ``division``."""
    *outer, rest = at
    inner: list[Value] = []
    for extent, factor, shift in zip(*[iter(folds)] * 3):
        quotient = p.compute("shift_right", rest * factor.to(U32).to(I64), shift).to(U32)
        inner.insert(0, (rest.to(U32) - quotient * extent.to(U32)).to(I64))
        rest = quotient.to(I64)
    return *outer, rest, *inner


def division(extent: int) -> tuple[int, int, int]:
    """The extent, and a factor and a shift that divide any number below 2**31 by it."""
    shift = 31 + (extent - 1).bit_length()
    return extent, -(-(1 << shift) // extent), shift
