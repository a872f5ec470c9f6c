"""The one rule for the precision in which samples are weighed and summed."""

import ctypes
import struct
from functools import cache

import numpy as np

from numbatex.ir.program import F32, F64, I64, U32, Value


@cache
def working_precision(*dtypes: np.dtype) -> np.dtype:
    """float32 if it holds every value of those real or complex types, and else float64."""
    return F32 if all(np.can_cast(dtype, np.complex64) for dtype in dtypes) else F64


def rounded(number: float, work: np.dtype) -> float:
    """One that is too large for float32 becomes infinite."""
    return ctypes.c_float(number).value if work == F32 else number


def bits_of(number: float, work: np.dtype) -> int:
    """A float in the form of an int64 argument, so that a float32 needs no float64 on its way."""
    float_code, integer_code = "fI" if work == F32 else "dq"
    bits: int = struct.unpack(integer_code, struct.pack(float_code, rounded(number, work)))[0]
    return bits


def from_bits(bits: Value, work: np.dtype) -> Value:
    return bits.to(U32 if work == F32 else I64).bits_as(work)
