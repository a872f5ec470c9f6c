"""Steps in LLVM's IR: what the emitters for numba-cuda and for ``numba.njit`` share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from numbatex.compilers.emitter import ArrayParts, Emitter
from numbatex.ir.opcodes.syntax import in_float_register, register_bits
from numbatex.ir.program import Step

BYTE, INT64 = ir.IntType(8), ir.IntType(64)
_FOUR_FLOATS = ir.VectorType(ir.FloatType(), 4)


def register_type(dtype: np.dtype) -> Any:
    bits = register_bits(dtype)
    if in_float_register(dtype):
        return ir.FloatType() if bits == 32 else ir.DoubleType()
    return ir.IntType(bits)


def memory_type(dtype: np.dtype) -> Any:
    return BYTE if dtype.itemsize == 1 else register_type(dtype)


class LLVMEmitter(Emitter):
    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def parts(self, group: Any, value: Any) -> list[Any]:
        return [self.builder.extract_value(value, i) for i in range(len(self.dialect.parts(group)))]

    def group(self, group: Any, values: list[Any]) -> Any:
        return self.context.make_tuple(self.builder, group, values)

    def complex_parts(self, kind: Any, value: Any) -> list[Any]:
        return [self.builder.extract_value(value, i) for i in range(2)]

    def complex(self, kind: Any, real: Any, imag: Any) -> Any:
        number = self.context.make_complex(self.builder, kind)
        number.real, number.imag = real, imag
        return number._getvalue()

    def to_register(self, dtype: np.dtype, value: Any) -> Any:
        register = register_type(dtype)
        return value if value.type == register else self.builder.zext(value, register)

    def from_register(self, scalar: Any, register: Any) -> Any:
        wanted = self.context.get_value_type(scalar)
        return register if register.type == wanted else self.builder.trunc(register, wanted)

    def branch(
        self,
        flag: Any,
        dtypes: list[np.dtype],
        then: Callable[[], list[Any]],
        otherwise: Callable[[], list[Any]],
    ) -> list[Any]:
        builder, sides = self.builder, []
        with builder.if_else(builder.icmp_unsigned("!=", flag, flag.type(0))) as scopes:
            for scope, side in zip(scopes, (then, otherwise)):
                with scope:
                    sides.append((side(), builder.block))
        merged = [builder.phi(register_type(dtype)) for dtype in dtypes]
        for registers, block in sides:
            for phi, register in zip(merged, registers):
                phi.add_incoming(register, block)
        return merged

    def constant(self, kind: Any, value: Any) -> Any:
        return INT64(value) if isinstance(value, int) else self.context.get_dummy_value()

    def flag(self, value: bool) -> Any:
        return ir.IntType(32)(int(value))

    def array_parts(self, array: Any, value: Any) -> ArrayParts:
        fields, axes = self.context.make_array(array)(self.context, self.builder, value), array.ndim
        shape, strides = (
            [self.builder.extract_value(group, axis) for axis in range(axes)]
            for group in (fields.shape, fields.strides)
        )
        if axes and array.layout in "CF":
            itemsize = self.dialect.dtype_of(array.dtype).itemsize
            strides[-1 if array.layout == "C" else 0] = INT64(itemsize)
        return ArrayParts(self.builder.bitcast(fields.data, BYTE.as_pointer()), shape, strides)

    def _int64(self, number: Any) -> Any:
        return INT64(number) if isinstance(number, int) else self.builder.sext(number, INT64)

    def advanced(self, pointer: Any, count: Any, stride: Any) -> Any:
        nbytes = self.builder.mul(self._int64(count), self._int64(stride))
        return self.builder.gep(pointer, [nbytes])

    def address(self, pointer: Any) -> Any:
        return self.builder.ptrtoint(pointer, INT64)

    def load(self, pointer: Any, dtype: np.dtype) -> Any:
        typed = self.builder.bitcast(pointer, memory_type(dtype).as_pointer())
        return self.to_register(dtype, self.builder.load(typed, align=dtype.itemsize))

    def _array_load_four(self, step: Step) -> list[Any]:
        typed = self.builder.bitcast(self._element(step), _FOUR_FLOATS.as_pointer())
        four = self.builder.load(typed, align=16)
        return [self.builder.extract_element(four, ir.IntType(32)(i)) for i in range(4)]

    def store(self, pointer: Any, dtype: np.dtype, register: Any) -> None:
        value = self.builder.trunc(register, BYTE) if dtype.itemsize == 1 else register
        typed = self.builder.bitcast(pointer, value.type.as_pointer())
        self.builder.store(value, typed, align=dtype.itemsize)
