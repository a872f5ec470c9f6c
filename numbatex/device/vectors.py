"""Vectors in calls of the library's functions: what the lifter shares with plain Python."""

import inspect
import operator
import threading
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, cast

import numpy as np

from numbatex.device import integers
from numbatex.errors import KernelMisuseError
from numbatex.ir.kinds import Channels, Constant
from numbatex.rules.arguments import AXES
from numbatex.rules.operations import Function

Keywords = dict[str, Any]
#: Beside the position, a vector may stand for the tuple that one of these takes.
VECTOR_PARAMETERS = "dPdx", "dPdy", "value", "border_color"


def has_vectors() -> bool:
    """Plain Python has them, except in a simulated kernel, which must fail as a real one does."""
    return integers.state.in_shader or not hasattr(threading.current_thread(), "threadIdx")


def is_vector(thing: Any) -> bool:
    return bool(getattr(thing, "ndim", 0)) and hasattr(thing, "__array__")


@cache
def _axes(function: Callable[..., Any]) -> tuple[int, range]:
    """The place of ``x`` among the parameters, and how many coordinates there may be."""
    parameters = inspect.signature(function).parameters
    axes = [parameters[name] for name in AXES if name in parameters]
    if not axes or "w" in parameters:  # Those of nt.texel are channels.
        return len(parameters), range(0)
    least = sum(axis.default is axis.empty for axis in axes)
    return list(parameters).index("x"), range(least, len(axes) + 1)


def with_separate_coordinates(
    function: Callable[..., Any],
    given: Sequence[Any],
    keywords: Keywords,
    items_of: Callable[[Any], Sequence[Any] | None],
) -> tuple[Sequence[Any], Keywords]:
    """``items_of`` gives the numbers of a vector, and None for anything else."""
    place, counts = _axes(function)
    is_positional = place < len(given)
    items = items_of(given[place] if is_positional else keywords.get("x")) if counts else None
    if items is None:
        return given, keywords
    if len(items) not in counts:
        wanted = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
        raise KernelMisuseError(
            f"{function.__name__}: the position has the shape ({len(items)},), and must have "
            f"{wanted} coordinates, with x first."
        )
    if is_positional:
        return (*given[:place], *items, *given[place + 1 :]), keywords
    if repeated := keywords.keys() & AXES[1 : len(items)]:
        raise KernelMisuseError(f"{function.__name__}: the position already has {min(repeated)}.")
    return given, keywords | dict(zip(AXES, items))


def channel_axis_of(name: str, axis: int, ndim: int | None) -> int:
    """From 0 up. ``ndim`` is None for anything but a plain array."""
    if ndim is None:
        raise KernelMisuseError(
            f"{name}: channel_axis= is for plain arrays. A texture gives all its channels already."
        )
    if not -ndim <= axis < ndim:
        raise KernelMisuseError(f"{name}: channel_axis={axis} is outside an array of {ndim} axes.")
    return axis % ndim


def _items(thing: Any) -> Sequence[Any] | None:
    return tuple(thing) if isinstance(thing, tuple | list) or is_vector(thing) else None


def _with_vectors(function: Callable[..., Any], given: Sequence[Any], keywords: Keywords) -> Any:
    given, keywords = with_separate_coordinates(function, given, keywords, _items)
    arguments = dict(zip(function.__code__.co_varnames, given))
    if len(given) > function.__code__.co_argcount or arguments.keys() & keywords:
        return function(*given, **keywords)  # Python has the words for this mistake.
    arguments |= keywords
    for name in VECTOR_PARAMETERS:
        if is_vector(arguments.get(name)):
            arguments[name] = tuple(arguments[name])
    if (axis := keywords.get("channel_axis")) is None:
        return function(**arguments)
    array: Any = arguments.get(function.__code__.co_varnames[0])
    ndim = array.ndim if is_vector(array) else None
    axis = channel_axis_of(function.__name__, operator.index(axis), ndim)
    channels = Constant(Channels(axis, array.shape[axis]))
    result = function(**arguments | {"channel_axis": channels})
    if result is None:
        return None
    return tuple(map(np.array, result)) if isinstance(result[0], tuple) else np.array(result)


def takes_vectors(function: Function) -> Function:
    """Let Python itself call it as a shader may, with vectors and with ``channel_axis=``."""

    @wraps(function)
    def call(*given: Any, **keywords: Any) -> Any:
        if has_vectors():
            return _with_vectors(function, given, keywords)
        return function(*given, **keywords)

    return cast(Function, call)
