"""The table of everything that a kernel can call. Back ends read it, and know no entry by name."""

import inspect
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

from numbatex.ir.kinds import Kind
from numbatex.ir.program import Program, trace
from numbatex.rules import arithmetic, subscripts

Function = TypeVar("Function", bound=Callable[..., Any])
Rule = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    rule: Rule
    parameters: tuple[str, ...]
    #: Parameters whose integers must be known when the kernel is compiled.
    constants: tuple[str, ...] = ()
    #: For Python's own functions and operators, the argument classes for which it is ours.
    patterns: tuple[tuple[str, ...], ...] = ()
    #: Those for which the rule only explains why nothing compiles.
    refused: tuple[tuple[str, ...], ...] = ()
    #: Whether the last parameter has a star. It takes one tuple, or else each item by itself.
    is_variadic: bool = False

    def names(self, count: int) -> tuple[str, ...]:
        """A parameter for each of that many arguments."""
        if not self.is_variadic:
            return self.parameters
        *fixed, last = self.parameters
        return *fixed, *(f"{last}{i}" for i in range(count - len(fixed)))

    def trace(self, kinds: tuple[Kind, ...]) -> Program:
        return trace(self.name, self.rule, self.names(len(kinds)), kinds)

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.name} runs only in a shader.")


#: numbatex's own functions.
FUNCTIONS: dict[Callable[..., Any], Operation] = {}
#: Each compiler that has been set up asks here to be told of functions that are added later.
ON_NEW_FUNCTION: list[Callable[[Callable[..., Any], Operation], None]] = []


def intrinsic(
    rule: Rule, *options: object, constants: tuple[str, ...] = ()
) -> Callable[[Function], Function]:
    """Make calls of a function in a kernel follow ``rule(*options, program, **arguments)``."""

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters
        is_variadic = any(one.kind is one.VAR_POSITIONAL for one in parameters.values())
        FUNCTIONS[function] = Operation(
            function.__name__,
            partial(rule, *options),
            tuple(parameters),
            constants,
            is_variadic=is_variadic,
        )
        for notify in ON_NEW_FUNCTION:
            notify(function, FUNCTIONS[function])
        return function

    return register


@cache
def operation_of(rule: Rule, *options: object) -> Operation:
    """For the library's own shaders to call, with what ``rule`` takes after the program."""
    parameters = tuple(inspect.signature(rule).parameters)[len(options) + 1 :]
    return Operation(rule.__name__, partial(rule, *options), parameters)


_OPERANDS = ("number", "boolean", "tuple")
_TEXEL_PAIRS = (
    ("texel", "texel"),
    *(("texel", other) for other in _OPERANDS),
    *((other, "texel") for other in _OPERANDS),
)


_TEXEL_TRIPLES = tuple(
    triple for triple in itertools.product(("texel", "number"), repeat=3) if "texel" in triple
)
_MISTAKES = ("tuple", "number"), ("number", "tuple"), ("array", "texel"), ("texel", "array")
#: Python's binary operators that texels have, by their names in ``operator``.
BINARY = {
    "add": ("+", "add"),
    "sub": ("-", "sub"),
    "mul": ("*", "mul"),
    "truediv": ("/", "div"),
    "floordiv": ("//", "floor_divide"),
    "mod": ("%", "remainder"),
    "pow": ("**", "power"),
    "lshift": ("<<", "shift_left"),
    "rshift": (">>", "shift_right"),
    "and": ("&", "and"),
    "or": ("|", "or"),
    "xor": ("^", "xor"),
}


def _binary(symbol: str, opcode: str) -> Operation:
    rule = partial(arithmetic.binary, opcode)
    return Operation(f"{symbol} on a texel", rule, ("left", "right"), (), _TEXEL_PAIRS, _MISTAKES)


def _unary(symbol: str, opcode: str) -> Operation:
    rule = partial(arithmetic.unary, opcode)
    return Operation(f"{symbol} on a texel", rule, ("texel",), (), (("texel",),))


def _extreme(name: str) -> Operation:
    rule = partial(arithmetic.extreme, name)
    patterns = ("texel",), *_TEXEL_PAIRS, *_TEXEL_TRIPLES
    return Operation(f"{name} of a texel", rule, tuple("abc"), (), patterns)


def _on_handle(name: str, rule: Rule, *more: str) -> Operation:
    return Operation(name, rule, ("handle", *more), patterns=(("handle", *("any" for _ in more)),))


_SUMS = ("texel",), ("texel", "number"), ("texels",), ("texels", "any")
OPERATORS: dict[Callable[..., Any], Operation] = {
    operator.getitem: _on_handle("subscript", subscripts.get, "index"),
    operator.setitem: _on_handle("assignment", subscripts.assign, "index", "value"),
    len: _on_handle("len", subscripts.length),
    operator.neg: _unary("-", "neg"),
    operator.pos: _unary("+", ""),
    operator.invert: _unary("~", "invert"),
    abs: _unary("abs", "abs"),
    pow: _binary(*BINARY["pow"]),
    min: _extreme("min"),
    max: _extreme("max"),
    tuple: Operation("tuple", arithmetic.as_tuple, ("texel",), (), (("texel",),)),
    sum: Operation("sum", arithmetic.total, ("items", "start"), (), _SUMS),
    **{
        getattr(operator, f"__{prefix}{name}__"): _binary(*BINARY[name])
        for name in BINARY
        for prefix in ("", "i")
    },
}

ATTRIBUTES = {
    "shape": _on_handle(".shape", subscripts.shape),
    "size": _on_handle(".size", subscripts.size),
    "itemsize": _on_handle(".itemsize", subscripts.itemsize),
    **{
        name: _on_handle(f".{name}", partial(subscripts.static, name))
        for name in ("ndim", "dtype", "channels")
    },
}
