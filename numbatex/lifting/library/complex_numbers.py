"""Complex arithmetic, and the functions of ``cmath``. The inverses follow Kahan's formulas."""

import cmath
import math
from collections.abc import Callable
from typing import Any

from numbatex.lifting.builder import Builder
from numbatex.lifting.library import powers
from numbatex.lifting.symbols import Builtin, Thing, known_integer

#: Python multiplies up to this power, which keeps whole results exact.
_LARGEST_WHOLE = 100


def conjugate(z: Any) -> Any:
    return complex(z.real, -z.imag) if isinstance(z, complex) else z


def _multiply(a: Any, b: Any) -> complex:
    if not isinstance(a, complex):
        return complex(a * b.real, a * b.imag)
    if not isinstance(b, complex):
        return complex(a.real * b, a.imag * b)
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _divide(a: Any, b: Any) -> complex:
    """Smith's method, which does not overflow on the way."""
    if not isinstance(b, complex):
        return complex(a.real / b, a.imag / b)
    if abs(b.real) >= abs(b.imag):
        ratio = b.imag / b.real
        return complex(a.real + a.imag * ratio, a.imag - a.real * ratio) / (b.real + b.imag * ratio)
    ratio = b.real / b.imag
    return complex(a.real * ratio + a.imag, a.imag * ratio - a.real) / (b.real * ratio + b.imag)


def _by_logarithm(a: Any, b: Any) -> complex:
    if a == 0:
        return complex(1 if b == 0 else 0 if b.real > 0 else math.nan, 0)
    return cmath.exp(b * cmath.log(a))


def by_squaring(z: complex, exponent: int) -> complex:
    total, count = 1 + 0j, abs(exponent)
    while count:
        if count & 1:
            total = total * z
        z, count = z * z, count >> 1
    return 1 / total if exponent < 0 else total


def any_power(a: Any, b: Any) -> complex:
    if b.imag == 0 and abs(b.real) <= _LARGEST_WHOLE and int(b.real) == b.real:
        return by_squaring(complex(a), int(b.real))
    return _by_logarithm(a, b)


def _power(p: Builder, a: Thing, b: Thing) -> Thing:
    known = known_integer(b)
    if known is not None and 0 < known <= _LARGEST_WHOLE:
        return p.call(powers.plainly_by_bits, a, powers.bits_of(known))
    return p.call(any_power, a, b)


OPERATORS: dict[str, Any] = {
    "add": lambda a, b: complex(a.real + b.real, a.imag + b.imag),
    "sub": lambda a, b: complex(a.real - b.real, a.imag - b.imag),
    "mul": _multiply,
    "truediv": _divide,
    "pow": Builtin(_power),
    "eq": lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    "ne": lambda a, b: (a.real != b.real) | (a.imag != b.imag),
    "neg": lambda z: complex(-z.real, -z.imag),
    "pos": lambda z: z,
    "abs": lambda z: math.hypot(z.real, z.imag),
}


def _exp(z: complex) -> complex:
    size = math.exp(z.real)
    return complex(size * math.cos(z.imag), z.imag if z.imag == 0 else size * math.sin(z.imag))


def _log(z: complex, base: Any = None) -> complex:
    natural = complex(math.log(abs(z)), cmath.phase(z))
    return natural if base is None else natural / cmath.log(base)


def _sqrt(z: complex) -> complex:
    larger = math.sqrt(abs(z.real) / 2 + abs(z) / 2)
    smaller = 0 if larger == 0 else abs(z.imag) / (2 * larger)
    if z.real < 0:
        return complex(smaller, math.copysign(larger, z.imag))
    return complex(larger, math.copysign(smaller, z.imag))


def _turned(z: complex) -> complex:
    return complex(-z.imag, z.real)


def _turned_back(z: complex) -> complex:
    return complex(z.imag, -z.real)


def _tanh(z: complex) -> complex:
    x, y, inverse = math.tanh(z.real), math.tan(z.imag), 1 / math.cosh(z.real)
    return complex(x * (1 + y * y), y * inverse * inverse) / (1 + (x * y) ** 2)


def _roots(z: complex) -> tuple[complex, complex]:
    return _sqrt(complex(1 - z.real, -z.imag)), _sqrt(complex(1 + z.real, z.imag))


def _asin(z: complex) -> complex:
    a, b = _roots(z)
    return complex(math.atan2(z.real, (a * b).real), math.asinh((conjugate(a) * b).imag))


def _acos(z: complex) -> complex:
    a, b = _roots(z)
    return complex(2 * math.atan2(a.real, b.real), math.asinh((conjugate(b) * a).imag))


def _acosh(z: complex) -> complex:
    a, b = _sqrt(complex(z.real - 1, z.imag)), _sqrt(complex(z.real + 1, z.imag))
    return complex(math.asinh((conjugate(a) * b).real), 2 * math.atan2(a.imag, b.real))


def _atanh(z: complex) -> complex:
    x, y = abs(z.real), z.imag
    real = math.log1p(4 * x / ((1 - x) ** 2 + y * y)) / 4
    return complex(math.copysign(real, z.real), math.atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2)


#: By their names in ``cmath``. Each is given a complex first argument.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "exp": _exp,
    "log": _log,
    "log10": lambda z: _log(z) / math.log(10),
    "sqrt": _sqrt,
    "phase": lambda z: math.atan2(z.imag, z.real),
    "polar": lambda z: (abs(z), cmath.phase(z)),
    "sinh": lambda z: complex(
        math.sinh(z.real) * math.cos(z.imag), math.cosh(z.real) * math.sin(z.imag)
    ),
    "cosh": lambda z: complex(
        math.cosh(z.real) * math.cos(z.imag), math.sinh(z.real) * math.sin(z.imag)
    ),
    "tanh": _tanh,
    "sin": lambda z: _turned_back(cmath.sinh(_turned(z))),
    "cos": lambda z: cmath.cosh(_turned(z)),
    "tan": lambda z: _turned_back(_tanh(_turned(z))),
    "asin": _asin,
    "acos": _acos,
    "atan": lambda z: _turned_back(_atanh(_turned(z))),
    "asinh": lambda z: _turned_back(_asin(_turned(z))),
    "acosh": _acosh,
    "atanh": _atanh,
    "isnan": lambda z: math.isnan(z.real) | math.isnan(z.imag),
    "isinf": lambda z: math.isinf(z.real) | math.isinf(z.imag),
    "isfinite": lambda z: math.isfinite(z.real) & math.isfinite(z.imag),
}
