"""The slope of each operation on numbers, by each of its operands.

A slope is a constant, or a function in the language of shaders. That takes the operands and then
the result, and may give a boolean, which lets a tangent through or stops it. None stands for zero.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from numbatex.lifting.library.primitives import choose, floating, pow_, rint
from numbatex.lifting.symbols import Builtin

Slope = Callable[..., Any] | int | None
#: A product that is zero if either factor is, even where the other is infinite or NaN.
scale = Builtin(partial(floating, "scale"))
_SERIES = 1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12
_SHIFTS = tuple(range(10))


def _digamma(x: float) -> float:
    """By reflection, then recurrence, and then the asymptotic series."""
    is_reflected = x < 0.5
    near = choose(is_reflected, 1 - x, x)
    total = choose(is_reflected, -math.pi / math.tan(math.pi * (x - rint(x))), 0)
    for shift in _SHIFTS:
        total -= 1 / (near + shift)
    far, series = near + len(_SHIFTS), 0.0
    for coefficient in _SERIES:
        series = (series + coefficient) / (far * far)
    return total + math.log(far) - 0.5 / far - series


def _over(a: float, length: float) -> float:
    return choose(length == 0, 0, a / length)


def _over_square(a: float, b: float) -> float:
    """``a / (a**2 + b**2)``, without overflow."""
    length = math.hypot(a, b)
    return _over(_over(a, length), length)


def _sign(x: float) -> float:
    return choose(x > 0, 1.0, choose(x < 0, -1.0, 0.0))


_PRODUCT = (lambda a, b, y: b, lambda a, b, y: a)
_POWER = (
    lambda a, b, y: scale(b, pow_(a, b - 1)),
    lambda a, b, y: choose((a == 0) & (b >= 0), 0, y * math.log(a)),
)
_REMAINDER = (1, lambda a, b, y: rint((y - a) / b))
SLOPES: dict[str, tuple[Slope, ...]] = {
    "add": (1, 1),
    "sub": (1, -1),
    "neg": (-1,),
    "mul": _PRODUCT,
    "product": _PRODUCT,
    "scale": _PRODUCT,
    "fma": (lambda a, b, c, y: b, lambda a, b, c, y: a, 1),
    "div": (lambda a, b, y: 1 / b, lambda a, b, y: -y / b),
    "abs": (lambda x, y: _sign(x),),
    "min": (lambda a, b, y: a == y, lambda a, b, y: a != y),
    "max": (lambda a, b, y: a == y, lambda a, b, y: a != y),
    "choose": (None, lambda flag, a, b, y: flag, lambda flag, a, b, y: not flag),
    # It gives its first operand, and changes as its second does.
    "like": (None, 1),
    "pow": _POWER,
    "power": _POWER,
    "sqrt": (lambda x, y: 0.5 / y,),
    "cbrt": (lambda x, y: 1 / (3 * y * y),),
    "hypot": (lambda a, b, y: _over(a, y), lambda a, b, y: _over(b, y)),
    "exp": (lambda x, y: y,),
    "exp2": (lambda x, y: y * math.log(2),),
    "expm1": (lambda x, y: math.exp(x),),
    "log": (lambda x, y: 1 / x,),
    "log2": (lambda x, y: (1 / math.log(2)) / x,),
    "log10": (lambda x, y: (1 / math.log(10)) / x,),
    "log1p": (lambda x, y: 1 / (1 + x),),
    "sin": (lambda x, y: math.cos(x),),
    "cos": (lambda x, y: -math.sin(x),),
    "tan": (lambda x, y: 1 + y * y,),
    "asin": (lambda x, y: 1 / math.sqrt((1 - x) * (1 + x)),),
    "acos": (lambda x, y: -1 / math.sqrt((1 - x) * (1 + x)),),
    "atan": (lambda x, y: 1 / (1 + x * x),),
    "atan2": (lambda a, b, y: _over_square(b, a), lambda a, b, y: -_over_square(a, b)),
    "sinh": (lambda x, y: math.cosh(x),),
    "cosh": (lambda x, y: math.sinh(x),),
    "tanh": (lambda x, y: (1 - y) * (1 + y),),
    "asinh": (lambda x, y: 1 / math.hypot(x, 1),),
    "acosh": (lambda x, y: 1 / (math.sqrt(x - 1) * math.sqrt(x + 1)),),
    "atanh": (lambda x, y: 1 / ((1 - x) * (1 + x)),),
    "erf": (lambda x, y: 2 / math.sqrt(math.pi) * math.exp(-x * x),),
    "erfc": (lambda x, y: -2 / math.sqrt(math.pi) * math.exp(-x * x),),
    "tgamma": (lambda x, y: y * _digamma(x),),
    "lgamma": (lambda x, y: _digamma(x),),
    "fmod": _REMAINDER,
    "remainder_nearest": _REMAINDER,
    "copysign": (lambda a, b, y: _sign(a) * _sign(y), None),
    "nextafter": (1, None),
    "mantissa": (lambda x, y: math.ldexp(choose(True, 1, x), -math.frexp(x)[1]),),
    "ldexp": (lambda x, count, y: math.ldexp(choose(True, 1, x), count), None),
}
#: These are constant between their steps, or else they only count or index.
FLAT = {"floor", "ceil", "trunc", "rint", "floor_fma", "exponent", "all_hold"}
FLAT |= {"index", "advance", "rounds", "small"}
