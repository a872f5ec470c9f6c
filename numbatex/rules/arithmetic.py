"""Arithmetic on texels, channel by channel."""

import functools
from collections.abc import Callable
from functools import partial

import numpy as np

from numbatex.ir.kinds import Constant
from numbatex.ir.program import (
    F32,
    F64,
    I64,
    ArrayValue,
    ComplexValue,
    Program,
    Symbol,
    Value,
    leaves,
)
from numbatex.ir.texel import NO_ROW_ARITHMETIC, NO_TUPLE_ARITHMETIC, is_texel, packed
from numbatex.rules import arguments, arrays, surfaces

_ON_INTEGERS = "floor_divide", "remainder", "shift_left", "shift_right", "and", "or", "xor"


def _result_dtype(texels: list[np.dtype], needs_floats: bool) -> np.dtype:
    """A number never widens a float texel, so ``c * 0.5`` stays float32 and fast."""
    floats = [dtype for dtype in texels if dtype.kind == "f"]
    return np.result_type(F32, *(floats or texels)) if floats or needs_floats else I64


def _channels(p: Program, texel: Symbol) -> list[Value]:
    if isinstance(texel, tuple) and isinstance(texel[0], ComplexValue):
        p.refuse("the four values of a complex gather have no arithmetic: use .x, .y, .z and .w.")
    return list(leaves(texel))


def _floor_divide(p: Program, a: Value, b: Value) -> Value:
    """Dividing by 0 gives 0, as it does in NumPy."""
    return p.where(b, "eq", 0, 0, p.compute("floor_quotient", a, p.where(b, "eq", 0, 1, b)))


def _remainder(p: Program, a: Value, b: Value) -> Value:
    return p.where(b, "eq", 0, 0, a - _floor_divide(p, a, b) * b)


def _power(p: Program, base: Value, exponent: Value) -> Value:
    if base.dtype.kind == "f":
        is_square = p.all_hold([(exponent, "eq", 2)])
        general = partial(p.emit, "power", [base, exponent], [base.dtype])
        return p.branch(is_square, lambda: [base * base], general)[0]
    # Past 63, only the powers of 0, 1 and -1 fit, and only the exponent's parity matters to them.
    bits = p.where(exponent, "below", 64, exponent, p.compute("and", exponent, 1) + 62)
    result, square = p.constant(1, I64), base
    for bit in range(6):
        result = p.where(p.compute("and", bits, 1 << bit), "ne", 0, result * square, result)
        square = square * square
    is_fraction = p.all_hold([(exponent, "lt", 0), (p.compute("abs", base), "ne", 1)])
    return p.where(is_fraction, "ne", 0, 0, result)


_COMPOSED: dict[str, Callable[[Program, Value, Value], Value]] = {
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "power": _power,
}


def binary(opcode: str, p: Program, left: Symbol, right: Symbol) -> Symbol:
    texels = [_channels(p, side) for side in (left, right) if is_texel(side)]
    if not texels:
        p.refuse(NO_TUPLE_ARITHMETIC)
    if isinstance(left, ArrayValue) or isinstance(right, ArrayValue):
        p.refuse(NO_ROW_ARITHMETIC)
    count = len(texels[0])
    fix = "Use a number, or a texel with as many channels."
    sides = [
        [side] * count
        if isinstance(side, Value)
        else arguments.numbers(p, "the other operand", side, count, fix)
        for side in (left, right)
    ]
    needs_floats = opcode == "div" or any(v.dtype.kind == "f" for side in sides for v in side)
    if needs_floats and opcode in _ON_INTEGERS:
        p.refuse("it takes integers, and got floats. Apply it to each channel, such as t.x.")
    dtype = _result_dtype([v.dtype for texel in texels for v in texel], needs_floats)
    apply = partial(_COMPOSED[opcode], p) if opcode in _COMPOSED else partial(p.compute, opcode)
    return packed([apply(a.to(dtype), b.to(dtype)) for a, b in zip(*sides)])


def extreme(opcode: str, p: Program, **operands: Symbol) -> Symbol:
    """``min`` or ``max``. Their order does not matter, so a texel can go first."""
    if len(operands) == 1:  # Of one texel, it is that of the channels.
        channels = _channels(p, *operands.values())
        wide = leaves(unary("", p, *operands.values()))
        return functools.reduce(partial(p.compute, opcode), wide).to(channels[0].dtype)
    ordered = sorted(operands.values(), key=is_texel, reverse=True)
    return functools.reduce(partial(binary, opcode, p), ordered)


def unary(opcode: str, p: Program, texel: Symbol) -> Symbol:
    """With no opcode, the channels are only widened."""
    dtype = _result_dtype([channel.dtype for channel in _channels(p, texel)], False)
    wide = (channel.to(dtype) for channel in _channels(p, texel))
    if opcode == "invert":
        if dtype != I64:
            p.refuse("it takes integers, and got floats.")
        return packed([-1 - channel for channel in wide])
    return packed([p.compute(opcode, channel) if opcode else channel for channel in wide])


def total(p: Program, items: Symbol, start: "Symbol | None" = None) -> Symbol:
    """``sum`` of a texel's channels, which has the type that Numba gives it, or of texels."""
    assert isinstance(items, tuple)
    if is_texel(items):
        terms = _channels(p, items)
        terms[:0] = [] if start is None else [arguments.number(p, "start", start)]
        dtype = F64 if any(term.dtype.kind == "f" for term in terms) else I64
        return functools.reduce(Value.__add__, (term.to(dtype) for term in terms))
    first = unary("", p, items[0]) if start is None else binary("add", p, start, items[0])
    return functools.reduce(partial(binary, "add", p), items[1:], first)


def as_tuple(p: Program, texel: tuple[Symbol, ...]) -> Symbol:
    return tuple(texel)


def store_row(p: Program, array: Symbol, index: Symbol, texel: Symbol) -> None:
    """``array[index] = texel``, for a compiler that lacks it."""
    items, channels = index if isinstance(index, tuple) else (index,), _channels(p, texel)
    if not isinstance(array, ArrayValue) or len(items) + 1 != array.kind.ndim:
        p.refuse("a texel fills one row of an array: give an integer for each other axis.")
    given = (arguments.integer(p, "each subscript", item).to(I64) for item in items)
    place = [p.where(i, "lt", 0, i + arrays.extent(p, array, k), i) for k, i in enumerate(given)]
    surfaces.require_row_length(p, arrays.extent(p, array, len(place)), len(channels))
    for c, channel in enumerate(channels):
        parts = [channel, p.constant(0, F32)][: len(arrays.part_dtypes(array))]
        arrays.store(p, array, [*place, p.constant(c, I64)], parts)


def cast(dtype: np.dtype, p: Program, texel: Symbol) -> Symbol:
    return packed([channel.to(dtype) for channel in _channels(p, texel)])


def make(p: Program, **channels: Symbol) -> Symbol:
    names = list(channels)
    while len(names) > 2 and channels[names[-1]] == Constant(None):
        names.pop()
    return packed([arguments.coordinate(p, name, channels[name]) for name in names])
