"""The steps that change an element that other threads may be changing too, in LLVM's IR."""

from abc import abstractmethod
from typing import Any

import numpy as np
from llvmlite import ir

from numbatex.compilers.llvm_emitter import memory_type
from numbatex.ir.program import BOOL, F16, F32, U32, Step, Value
from numbatex.lifting.emitters.arithmetic import ArithmeticEmitter


class AtomicsEmitter(ArithmeticEmitter):
    def is_all_global(self) -> bool:
        """Whether every array is in a GPU's global memory, where an addition need not answer."""
        return False

    @abstractmethod
    def add_float(self, pointer: Any, number: Any) -> Any:
        """Add atomically, and give what was there."""

    @abstractmethod
    def compare_and_swap(self, pointer: Any, expected: Any, new: Any) -> Any:
        """Of integers. It gives what was there."""

    @abstractmethod
    def load_fresh(self, pointer: Any, is_global: bool = False) -> Any: ...

    def _cell(self, array: Value, kind: Any) -> Any:
        return self.builder.bitcast(self._registers[array].pointer, kind.as_pointer())

    def _bits(self, value: Value) -> Any:
        return self.builder.bitcast(self.number(value), ir.IntType(8 * value.dtype.itemsize))

    def _from_bits(self, bits: Any, dtype: np.dtype) -> Any:
        return self.to_register(dtype, self.builder.bitcast(bits, memory_type(dtype)))

    def _load_fresh(self, step: Step) -> list[Any]:
        dtype = step.outputs[0].dtype
        pointer = self._cell(step.inputs[0], ir.IntType(8 * dtype.itemsize))
        return [self._from_bits(self.load_fresh(pointer, *step.options), dtype)]

    def _atomic(self, step: Step) -> list[Any]:
        (array, operand), (name,), dtype = step.inputs, step.options, step.outputs[0].dtype
        if name == "add" and dtype.kind == "f":
            return [self.add_float(self._cell(array, memory_type(dtype)), self.number(operand))]
        name, bits = (
            f"u{name}" if dtype.kind == "u" and name in ("min", "max") else name,
            self._bits(operand),
        )
        before = self.builder.atomic_rmw(name, self._cell(array, bits.type), bits, "monotonic")
        return [self._from_bits(before, dtype)]

    def _add_into(self, step: Step) -> list[Any]:
        (cell, term), (is_owned, dtype) = step.inputs, step.options
        pointer, number = self._cell(cell, memory_type(dtype)), self.number(term)
        if is_owned and dtype.kind == "f":
            wide = np.result_type(dtype, term.dtype, F32)
            old = self._converted(self.builder.load(pointer), dtype, wide)
            total = self._on_floats("add", [old, self._converted(number, term.dtype, wide)], wide)
            self.builder.store(self._converted(total, wide, dtype), pointer)
        elif is_owned:
            self.builder.store(self.builder.add(self.builder.load(pointer), number), pointer)
        elif dtype.kind != "f":
            self.builder.atomic_rmw("add", pointer, number, "monotonic")
        elif dtype == F16 or self.is_all_global():
            flag, added = Value(self._program, U32), Value(self._program, dtype)
            self._registers[flag] = self.flag(True)
            self._registers[added] = self._converted(number, term.dtype, dtype)
            self._step(Step("array_atomic_add", (cell, flag, added), (), ((),)))
        else:
            self.add_float(pointer, self._converted(number, term.dtype, dtype))
        return []

    def _swap(self, step: Step) -> list[Any]:
        expected, new = map(self._bits, step.inputs[1:])
        before = self.compare_and_swap(self._cell(step.inputs[0], new.type), expected, new)
        is_done = self.to_register(BOOL, self.builder.icmp_unsigned("==", before, expected))
        return [self._from_bits(before, step.outputs[0].dtype), is_done]
