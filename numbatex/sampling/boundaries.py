"""SciPy's boundary modes, as numbers that a kernel reads when it runs.

One compiled kernel then serves all eight, and only its path near the edges pays for that.
"""

import itertools
from typing import Generic, NamedTuple

import numpy as np

from numbatex.ir.program import F64, I64, U32, Program, Value
from numbatex.rules import addressing
from numbatex.sampling.precision import bits_of, from_bits
from numbatex.sampling.sources import Landing
from numbatex.sampling.windows import Number, Window

#: What happens to a position outside [0, n - 1], before its taps are found.
KEPT, CUT, WRAPPED = range(3)


class Boundary(NamedTuple, Generic[Number]):
    outside: Number
    #: Taps repeat with a period of ``laps * n - shortfall``. With no laps, they do not repeat.
    laps: Number
    shortfall: Number
    #: Taps that do not repeat read the constant if this is set, and else the nearest element.
    has_constant: Number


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


class Edges(NamedTuple):
    """All that a kernel is told of what lies beyond its source, in a tuple of int64."""

    boundary: Boundary[Value]
    constant: Value
    #: The elements that stand before and after the data, on each axis that is interpolated.
    padding: Value
    #: One for each axis of a source that is a part of the input, and else none.
    windows: tuple[Window[Value], ...]

    @staticmethod
    def numbers(
        boundary: Boundary[int], constant: float, padding: int, work: np.dtype
    ) -> tuple[int, ...]:
        return *boundary, bits_of(constant, work), padding

    @classmethod
    def of(cls, numbers: tuple[Value, ...], work: np.dtype) -> "Edges":
        (*boundary, bits, padding), rest = numbers[:6], iter(numbers[6:])
        windows = tuple(itertools.starmap(Window, zip(*[rest] * len(Window._fields))))
        return cls(Boundary(*boundary), from_bits(bits, work), padding, windows)


def mirrored(p: Program, about_centres: Value) -> Boundary[Value]:
    """The mode "mirror" if the int64 is 1, and "reflect" if it is 0."""
    reflect = Boundary(*(p.constant(number, I64) for number in _REFLECT))
    return reflect._replace(shortfall=about_centres * 2)


def period(p: Program, boundary: Boundary[Value], size: Value) -> Value:
    return p.compute("max", size * boundary.laps - boundary.shortfall, 1)


def fold(p: Program, boundary: Boundary[Value], size: Value) -> Value:
    """The sum of an index and its mirror image within the first period."""
    return size * 2 - p.compute("max", boundary.shortfall, 1)


def repeated(
    p: Program, boundary: Boundary[Value], first: Value, count: int, size: Value
) -> list[Value]:
    """Where consecutive int64 indices land, for a boundary that has laps."""
    length, ends = period(p, boundary, size), fold(p, boundary, size)
    run = addressing.resolve_run(p, "wrap", first, count, length)
    return [p.compute("min", index, ends - index) for index in run]


def clamped(p: Program, boundary: Boundary[Value], index: Value, size: Value) -> Landing:
    """Where an index lands that does not repeat."""
    is_constant = p.where(index, "below", size, 0, boundary.has_constant.to(U32))
    return Landing(addressing.resolve(p, "clamp", index, size), [(is_constant, "eq", 0)])


def landings(
    p: Program, boundary: Boundary[Value], index: Value, offsets: range, size: Value
) -> dict[int, Landing]:
    """Where each offset from an int64 index lands, under any boundary."""
    folded = repeated(p, boundary, index + offsets[0], len(offsets), size)
    places = (p.where(boundary.laps, "eq", 0, index + k, at) for k, at in zip(offsets, folded))
    return {k: clamped(p, boundary, place, size) for k, place in zip(offsets, places)}


def bounded(
    p: Program, boundary: Boundary[Value], index: Value, fraction: Value, size: Value
) -> tuple[Value, Value]:
    """The floor of a position after any wrapping, and a flag that is set if it is cut off."""
    last = size - 1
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


def least_tie(dtype: np.dtype) -> float:
    """The least fraction that rounds up. SciPy adds a half in float64, and that sum is rounded."""
    return float(np.nextafter(0.5, 0)) if dtype == F64 else 0.5


def nearest(
    p: Program,
    boundary: Boundary[Value],
    index: Value,
    fraction: Value,
    size: Value,
    place: Value | None = None,
) -> Value:
    """The nearest index. A tie goes up in the array, which is down in its mirror image.

    ``place`` is the index within the first period, if that is known.
    """
    if place is None:
        place = p.compute("modulo", index, period(p, boundary, size))
    if fraction.dtype == F64:
        # SciPy wraps a position by adding whole periods, whose rounding makes ties of near ones.
        wrapped = p.where(boundary.laps, "eq", 1, place, p.compute("max", index, 0)).to(F64)
        fraction = (wrapped + fraction) - wrapped
    first_mirrored = size - p.where(index, "lt", 0, p.compute("min", boundary.shortfall, 1), 0)
    tie = p.where(place, "ge", first_mirrored, p.compute("min", 2 - boundary.laps, 1), 1)
    up = p.where(fraction, "gt", 0.5, 1, tie)
    return index + p.where(fraction, "ge", least_tie(fraction.dtype), up, 0).to(index.dtype)
