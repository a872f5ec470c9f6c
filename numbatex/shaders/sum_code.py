"""The code by which a sweep adds into its totals, which is lifted as a shader is.

Each worker on the CPU has a row of totals to itself. On a GPU a term goes through up to three
stages. Each site of addition *holds* one entry's sum in the thread's registers. What it lets go is
added in the block's shared memory, if the array is small. That is added to the totals at the end.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbatex.device.shared import shared_array
from numbatex.ir.kinds import Array, Group, Kind
from numbatex.ir.program import BOOL, F32, F64, I32, I64, Program, Step, symbol_of
from numbatex.lifting import arrays
from numbatex.lifting.library.primitives import address, choose, minus, plus
from numbatex.lifting.passes.sums import Redirection, Site
from numbatex.lifting.symbols import Builtin
from numbatex.shaders.frame_code import small
from numbatex.shaders.frames import THREADS
from numbatex.shaders.sums import BIAS, DIGITS, NOT_FINITE, Adding, Sharing

#: Lifts one of the functions here, for arguments of those kinds.
Lift = Callable[[Callable[..., None], tuple[Kind, ...]], Program]
#: A fixed site takes two registers to hold a sum, and any other takes four.
_MOST_FIXED, _MOST_MOVING = 64, 16
#: A site lets its entry go once the misses outnumber the hits, of which it remembers this many.
_MOST_VOTES = 3
_WARP = 32

_as_integers = Builtin(lambda p, array: arrays.part(p, array, I64, 0))


class Adder(NamedTuple):
    """A frame's side of the additions. By default there are none."""

    #: How many arrays the frame is passed for them.
    temporaries: int = 0
    #: From the ``Sharing`` or the worker's row, and those arrays, to the element's last arguments.
    begin: Callable[..., tuple[Any, ...]] = lambda *given: ()
    #: It takes what ``begin`` gave. Every thread of a block must call both.
    end: Callable[..., None] = lambda *state: None
    is_final: Callable[[Sharing], Any] = lambda sharing: True


def _entry(site: Site, adding: Adding) -> Callable[[int, Any], int]:
    shift = 1 if site.array in adding.narrow else site.dtype.itemsize.bit_length() - 1
    return lambda place, totals: (place - address(totals)) >> shift


def on_cpu(program: Program, adding: Adding, lift: Lift) -> tuple[Program, Adder]:
    redirection = Redirection(program, (*adding.small, *adding.medium, *adding.large))
    kinds = Array(F64, 2), I64

    @cache
    def deposit(site: Site) -> Program:
        entry, is_float = _entry(site, adding), site.dtype.kind == "f"

        def add(place: int, term: Any, number: int, totals: Any, row: int) -> None:
            own = totals if is_float else _as_integers(totals)
            index = np.uint64(row), np.uint64(entry(place, totals))
            own[index] += np.float64(term) if is_float else np.int64(term)

        return lift(add, (I64, site.term, I64, *kinds))

    deposits = {step: (deposit(site), 0) for step, site in redirection.sites.items()}
    state = [symbol_of(program, kind) for kind in kinds]
    return redirection.program(deposits, state), Adder(1, lambda row, totals: (totals, row))


class _State(NamedTuple):
    totals: Any
    #: The greatest exponent of each element's terms, in the deterministic mode.
    exponents: Any
    shared: Any
    #: These have a row for each site that holds a sum. The first has its entry and its votes.
    keys: Any
    #: A float32 sum, and how much too great it is.
    singles: Any
    doubles: Any
    integers: Any
    sharing: Any
    is_final: Any


class _Holder(NamedTuple):
    """How a site keeps a sum in registers. ``dtype`` is that of its terms."""

    dtype: np.dtype
    is_small: bool
    #: One of "fixed", "moving" and "nothing".
    holds: str


def _add_single(state: _State, number: int, term: Any) -> None:
    """Kahan's sum. Most GPUs take far longer over one float64 addition."""
    total, corrected = state.singles[number, 0], minus(term, state.singles[number, 1])
    state.singles[number, 0] = new = plus(total, corrected)
    excess = minus(minus(new, total), corrected)
    state.singles[number, 1] = choose(abs(excess) < math.inf, excess, np.float32(0))


def _take_single(state: _State, number: int) -> Any:
    total = np.float64(state.singles[number, 0]) - np.float64(state.singles[number, 1])
    state.singles[number, 0] = state.singles[number, 1] = 0
    return total


def _add_wide(field: int, state: _State, number: int, term: Any) -> None:
    state[field][number] += term


def _take_wide(field: int, state: _State, number: int) -> Any:
    total = state[field][number]
    state[field][number] = 0
    return total


def _held(dtype: np.dtype) -> tuple[Callable[..., None], Callable[..., Any]]:
    """The functions that add a term to a site's sum, and that take the sum away."""
    if dtype == F32:
        return _add_single, _take_single
    field = _State._fields.index("doubles" if dtype == F64 else "integers")
    return (
        lambda state, number, term: _add_wide(field, state, number, term),
        lambda state, number: _take_wide(field, state, number),
    )


def _putting(holder: _Holder) -> Callable[[_State, int, Any], None]:
    is_small, is_float = holder.is_small, holder.dtype.kind == "f"

    def put(state: _State, entry: int, total: Any) -> None:
        memory, copies = state.totals, state.sharing[2]
        if is_small:
            memory, entry = state.shared, small(entry * copies + (cuda.threadIdx.x & copies - 1))
        if total != 0:
            cuda.atomic.add(memory if is_float else _as_integers(memory), np.uint64(entry), total)

    return put


def _holding(holder: _Holder) -> Callable[[_State, int, int, Any], None]:
    """It takes the site's number, the entry and the term."""
    put, (add, take), holds = _putting(holder), _held(holder.dtype), holder.holds
    widened = np.float64 if holder.dtype.kind == "f" else np.int64

    def hold(state: _State, number: int, entry: int, term: Any) -> None:
        if holds == "nothing":
            put(state, entry, widened(term))
        elif holds == "fixed":
            state.keys[number, 0] = entry
            add(state, number, term)
        elif state.keys[number, 0] == np.int32(entry):
            state.keys[number, 1] = min(state.keys[number, 1] + 1, _MOST_VOTES)
            add(state, number, term)
        else:
            # With these votes, the fullest bin of a histogram is nearly always the one held.
            if state.keys[number, 1] > 0:
                state.keys[number, 1] -= 1
                dropped, total = small(entry), widened(term)
            else:
                dropped, total = small(state.keys[number, 0]), take(state, number)
                state.keys[number, 0] = entry
                add(state, number, term)
            put(state, dropped, total)

    return hold


def _letting_go(holder: _Holder) -> Callable[[_State, int], None]:
    """The threads of a warp first join the sums that they hold for one entry."""
    put, (_, take) = _putting(holder), _held(holder.dtype)
    zero = np.float64(0) if holder.dtype.kind == "f" else np.int64(0)

    def let_go(state: _State, number: int) -> None:
        entry, total, bit = np.int32(state.keys[number, 0]), take(state, number), 1
        while bit < _WARP:
            their_entry = cuda.shfl_xor_sync(-1, np.int32(entry), bit)
            theirs = cuda.shfl_xor_sync(-1, total, bit)
            # A branch on the lane between shuffles would meet a fault in CUDA 13's assembler.
            is_upper = cuda.threadIdx.x & bit != 0
            joins = (their_entry == entry) | (choose(is_upper, theirs, total) == 0)
            total = choose(joins, choose(is_upper, zero, total + theirs), total)
            entry = choose(joins, their_entry, entry)
            bit *= 2
        put(state, small(entry), total)

    return let_go


def _in_integers(hold: Callable[..., None]) -> Callable[[_State, int, int, Any], None]:
    """Integers give the same sum in any order. Both passes run this, so their terms agree."""

    def add(state: _State, number: int, entry: int, term: Any) -> None:
        value, noted = np.float64(term), cuda.ldcg(state.exponents, np.uint64(entry))
        if not state.is_final:
            exponent = math.frexp(value)[1] + BIAS if math.isfinite(value) else NOT_FINITE
            if value != 0 and exponent > noted:
                cuda.atomic.max(state.exponents, np.uint64(entry), exponent)
            return
        if noted == NOT_FINITE:
            high, low = np.int64(not value < math.inf), np.int64(not value > -math.inf)
        else:
            scaled = math.ldexp(value, DIGITS + BIAS - noted)
            high = np.int64(round(scaled))
            low = np.int64(round(math.ldexp(scaled - np.float64(high), DIGITS)))
        hold(state, number, 2 * entry, high)
        hold(state, number + 1, 2 * entry + 1, low)

    return add


def _holders(sites: Iterable[Site], adding: Adding) -> dict[Site, _Holder]:
    """An array's sites of each sort all hold a sum, if there are registers for them all."""
    sites, room, found = list(sites), {True: _MOST_FIXED, False: _MOST_MOVING}, {}
    for array in (*adding.small, *adding.medium, *adding.large):
        for is_fixed, holds in ((True, "fixed"), (False, "moving")):
            alike = [site for site in sites if (site.array, site.is_fixed) == (array, is_fixed)]
            needed = len(alike) * (2 if adding.in_integers else 1)
            fits = needed <= room[is_fixed] and array not in adding.large
            room[is_fixed] -= needed if fits else 0
            for site in alike:
                is_float = site.dtype.kind == "f" and not adding.in_integers
                dtype = np.result_type(site.term, F32) if is_float else I64
                found[site] = _Holder(dtype, array in adding.small, holds if fits else "nothing")
    return found


def _gpu_adder(adding: Adding, held: list[_Holder]) -> Adder:
    capacity, count, in_integers = adding.capacity, max(len(held), 1), adding.in_integers
    endings = tuple(enumerate(map(cache(_letting_go), held)))
    numbers, size = tuple(range(count)), max(capacity, 1)

    def begin(sharing: Sharing, totals: Any, exponents: Any) -> tuple[_State]:
        shared = shared_array(np.float64, size)
        if capacity:
            for i in range(cuda.threadIdx.x, sharing.entries * sharing.copies, THREADS):
                shared[i] = 0
            cuda.syncthreads()
        keys, singles = cuda.local.array((count, 2), "i4"), cuda.local.array((count, 2), "f4")
        doubles, integers = cuda.local.array(count, "f8"), cuda.local.array(count, "i8")
        for i in numbers:
            keys[i, 0] = keys[i, 1] = singles[i, 0] = singles[i, 1] = doubles[i] = integers[i] = 0
        local = keys, singles, doubles, integers
        return (_State(totals, exponents, shared, *local, sharing, sharing.is_final != 0),)

    def from_shared(shared: Any, totals: Any, start: int, stop: int, copies: int) -> None:
        for entry in range(start + cuda.threadIdx.x, stop, THREADS):
            total = shared[entry * copies]
            for copy in range(1, copies):
                total += shared[entry * copies + copy]
            if total != 0:
                cuda.atomic.add(totals, entry, total)

    def end(state: _State) -> None:
        for number, let_go in endings:
            let_go(state, number)
        if capacity:
            floats, entries, copies, _ = state.sharing
            cuda.syncthreads()
            from_shared(state.shared, state.totals, 0, floats, copies)
            integers = _as_integers(state.shared), _as_integers(state.totals)
            from_shared(*integers, floats, entries, copies)

    return Adder(2, begin, end, lambda sharing: sharing.is_final != 0 if in_integers else True)


def on_gpu(program: Program, adding: Adding, lift: Lift) -> tuple[Program, Adder]:
    redirection = Redirection(program, (*adding.small, *adding.medium, *adding.large))
    holders = _holders(redirection.sites.values(), adding)
    memory = (F64, 1), (I32, 1), (F64, 1), (I32, 2), (F32, 2), (F64, 1), (I64, 1)
    kind = Group((*(Array(*pair) for pair in memory), Group((I64,) * len(Sharing())), BOOL))

    @cache
    def deposit(site: Site) -> Program:
        entry, hold, converted = (
            _entry(site, adding),
            _holding(holders[site]),
            holders[site].dtype.type,
        )
        if adding.in_integers:
            hold, converted = _in_integers(hold), np.float64

        def add(place: int, term: Any, number: int, fields: Any) -> None:
            state = _State(*fields)
            hold(state, number, entry(place, state.totals), converted(term))

        return lift(add, (I64, site.term, I64, kind))

    held: list[_Holder] = []
    deposits: dict[Step, tuple[Program, int]] = {}
    for step, site in redirection.sites.items():
        deposits[step] = deposit(site), len(held)
        if holders[site].holds != "nothing":
            held += [holders[site]] * (2 if adding.in_integers else 1)
    state: Any = symbol_of(program, kind)
    is_final = state[-1] if adding.in_integers else None
    return redirection.program(deposits, [state], is_final), _gpu_adder(adding, held)
