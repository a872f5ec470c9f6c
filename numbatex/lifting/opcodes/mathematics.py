"""The C library's functions, which every device has, for Python to run. None of them raises."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except OverflowError:
        return math.copysign(math.inf, x)
    except ValueError:
        return math.nan if x else math.copysign(math.inf, x)


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (OverflowError, ValueError):
        return math.inf


def _remainder(a: float, b: float) -> float:
    return math.remainder(a, b) if b and not math.isinf(a) else math.nan


_SAME_IN_NUMPY = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh"
_SAME_IN_NUMPY += " floor ceil trunc rint fmod hypot copysign nextafter"
_INVERSES = "sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"
#: By their names in C.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _INVERSES},
    "pow": np.power,
    "erf": math.erf,
    "erfc": math.erfc,
    "tgamma": _gamma,
    "lgamma": _log_gamma,
    "remainder_nearest": _remainder,
}


def mathematics(name: str, kind: type[np.floating[Any]], *operands: float) -> float:
    with np.errstate(all="ignore"):
        return float(FUNCTIONS[name](*map(kind, operands)))


def ldexp(x: float, exponent: int) -> float:
    with np.errstate(all="ignore"):
        return float(np.ldexp(x, np.int32(exponent)))


def exact_fma(a: float, b: float, c: float) -> float:
    """Rounded once, to float64."""
    rough = a * b + c
    if not math.isfinite(rough) or not (a and b):
        return rough
    return float(Fraction(a) * Fraction(b) + Fraction(c))
