"""Shaders whose indices depend on data, with their checks and without."""

import math
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import numbatex as nt
from benchmarks.harness import Row, gpu_times
from benchmarks.host_timing import loop_times, printed_numbers
from benchmarks.workloads import cupy, noise, require_agreement

SIDE, GAIN, WEIGHTS = 4096, 2.0, np.float32([0.25, 0.5, 0.25])
UNCHECKED = "`boundscheck=False`"
FROM_THE_CACHE = """
import time, numpy as np, numbatex as nt
from numba import cuda
tex, out = nt.Texture(np.ones((64, 64), np.float32)), cuda.device_array((64, 64), np.float32)
for sample in (nt.tex2D, nt.interp.linear):
    start = time.perf_counter()
    nt.shader(cache=True)(lambda at, tex: sample(tex, at[1] + 0.75, at[0] + 0.5))(tex, out=out)
    print(time.perf_counter() - start)
"""


def take(at, values, indices):
    return values[indices[at]]


def warp(at, image, field):
    x, y = at[1] + field[0][at], at[0] + field[1][at]
    left, top = math.floor(x), math.floor(y)
    right, below = x - left, y - top
    upper = image[top, left] * (1 - right) + image[top, left + 1] * right
    lower = image[top + 1, left] * (1 - right) + image[top + 1, left + 1] * right
    return upper * (1 - below) + lower * below


def stencil(at, image, reach):
    y, x = at
    return image[y - reach, x] + image[y, x - reach] + image[y + reach, x] + image[y, x + reach]


def both_ways(work: str, function: Callable[..., Any], shape: Any, *arguments: Any) -> Row:
    outs = [cupy().empty(shape, np.float32) for _ in range(2)]
    shaders = nt.shader(function), nt.shader(function, boundscheck=False)
    calls = [partial(shader, *arguments, out=out) for shader, out in zip(shaders, outs)]
    checked, unchecked = gpu_times(*calls)
    require_agreement(work, *outs, 1e-6)
    return Row(work, checked, UNCHECKED, unchecked)


def indexing() -> Iterator[Row]:
    cp, image, count = cupy(), noise((SIDE + 8, SIDE + 8)), SIDE * SIDE
    for order, indices in (
        ("in order", cp.arange(count)),
        ("at random", cp.random.permutation(count)),
    ):
        for dtype in ("int32", "int64"):
            work = f"`values[indices[at]]`, 4096² {dtype} indices {order}"
            yield both_ways(work, take, count, image.ravel(), indices.astype(dtype))
    field = 3 * noise((2, SIDE, SIDE))
    yield both_ways("A bilinear warp of 4096², by subscripts", warp, (SIDE, SIDE), image, field)
    yield both_ways(
        "A stencil on 4096² whose reach is an argument", stencil, (SIDE, SIDE), image, 1
    )


def smoothed(a, y, x):
    return WEIGHTS[0] * a[y, x - 2] + WEIGHTS[1] * a[y, x - 1] + WEIGHTS[2] * a[y, x]


def calling() -> Row:
    a, b, out = (noise((64, 64)) for _ in range(3))
    plain = nt.shader(lambda at, a, b: a[at] + b[at])
    busy = nt.shader(lambda at, a, b: GAIN * smoothed(a, *at) + abs(min(b[at], GAIN)))
    times = loop_times(*(partial(f, a, b, out=out) for f in (busy, plain)), count=1000)
    work = "A call on 64² that watches a helper, a global number and a global array"
    return Row(work, 1e3 * times[0], "one with none", 1e3 * times[1], "µs")


def run() -> Iterator[Row]:
    yield from indexing()
    yield calling()
    with tempfile.TemporaryDirectory() as cache:
        _, (first, later) = (
            printed_numbers(FROM_THE_CACHE, NUMBA_CACHE_DIR=cache) for _ in range(2)
        )
    yield Row("A process's first shader, from the disk cache", 1e3 * first)
    yield Row("A later shader, from the disk cache", 1e3 * later)
