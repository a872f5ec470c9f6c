"""The manual's rules for numbers, in plain Python. Each function is told its result's type.

With ``noise`` set, every inexact result is moved by a little, as fusing or another ``exp`` might.
"""

import math
import operator
from fractions import Fraction

import numpy as np

noise = None


def wrapped(number, bits=64, signed=True):
    low = -(2 ** (bits - 1)) if signed else 0
    return (number - low) % 2**bits + low


def saturated(number, dtype):
    info = np.iinfo(dtype)
    return 0 if number != number else int(min(max(number, info.min), info.max))


def integer(name, signed, *operands):
    a, b = (wrapped(n, 64, signed) for n in (operands[0], operands[-1]))
    if name in ("floordiv", "mod") and b == 0:
        return 0
    return wrapped(getattr(operator, f"__{name}__")(*(a, b)[: len(operands)]), 64, signed)


def rounded(number, dtype, is_exact=None, units=1):
    with np.errstate(all="ignore"):
        result = dtype(number)
        if (
            noise
            and math.isfinite(result)
            and not (float(result) == number and is_exact is not False)
        ):
            result += dtype(noise.randint(-units, units)) * np.spacing(result)
    return float(result)


def converted(number, dtype):
    with np.errstate(all="ignore"):
        return float(dtype(number))


def floating(name, dtype, *operands):
    given = [converted(number, dtype) for number in operands]
    with np.errstate(all="ignore"):
        result = float(getattr(np, name)(*given))
    exact = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}.get(name)
    if exact and math.isfinite(result):
        return rounded(result, dtype, exact(*map(Fraction, given)) == result)
    is_rough = name in ("sin", "cos", "tanh", "arctan2", "hypot", "power")
    return rounded(result, dtype, not is_rough and name != "divide", 3 if is_rough else 1)


def constant(number, dtype):
    return rounded(number, dtype)


def whole(name, number):
    return saturated(getattr(np, name)(number).item(), np.int64)
