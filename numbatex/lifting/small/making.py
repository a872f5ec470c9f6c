"""The functions that make a small array, or rearrange one."""

from collections.abc import Callable
from functools import partial

import numpy as np

from numbatex.lifting import arrays, extents, numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.small import grids
from numbatex.lifting.small.grids import Grid, array_of, grid_from, grid_of
from numbatex.lifting.symbols import Listing, SmallArray, Thing, described, refuse
from numbatex.spec.geometry import Shape


def constant(p: Builder, number: Thing, purpose: str) -> int:
    if (known := extents.constant(p, p.present(number))) is None:
        refuse(f"{purpose} must be a constant integer, and is {described(number)}.")
    return known


def _constants(p: Builder, given: Thing, purpose: str) -> Shape:
    items = given.items if isinstance(given, Listing) else given
    items = items if isinstance(items, tuple | list) else [items]
    return tuple(constant(p, item, purpose) for item in items)


def _shape(p: Builder, given: Thing) -> Shape:
    shape = _constants(p, given, "each extent of a small array")
    if min(shape, default=0) < 0:
        refuse(f"the shape {shape} has a negative extent.")
    grids.require_small(shape, "this array")
    return shape


def _conversion(dtype: Thing) -> Thing:
    """Python's own ``float`` gives what it gives for one number, which follows a shader's rules."""
    if any(dtype is kind for kind in (bool, int, float, complex)):
        return dtype
    if (named := arrays.named_dtype(dtype)) is None:
        refuse(f"dtype must be a type of numbers, such as np.float32, and is {described(dtype)}.")
    return named.type


def array(p: Builder, object: Thing, dtype: Thing = None) -> Thing:
    if dtype is None:
        return array_of(p, grid_of(p, object, "np.array"))
    return grids.elementwise(p, partial(p.call, _conversion(dtype)), "np.array", object)


def _typed(p: Builder, grid: Grid, dtype: Thing) -> Thing:
    made = array_of(p, grid)
    return made if dtype is None else array(p, made, dtype)


def full(p: Builder, shape: Thing, fill_value: Thing, dtype: Thing = None) -> Thing:
    problem = "np.full got a value of shape {}, which does not broadcast to {}."
    grid = grids.spread_over(grid_of(p, fill_value, "np.full"), _shape(p, shape), problem)
    return _typed(p, grid, dtype)


def filled(number: float, p: Builder, shape: Thing, dtype: Thing = None) -> Thing:
    return full(p, shape, number, dtype)


def eye(p: Builder, N: Thing, M: Thing = None, k: Thing = 0, dtype: Thing = None) -> Thing:
    rows, columns = _shape(p, (N, N if M is None else M))
    return _typed(p, np.eye(rows, columns, constant(p, k, "k")).astype(object), dtype)


def joined(name: str, p: Builder, arrays: Thing, axis: Thing = 0) -> Thing:
    """``np.concatenate``, ``np.stack``, or ``np.append`` of a pair."""
    parts = [grid_of(p, part, f"np.{name}") for part in p.call(tuple, arrays)]
    along = None if axis is None else constant(p, axis, "axis")
    try:
        grid = getattr(np, "concatenate" if name == "append" else name)(parts, along)
    except (TypeError, ValueError):
        shapes = " and ".join(str(part.shape) for part in parts)
        refuse(f"np.{name} cannot join the shapes {shapes} along the axis {along}.")
    return array_of(p, grid)


def append(p: Builder, arr: Thing, values: Thing, axis: Thing = None) -> Thing:
    return joined("append", p, (arr, values), axis)


def _rearranged(p: Builder, small: SmallArray, change: Callable[[Grid], Grid]) -> Thing:
    """NumPy gives a view, so the result has the same identity."""
    return array_of(p, change(grid_of(p, small, "")), small.identity)


def transposed(p: Builder, small: SmallArray) -> Thing:
    return _rearranged(p, small, np.transpose)


def flip(p: Builder, m: Thing, axis: Thing = None) -> Thing:
    if not grids.is_array_like(m := p.present(m)):
        refuse(f"np.flip takes an array or a tuple, and got {described(m)}.")
    small = grids.as_small(p, m, "np.flip")
    axes = None if axis is None else _constants(p, axis, "axis")
    try:
        np.flip(np.empty(small.shape), axes)
    except ValueError:
        refuse(f"axis={described(axis)} does not suit an array of shape {small.shape}.")
    return _rearranged(p, small, partial(np.flip, axis=axes))


def part(p: Builder, small: SmallArray, name: str) -> Thing:
    """``.real`` or ``.imag``."""
    items = [(*numbers.parts(item), 0)[name == "imag"] for item in small.items]
    return _rearranged(p, small, lambda grid: grid_from(items, grid.shape))


def reshape(p: Builder, thing: Thing, *shape: Thing) -> Thing:
    small = grids.as_small(p, thing, ".reshape")
    wanted = _constants(p, shape[0] if len(shape) == 1 else shape, "each extent of a small array")
    try:
        wanted = np.empty(small.shape).reshape(wanted).shape
    except ValueError:
        refuse(f"an array of shape {small.shape} cannot be given the shape {wanted}.")
    return _rearranged(p, small, lambda grid: grid.reshape(wanted))
