"""The emitter for numba-cuda: inline PTX and shared memory in NVVM's IR."""

import itertools
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils
from numba.cuda.core import targetconfig

from numbatex.compilers.llvm_emitter import BYTE, INT64, LLVMEmitter, register_type
from numbatex.compilers.numba_types import DIALECT
from numbatex.ir import ptx
from numbatex.rules.shared import SharedLayout
from numbatex.spec.limits import WIDEST_ACCESS

_ARCH = "__CUDA_ARCH"
#: Assumed where Numba has not said what it compiles for, which leaves the question to NVVM.
_NEWEST = 99, 0
_SHARED_ADDRESS_SPACE = 3
_shared_names = (f"numbatex_shared_{number}" for number in itertools.count())


class NVVMEmitter(LLVMEmitter):
    dialect = DIALECT

    def asm(self, asm: ptx.Asm, inputs: list[Any]) -> list[Any]:
        outputs = [register_type(symbol.dtype) for symbol in asm.outputs]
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

    def power(self, base: Any, exponent: Any) -> Any:
        signature = ir.FunctionType(base.type, [base.type] * 2)
        name = "__nv_powf" if base.type == ir.FloatType() else "__nv_pow"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, [base, exponent])

    def architecture(self) -> int:
        flags = targetconfig.ConfigStack.top_or_none()
        major, minor = getattr(flags, "compute_capability", None) or _NEWEST
        return int(10 * major + minor)

    def is_still_at_least(self, architecture: int) -> Any:
        """NVVM answers this call each time that it makes PTX from the IR."""
        builder, word = self.builder, ir.IntType(32)
        signature = ir.FunctionType(word, [BYTE.as_pointer()])
        reflect = cgutils.get_or_insert_function(builder.module, signature, "__nvvm_reflect")
        found = builder.call(reflect, [self.context.insert_string_const_addrspace(builder, _ARCH)])
        return builder.zext(builder.icmp_signed(">=", found, word(10 * architecture)), word)

    def _shared_bytes(self, name: str, nbytes: int, align: int) -> Any:
        module = self.builder.module
        memory = module.globals.get(name)
        if memory is None:
            memory = ir.GlobalVariable(
                module, ir.ArrayType(BYTE, nbytes), name, _SHARED_ADDRESS_SPACE
            )
            memory.align, memory.linkage = align, "internal" if nbytes else "external"
            if nbytes:
                memory.initializer = ir.Constant(memory.value_type, ir.Undefined)
        return self.builder.addrspacecast(memory, BYTE.as_pointer())

    def _array(self, array: Any, layout: SharedLayout, start: Any, shape: list[Any]) -> Any:
        strides = [INT64(layout.dtype.itemsize)]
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
        return self._array(array, layout, start, [INT64(extent) for extent in layout.shape])

    def dynamic_shared(
        self, array: Any, layout: SharedLayout, offset: Any, shape: list[Any]
    ) -> Any:
        base = self._shared_bytes("numbatex_dynamic_shared", 0, WIDEST_ACCESS)
        return self._array(array, layout, self.builder.gep(base, [offset]), shape)
