"""The steps of the spline prefilter along the middle axis of packed (lines, count, columns) arrays.

Each thread makes one run of coefficients, in registers. The threads whose samples all lie inside
the source come first, and those at its ends after them, so that no warp has to do both.
"""

from collections.abc import Callable
from functools import partial
from typing import Generic, NamedTuple

import numpy as np

from numbatex.ir.program import I32, I64, U32, ArrayValue, Program, Value
from numbatex.rules import addressing, arrays
from numbatex.sampling import boundaries
from numbatex.sampling.boundaries import Boundary, Number
from numbatex.sampling.positions import Values
from numbatex.sampling.precision import from_bits
from numbatex.sampling.sources import unsigned
from numbatex.sampling.stencil import chosen
from numbatex.spec.spline import Window, coefficients


class Filtering(NamedTuple):
    """All that a shader is compiled for, beside the types of its arguments."""

    order: int
    dtype: np.dtype
    window: Window
    #: The neighbouring samples that move in one access. More than one need a single column.
    lanes: int = 1
    #: The count of threads, and twice the length of the axis, fit in 30 bits.
    narrow: bool = True
    #: Of the ``Extension``. Without them, the runs at the ends take much less code.
    is_padded: bool = False
    is_odd: bool = False
    is_transposed: bool = False

    @property
    def index_dtype(self) -> np.dtype:
        return I32 if self.narrow else I64


class Runs(NamedTuple, Generic[Number]):
    """Which run each thread makes."""

    #: The source's index for the target's first element. It is negative within the padding.
    start: Number
    #: A line starts with this many of its outer runs. The others follow the inner ones.
    leading: Number
    inner: Number
    outer: Number
    #: Threads cover one tile of columns before the next run, whose margins are then in the cache.
    tile: Number
    tiles: Number


class Extension(NamedTuple):
    """How the samples go on past each end, once ``padding`` elements have been put there."""

    boundary: Boundary[int]
    padding: int = 0
    #: Whether the mirror image is also turned upside down, about one element of padding.
    is_odd: bool = False
    #: The transpose of a mirror's filter doubles the two end samples, and halves their results.
    is_transposed: bool = False


def divided(p: Program, number: Value, divisor: Value) -> tuple[Value, Value]:
    quotient = p.compute("div" if number.dtype == U32 else "floor_quotient", number, divisor)
    return quotient, number - quotient * divisor


def _inner_run(
    plan: Filtering, p: Program, source: ArrayValue, target: ArrayValue, read: Values, write: Values
) -> None:
    (run, margin), lanes, dtype = plan.window, plan.lanes, plan.dtype
    reach = range(-margin, run + margin, lanes)
    if lanes == 1:
        samples = [arrays.load(p, source, read, (0, k, 0))[0] for k in reach]
        for k, value in enumerate(coefficients(samples, margin, plan.order)):
            arrays.store(p, target, write, [value], (0, k, 0))
        return
    start, out = arrays.address(p, source, read), arrays.address(p, target, write)
    words = [p.emit("load", [start + k * dtype.itemsize], [dtype] * lanes) for k in reach]
    results = coefficients([sample for word in words for sample in word], margin, plan.order)
    for k in range(0, run, lanes):
        p.emit("store", [out + k * dtype.itemsize, *results[k : k + lanes]], [])


def _constant(p: Program, source: ArrayValue, read: Values, constants: Values) -> Value:
    """Several constants are those of each channel's parts, and then the steps that choose one."""
    if len(constants) > 1:
        (*bits, channel_step, channels, parts), (line, _, column) = constants, read
        flat = line * arrays.extent(p, source, 1) * arrays.extent(p, source, 2) + column
        channel = p.compute("modulo", p.compute("floor_quotient", flat, channel_step), channels)
        constants = (chosen(p, channel * parts + p.compute("modulo", flat, parts), bits),)
    return from_bits(constants[0], source.kind.dtype)


def _scaled_at_ends(p: Program, value: Value, index: Value, count: Value, factor: float) -> Value:
    from_end = p.compute("min", index, count - 1 - index)
    return p.where(from_end, "eq", 0, value * factor, value)


def continued(
    plan: Filtering,
    p: Program,
    load: Callable[[Value], list[Value]],
    extent: Value,
    beyond: Values,
    constant: Value,
    first: Value,
    length: int,
) -> list[list[Value]]:
    """What ``load`` gives at that many indices from ``first`` on, wherever those lie."""
    dtype = plan.index_dtype
    *fields, padding = (number.to(dtype) for number in beyond)
    boundary, count = Boundary(*fields), extent.to(dtype)
    padded = count + padding * 2
    period, fold = boundaries.period(p, boundary, padded), boundaries.fold(p, boundary, padded)
    start = p.compute("modulo", first + padding.to(I64), period.to(I64)).to(dtype)

    def samples_at(place: Value) -> list[Value]:
        index = p.compute("min", place, fold - place)
        if plan.is_transposed:
            return [_scaled_at_ends(p, x, index, count, 2.0) for x in load(unsigned(index))]
        if not plan.is_padded:
            return load(unsigned(index))
        index -= padding
        samples = load(unsigned(addressing.resolve(p, "clamp", index, count)))
        if plan.is_odd:
            return [odd(place, sample) for sample in samples]
        index *= boundary.has_constant
        return [p.where(index, "below", count, sample, constant) for sample in samples]

    def odd(place: Value, sample: Value) -> Value:
        image = p.where(place - padded, "below", count, (constant + constant) - sample, constant)
        return p.where(place - padding, "below", count, sample, image)

    return list(map(samples_at, addressing.repeating_run(p, "wrap", start, length, period)))


def extended(
    plan: Filtering, p: Program, source: ArrayValue, read: Values, beyond: Values, constant: Value
) -> list[Value]:
    """The samples of a run and its margins."""
    (line, first, column), (run, margin) = read, plan.window

    def load(index: Value) -> list[Value]:
        return arrays.load(p, source, [line, index, column])

    line_of = partial(continued, plan, p, load, arrays.extent(p, source, 1), beyond, constant)
    return [sample for (sample,) in line_of(first - margin, run + 2 * margin)]


def filter_run(
    plan: Filtering,
    p: Program,
    thread: Value,
    source: ArrayValue,
    target: ArrayValue,
    numbers: Values,
    beyond: Values,
    constants: Values,
) -> None:
    """``numbers`` are the fields of ``Runs``, and ``beyond`` is a boundary and its padding."""
    counter: np.dtype = U32 if plan.narrow else I64
    runs, thread = Runs(*(number.to(counter) for number in numbers)), thread.to(counter)
    inner_threads = arrays.extent(p, source, 0).to(counter) * runs.tiles * runs.inner * runs.tile
    is_inner = p.all_hold([(thread, "lt", inner_threads)])
    rest, column = divided(p, p.where(is_inner, "ne", 0, thread, thread - inner_threads), runs.tile)
    rest, run = divided(p, rest, p.where(is_inner, "ne", 0, runs.inner, runs.outer))
    line, tile = divided(p, rest, runs.tiles)
    outer_run = p.where(run, "lt", runs.leading, run, run + runs.inner)
    first = p.where(is_inner, "ne", 0, run + runs.leading, outer_run).to(I64) * plan.window.run
    line, column = line.to(I64), (tile * runs.tile + column).to(I64)
    read, write = (line, first + Runs(*numbers).start, column), (line, first, column)

    def at_an_end() -> None:
        samples = extended(plan, p, source, read, beyond, _constant(p, source, read, constants))
        results = coefficients(samples, plan.window.margin, plan.order)
        start, count = (n.to(plan.index_dtype) for n in (first, arrays.extent(p, target, 1)))
        # This goes backwards, so that the last element's own value lands after those past the end.
        for k, value in reversed(list(enumerate(results))):
            index = unsigned(p.compute("min", start + k, count - 1))
            if plan.is_transposed:
                value = _scaled_at_ends(p, value, read[1] + k, arrays.extent(p, source, 1), 0.5)
            arrays.store(p, target, [line, index, column], [value])

    def within_columns() -> None:
        p.branch(is_inner, lambda: _inner_run(plan, p, source, target, read, write), at_an_end)

    p.branch(p.all_hold([(column, "lt", arrays.extent(p, source, 2))]), within_columns)
