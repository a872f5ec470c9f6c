"""SciPy's boundary modes, as numbers that a kernel reads when it runs.

One compiled kernel then serves all eight, and only its path near the edges pays for that.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numbatex.ir.program import I64, U32, Program, Value
from numbatex.rules import addressing

#: What happens to a position outside [0, n - 1], before its taps are found.
KEPT, CUT, WRAPPED = range(3)


class Boundary(NamedTuple):
    """Its fields are integers on the host, and values within a rule."""

    outside: Any
    #: Taps repeat with a period of ``laps * n - shortfall``. With no laps, they do not repeat.
    laps: Any
    shortfall: Any
    #: Taps that do not repeat read the constant if this is set, and else the nearest element.
    has_constant: Any


_MIRROR, _REFLECT = Boundary(KEPT, 2, 2, 0), Boundary(KEPT, 2, 0, 0)
MODES = {
    "constant": _MIRROR._replace(outside=CUT),
    "grid-constant": Boundary(KEPT, 0, 0, 1),
    "nearest": Boundary(KEPT, 0, 0, 0),
    "mirror": _MIRROR,
    "reflect": _REFLECT,
    "grid-mirror": _REFLECT,
    "wrap": _MIRROR._replace(outside=WRAPPED),
    "grid-wrap": Boundary(KEPT, 1, 0, 0),
}
#: SciPy has no exact prefilter for taps that do not repeat, and pads the data by this much instead.
PADDING = 12


def for_prefilter(mode: str) -> Boundary:
    """How the padded samples go on past their ends."""
    own = MODES[mode]
    return (
        own
        if own.laps
        else (_MIRROR if own.has_constant else _REFLECT)._replace(has_constant=own.has_constant)
    )


def period(p: Program, boundary: Boundary, size: Value) -> Value:
    return p.compute("max", size * boundary.laps - boundary.shortfall, 1)


def repeated(p: Program, boundary: Boundary, first: Value, count: int, size: Value) -> list[Value]:
    """Where consecutive int64 indices land, for a boundary that has laps."""
    length = period(p, boundary, size)
    fold = size * 2 - p.compute("max", boundary.shortfall, 1)
    run = addressing.resolve_run(p, "wrap", first, count, length)
    return [p.compute("min", index, fold - index) for index in run]


def clamped(p: Program, boundary: Boundary, index: Value, size: Value) -> tuple[Value, Value]:
    """An index within the array, and a flag that is set if the constant stands in its place."""
    is_constant = p.where(index, "below", size, 0, boundary.has_constant.to(U32))
    return addressing.resolve(p, "clamp", index, size), is_constant


def taps(
    p: Program, boundary: Boundary, index: Value, offsets: Sequence[int], size: Value
) -> dict[int, tuple[Value, Value]]:
    """:func:`clamped` for each offset from an index, under any boundary."""
    index = index.to(I64)
    folded = repeated(p, boundary, index + offsets[0], len(offsets), size)
    places = (p.where(boundary.laps, "eq", 0, index + k, at) for k, at in zip(offsets, folded))
    return {k: clamped(p, boundary, place, size) for k, place in zip(offsets, places)}


def bounded(
    p: Program, boundary: Boundary, index: Value, fraction: Value, size: Value
) -> tuple[Value, Value]:
    """The floor of a position after any wrapping, and a flag that is set if it is cut off."""
    index, last = index.to(I64), size - 1
    is_past_floor = p.where(fraction, "gt", 0, p.constant(1, I64), 0)
    is_inside = p.all_hold([(index, "ge", 0), (index + is_past_floor, "le", last)])
    rule = p.where(is_inside, "ne", 0, KEPT, boundary.outside)

    def wrapped() -> list[Value]:
        # The two ends are the same point, and SciPy takes the one that is further away.
        rest = p.compute("modulo", index, p.compute("max", last, 1))
        is_far_end = p.all_hold([(index, "lt", 0), (rest + is_past_floor, "eq", 0)])
        return [p.where(is_far_end, "ne", 0, last, rest)]

    (result,) = p.branch(p.all_hold([(rule, "eq", WRAPPED)]), wrapped, lambda: [index])
    return result, p.all_hold([(rule, "eq", CUT)])


def nearest(p: Program, boundary: Boundary, index: Value, fraction: Value, size: Value) -> Value:
    """The nearest index. A tie goes up in the array, which is down in its mirror image."""
    place = p.compute("modulo", index, period(p, boundary, size))
    first_mirrored = size - p.where(index, "lt", 0, p.compute("min", boundary.shortfall, 1), 0)
    tie = p.where(place, "ge", first_mirrored, p.compute("min", 2 - boundary.laps, 1), 1)
    up = p.where(fraction, "gt", 0.5, p.constant(1, I64), 0)
    return index + p.where(fraction, "eq", 0.5, tie, up)
