"""Which of a call's arrays get their additions by way of wider *totals*, and where those lie.

Atomic additions straight into an array are slow where many meet, and a float32 stops growing after
2**24 equal terms. So the shader adds into one temporary of float64 and int64, which has an entry
for each real number of those arrays. A last pass adds each entry to its array.

Additions cannot wait like that if the shader also reaches the array in another way. Such an array
is *carried*, as ``carry_code`` explains. So are records, and arrays whose last pass would not pay.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numba import cuda

from numbatex.lifting.results import Element
from numbatex.runtime import views
from numbatex.runtime.views import AnyView, DeviceView, packed_strides
from numbatex.shaders.errors import NotDeterministicError
from numbatex.shaders.outputs import Options
from numbatex.shaders.settings import Settings
from numbatex.spec.formats import BFLOAT16, as_seen, part_dtype
from numbatex.spec.geometry import Shape
from numbatex.spec.limits import WIDEST_ACCESS

if TYPE_CHECKING:
    from numbatex.lifting.passes.sums import Group

#: A larger array's elements get few terms each, and totals would cost more than its atomics.
_MOST_ELEMENTS = 1 << 20
#: Unless it is a histogram or a splat, with so many elements of the launch for each of its own.
#: The entries must still be counted in 31 bits.
_CROWD, _MOST_CROWDED = 4, 1 << 27
#: The entries that a block keeps in shared memory. The fewer leave room for more blocks.
_CAPACITIES = 2048, 4096
#: So many roundings stay within the promised error: in a small array, and in any other.
_FEW_TERMS = 16, 160
#: On the CPU, a last pass pays if there is a term for every so many entries.
_ENTRIES_PER_TERM = 8
_WARP = 32
ENTRY_BYTES = 8
#: In the deterministic mode, a GPU scales a term so that the largest in its element has this many
#: bits before the point. It adds those in one int64, and as many after the point in another.
DIGITS = 27
#: A noted exponent has this added, so that 0 can stand for none.
BIAS = 1100
#: It is noted for an element with an infinite term or a NaN. Its two integers then count the terms
#: that are infinity and those that are its negative, and a NaN counts in both.
NOT_FINITE = 4000


class Adding(NamedTuple):
    """All that the code of a sweep's additions depends on."""

    #: Places among the arrays and handles. A GPU sums the first kind by block in shared memory.
    small: tuple[int, ...]
    medium: tuple[int, ...]
    #: Only a GPU's deterministic mode has any of these.
    large: tuple[int, ...]
    #: Those of bfloat16, whose phantoms have half the bytes that the program shows.
    narrow: tuple[int, ...]
    #: The entries in shared memory.
    capacity: int
    #: Whether floats are added as pairs of integers, after a pass that finds their magnitudes.
    in_integers: bool
    #: The places of the arrays that are carried, and how many of their bytes have one remainder.
    carried: tuple[int, ...] = ()
    grain: int = 4

    @property
    def arrays(self) -> tuple[int, ...]:
        return *self.small, *self.medium, *self.large, *self.carried


class Sharing(NamedTuple):
    """What a GPU's sweep is told of the totals."""

    #: How many entries of floats are in shared memory, and how many with the integers after them.
    floats: int = 0
    entries: int = 0
    #: Each has this many copies there, so that a warp's threads rarely meet. It is a power of two.
    copies: int = 1
    #: It is 0 in the pass that finds the magnitudes.
    is_final: int = 1


class Summed(NamedTuple):
    #: Its place among the flattened arguments.
    place: int
    shape: Shape
    dtype: np.dtype
    #: Whether the code takes its first axis to be the contiguous one.
    is_fortran: bool
    #: How many entries of other arrays come before its own.
    offset: int = 0

    @property
    def numbers(self) -> int:
        return math.prod(self.shape) * (2 if self.dtype.kind == "c" else 1)

    def remainders(self, grain: int) -> int:
        """Their count leaves the next array's twin aligned for any dtype."""
        return (
            -(-math.prod(self.shape) * self.dtype.itemsize // WIDEST_ACCESS)
            * WIDEST_ACCESS
            // grain
        )


class Sums(NamedTuple):
    adding: Adding
    sharing: Sharing
    arrays: tuple[Summed, ...]
    #: About how many terms each element of the launch adds.
    terms: int
    #: Whether each of them always reaches the same element.
    is_fixed: bool
    carried: tuple[Summed, ...] = ()

    @property
    def numbers(self) -> int:
        return sum(array.numbers for array in self.arrays)

    @property
    def remainders(self) -> int:
        return sum(array.remainders(self.adding.grain) for array in self.carried)

    @property
    def entries(self) -> int:
        return self.numbers * (2 if self.adding.in_integers else 1)


def _require_determinism(element: Element, summed: set[int]) -> None:
    from numbatex.lifting.passes import repeating

    program = element.program
    found = repeating.order_matters(program, summed)
    if found := found or (repeating.cannot_run_twice(program) if summed else None):
        step, reason = found
        raise NotDeterministicError(
            f"the shader {program.name} cannot give the same bits on every run: at {step.place} it "
            f"{reason}"
        )


def _inexact_sizes(dtype: np.dtype) -> list[int]:
    """The bytes of each sort of float in an element that is narrower than a total."""
    if as_seen(dtype).names:
        return [size for name in dtype.names or () for size in _inexact_sizes(dtype[name].base)]
    size = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
    return [size] if as_seen(dtype).kind in "fc" and size < ENTRY_BYTES else []


def _way(
    group: "Group",
    members: Sequence[Summed],
    count: int,
    options: Options,
    on_gpu: bool,
    is_derived: bool,
) -> str | None:
    """It is "totals" or "carried", or None for plain additions. ``count`` is the launch's size."""
    batched = options.batch.arrays if options.batch else ()
    size = min(math.prod(array.shape[array.place in batched :]) for array in members)
    whole, terms = max(math.prod(array.shape) for array in members), count * group.terms
    is_small, dtype = size <= _CAPACITIES[-1], as_seen(members[0].dtype)
    if group.is_few and (options.deterministic or group.terms <= _FEW_TERMS[not is_small]):
        return None
    # With nowhere to add, a GPU's failed check would reach another array's entry.
    is_plain = all(array.numbers and as_seen(array.dtype).kind != "V" for array in members)
    can_wait = group.is_only_added_to and is_plain and not options.adds_at_once
    if options.deterministic and can_wait:
        return "totals" if dtype.kind in "fc" else None
    if not size:
        return None
    if not any(_inexact_sizes(array.dtype) for array in members):  # These need only the speed.
        return "totals" if can_wait and whole <= min(terms, _MOST_ELEMENTS) else None
    if size > _MOST_ELEMENTS:
        is_crowded = whole <= min(count // _CROWD, _MOST_CROWDED) and not group.is_in_loop
        return "totals" if can_wait and is_crowded and not is_derived else None
    is_dear = whole > min(max(terms * _ENTRIES_PER_TERM, _CAPACITIES[-1]), _MOST_ELEMENTS)
    return "totals" if can_wait and (on_gpu or not is_dear) else "carried"


def chosen(
    element: Element, shape: Shape, arrays: Sequence[Summed | None], options: Options, on_gpu: bool
) -> Sums | None:
    """``arrays`` has an item for each array and handle, which is None unless it can be added to."""
    if not any(use.writes for use in element.uses):
        return None
    from numbatex.lifting.passes import sums

    waiting, carried, terms, is_fixed = [], dict[int, Summed](), 0, True
    is_derived = element.original is not None
    for group in sums.groups(element.program):
        members = {i: array for i in group.arrays if (array := arrays[i])}
        if len(members) < len(group.arrays):
            continue
        way = _way(group, list(members.values()), math.prod(shape), options, on_gpu, is_derived)
        if way == "totals":
            waiting.append(members)
        elif way == "carried":
            carried |= members
        if way:
            terms += group.terms
            is_fixed &= group.is_fixed and way == "totals"
    if options.deterministic:
        _require_determinism(element, {i for members in waiting for i in members})
    if not waiting and not carried:
        return None
    found = _laid_out(waiting, terms, is_fixed, bool(options.deterministic and on_gpu and waiting))
    return _with_carried(found, carried) if carried else found


def _with_carried(found: Sums, carried: dict[int, Summed]) -> Sums:
    grain = min(size for array in carried.values() for size in _inexact_sizes(array.dtype))
    offset, placed = 0, []
    for array in carried.values():
        placed.append(array._replace(offset=offset))
        offset += array.remainders(grain)
    narrow = *found.adding.narrow, *(i for i, a in carried.items() if a.dtype == BFLOAT16)
    adding = found.adding._replace(carried=tuple(carried), grain=grain, narrow=narrow)
    return found._replace(adding=adding, carried=tuple(placed))


def _laid_out(
    groups: Sequence[dict[int, Summed]], terms: int, is_fixed: bool, in_integers: bool
) -> Sums:
    """The small arrays come first, with their floats before their integers."""
    small: dict[int, Summed] = {}
    medium: dict[int, Summed] = {}
    large: dict[int, Summed] = {}

    def entries(members: dict[int, Summed]) -> int:
        return sum(array.numbers for array in members.values()) * (2 if in_integers else 1)

    for members in sorted(groups, key=entries):
        is_large = any(math.prod(array.shape) > _MOST_ELEMENTS for array in members.values())
        fits = entries(small) + entries(members) <= _CAPACITIES[-1]
        (small if fits else large if is_large and in_integers else medium).update(members)
    floats = {i: a for i, a in small.items() if a.dtype.kind not in "iu" and not in_integers}
    offset, placed = 0, []
    for array in (floats | small | medium | large).values():
        placed.append(array._replace(offset=offset))
        offset += array.numbers
    shared = entries(small)
    capacity = next(most for most in (0, *_CAPACITIES) if shared <= most)
    copies = min(1 << max(capacity // max(shared, 1), 1).bit_length() - 1, _WARP)
    narrow = tuple(i for members in groups for i, a in members.items() if a.dtype == BFLOAT16)
    places = [tuple(sorted(tier)) for tier in (small, medium, large)]
    adding = Adding(places[0], places[1], places[2], narrow, capacity, in_integers)
    return Sums(adding, Sharing(entries(floats), shared, copies), tuple(placed), terms, is_fixed)


def _within(memory: AnyView, start: int, shape: Shape, strides: Shape, dtype: Any) -> AnyView:
    view: Any
    if isinstance(memory, DeviceView):
        view = memory.restrided(memory.pointer + start, shape, strides, np.dtype(dtype))
    else:
        view = np.ndarray(shape, dtype, memory, start, strides)
    return cast(AnyView, view)


def phantom(array: Summed, totals: AnyView) -> AnyView:
    """What the shader gets in the array's place. Its distance from ``totals`` gives the entry."""
    order = -1 if array.is_fortran else 1
    strides = packed_strides(array.shape[::order], array.dtype.itemsize)[::order]
    start = array.offset * part_dtype(array.dtype).itemsize
    return _within(totals, start, array.shape, strides, array.dtype)


def twins(found: Sums, remainders: AnyView) -> list[AnyView]:
    """A phantom for each carried array, whose distance from ``remainders`` gives the entry."""
    made = []
    for _, shape, dtype, _, offset in found.carried:
        strides = packed_strides(shape, dtype.itemsize)
        made.append(_within(remainders, offset * found.adding.grain, shape, strides, dtype))
    return made


def last_passes(
    array: Summed, target: AnyView, totals: AnyView, exponents: AnyView | None = None
) -> list[tuple[AnyView, ...]]:
    """The arguments of each call of :func:`finishing`. ``totals`` has a row for each worker."""
    if array.is_fortran:
        target = target.transpose(range(target.ndim)[::-1])  # type: ignore[assignment]
    parts, size, calls = views.parts_of(target), math.prod(array.shape), []
    for i, part in enumerate(parts):
        first, step = array.offset + i, len(parts)
        if exponents is None:
            dtype = np.int64 if array.dtype.kind in "iu" else np.float64
            form = (len(totals) if isinstance(totals, np.ndarray) else 1, size)
            strides = totals.strides[0], step * ENTRY_BYTES
            calls.append((part, _within(totals, first * ENTRY_BYTES, form, strides, dtype)))
        else:
            strides = ENTRY_BYTES, 2 * step * ENTRY_BYTES
            pairs = _within(totals, 2 * first * ENTRY_BYTES, (2, size), strides, np.int64)
            noted = _within(exponents, 4 * first, (size,), (4 * step,), np.int32)
            calls.append((part, pairs, noted))  # type: ignore[arg-type]
    return calls  # type: ignore[return-value]


def _add_to(target: Any, position: int, total: Any) -> None:
    """It is atomic, as another call may be adding into the same array."""
    if total != 0:
        index: tuple[int, ...] = ()
        for extent in target.shape[:0:-1]:
            position, index = position // extent, (position % extent, *index)
        index = (position, *index)[: target.ndim]
        if target.dtype.kind != "f" or target.dtype.itemsize == ENTRY_BYTES:
            cuda.atomic.add(target, index, total)
            return
        # An atomic addition would round the total to the array's type first.
        old = target[index]
        while not math.isnan(old):
            seen = cuda.atomic.cas(target, index, old, old + total)
            if seen == old:
                break
            old = seen


def _finish(at: Any, target: Any, totals: Any) -> None:
    total = totals[0, at[0]]
    for row in range(1, totals.shape[0]):
        total += totals[row, at[0]]
    _add_to(target, at[0], total)


def _finish_integers(at: Any, target: Any, pairs: Any, exponents: Any) -> None:
    high, low = np.float64(pairs[0, at[0]]), np.float64(pairs[1, at[0]])
    if exponents[at] == NOT_FINITE:
        total = math.nan if high and low else math.inf if high else -math.inf
    else:
        total = math.ldexp(high + math.ldexp(low, -DIGITS), exponents[at] - BIAS - DIGITS)
    _add_to(target, at[0], total)


@cache
def finishing(in_integers: bool) -> tuple[Any, Settings]:
    """The shader that adds the totals to their array."""
    return _finish_integers if in_integers else _finish, Settings(True, None, False, True, reads=2)
