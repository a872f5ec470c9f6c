"""The functions that the opcodes' Python calls. They work on Python's own floats and integers."""

import ctypes
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any, SupportsFloat, SupportsInt

import numpy as np


def divide(a: float, b: float) -> float:
    if b:
        return a / b
    return math.copysign(math.inf, a) * math.copysign(1, b) if a and a == a else math.nan


def least(a: float, b: float) -> float:
    return b if b < a or a != a else a


def greatest(a: float, b: float) -> float:
    return b if b > a or a != a else a


def unit(a: float) -> float:
    return min(a, 1.0) if a > 0 else 0.0


def fma(a: float, b: float, c: float) -> float:
    """The product of two float32 is exact here. One of two float64 is rounded, unlike a GPU's."""
    return a * b + c


def floor_fma(a: float, b: float, c: float) -> float:
    total = a * b + c
    if not math.isfinite(total):
        return total
    if total.is_integer():  # Rounding may have carried the sum up to this whole number.
        return total - (Fraction(a) * Fraction(b) + Fraction(c) < total)
    return float(math.floor(total))


def rint(a: float) -> float:
    return float(round(a)) if math.isfinite(a) else a


def float32(number: Any) -> float:
    return ctypes.c_float(number).value


def float16(number: SupportsFloat) -> np.float16:
    real = float(number)
    return np.float16(math.copysign(math.inf, real) if abs(real) >= 65520 else real)


def _wrapping(dtype: np.dtype) -> Callable[[SupportsInt], int]:
    low, span = int(np.iinfo(dtype).min), 1 << 8 * dtype.itemsize
    return lambda number: (int(number) - low) % span + low


def _saturating(dtype: np.dtype) -> Callable[[float], int]:
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return lambda number: int(min(max(number, low), high)) if number == number else 0


def reinterpret(number: Any, source: type[np.generic], target: type[np.generic]) -> Any:
    return np.array(number, source).view(target)[()]


def memory_at(address: SupportsInt, kind: type[np.generic], count: int) -> np.ndarray:
    memory = (ctypes.c_char * (count * np.dtype(kind).itemsize)).from_address(int(address))
    return np.frombuffer(memoryview(memory), kind)


_INTEGERS = [np.dtype(f"{sign}{size}") for sign in "iu" for size in (1, 2, 4, 8)]
_FUNCTIONS: list[Callable[..., object]] = [divide, least, greatest, unit, fma, floor_fma, rint]
_FUNCTIONS += [float32, float16, reinterpret, memory_at]
#: Everything by the name that the opcodes use, but ``atomic_add``, which depends on who runs them.
NAMES: dict[str, object] = {
    **{function.__name__: function for function in _FUNCTIONS},
    **{dtype.name: _wrapping(dtype) for dtype in _INTEGERS},
    **{f"saturated_{dtype}": _saturating(dtype) for dtype in _INTEGERS},
    "np": np,
    "real": float,
    "whole": int,
    "float64": float,
    "load": operator.getitem,
    "store": operator.setitem,
    "parts": operator.attrgetter("real", "imag"),
}
