"""The emitter of whole shaders for the CPU."""

from typing import Any

import numpy as np

from numbatex.compilers.llvm_emitter import BYTE
from numbatex.compilers.njit.emitter import NjitEmitter
from numbatex.ir.program import F32
from numbatex.lifting.emitters.arithmetic import number_type, split_float
from numbatex.lifting.emitters.whole import WholeEmitter
from numbatex.lifting.unseen import Unseen

_SAME_IN_LLVM = "sqrt exp exp2 log log2 log10 sin cos pow floor ceil trunc rint copysign fma"
_IN_LLVM = {name: name for name in _SAME_IN_LLVM.split()}
_IN_LLVM |= {"abs": "fabs", "min": "minnum", "max": "maxnum"}
#: LLVM takes long to read a larger table, so the code is given the address of one, and keeps it.
_MOST_EMBEDDED_BYTES = 1 << 16


class CpuEmitter(WholeEmitter, NjitEmitter):
    def fail(self, error: type[BaseException], message: str) -> None:
        self.context.call_conv.return_user_exc(self.builder, error, (message,))

    def check(self, holds: Any, error: type[BaseException], message: str) -> None:
        with self.builder.if_then(self.builder.not_(holds), likely=False):
            self.fail(error, message)

    def mathematics(self, name: str, operands: list[Any], dtype: np.dtype) -> Any:
        kind, suffix = operands[0].type, "f" if dtype == F32 else ""
        if name == "div":
            return self.builder.fdiv(*operands, flags=("fast",) if self.fastmath else ())
        if name == "product":
            return self.builder.fmul(*operands)
        if name in ("mantissa", "exponent"):
            return split_float(self, f"frexp{suffix}", name, operands[0])
        if name in _IN_LLVM:
            return self.external(f"llvm.{_IN_LLVM[name]}.f{8 * dtype.itemsize}", kind, operands)
        return self.external(name.removesuffix("_nearest") + suffix, kind, operands)

    def saturated(self, number: Any, source: np.dtype, target: np.dtype) -> Any:
        name = "fptosi" if target.kind == "i" else "fptoui"
        sizes = f"i{8 * target.itemsize}.f{8 * source.itemsize}"
        return self.external(f"llvm.{name}.sat.{sizes}", number_type(target), [number])

    def table(self, array: np.ndarray) -> Any:
        if array.nbytes <= _MOST_EMBEDDED_BYTES:
            return self.builder.bitcast(self.global_bytes(array, 0), BYTE.as_pointer())
        vars(self.context.active_code_library).setdefault("numbatex_tables", []).append(array)
        return self.context.add_dynamic_addr(self.builder, array.ctypes.data, "table")

    def add_float(self, pointer: Any, number: Any) -> Any:
        return self.builder.atomic_rmw("fadd", pointer, number, "monotonic")

    def load_fresh(self, pointer: Any, is_global: bool = False) -> Any:
        return self.builder.load_atomic(pointer, "monotonic", pointer.type.pointee.width // 8)

    def compare_and_swap(self, pointer: Any, expected: Any, new: Any) -> Any:
        swapped = self.builder.cmpxchg(pointer, expected, new, "monotonic")
        return self.builder.extract_value(swapped, 0)

    def handle_value(self, kind: Any, register: Any) -> Any:
        return self.builder.insert_value(self.context.get_constant_null(kind), register, 1)

    def call_unseen(self, unseen: Unseen, compiled: Any, values: list[Any]) -> Any:
        return self.context.call_internal(self.builder, compiled.fndesc, compiled.signature, values)
