"""The code by which a sweep adds into an array whose additions cannot wait in totals.

Each term goes straight into its element. What rounding then loses is kept in a float64 *remainder*,
and is carried into the element once it is large enough to change it. So the element is always
within a rounding of its true sum, and the remainders can be dropped at the end.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from numbatex.ir.kinds import Array
from numbatex.ir.program import F32, F64, I64, Program, Step, symbol_of
from numbatex.lifting.library.primitives import address, choose, minus, plus
from numbatex.lifting.passes import bfloat16, carrying
from numbatex.lifting.passes.accesses import Accesses
from numbatex.shaders.sum_code import Adder, Lift
from numbatex.shaders.sums import Adding

_BFLOAT16_EPS = 2.0**-7


def _as_bfloat16(number: Any) -> Any:
    return bfloat16.widened(bfloat16.rounded(number))


def _entry(shift: int) -> Callable[[int, Any], Any]:
    return lambda place, remainders: np.uint64((place - address(remainders)) >> shift)


def _alone(shift: int, rounded: Any) -> Callable[..., None]:
    entry_at = _entry(shift)

    def add(place: int, remainders: Any, cell: Any, term: Any) -> None:
        entry = entry_at(place, remainders)
        total = plus(np.float64(cell[()]), plus(remainders[entry], np.float64(term)))
        cell[()] = kept = rounded(total)
        lost = minus(total, np.float64(kept))
        remainders[entry] = choose(abs(lost) < math.inf, lost, 0.0)

    return add


def _in_common(shift: int, rounded: Any, dtype: np.dtype, eps: float) -> Callable[..., None]:
    entry_at, narrowed = _entry(shift), dtype.type
    # A remainder over these changes the element even at a tie, or where subnormals are flushed.
    share, least = 0.51 * eps, float(max(np.finfo(dtype).smallest_subnormal, np.finfo(F32).tiny))

    def add(place: int, remainders: Any, cell: Any, term: Any) -> None:
        entry, owed = entry_at(place, remainders), np.float64(term)
        while True:
            old = cuda.atomic.add(cell, (), narrowed(owed))
            new = np.float64(rounded(plus(old, narrowed(owed))))
            lost = minus(owed, minus(new, np.float64(old)))
            if not 0 < abs(lost) < math.inf:
                return
            if abs(cuda.atomic.add(remainders, entry, lost) + lost) <= share * abs(new) + least:
                return
            owed = cuda.atomic.exch(remainders, entry, 0.0)
            if owed == 0:
                return

    return add


def _clearing(shift: int) -> Callable[..., None]:
    entry_at = _entry(shift)

    def clear(place: int, remainders: Any) -> None:
        entry = entry_at(place, remainders)
        if entry < remainders.size:  # On another path, the store reaches an array with no twin.
            remainders[entry] = 0

    return clear


def lowered(program: Program, adding: Adding, lift: Lift) -> Program:
    """It takes the remainders and the twins after its own arguments."""
    kinds, shift = (I64, Array(F64, 1)), adding.grain.bit_length() - 1

    @cache
    def adder(dtype: np.dtype, term: np.dtype, is_owned: bool, is_narrow: bool) -> Program:
        rounded = _as_bfloat16 if is_narrow else dtype.type
        eps = _BFLOAT16_EPS if is_narrow else float(np.finfo(dtype).eps)
        add = _alone(shift, rounded) if is_owned else _in_common(shift, rounded, dtype, eps)
        return lift(add, (*kinds, Array(dtype, 0), term))

    def adder_for(step: Step, place: int) -> Program:
        is_owned, dtype = step.options
        return adder(dtype, step.inputs[1].dtype, is_owned, place in adding.narrow)

    arrays: Any = Accesses(program).memory
    twins = {place: symbol_of(program, arrays[place].kind) for place in adding.carried}
    remainders = symbol_of(program, kinds[1])
    return carrying.carried(program, twins, remainders, adder_for, lift(_clearing(shift), kinds))


def with_remainders(adder: Adder, adding: Adding) -> Adder:
    """The frame is passed the remainders and the twins after the other temporaries."""
    count, earlier = 1 + len(adding.carried), adder.temporaries

    def begin(first: Any, *temporaries: Any) -> tuple[Any, ...]:
        return (*temporaries[earlier:], *adder.begin(first, *temporaries[:earlier]))

    return Adder(earlier + count, begin, lambda *state: adder.end(*state[count:]), adder.is_final)
