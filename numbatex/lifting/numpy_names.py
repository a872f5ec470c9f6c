"""NumPy's functions that a shader may call. Most are those of numbers, applied to each element."""

import cmath
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from numbatex.ir.texel import is_texel
from numbatex.lifting import arrays, numbers, operators
from numbatex.lifting.builder import Builder
from numbatex.lifting.library import complex_numbers, floats, primitives
from numbatex.lifting.opcodes import mathematics
from numbatex.lifting.small import grids, table
from numbatex.lifting.symbols import (
    Builtin,
    Thing,
    described,
    is_complex,
    is_integer,
    is_number,
    refuse,
)
from numbatex.rules.operations import OPERATORS


def _real_or_complex(name: str, p: Builder, *given: Thing) -> Thing:
    has_complex = any(map(is_complex, given)) and hasattr(cmath, name)
    return p.call(getattr(cmath if has_complex else math, name), *given)


def _keeping_integers(name: str, p: Builder, x: Thing) -> Thing:
    """NumPy rounds a float to a float."""
    if is_integer(x := numbers.real(p, x, f"np.{name}")):
        return x
    if isinstance(x, float):
        return float(mathematics.FUNCTIONS[name](x))
    return primitives.floating(name, p, x)


def _passing_nan(function: Any, on_integers: Any, p: Builder, a: Thing, b: Thing) -> Thing:
    return p.call(on_integers if is_integer(a) and is_integer(b) else function, a, b)


def _on_numbers(name: str, meaning: Any, p: Builder, /, *given: Thing, **keywords: Thing) -> Thing:
    operands = [p.present(thing) for thing in given]
    if "out" in keywords or len(given) > getattr(getattr(np, name), "nin", len(given)):
        refuse(f"in a shader, np.{name} takes no `out`. Use its result.")
    is_operator = meaning in OPERATORS and any(map(is_texel, operands))
    everything = [*operands, *keywords.values()]
    if not is_operator and any(map(grids.is_array_like, everything)):

        def of_numbers(*group: Thing) -> Thing:
            named = dict(zip(keywords, group[len(given) :]))
            return p.call(meaning, *group[: len(given)], **named)

        return grids.elementwise(p, of_numbers, f"np.{name}", *everything)
    for thing in () if is_operator else operands:
        if thing is not None and not is_number(thing):
            refuse(f"in a shader, np.{name} takes numbers, and got {described(thing)}.")
    return p.call(meaning, *operands, **keywords)


_AS_IN_MATH = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot fabs"
_AS_IN_MATH += " copysign nextafter frexp ldexp modf gcd isnan isinf isfinite degrees radians"
_AS_OPERATORS = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "power": "pow"},
    **{"floor_divide": "floordiv", "remainder": "mod", "negative": "neg", "positive": "pos"},
    **{"left_shift": "lshift", "right_shift": "rshift", "invert": "invert", "logical_not": "not"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"equal": "eq", "not_equal": "ne", **{f"bitwise_{n}": n for n in ("and", "or", "xor")}},
}
_NUMPY: dict[str, Any] = {
    **{name: Builtin(partial(_real_or_complex, name)) for name in _AS_IN_MATH.split()},
    **{
        f"arc{name}": Builtin(partial(_real_or_complex, f"a{name}"))
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
    **{name: getattr(operator, f"__{short}__") for name, short in _AS_OPERATORS.items()},
    **{n: Builtin(partial(_keeping_integers, n)) for n in ("floor", "ceil", "trunc", "rint")},
    "minimum": Builtin(partial(_passing_nan, floats.minimum, min)),
    "maximum": Builtin(partial(_passing_nan, floats.maximum, max)),
    "fmod": floats.truncated_modulo,
    "round": floats.numpys_round,
    "around": floats.numpys_round,
    "fmin": min,
    "fmax": max,
    "absolute": abs,
    "clip": floats.clip,
    "sign": floats.sign,
    "where": primitives.choose,
    "deg2rad": math.radians,
    "rad2deg": math.degrees,
    "conjugate": complex_numbers.conjugate,
    "angle": cmath.phase,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "square": lambda x: x * x,
    "signbit": lambda x: math.copysign(1, x) < 0,
    "logical_and": lambda a, b: bool(a) & bool(b),
    "logical_or": lambda a, b: bool(a) | bool(b),
    "logical_xor": lambda a, b: bool(a) ^ bool(b),
}
FUNCTIONS: dict[object, Builtin] = {
    getattr(np, n): Builtin(partial(_on_numbers, n, m)) for n, m in _NUMPY.items()
}
FUNCTIONS |= table.FUNCTIONS


def _limits(function: Callable[..., Any], p: Builder, dtype: Thing) -> Thing:
    if (found := operators.folded(function, arrays.as_dtype(dtype) or "")) is None:
        refuse(f"np.{function.__name__} does not apply to {described(dtype)}.")
    return found


FUNCTIONS |= {function: Builtin(partial(_limits, function)) for function in (np.finfo, np.iinfo)}
