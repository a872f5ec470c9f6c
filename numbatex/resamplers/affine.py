"""Affine maps from a result's indices to positions in its source, and their form for a shader.

``sampling.positions`` describes each form, and holds the steps that read it.
"""

import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from operator import mul
from typing import Any, NamedTuple

from numbatex.ir.program import F32
from numbatex.sampling.positions import DOUBLE, FAR_DOUBLE, FRACTION_BITS
from numbatex.sampling.precision import bits_of
from numbatex.spec.geometry import Shape

#: Fixed point serves while its rounding moves no position by more than this part of an element.
_MOST_ERROR = 2.0**-19
#: Each kind of fixed point, with its unit's inverse and the distance that it can reach.
_SCALES = [(kind, 2.0**bits, 2.0 ** (62 - bits)) for kind, bits in FRACTION_BITS.items()]
#: The rounding of a float64 position, as a part of the magnitudes that were summed, and its limit.
ROUNDING, MOST_ROUNDING = 2.0**-50, 2.0**-20
#: Between a position in fixed point and the same in float64, all rounding comes to less than this.
_NEAR_TIE = 2.0**-17
_MARGIN = bits_of(_NEAR_TIE, F32)
#: A multiple of the denominators that people write, and the elements between ties that are rare.
_DENOMINATORS, _RARE = math.lcm(*range(1, 21), 25), 256
#: The layouts of a matrix. The last two hold the offset. A shift has no matrix, and goes backwards.
SHIFT, DIAGONAL, SQUARE, AUGMENTED, HOMOGENEOUS = range(5)


class LiveMap(NamedTuple):
    """A map that only the shader reads. Its parts are arrays, or tuples of numbers and arrays."""

    layout: int
    matrix: Any
    offset: Any


class Affine(NamedTuple):
    """A position is ``offsets + rows @ (index + before)``, which covers both of SciPy's forms."""

    rows: tuple[tuple[float, ...], ...]
    offsets: tuple[float, ...]
    before: tuple[float, ...]
    #: The axes that are not interpolated, whatever the order is.
    fixed_axes: tuple[int, ...] = ()

    @classmethod
    def diagonal(
        cls, factors: Sequence[float], before: Sequence[float], offset: float = 0.0
    ) -> "Affine":
        zeros = (0.0,) * len(factors)
        rows = [(*zeros[:axis], factor, *zeros[axis + 1 :]) for axis, factor in enumerate(factors)]
        return cls(tuple(rows), (offset,) * len(rows), tuple(before))

    def identity_axes(self, axes: Sequence[int]) -> list[int]:
        """Those of the axes on which each position is the index itself."""
        rows, offsets, before, _ = self
        found = []
        for axis in axes:
            if offsets[axis] == -before[axis]:
                row = rows[axis]
                if row[axis] == 1 and row.count(0) == len(row) - 1:
                    found.append(axis)
        return found

    def is_diagonal(self) -> bool:
        return len(self.before) == len(self.rows) and _is_diagonal(self.rows)

    def stays_within(self, given: Shape, shape: Shape) -> bool:
        """Of a diagonal map: whether every position is inside the source, but for its rounding."""
        for axis, (offset, before, extent) in enumerate(zip(self.offsets, self.before, shape)):
            for index in 0, extent - 1:
                position = offset + (index + before) * self.rows[axis][axis]
                if not 0 <= position <= (given[axis] - 1) * (1 + ROUNDING / 2):
                    return False
        return True

    def is_alone(self, axis: int) -> bool:
        """Whether the index along that axis of the result moves no other axis's position."""
        return not any(row[axis] for other, row in enumerate(self.rows) if other != axis)

    def rows_crossed(self) -> float:
        """How many of the source's rows a step along one of the result's rows passes."""
        return sum(abs(row[-1]) for row in self.rows[:-1])


@lru_cache(256)
def _is_diagonal(rows: tuple[tuple[float, ...], ...]) -> bool:
    return not any(any(row[:axis] + row[axis + 1 :]) for axis, row in enumerate(rows))


def in_double(affine: Affine, shape: Shape) -> tuple[str, Sequence[int]]:
    """The kind of positions for a result of that shape, and the map's numbers."""
    kind, floats = DOUBLE, list[float]()
    for offset, row in zip(affine.offsets, affine.rows):
        reach = abs(offset)
        for factor, before, extent in zip(row, affine.before, shape):
            reach += abs(factor) * (extent + abs(before))
        if not reach < 2**30:
            kind = FAR_DOUBLE
        floats += min(MOST_ROUNDING, reach * ROUNDING), offset, *row
    floats += affine.before
    return kind, struct.unpack(f"{len(floats)}q", struct.pack(f"{len(floats)}d", *floats))


def in_fixed_point(affine: Affine, shape: Shape) -> tuple[str, Sequence[int]]:
    """The same in integers, unless the map needs more range or more precision than they have."""
    try:
        for kind, scale, most_reach in _SCALES:
            if numbers := _scaled(affine, shape, scale, most_reach):
                return kind, numbers
    except (OverflowError, ValueError):  # A number is infinite or NaN.
        pass
    return in_double(affine, shape)


def _ties_often(start: float, row: Sequence[float]) -> bool:
    """Whether the positions lie on a coarse lattice that holds the halves, as with tenths."""
    steps = _DENOMINATORS // math.gcd(_DENOMINATORS, *[round(x * _DENOMINATORS) for x in row])
    return steps <= _RARE and abs(math.remainder((start - 0.5) * steps, 1)) < _NEAR_TIE * steps


def in_rough(affine: Affine, shape: Shape) -> tuple[str, Sequence[int]]:
    """For order 0: the numbers with no slack, and each axis's margin.

    It finds no kind for a map so often near a tie that each warp would need float64 anyway.
    """
    margins = []
    for offset, row in zip(affine.offsets, affine.rows):
        # With so few bits, neither float64 nor fixed point rounds anything.
        is_exact = all(
            term * 256 % 1 == 0 for term in (offset, *row, *compress(affine.before, row))
        )
        if not is_exact and _ties_often(offset + sum(map(mul, affine.before, row)), row):
            return "", ()
        margins.append(0 if is_exact else _MARGIN)
    for kind, scale, most_reach in _SCALES:
        if numbers := _scaled(affine, shape, scale, most_reach, keeps_whole=False):
            return kind, numbers + margins
    return "", ()


class _ScaledRow(NamedTuple):
    #: Where its offset goes among the map's numbers.
    place: int
    #: The factors that are not zero, with their axes.
    factors: list[tuple[int, float]]
    #: How far it reaches, and how far its rounding can move a position.
    reach: float
    slip: float


@lru_cache(256)
def _scaled_rows(
    rows: tuple[tuple[float, ...], ...], shape: Shape, scale: float
) -> tuple[list[int], list[_ScaledRow]]:
    """The numbers with no offsets yet. Maps that differ only in those, as shifts do, share this."""
    numbers, scaled_rows = [0], []
    for row in rows:
        place, factors, reach, slip = len(numbers), [], 0.0, 0.0
        numbers += [0] * (1 + len(row))
        for axis, factor in enumerate(row):
            if factor:
                numbers[place + 1 + axis] = whole = round(scaled := factor * scale)
                factors.append((axis, factor))
                reach += abs(factor) * shape[axis]
                slip += abs(scaled - whole) * (shape[axis] - 1)
        scaled_rows.append(_ScaledRow(place, factors, reach, slip))
    return numbers, scaled_rows


def _scaled(
    affine: Affine, shape: Shape, scale: float, most_reach: float, keeps_whole: bool = True
) -> list[int] | None:
    linear, rows = _scaled_rows(affine.rows, shape, scale)
    numbers, before, error = linear.copy(), affine.before, 0.0
    for offset, (place, factors, reach, slip) in zip(affine.offsets, rows):
        for axis, factor in factors:
            offset += before[axis] * factor
        if reach + abs(offset) >= most_reach:
            return None
        numbers[place] = whole = round(scaled := offset * scale)
        slip += abs(scaled - whole)
        if slip > error:
            error = slip
    if error > _MOST_ERROR * scale:
        return None
    # Raised by its greatest error, a position that should be whole lies at or just past it.
    bias = math.ceil(error) if keeps_whole else 0
    for row in rows:
        numbers[row.place] += bias
    numbers[0] = 2 * bias
    return numbers
