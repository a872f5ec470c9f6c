"""Shaders on the CPU, against SciPy. These need no GPU."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
from scipy import ndimage

import numbatex as nt
from benchmarks import shaders
from benchmarks.harness import Row
from benchmarks.host_timing import printed_numbers
from benchmarks.workloads import fixed_rotation, require_agreement

FIRST_FETCH = """
import time, numpy as np, numbatex as nt
start = time.process_time()
nt.tex2D(nt.Texture(np.ones((4, 4), np.float32), filter="linear", device="cpu"), 1.0, 1.0)
print(time.process_time() - start)
"""


def cpu_times(*calls: Callable[[], object], rounds: int = 5) -> list[float]:
    """The median milliseconds by the wall clock. The calls take turns."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, times in zip(calls, samples):
            start = time.perf_counter()
            call()
            times.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(times) for times in samples]


def on_threads(count: int, call: Callable[[], Any]) -> Callable[[], Any]:
    def run() -> Any:
        before = numba.get_num_threads()
        numba.set_num_threads(count)
        try:
            return call()
        finally:
            numba.set_num_threads(before)

    return run


def compared(
    work: str, ours: Callable[[], Any], theirs: Callable[[], Any], peer: str, tolerance: float
) -> Iterator[Row]:
    alone = on_threads(1, ours)
    require_agreement(work, alone(), theirs(), tolerance)
    several = [on_threads(2, ours)] * (numba.config.NUMBA_NUM_THREADS > 1)
    other, one, *two = cpu_times(theirs, alone, *several)
    yield Row(f"{work}, one thread", one, peer, other)
    yield from (Row(f"{work}, two threads", both, "one thread", one) for both in two)


def volumes(side: int = 128) -> Iterator[Row]:
    data, turn = np.random.default_rng(0).random((side,) * 3, np.float32), fixed_rotation(3)
    centred = np.indices(data.shape).reshape(3, -1) - (side - 1) / 2
    # Every point is inside, so that neither side can skip any.
    points = (turn @ centred * 0.55 + (side - 1) / 2).astype(np.float32).reshape(3, *data.shape)
    for function, order in ((nt.interp.linear, 1), (nt.interp.cubic, 3)):

        @nt.shader
        def sample(at, data, z, y, x):
            return function(data, x[at] + 0.5, y[at] + 0.5, z[at] + 0.5)  # noqa: B023

        ours = partial(sample, data, *points, out=np.empty_like(data))
        theirs = partial(
            ndimage.map_coordinates, data, points, np.empty_like(data), order=order, prefilter=False
        )
        work = f"`interp.{function.__name__}` on {side}³"
        yield from compared(work, ours, theirs, "SciPy's `map_coordinates`", 1e-4)


def ready_made(side: int = 128) -> Iterator[Row]:
    data, turn = np.random.default_rng(0).random((side,) * 3, np.float32), fixed_rotation(3)
    centre = np.full(3, (side - 1) / 2)
    for order in (1, 3):
        arguments = data, turn, centre - turn @ centre
        ours = partial(nt.ndimage.affine_transform, *arguments, order=order, device="cpu")
        theirs = partial(ndimage.affine_transform, *arguments, order=order)
        yield from compared(
            f"`affine_transform`, {side}³, order {order}", ours, theirs, "SciPy", 1e-4
        )


def picture(side: int = 2048) -> Iterator[Row]:
    data, turn = np.random.default_rng(0).random((side, side), np.float32), fixed_rotation(2)
    tex, centre = nt.Texture(data, filter="linear", device="cpu"), np.full(2, (side - 1) / 2)
    ours = partial(shaders.rotate_picture(nt.tex2D), tex, *turn[0], shape=data.shape)
    theirs = partial(
        ndimage.affine_transform, data, turn, centre - turn @ centre, order=1, mode="nearest"
    )
    yield from compared(f"Rotate {side}², `tex2D`", ours, theirs, "SciPy, order 1", 0.02)


def run() -> Iterator[Row]:
    yield from ready_made()
    yield from volumes()
    yield from picture()
    with tempfile.TemporaryDirectory() as folder:
        for state in ("an empty", "a filled"):
            (seconds,) = printed_numbers(FIRST_FETCH, NUMBA_CACHE_DIR=folder)
            yield Row(f"A process's first fetch, with {state} cache", seconds, unit="s")
