"""The spline prefilter along one axis of a C-contiguous float32 array."""

from typing import Any

from numba import cuda
from numba.cuda import types

from numbatex.ir.program import F32, U32, Program, Value
from numbatex.kernels import Source
from numbatex.rules import addressing
from numbatex.rules.operations import intrinsic
from numbatex.spec.spline import MARGIN, RUN, coefficients


def _inner_run(width: int, p: Program, source: Value, target: Value, stride: Value) -> None:
    """``width`` neighbouring samples move in one access."""
    samples: list[Value] = []
    for k in range(-MARGIN, RUN + MARGIN, width):
        samples += p.emit("load", [source + stride * k], [F32] * width)
    result = coefficients(samples)
    for k in range(0, RUN, width):
        p.emit("store", [target + stride * k, *result[k : k + width]], [])


def _edge_run(mode: str, p: Program, **given: Value) -> None:
    source, target, stride, first, count, border = given.values()
    samples = []
    for k in range(-MARGIN, RUN + MARGIN):
        index = first + k
        inside = addressing.resolve(p, "clamp" if mode == "border" else mode, index, count)
        (sample,) = p.emit("load", [source + stride * inside], [F32])
        if mode == "border":
            sample = p.where(index, "below", count, sample, border.to(U32).bits_as(F32))
        samples.append(sample)
    # Backwards, so that the last element's own value lands after those from past the end.
    for k, value in reversed(list(enumerate(coefficients(samples)))):
        p.emit("store", [target + stride * p.compute("min", first + k, count - 1), value], [])


def along_axis(mode: str, width: int) -> Source:
    """The array is taken as (lines, count, inner). ``border`` holds float32 bit patterns."""

    @intrinsic(_inner_run, width)
    def inner_run(source: int, target: int, stride: int) -> None: ...

    @intrinsic(_edge_run, mode)
    def edge_run(
        source: int, target: int, stride: int, first: int, count: int, border: int
    ) -> None: ...

    def prefilter(source: int, target: int, shape: Any, channel: Any, border: Any) -> None:
        lines, count, inner = shape
        thread, runs = cuda.grid(1), (count + RUN - 1) // RUN
        column, rest = thread % inner, thread // inner
        first, line = rest % runs * RUN, rest // runs
        if line < lines:
            start, stride = line * count * inner + column, 4 * inner
            source, target = source + 4 * start, target + 4 * start
            if first >= MARGIN and first + RUN + MARGIN <= count:
                inner_run(source + first * stride, target + first * stride, stride)
            else:
                colour = border[start // channel[0] % channel[1]]
                edge_run(source, target, stride, first, count, colour)

    tuples = (types.UniTuple(types.int64, count) for count in (3, 2, 4))
    return prefilter, (types.int64, types.int64, *tuples)
