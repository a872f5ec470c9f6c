"""Calls of other programs: those of the library's rules, and a shader's own within its frame."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numbatex.ir import kinds
from numbatex.ir.kinds import Constant
from numbatex.ir.program import (
    F32,
    F64,
    I32,
    ArrayValue,
    ComplexValue,
    HandleValue,
    Program,
    Step,
    Value,
    kind_of,
    leaves,
)
from numbatex.ir.texel import is_texel
from numbatex.lifting import arrays, numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.numbers import DOUBLE, SINGLE, NumberType
from numbatex.lifting.symbols import (
    Listing,
    Slice,
    Thing,
    Weak,
    Wide,
    is_complex,
    is_real,
    known_integer,
    like,
)
from numbatex.rules.operations import ATTRIBUTES, OPERATORS, Operation


def flattened(thing: Thing) -> Iterator[Thing]:
    if isinstance(thing, tuple | list):
        for item in thing:
            yield from flattened(item)
    else:
        yield from numbers.parts(thing)


def holds_double(thing: Thing) -> bool:
    if isinstance(thing, ArrayValue):
        return thing.kind.dtype in (F64, np.complex128)
    return type(thing) is Value and thing.dtype == F64


def as_symbol(
    p: Builder, thing: Thing, weak: NumberType, wide: NumberType, constant: bool = False
) -> Any:
    """The thing as a rule takes it. Its weak and its wide floats get the types that are given."""
    thing = tuple(thing.items) if isinstance(thing, Listing) else p.present(thing)
    if isinstance(thing, tuple):
        return like(thing, [as_symbol(p, item, weak, wide, constant) for item in thing])
    if is_complex(thing):
        return ComplexValue(*as_symbol(p, numbers.parts(thing), weak, wide))
    if constant and (known := known_integer(thing)) is not None:
        return Constant(known)
    if is_real(thing):
        grade, dtype = own = numbers.type_of(thing)
        is_wide_float = grade is Wide and dtype.kind == "f"
        return numbers.cast(p, thing, weak if grade is Weak else wide if is_wide_float else own)
    if isinstance(thing, ArrayValue):
        return kinds.OTHER_ARRAY if thing.kind.dtype.kind == "V" else thing
    if isinstance(thing, HandleValue | Constant):
        return thing
    if thing is None or isinstance(thing, str):
        return Constant(thing)
    if (named := arrays.as_dtype(thing)) is not None:
        return Constant(named)
    return kinds.SLICE if isinstance(thing, Slice) else kinds.OTHER


def rebuilt(p: Builder, symbol: Any, outputs: list[Value], is_wide: bool) -> Thing:
    """A result of the same form, whose new values are also added to ``outputs``."""
    if isinstance(symbol, tuple):
        return like(symbol, [rebuilt(p, item, outputs, is_wide) for item in symbol])
    if isinstance(symbol, ComplexValue):
        return ComplexValue(*rebuilt(p, (symbol.real, symbol.imag), outputs, False))
    if isinstance(symbol, HandleValue):
        return HandleValue(symbol.description, rebuilt(p, symbol.value, outputs, False))
    if isinstance(symbol, Value):
        grade = numbers.stored_type(symbol.dtype).grade if is_wide else Value
        outputs.append(grade(p, symbol.dtype))
        return outputs[-1]
    return symbol.value if isinstance(symbol, Constant) else None


def called(p: Builder, program: Program, symbols: Sequence[Any], is_wide: bool = False) -> Thing:
    outputs: list[Value] = []
    result = rebuilt(p, program.result, outputs, is_wide)
    inputs = tuple(leaves(tuple(symbols)))
    p.steps.append(Step("call", inputs, tuple(outputs), (program,), p.place))
    return result


def _reads_wide_integers(thing: Thing) -> bool:
    if isinstance(thing, HandleValue):
        return numbers.stored_type(thing.description.dtype).grade is Wide
    return isinstance(thing, Wide)


def _as_layer(p: Builder, thing: Thing) -> Thing:
    """A surface reads only 16 bits of an int32, as in C++. An int64 is kept from wrapping."""
    is_int32 = isinstance(thing, Value) and thing.dtype == I32
    return numbers.cast(p, thing, numbers.INTEGER) if is_int32 else thing


def apply(p: Builder, operation: Operation, arguments: Sequence[Thing]) -> Thing:
    given = list(flattened(arguments))
    is_double = p.options.double or any(map(holds_double, given))
    if operation in OPERATORS.values():
        # Arithmetic with floats makes float64 of a texel's 32 and 64-bit integers.
        channels = [item for texel in filter(is_texel, arguments) for item in texel]
        is_double |= any(
            np.result_type(F32, numbers.type_of(c).dtype) == F64 for c in channels if is_real(c)
        )
    handles = [thing for thing in given if isinstance(thing, HandleValue)]
    stores = any(handle.description.role == "surface" for handle in handles)
    weak, wide = (DOUBLE if is_double else SINGLE), (DOUBLE if is_double or stores else SINGLE)
    arguments = [
        _as_layer(p, argument) if stores and name.startswith(("layer", "face")) else argument
        for name, argument in zip(operation.parameters, arguments)
    ]
    symbols = [
        as_symbol(p, argument, weak, wide, name in operation.constants)
        for name, argument in zip(operation.parameters, arguments)
    ]
    program = operation.trace(tuple(map(kind_of, symbols)))
    is_wide = operation not in ATTRIBUTES.values() and any(
        map(_reads_wide_integers, handles or given)
    )
    return called(p, program, symbols, is_wide)
