"""Affine maps from an output's indices to positions in the input, and their form for a kernel."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from numbatex.rules.interpolation.resampling import FRACTION_BITS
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
        axes = range(len(factors))
        rows = tuple(tuple(factors[i] if i == j else 0.0 for j in axes) for i in axes)
        return cls(rows, (offset,) * len(rows), tuple(before))

    def is_identity(self, axis: int) -> bool:
        row = self.rows[axis]
        is_unit = axis < len(row) and row[axis] == 1 and row.count(0) == len(row) - 1
        return is_unit and self.offsets[axis] + self.before[axis] == 0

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
    rows, error = [], 0.0
    for offset, row in zip(affine.offsets, affine.rows):
        exact = [offset + sum(b * m for b, m in zip(affine.before, row)), *row]
        if not sum(abs(m) * n for m, n in zip(exact, (1, *shape))) < 2**30:
            return None
        rows.append(rounded := [round(m * _ONE) for m in exact])
        error = max(
            error, sum(abs(m * _ONE - r) * n for m, r, n in zip(exact, rounded, (1, *shape)))
        )
    if error > _MOST_SLACK:
        return None
    # Raised by its greatest error, a position that should be whole lies at or just past it.
    bias = math.ceil(error)
    return 2 * bias, [n for offset, *row in rows for n in (offset + bias, *row)]
