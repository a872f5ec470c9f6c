"""The code of the sweeps, which is lifted as the other frames' is.

Each takes the shape and its ``Sizes``. On a GPU the extents of the handles follow, and on the CPU
the boxes to sweep. Then come any ``out`` or partial totals, the temporaries of any sums, and the
arguments.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbatex.device.shared import shared_array
from numbatex.lifting.library.primitives import choose
from numbatex.shaders import reductions
from numbatex.shaders.frame_code import Index, assume_extents, small, store
from numbatex.shaders.frames import THREADS
from numbatex.shaders.sum_code import Adder
from numbatex.shaders.sweeps import Combining, Sizes, Sweep

Totals = tuple[Any, ...]


class _Walk(NamedTuple):
    """What a worker's loops need. The first two have a number for each axis."""

    ends: Index
    steps: Index
    outs: tuple[Any, ...]
    given: tuple[Any, ...]
    #: The row of the partial totals.
    piece: int
    #: It is False in the first of two passes, which must store nothing.
    is_final: bool


#: It takes the index of the first element, the totals so far and the walk, and gives the totals.
Visit = Callable[[Index, Totals, _Walk], Totals]


def _added(a: Any, b: Any) -> Any:
    return a + b


def _lesser(a: Any, b: Any) -> Any:
    return choose((b < a) | (b != b), b, a)


def _greater(a: Any, b: Any) -> Any:
    return choose((b > a) | (b != b), b, a)


class _Rules(NamedTuple):
    nothing: Totals
    #: Of two numbers.
    combine: Callable[[Any, Any], Any]
    #: Of two tuples of channels.
    merged: Callable[[Totals, Totals], Totals]
    #: It makes an element, and gives its channels or else stores it.
    element: Callable[[Index, _Walk], Totals]
    #: From an element's index to that of its total.
    kept: Callable[[Index], Index]


def _rules(sweep: Sweep, element: Any) -> _Rules:
    is_reduced = sweep.combining is not None
    operation, axes, name, channels, _ = sweep.combining or Combining("sum", (), "float64", 0)
    combine, dtype = {"min": _lesser, "max": _greater}.get(operation, _added), np.dtype(name)
    widened, others = dtype.type, tuple(axis for axis in range(sweep.rank) if axis not in axes)

    def merged(first: Totals, second: Totals) -> Totals:
        totals: Totals = ()
        for a, b in zip(first, second):
            totals += (widened(combine(a, b)),)
        return totals

    def made(at: Index, walk: _Walk) -> Totals:
        value, totals = element(at, *walk.given), ()
        if is_reduced:
            for channel in value if isinstance(value, tuple) else (value,):
                totals += (widened(channel),)  # type: ignore[assignment]
        elif walk.is_final:
            store(walk.outs, at, value)
        return totals

    def kept(at: Index) -> Index:
        index: Index = ()
        for axis in others:
            index += (at[axis],)
        return index

    return _Rules((reductions.identity(operation, dtype),) * channels, combine, merged, made, kept)


def _moved(at: Index, axis: int, position: int) -> Index:
    return (*at[:axis], position, *at[axis + 1 :])


def _along(axis: int, narrowed: Any, inner: Visit) -> Visit:
    def loop(at: Index, totals: Totals, walk: _Walk) -> Totals:
        position = at[axis]
        while narrowed(position) < narrowed(walk.ends[axis]):
            totals = inner(_moved(at, axis, narrowed(position)), totals, walk)
            position = narrowed(position + walk.steps[axis])
        return totals

    return loop


def _in_rounds(axis: int, narrowed: Any, count: int, rules: _Rules, rest: Visit) -> Visit:
    """The elements of a round are combined with each other first, so that rounds overlap."""
    later = tuple(range(1, count))

    def loop(at: Index, totals: Totals, walk: _Walk) -> Totals:
        position, step = at[axis], walk.steps[axis]
        while narrowed(position + later[-1] * step) < narrowed(walk.ends[axis]):
            made = rules.element(_moved(at, axis, narrowed(position)), walk)
            for k in later:
                place = _moved(at, axis, narrowed(position + k * step))
                made = rules.merged(made, rules.element(place, walk))
            totals, position = rules.merged(totals, made), narrowed(position + count * step)
        return rest(_moved(at, axis, position), totals, walk)

    return loop


def _nested(
    sweep: Sweep, axes: tuple[int, ...], rules: _Rules, inner: Visit | None = None
) -> Visit:
    """Loops over those axes, around ``inner`` or else around the combining of one element."""

    def one(at: Index, totals: Totals, walk: _Walk) -> Totals:
        return rules.merged(totals, rules.element(at, walk))

    visit, narrowed = inner or one, np.int64 if sweep.wide else small
    for axis in reversed(axes):
        is_innermost, visit = visit is one, _along(axis, narrowed, visit)
        if is_innermost and sweep.per_round > 1:
            visit = _in_rounds(axis, narrowed, sweep.per_round, rules, visit)
    return visit


def _across_block(rules: _Rules, dtype: Any) -> Callable[[Totals, int], Totals]:
    """It combines the totals of the threads whose indices differ only in the bits of ``mask``."""

    def combined(totals: Totals, mask: int) -> Totals:
        exchange, thread = shared_array(dtype, THREADS), cuda.threadIdx.x
        found: Totals = ()
        for total in totals:
            bit = 1
            while bit < THREADS:
                if mask & bit:
                    exchange[thread] = total
                    cuda.syncthreads()
                    total = dtype(rules.combine(total, exchange[thread ^ bit]))
                    cuda.syncthreads()
                bit *= 2
            found += (total,)
        return found

    return combined


def gpu_sweep(sweep: Sweep, element: Any, adder: Adder, out_count: int) -> Callable[..., None]:
    rules, looped, combining = _rules(sweep, element), sweep.looped, sweep.combining
    visit, backwards = _nested(sweep, looped, rules), tuple(range(sweep.rank))[::-1]
    across_block = combining and _across_block(rules, np.dtype(combining.dtype).type)
    divides, first_given = combining and combining.divides, out_count + adder.temporaries
    narrowed: Any = np.int64 if sweep.wide else small

    def kernel(shape: Index, sizes: Sizes, extents: Index, *rest: Any) -> None:
        outs, given = rest[:out_count], rest[first_given:]
        assume_extents(given, extents)
        block, thread = small(cuda.blockIdx.x), small(cuda.threadIdx.x)
        at: Index = ()
        steps: Index = ()
        piece, mask, shift, has_work = 0, 0, 0, True
        for axis in backwards:
            bits, count = small(sizes.spans[axis]), np.uint64(small(sizes.counts[axis]))
            block, place = small(np.uint64(block) // count), small(np.uint64(block) % count)
            ones = (1 << bits) - 1
            at = (narrowed((place << bits) + (thread >> shift & ones)), *at)
            steps = (narrowed(np.int64(count) << bits), *steps)
            if axis in looped:
                piece, mask = piece * np.int64(count) + place, mask | ones << shift
            else:
                has_work &= at[0] < shape[axis]
            shift += bits
        state = adder.begin(sizes.sharing, *rest[out_count:first_given])
        totals = rules.nothing
        if has_work:
            walk = _Walk(shape, steps, outs, given + state, piece, adder.is_final(sizes.sharing))
            totals = visit(at, totals, walk)
        adder.end(*state)
        if across_block is not None and adder.is_final(sizes.sharing):
            totals = across_block(totals, mask)
            if has_work and not thread & mask:
                for channel, total in enumerate(totals):
                    value = total / np.float64(sizes.divisor) if divides else total
                    outs[0][(piece, *rules.kept(at), channel)] = value

    return kernel


def cpu_sweep(sweep: Sweep, element: Any, adder: Adder, out_count: int) -> Callable[..., None]:
    """The partial totals must start as the total of no elements."""
    rules, axes = _rules(sweep, element), sweep.looped
    reduced, first_given = (
        sweep.combining.axes if sweep.combining else (),
        out_count + adder.temporaries,
    )
    # The last axes that are reduced have their total in registers.
    outer = max((axis + 1 for axis in axes if axis not in reduced), default=0)
    inner, ones = _nested(sweep, axes[outer:], rules), (1,) * sweep.rank

    def into_partial_totals(at: Index, nothing: Totals, walk: _Walk) -> Totals:
        for channel, total in enumerate(inner(at, rules.nothing, walk)):
            place = (walk.piece, *rules.kept(at), channel)
            walk.outs[0][place] = rules.combine(walk.outs[0][place], total)
        return nothing

    visit = _nested(sweep, axes[:outer], rules, into_partial_totals)

    def loop(shape: Index, sizes: Sizes, boxes: Index, *rest: Any) -> None:
        outs, given = rest[:out_count], rest[first_given:]
        state = adder.begin(boxes[2], *rest[out_count:first_given])
        for box in range(boxes[0], boxes[1]):
            at: Index = ()
            ends: Index = ()
            piece, before = 0, box
            for axis in axes[::-1]:
                before, place = divmod(before, sizes.counts[axis])
                start = max(place * sizes.spans[axis], 0)  # The compiler then knows it has no sign.
                at, ends = (start, *at), (min(start + sizes.spans[axis], shape[axis]), *ends)
                if axis in reduced:
                    piece = piece * sizes.counts[axis] + place
            visit(at, (), _Walk(ends, ones, outs, given + state, piece, True))

    return loop
