"""Writing a program's steps in a compiler's IR: all that the compilers have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from numbatex.compilers.dialect import Dialect
from numbatex.ir import ptx
from numbatex.ir.kinds import Constant
from numbatex.ir.opcodes import OPCODES
from numbatex.ir.opcodes.arrays import by_address
from numbatex.ir.program import (
    ArrayValue,
    Block,
    ComplexValue,
    HandleValue,
    Program,
    Step,
    Symbol,
    Value,
    leaves,
)
from numbatex.rules.shared import SharedLayout

_FIRST_WITH_VECTOR_ATOMICS = 90


class ArrayParts(NamedTuple):
    """An array in a compiler's IR. Extents, and strides in bytes, are 64-bit integers."""

    pointer: Any
    shape: list[Any]
    strides: list[Any]


class Emitter(ABC):
    """Writes one call's code. A *register* is a value in the type that PTX has for it."""

    dialect: Dialect

    def run(self, program: Program, types: Sequence[Any], values: Sequence[Any]) -> Any:
        """Emit a program for the compiler's types and values, and return its result."""
        self._registers: dict[Value, Any] = {}
        self._known_to_be_zero: set[Value] = set()
        for argument in zip(program.arguments.values(), types, values):
            self._bind(*argument)
        for step in program.steps:
            self._step(step)
        return self._result(program.result)

    def _bind(self, symbol: Symbol, given: Any, value: Any) -> None:
        if isinstance(symbol, Value | HandleValue):
            leaf = symbol if isinstance(symbol, Value) else symbol.value
            self._registers[leaf] = self.to_register(leaf.dtype, value)
        elif isinstance(symbol, ComplexValue):
            self._registers.update(
                zip((symbol.real, symbol.imag), self.complex_parts(given, value))
            )
        elif isinstance(symbol, ArrayValue):
            self._registers[symbol.value] = self.array_parts(given, value)
        elif isinstance(symbol, tuple) and any(leaves(symbol)):
            for part in zip(symbol, self.dialect.parts(given), self.parts(given, value)):
                self._bind(*part)

    def _result(self, symbol: "Symbol | None") -> Any:
        kind, registers = self.dialect.type_of(symbol), self._registers
        if isinstance(symbol, Value):
            return self.from_register(kind, registers[symbol])
        if isinstance(symbol, ComplexValue):
            return self.complex(kind, registers[symbol.real], registers[symbol.imag])
        if isinstance(symbol, Constant):
            return self.constant(kind, symbol.value)
        if isinstance(symbol, HandleValue):
            return self.handle(kind, registers[symbol.value])
        return (
            self.group(kind, list(map(self._result, symbol))) if isinstance(symbol, tuple) else None
        )

    def _block(self, block: Block) -> list[Any]:
        for step in block.steps:
            self._step(step)
        return [self._registers[value] for value in block.results]

    def _step(self, step: Step) -> None:
        if OPCODES[step.opcode].ptx is None:
            outputs = getattr(self, f"_{step.opcode}")(step)
        else:
            if step.inputs and isinstance(self._registers.get(step.inputs[0]), ArrayParts):
                address, step = self.address(self._element(step)), by_address(step)
                self._registers[step.inputs[0]] = address
            outputs = self.instruction(step)
        self._registers.update(zip(step.outputs, outputs))

    def instruction(self, step: Step) -> list[Any]:
        """Emit a step that has PTX, and return its outputs."""
        asm = ptx.render(step)
        return self.asm(asm, [self._registers[value] for value in asm.inputs])

    def handle(self, kind: Any, register: Any) -> Any:
        """A member of a set, as a value of type ``kind``."""
        return register

    def _element(self, step: Step) -> Any:
        """A pointer to the element that a step reaches."""
        array, offsets = self._registers[step.inputs[0]], step.options[0]
        pointer = array.pointer
        for index, stride in zip(step.inputs[1 : 1 + len(offsets)], array.strides):
            pointer = self.advanced(pointer, self._registers[index], stride)
        # Taps then share all of the above, and the last axis's offset becomes an immediate.
        for offset, stride in zip(offsets, array.strides):
            pointer = self.advanced(pointer, offset, stride) if offset else pointer
        return pointer

    def _array_extent(self, step: Step) -> list[Any]:
        return [self._registers[step.inputs[0]].shape[step.options[0]]]

    def _array_stride(self, step: Step) -> list[Any]:
        return [self._registers[step.inputs[0]].strides[step.options[0]]]

    def _has_vector_atomics(self, step: Step) -> list[Any]:
        if self.architecture() < _FIRST_WITH_VECTOR_ATOMICS:
            self._known_to_be_zero.add(step.outputs[0])
            return [self.flag(False)]
        return [self.is_still_at_least(_FIRST_WITH_VECTOR_ATOMICS)]

    def _array_load(self, step: Step) -> list[Any]:
        pointer, dtype = self._element(step), step.outputs[0].dtype
        parts = range(len(step.outputs))
        return [self.load(self.advanced(pointer, i, dtype.itemsize), dtype) for i in parts]

    def _array_store(self, step: Step) -> list[Any]:
        pointer = self._element(step)
        for i, part in enumerate(step.inputs[1 + len(step.options[0]) :]):
            place = self.advanced(pointer, i, part.dtype.itemsize)
            self.store(place, part.dtype, self._registers[part])
        return []

    def _power(self, step: Step) -> list[Any]:
        return [self.power(*(self._registers[value] for value in step.inputs))]

    def _branch(self, step: Step) -> list[Any]:
        then, otherwise = (partial(self._block, block) for block in step.options)
        if step.inputs[0] in self._known_to_be_zero:  # With opt=False, nothing else would drop it.
            return otherwise()
        dtypes = [value.dtype for value in step.outputs]
        return self.branch(self._registers[step.inputs[0]], dtypes, then, otherwise)

    @abstractmethod
    def parts(self, group: Any, value: Any) -> list[Any]:
        """The values in a tuple or vector of type ``group``."""

    @abstractmethod
    def group(self, group: Any, values: list[Any]) -> Any:
        """A tuple of type ``group``."""

    @abstractmethod
    def complex_parts(self, kind: Any, value: Any) -> list[Any]: ...

    @abstractmethod
    def complex(self, kind: Any, real: Any, imag: Any) -> Any: ...

    @abstractmethod
    def to_register(self, dtype: np.dtype, value: Any) -> Any: ...

    @abstractmethod
    def from_register(self, scalar: Any, register: Any) -> Any:
        """The register as a value of type ``scalar``."""

    def asm(self, asm: ptx.Asm, inputs: list[Any]) -> list[Any]:
        """Emit inline PTX, and return its outputs. Only a GPU has this and shared memory."""
        raise NotImplementedError

    @abstractmethod
    def branch(
        self,
        flag: Any,
        dtypes: list[np.dtype],
        then: Callable[[], list[Any]],
        otherwise: Callable[[], list[Any]],
    ) -> list[Any]:
        """Each function emits one side, and returns its registers."""

    @abstractmethod
    def power(self, base: Any, exponent: Any) -> Any:
        """A call of the platform's ``pow``, for two registers of one float type."""

    @abstractmethod
    def constant(self, kind: Any, value: Any) -> Any:
        """An integer or a dtype that the type ``kind`` holds too."""

    @abstractmethod
    def flag(self, value: bool) -> Any: ...

    @abstractmethod
    def architecture(self) -> int:
        """The ``sm_`` number that the function is being compiled for."""

    def is_still_at_least(self, architecture: int) -> Any:
        """A flag for a compiler that reuses its IR for other GPUs, which may be older."""
        return self.flag(True)

    @abstractmethod
    def array_parts(self, array: Any, value: Any) -> ArrayParts: ...

    @abstractmethod
    def advanced(self, pointer: Any, count: Any, stride: Any) -> Any:
        """``count * stride`` bytes further on. Each is a signed register or a Python integer."""

    @abstractmethod
    def address(self, pointer: Any) -> Any:
        """A pointer as a generic address in a 64-bit register."""

    @abstractmethod
    def load(self, pointer: Any, dtype: np.dtype) -> Any: ...

    @abstractmethod
    def store(self, pointer: Any, dtype: np.dtype, register: Any) -> None: ...

    def static_shared(self, array: Any, layout: SharedLayout) -> Any:
        """A new static shared array of type ``array``."""
        raise NotImplementedError

    def dynamic_shared(
        self, array: Any, layout: SharedLayout, offset: Any, shape: list[Any]
    ) -> Any:
        """A view of dynamic shared memory. The offset and the extents are int64 values."""
        raise NotImplementedError
