"""Vectors among the arguments and the results of fetches and of ``nt.interp``'s functions."""

from collections.abc import Sequence
from itertools import pairwise
from types import FunctionType

from numbatex.compilers.frontend import bound
from numbatex.device.vectors import VECTOR_PARAMETERS, channel_axis_of, with_separate_coordinates
from numbatex.ir.kinds import Channels, Constant
from numbatex.ir.program import ArrayValue, Value
from numbatex.lifting import arrays, extents, intrinsics
from numbatex.lifting.builder import Builder
from numbatex.lifting.small import grids
from numbatex.lifting.small.making import constant
from numbatex.lifting.symbols import SmallArray, Thing, described, refuse
from numbatex.rules.operations import FUNCTIONS


def _coordinates(p: Builder, thing: Thing) -> Sequence[Thing] | None:
    if not grids.is_array_like(thing := p.present(thing)):
        return None
    items = thing if isinstance(thing, tuple) else grids.as_small(p, thing, "the position")
    items = grids.as_tuple(p, items, "the position")
    origins = [p.from_at.get(item, ()) if isinstance(item, Value) else () for item in items]
    indices = [min(origin) for origin in origins if len(origin) == 1]
    if len(indices) > 1 and all(a < b for a, b in pairwise(indices)):
        refuse(
            "these coordinates come from `at`, which is in NumPy order, and a position has x "
            "first, so the picture would be transposed. Use np.array(at[::-1]) + 0.5. If that "
            "order is meant, pass each coordinate by itself."
        )
    return tuple(items)


def _channels(p: Builder, name: str, array: Thing, channel_axis: Thing) -> Channels:
    """The shader is compiled for the count of channels."""
    ndim = array.kind.ndim if isinstance(array, ArrayValue) else None
    axis = channel_axis_of(name, constant(p, channel_axis, "channel_axis"), ndim)
    count = extents.constant(p, arrays.extent(p, array, axis))
    if count is None:
        refuse(
            f"{name}: the count of channels in {described(array)} is known only as the shader "
            "runs. Slice that axis as a[2:5] or a[i : i + 3]."
        )
    return Channels(axis, count)


def _as_vectors(p: Builder, result: Thing) -> Thing:
    if result is None:
        return None
    if isinstance(result[0], tuple):  # It is a value with its slopes.
        return tuple(_as_vectors(p, part) for part in result)
    return grids.as_small(p, result, "")


def call(
    p: Builder, function: FunctionType, given: Sequence[Thing], keywords: dict[str, Thing]
) -> Thing:
    """A call of one of the library's own functions."""
    given, keywords = with_separate_coordinates(
        function, given, keywords, lambda thing: _coordinates(p, thing)
    )
    operation = FUNCTIONS[function]
    ordered = bound(function, given, keywords, Constant)
    if operation.is_variadic:
        last, name = len(operation.parameters) - 1, operation.parameters[-1]
        ordered[last:] = [tuple(grids.as_tuple(p, thing, name) for thing in ordered[last:])]
    arguments = dict(zip(operation.parameters, ordered))
    for name, thing in arguments.items():
        if isinstance(thing, SmallArray) or name in VECTOR_PARAMETERS:
            arguments[name] = grids.as_tuple(p, thing, name)
    if keywords.get("channel_axis") is None:
        return intrinsics.apply(p, operation, list(arguments.values()))
    array = p.present(arguments[operation.parameters[0]])
    channels = _channels(p, operation.name, array, keywords["channel_axis"])
    arguments["channel_axis"] = Constant(channels)
    return _as_vectors(p, intrinsics.apply(p, operation, list(arguments.values())))
