"""Programs: what an operation becomes once its arguments' kinds are known.

A rule is a Python function that is run once on symbolic arguments, and a shader is read by
``lifting``. The steps that either records are handed to a compiler's emitter, or turned into Python
by ``ir.python``.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from numbatex.errors import KernelMisuseError
from numbatex.ir.kinds import Array, Constant, Foreign, Group, Kind, words
from numbatex.ir.texel import TEXELS, is_texel
from numbatex.spec.description import Description
from numbatex.spec.formats import part_dtype

U8, I32, U32, I64, U64, F32, F64 = map(np.dtype, ("u1", "i4", "u4", "i8", "u8", "f4", "f8"))
BOOL, F16, WHOLE_ARRAY = map(np.dtype, ("?", "f2", "O"))


@dataclass(eq=False)
class Value:
    """A number in a register, or an immediate. Its arithmetic is never fused or reordered."""

    program: "Program"
    dtype: np.dtype
    immediate: float | None = None

    def __add__(self, other: "Operand") -> "Value":
        return self.program.compute("add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.program.compute("sub", self, other)

    def __rsub__(self, other: float) -> "Value":
        return self.program.compute("sub", other, self)

    def __mul__(self, other: "Operand") -> "Value":
        return self.program.compute("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self.program.compute("div", self, other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.program.compute("div", other, self)

    __radd__, __rmul__ = __add__, __mul__

    def to(self, dtype: np.dtype) -> "Value":
        """Convert by value. Floats truncate and saturate on the way to integers, which wrap."""
        return self if dtype == self.dtype else self.program.emit("convert", [self], [dtype])[0]

    def saturated(self, dtype: np.dtype) -> "Value":
        """Convert an integer so that a value out of range stays out of range."""
        if np.can_cast(self.dtype, dtype):
            return self.to(dtype)
        return self.program.emit("saturate", [self], [dtype])[0]

    def bits_as(self, dtype: np.dtype) -> "Value":
        return self.program.emit("move", [self], [dtype])[0]


Operand: TypeAlias = Value | float


@dataclass(frozen=True)
class HandleValue:
    description: Description
    value: Value


@dataclass(frozen=True)
class ArrayValue:
    kind: Array
    #: Stands for the whole array among a step's inputs.
    value: Value


@dataclass(frozen=True)
class ComplexValue:
    real: Value
    imag: Value

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(f"c{2 * self.real.dtype.itemsize}")


#: What a rule takes and returns. A kind that has no value at run time stands for itself.
Symbol: TypeAlias = (
    "Value | ComplexValue | HandleValue | ArrayValue | Constant | Foreign | tuple[Symbol, ...]"
)
#: ``a <test> b``, where the test is "lt", "le", "gt", "ge", "eq", "ne" or "below".
#: "below" compares integers as unsigned, and so means ``0 <= a < b``.
Comparison: TypeAlias = tuple[Operand, str, Operand]


class Place(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, eq=False)
class Step:
    opcode: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    options: tuple[Any, ...]
    place: Place | None = None
    #: For a check in a derivative, the check of the function's own program that it repeats.
    original: "Step | None" = None

    @property
    def blocks(self) -> list["Block"]:
        return [option for option in self.options if isinstance(option, Block)]


@dataclass(frozen=True)
class Block:
    """Steps within a step. A value may be used only where every path has made it."""

    steps: list[Step]
    results: tuple[Value, ...] = ()


class Label:
    """Names a scope or a loop, for the jumps within it."""


@dataclass(frozen=True, eq=False)
class Held:
    """A Python object among a step's options."""

    value: Any
    #: How it prints. Two objects that print alike must give the same code.
    text: str


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, and those within their blocks."""
    for step in steps:
        yield step
        for block in step.blocks:
            yield from all_steps(block.steps)


def rewritten(steps: Sequence[Step], change: Callable[[Step], Sequence[Step]]) -> list[Step]:
    """A copy in which ``change`` has replaced each step, after the steps within it."""
    made: list[Step] = []
    for step in steps:
        if step.blocks:
            options = [
                Block(rewritten(o.steps, change), o.results) if isinstance(o, Block) else o
                for o in step.options
            ]
            made += change(replace(step, options=tuple(options)))
        else:
            made += change(step)
    return made


class Known(NamedTuple):
    """What a shader's launch has shown of all the arrays that a program is given."""

    #: None is empty, and each has under 2**30 bytes from end to end, and as few along any axis.
    is_small: bool = False
    #: Each is in global memory, and its last axis has no gaps and starts at a multiple of 16 bytes.
    has_aligned_rows: bool = False
    #: None can be in a thread's own memory, so an addition need not ask where it is.
    is_global: bool = False


NOTHING_KNOWN = Known()


@dataclass(eq=False)
class Program:
    name: str
    #: The symbolic arguments, by parameter name.
    arguments: dict[str, Symbol] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    result: "Symbol | None" = None
    #: How the user could make this call much faster, if there is a way.
    advice: str = ""
    #: Whether it was read from a function, and not traced from a rule.
    is_lifted: bool = False
    #: The rule that it was traced from.
    rule: Any = None
    #: Where the steps that are recorded next come from.
    place: Place | None = None
    known: Known = NOTHING_KNOWN

    def refuse(self, message: str) -> NoReturn:
        raise KernelMisuseError(f"{self.name}: {message}")

    def refuse_argument(self, name: str, argument: Symbol, wanted: str, fix: str = "") -> NoReturn:
        self.refuse(f"{name} must be {wanted}, got {words(kind_of(argument))}. {fix}".strip())

    def emit(
        self, opcode: str, inputs: Sequence[Value], dtypes: Sequence[np.dtype], *options: object
    ) -> tuple[Value, ...]:
        outputs = tuple(Value(self, dtype) for dtype in dtypes)
        self.steps.append(Step(opcode, tuple(inputs), outputs, options, self.place))
        return outputs

    def constant(self, number: float, dtype: np.dtype) -> Value:
        """A constant in a register, for the places where PTX takes no immediate."""
        return Value(self, dtype, dtype.type(number).item()).bits_as(dtype)

    def _alike(self, *operands: Operand) -> list[Value]:
        (dtype,) = {operand.dtype for operand in operands if isinstance(operand, Value)}
        return [
            operand
            if isinstance(operand, Value)
            else Value(self, dtype, dtype.type(operand).item())
            for operand in operands
        ]

    def compute(self, opcode: str, *operands: Operand) -> Value:
        """Arithmetic on operands of one type."""
        values = self._alike(*operands)
        return self.emit(opcode, values, [values[0].dtype])[0]

    def fma(self, a: Operand, b: Operand, c: Operand) -> Value:
        return self.compute("fma", a, b, c)

    def where(self, a: Operand, test: str, b: Operand, then: Operand, otherwise: Operand) -> Value:
        """``then if a <test> b else otherwise``; see ``Comparison``."""
        choices = self._alike(then, otherwise)
        return self.emit("select", [*self._alike(a, b), *choices], [choices[0].dtype], test)[0]

    def all_hold(self, comparisons: Sequence[Comparison]) -> Value:
        """A flag that is 1 if every comparison holds, and else 0."""
        operands = [value for a, _, b in comparisons for value in self._alike(a, b)]
        return self.emit("all_hold", operands, [U32], *(test for _, test, _ in comparisons))[0]

    def fail_if(self, flag: Value, error: type[Exception], message: str) -> None:
        """Raise one of Python's built-in errors at run time, or on a GPU print it and fault."""
        self.emit("fail", [flag], [], error.__name__, message)

    def _block(self, body: Callable[[], Sequence[Value] | None]) -> Block:
        outer, self.steps = self.steps, []
        try:
            return Block(self.steps, tuple(body() or ()))
        finally:
            self.steps = outer

    def branch(
        self,
        flag: Value,
        then: Callable[[], Sequence[Value] | None],
        otherwise: Callable[[], Sequence[Value] | None] = tuple,
    ) -> list[Value]:
        """Run only the steps of one of two functions, which return values of the same types."""
        blocks = self._block(then), self._block(otherwise)
        dtypes, others = ([value.dtype for value in block.results] for block in blocks)
        assert dtypes == others
        return list(self.emit("branch", [flag], dtypes, *blocks))


def leaves(symbol: "Symbol | None") -> Iterator[Value]:
    """The values that a symbol is made of, in order."""
    if isinstance(symbol, Value):
        yield symbol
    elif isinstance(symbol, HandleValue | ArrayValue):
        yield symbol.value
    elif isinstance(symbol, ComplexValue):
        yield from (symbol.real, symbol.imag)
    elif isinstance(symbol, tuple):
        for part in symbol:
            yield from leaves(part)


def kind_of(symbol: Symbol) -> Kind:
    if isinstance(symbol, Value | ComplexValue):
        return symbol.dtype
    if isinstance(symbol, HandleValue):
        return symbol.description
    if isinstance(symbol, ArrayValue):
        return symbol.kind
    if isinstance(symbol, tuple):
        return Group(tuple(map(kind_of, symbol)), is_texel(symbol))
    return symbol


def symbol_of(program: Program, kind: Kind) -> Symbol:
    if isinstance(kind, np.dtype):
        parts = Value(program, part_dtype(kind)), Value(program, part_dtype(kind))
        return ComplexValue(*parts) if kind.kind == "c" else parts[0]
    if isinstance(kind, Array):
        return ArrayValue(kind, Value(program, WHOLE_ARRAY))
    if isinstance(kind, Description):
        return HandleValue(kind, Value(program, U64))
    if isinstance(kind, Group):
        items = [symbol_of(program, item) for item in kind.items]
        return TEXELS[len(items)](*items) if kind.texel else tuple(items)
    return kind


@cache
def trace(
    name: str,
    rule: Callable[..., "Symbol | None"],
    parameters: tuple[str, ...],
    kinds: tuple[Kind, ...],
    known: Known = NOTHING_KNOWN,
) -> Program:
    """The program for one call, or ``KernelMisuseError``. Every back end asks here."""
    program = Program(name, rule=rule, known=known)
    program.arguments = {p: symbol_of(program, kind) for p, kind in zip(parameters, kinds)}
    program.result = rule(program, **program.arguments)
    return program
