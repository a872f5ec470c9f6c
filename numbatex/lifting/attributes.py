"""``thing.name``, and assignment to it."""

from functools import partial

import numpy as np

from numbatex.ir.program import I64, ArrayValue, ComplexValue, HandleValue, Value
from numbatex.lifting import (
    arrays,
    captured,
    cuda_names,
    intrinsics,
    numbers,
    sequences,
    subscripts,
)
from numbatex.lifting.builder import Builder
from numbatex.lifting.library import complex_numbers, rows
from numbatex.lifting.sequences import Range
from numbatex.lifting.small import table
from numbatex.lifting.symbols import (
    Builtin,
    Closure,
    Compound,
    Listing,
    Member,
    Slice,
    SmallArray,
    Thing,
    described,
    is_integer,
    is_number,
    refuse,
)
from numbatex.rules.operations import ATTRIBUTES
from numbatex.spec.formats import part_dtype


def _reduction(array: ArrayValue, name: str, p: Builder, *given: Thing, **keywords: Thing) -> Thing:
    """That of a whole view is a loop, so it serves any size."""
    if (given or keywords) and name not in table.METHODS:
        refuse(f"in a shader, .{name}() takes no arguments. Call it on each row.")
    function = table.METHODS[name] if given or keywords else rows.REDUCTIONS[name]
    return p.call(function, array, *given, **keywords)


def _of_array(p: Builder, array: ArrayValue, name: str) -> Thing:
    dtype, axes = array.kind.dtype, range(array.kind.ndim)
    # As in NumPy, an array's own attributes come before its fields.
    if name in (dtype.names or ()) and not (axes and hasattr(np.ndarray, name)):
        return subscripts.element_or_view(p, arrays.field(p, array, name))
    if name in rows.REDUCTIONS:
        return Builtin(partial(_reduction, array, name))
    if name in table.METHODS:
        return table.method(array, name)
    match name:
        case "shape":
            return arrays.shape(p, array)
        case "size":
            return arrays.size(p, array)
        case "strides":
            return tuple(p.emit("array_stride", [array.value], [I64], axis)[0] for axis in axes)
        case "T":
            return arrays.transposed(p, array)
        case "real" | "imag" if dtype.kind == "c":
            return arrays.part(
                p, array, part_dtype(dtype), 0 if name == "real" else dtype.itemsize // 2
            )
        case "real":
            return array
        case "ndim":
            return array.kind.ndim
        case "dtype":
            return dtype
        case "itemsize":
            return arrays.itemsize(p, array)
    refuse(f"a shader cannot use an array's .{name}. Loop over its elements instead.")


def _view(number: Thing, p: Builder, dtype: Thing) -> Value:
    if (named := arrays.as_dtype(dtype)) is None:
        refuse(f".view needs a dtype, and got {described(dtype)}.")
    return numbers.bits_as(p, numbers.real(p, number, ".view"), named)


def _of_number(p: Builder, number: Thing, name: str) -> Thing:
    if name in ("real", "imag"):
        return (*numbers.parts(number), 0)[name == "imag"]
    if name == "conjugate":
        return Builtin(lambda p: p.call(complex_numbers.conjugate, number))
    if name == "item":
        return Builtin(lambda p: number)
    if name == "value" and is_integer(number):  # It may be a member of an IntEnum.
        return p.call(int, number)
    if name == "view":
        return Builtin(partial(_view, number))
    if name == "dtype" and isinstance(number, Value | ComplexValue):
        return number.dtype
    refuse(f"{described(number)} has no attribute {name}.")


def _grow(listing: Listing, name: str, p: Builder, more: Thing) -> None:
    if p.steps is not listing.home:
        refuse(
            "a shader cannot build a list in a loop or a branch. Use a comprehension over a tuple, "
            "as in [f(i) for i in (0, 1, 2)], or cuda.local.array."
        )
    listing.items.extend(sequences.unpacked(p, more) if name == "extend" else [more])


def get(p: Builder, thing: Thing, name: str) -> Thing:
    thing = p.present(thing)
    if isinstance(thing, ArrayValue):
        return _of_array(p, thing, name)
    if isinstance(thing, SmallArray):
        return table.attribute(p, thing, name)
    if is_number(thing):
        return _of_number(p, thing, name)
    if isinstance(thing, Member) and name == "value":
        values = captured.adopted(p, tuple(member.value for member in thing.kind))
        return subscripts.get(p, values, thing.position)
    if isinstance(thing, HandleValue) and name in ATTRIBUTES:
        return intrinsics.apply(p, ATTRIBUTES[name], [thing])
    if isinstance(thing, Listing) and name in ("append", "extend"):
        return Builtin(partial(_grow, thing, name))
    if name in getattr(thing, "_fields", ()) and isinstance(thing, tuple):
        return getattr(thing, name)
    if isinstance(thing, Range | Slice) and name in ("start", "stop", "step"):
        return getattr(thing, name)
    if (path := cuda_names.path_of(thing)) is not None:
        return cuda_names.member(p, path, name)
    is_ours = isinstance(thing, tuple | HandleValue | Compound | Closure | Listing | Builtin)
    if is_ours or not hasattr(thing, name):
        refuse(f"{described(thing)} has no attribute {name} in a shader.")
    value = p.references.attribute(thing, name)
    # These two give NumPy's scalars, which as constants of a library should not widen a float32.
    is_limit = isinstance(thing, np.finfo | np.iinfo) and isinstance(value, np.number)
    return value.item() if is_limit else captured.adopted(p, value)


def assign(p: Builder, thing: Thing, name: str, value: Thing) -> None:
    if not isinstance(thing, ArrayValue) or name not in (thing.kind.dtype.names or ()):
        refuse(f"a shader cannot assign to .{name} of {described(thing)}. Make a new one instead.")
    subscripts.store(p, arrays.field(p, thing, name), value)
