"""Reading a function for its derivatives, where those of the language's own code would be wrong.

That code chooses between formulas that have the same value but not the same slope. So each such
function is given a stand-in, which is smooth wherever the function is.
"""

import cmath
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from numbatex.derivatives.constants import stop_gradient
from numbatex.ir.program import ComplexValue, Value
from numbatex.lifting import calls, merging, numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.library import complex_numbers, floats, powers, rows
from numbatex.lifting.library.primitives import pow_
from numbatex.lifting.symbols import Thing, is_complex, is_constant, like


def _whole_power(x: float, is_negative: bool, bits: tuple[bool, ...]) -> float:
    power: float = powers.plainly_by_bits(1 / x if is_negative else x, bits)
    return power


def _complex_power(a: Any, b: Any) -> complex:
    fixed = stop_gradient(b)
    if isinstance(b, int):
        return complex_numbers.by_squaring(complex(a), b)
    logarithm = cmath.log(1 if a == 0 else a)
    return complex_numbers.any_power(a, fixed) * cmath.exp((b - fixed) * logarithm)


_STAND_INS: dict[object, Callable[..., Any]] = {
    powers.of_float: lambda x, exponent: pow_(x, exponent),
    powers.by_bits: _whole_power,
    floats.modulo: lambda a, b: a - b * floats.floor_divide(a, b),
    floats.round_float: lambda x, digits, ten: 0.0,
    rows.lost: lambda before, term, after: 0.0,
    floats.sign: lambda x: 0,
    floats.modf: lambda x: (x, 0.0),
    complex_numbers.FUNCTIONS["exp"]: lambda z: cmath.rect(math.exp(z.real), z.imag),
    complex_numbers.FUNCTIONS["sqrt"]: lambda z: cmath.rect(math.sqrt(abs(z)), cmath.phase(z) / 2),
    complex_numbers.FUNCTIONS["atanh"]: lambda z: (cmath.log(1 + z) - cmath.log(1 - z)) / 2,
    complex_numbers.any_power: _complex_power,
}


def register(function: Callable[..., Any], stand_in: Callable[..., Any]) -> None:
    """A shader that calls the library's function gets its values, and the stand-in's slopes."""
    _STAND_INS[function] = stand_in


def _changing_like(p: Builder, thing: Thing, other: Thing) -> Thing:
    if isinstance(thing, tuple):
        return like(thing, [_changing_like(p, *pair) for pair in zip(thing, other)])
    if is_constant(thing):
        return thing
    if is_complex(thing):
        return ComplexValue(*_changing_like(p, numbers.parts(thing), numbers.parts(other)))
    return numbers.alike(p, "like", [thing, other], numbers.type_of(thing))


def _stopped(p: Builder, thing: Thing) -> Thing:
    def stop(value: Value, ndim: int | None) -> Value:
        if value.immediate is not None:
            return value
        if value.dtype.kind == "f":  # A weak float's precision passes only through arithmetic.
            return numbers.alike(p, "like", [value, 0], numbers.type_of(value))
        stopped = p.record("stop", [value], type(value)(p, value.dtype))
        for known in (p.shapes, p.lengths, p.roots):
            if value in known:
                known[stopped] = known[value]  # type: ignore[assignment]
        return stopped

    return merging.mapped(thing, stop)


class Reader:
    """Takes the place of ``calls.call``."""

    def __init__(self) -> None:
        #: A stand-in may call the function that it stands for.
        self._within: set[object] = set()

    def __call__(
        self, p: Builder, function: Thing, given: Sequence[Thing], keywords: dict[str, Thing]
    ) -> Thing:
        result = calls.call(p, function, given, keywords)
        if function is stop_gradient:
            return _stopped(p, result)
        if not isinstance(function, Hashable) or function not in _STAND_INS.keys() - self._within:
            return result
        self._within.add(function)
        try:
            return _changing_like(p, result, p.call(_STAND_INS[function], *given, **keywords))
        finally:
            self._within.remove(function)
