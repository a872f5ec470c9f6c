"""The rules for real numbers in a shader. Every device and the simulator get them from here."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numbatex.ir import scalars
from numbatex.ir.program import BOOL, F32, F64, I64, U64, ComplexValue, Value
from numbatex.lifting.builder import Builder
from numbatex.lifting.symbols import (
    Number,
    Thing,
    Weak,
    Wide,
    described,
    is_complex,
    is_integer,
    is_real,
    refuse,
)


class NumberType(NamedTuple):
    grade: type[Value]
    dtype: np.dtype


FLAG, INTEGER, UNSIGNED, SINGLE, DOUBLE = (
    NumberType(Value, dtype) for dtype in (BOOL, I64, U64, F32, F64)
)
WEAK, WIDE = NumberType(Weak, F32), NumberType(Wide, F64)


def type_of(number: Number) -> NumberType:
    if isinstance(number, Value):
        return NumberType(type(number), number.dtype)
    if isinstance(number, bool):
        return FLAG
    if isinstance(number, int):
        return INTEGER if number < 2**63 else UNSIGNED
    return WEAK


def stored_type(dtype: np.dtype) -> NumberType:
    """The type of a number that is read from memory."""
    return NumberType(Wide if dtype.kind in "iu" and dtype.itemsize >= 4 else Value, dtype)


def float_type(p: Builder, numbers: Sequence[Number]) -> NumberType:
    """The type in which arithmetic on these is done, if its result is a float."""
    types = list(map(type_of, numbers))
    if p.options.double or DOUBLE in types:
        return DOUBLE
    if any(grade is Value and dtype.kind == "f" for grade, dtype in types):
        return SINGLE
    return WIDE if any(grade is Wide for grade, _ in types) else WEAK


def integer_type(numbers: Sequence[Number]) -> NumberType:
    types = list(map(type_of, numbers))
    grade = Wide if any(grade is Wide for grade, _ in types) else Value
    return NumberType(grade, U64 if any(dtype == U64 for _, dtype in types) else I64)


def arithmetic_type(p: Builder, numbers: Sequence[Number]) -> NumberType:
    return integer_type(numbers) if all(map(is_integer, numbers)) else float_type(p, numbers)


def common_type(p: Builder, numbers: Sequence[Number]) -> NumberType:
    """The type of a variable that may hold any of these."""
    types = set(map(type_of, numbers))
    if len(types) == 1 and not (p.options.double and WEAK in types):
        return types.pop()
    common = arithmetic_type(p, numbers)
    if common.dtype == U64 and any(isinstance(n, int) and n < 0 for n in numbers):
        refuse(
            "a value is a uint64 on one path, and negative on another, and no type holds both. "
            "Convert the first with np.int64."
        )
    return common


def converted_type(number: Number, dtype: np.dtype) -> NumberType:
    """The type of ``np.int32(number)`` and its like. An integer keeps a float64's wideness."""
    grade, source = type_of(number)
    is_wide = dtype.kind in "iu" and (grade is Wide or source == F64)
    return NumberType(Wide if is_wide else Value, dtype)


def _constant(p: Builder, number: float, target: NumberType) -> Value:
    grade, dtype = target
    if dtype.kind == "b":
        return grade(p, dtype, bool(number))
    if dtype.kind == "f":
        real = float(number) if abs(number) < 2**1023 else math.inf * (1 if number > 0 else -1)
        real = number if isinstance(number, float) else real
        with np.errstate(over="ignore"):
            return grade(p, dtype, real if grade is Weak else dtype.type(real).item())
    if isinstance(number, int) and not -(2**63) <= number < 2**64:
        refuse(f"the integer {number} does not fit in 64 bits. Write it as a float.")
    convert = scalars.NAMES[f"saturated_{dtype}" if isinstance(number, float) else dtype.name]
    return grade(p, dtype, convert(number))  # type: ignore[operator]


def plain(p: Builder, name: str, inputs: Sequence[Value], result: NumberType) -> Value:
    return p.record("plain", list(inputs), result.grade(p, result.dtype), name)


def cast(p: Builder, number: Number, target: NumberType) -> Value:
    """A float is truncated and saturated on its way to an integer, and an integer wraps."""
    if not isinstance(number, Value):
        return _constant(p, number, target)
    if type_of(number) == target:
        return number
    if number.immediate is not None:
        return _constant(p, number.immediate, target)
    if target == FLAG:
        return compare(p, "ne", number, 0)
    return plain(p, "cast", [number], target)


def as_value(p: Builder, number: Number) -> Value:
    return cast(p, number, type_of(number))


def real(p: Builder, thing: Thing, purpose: str) -> Number:
    number: Number = p.present(thing)
    if not is_real(number):
        refuse(f"{purpose} needs a real number, and got {described(number)}.")
    return number


def integer(p: Builder, thing: Thing, purpose: str) -> Value | int:
    number: Value | int = p.present(thing)
    if not is_integer(number):
        refuse(
            f"{purpose} must be an integer, and is {described(number)}. Convert a number with "
            "int(...), or divide with //."
        )
    return number


def parts(number: Thing) -> tuple[Number, ...]:
    """A real number alone, or the two parts of a complex one."""
    return (number.real, number.imag) if is_complex(number) else (number,)


def make_complex(p: Builder, real_part: Number, imaginary_part: Number) -> ComplexValue:
    common = float_type(p, [real_part, imaginary_part])
    return ComplexValue(cast(p, real_part, common), cast(p, imaginary_part, common))


def alike(p: Builder, name: str, numbers: Sequence[Number], common: NumberType) -> Value:
    """An operation whose operands and result all have one type."""
    return plain(p, name, [cast(p, number, common) for number in numbers], common)


def _is_signed(number: Number) -> bool:
    return number.dtype.kind == "i" if isinstance(number, Value) else number < 0


def compare(p: Builder, name: str, a: Number, b: Number) -> Value:
    common = arithmetic_type(p, [a, b])
    holds = plain(p, name, [cast(p, a, common), cast(p, b, common)], FLAG)
    if common.dtype != U64 or not (_is_signed(a) or _is_signed(b)):
        return holds
    # A negative integer is below every unsigned one.
    if_negative = name in (("lt", "le", "ne") if _is_signed(a) else ("gt", "ge", "ne"))
    return choose(p, compare(p, "lt", a if _is_signed(a) else b, 0), if_negative, holds)


def choose(p: Builder, flag: Value, then: Number, otherwise: Number) -> Value:
    common = common_type(p, [then, otherwise])
    return plain(p, "choose", [flag, cast(p, then, common), cast(p, otherwise, common)], common)


def extreme(p: Builder, name: str, a: Number, b: Number) -> Value:
    """``min`` or ``max``, in which a NaN loses."""
    if type_of(a) == type_of(b) == FLAG:
        return alike(p, "and" if name == "min" else "or", [a, b], FLAG)
    common = arithmetic_type(p, [a, b])
    if common.dtype == U64 and (_is_signed(a) or _is_signed(b)):
        # The lesser always fits the signed type, and the greater the unsigned one.
        common = common._replace(dtype=I64 if name == "min" else U64)
        is_first = compare(p, "lt" if name == "min" else "gt", a, b)
        return choose(p, is_first, cast(p, a, common), cast(p, b, common))
    return alike(p, name, [a, b], common)


def bits_as(p: Builder, number: Number, dtype: np.dtype) -> Value:
    value = cast(p, number, NumberType(Value, type_of(number).dtype))
    if value.dtype.itemsize != dtype.itemsize or dtype.kind not in "iuf":
        refuse(f"the bits of a {value.dtype} cannot be viewed as {dtype}: use a type of its size.")
    return plain(p, "bits", [value], NumberType(Value, dtype))
