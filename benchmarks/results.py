"""Reductions, sums and new arrays, against a copy and against the array libraries."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import numbatex as nt
from benchmarks.calls import microseconds
from benchmarks.harness import Row, gpu_times
from benchmarks.workloads import cupy, noise, optional, require_agreement

CUBE, BINS = (512, 512, 512), 32


@nt.shader
def squared_difference(at, a, b):
    return (a[at] - b[at]) ** 2


@nt.shader
def joint_histogram(at, a, b, counts):
    nt.interp.linear_adjoint(counts, 1.0, a[at] + 0.5, b[at] + 0.5)


@nt.shader
def moments(at, a, totals):
    z, y, x = at
    totals[:] += np.outer(np.array([x, y, z]) / 512, np.array([x, y, z, 512]) / 512) * a[at]


def differences() -> Iterator[Row]:
    cp, a = cupy(), noise(CUBE)
    b, copy = cp.ascontiguousarray(a[::-1]), cp.empty_like(a)
    for axis, over in (None, ""), ((1, 2), ", for each plane"), (0, ", along the first axis"):
        total = partial(squared_difference, a, b, shape=CUBE, reduce="sum", axis=axis)
        ours, theirs = gpu_times(total, partial(cp.copyto, copy, a))
        work = f"The sum of squared differences of two 512³ arrays{over}"
        require_agreement(work, total() / ((a - b) ** 2).sum(axis, np.float64), 1, 1e-6)
        yield Row(work, ours, "copying one of them", theirs)
    ours, theirs = gpu_times(
        partial(moments, a, nt.Output((3, 4)), shape=CUBE), partial(cp.copyto, copy, a)
    )
    yield Row("Twelve sums over 512³, as for a pose's gradient", ours, "copying it", theirs)


def histograms() -> Iterator[Row]:
    cp = cupy()
    generator = cp.random.default_rng(0)
    is_background = generator.random(CUBE, np.float32) < 0.7
    for bins in BINS, 256:
        spread = (generator.random(CUBE, np.float32) * (bins - 1) for _ in range(2))
        a, b = (cp.where(is_background, np.float32(3.3), values) for values in spread)
        count = partial(joint_histogram, a, b, nt.Output((bins, bins)), shape=CUBE)
        work = f"A {bins} by {bins} linear joint histogram of two 512³ arrays, 70% in one bin"
        require_agreement(work, count().sum(dtype=np.float64) / a.size, 1, 1e-6)
        yield Row(work, *gpu_times(count))


def small_calls() -> Iterator[Row]:
    torch = optional("torch", "PyTorch")
    a, b = torch.rand((2, 64, 64), device="cuda")
    call = partial(squared_difference, a, b, shape=(64, 64))
    require_agreement("A small sum", call(reduce="sum") / ((a - b) ** 2).sum(), 1, 1e-5)
    ours, theirs = microseconds(call, lambda: (a - b) ** 2)
    yield Row("A 64² shader that returns a new tensor", ours, "PyTorch", theirs, "µs")
    ours, theirs = microseconds(partial(call, reduce="sum"), lambda: ((a - b) ** 2).sum())
    yield Row("A 64² shader that returns a sum", ours, "PyTorch", theirs, "µs")


def run() -> Iterator[Row]:
    yield from differences()
    yield from histograms()
    yield from small_calls()
