"""Affine maps from an output's indices to positions in the input, and their form for a kernel."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from numbatex.sampling.resampling import FRACTION_BITS
from numbatex.spec.geometry import Shape

_ONE = 2.0**FRACTION_BITS
#: Fixed point serves while its rounding moves no position by more than 2**-14 of an element.
_MOST_SLACK = 2 ** (FRACTION_BITS - 14)


class Affine(NamedTuple):
    """A position is ``offsets + rows @ (index + before)``, which covers both of SciPy's forms."""

    rows: tuple[tuple[float, ...], ...]
    offsets: tuple[float, ...]
    before: tuple[float, ...]
    #: The axes that are not interpolated, whatever the order is.
    fixed_axes: tuple[int, ...] = ()
    #: Every position lies within the input, though rounding may put the last one past it.
    stays_inside: bool = False

    @classmethod
    def diagonal(
        cls, factors: Sequence[float], before: Sequence[float], offset: float = 0.0
    ) -> "Affine":
        zeros = (0.0,) * len(factors)
        rows = [(*zeros[:axis], factor, *zeros[axis + 1 :]) for axis, factor in enumerate(factors)]
        return cls(tuple(rows), (offset,) * len(rows), tuple(before))

    def is_identity(self, axis: int) -> bool:
        row = self.rows[axis]
        is_unit = axis < len(row) and row[axis] == 1 and self.offsets[axis] + self.before[axis] == 0
        return is_unit and row.count(0) == len(row) - 1

    def at(self, leading: Shape) -> "Affine":
        """The map of the output's other axes, at one index of its leading ones."""
        count, offsets = len(leading), list(self.offsets)
        for i, row in enumerate(self.rows):
            for index, before, factor in zip(leading, self.before, row):
                offsets[i] += (index + before) * factor
        rows = tuple(row[count:] for row in self.rows)
        return self._replace(rows=rows, offsets=tuple(offsets), before=self.before[count:])

    def padded(self, amounts: Sequence[int]) -> "Affine":
        return self._replace(offsets=tuple(o + amount for o, amount in zip(self.offsets, amounts)))

    def rows_crossed(self) -> float:
        """How many of the input's rows a step along one of the output's rows passes."""
        return sum(abs(row[-1]) for row in self.rows[:-1])


def bits_of(numbers: Sequence[float]) -> tuple[int, ...]:
    return struct.unpack(f"{len(numbers)}q", struct.pack(f"{len(numbers)}d", *numbers))


def in_double(affine: Affine) -> tuple[int, ...]:
    rows = (n for offset, row in zip(affine.offsets, affine.rows) for n in (offset, *row))
    return bits_of([*rows, *affine.before])


def in_fixed_point(affine: Affine, shape: Shape) -> tuple[int, list[int]] | None:
    """The slack and the coefficients, unless the map needs more range or more precision.

    Integers cost little on any GPU, and are about a hundred times as precise as float32 here.
    """
    numbers, error = list[int](), 0.0
    try:
        for offset, row in zip(affine.offsets, affine.rows):
            rounded, reach, slip = [], 0.0, 0.0
            for factor, before, extent in zip(row, affine.before, shape):
                rounded.append(whole := round(scaled := factor * _ONE))
                offset += before * factor
                reach += abs(factor) * extent
                slip += abs(scaled - whole) * extent
            numbers += round(scaled := offset * _ONE), *rounded
            error = max(error, slip + abs(scaled - round(scaled)))
            if reach + abs(offset) >= 2**30 or error > _MOST_SLACK:
                return None
    except (OverflowError, ValueError):  # A number is infinite or NaN.
        return None
    # Raised by its greatest error, a position that should be whole lies at or just past it.
    bias = math.ceil(error)
    for first in range(0, len(numbers), len(shape) + 1):
        numbers[first] += bias
    return 2 * bias, numbers
