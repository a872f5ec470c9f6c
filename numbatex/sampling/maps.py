"""The steps that resample by an affine map or at coordinates, under SciPy's conventions.

Lists are in NumPy order. See ``positions`` for ``where``, and ``boundaries.Edges`` for ``edges``.
"""

import math
import operator
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from numbatex.ir.program import F32, I64, U8, U32, ArrayValue, Comparison, Program, Value
from numbatex.rules import arrays
from numbatex.sampling import boundaries, positions, windows
from numbatex.sampling.bases import SPLINES, Tent
from numbatex.sampling.boundaries import CUT, Edges
from numbatex.sampling.positions import FAR_DOUBLE, FRACTION_BITS, GIVEN, Values
from numbatex.sampling.sources import Bounded, Elements, Interior, Landing, Storage, extents
from numbatex.sampling.stencil import Stencil, chosen


class Resampling(NamedTuple):
    """All that a shader is compiled for, beside the types of its arguments."""

    order: int
    #: For each axis of the source, whether it is interpolated. The others are only indexed.
    moving: tuple[bool, ...]
    positions: str
    work: np.dtype
    result: np.dtype
    #: Every index fits in 31 bits.
    narrow: bool = True
    #: The result's first axes, which the shader does not run over. A map ends with their index.
    leading: int = 0
    #: Whether it fills a tile of the result. A map then ends with the index of the tile's corner.
    has_corner: bool = False
    #: Whether the code may count on every element of the source being finite.
    is_finite: bool = False
    #: Whether the coordinates and the results make way for the source in a GPU's cache.
    spares_cache: bool = False

    @property
    def axes(self) -> list[int]:
        return [axis for axis, moves in enumerate(self.moving) if moves]

    @property
    def may_be_far(self) -> bool:
        return self.positions in (GIVEN, FAR_DOUBLE)

    def looped(self, at_edge: bool) -> list[int]:
        """The axes that a sum is split along. Code for every tap would compile too slowly."""
        unrolled = 3 if self.order <= (1 if at_edge else 3) else 2
        return self.axes[:-unrolled] if self.order else []

    def parts(self, at_edge: bool) -> int:
        return int((self.order + 1) ** len(self.looped(at_edge)))


class FiniteTent(Tent):
    """A finite tap of zero weight adds nothing, with no test."""

    def _unless_at_centre(self, total: Value, before: Value | float) -> Value:
        return total


def index_and_map(plan: Resampling, at: Values, where: Values) -> tuple[Values, Values]:
    if plan.has_corner:
        where, corner = where[: -len(at)], where[-len(at) :]
        at = tuple(map(operator.add, at, corner))
    end = len(where) - plan.leading
    return (*where[end:], *at), where[:end]


def exact_positions(plan: Resampling, at: Values, where: Values) -> list[tuple[Value, Value]]:
    return positions.in_double(*index_and_map(plan, at, where), len(plan.moving))


def _position(plan: Resampling, p: Program, at: Values, where: Any) -> list[tuple[Value, Value]]:
    if plan.positions in FRACTION_BITS:
        bits = FRACTION_BITS[plan.positions]
        return positions.in_fixed_point(p, *index_and_map(plan, at, where), len(plan.moving), bits)
    if plan.positions != GIVEN:
        pairs = exact_positions(plan, at, where)
        return [positions.snapped(p, *pair, plan.may_be_far) for pair in pairs]
    return given_positions(plan, p, at, where)


def given_positions(
    plan: Resampling, p: Program, at: Values, where: Any, narrow: bool = False
) -> list[tuple[Value, Value]]:
    pairs = []
    for value in positions.given(p, at, where, len(plan.moving), plan.spares_cache):
        # A float64 has a fraction even where it is past the reach of a narrow index.
        is_narrow = narrow or (plan.narrow and value.dtype == F32)
        dtype = np.result_type(value.dtype, plan.work if plan.order else F32)
        pairs.append(positions.floor_and_fraction(p, value, is_narrow, dtype))
    return pairs


def whole_extents(plan: Resampling, p: Program, source: Storage, edges: Values) -> list[Value]:
    """The extents of the whole input, with its padding."""
    sizes, parts = extents(p, source), Edges.of(edges, plan.work).windows
    return [size + part.omitted for size, part in zip(sizes, parts)] or sizes


def prefetch(
    plan: Resampling, p: Program, at: Values, source: Storage, where: Any, edges: Values
) -> None:
    for element in positions.elements(p, at, where, len(plan.moving)):
        arrays.prefetch(p, *element)


def carried(plan: Resampling, p: Program, value: Value) -> Value:
    """A tap in the type of a sum. At order 0 that is the result's, so labels stay exact."""
    return value.to(plan.work) if plan.order else _stored(plan, p, value)


def _stored(plan: Resampling, p: Program, value: Value) -> Value:
    """Integers round half away from zero, and saturate. A bool is True from a half up."""
    result = plan.result
    if result.kind == "f":
        return value.to(result if result.itemsize > 2 else plan.work)
    if value.dtype.kind != "f":
        return value.saturated(U8 if result.kind == "b" else result)
    value = value.to(np.result_type(value.dtype, F32))
    if result.kind == "b":
        return p.where(value, "ge", 0.5, p.constant(1, U8), 0)
    # With a whole half, the rounding of the sum could carry it to the next integer.
    half = float(np.nextafter(value.dtype.type(0.5), value.dtype.type(0)))
    return p.where(value, "gt", 0, value + half, value - half).to(result)


def finish(plan: Resampling, p: Program, total: Value) -> Value:
    return _stored(plan, p, total) if plan.order else total


def constant(plan: Resampling, p: Program, edges: Values, is_undefined: Value) -> Value:
    """The sum at a position that is cut off or undefined. An integer cannot be NaN."""
    value = Edges.of(edges, plan.work).constant
    if plan.result.kind == "f":
        value = p.where(is_undefined, "ne", 0, math.nan, value)
    return carried(plan, p, value)


def locate(
    plan: Resampling, p: Program, at: Values, source: Storage, where: Any, edges: Values
) -> tuple[Values, Values, Value, Value]:
    """The position's floors and fractions, whether no tap is outside, and a sum of nothing."""
    floors, fractions = map(list, zip(*_position(plan, p, at, where)))
    below, reach = plan.order // 2, plan.order // 2 * 2 + 1
    sizes = whole_extents(plan, p, source, edges)
    tests: list[Comparison] = []
    for axis in plan.axes:
        dtype = floors[axis].dtype
        if plan.order > 1:
            floors[axis] += Edges.of(edges, plan.work).padding.to(dtype)
        room = p.compute("max", sizes[axis] - reach, 0).to(dtype)
        tests.append((floors[axis] - below, "below", room))
    is_interior = p.all_hold(tests) if tests else p.constant(1, U32)
    nothing = carried(plan, p, p.constant(0, plan.work))
    return tuple(floors), tuple(fractions), is_interior, nothing


def bound(
    plan: Resampling, p: Program, source: Storage, edges: Values, floors: Values, fractions: Values
) -> tuple[Values, Value]:
    """The floors after any wrapping, and whether the position is cut off."""
    boundary, sizes = Edges.of(edges, plan.work).boundary, whole_extents(plan, p, source, edges)
    moved, is_cut = list(floors), p.constant(0, U32)
    for axis in plan.axes:
        moved[axis], flag = boundaries.bounded(
            p, boundary, floors[axis], fractions[axis], sizes[axis]
        )
        is_cut = p.compute("or", is_cut, flag)
    return tuple(moved), is_cut


def edge_parts(plan: Resampling, p: Program, edges: Values) -> Value:
    """The assembler would unroll a loop to a constant, and spill registers on every path.

    So the count is hidden from it, by a ``max`` with a flag that can never be the greater.
    """
    flag = Edges.of(edges, plan.work).boundary.has_constant
    return p.compute("max", flag.to(U32), plan.parts(at_edge=True))


def taps_of(
    plan: Resampling,
    at_edge: bool,
    p: Program,
    source: Storage,
    edges: Values,
    floors: Values,
    fractions: Values,
) -> tuple[list[Value], list[Value], dict[int, dict[int, Landing]]]:
    """For each axis: tap 0, the distance past it, and at an edge where each tap lands."""
    boundary, _, _, parts = Edges.of(edges, plan.work)
    sizes = whole_extents(plan, p, source, edges)
    basis = SPLINES[plan.order]
    centres, past = list(floors), list(fractions)
    for axis in plan.axes:
        floor, t = floors[axis], fractions[axis]
        if plan.order == 0 and at_edge:
            centres[axis] = boundaries.nearest(p, boundary, floor, t, sizes[axis])
        elif plan.order % 2 == 0:
            tie = 0.5 if plan.order else boundaries.least_tie(t.dtype)
            centres[axis] = p.where(t, "ge", tie, floor + 1, floor)
            t = p.where(t, "ge", tie, t - 0.5, t + 0.5)
        past[axis] = t.to(plan.work)
    landings = {
        axis: boundaries.landings(p, boundary, centres[axis], basis.offsets, sizes[axis])
        for axis in (plan.axes if at_edge else ())
    }
    for axis, (window, size) in enumerate(zip(parts, extents(p, source) if parts else ())):
        move = partial(windows.moved_into, p, window, size=size, taps=range(1))
        if axis in landings:
            row = landings[axis].items()
            landings[axis] = {k: Landing(move(tap.index), tap.tests) for k, tap in row}
        else:
            taps = basis.offsets if plan.moving[axis] else range(1)
            centres[axis] = move(centres[axis], taps=taps)
    return centres, past, landings


def add_part(
    plan: Resampling,
    at_edge: bool,
    p: Program,
    total: Value,
    source: Storage,
    edges: Values,
    floors: Values,
    fractions: Values,
    part: Value,
) -> Value:
    """Add the taps along the last moving axes, at the place on the others that ``part`` counts."""
    outside = Edges.of(edges, plan.work).constant
    basis, looped = SPLINES[plan.order], plan.looped(at_edge)
    if plan.is_finite and basis is Tent and not at_edge:
        basis = FiniteTent
    centres, past, landings = taps_of(plan, at_edge, p, source, edges, floors, fractions)
    index = list(map(Landing, centres))

    weight, rest = p.constant(1, plan.work), part.to(U32)
    for axis in reversed(looped):
        quotient = rest / len(basis.offsets)
        digit, rest = rest - quotient * len(basis.offsets), quotient
        weight = weight * chosen(p, digit, list(basis(p, past[axis]).weights().values()))
        if at_edge:
            choices = landings[axis].values()
            counts = chosen(p, digit, [p.all_hold(each.tests) for each in choices])
            index[axis] = Landing(
                chosen(p, digit, [each.index for each in choices]), [(counts, "ne", 0)]
            )
        else:
            centres[axis] += digit.to(centres[axis].dtype) + basis.offsets[0]

    axes = [axis for axis in reversed(plan.axes) if axis not in looped]
    elements = Elements(p, source, axes, partial(carried, plan, p))
    stencil = Stencil(p, basis, [past[axis] for axis in axes])
    if at_edge:
        rows = [landings[axis] for axis in axes]
        (value,) = Bounded(elements, index, rows, [carried(plan, p, outside)]).sample(stencil)
    else:
        (value,) = Interior(elements, centres).sample(stencil)
    return p.where(weight, "eq", 0, total, p.fma(value, weight, total)) if looped else value


def on_plane(axis: int, p: Program, floors: Values, index: Value) -> Values:
    """The floors, moved that far along an axis that stays."""
    moved = floors[axis].to(I64) + index.to(I64)  # In 64 bits, the planes can share an address.
    return (*floors[:axis], moved, *floors[axis + 1 :])


def shortcut(
    plan: Resampling, p: Program, at: Values, source: Storage, where: Any, edges: Values
) -> tuple[Value, Value]:
    """Order 0 or 1 with no branch, and a flag that is set unless the boundary's taps are needed.

    Each moving axis must have two elements or more, since the first two are read for any position
    that is not in the interior.
    """
    floors, fractions, is_interior, total = locate(plan, p, at, source, where, edges)
    boundary, outside, *_ = Edges.of(edges, plan.work)
    sizes, safe = whole_extents(plan, p, source, edges), list(floors)
    if isinstance(source, ArrayValue):
        for axis in plan.axes:
            safe[axis] = p.where(is_interior, "ne", 0, floors[axis], 0)
    # Beyond the interior, only a position right on an axis's last element escapes being cut off.
    inside = [(floors[a], "below", sizes[a].to(floors[a].dtype)) for a in plan.axes]
    product = reduce(operator.mul, [fractions[axis].to(F32) for axis in plan.axes])
    may_escape = p.all_hold([*inside, (product, "eq", 0)])
    is_cut = p.all_hold([(boundary.outside, "eq", CUT), (may_escape, "eq", 0)])
    value = add_part(
        plan, False, p, total, source, edges, tuple(safe), fractions, p.constant(0, U32)
    )
    value = p.where(is_interior, "ne", 0, value, carried(plan, p, outside))
    return finish(plan, p, value), p.compute("or", is_interior, is_cut)
