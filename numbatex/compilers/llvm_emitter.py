"""Steps in LLVM's IR, for numba-cuda."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import cgutils
from numba.cuda.core import targetconfig

from numbatex.compilers.emitter import ArrayParts, Emitter
from numbatex.compilers.numba_types import DIALECT
from numbatex.ir import ptx
from numbatex.ir.opcodes.syntax import in_float_register, register_bits
from numbatex.rules.shared import SharedLayout
from numbatex.spec.limits import WIDEST_ACCESS

_ARCH = "__CUDA_ARCH"
#: Assumed where Numba has not said what it compiles for, which leaves the question to NVVM.
_NEWEST = 99, 0
_SHARED_ADDRESS_SPACE = 3
_BYTE, _INT64 = ir.IntType(8), ir.IntType(64)
_shared_names = (f"numbatex_shared_{number}" for number in itertools.count())


def _register_type(dtype: np.dtype) -> Any:
    bits = register_bits(dtype)
    if in_float_register(dtype):
        return ir.FloatType() if bits == 32 else ir.DoubleType()
    return ir.IntType(bits)


def _memory_type(dtype: np.dtype) -> Any:
    return _BYTE if dtype.itemsize == 1 else _register_type(dtype)


class LLVMEmitter(Emitter):
    dialect = DIALECT

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def parts(self, group: Any, value: Any) -> list[Any]:
        return [self.builder.extract_value(value, i) for i in range(len(DIALECT.parts(group)))]

    def group(self, group: Any, values: list[Any]) -> Any:
        return self.context.make_tuple(self.builder, group, values)

    def complex_parts(self, kind: Any, value: Any) -> list[Any]:
        return [self.builder.extract_value(value, i) for i in range(2)]

    def complex(self, kind: Any, real: Any, imag: Any) -> Any:
        number = self.context.make_complex(self.builder, kind)
        number.real, number.imag = real, imag
        return number._getvalue()

    def to_register(self, dtype: np.dtype, value: Any) -> Any:
        register = _register_type(dtype)
        return value if value.type == register else self.builder.zext(value, register)

    def from_register(self, scalar: Any, register: Any) -> Any:
        wanted = self.context.get_value_type(scalar)
        return register if register.type == wanted else self.builder.trunc(register, wanted)

    def asm(self, asm: ptx.Asm, inputs: list[Any]) -> list[Any]:
        outputs = [_register_type(symbol.dtype) for symbol in asm.outputs]
        several = len(outputs) > 1
        returned = ir.LiteralStructType(outputs) if several else next(iter(outputs), ir.VoidType())
        signature = ir.FunctionType(returned, [value.type for value in inputs])
        call = self.builder.asm(signature, asm.text, asm.constraints, inputs, asm.ordered)
        if not asm.ordered:
            # These let LLVM share a repeated step, and lift it out of a loop.
            call.attributes.add("readnone")
            call.attributes.add("nounwind")
        if several:
            return [self.builder.extract_value(call, i) for i in range(len(outputs))]
        return [call] * len(outputs)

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
        merged = [builder.phi(_register_type(dtype)) for dtype in dtypes]
        for registers, block in sides:
            for phi, register in zip(merged, registers):
                phi.add_incoming(register, block)
        return merged

    def flag(self, value: bool) -> Any:
        return ir.IntType(32)(int(value))

    def architecture(self) -> int:
        flags = targetconfig.ConfigStack.top_or_none()
        major, minor = getattr(flags, "compute_capability", None) or _NEWEST
        return int(10 * major + minor)

    def is_still_at_least(self, architecture: int) -> Any:
        """NVVM answers this call each time that it makes PTX from the IR."""
        builder, word = self.builder, ir.IntType(32)
        signature = ir.FunctionType(word, [_BYTE.as_pointer()])
        reflect = cgutils.get_or_insert_function(builder.module, signature, "__nvvm_reflect")
        found = builder.call(reflect, [self.context.insert_string_const_addrspace(builder, _ARCH)])
        return builder.zext(builder.icmp_signed(">=", found, word(10 * architecture)), word)

    def array_parts(self, array: Any, value: Any) -> ArrayParts:
        fields, axes = self.context.make_array(array)(self.context, self.builder, value), array.ndim
        shape, strides = (
            [self.builder.extract_value(group, axis) for axis in range(axes)]
            for group in (fields.shape, fields.strides)
        )
        if axes and array.layout in "CF":
            itemsize = DIALECT.dtype_of(array.dtype).itemsize
            strides[-1 if array.layout == "C" else 0] = _INT64(itemsize)
        return ArrayParts(self.builder.bitcast(fields.data, _BYTE.as_pointer()), shape, strides)

    def _int64(self, number: Any) -> Any:
        return _INT64(number) if isinstance(number, int) else self.builder.sext(number, _INT64)

    def advanced(self, pointer: Any, count: Any, stride: Any) -> Any:
        nbytes = self.builder.mul(self._int64(count), self._int64(stride))
        return self.builder.gep(pointer, [nbytes])

    def address(self, pointer: Any) -> Any:
        return self.builder.ptrtoint(pointer, _INT64)

    def load(self, pointer: Any, dtype: np.dtype) -> Any:
        typed = self.builder.bitcast(pointer, _memory_type(dtype).as_pointer())
        return self.to_register(dtype, self.builder.load(typed, align=dtype.itemsize))

    def store(self, pointer: Any, dtype: np.dtype, register: Any) -> None:
        value = self.builder.trunc(register, _BYTE) if dtype.itemsize == 1 else register
        typed = self.builder.bitcast(pointer, value.type.as_pointer())
        self.builder.store(value, typed, align=dtype.itemsize)

    def _shared_bytes(self, name: str, nbytes: int, align: int) -> Any:
        module = self.builder.module
        memory = module.globals.get(name)
        if memory is None:
            memory = ir.GlobalVariable(
                module, ir.ArrayType(_BYTE, nbytes), name, _SHARED_ADDRESS_SPACE
            )
            memory.align, memory.linkage = align, "internal" if nbytes else "external"
            if nbytes:
                memory.initializer = ir.Constant(memory.value_type, ir.Undefined)
        return self.builder.addrspacecast(memory, _BYTE.as_pointer())

    def _array(self, array: Any, layout: SharedLayout, start: Any, shape: list[Any]) -> Any:
        strides = [_INT64(layout.dtype.itemsize)]
        for extent in shape[:0:-1]:
            strides.insert(0, self.builder.mul(strides[0], extent))
        result = self.context.make_array(array)(self.context, self.builder)
        data = self.builder.bitcast(start, result.data.type)
        self.context.populate_array(
            result, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return result._getvalue()

    def static_shared(self, array: Any, layout: SharedLayout) -> Any:
        start = self._shared_bytes(next(_shared_names), layout.nbytes, layout.alignment)
        return self._array(array, layout, start, [_INT64(extent) for extent in layout.shape])

    def dynamic_shared(
        self, array: Any, layout: SharedLayout, offset: Any, shape: list[Any]
    ) -> Any:
        base = self._shared_bytes("numbatex_dynamic_shared", 0, WIDEST_ACCESS)
        return self._array(array, layout, self.builder.gep(base, [offset]), shape)
