"""Python's results for ``%``, ``//`` and ``round``, and NumPy's for its simpler functions."""

import math
from typing import Any

from numbatex.lifting.library.primitives import choose, floor, fma, fmod, product, rint


def modulo(a: float, b: float) -> float:
    rest = fmod(a, b)
    return choose(rest == 0, math.copysign(0, b), choose((rest < 0) != (b < 0), rest + b, rest))


def floor_divide(a: float, b: float) -> float:
    quotient = floor(a / b)
    # The division may have rounded up to a whole number. The sign of what is left over shows it.
    rest = choose(quotient == 0, a, fma(-quotient, b, a))
    is_over = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
    lower = choose(is_over, quotient - 1, quotient)
    return choose(math.isinf(a) & (b != 0), math.nan, lower)


def _nearest_whole(rough: float, error: float) -> float:
    """``rough`` may be a tie only through rounding, which the sign of ``error`` undoes."""
    whole = rint(rough)
    is_false_tie = (abs(rough - whole) == 0.5) & (abs(error) > 0)
    return choose(is_false_tie, math.copysign(rough + math.copysign(0.5, error), rough), whole)


def round_float(x: float, digits: int, ten: float) -> float:
    """``ten`` has the type to compute in."""
    scale = ten ** abs(digits)
    if digits < 0:
        rough = x / scale
        whole = _nearest_whole(rough, fma(-rough, scale, x))
        rounded = choose(whole == 0, whole, whole * scale)
    else:
        rough = product(x, scale)
        rounded = _nearest_whole(rough, fma(x, scale, -rough)) / scale
    # Past this, the type has no digits left to round away.
    return choose(abs(rough) + 0.75 > abs(rough), rounded, x)


def round_integer(x: int, digits: int) -> int:
    if digits >= 0:
        return x
    if digits < -18:
        return 0
    unit = 10**-digits
    count, rest = divmod(x, unit)
    return (count + ((2 * rest > unit) | ((2 * rest == unit) & (count % 2 == 1)))) * unit


def truncated_modulo(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        return choose(a < 0, -(-a % abs(b)), a % abs(b))
    return fmod(a, b)


def numpys_round(a: Any, decimals: int = 0) -> Any:
    return round(a, decimals)


def minimum(a: Any, b: Any) -> Any:
    return choose((a != a) | (b != b), a + b, min(a, b))


def maximum(a: Any, b: Any) -> Any:
    return choose((a != a) | (b != b), a + b, max(a, b))


def clip(a: Any, a_min: Any, a_max: Any) -> Any:
    raised = a if a_min is None else maximum(a, a_min)
    return raised if a_max is None else minimum(raised, a_max)


def sign(x: Any) -> Any:
    return choose(x != x, x, (x > 0) - (x < 0))


def log(x: float, base: float | None = None) -> float:
    return math.log(x) if base is None else math.log(x) / math.log(base)


def modf(x: float) -> tuple[float, float]:
    fraction = math.copysign(choose(math.isinf(x), 0, fmod(x, 1)), x)
    return fraction, math.copysign(x - fraction, x)


def gcd(a: int, b: int) -> int:
    a, b = abs(a), abs(b)
    while b:
        a, b = b, a % b
    return a
