"""The built-in functions and statements that go through every item of something."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numbatex.lifting.library.primitives import address, choose, minus, plus, require


def fill(view: Any, value: Any) -> None:
    for i in range(len(view)):
        view[i] = value


def _reach(view: Any) -> tuple[int, int]:
    """The first address that a view covers, and the one past its last."""
    start = end = address(view)
    for extent, stride in zip(view.shape, view.strides):
        start, end = start + min((extent - 1) * stride, 0), end + max((extent - 1) * stride, 0)
    return start, end + view.dtype.itemsize


def _is_reversal(view: Any, source: Any) -> bool:
    last = address(source) + (len(source) - 1) * source.strides[0]
    is_opposite = (view.strides[0] == -source.strides[0]) & (len(view) == len(source))
    return bool(is_opposite & (address(view) == last))


def copy(view: Any, source: Any, may_overlap: bool) -> None:
    problem = "an array is assigned to one of another shape"
    require((len(source) == len(view)) | (len(source) == 1), ValueError, problem)
    is_backward = False
    if may_overlap and view.ndim == 1 and _is_reversal(view, source):
        for i in range((len(view) + 1) // 2):
            j = len(view) - 1 - i
            view[i], view[j] = source[i], source[j]
        return
    if may_overlap:
        (start, end), (low, high) = _reach(view), _reach(source)
        is_apart = (end <= low) | (high <= start) | (len(view) < 2)
        problem = "an array is assigned to one that crosses it. Copy it to a local array first"
        require(is_apart | (view.strides[0] == source.strides[0]), ValueError, problem)
        # As in a[1:] = a[:-1], starting from the far end keeps the source until it is read.
        is_backward = (address(view) > address(source)) == (view.strides[0] > 0)
    for k in range(len(view)):
        i = len(view) - 1 - k if is_backward else k
        view[i] = source[min(i, len(source) - 1)]


def each(view: Any, change: Callable[[Any, int, Any], None], operand: Any, is_row: bool) -> None:
    """``change`` takes the view, an index, and the operand or else its item there."""
    if is_row:
        problem = "an array is updated by one of another shape"
        require((len(operand) == len(view)) | (len(operand) == 1), ValueError, problem)
    for i in range(len(view)):
        change(view, i, operand[min(i, len(operand) - 1)] if is_row else operand)


def _folded(array: Any, of_two: Callable[[Any, Any], Any], start: Any) -> Any:
    for item in array:
        start = of_two(start, item) if array.ndim == 1 else _folded(item, of_two, start)
    return start


def _first(array: Any) -> Any:
    return array[0] if array.ndim == 1 else _first(array[0])


def lost(before: Any, term: Any, after: Any) -> Any:
    """What rounding took from a sum. An infinite one has lost nothing."""
    return choose(abs(after) < math.inf, minus(term, minus(after, before)), 0)


def _with_term(state: tuple[Any, Any], item: Any) -> tuple[Any, Any]:
    """Kahan's sum, whose error does not grow with the number of terms."""
    before, owed = state
    term = plus(item, owed)
    after = plus(before, term)
    return after, lost(before, term, after)


def _sum(array: Any) -> Any:
    if array.dtype.kind == "c":
        return complex(_sum(array.real), _sum(array.imag))
    if array.dtype.kind == "f":
        return _folded(array, _with_term, (0.0, 0.0))[0]
    return _folded(array, operator.add, 0)


def dot(a: Any, b: Any, kind: str) -> Any:
    """Of two rows. ``kind`` is that of the products' dtype."""
    require(len(a) == len(b), ValueError, "np.dot is given rows of different lengths")
    whole, real, imag = 0, (0.0, 0.0), (0.0, 0.0)
    for x, y in zip(a, b):
        product = x * y
        if kind in ("f", "c"):
            real = _with_term(real, product.real)
        else:
            whole += product
        if kind == "c":
            imag = _with_term(imag, product.imag)
    return complex(real[0], imag[0]) if kind == "c" else real[0] if kind == "f" else whole


def root(squares: Any) -> Any:
    # The root's slope at 0 is infinite. Choosing the constant there gives a length the slope 0.
    return choose(squares == 0, 0, math.sqrt(squares))


def squared_distance(a: Any, b: Any) -> Any:
    gap = a - b
    return (gap * gap.conjugate()).real


def _variance(array: Any) -> Any:
    """The mean comes first, so that data far from zero keeps its digits."""
    mean = array.mean()
    total = _folded(
        array, lambda state, x: _with_term(state, squared_distance(x, mean)), (0.0, 0.0)
    )
    return total[0] / array.size


def _place_of_best(array: Any, beats: Callable[[Any, Any], Any]) -> int:
    """As in NumPy, the first of equals wins, and so does the first NaN."""

    def of_two(state: tuple[Any, int, int], item: Any) -> tuple[Any, int, int]:
        best, place, count = state
        if beats(item, best) | ((item != item) & (best == best)):
            best, place = item, count
        return best, place, count + 1

    place: int = _folded(array, of_two, (_first(array), 0, 0))[1]
    return place


#: An array's methods.
REDUCTIONS: dict[str, Callable[[Any], Any]] = {
    "sum": _sum,
    "prod": lambda array: _folded(array, operator.mul, 1),
    "mean": lambda array: array.sum() / array.size,
    "var": _variance,
    "std": lambda array: root(_variance(array)),
    "min": lambda array: _folded(array, np.minimum, _first(array)),
    "max": lambda array: _folded(array, np.maximum, _first(array)),
    "any": lambda array: _folded(array, lambda found, item: found | bool(item), False),
    "all": lambda array: _folded(array, lambda holds, item: holds & bool(item), True),
    "argmin": lambda array: _place_of_best(array, operator.lt),
    "argmax": lambda array: _place_of_best(array, operator.gt),
}


def contains(items: Any, wanted: Any) -> bool:
    is_found = False
    for item in items:
        is_found = is_found | (item == wanted)
    return is_found


def total(iterable: Any, start: Any = 0) -> Any:
    for item in iterable:
        start = start + item
    return start


def extreme(items: Any, of_two: Callable[[Any, Any], Any]) -> Any:
    best = None
    for item in items:
        best = item if best is None else of_two(best, item)
    require(best is not None, ValueError, "min or max is given no items")
    return +best  # type: ignore[operator]


def any_of(iterable: Any) -> bool:
    is_found = False
    for item in iterable:
        is_found = is_found | bool(item)
    return is_found


def all_of(iterable: Any) -> bool:
    holds = True
    for item in iterable:
        holds = holds & bool(item)
    return holds
