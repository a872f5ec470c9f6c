"""The steps of the spline prefilter along the middle axis of packed (lines, count, columns) arrays.

Each thread makes one run of coefficients, in registers. The threads whose samples all lie inside
the source come first, and those at its ends after them, so that no warp has to do both.
"""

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
    window: Window
    #: The neighbouring samples that move in one access. More than one need a single column.
    lanes: int = 1
    #: The count of threads, and twice the length of the axis, fit in 30 bits.
    narrow: bool = True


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


class Extension(NamedTuple, Generic[Number]):
    """How the samples go on past each end, once ``padding`` elements have been put there."""

    boundary: Boundary[Number]
    padding: Number
    #: Whether the mirror image is also turned upside down, about the constant.
    is_odd: Number


def _divided(p: Program, number: Value, divisor: Value) -> tuple[Value, Value]:
    quotient = p.compute("div" if number.dtype == U32 else "floor_quotient", number, divisor)
    return quotient, number - quotient * divisor


def _inner_run(
    plan: Filtering, p: Program, source: ArrayValue, target: ArrayValue, read: Values, write: Values
) -> None:
    (run, margin), lanes, dtype = plan.window, plan.lanes, source.kind.dtype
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


def _extended(
    plan: Filtering,
    p: Program,
    source: ArrayValue,
    read: Values,
    extension: Extension[Value],
    constant: Value,
) -> list[Value]:
    """The samples of a run and its margins, wherever those lie."""
    (line, first, column), (run, margin) = read, plan.window
    index: np.dtype = I32 if plan.narrow else I64
    boundary = Boundary(*(number.to(index) for number in extension.boundary))
    count, padding = arrays.extent(p, source, 1).to(index), extension.padding.to(index)
    padded = count + padding * 2
    period, fold = boundaries.period(p, boundary, padded), boundaries.fold(p, boundary, padded)
    upright = p.where(extension.is_odd, "ne", 0, padded, period)
    start = p.compute("modulo", first + extension.padding - margin, period.to(I64)).to(index)
    samples = []
    for place in addressing.repeating_run(p, "wrap", start, run + 2 * margin, period):
        landing = boundaries.clamped(
            p, boundary, p.compute("min", place, fold - place) - padding, count
        )
        (sample,) = arrays.load(p, source, [line, unsigned(landing.index), column])
        sample = p.where(place, "lt", upright, sample, (constant + constant) - sample)
        samples.append(p.where(p.all_hold(landing.tests), "ne", 0, sample, constant))
    return samples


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
    """``numbers`` are the fields of ``Runs``, and ``beyond`` is a flattened ``Extension``."""
    counter: np.dtype = U32 if plan.narrow else I64
    runs, thread = Runs(*(number.to(counter) for number in numbers)), thread.to(counter)
    inner_threads = arrays.extent(p, source, 0).to(counter) * runs.tiles * runs.inner * runs.tile
    is_inner = p.all_hold([(thread, "lt", inner_threads)])
    rest, column = _divided(
        p, p.where(is_inner, "ne", 0, thread, thread - inner_threads), runs.tile
    )
    rest, run = _divided(p, rest, p.where(is_inner, "ne", 0, runs.inner, runs.outer))
    line, tile = _divided(p, rest, runs.tiles)
    outer_run = p.where(run, "lt", runs.leading, run, run + runs.inner)
    first = p.where(is_inner, "ne", 0, run + runs.leading, outer_run).to(I64) * plan.window.run
    line, column = line.to(I64), (tile * runs.tile + column).to(I64)
    read, write = (line, first + Runs(*numbers).start, column), (line, first, column)

    def at_an_end() -> None:
        *boundary, padding, is_odd = beyond
        extension = Extension(Boundary(*boundary), padding, is_odd)
        constant, last = _constant(p, source, read, constants), arrays.extent(p, target, 1) - 1
        samples = _extended(plan, p, source, read, extension, constant)
        results = coefficients(samples, plan.window.margin, plan.order)
        # This goes backwards, so that the last element's own value lands after those past the end.
        for k, value in reversed(list(enumerate(results))):
            arrays.store(p, target, [line, p.compute("min", first + k, last), column], [value])

    def within_columns() -> None:
        p.branch(is_inner, lambda: _inner_run(plan, p, source, target, read, write), at_an_end)

    p.branch(p.all_hold([(column, "lt", arrays.extent(p, source, 2))]), within_columns)
