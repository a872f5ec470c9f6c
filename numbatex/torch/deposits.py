"""The ways in which a shader adds a value into the gradient of one texel.

Each takes its arrays, the texel's index, the value, and a bound: the sum of the magnitudes of the
upstream gradients that the value was made from. They are compiled under a shader's rules.
"""

import math
from typing import Any

import numpy as np
from numba import cuda

#: A float32 sum loses at most 2**-24 of itself per addition. While the sum is under this many
#: bounds, those losses total less than 1e-5 of all the bounds.
_HARMLESS = 64
#: Texels share an exponent within cubes of 2**3 on a side, so that distant ones do not matter.
CELL_BITS = 3
#: Added to an exponent, so that 0 can stand for none.
_BIAS = 2000


def plainly(arrays: Any, index: Any, value: Any, bound: Any) -> None:
    cuda.atomic.add(arrays[0], index, value)


def with_compensation(arrays: Any, index: Any, value: Any, bound: Any) -> None:
    """Where very many samples meet, what each addition rounds off is summed apart."""
    totals, lost, lost_bits, any_lost = arrays
    before = cuda.atomic.add(totals, index, value)
    if _HARMLESS * bound < abs(before) < math.inf:
        error = value - ((before + value) - before)
        if 0 < abs(error) < math.inf:
            any_lost[0] = 1
            if abs(cuda.atomic.add(lost, index, error)) > _HARMLESS * bound:
                _carry(totals, lost, lost_bits, index)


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


def note_exponent(arrays: Any, index: Any, value: Any, bound: Any) -> None:
    """The first of the two deterministic passes."""
    exponents, cell = arrays[0], cell_of(index)
    exponent = math.frexp(bound)[1] + _BIAS
    if bound < math.inf and exponents[cell] < exponent:
        cuda.atomic.max(exponents, cell, exponent)


def shift_at(exponents: Any, index: Any, digits: Any) -> Any:
    """The power of two by which a texel's values are scaled into integers."""
    return digits + _BIAS - exponents[cell_of(index)]


def in_integers(arrays: Any, index: Any, value: Any, bound: Any) -> None:
    """The second. Neither integers nor infinities depend on the order of their additions."""
    exponents, sums, totals, digits = arrays
    if abs(value) < math.inf:
        cuda.atomic.add(sums, index, round(math.ldexp(value, shift_at(exponents, index, digits))))
    else:
        cuda.atomic.add(totals, index, value)
