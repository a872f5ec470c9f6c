"""Statements with values worked by hand, for a shader at index (0, 0).

``u`` is 0.25, ``w`` is 7, ``t`` holds the uint8 texel (100, 200), and ``a`` is [3, 5] in float32.
"""

import cmath
import math
import operator

import numpy as np
import pytest

import numbatex as nt
from numbatex_tests.support import MLIR, define, on_host, placed

COMPILES_SHADERS = [
    pytest.mark.compiler,
    pytest.mark.skipif(MLIR, reason="numba-cuda compiles shaders"),
]
WEIGHTS, HALF = (0.25, 0.5, 0.125), 0.5
STATEMENTS = [
    ("return at[1] + 0.5", 0.5),
    ("return 2 * u", 0.5),
    ("return w / 2", 3.5),
    ("return float(w)", 7.0),
    ("return math.pi * u", math.pi / 4),
    ("return min(u, 1) + max(w, 0.5) + abs(-HALF)", 7.75),
    (
        "return math.sin(w) + math.cos(u) * math.tan(0.5)",
        math.sin(7) + math.cos(0.25) * math.tan(0.5),
    ),
    (
        "return math.sqrt(w) * math.exp(u) + u**2 + u**w + 2**u",
        7**0.5 * math.e**0.25 + 0.25**2 + 0.25**7 + 2**0.25,
    ),
    ("total = 0\n for _ in range(w): total += u\n return total", 1.75),
    ("total = 0.0\n while total < w: total += 0.5\n return total", 7.0),
    ("total = 0\n for k in range(w - 4): total += WEIGHTS[k] * k\n return total", 0.75),
    ("total = w\n for weight in WEIGHTS: total *= weight\n return total", 7 / 64),
    ("return sum((u, u, a[0]))", 3.5),
    ("return 0.1 if u > 0.3 else 0.5", 0.5),
    ("if w > 9: return 0\n return u", 0.25),
    ("return scaled(w) + scaled(u, 4) + scaled(1.0, 0.5)", 5.0),
    ("return min(float('inf'), w % 2.5 + w // 2.0)", 5.0),
    ("return nt.interp.linear(a, 0.75, address='border', border_color=0.5)", 3.5),
    ("return (t[0] * 0.5).y + t[0].x * u", 125.0),
    ("return (t[0] if w else (0, 0.5))[1] + u", 200.25),
    ("def inner(v): return v * 0.5\n return inner(w)", 3.5),
    ("return np.sqrt(u) + np.maximum(u, t[0].y) + np.abs(-u) * np.exp(0 * u)", 200.75),
    ("return np.bitwise_or(w, 2**40) + np.left_shift(w, 1) + np.abs(-w)", 2**40 + 28),
    ("return np.int64(2.5) + w", 9),
    ("return at[1] - 1", -1),
    ("c = t[0]\n return c.x - c.y", -100),
    ("return -t[0].y + abs(t[0].x - 101)", -199),
    ("return math.floor(-u) + 10 * math.ceil(u) + 100 * round(2.5 + u) + int(u)", 309),
    ("return math.floor(w + 2**40) + int(0.999999999)", 2**40 + 7),
]


def scaled(value, factor=0.5):
    return value * factor


def function_of(body):
    names = {"math": math, "scaled": scaled, "WEIGHTS": WEIGHTS, "HALF": HALF}
    return define(f"def shader(at, u, w, t, a):\n {body}", "shader", **names)


def function_from(body, parameters="", **names):
    """``body`` is an expression, or else statements that are indented by one space."""
    body = body if "return" in body or "\n" in body else f"return {body}"
    names |= {"math": math, "cmath": cmath, "operator": operator}
    return define(f"def shader(at, {parameters}):\n {body}", "shader", **names)


def evaluated(body, shape=1, dtype=None, options=None, names=None, **arguments):
    """A shader's result on the host, for arguments by name. Arrays are moved to the device."""
    shader = nt.shader(**options or {})(function_from(body, ", ".join(arguments), **names or {}))
    given = (placed(x) if isinstance(x, np.ndarray) else x for x in arguments.values())
    result = shader(*given, shape=shape, dtype=dtype)
    return None if result is None else on_host(result)
