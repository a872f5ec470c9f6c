"""The functions that the opcodes' Python calls. They work on Python's own floats and integers.

``numba.njit`` compiles those in ``COMPILABLE`` as they are, and has its own forms of the rest.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NoReturn, SupportsFloat, SupportsInt

import numpy as np

_LARGEST = float(np.finfo(np.float32).max)


def divide(a: float, b: float) -> float:
    if b:
        return a / b
    return math.copysign(math.inf, a) * math.copysign(1, b) if a and a == a else math.nan


def least(a: float, b: float) -> float:
    return a if a < b or b != b else b


def greatest(a: float, b: float) -> float:
    return a if a > b or b != b else b


def unit(a: float) -> float:
    return (a if a < 1 else 1.0) if a > 0 else 0.0


def fma(a: float, b: float, c: float) -> float:
    """The product of two float64 is rounded here, unlike a GPU's."""
    return a * b + c


def fma32(a: float, b: float, c: float) -> float:
    """Of three float32. The result rounds to float32 as the exact one would."""
    total = a * b + c
    nearest = float32(total)
    beyond = 2 * total - nearest
    if nearest != total and float32(beyond) == beyond and math.isfinite(beyond):
        # Rounding to float64 has made a tie, which the exact sum may not be.
        error = Fraction(a) * Fraction(b) + Fraction(c) - Fraction(total)
        return math.nextafter(total, math.copysign(math.inf, error)) if error else total
    return total


def floor_fma(a: float, b: float, c: float) -> float:
    total = a * b + c
    whole = floor(total)
    if c == 0 and (b == 1 or b == 0.5):  # The sum is exact, and the compiler drops the rest.
        return whole
    if whole == total and (a * b - total) + c < 0:
        # Rounding has carried the sum up to a whole number. Past 2**53, the next is over 1 away.
        return whole - greatest(1.0, abs(whole) * (2.0**-53 + 2.0**-69))
    return whole


def floor_fma32(a: float, b: float, c: float) -> float:
    """The greatest whole float32 that is not above the exact result."""
    total = float32(fma32(a, b, c))
    if c == 0 and (b == 1 or b == 0.5):  # For these constants the compiler drops the rest.
        return float32(-1) if b < 1 and total == 0 and a < 0 else float32(floor(total))
    if floor(total) != total:
        return float32(floor(total))
    whole = floor_fma(a, b, c)
    nearest = float32(least(whole, _LARGEST) if whole < math.inf else whole)
    return float32(nearest - abs(nearest) * (2.0**-24 + 2.0**-40)) if nearest > whole else nearest


def floor(a: float) -> float:
    return math.copysign(math.floor(a), a) if math.isfinite(a) else a


def rint(a: float) -> float:
    return math.copysign(round(a), a) if math.isfinite(a) else a


def power(a: float, b: float) -> float:
    with np.errstate(all="ignore"):
        return float(np.power(a, b))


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


def fail(error: type[Exception], message: str) -> NoReturn:
    raise error(message)


INTEGERS = [np.dtype(f"{sign}{size}") for sign in "iu" for size in (1, 2, 4, 8)]
COMPILABLE: list[Callable[..., object]] = [divide, least, greatest, unit, floor_fma, floor_fma32]
_FUNCTIONS = [*COMPILABLE, fma, fma32, floor, rint, power, float32, float16]
_FUNCTIONS += [reinterpret, memory_at, fail]
#: Everything by the name that the opcodes use, but ``atomic_add``, which depends on who runs them.
NAMES: dict[str, object] = {
    **{function.__name__: function for function in _FUNCTIONS},
    **{dtype.name: _wrapping(dtype) for dtype in INTEGERS},
    **{f"saturated_{dtype}": _saturating(dtype) for dtype in INTEGERS},
    "np": np,
    "real": float,
    "whole": int,
    "float64": float,
    "load": operator.getitem,
    "store": operator.setitem,
    "parts": operator.attrgetter("real", "imag"),
}
