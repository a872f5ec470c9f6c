"""A shader's flow, checks and views in LLVM's IR: all that a GPU and the CPU have in common."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from numbatex.compilers.emitter import ArrayParts
from numbatex.compilers.llvm_emitter import BYTE, INT64, memory_type, register_type
from numbatex.ir.program import (
    WHOLE_ARRAY,
    ArrayValue,
    ComplexValue,
    HandleValue,
    Label,
    Program,
    Step,
    Value,
    kind_of,
    leaves,
)
from numbatex.lifting.emitters.arithmetic import BIT, constant_of, flat, unflat
from numbatex.lifting.emitters.atomics import AtomicsEmitter
from numbatex.lifting.unseen import Unseen
from numbatex.spec.limits import WIDEST_ACCESS


class _Registers(dict[Value, Any]):
    def __missing__(self, value: Value) -> Any:
        if value.immediate is None:
            raise KeyError(value)
        return constant_of(value)


def contiguous(pointer: Any, shape: Sequence[int], dtype: np.dtype) -> ArrayParts:
    strides = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return ArrayParts(pointer, list(map(INT64, shape)), list(map(INT64, strides)))


class WholeEmitter(AtomicsEmitter):
    """Writes one LLVM function."""

    def __init__(self, context: Any, builder: Any, program: Program, fastmath: bool) -> None:
        super().__init__(context, builder)
        self._program, self.fastmath = program, fastmath
        self._registers, self._known_to_be_zero = _Registers(), set()
        self._places: dict[tuple[Value, int], Any] = {}
        self._targets: dict[Label, Any] = {}

    @abstractmethod
    def fail(self, error: type[BaseException], message: str) -> None:
        """End the current block with a failure."""

    @abstractmethod
    def check(self, holds: Any, error: type[BaseException], message: str) -> None: ...

    @abstractmethod
    def call_unseen(self, unseen: Unseen, compiled: Any, values: list[Any]) -> Any: ...

    def emit_for(self, types: Sequence[Any], values: Sequence[Any]) -> None:
        """Emit the program for the compiler's own values."""
        for argument in zip(self._program.arguments.values(), types, values, strict=True):
            self._bind(*argument)
        for step in self._program.steps:
            self._step(step)

    def inline(self, program: Program, registers: Sequence[Any]) -> list[Any]:
        self._registers.update(zip(leaves(tuple(program.arguments.values())), registers))
        for step in program.steps:
            self._step(step)
        return [self._registers[value] for value in leaves(program.result)]

    def _call(self, step: Step) -> list[Any]:
        return self.inline(step.options[0], [self._registers[value] for value in step.inputs])

    def handle(self, kind: Any, register: Any) -> Any:
        return register

    def _leave_block(self) -> None:
        """Whatever is emitted after a jump needs a block, though nothing leads to it."""
        self.builder.position_at_end(self.builder.append_basic_block())

    def _scope(self, step: Step) -> list[Any]:
        end = self._targets[step.options[0]] = self.builder.append_basic_block()
        self._block(step.options[1])
        self.builder.unreachable()
        self.builder.position_at_end(end)
        return []

    def _loop(self, step: Step) -> list[Any]:
        start = self._targets[step.options[0]] = self.builder.append_basic_block()
        self.builder.branch(start)
        self.builder.position_at_end(start)
        return self._block(step.options[1])

    def _jump(self, step: Step) -> list[Any]:
        self._block(step.options[1])
        self.builder.branch(self._targets[step.options[0]])
        self._leave_block()
        return []

    def _places_of(self, variable: Value, ndim: int | None) -> list[Any]:
        kinds = (
            [register_type(variable.dtype)]
            if ndim is None
            else [BYTE.as_pointer(), *[INT64] * (2 * ndim)]
        )
        for i, kind in enumerate(kinds):
            if (variable, i) not in self._places:
                self._places[variable, i] = self.on_stack(kind)
        return [self._places[variable, i] for i in range(len(kinds))]

    def on_stack(self, kind: Any) -> Any:
        with self.builder.goto_entry_block():
            return self.builder.alloca(kind)

    def _assign(self, step: Step) -> list[Any]:
        (value,), places = step.inputs, self._places_of(step.outputs[0], *step.options)
        if value.dtype != WHOLE_ARRAY or value.immediate is None:
            for part, place in zip(flat(self._registers[value]), places):
                self.builder.store(part, place)
        return []

    def _recall(self, step: Step) -> list[Any]:
        places = self._places_of(step.inputs[0], *step.options)
        return [unflat(list(map(self.builder.load, places)), step.options[0] is not None)]

    def _raise(self, step: Step) -> list[Any]:
        held, message = step.options
        if message is None:
            self.builder.unreachable()
        else:
            self.fail(held.value, message)
        self._leave_block()
        return []

    def _require(self, step: Step) -> list[Any]:
        self.check(self.number(step.inputs[0]), step.options[0].value, step.options[1])
        return []

    def _assume(self, step: Step) -> list[Any]:
        self.builder.assume(self.number(step.inputs[0]))
        return []

    def within(self, index: Any, extent: Any, wraps: bool, is_checked: bool) -> Any:
        """The index from 0 up, in the type of its operands."""
        if not wraps:
            return index
        is_negative = self.builder.icmp_signed("<", index, index.type(0))
        return self.builder.select(is_negative, self.builder.add(index, extent), index)

    def narrowly_within(self, index: Any, extent: Any, wraps: bool, is_checked: bool) -> Any:
        return self.within(index, extent, wraps, is_checked)

    def _index(self, step: Step) -> list[Any]:
        builder, (wraps, message, is_narrow) = self.builder, step.options
        index, extent = map(self.number, step.inputs)
        if message is not None:
            pair = [builder.add(n, extent) if wraps else n for n in (index, extent)]
            self.check(builder.icmp_unsigned("<", *pair), IndexError, message)
        within = self.narrowly_within if is_narrow else self.within
        return [within(index, extent, wraps, message is not None)]

    def _moved(self, pointer: Any, index: Any, stride: Any) -> Any:
        if isinstance(stride, ir.Constant) and stride.constant:
            # LLVM sees alignment and neighbouring elements best through a pointer of their size.
            kind = ir.ArrayType(BYTE, stride.constant).as_pointer()
            element = self.builder.gep(self.builder.bitcast(pointer, kind), [index], inbounds=True)
            return self.builder.bitcast(element, pointer.type)
        return self.builder.gep(
            pointer, [self.builder.mul(index, stride, flags=("nsw",))], inbounds=True
        )

    def _array_take(self, step: Step) -> list[Any]:
        (array, index), (axis,) = (self._registers[v] for v in step.inputs), step.options
        shape, strides = (
            group[:axis] + group[axis + 1 :] for group in (array.shape, array.strides)
        )
        return [ArrayParts(self._moved(array.pointer, index, array.strides[axis]), shape, strides)]

    def _array_slice(self, step: Step) -> list[Any]:
        (array, start, count, jump), (axis,) = (
            (self._registers[v] for v in step.inputs),
            step.options,
        )
        shape, strides = list(array.shape), list(array.strides)
        shape[axis], strides[axis] = count, self.builder.mul(strides[axis], jump)
        return [
            ArrayParts(self.advanced(array.pointer, start, array.strides[axis]), shape, strides)
        ]

    def _array_transpose(self, step: Step) -> list[Any]:
        array = self._registers[step.inputs[0]]
        return [ArrayParts(array.pointer, array.shape[::-1], array.strides[::-1])]

    def _array_part(self, step: Step) -> list[Any]:
        array, (dtype, offset) = self._registers[step.inputs[0]], step.options
        inner = contiguous(self.advanced(array.pointer, offset, 1), dtype.shape, dtype.base)
        return [ArrayParts(inner.pointer, array.shape + inner.shape, array.strides + inner.strides)]

    def _array_start(self, step: Step) -> list[Any]:
        return [self.address(self._registers[step.inputs[0]].pointer)]

    def _local_array(self, step: Step) -> list[Any]:
        (shape, dtype, is_zeroed), builder = step.options, self.builder
        part = np.dtype(dtype.type(0).real.dtype)
        count = math.prod(shape) * dtype.itemsize // part.itemsize
        memory = self.on_stack(ir.ArrayType(memory_type(part), count))
        pointer = builder.bitcast(memory, BYTE.as_pointer())
        if is_zeroed:
            fill = builder.module.declare_intrinsic("llvm.memset", [pointer.type, INT64])
            builder.call(fill, [pointer, BYTE(0), INT64(count * part.itemsize), BIT(0)])
        return [contiguous(pointer, shape, dtype)]

    def global_bytes(self, array: np.ndarray, address_space: int) -> Any:
        module, kind = self.builder.module, ir.ArrayType(BYTE, array.nbytes)
        memory = ir.GlobalVariable(
            module, kind, module.get_unique_name("numbatex_table"), address_space
        )
        memory.initializer = ir.Constant(kind, bytearray(array.tobytes()))
        memory.linkage, memory.global_constant, memory.align = "internal", True, WIDEST_ACCESS
        return memory

    def _constant_array(self, step: Step) -> list[Any]:
        array = step.options[0].value
        return [contiguous(self.table(array), array.shape, array.dtype)]

    def handle_value(self, kind: Any, register: Any) -> Any:
        return register

    def _numba_value(self, symbol: Any, kind: Any) -> Any:
        if isinstance(symbol, HandleValue):
            return self.handle_value(kind, self._registers[symbol.value])
        if isinstance(symbol, ComplexValue):
            return self.complex(kind, self._registers[symbol.real], self._registers[symbol.imag])
        if not isinstance(symbol, ArrayValue):
            return self.from_register(kind, self._registers[symbol])
        parts, array = (
            self._registers[symbol.value],
            self.context.make_array(kind)(self.context, self.builder),
        )
        data, itemsize = (
            self.builder.bitcast(parts.pointer, array.data.type),
            symbol.kind.dtype.itemsize,
        )
        self.context.populate_array(
            array,
            data=data,
            shape=parts.shape,
            strides=parts.strides,
            itemsize=INT64(itemsize),
            meminfo=None,
        )
        return array._getvalue()

    def _opaque(self, step: Step) -> list[Any]:
        unseen = step.options[0].value
        types = tuple(self.dialect.argument_type(kind_of(symbol)) for symbol in unseen.arguments)
        compiled = unseen.compiled.overloads[types]
        self.context.add_linking_libs([compiled.library])
        values = [self._numba_value(*pair) for pair in zip(unseen.arguments, types)]
        self._bind(
            unseen.result,
            compiled.signature.return_type,
            self.call_unseen(unseen, compiled, values),
        )
        return []
