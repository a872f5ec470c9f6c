"""The model's smallest steps. Each has a Python body, and a few instructions for compiled code.

Numba's own forms of these are slower to compile, and several call the C library.
"""

import ctypes
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from numbatex.internals.numba import Function

from .state import STATE, WORK, State, Work

Number = TypeVar("Number", int, float)
_WORD, _DOUBLE, _EXPONENT = ir.IntType(64), ir.DoubleType(), 0x7FF << 52


def _compiled_as(result: Any, lower: Callable[..., Any]) -> Callable[[Function], Function]:
    """``lower`` takes a builder and the values. With no ``result``, they share the widest type."""

    def register(function: Function) -> Function:
        def signature(*given: Any) -> Any:
            if result is not None:
                return result(*map(types.unliteral, given))
            widest = types.float64 if types.float64 in given else types.int64
            return widest(*[widest] * len(given))

        typers = [lambda: signature(), lambda a: signature(a), lambda a, b: signature(a, b)]
        typer = typers[function.__code__.co_argcount]
        type_callable(function)(lambda context: typer)
        lower_builtin(function, types.VarArg(types.Any))(
            lambda context, builder, signature, values: lower(builder, *values)
        )
        return function

    return register


def _record_pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.ArrayType(ir.IntType(8), STATE.itemsize).as_pointer())


@_compiled_as(numba.from_dtype(STATE), _record_pointer)
def state_at(address: int) -> State:
    memory = (ctypes.c_char * STATE.itemsize).from_address(int(address))
    return np.frombuffer(memoryview(memory), STATE).view(np.recarray)[0]


def _on_stack(builder: Any) -> Any:
    space = builder.alloca(ir.ArrayType(ir.IntType(8), WORK.itemsize))
    space.align = 8
    return space


@_compiled_as(numba.from_dtype(WORK), _on_stack)
def new_work() -> Work:
    return np.zeros(1, WORK).view(np.recarray)[0]


def _loader(size: int) -> Callable[[State, int], int]:
    def lower(builder: Any, unit: Any, offset: Any) -> Any:
        field = builder.add(builder.ptrtoint(unit, _WORD), _WORD(STATE.fields["address"][1]))  # type: ignore[index]
        start = builder.load(builder.inttoptr(field, _WORD.as_pointer()))
        place = builder.inttoptr(builder.add(start, offset), ir.IntType(8 * size).as_pointer())
        return builder.zext(builder.load(place, align=1), _WORD)

    @_compiled_as(types.int64, lower)
    def load(unit: State, offset: int) -> int:
        assert 0 <= offset <= unit.length - size
        return int.from_bytes(ctypes.string_at(int(unit.address) + int(offset), size), "little")

    return load


#: The unsigned integer at a byte offset of a texture's memory.
load_8, load_16, load_32 = map(_loader, (1, 2, 4))


def _float_from(builder: Any, bits: Any) -> Any:
    return builder.fpext(
        builder.bitcast(builder.trunc(bits, ir.IntType(32)), ir.FloatType()), _DOUBLE
    )


@_compiled_as(types.float64, _float_from)
def float_of_bits(bits: int) -> float:
    """The float32 with those bits."""
    return float(np.uint32(bits).view(np.float32))


@_compiled_as(None, lambda b, value: b.fpext(b.fptrunc(value, ir.FloatType()), _DOUBLE))
def single(value: float) -> float:
    """`value`, rounded to float32."""
    return ctypes.c_float(value).value


def _rounding(name: str) -> Callable[[float], float]:
    def lower(builder: Any, value: Any) -> Any:
        return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", [_DOUBLE]), [value])

    return _compiled_as(None, lower)(lambda value: float(getattr(np, name)(value)))


floor, trunc = _rounding("floor"), _rounding("trunc")


def _exponent(builder: Any, value: Any) -> Any:
    field = builder.lshr(builder.and_(builder.bitcast(value, _WORD), _WORD(_EXPONENT)), _WORD(52))
    is_number = builder.icmp_unsigned("<", builder.sub(field, _WORD(1)), _WORD(0x7FE))
    return builder.select(is_number, builder.sub(field, _WORD(1022)), _WORD(0))


@_compiled_as(types.int64, _exponent)
def exponent_of(value: float) -> int:
    """That of `math.frexp`. No value in the model is a subnormal float64."""
    return math.frexp(value)[1]


@_compiled_as(
    types.float64, lambda b, n: b.bitcast(b.shl(b.add(n, _WORD(1023)), _WORD(52)), _DOUBLE)
)
def power_of_two(exponent: int) -> float:
    return math.ldexp(1.0, int(exponent))


@_compiled_as(
    None, lambda b, value: b.bitcast(b.sub(_WORD(2046 << 52), b.bitcast(value, _WORD)), _DOUBLE)
)
def inverse(power: float) -> float:
    """Of a power of two, with no division."""
    return 1 / power


def _choosing(test: str) -> Callable[..., Any]:
    def lower(builder: Any, a: Any, b: Any) -> Any:
        compare = builder.fcmp_ordered if a.type == _DOUBLE else builder.icmp_signed
        return builder.select(compare(test, b, a), b, a)

    return lower


@_compiled_as(None, _choosing("<"))
def least(a: Number, b: Number) -> Number:
    return min(a, b)


@_compiled_as(None, _choosing(">"))
def greatest(a: Number, b: Number) -> Number:
    return max(a, b)
