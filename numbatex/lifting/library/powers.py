"""``a ** b``. A whole power is Python's, rounded once, which no GPU's ``pow`` gives."""

from typing import Any

from numbatex.ir.program import Value
from numbatex.lifting import numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.library.primitives import choose, fma, pow_, product, require, rint
from numbatex.lifting.symbols import Number, Thing, is_integer

#: A float, and what rounding has taken from it, or None for nothing.
Pair = tuple[float, Any]
#: No larger power of a whole number or of its inverse is finite and not zero, except those of 1.
_LARGEST_WHOLE = 1100


def _times(a: Pair, b: Pair) -> Pair:
    high = product(a[0], b[0])
    low = fma(a[0], b[0], -high)
    if a[1] is not None:
        low = fma(a[1], b[0], low)
    return high, low if b[1] is None else fma(a[0], b[1], low)


def _inverse(x: float) -> Pair:
    high = 1 / x
    return high, fma(-high, x, 1) * high


def _rounded(pair: Pair) -> float:
    high, low = pair
    return choose(abs(low) < abs(high), high + low, high)  # An overflow makes the low part NaN.


def by_bits(x: float, is_negative: bool, bits: tuple[bool, ...]) -> float:
    total = base = _inverse(x) if is_negative else (x, None)
    for bit in bits:
        total = _times(total, total)
        if bit:
            total = _times(total, base)
    return _rounded(total)


def of_float(x: float, exponent: Any) -> float:
    if not abs(exponent) <= _LARGEST_WHOLE or rint(exponent) != exponent:
        return pow_(x, exponent)
    count = int(abs(exponent))
    base, total = _inverse(x) if exponent < 0 else (x, 0.0), (1.0, 0.0)
    while count:
        if count & 1:
            total = _times(total, base)
        base, count = _times(base, base), count >> 1
    return _rounded(total)


def plainly_by_bits(x: Any, bits: tuple[bool, ...]) -> Any:
    total = +x
    for bit in bits:
        total = total * total
        if bit:
            total = total * x
    return total


def _of_integer(x: int, exponent: int) -> int:
    problem = "an integer is raised to a negative power, which is no integer. Make it a float first"
    require((exponent >= 0) | (abs(x) == 1), ValueError, problem)
    total, count = 1, abs(exponent)
    while count > 0:
        total, x, count = choose(count & 1, total * x, total), x * x, count >> 1
    return total


def bits_of(count: int) -> tuple[bool, ...]:
    """Those after the leading one."""
    return tuple(digit == "1" for digit in bin(abs(count))[3:])


def float_power(p: Builder, a: Number, b: Number) -> Thing:
    common = numbers.float_type(p, [a, b])
    x, known = numbers.cast(p, a, common), b.immediate if isinstance(b, Value) else b
    if known is None and not p.options.fastmath:
        return p.call(of_float, x, numbers.cast(p, b, common))
    if known is None or not abs(known) <= _LARGEST_WHOLE or known != int(known):
        return numbers.alike(p, "pow", [x, b], common)
    if known == 0:
        return numbers.cast(p, 1, common)
    if known in (-1, 1, 2) or p.options.fastmath:
        result = p.call(plainly_by_bits, x, bits_of(int(known)))
        return result if known > 0 else numbers.alike(p, "div", [1, result], common)
    return p.call(by_bits, x, known < 0, bits_of(int(known)))


def power(p: Builder, a: Number, b: Number) -> Thing:
    known = b.immediate if isinstance(b, Value) else b
    if not (is_integer(a) and is_integer(b)) or (known is not None and known < 0):
        return float_power(p, a, b)
    x = numbers.cast(p, a, numbers.integer_type([a, b]))
    if known is None:
        return p.call(_of_integer, x, b)
    return p.call(plainly_by_bits, x, bits_of(int(known))) if known else 1
