"""Affine maps that a shader reads from arrays, so that the host never has to see their numbers."""

from typing import Any

import numpy as np

from numbatex.lifting.library.primitives import choose
from numbatex.resamplers.affine import (
    AUGMENTED,
    DIAGONAL,
    HOMOGENEOUS,
    MOST_ROUNDING,
    ROUNDING,
    SHIFT,
)


def _number(item: Any) -> Any:
    return item[()] if isinstance(item, np.ndarray) else item


def _factor(layout: int, matrix: Any, row: int, column: int) -> Any:
    if layout == SHIFT or (layout == DIAGONAL and row != column):
        return row == column
    return _number(matrix[row] if layout == DIAGONAL else matrix[row][column])


def _offset(layout: int, matrix: Any, offset: Any, row: int, columns: int) -> Any:
    number = np.float64(_number(matrix[row][columns] if layout >= AUGMENTED else offset[row]))
    return -number if layout == SHIFT else number


def position(layout: int, where: Any, index: Any, row: int, work: Any) -> Any:
    """It serves only for its slopes, so it need not be exact."""
    total = work(_offset(layout, where[0], where[1], row, len(index)))
    for column, i in enumerate(index):
        total += work(_factor(layout, where[0], row, column)) * work(i)
    return total


def _require_homogeneous(matrix: Any, shape: Any) -> None:
    last = matrix[len(shape)]
    is_right = _number(last[len(shape)]) == 1
    for column, _ in enumerate(shape):
        is_right &= _number(last[column]) == 0
    if not is_right:
        raise ValueError("a homogeneous matrix must end in a row of zeros and a 1: leave that out")


def encoded(layout: int, where: Any, shape: Any, rows: tuple[int, ...]) -> tuple[Any, ...]:
    """The numbers that ``affine.in_double`` would give, in the form that SciPy computes with."""
    matrix, offset = where
    if layout == HOMOGENEOUS:
        _require_homogeneous(matrix, shape)
    # A diagonal map adds its offset before it multiplies, unless one of its factors is 0.
    adds_first = layout <= DIAGONAL
    for row in rows if layout == DIAGONAL else ():
        adds_first &= _number(matrix[row]) != 0
    numbers: tuple[Any, ...] = ()
    before: tuple[Any, ...] = () if layout <= DIAGONAL else _zeros(shape)
    for row in rows:
        start = _offset(layout, matrix, offset, row, len(shape))
        reach, factors = abs(start), ()  # type: tuple[Any, tuple[Any, ...]]
        for column, extent in enumerate(shape):
            factors += (np.float64(_factor(layout, matrix, row, column)),)
            reach += abs(factors[column]) * extent
        if layout <= DIAGONAL:
            before += (choose(adds_first, start / factors[row], 0.0),)
            start = choose(adds_first, 0.0, start)
        numbers += (min(MOST_ROUNDING, reach * ROUNDING), start, *factors)
    return _bits(numbers + before)


def _zeros(items: tuple[Any, ...]) -> tuple[float, ...]:
    return (0.0, *_zeros(items[1:])) if len(items) else ()


def _bits(numbers: tuple[Any, ...]) -> tuple[Any, ...]:
    bits: tuple[Any, ...] = ()
    for number in numbers:
        bits += (np.float64(number).view(np.int64),)
    return bits
