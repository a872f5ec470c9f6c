"""The checks of the small arguments that make a map: matrices, and numbers for each axis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numbatex.ndimage import kinds
from numbatex.resamplers.affine import (
    AUGMENTED,
    DIAGONAL,
    HOMOGENEOUS,
    SHIFT,
    SQUARE,
    Affine,
    LiveMap,
)
from numbatex.spec.geometry import Shape

_NUMBERS = frozenset((float, int))


def as_given(number: Any) -> Any:
    """A Python float, unless it is one of NumPy's, in whose own precision SciPy would compute."""
    scalar = number[()] if isinstance(number, np.ndarray) else number
    return scalar if isinstance(scalar, np.floating) else float(scalar)


def _does_not_fit(name: str, given: Any, rank: int) -> RuntimeError:
    return RuntimeError(
        f"{name}={given!r} does not fit: pass one number, or one for each of {rank} axes."
    )


def per_axis(
    name: str, given: Any, rank: int, convert: Callable[[Any], float] = float
) -> tuple[float, ...]:
    if type(given) is float:
        return (given,) * rank
    if type(given) is tuple and len(given) == rank and _NUMBERS.issuperset(map(type, given)):
        return tuple(map(float, given))
    values = kinds.small_on_host(given)
    if isinstance(values, float | int) or not np.iterable(values):
        return (convert(values),) * rank
    numbers = tuple(values)
    if len(numbers) != rank or not all(
        isinstance(n, float | int) or not np.ndim(n) for n in numbers
    ):
        raise _does_not_fit(name, given, rank)
    return tuple(map(convert, numbers))


def _layout(given: Shape, rank: int, shape: Shape) -> int:
    """That of a matrix of the given shape."""
    if len(given) not in (1, 2) or not given[0]:
        raise RuntimeError(f"a matrix of shape {given} is no affine map: it needs one or two axes.")
    layout, rows, columns = (DIAGONAL, given[0], rank) if len(given) == 1 else (SQUARE, *given)
    if layout == SQUARE and columns == rank + 1 and rows in (rank, rank + 1):
        layout, rows, columns = AUGMENTED if rows == rank else HOMOGENEOUS, rank, rank
    if (rows, columns) != (rank, len(shape)):
        raise RuntimeError(
            f"a matrix of shape {given} needs a row for each of the input's {rank} axes, and "
            f"a column for each of the result's {len(shape)}."
        )
    return layout


def checked_affine(matrix: Any, offset: Any, rank: int, shape: Shape) -> Affine:
    given = np.asarray(kinds.small_on_host(matrix), np.float64)
    layout, rows = _layout(given.shape, rank, shape), given.tolist()
    if layout == HOMOGENEOUS and rows[rank] != [0] * rank + [1]:
        raise ValueError(f"a homogeneous matrix must end in {[0] * rank + [1]}, not {rows[rank]}.")
    if layout >= AUGMENTED:
        del rows[rank:]
        offset = tuple(map(list.pop, rows))
    offsets = per_axis("offset", offset, rank)
    if layout != DIAGONAL:
        return Affine(tuple(map(tuple, rows)), offsets, (0.0,) * len(shape))
    if 0 in rows:
        return Affine.diagonal(rows, [0.0] * rank)._replace(offsets=offsets)
    return Affine.diagonal(rows, [o / factor for o, factor in zip(offsets, rows)])


def _shape_of(name: str, given: Any) -> Shape:
    """That of an array, or of tuples of arrays and numbers."""
    if not isinstance(given, tuple):
        return tuple(map(int, getattr(given, "shape", ())))
    shapes = {_shape_of(name, item) for item in given}
    if len(shapes) > 1:
        raise ValueError(f"the items of {name} have shapes {sorted(shapes)}, which must agree.")
    return len(given), *next(iter(shapes), ())


def _live_per_axis(name: str, given: Any, rank: int) -> Any:
    if (shape := _shape_of(name, given)) not in ((), (rank,)):
        raise _does_not_fit(name, given, rank)
    return given if shape else (given,) * rank


def live_affine(matrix: Any, offset: Any, rank: int, shape: Shape) -> LiveMap:
    layout = _layout(_shape_of("matrix", matrix), rank, shape)
    # As in SciPy, a matrix that has its own offset overrides the other.
    offsets = 0.0 if layout >= AUGMENTED else _live_per_axis("offset", offset, rank)
    return LiveMap(layout, matrix, offsets)


def live_shift(shift: Any, rank: int) -> LiveMap:
    return LiveMap(SHIFT, 0.0, _live_per_axis("shift", shift, rank))
