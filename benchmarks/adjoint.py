"""The adjoint of a rotation, against the same taps through `cuda.atomic.add`."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from numba import cuda

import numbatex as nt
from benchmarks.harness import Row
from benchmarks.host_timing import wall_times
from benchmarks.shaders import transformed
from benchmarks.workloads import VOLUME, Rotation, cupy, random_rotations, require_agreement


def linear_weights(t):
    return 1 - t, t


def cubic_weights(t):
    s = 1 - t
    return s * s * s / 6, 2 / 3 - t * t * (2 - t) / 2, 2 / 3 - s * s * (2 - s) / 2, t * t * t / 6


@cache
def by_adjoint(adjoint: Callable[..., None]) -> Any:
    @nt.shader
    def splat(at, total, values, m):
        u, v, w = transformed(at, m)
        adjoint(total, values[at], u, v, w, address="border")

    return splat


@cache
def by_hand(weights: Callable[..., Any]) -> Any:
    taps = len(weights(0.0))

    def split(position):
        floor = math.floor(position - 0.5)
        return floor - (taps // 2 - 1), weights(position - 0.5 - floor)

    @nt.shader(boundscheck=False)
    def splat(at, total, values, m):
        u, v, w = transformed(at, m)
        (x, across), (y, down), (z, deep) = split(u), split(v), split(w)
        side, value = total.shape[0], values[at]
        if min(x, y, z) <= -taps or max(x, y, z) >= side:
            return
        for k in range(taps):
            for j in range(taps):
                if 0 <= z + k < side and 0 <= y + j < side:
                    row, share = total[z + k, y + j], value * deep[k] * down[j]
                    for i in range(taps):
                        if 0 <= x + i < side:
                            cuda.atomic.add(row, x + i, share * across[i])

    return splat


def measure(work: Rotation, *splats: Any) -> list[float]:
    totals = [cupy().zeros_like(work.data) for _ in splats]
    arguments = work.data, tuple(work.coefficients)
    calls = [partial(splat, t, *arguments, shape=VOLUME) for splat, t in zip(splats, totals)]
    for call in calls:
        call()
    require_agreement("An adjoint", *totals, 1e-3)
    return wall_times(*calls, rounds=3)


def run() -> Iterator[Row]:
    for adjoint, weights in (
        (nt.interp.linear_adjoint, linear_weights),
        (nt.interp.cubic_adjoint, cubic_weights),
    ):
        splats = by_adjoint(adjoint), by_hand(weights)
        for which, turns in (("random", random_rotations()), ("gentle", [None])):
            ours, theirs = np.mean([measure(Rotation(VOLUME, t), *splats) for t in turns], axis=0)
            work = f"`interp.{adjoint.__name__}`, 512³, {which}"
            yield Row(work, ours, "`cuda.atomic.add`", theirs)
