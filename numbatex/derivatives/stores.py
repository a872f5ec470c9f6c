"""Room for several copies of a loop's state, which is some variables and local arrays."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from numbatex.derivatives.memory import Contents, Memory, Node
from numbatex.derivatives.steps import assign, cast, recall
from numbatex.ir.kinds import Array
from numbatex.ir.program import WHOLE_ARRAY, ArrayValue, Value
from numbatex.lifting import arrays, numbers
from numbatex.lifting.builder import Builder

Slot = Value | int
#: CUDA sets 1 KiB aside for each thread anyway, and a larger stack grows that for all of them.
_BYTES, _MOST_SLOTS = 768, 128
#: A large state gets this many all the same, while they fit in the second figure.
_FEW_SLOTS, _MOST_BYTES = 12, 1 << 16


def bytes_of(state: Sequence[Node], memory: Memory) -> int:
    size = 0
    for node in state:
        if isinstance(node, Contents):
            count = math.prod(memory.locals[node.root])
            size += count * memory.array(node.root).kind.dtype.itemsize
        else:
            size += node.dtype.itemsize
    return size


def has_views(state: Sequence[Node], memory: Memory) -> bool:
    return any(node in memory.kinds for node in state)


def slots_for(state: Sequence[Node], memory: Memory, spent: int) -> int:
    """``spent`` counts the bytes that the loop keeps for another purpose."""
    size = bytes_of(state, memory) + 1  # Each slot has a byte that tells its round.
    plenty = 0 if has_views(state, memory) else min((_BYTES - spent) // size, _MOST_SLOTS)
    return max(plenty, min(_MOST_BYTES // size, _FEW_SLOTS), 1)


def local_array(p: Builder, shape: tuple[int, ...], dtype: np.dtype) -> ArrayValue:
    value = p.record("local_array", [], Value(p, WHOLE_ARRAY), shape, dtype, False)
    p.shapes[value] = shape
    return ArrayValue(Array(dtype, len(shape)), value)


def _copy(target: Any, source: Any, shape: tuple[int, ...]) -> None:
    for index in np.ndindex(shape):
        target[index] = source[index]


class Store(ABC):
    """The slots for one item of the state."""

    #: The variables and arrays that it is made of.
    values: list[Value]

    @abstractmethod
    def save(self, slot: Slot) -> None: ...

    @abstractmethod
    def load(self, slot: Slot) -> None: ...

    @abstractmethod
    def move(self, source: Slot, target: Slot) -> None: ...


class _OfNumber(Store):
    def __init__(self, p: Builder, variable: Value, slots: int) -> None:
        self._p, self._variable = p, variable
        self._array = local_array(p, (slots,), variable.dtype)
        self.values = [self._array.value]

    def _read(self, slot: Slot) -> Value:
        held: Any = arrays.load(self._p, arrays.take_inside(self._p, self._array, slot))
        return cast(self._p, held, self._variable.dtype)

    def _write(self, slot: Slot, number: Value) -> None:
        arrays.store(self._p, arrays.take_inside(self._p, self._array, slot), number)

    def save(self, slot: Slot) -> None:
        self._write(slot, recall(self._p, self._variable))

    def load(self, slot: Slot) -> None:
        assign(self._p, self._variable, self._read(slot))

    def move(self, source: Slot, target: Slot) -> None:
        self._write(target, self._read(source))


class _OfLocalArray(Store):
    def __init__(self, p: Builder, array: ArrayValue, shape: tuple[int, ...], slots: int) -> None:
        self._p, self._array, self._shape = p, array, shape
        self._copies = local_array(p, (slots, *shape), array.kind.dtype)
        self.values = [self._copies.value]

    def _at(self, slot: Slot) -> ArrayValue:
        return arrays.take_inside(self._p, self._copies, slot)

    def save(self, slot: Slot) -> None:
        self._p.call(_copy, self._at(slot), self._array, self._shape)

    def load(self, slot: Slot) -> None:
        self._p.call(_copy, self._array, self._at(slot), self._shape)

    def move(self, source: Slot, target: Slot) -> None:
        self._p.call(_copy, self._at(target), self._at(source), self._shape)


class _OfView(Store):
    """No array can hold a view or a handle, so each slot is a variable."""

    def __init__(self, p: Builder, variable: Value, ndim: int | None, slots: int) -> None:
        self._p, self._variable, self._ndim = p, variable, ndim
        self.values = [Value(p, variable.dtype) for _ in range(slots + 1)]
        *self._slots, self._spare = self.values

    def _pass(self, source: Value, target: Value) -> None:
        assign(self._p, target, recall(self._p, source, self._ndim), self._ndim)

    def _with_slot(self, slot: Slot, act: Callable[[Value], None]) -> None:
        for number, variable in enumerate(self._slots):
            self._p.branch(numbers.compare(self._p, "eq", slot, number), partial(act, variable))

    def save(self, slot: Slot) -> None:
        self._with_slot(slot, lambda variable: self._pass(self._variable, variable))

    def load(self, slot: Slot) -> None:
        self._with_slot(slot, lambda variable: self._pass(variable, self._variable))

    def move(self, source: Slot, target: Slot) -> None:
        self._with_slot(source, lambda variable: self._pass(variable, self._spare))
        self._with_slot(target, lambda variable: self._pass(self._spare, variable))


class Stores(Store):
    def __init__(self, p: Builder, memory: Memory, state: Sequence[Node], slots: int) -> None:
        self._stores = list[Store]()
        for node in state:
            if isinstance(node, Contents):
                array, shape = memory.array(node.root), memory.locals[node.root]
                self._stores.append(_OfLocalArray(p, array, shape, slots))
            elif node in memory.kinds:
                self._stores.append(_OfView(p, node, memory.ndim(node), slots))
            else:
                self._stores.append(_OfNumber(p, node, slots))
        self.values = [value for store in self._stores for value in store.values]

    def save(self, slot: Slot) -> None:
        for store in self._stores:
            store.save(slot)

    def load(self, slot: Slot) -> None:
        for store in self._stores:
            store.load(slot)

    def move(self, source: Slot, target: Slot) -> None:
        for store in self._stores:
            store.move(source, target)
