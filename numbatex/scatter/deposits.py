"""The ways in which a shader adds a value into the gradient of one texel.

They are compiled under a shader's rules.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

#: A float32 sum loses at most 2**-24 of itself per addition. While the sum is under this many
#: bounds, those losses total less than 1e-5 of all the bounds.
HARMLESS = 64
#: Texels share an exponent within cubes of 2**3 on a side, so that distant ones do not matter.
CELL_BITS = 3
#: Added to an exponent, so that 0 can stand for none.
_BIAS = 2000
_MINUS_ZERO = -(2**31)


class Deposit(NamedTuple):
    #: It takes the arrays, the texel's index and the value, and returns the sum before it or 0.
    add: Callable[..., Any]
    #: It takes the same, then what ``add`` returned, and then a bound: the sum of the magnitudes of
    #: the upstream gradients that the value was made from. Where ``add`` gave 0 it does nothing.
    settle: Callable[..., None]


def _add(arrays: Any, index: Any, value: Any) -> Any:
    return cuda.atomic.add(arrays[0], index, value)


def _leave(arrays: Any, index: Any, value: Any, before: Any, bound: Any) -> None:
    return


def _compensate(arrays: Any, index: Any, value: Any, before: Any, bound: Any) -> None:
    """Where very many samples meet, what each addition rounds off is summed apart."""
    totals, lost, lost_bits = arrays
    if HARMLESS * bound < abs(before) < math.inf:
        error = value - ((before + value) - before)
        if 0 < abs(error) < math.inf:
            if abs(cuda.atomic.add(lost, index, error)) > HARMLESS * bound:
                _carry(totals, lost, lost_bits, index)
            _mark(lost, lost_bits)


def _mark(lost: Any, lost_bits: Any) -> None:
    """The first element of ``lost`` is also a flag: any set bit means that digits were lost.

    If no bit is set, this stores -0.0, which changes no sum. Every addition or exchange that could
    clear the element again is followed by a call of this function.
    """
    while lost_bits[0, 0, 0, 0] == 0:
        held = np.int32(cuda.atomic.exch(lost_bits, (0, 0, 0, 0), np.int32(_MINUS_ZERO)))
        if held & ~_MINUS_ZERO:
            cuda.atomic.add(lost, (0, 0, 0, 0), np.int32(held).view(np.float32))


def _carry(totals: Any, lost: Any, lost_bits: Any, index: Any) -> None:
    """The second sum must stay small, or it would begin to lose digits too."""
    # Numba exchanges only integers on a GPU.
    value = np.int32(cuda.atomic.exch(lost_bits, index, np.int32(0))).view(np.float32)
    before = cuda.atomic.add(totals, index, value)
    kept = (before + value) - before
    if abs(kept) < math.inf:
        cuda.atomic.add(lost, index, (before - ((before + value) - kept)) + (value - kept))


def cell_of(index: Any) -> Any:
    return index[0], index[1] >> CELL_BITS, index[2] >> CELL_BITS, index[3] >> CELL_BITS


def exponent_of(bound: Any) -> Any:
    return math.frexp(bound)[1] + _BIAS


def shift_at(exponents: Any, index: Any, digits: Any) -> Any:
    """The power of two by which a texel's values are scaled into integers."""
    return digits + _BIAS - exponents[cell_of(index)]


def _add_integers(arrays: Any, index: Any, value: Any) -> Any:
    """Neither integers nor infinities depend on the order of their additions."""
    exponents, sums, totals, digits = arrays
    if abs(value) < math.inf:
        cuda.atomic.add(sums, index, round(math.ldexp(value, shift_at(exponents, index, digits))))
    else:
        cuda.atomic.add(totals, index, value)
    return 0.0


PLAIN, COMPENSATED = Deposit(_add, _leave), Deposit(_add, _compensate)
IN_INTEGERS = Deposit(_add_integers, _leave)
