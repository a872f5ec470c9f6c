"""The ways in which a shader adds a value into the gradient of one texel.

They are compiled under a shader's rules.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

#: A float32 sum loses at most 2**-24 of itself per addition. While the sum is under this many
#: bounds, those losses total less than 4e-6 of all the bounds.
HARMLESS = 64
#: Other losses are put back once they reach this share of the sum, which is about 4e-6 too.
NEGLIGIBLE = 2.0**-18
#: This many additions to one texel lose less than 2e-6 of the bounds, whatever they add.
PLAIN_TERMS = 32
#: Texels share an exponent within cubes of 2**3 on a side, so that distant ones do not matter.
CELL_BITS = 3
#: Added to an exponent, so that 0 can stand for none.
_BIAS = 2000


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
    if HARMLESS * bound < abs(before) < math.inf:
        error = value - ((before + value) - before)
        if _lose(arrays, index, error, before):
            carry(arrays, index)


def _lose(arrays: Any, index: Any, error: Any, total: Any) -> bool:
    """Add to what a texel has lost, and say whether that has become too much."""
    if not 0 < abs(error) < math.inf:
        return False
    return bool(abs(cuda.atomic.add(arrays[1], index, error) + error) > NEGLIGIBLE * abs(total))


def carry(arrays: Any, index: Any) -> None:
    """Put back into a texel what it has lost.

    Whoever adds last to the loss finds it negligible, so nothing has to read it afterwards.
    """
    while True:
        # Numba exchanges only integers on a GPU.
        value = np.int32(cuda.atomic.exch(arrays[2], index, np.int32(0))).view(np.float32)
        if value == 0:
            return
        before = cuda.atomic.add(arrays[0], index, value)
        total = before + value
        kept = total - before
        if not _lose(arrays, index, (before - (total - kept)) + (value - kept), total):
            return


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
