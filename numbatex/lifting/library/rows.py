"""The built-in functions and statements that go through every item of something."""

from collections.abc import Callable
from typing import Any

from numbatex.lifting.library.primitives import address, require


def fill(view: Any, value: Any) -> None:
    for i in range(len(view)):
        view[i] = value


def copy(view: Any, source: Any, shares_memory: bool) -> None:
    problem = "an array is assigned to one of another shape"
    require((len(source) == len(view)) | (len(source) == 1), ValueError, problem)
    is_backward = False
    if shares_memory:
        # As in a[1:] = a[:-1], the two may overlap. Starting from the far end keeps the source.
        problem = "a part of an array is assigned to one with other strides. Use a local array"
        require(view.strides[0] == source.strides[0], ValueError, problem)
        is_backward = (address(view) > address(source)) == (view.strides[0] > 0)
    for k in range(len(view)):
        i = len(view) - 1 - k if is_backward else k
        view[i] = source[min(i, len(source) - 1)]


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
