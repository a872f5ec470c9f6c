"""Products and reductions of small arrays. Every sum runs from its first term to its last."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from numbatex.lifting import numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.library import rows
from numbatex.lifting.small.grids import Grid, array_of, each, grid_from, grid_of, is_large
from numbatex.lifting.small.making import constant
from numbatex.lifting.symbols import Thing, described, refuse

#: From the numbers along an axis to one number.
Fold = Callable[[Builder, list[Thing]], Thing]


def _folded(of_two: Thing, empty: Thing, p: Builder, items: Iterable[Thing]) -> Thing:
    given = list(items)
    if not given and empty is None:
        refuse("the least or the greatest of no numbers is asked for.")
    return functools.reduce(partial(p.call, of_two), given) if given else empty


def _widened(of_two: Thing, empty: float, p: Builder, items: Iterable[Thing]) -> Thing:
    """Even one boolean alone has an integer for its sum."""
    return _folded(of_two, empty, p, (p.call(operator.pos, item) for item in items))


def _logical(of_two: Thing, empty: bool, p: Builder, items: Iterable[Thing]) -> Thing:
    return _folded(of_two, empty, p, (p.call(bool, item) for item in items))


_sum = partial(_widened, operator.add, 0.0)


def _mean(p: Builder, items: list[Thing]) -> Thing:
    terms = [p.call(float, item) if len(numbers.parts(item)) == 1 else item for item in items]
    return p.call(operator.truediv, _sum(p, terms), len(items))


def _variance(p: Builder, items: list[Thing]) -> Thing:
    mean = _mean(p, items)
    return _mean(p, [p.call(rows.squared_distance, item, mean) for item in items])


FOLDS: dict[str, Fold] = {
    "sum": _sum,
    "prod": partial(_widened, operator.mul, 1.0),
    "mean": _mean,
    "var": _variance,
    "std": lambda p, items: p.call(rows.root, _variance(p, items)),
    "min": partial(_folded, np.minimum, None),
    "max": partial(_folded, np.maximum, None),
    "any": partial(_logical, operator.or_, False),
    "all": partial(_logical, operator.and_, True),
}


def _reduced(p: Builder, fold: Fold, grid: Grid, axis: Thing, keepdims: Thing) -> Thing:
    axes = list(range(grid.ndim))
    if axis is not None:
        given = [constant(p, one, "axis") for one in (axis if isinstance(axis, tuple) else [axis])]
        if len({one % grid.ndim for one in given if -grid.ndim <= one < grid.ndim}) < len(given):
            refuse(f"axis={described(axis)} does not suit an array of shape {grid.shape}.")
        axes = [one % grid.ndim for one in given]
    kept = tuple(n for i, n in enumerate(grid.shape) if i not in axes)
    last = np.moveaxis(grid, axes, range(len(kept), grid.ndim))
    results = grid_from([fold(p, list(last[(*i, ...)].flat)) for i in np.ndindex(kept)], kept)
    is_kept = constant(p, keepdims, "keepdims")
    return array_of(p, np.expand_dims(results, axes) if is_kept else results)


def reduction(
    name: str, p: Builder, a: Thing, axis: Thing = None, *, keepdims: Thing = False
) -> Thing:
    if axis is None and keepdims is False and is_large(p, a):
        return p.call(rows.REDUCTIONS[name], a)
    return _reduced(p, FOLDS[name], grid_of(p, a, f"np.{name}"), axis, keepdims)


def _length(p: Builder, items: list[Thing]) -> Thing:
    parts = [p.call(float, part) for item in items for part in numbers.parts(item)]
    return p.call(rows.root, _sum(p, [p.call(operator.mul, part, part) for part in parts]))


def _of_magnitudes(fold: Fold, p: Builder, items: list[Thing]) -> Thing:
    return fold(p, [p.call(float, p.call(abs, item)) for item in items])


_VECTOR_NORMS: dict[object, Fold] = {
    2: _length,
    1: partial(_of_magnitudes, _sum),
    math.inf: partial(_of_magnitudes, FOLDS["max"]),
}


def norm(
    p: Builder, x: Thing, ord: Thing = None, axis: Thing = None, keepdims: Thing = False
) -> Thing:
    grid = grid_of(p, x, "np.linalg.norm")
    count = grid.ndim if axis is None else len(axis) if isinstance(axis, tuple) else 1
    norms: dict[object, Fold] = _VECTOR_NORMS if count == 1 else {"fro": _length}
    if ord is not None and ord not in norms:
        refuse(
            f"np.linalg.norm got ord={described(ord)} for the shape {grid.shape}. In a shader it "
            'takes the constants 1, 2 and np.inf for a vector, and "fro" for a matrix.'
        )
    return _reduced(p, norms.get(ord, _length), grid, axis, keepdims)


def _product(p: Builder, purpose: str, a: Grid, b: Grid) -> Thing:
    if not a.ndim or not b.ndim or max(a.ndim, b.ndim) > 2 or a.shape[-1] != b.shape[0]:
        refuse(
            f"{purpose} got the shapes {a.shape} and {b.shape}. The last axis of the first must be "
            "as long as the first axis of the second."
        )
    sums = [
        _sum(p, map(partial(p.call, operator.mul), row, column))
        for row in np.atleast_2d(a)
        for column in np.atleast_2d(b.T)
    ]
    return array_of(p, grid_from(sums, a.shape[:-1] + b.shape[1:]))


def matmul(p: Builder, a: Thing, b: Thing, /) -> Thing:
    return _product(p, "@", grid_of(p, a, "@"), grid_of(p, b, "@"))


def dot(p: Builder, a: Thing, b: Thing) -> Thing:
    if all(is_large(p, x) and x.kind.ndim == 1 for x in (a, b)):
        return p.call(rows.dot, a, b, np.result_type(a.kind.dtype, b.kind.dtype).kind)
    left, right = grid_of(p, a, "np.dot"), grid_of(p, b, "np.dot")
    if left.ndim and right.ndim:
        return _product(p, "np.dot", left, right)
    return array_of(p, each(partial(p.call, operator.mul), "np.dot", left, right))


def outer(p: Builder, a: Thing, b: Thing) -> Thing:
    column, row = grid_of(p, a, "np.outer").reshape(-1, 1), grid_of(p, b, "np.outer").ravel()
    return array_of(p, each(partial(p.call, operator.mul), "np.outer", column, row))


def _determinant(a: Any, b: Any, c: Any, d: Any) -> Any:
    return a * b - c * d


def cross(p: Builder, a: Thing, b: Thing) -> Thing:
    u, v = grid_of(p, a, "np.cross"), grid_of(p, b, "np.cross")
    counts = {grid.shape[0] for grid in (u, v) if grid.ndim == 2} - {1}
    if u.shape[-1:] != v.shape[-1:] or u.shape[-1:] not in ((2,), (3,)) or len(counts) > 1:
        refuse(
            f"np.cross got the shapes {u.shape} and {v.shape}. It takes two vectors of 3 numbers, "
            "or two of 2, or matrices whose rows are such vectors."
        )
    first, second = ([1, 2, 0], [2, 0, 1]) if u.shape[-1] == 3 else (0, 1)
    factors = u[..., first], v[..., second], u[..., second], v[..., first]
    return array_of(p, each(partial(p.call, _determinant), "np.cross", *factors))
