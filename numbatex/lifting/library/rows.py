"""The built-in functions and statements that go through every item of something."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numbatex.lifting.library.primitives import address, require


def fill(view: Any, value: Any) -> None:
    for i in range(len(view)):
        view[i] = value


def _reach(view: Any) -> tuple[int, int]:
    """The first address that a view covers, and the one past its last."""
    start = end = address(view)
    for extent, stride in zip(view.shape, view.strides):
        start, end = start + min((extent - 1) * stride, 0), end + max((extent - 1) * stride, 0)
    return start, end + view.itemsize


def copy(view: Any, source: Any, may_overlap: bool) -> None:
    problem = "an array is assigned to one of another shape"
    require((len(source) == len(view)) | (len(source) == 1), ValueError, problem)
    is_backward = False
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


def _folded(array: Any, of_two: Callable[[Any, Any], Any], start: Any) -> Any:
    for item in array:
        start = of_two(start, item) if array.ndim == 1 else _folded(item, of_two, start)
    return start


def _first(array: Any) -> Any:
    return array[0] if array.ndim == 1 else _first(array[0])


#: An array's methods.
REDUCTIONS: dict[str, Callable[[Any], Any]] = {
    "sum": lambda array: _folded(array, operator.add, 0),
    "prod": lambda array: _folded(array, operator.mul, 1),
    "mean": lambda array: array.sum() / array.size,
    "min": lambda array: _folded(array, np.minimum, _first(array)),
    "max": lambda array: _folded(array, np.maximum, _first(array)),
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
