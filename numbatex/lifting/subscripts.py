"""``thing[index]``, and assignment to it."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from numbatex.ir.program import ArrayValue, HandleValue
from numbatex.ir.texel import is_texel, row_mismatch
from numbatex.lifting import arrays, atomics, intrinsics, merging, numbers, operators, sequences
from numbatex.lifting.builder import Builder
from numbatex.lifting.library import rows
from numbatex.lifting.small import grids, indexing
from numbatex.lifting.symbols import (
    Builtin,
    Listing,
    Slice,
    SmallArray,
    Thing,
    described,
    is_annotation,
    is_number,
    known_integer,
    refuse,
)
from numbatex.rules.operations import OPERATORS

_ALL = Slice(None, None, None)


@dataclass(frozen=True)
class Update:
    """The right side of ``a[i] += operand``, which is computed only once the target is known."""

    function: Callable[..., Thing]
    old: Thing
    operand: Thing


def _of_tuple(p: Builder, items: tuple[Thing, ...], index: Thing) -> Thing:
    if isinstance(index, Slice):
        bounds = index.start, index.stop, index.step
        known = [known_integer(bound) for bound in bounds]
        if known.count(None) != sum(bound is None for bound in bounds) or known[2] == 0:
            refuse("a tuple can be sliced only by constants, as its length must be known.")
        return items[slice(*known)]
    position = known_integer(numbers.integer(p, index, "a tuple's index"))
    if position is None and items:
        inside = arrays.checked_index(p, index, len(items), f"a tuple of {len(items)} items")
        return merging.picked(p, inside, items)
    if position is None or not -len(items) <= position < len(items):
        p.fail(IndexError, f"the index {described(index)} is outside a tuple of {len(items)} items")
    return items[position]


def element_or_view(p: Builder, view: ArrayValue) -> Thing:
    return arrays.load(p, view) if arrays.is_element(view) else view


def get(p: Builder, thing: Thing, index: Thing) -> Thing:
    thing, index = p.present(thing), p.present(index)
    if isinstance(thing, tuple | Listing):
        return _of_tuple(p, tuple(sequences.iterable(p, thing)), index)
    if isinstance(thing, SmallArray):
        return indexing.part(p, grids.grid_of(p, thing, ""), index, thing.identity)
    if isinstance(thing, HandleValue):
        return intrinsics.apply(p, OPERATORS[operator.getitem], [thing, index])
    if is_annotation(thing) or (is_number(thing) and isinstance(index, tuple) and not index):
        return thing
    if not isinstance(thing, ArrayValue):
        refuse(f"{described(thing)} has no subscript.")
    items = index if isinstance(index, tuple) else (index,)
    if any(item is None for item in items):  # Only a small array can gain an axis.
        view = arrays.view(p, thing, tuple(item for item in items if item is not None))
        kept = tuple(x if x in (None, ...) else _ALL for x in items if not is_number(x))
        grid = grids.grid_of(p, view, "a subscript")
        return indexing.part(p, grid, kept, grids.identity_of_memory(p, view))
    return element_or_view(p, arrays.view(p, thing, index))


def _require_length(p: Builder, row: ArrayValue, count: int) -> None:
    fits = p.call(operator.eq, arrays.extent(p, row, 0), count)
    p.require(fits, ValueError, row_mismatch(count, "another number of").removesuffix("."))


def _suits_a_loop(p: Builder, view: ArrayValue, operand: Thing) -> bool:
    """A loop reads the operand as it goes, so that must not be a part of the same array."""
    if not isinstance(operand, ArrayValue):
        return is_number(operand) or (
            isinstance(operand, SmallArray) and len(operand.shape) < view.kind.ndim
        )
    roots = {p.roots.get(array.value) for array in (view, operand)} - {None}
    return len(roots) == 2 and 0 < operand.kind.ndim <= view.kind.ndim


def _update_each(p: Builder, view: ArrayValue, update: Update) -> None:
    """``points[i] += p``, in which each element is an update of its own."""
    if update.function is operator.matmul:
        refuse("@= cannot be atomic. If no two elements share the view, write a[i] = a[i] @ m.")

    def of_element(cell: ArrayValue, operand: Thing) -> None:
        store(p, cell, Update(update.function, arrays.load(p, cell), operand))

    def of_item(p: Builder, whole: ArrayValue, index: Thing, operand: Thing) -> None:
        item = arrays.take_inside(p, whole, index)
        store(p, item, Update(update.function, element_or_view(p, item), operand))

    operand = p.present(update.operand)
    if grids.is_large(p, view) and _suits_a_loop(p, view, operand):
        is_row = isinstance(operand, ArrayValue) and operand.kind.ndim == view.kind.ndim
        p.call(rows.each, view, Builtin(of_item), operand, is_row)
    else:
        indexing.store(p, view, operand, of_element)


def store(p: Builder, view: ArrayValue, value: Thing) -> None:
    """Assign to the whole of a view."""
    if isinstance(value, Update):
        if arrays.is_element(view):
            return atomics.update(p, view, value.function, value.old, p.present(value.operand))
        return _update_each(p, view, value)
    value = tuple(value.items) if isinstance(value, Listing) else p.present(value)
    if arrays.is_element(view):
        is_cell = isinstance(value, ArrayValue) and arrays.is_element(value)
        arrays.store(p, view, arrays.load(p, value) if is_cell else value)
    elif view.kind.ndim == 0:
        if not isinstance(value, ArrayValue) or value.kind.dtype != view.kind.dtype:
            refuse(f"{described(value)} cannot be stored in a record. Assign to each field.")
        for name in view.kind.dtype.names or ():
            store(p, arrays.field(p, view, name), arrays.field(p, value, name))
    elif is_texel(value) and view.kind.ndim > 1:
        refuse("a texel fills one row of an array: give an integer for each other axis.")
    elif isinstance(value, tuple):
        _require_length(p, view, len(value))
        for position, item in enumerate(value):
            store(p, arrays.view(p, view, position), item)
    elif isinstance(value, ArrayValue) and value.kind.ndim == view.kind.ndim:
        roots = {p.roots.get(array.value) for array in (view, value)}
        p.call(rows.copy, view, value, len(roots) == 1 or None in roots)
    elif isinstance(value, SmallArray) and len(value.shape) >= view.kind.ndim:
        indexing.store(p, view, value, partial(arrays.store, p))
    elif (
        is_number(value)
        or isinstance(value, SmallArray)
        or (isinstance(value, ArrayValue) and value.kind.ndim < view.kind.ndim)
    ):
        p.call(rows.fill, view, value)
    else:
        refuse(f"{described(value)} cannot be stored in {described(view)}.")
    return None


def assign(p: Builder, thing: Thing, index: Thing, value: Thing) -> None:
    thing, index = p.present(thing), p.present(index)
    if isinstance(thing, ArrayValue):
        return store(p, arrays.view(p, thing, index), value)
    if isinstance(thing, SmallArray):
        refuse(
            f"a shader cannot assign to an element of {described(thing)}. Make a new one with "
            "np.array or np.where, or use cuda.local.array."
        )
    if not isinstance(thing, HandleValue):
        refuse(f"a shader cannot assign to an item of {described(thing)}. Use cuda.local.array.")
    if isinstance(value, Update):
        atomics.require_own_texel(p, thing)
        value = operators.apply(p, value.function, value.old, value.operand)
    if isinstance(value := p.present(value), SmallArray):
        value = grids.as_tuple(p, value, "a surface's texel")
        value = value[0] if len(value) == 1 else value
    if isinstance(value, ArrayValue) and value.kind.ndim == 1:
        count = thing.description.attributes["channels"]
        _require_length(p, value, count)
        channels = tuple(get(p, value, channel) for channel in range(count))
        value = channels if count > 1 else channels[0]
    intrinsics.apply(p, OPERATORS[operator.setitem], [thing, index, value])
    return None
