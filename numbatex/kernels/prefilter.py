"""The spline prefilter along one axis of a C-contiguous array, taken as (lines, count, inner).

Each thread makes one run of coefficients, in registers. The threads whose samples all lie inside
the array come first, and those at its ends after them, so that no warp has to do both.
"""

from typing import Any

import numpy as np
from numba import cuda
from numba.cuda import types

from numbatex.ir.program import F64, I32, I64, U32, Program, Value
from numbatex.kernels import Source
from numbatex.rules import addressing
from numbatex.rules.operations import intrinsic
from numbatex.spec.spline import Window, coefficients

#: Threads cover this many columns before the next run, whose margins then are still in the cache.
TILE = 256
#: The colours of four complex channels.
MOST_COLOURS = 8


def _inner_run(dtype: np.dtype, window: Window, width: int, p: Program, **given: Value) -> None:
    """``width`` neighbouring samples move in one access."""
    source, target, stride = given.values()
    samples: list[Value] = []
    for k in range(-window.margin, window.run + window.margin, width):
        address = source + (k * dtype.itemsize if width > 1 else stride * k)
        samples += p.emit("load", [address], [dtype] * width)
    result = coefficients(samples, window.margin)
    for k in range(0, window.run, width):
        address = target + (k * dtype.itemsize if width > 1 else stride * k)
        p.emit("store", [address, *result[k : k + width]], [])


def _edge_run(
    dtype: np.dtype, window: Window, extension: str, narrow: bool, p: Program, **given: Value
) -> None:
    source, target, stride, first, count, colour_bits = given.values()
    first, count = (number.to(I32 if narrow else I64) for number in (first, count))
    length, colour = window.run + 2 * window.margin, colour_bits.bits_as(F64).to(dtype)

    def offset(index: Value) -> Value:
        return stride * (index.to(U32) if narrow else index).to(I64)

    def load(index: Value) -> Value:
        return p.emit("load", [source + offset(index)], [dtype])[0]

    def places(mode: str, size: Value) -> list[Value]:
        start, period = (first - window.margin).to(I64), addressing.period(mode, size).to(I64)
        start = p.compute("modulo", start, period).to(size.dtype)
        return addressing.repeating_run(p, mode, start, length, size)

    if extension == "odd":
        # One period is the samples, the colour, the samples reversed and inverted, and the colour.
        samples, period = [], count * 2 + 2
        for place in places("wrap", period):
            index = p.compute("min", place, period - 2 - place)
            sample = load(addressing.resolve(p, "clamp", index, count))
            sample = p.where(place, "gt", count, (colour + colour) - sample, sample)
            samples.append(p.where(index, "below", count, sample, colour))
    else:
        samples = list(map(load, places(extension, count)))
    # This goes backwards, so that the last element's own value lands after those past the end.
    for k, value in reversed(list(enumerate(coefficients(samples, window.margin)))):
        p.emit("store", [target + offset(p.compute("min", first + k, count - 1)), value], [])


def along_axis(
    extension: str, dtype: np.dtype, window: Window, width: int, narrow: bool = True
) -> Source:
    """``narrow`` says that the axis is shorter than 2**29, which halves the work at its ends."""

    @intrinsic(_inner_run, dtype, window, width)
    def inner_run(source: int, target: int, stride: int) -> None: ...

    @intrinsic(_edge_run, dtype, window, extension, narrow)
    def edge_run(
        source: int, target: int, stride: int, first: int, count: int, colour_bits: int
    ) -> None: ...

    itemsize, length, unsigned = dtype.itemsize, window.run, np.uint64

    def prefilter(source: int, target: int, shape: Any, runs: Any, steps: Any, border: Any) -> None:
        """``runs`` is the first and the end of the runs to make, and those of the inner ones."""
        first_line, lines, count, inner, tile, tiles = shape
        begin, end, inner_begin, inner_end = runs
        thread, inner_runs = cuda.grid(1), inner_end - inner_begin
        inner_threads = lines * tiles * inner_runs * tile
        is_inner = thread < inner_threads
        per_line = inner_runs if is_inner else end - begin - inner_runs
        if per_line == 0:
            return
        # Unsigned division is much the quicker.
        rest = unsigned(thread if is_inner else thread - inner_threads)
        column, rest = np.int64(rest % unsigned(tile)), rest // unsigned(tile)
        run, rest = np.int64(rest % unsigned(per_line)), rest // unsigned(per_line)
        column += np.int64(rest % unsigned(tiles)) * tile
        line = np.int64(rest // unsigned(tiles))
        if line >= lines or column >= inner:
            return
        start, stride = (first_line + line) * count * inner + column, itemsize * inner
        source, target = source + itemsize * start, target + itemsize * start
        if is_inner:
            offset = (inner_begin + run) * length * stride
            inner_run(source + offset, target + offset, stride)
        else:
            run += begin + (inner_runs if begin + run >= inner_begin else 0)
            channel_step, channels, parts = steps
            colour = border[start // channel_step % channels * parts + start % parts]
            edge_run(source, target, stride, run * length, count, colour)

    tuples = (types.UniTuple(types.int64, count) for count in (6, 4, 3, MOST_COLOURS))
    return prefilter, (types.int64, types.int64, *tuples)
