"""Sines and cosines in float32 alone. CUDA's own use float64 to reduce large arguments.

Small arguments are reduced in the manner of Cody and Waite, by subtracting a multiple of pi / 2 in
three parts. Large ones are reduced in that of Payne and Hanek, by multiplying with the bits of
1 / (2 pi) that matter at their exponent.
"""

import math
from fractions import Fraction

import numpy as np

from numbatex.ir.program import F32, I32, I64, U32, U64, Operand, Program, Value

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459230781640628")
_LARGE = 1e5
#: 1 / (2 pi) in three words, with the binary point eight bits from the top.
_TURNS = [int(2**184 / (2 * _PI)) >> shift & 2**64 - 1 for shift in (128, 64, 0)]


def _reduced_by_subtracting(p: Program, x: Value) -> list[Value]:
    quarters, rest = p.compute("rint", x * float(2 / _PI)), _PI / 2
    for _ in range(3):
        part = float(np.float32(rest))
        x, rest = p.fma(quarters, -part, x), rest - Fraction(part)
    return [x, quarters.to(I32).to(U32)]


def _reduced_by_multiplying(p: Program, x: Value) -> list[Value]:
    def shifted(opcode: str, bits: Value, count: Value) -> Value:
        return p.emit(opcode, [bits, count], [U64])[0]

    bits = p.compute("abs", x).bits_as(U32)
    exponent = p.compute("shr", bits, 23)
    mantissa, skipped = (bits - (exponent - 1) * 2**23).to(U64), exponent - (150 - 8)
    words = [p.constant(word, U64) for word in _TURNS]
    high, low = (p.where(skipped, "lt", 64, *words[i : i + 2]) for i in range(2))
    count = p.where(skipped, "lt", 64, skipped, skipped - 64)
    window = p.compute("or", shifted("shl", high, count), shifted("shr", low, 64 - count))
    turns = mantissa * window  # Whole turns overflow, and leave the fraction in 64 bits.
    turns = p.where(x, "lt", 0, 0 - turns, turns)
    quarters = p.compute("shr", turns + 2**61, 62)
    rest = (turns - p.compute("shl", quarters, 62)).to(I64).to(F32)
    return [rest * float(2 * _PI / 2**64), quarters.to(U32)]


def _series(p: Program, square: Value, powers: range) -> Value:
    """Taylor's series in a square, from its highest term down, without its first."""
    highest, *rest = [(-1) ** (n // 2) / math.factorial(n) for n in reversed(powers)]
    total: Operand = highest
    for coefficient in rest:
        total = p.fma(square, total, coefficient)
    return square * total


def _sine_and_cosine(p: Program, x: Value) -> tuple[Value, Value, Value]:
    """Of the argument less its whole quarter turns, and then the count of those."""
    size = p.compute("abs", x)
    rest, quarters = p.branch(
        p.all_hold([(size, "ge", _LARGE), (size, "lt", math.inf)]),
        lambda: _reduced_by_multiplying(p, x),
        lambda: _reduced_by_subtracting(p, x),
    )
    square = rest * rest
    sine = p.fma(_series(p, square, range(3, 11, 2)), rest, rest)
    return p.where(x, "eq", 0, x, sine), _series(p, square, range(2, 12, 2)) + 1, quarters


def _turned(p: Program, sine: Value, cosine: Value, quarters: Value) -> Value:
    """The sine of an angle that is ``quarters`` quarter turns further on."""
    value = p.where(p.compute("shl", quarters, 31), "ne", 0, cosine, sine)
    return p.where(p.compute("shl", quarters, 30), "ge", 2**31, p.compute("neg", value), value)


def sine(p: Program, x: Value) -> Value:
    return _turned(p, *_sine_and_cosine(p, x))


def cosine(p: Program, x: Value) -> Value:
    *pair, quarters = _sine_and_cosine(p, x)
    return _turned(p, pair[0], pair[1], quarters + 1)


def tangent(p: Program, x: Value) -> Value:
    *pair, quarters = _sine_and_cosine(p, x)
    return _turned(p, pair[0], pair[1], quarters) / _turned(p, pair[0], pair[1], quarters + 1)
