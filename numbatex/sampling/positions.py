"""Where an element of a result lies in its source, as a floor and a fraction for each axis.

Lists are in NumPy order, and samples are at integers. An element is told its position by ``where``,
which holds coordinates or the int64 numbers of an affine map. Floats among those are their bits.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from numbatex.ir.program import F32, F64, I32, I64, U32, ArrayValue, Program, Value
from numbatex.rules import arrays

Values = tuple[Value, ...]
_Item = TypeVar("_Item")
#: An affine map in integers, which cost little on any GPU. Its numbers are the slack, and for each
#: axis an offset and a row. The fine kind serves the long axes, in two more instructions.
FIXED_POINT, FINE_POINT = "fixed point", "fine point"
FRACTION_BITS = {FIXED_POINT: 32, FINE_POINT: 40}
#: An affine map in float64. For each axis it has a tolerance, an offset and a row, and then come
#: the amounts to add to the element's index. Only the second kind may reach past 2**30, or be NaN.
DOUBLE, FAR_DOUBLE = "double", "far double"
#: An array of coordinates for each axis, or one array that stacks those.
GIVEN = "given"
#: A position beyond 2**_FAR_BITS is held as a floor and a count of doublings.
_FAR_BITS = 61


def floor_and_fraction(
    p: Program, position: Value, narrow: bool, dtype: np.dtype
) -> tuple[Value, Value]:
    """A far position is brought nearer, and one that is NaN counts as far below the array."""
    far = 2.0 ** (30 if narrow else _FAR_BITS)
    position = p.compute("min", p.compute("max", position, -far), far)
    floor = p.compute("floor_fma", position, 1, 0)
    return floor.to(I32 if narrow else I64), position.to(dtype) - floor.to(dtype)


def _rows(numbers: Values, length: int, axes: int) -> list[Values]:
    return [numbers[axis * length : (axis + 1) * length] for axis in range(axes)]


def along(kind: str, numbers: Sequence[_Item], axis: int, rank: int) -> tuple[_Item, ...]:
    """From the numbers of a diagonal map, those that give the same positions on one axis alone."""
    if kind in FRACTION_BITS:
        offset, *row = numbers[1 + axis * (rank + 1) :][: rank + 1]
        return numbers[0], offset, row[axis]
    tolerance, offset, *row = numbers[axis * (rank + 2) :][: rank + 2]
    return tolerance, offset, row[axis], numbers[axis - rank]


def in_fixed_point(
    p: Program, at: Values, numbers: Values, axes: int, bits: int
) -> list[tuple[Value, Value]]:
    """The host has raised each offset by the greatest error, which is half of the slack.

    The slack is taken off each fraction again, down to 0, so that a whole position stays whole.
    """
    unit, pairs = 2.0**-32, []
    slack = numbers[0].to(U32).to(F32) * -(2.0**-bits)
    # A thread's elements differ along y or z, and share all the terms that come before those.
    order = [*range(len(at))[:-3], *reversed(range(len(at))[-3:])]
    for total, *row in _rows(numbers[1:], len(at) + 1, axes):
        for axis in order:
            total = total + at[axis] * row[axis]
        low = (p.compute("shr", total, bits - 32) if bits > 32 else total).to(U32).to(F32)
        floor = p.compute("shift_right" if bits > 32 else "shr", total, bits).to(I32)
        pairs.append((floor, p.compute("fma_unit", low, unit, slack)))
    return pairs


def in_double(at: Values, numbers: Values, axes: int) -> list[tuple[Value, Value]]:
    """Each position and its tolerance. These are SciPy's own steps, so ties fall as its do."""
    floats, pairs = tuple(number.bits_as(F64) for number in numbers), []
    index = [i.to(F64) + before for i, before in zip(at, floats[-len(at) :])]
    for tolerance, total, *row in _rows(floats, len(at) + 2, axes):
        for i, factor in zip(index, row):
            total = total + i * factor
        pairs.append((total, tolerance))
    return pairs


def snapped(p: Program, position: Value, tolerance: Value, is_far: bool) -> tuple[Value, Value]:
    """The floor and the fraction of a position that is whole if it is within the tolerance."""
    if is_far:
        far = 2.0**_FAR_BITS
        position = p.compute("min", p.compute("max", position, -far), far)
    floor = p.compute("floor_fma", position + tolerance, 1, 0)
    fraction = position - floor
    return floor.to(I64 if is_far else I32), p.where(fraction, "gt", tolerance, fraction, 0)


def elements(
    p: Program, at: Values, coordinates: Sequence[ArrayValue], axes: int
) -> list[tuple[ArrayValue, Values, tuple[int, ...]]]:
    """For each coordinate: its array, its index, and offsets to add to that."""
    zeros = (0,) * len(at)
    if coordinates[0].kind.ndim == len(at):
        return [(array, at, zeros) for array in coordinates]
    index = p.constant(0, I64), *at
    return [(coordinates[0], index, (axis, *zeros)) for axis in range(axes)]


def given(
    p: Program, at: Values, coordinates: Sequence[ArrayValue], axes: int, once: bool = False
) -> list[Value]:
    values = (
        arrays.load_once(p, *element) if once else arrays.load(p, *element)[0]
        for element in elements(p, at, coordinates, axes)
    )
    return [value.to(np.result_type(value.dtype, F32)) for value in values]


def far_floor(p: Program, position: Value) -> tuple[Value, Value]:
    """An int64, and how many times it must be doubled to give a position that has no fraction."""
    info, integer = np.finfo(position.dtype), I32 if position.dtype == F32 else I64
    exponent = p.compute("shr", p.compute("abs", position).bits_as(integer), info.nmant)
    doublings = p.compute("max", exponent - (info.maxexp - 1 + _FAR_BITS - 1), 0)
    lowered = position.bits_as(integer) - p.compute("shl", doublings, info.nmant)
    return lowered.bits_as(position.dtype).to(I64), doublings.to(I32)
