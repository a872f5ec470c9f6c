"""Calls that only Numba can see into, such as those of an ``@overload`` or of ``print``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from numba import cuda

from numbatex.errors import KernelMisuseError
from numbatex.ir.kinds import Array, Constant, Kind
from numbatex.ir.program import (
    ArrayValue,
    ComplexValue,
    HandleValue,
    Held,
    Step,
    Value,
    kind_of,
    leaves,
    symbol_of,
)
from numbatex.ir.texel import is_texel
from numbatex.lifting import intrinsics, numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.numbers import DOUBLE, SINGLE, WEAK
from numbatex.lifting.small import grids
from numbatex.lifting.symbols import (
    SmallArray,
    Thing,
    described,
    is_integer,
    is_number,
    like,
    refuse,
)


@dataclass(frozen=True)
class Unseen:
    """A call with its constants filled in. It takes a number, an array or a handle at a time."""

    compiled: Any
    #: What the function takes and returns, in the calling program's values.
    arguments: tuple[Any, ...]
    result: Any
    message: str

    def __call__(self, *inputs: Any) -> list[Any]:
        """From the step's inputs to its outputs, for Python that was made from the program."""
        given = iter(inputs)
        arguments = [
            symbol.dtype.type(complex(next(given), next(given)))
            if isinstance(symbol, ComplexValue)
            else symbol.dtype.type(next(given))
            if isinstance(symbol, Value)
            else next(given)
            for symbol in self.arguments
        ]
        return [x for x in intrinsics.flattened(self.compiled(*arguments)) if x is not None]


def _spelled(thing: Thing, parameters: list[Any], scope: dict[str, Any]) -> str:
    """Python that rebuilds an argument, whose varying parts are added to ``parameters``."""
    if isinstance(thing, Value | ComplexValue | ArrayValue | HandleValue):
        parameters.append(thing)
        return f"a{len(parameters) - 1}"
    if isinstance(thing, str | int | None):
        return repr(thing)
    name = f"g{len(scope)}"
    scope[name] = type(thing) if isinstance(thing, tuple) else thing
    if not isinstance(thing, tuple):
        return name
    items = "".join(f"{_spelled(item, parameters, scope)}, " for item in thing)
    return f"{name if hasattr(thing, '_fields') else ''}({items})"


def _prepared(p: Builder, thing: Thing, is_double: bool) -> Thing:
    thing = p.present(thing)
    if isinstance(thing, SmallArray):
        refuse("a function that only Numba can compile takes no small array. Pass tuple(p) or *p.")
    if isinstance(thing, tuple) and not is_texel(thing):
        return like(thing, [_prepared(p, item, is_double) for item in thing])
    if isinstance(thing, int) or not (is_number(thing) or is_texel(thing)):
        return thing
    return intrinsics.as_symbol(p, thing, DOUBLE if is_double else SINGLE, DOUBLE)


def _is_float(thing: Thing) -> bool:
    return is_number(thing) and not is_integer(thing)


def _is_fixed_float(thing: Thing) -> bool:
    return _is_float(thing) and type(thing) is Value


def _weakened(p: Builder, result: Thing) -> Thing:
    if isinstance(result, tuple):
        return like(result, [_weakened(p, item) for item in result])
    if isinstance(result, ComplexValue):
        return ComplexValue(*_weakened(p, (result.real, result.imag)))
    return numbers.cast(p, result, WEAK) if intrinsics.holds_double(result) else result


def _may_write(p: Builder, function: Any, kinds: tuple[Kind, ...], position: int) -> bool:
    """Numba refuses a store into a read-only array, and that is all that it shows."""
    kind = kinds[position]
    if not isinstance(kind, Array) or not kind.writable:
        return getattr(kind, "role", None) == "surface"
    frozen = (*kinds[:position], replace(kind, writable=False), *kinds[position + 1 :])
    try:
        p.options.compiler.compiled(function, frozen)
    except KernelMisuseError:
        return True
    # A record, and whatever takes an address, can be written even so.
    return kind.dtype.kind == "V"


def call(p: Builder, function: Any, given: Sequence[Thing], keywords: dict[str, Thing]) -> Thing:
    """``function`` may be a name such as "cuda.clz", which Numba knows only as an attribute."""
    if function is print:  # A GPU prints only numbers and strings.
        parts = (grids.grid_of(p, x, "").flat if isinstance(x, SmallArray) else [x] for x in given)
        given = [item for part in parts for item in part]
    everything = list(intrinsics.flattened([*given, *keywords.values()]))
    typed = [x for x in everything if isinstance(x, ArrayValue | HandleValue) or _is_fixed_float(x)]
    # With nothing of a fixed precision beside them, weak floats keep their digits and stay weak.
    is_weak = function is not print and not typed and any(map(_is_float, everything))
    is_double = is_weak or p.options.double or any(map(intrinsics.holds_double, everything))
    parameters: list[Any] = []
    scope: dict[str, Any] = {"__name__": __name__, "function": function, "cuda": cuda}
    texts = [
        prefix + _spelled(_prepared(p, thing, is_double), parameters, scope)
        for prefix, thing in [
            *(("", x) for x in given),
            *((f"{k}=", x) for k, x in keywords.items()),
        ]
    ]
    names = ", ".join(f"a{i}" for i in range(len(parameters)))
    callee = function if isinstance(function, str) else "print" if function is print else "function"
    exec(f"def unseen({names}): return {callee}({', '.join(texts)})", scope)
    wrapper, kinds = scope["unseen"], tuple(map(kind_of, parameters))
    try:
        compiled, returned = p.options.compiler.compiled(wrapper, kinds)
    except KernelMisuseError as error:
        arguments = ", ".join(map(described, (*given, *keywords.values())))
        refuse(f"Numba cannot compile {described(function)} for ({arguments}): {error}")
    outputs: list[Value] = []
    blank = symbol_of(p, returned)
    if not all(is_number(x) or x == Constant(None) for x in intrinsics.flattened(blank)):
        refuse(f"{described(function)} must return numbers or tuples of them to a shader.")
    result = intrinsics.rebuilt(p, blank, outputs, is_wide=True)
    inputs = tuple(leaves(tuple(parameters)))
    written = tuple(
        inputs.index(parameter.value)
        for position, parameter in enumerate(parameters)
        if _may_write(p, wrapper, kinds, position)
    )
    message = p.message(f"{described(function)} raised an exception")
    held = Held(Unseen(compiled, tuple(parameters), result, message), described(function))
    p.steps.append(Step("opaque", inputs, tuple(outputs), (held, written), p.place))
    return _weakened(p, result) if is_weak and not p.options.double else result
