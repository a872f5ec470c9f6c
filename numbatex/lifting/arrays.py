"""Arrays in a shader. Every subscript makes a view, and one with no axes is an element."""

import math
import operator
from dataclasses import replace

import numpy as np

from numbatex.ir.kinds import Array
from numbatex.ir.program import I64, U8, U64, WHOLE_ARRAY, ArrayValue, ComplexValue, Value
from numbatex.lifting import extents, numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.numbers import FLAG, INTEGER, UNSIGNED, NumberType
from numbatex.lifting.symbols import (
    Length,
    Slice,
    Thing,
    described,
    is_complex,
    is_number,
    known_integer,
    refuse,
)
from numbatex.rules.arrays import part_dtypes


def extent(p: Builder, array: ArrayValue, axis: int) -> Value | int:
    if array.value in p.shapes:
        return p.shapes[array.value][axis]
    (value,) = p.emit("array_extent", [array.value], [I64], axis)
    p.measured[value] = extents.lengths(p, array)[axis]
    return value


def shape(p: Builder, array: ArrayValue) -> tuple[Value | int, ...]:
    return tuple(extent(p, array, axis) for axis in range(array.kind.ndim))


def checked_index(p: Builder, index: Thing, size: Value | int, what: str) -> Value:
    """An index from 0 up, which is inside unless a pass or an option drops the check."""
    given = numbers.integer(p, index, "an index")
    is_unsigned = numbers.type_of(given).dtype == U64
    value = numbers.cast(p, given, UNSIGNED if is_unsigned else INTEGER)
    message = None if p.options.is_own else p.message(f"an index is outside {what}")
    inputs = [value, numbers.cast(p, size, INTEGER)]
    return p.emit("index", inputs, [I64], not is_unsigned, message, False)[0]


def _view(
    p: Builder,
    opcode: str,
    array: ArrayValue,
    lengths: list[Length],
    inputs: list[Value],
    *options: object,
) -> ArrayValue:
    value = p.record(opcode, [array.value, *inputs], Value(p, WHOLE_ARRAY), *options)
    if array.value in p.roots:
        p.roots[value] = p.roots[array.value]
    p.lengths[value] = lengths
    return ArrayValue(replace(array.kind, ndim=len(lengths)), value)


def require_no_mask(index: Thing) -> None:
    if is_number(index) and not is_complex(index) and numbers.type_of(index) == FLAG:
        refuse("an array's index is a boolean, which NumPy takes for a mask. Write int(flag).")


def _take(p: Builder, array: ArrayValue, axis: int, index: Thing, named_axis: int) -> ArrayValue:
    require_no_mask(index)
    inside = checked_index(p, index, extent(p, array, axis), f"axis {named_axis} of an array")
    return take_inside(p, array, inside, axis)


def take_inside(p: Builder, array: ArrayValue, index: Value | int, axis: int = 0) -> ArrayValue:
    """For an index that needs no check."""
    lengths = extents.lengths(p, array)
    del lengths[axis]
    view = _view(p, "array_take", array, lengths, [numbers.cast(p, index, INTEGER)], axis)
    if (known := p.shapes.get(array.value)) is not None:
        p.shapes[view.value] = known[:axis] + known[axis + 1 :]
    return view


def _slice_end(given: int | None, size: int, step: int, default: int) -> int:
    if given is None:
        return default
    lowest = 0 if step > 0 else -1
    return min(max(given + size if given < 0 else given, lowest), size + lowest)


def _slice_range(start: int | None, stop: int | None, step: int, size: int) -> range:
    first, last = (0, size) if step > 0 else (size - 1, -1)
    return range(_slice_end(start, size, step, first), _slice_end(stop, size, step, last), step)


def _sliced(p: Builder, array: ArrayValue, axis: int, chosen: Slice) -> ArrayValue:
    if chosen == Slice(None, None, None):
        return array
    start, stop, step = (
        None if bound is None else numbers.integer(p, bound, "each bound of a slice")
        for bound in (chosen.start, chosen.stop, 1 if chosen.step is None else chosen.step)
    )
    indices = p.call(_slice_range, start, stop, step, extent(p, array, axis))
    given = indices.start, p.call(len, indices), indices.step
    inputs = [numbers.cast(p, number, INTEGER) for number in given]
    lengths = extents.lengths(p, array)
    lengths[axis] = extents.of_slice(p, lengths[axis], Slice(start, stop, step))
    return _view(p, "array_slice", array, lengths, inputs, axis)


def transposed(p: Builder, array: ArrayValue) -> ArrayValue:
    return _view(p, "array_transpose", array, extents.lengths(p, array)[::-1], [])


def part(p: Builder, array: ArrayValue, dtype: np.dtype, offset: int) -> ArrayValue:
    """A view of one part of each complex number, or of one field of each record."""
    lengths = [*extents.lengths(p, array), *map(Length, dtype.shape)]
    view = _view(p, "array_part", array, lengths, [], dtype, offset)
    return ArrayValue(replace(view.kind, dtype=dtype.base), view.value)


def field(p: Builder, array: ArrayValue, name: str) -> ArrayValue:
    fields = dict(array.kind.dtype.fields or {})
    if name not in fields:
        refuse(f"{described(array)} has no field {name!r}.")
    dtype, offset = fields[name][:2]
    is_aligned = not (offset % dtype.alignment or array.kind.dtype.itemsize % dtype.alignment)
    if dtype.base.kind not in "biufc" or not dtype.isnative:
        refuse(f"the field {name!r} holds {dtype}, and a shader reads only native numbers.")
    if not is_aligned:
        refuse(
            f"the field {name!r} is not aligned, as a GPU needs. Make the dtype with align=True."
        )
    return part(p, array, dtype, offset)


def view(p: Builder, array: ArrayValue, index: Thing) -> ArrayValue:
    if isinstance(index, str):
        return field(p, array, index)
    items = list(index) if isinstance(index, tuple) else [index]
    if any(isinstance(item, tuple) for item in items):
        refuse("an index cannot hold a tuple. Unpack it, as in image[(*at, c)].")
    rest = [i for i, item in enumerate(items) if item is Ellipsis]
    if len(items) - len(rest[:1]) > array.kind.ndim:
        refuse(f"{described(array)} is given {len(items) - len(rest[:1])} indices.")
    if rest:
        count = array.kind.ndim - len(items) + 1
        items[rest[0] : rest[0] + 1] = [Slice(None, None, None)] * count
    axis = 0
    for named_axis, item in enumerate(items):
        if isinstance(item, Slice):
            array, axis = _sliced(p, array, axis, item), axis + 1
        else:
            array = _take(p, array, axis, item, named_axis)
    return array


def is_element(array: ArrayValue) -> bool:
    return array.kind.ndim == 0 and array.kind.dtype.kind != "V"


def from_memory(
    p: Builder, cell: ArrayValue, opcode: str, inputs: list[Value], *options: object
) -> Value:
    """A step whose output is what a real element held."""
    (dtype,) = part_dtypes(cell)
    stored = numbers.stored_type(dtype)
    value = p.record(opcode, [cell.value, *inputs], stored.grade(p, dtype), *options)
    return numbers.cast(p, value, FLAG) if cell.kind.dtype.kind == "b" else value


def load(p: Builder, cell: ArrayValue) -> Value | ComplexValue:
    if cell.kind.dtype.kind == "c":
        return ComplexValue(*p.emit("array_load", [cell.value], part_dtypes(cell), ()))
    return from_memory(p, cell, "array_load", [], ())


def require_writable(array: ArrayValue) -> None:
    if not array.kind.writable:
        refuse("a global array is compiled in, and cannot be written. Pass it as an argument.")


def to_memory(p: Builder, cell: ArrayValue, number: Thing) -> list[Value]:
    """The values that an element holds once the number is stored in it."""
    number, dtype = p.present(number), cell.kind.dtype
    require_writable(cell)
    if not is_number(number) or (is_complex(number) and dtype.kind != "c"):
        refuse(f"{described(number)} cannot be stored in an element of an array of {dtype}.")
    if dtype.kind == "b":
        return [numbers.cast(p, numbers.cast(p, number, FLAG), NumberType(Value, U8))]
    given = (*numbers.parts(number), 0)
    return [numbers.cast(p, n, NumberType(Value, d)) for n, d in zip(given, part_dtypes(cell))]


def store(p: Builder, cell: ArrayValue, number: Thing) -> None:
    p.emit("array_store", [cell.value, *to_memory(p, cell, number)], [], ())


def as_dtype(given: Thing) -> np.dtype | None:
    """The dtype that NumPy's class, Numba's type or Python's class names."""
    if isinstance(given, type) and issubclass(given, np.generic | int | float | complex):
        return np.dtype(given)
    is_numbas = type(given).__name__ in ("Integer", "Float", "Complex", "Boolean")
    return np.dtype(given.name) if is_numbas else given if isinstance(given, np.dtype) else None


def named_dtype(given: Thing) -> np.dtype | None:
    """The same for a ``dtype=``, which may be a string too. It must be a type of numbers."""
    try:
        dtype = np.dtype(given) if isinstance(given, str) else as_dtype(given)
    except TypeError:
        return None
    return dtype if dtype is not None and dtype.kind in "biufc" else None


def local(p: Builder, shape: Thing, dtype: Thing, alignment: Thing = None) -> ArrayValue:
    """``cuda.local.array``. A user's starts as zeros, so that the devices agree."""
    given = [known_integer(n) for n in (shape if isinstance(shape, tuple) else (shape,))]
    known = tuple(n for n in given if n is not None and n >= 0)
    if len(known) < len(given):
        refuse(f"cuda.local.array needs a constant shape, and got {described(shape)}.")
    if (element := named_dtype(dtype)) is None:
        refuse(f"cuda.local.array needs a dtype of numbers, and got {described(dtype)}.")
    if math.prod(known) * element.itemsize > 1 << 18:
        refuse(
            f"a local array of shape {known} is over 256 KiB, which a thread's stack may not hold."
        )
    options = known, element, not p.options.is_own
    value = p.record("local_array", [], Value(p, WHOLE_ARRAY), *options)
    p.shapes[value], p.roots[value] = known, value
    return ArrayValue(Array(element, len(known)), value)


def itemsize(p: Builder, array: ArrayValue) -> int:
    dtype, root = array.kind.dtype, p.roots.get(array.value)
    if root is None and p.narrow and dtype == np.float32:
        refuse("this view may hold bfloat16. Take .itemsize from the argument itself.")
    return 2 if root in p.narrow else dtype.itemsize


def size(p: Builder, array: ArrayValue) -> Thing:
    total: Thing = 1
    for count in shape(p, array):
        total = p.call(operator.mul, total, count)
    return total
