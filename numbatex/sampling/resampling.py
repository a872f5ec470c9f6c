"""The steps of ``nt.ndimage``'s shaders. Lists are in NumPy order, and samples are at integers.

Every shader takes a tuple of int64 ``numbers``: a ``Boundary``, then the fields of ``Extras``, and
then any coefficients of an affine map. Floats among them are passed as their bits.
"""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbatex.ir.program import (
    F32,
    F64,
    I32,
    I64,
    U8,
    U32,
    ArrayValue,
    Comparison,
    HandleValue,
    Program,
    Value,
)
from numbatex.rules import arrays, textures
from numbatex.sampling import boundaries
from numbatex.sampling.bases import SPLINES
from numbatex.sampling.boundaries import Boundary
from numbatex.sampling.stencil import Taps, summed
from numbatex.sampling.texture_source import gathered
from numbatex.spec import spline

#: How an element finds its position: by an affine map in integers or in float64, or from arrays.
FIXED_POINT, DOUBLE, GIVEN = "fixed point", "double", "given"
FRACTION_BITS = 32
Source = ArrayValue | HandleValue
Values = tuple[Value, ...]


class Extras(NamedTuple):
    #: The bits of ``cval``, in the precision of :attr:`Resampling.work`.
    constant: Any
    #: The elements that have been put before the data on each axis.
    padding: Any
    #: The rounding of the coefficients can add this much to a fixed-point fraction. It is taken
    #: off again, down to 0, so that a whole position stays whole.
    slack: Any


class Resampling(NamedTuple):
    """All that a shader is compiled for, beside the types of its arguments."""

    order: int
    #: For each axis of the source, whether it is interpolated. The others are only indexed.
    moving: tuple[bool, ...]
    positions: str
    work: np.dtype
    result: np.dtype
    #: Every index fits in 31 bits.
    narrow: bool

    def unrolled(self, at_edge: bool) -> int:
        """The axes that one part of a sum covers. Code for every tap would compile too slowly."""
        return min(sum(self.moving), 3 if self.order <= (1 if at_edge else 3) else 2)

    def parts(self, at_edge: bool) -> int:
        return int((self.order + 1) ** (sum(self.moving) - self.unrolled(at_edge)))


def _header(numbers: Values) -> tuple[Boundary, Extras, Values]:
    first, second = len(Boundary._fields), len(Boundary._fields) + len(Extras._fields)
    return Boundary(*numbers[:first]), Extras(*numbers[first:second]), numbers[second:]


def _constant(numbers: Values, dtype: np.dtype) -> Value:
    bits: Value = _header(numbers)[1].constant
    return bits.to(U32 if dtype == F32 else I64).bits_as(dtype)


def _sizes(p: Program, source: Source) -> list[Value]:
    if isinstance(source, ArrayValue):
        return [arrays.extent(p, source, axis) for axis in range(source.kind.ndim)]
    axes = reversed(range(source.description.geometry.axes))
    return [textures.extent(p, source, axis).to(I64) for axis in axes]


def _read(
    p: Program, source: Source, index: Sequence[Value], offsets: tuple[int, ...] = ()
) -> Value:
    if isinstance(source, ArrayValue):
        return arrays.load(p, source, index, offsets)[0]
    moved = itertools.zip_longest(index, offsets)
    *layer, y, x = (i.to(I32) + k if k else i.to(I32) for i, k in moved)
    return textures.fetch_by_index(p, textures.layers_of(source), [*layer, x, y])[0]


def floor_and_fraction(p: Program, position: Value, narrow: bool) -> tuple[Value, Value]:
    """A position's floor and fraction. One that is NaN counts as far below the array."""
    far = 2.0**30 if narrow else 2.0**61
    position = p.compute("min", p.compute("max", position, -far), far)
    floor = p.compute("floor_fma", position, 1, 0)
    return floor.to(I32 if narrow else I64), position - floor


def _given(p: Program, coordinates: Any, at: Values, axes: int) -> list[Value]:
    """The coordinates are an array for each axis, or one array that stacks those."""
    if not isinstance(coordinates, ArrayValue):
        return [arrays.load(p, array, at)[0] for array in coordinates]
    index, rest = (p.constant(0, I64), *at), (0,) * len(at)
    return [arrays.load(p, coordinates, index, (axis, *rest))[0] for axis in range(axes)]


def _position(
    plan: Resampling, p: Program, at: Values, coordinates: Any, numbers: Values
) -> list[tuple[Value, Value]]:
    _, extras, coefficients = _header(numbers)
    if plan.positions == GIVEN:
        given = _given(p, coordinates, at, len(plan.moving))
        exact = (value.to(np.result_type(value.dtype, F32)) for value in given)
        pairs = [
            floor_and_fraction(p, value, plan.narrow and value.dtype == F32) for value in exact
        ]
        return [(index + extras.padding.to(index.dtype), rest) for index, rest in pairs]
    width, pairs = len(at) + 1, []
    for start in range(0, width * len(plan.moving), width):
        total, *row = coefficients[start : start + width]
        if plan.positions == DOUBLE:  # These are SciPy's own steps, so that ties fall as its do.
            total = total.bits_as(F64)
            for i, before, factor in zip(at, coefficients[-len(at) :], row):
                total = total + (i.to(F64) + before.bits_as(F64)) * factor.bits_as(F64)
            pairs.append(floor_and_fraction(p, total, False))
            continue
        # A thread's elements differ along y or z, and share all the terms that come before those.
        for axis in sorted(range(len(at)), key=lambda axis: (len(at) - axis) % 4):
            total = total + at[axis] * row[axis]
        low, slack, unit = total.to(U32).to(F32), extras.slack.to(U32).to(F32), 2.0**-FRACTION_BITS
        fraction = p.compute("fma_unit", low, unit, slack * -unit)
        pairs.append((p.compute("shr", total, FRACTION_BITS).to(I32), fraction))
    return pairs


def _is_interior(plan: Resampling, p: Program, index: Sequence[Value], source: Source) -> Value:
    below, reach = plan.order // 2, plan.order // 2 * 2 + 1
    tests = [
        (i - below, "below", p.compute("max", size - reach, 0).to(i.dtype))
        for i, size, moves in zip(index, _sizes(p, source), plan.moving)
        if moves
    ]
    return p.all_hold(tests) if tests else p.constant(1, U32)


def unsigned(index: Value) -> Value:
    """An index that is known to be inside, whose upper half then needs no multiply."""
    return (index.to(U32) if index.dtype == I32 else index).to(I64)


def prefetch(
    plan: Resampling, p: Program, at: Values, source: Source, coordinates: Any, numbers: Values
) -> None:
    """Prefetch the element's coordinates. They come as one array, or as one for each axis."""
    if isinstance(coordinates, ArrayValue):
        for axis in range(len(plan.moving)):
            arrays.prefetch(p, coordinates, (p.constant(0, I64), *at), (axis, *(0 for _ in at)))
    else:
        for array in coordinates:
            arrays.prefetch(p, array, at)


def locate(
    plan: Resampling, p: Program, at: Values, source: Source, coordinates: Any, numbers: Values
) -> tuple[Values, Values, Value, Value]:
    """The position's floors and fractions, whether no tap is outside, and a sum of nothing."""
    index, fractions = zip(*_position(plan, p, at, coordinates, numbers))
    return index, fractions, _is_interior(plan, p, index, source), p.constant(0, plan.work)


def bound(
    plan: Resampling, p: Program, source: Source, index: Values, fractions: Values, numbers: Values
) -> tuple[Values, Value]:
    """The floors after any wrapping, and whether the result is the constant."""
    boundary, results, is_cut = _header(numbers)[0], [], p.constant(0, U32)
    for i, fraction, size, moves in zip(index, fractions, _sizes(p, source), plan.moving):
        moved, flag = boundaries.bounded(p, boundary, i, fraction, size) if moves else (i, is_cut)
        results.append(moved.to(I64))
        is_cut = p.compute("or", is_cut, flag)
    return tuple(results), is_cut


def constant(plan: Resampling, p: Program, numbers: Values) -> Value:
    return _constant(numbers, plan.work)


def _chosen(p: Program, digit: Value, choices: Sequence[Value]) -> Value:
    return functools.reduce(
        lambda rest, k: p.where(digit, "eq", k, choices[k], rest),
        range(1, len(choices)),
        choices[0],
    )


def add_part(
    plan: Resampling,
    at_edge: bool,
    p: Program,
    total: Value,
    source: Source,
    index: Values,
    fractions: Values,
    numbers: Values,
    part: Value,
) -> Value:
    """Add the taps along the last moving axes, at the place on the others that ``part`` counts."""
    basis, boundary, sizes = SPLINES[plan.order], _header(numbers)[0], _sizes(p, source)
    offsets, axes = basis.offsets, [axis for axis, moves in enumerate(plan.moving) if moves]
    centre, bases = list(index), {}
    for axis in axes:
        t = fractions[axis]
        if plan.order % 2 == 0:
            centre[axis] = p.where(t, "ge", 0.5, index[axis] + 1, index[axis])
            t = p.where(t, "ge", 0.5, t - 0.5, t + 0.5)
        bases[axis] = basis(p, t.to(plan.work))
    places = {
        a: boundaries.taps(p, boundary, centre[a], offsets, sizes[a]) for a in axes if at_edge
    }
    looped, inner = axes[: -plan.unrolled(at_edge)], axes[-plan.unrolled(at_edge) :][::-1]

    weight, is_constant, rest = p.constant(1, plan.work), p.constant(0, U32), part.to(U32)
    for axis in reversed(looped):
        quotient = rest / len(offsets)
        digit, rest = rest - quotient * len(offsets), quotient
        weight = weight * _chosen(p, digit, list(bases[axis].weights().values()))
        if at_edge:
            centre[axis], flag = (_chosen(p, digit, each) for each in zip(*places[axis].values()))
            is_constant = p.compute("or", is_constant, flag)
        else:
            centre[axis] = centre[axis] + offsets[0] + digit.to(centre[axis].dtype)

    def edge_tap(key: tuple[int, ...]) -> Value:
        at, flag = list(centre), is_constant
        for axis, k in reversed(list(zip(inner, key))):
            at[axis], flag = places[axis][k][0], p.compute("or", flag, places[axis][k][1])
        return p.where(
            flag, "ne", 0, _constant(numbers, plan.work), _read(p, source, at).to(plan.work)
        )

    keys = [key[::-1] for key in itertools.product(offsets, repeat=len(inner))]
    if at_edge:
        taps = {key: [edge_tap(key)] for key in keys}
    elif isinstance(source, HandleValue) and all(plan.moving[-2:]):
        taps = _gathered_taps(p, source, centre, offsets, len(inner))
    else:
        start = list(map(unsigned, centre))
        moves = (
            tuple(dict(zip(inner, key)).get(axis, 0) for axis in range(len(start))) for key in keys
        )
        taps = {key: [_read(p, source, start, move)] for key, move in zip(keys, moves)}
    (value,) = summed(taps, [bases[axis] for axis in inner])
    return p.where(weight, "eq", 0, total, p.fma(value, weight, total)) if looped else value


def _gathered_taps(
    p: Program, tex: HandleValue, centre: Sequence[Value], offsets: range, axes: int
) -> Taps:
    *depth, y, x = (i.to(I32) for i in centre)
    corners = [{k: i.to(F32) + (k + 1) for k in offsets[::2]} for i in (x, y)]
    if axes == 2:
        return gathered(p, tex, depth, corners)
    planes = ((k, gathered(p, tex, [depth[0] + k], corners)) for k in offsets)
    return {(*key, k): tap for k, plane in planes for key, tap in plane.items()}


def finish(plan: Resampling, p: Program, value: Value) -> Value:
    """Integers round half away from zero, and saturate."""
    result = plan.result
    if result.kind == "f":
        return value.to(np.result_type(result, F32) if result.itemsize > 2 else plan.work)
    if value.dtype.kind != "f":
        return value.saturated(U8 if result.kind == "b" else result)
    value = value.to(np.result_type(value.dtype, F32))
    if result.kind == "b":
        return p.compute("abs", value).to(U8)
    return p.where(value, "gt", 0, value + 0.5, value - 0.5).to(result)


def shortcut(
    plan: Resampling, p: Program, at: Values, source: Source, coordinates: Any, numbers: Values
) -> tuple[Value, Value]:
    """Order 0 or 1 with no branch, and a flag that is set unless the boundary's taps are needed.

    Each moving axis must have two elements or more, since the first two are read for any position
    that is not in the interior.
    """
    index, fractions, is_interior, total = locate(plan, p, at, source, coordinates, numbers)
    inside, safe, parts = list[Comparison](), list(index), []
    for axis, size in enumerate(_sizes(p, source)):
        if plan.moving[axis]:
            i, t = index[axis], fractions[axis]
            inside.append((i, "below", size.to(i.dtype)))
            parts.append(t.to(F32))
            place = i if plan.order else p.where(t, "ge", 0.5, i + 1, i)
            is_array = isinstance(source, ArrayValue)
            safe[axis] = p.where(is_interior, "ne", 0, place, 0) if is_array else place
    # Beyond the interior, only a position right on an axis's last element escapes being cut off.
    may_escape = p.all_hold([*inside, (functools.reduce(operator.mul, parts), "eq", 0)])
    is_cut = p.all_hold(
        [(_header(numbers)[0].outside, "eq", boundaries.CUT), (may_escape, "eq", 0)]
    )
    is_done = p.compute("or", is_interior, is_cut)
    outside = _constant(numbers, plan.work)
    if plan.order:
        part = p.constant(0, U32)
        value = add_part(plan, False, p, total, source, tuple(safe), fractions, numbers, part)
        return finish(plan, p, p.where(is_interior, "ne", 0, value, outside)), is_done
    value = finish(plan, p, _read(p, source, list(map(unsigned, safe))))
    return p.where(is_interior, "ne", 0, value, finish(plan, p, outside)), is_done


def nearest(
    plan: Resampling, p: Program, at: Values, source: Source, coordinates: Any, numbers: Values
) -> Value:
    """Order 0, whose values pass through no float unless the result is one."""
    index, fractions = zip(*_position(plan, p, at, coordinates, numbers))
    boundary, outside = _header(numbers)[0], [finish(plan, p, _constant(numbers, plan.work))]

    def interior() -> list[Value]:
        rounded = (p.where(t, "ge", 0.5, i + 1, i) for i, t in zip(index, fractions))
        return [finish(plan, p, _read(p, source, list(map(unsigned, rounded))))]

    def near_edge() -> list[Value]:
        floors, is_constant = bound(plan, p, source, index, fractions, numbers)

        def inside() -> list[Value]:
            place, flag = list(floors), p.constant(0, U32)
            for axis, size in enumerate(_sizes(p, source)):
                if plan.moving[axis]:
                    closest = boundaries.nearest(p, boundary, floors[axis], fractions[axis], size)
                    place[axis], own = boundaries.taps(p, boundary, closest, [0], size)[0]
                    flag = p.compute("or", flag, own)
            return p.branch(
                flag, lambda: outside, lambda: [finish(plan, p, _read(p, source, place))]
            )

        return p.branch(is_constant, lambda: outside, inside)

    return p.branch(_is_interior(plan, p, index, source), interior, near_edge)[0]


def filter_run(
    order: int,
    window: spline.Window,
    p: Program,
    at: Values,
    source: Any,
    target: Any,
    numbers: Values,
) -> None:
    """One run of coefficients along the middle of three axes. ``at[1]`` counts runs."""
    (boundary, extras, _), dtype, (line, run, column) = _header(numbers), target.kind.dtype, at
    given, count, first = arrays.extent(p, source, 1), arrays.extent(p, target, 1), run * window.run
    samples, outside = [], _constant(numbers, dtype)
    for index in boundaries.repeated(
        p, boundary, first - window.margin, window.run + 2 * window.margin, count
    ):
        place, is_constant = boundaries.clamped(p, boundary, index - extras.padding, given)
        sample = arrays.load(p, source, [line, place, column])[0].to(dtype)
        samples.append(p.where(is_constant, "ne", 0, outside, sample))
    # This goes backwards, so that the last element's own value lands after those past the end.
    for k, value in reversed(list(enumerate(spline.coefficients(samples, window.margin, order)))):
        arrays.store(p, target, [line, p.compute("min", first + k, count - 1), column], [value])
