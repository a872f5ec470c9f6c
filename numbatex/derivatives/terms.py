"""Each step's derivative, as a sum of terms. Both modes and the analysis read these alone.

A term says that a change at its *source*, times a slope, is added to the change at its *target*.
Forward mode does just that. Reverse mode swaps the two.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numbatex.derivatives.request import slope_dtype
from numbatex.derivatives.steps import cast
from numbatex.ir.program import ArrayValue, Value
from numbatex.lifting import arrays
from numbatex.lifting.builder import Builder
from numbatex.lifting.symbols import Number
from numbatex.spec.formats import part_dtype


@dataclass(frozen=True)
class Variable:
    value: Value


@dataclass(frozen=True, eq=False)
class InMemory(ABC):
    """A real number that an array or a texture holds, or a weighted sum of such numbers.

    Its changes are in the *shadow*, which is an array of the same shape.
    """

    view: Value

    @abstractmethod
    def read(self, p: Builder, shadow: ArrayValue) -> Value: ...

    @abstractmethod
    def add(self, p: Builder, shadow: ArrayValue, change: Value) -> None: ...

    def set(self, p: Builder, shadow: ArrayValue, change: Number) -> None:
        raise NotImplementedError

    @property
    def group(self) -> Hashable:
        """Ports of one class and one view have the same, if one call can serve them all."""
        return self

    def read_all(self, p: Builder, shadow: ArrayValue, ports: Sequence[Any]) -> list[Value]:
        """The ports are of its group, as those of :meth:`add_all` are."""
        return [port.read(p, shadow) for port in ports]

    def add_all(self, p: Builder, shadow: ArrayValue, changes: Sequence[tuple[Any, Value]]) -> None:
        for port, change in changes:
            port.add(p, shadow, change)


def real_part(p: Builder, array: ArrayValue, part: int) -> ArrayValue:
    """A view of the real or the imaginary parts, if the array is complex."""
    if array.kind.dtype.kind != "c":
        return array
    half = part_dtype(array.kind.dtype)
    return arrays.part(p, array, half, part * half.itemsize)


def add_to_cell(p: Builder, cell: ArrayValue, change: Value) -> None:
    """``finishing`` makes it a plain update wherever that is safe."""
    p.emit("add_into", [cell.value, cast(p, change, cell.kind.dtype)], [], False, cell.kind.dtype)


def read_cell(p: Builder, cell: ArrayValue) -> Value:
    return cast(p, arrays.load(p, cell), slope_dtype(cell.kind.dtype))  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Cell(InMemory):
    """The one element of a view with no axes."""

    part: int = 0

    def read(self, p: Builder, shadow: ArrayValue) -> Value:
        return read_cell(p, real_part(p, shadow, self.part))

    def add(self, p: Builder, shadow: ArrayValue, change: Value) -> None:
        add_to_cell(p, real_part(p, shadow, self.part), change)

    def set(self, p: Builder, shadow: ArrayValue, change: Number) -> None:
        arrays.store(p, real_part(p, shadow, self.part), change)


class Whole(InMemory):
    """All of an array, which can only be set to zero."""

    def read(self, p: Builder, shadow: ArrayValue) -> Value:
        raise NotImplementedError

    def add(self, p: Builder, shadow: ArrayValue, change: Value) -> None:
        raise NotImplementedError

    def set(self, p: Builder, shadow: ArrayValue, change: Number) -> None:
        p.emit("clear", [shadow.value], [])


Port = Value | Variable | InMemory


class Term(NamedTuple):
    source: Port
    target: Port
    #: A constant, or what records the slope. It uses only values, so it may run at any later time.
    slope: int | Callable[[Builder], Number] = 1


class Linear(NamedTuple):
    terms: Sequence[Term] = ()
    #: The targets that lose what they held.
    overwritten: Sequence[Port] = ()
    #: If some slopes come from memory, this records the step together with those.
    with_slopes: Callable[[Builder], None] | None = None
    #: Why the terms must not be needed, if their slopes are unknown.
    problem: str = ""
