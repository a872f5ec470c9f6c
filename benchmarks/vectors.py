"""Shaders with vectors, channels and random numbers, against plainer ways to the same result."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import numbatex as nt
from benchmarks.harness import Row, gpu_times
from benchmarks.workloads import cupy, noise, poisoned, require_agreement, smooth_field

POINTS, SIDE, CHANNELS = 1 << 24, 256, 3


@nt.shader
def by_product(at, points, pose):
    return pose[:, :3] @ points[at] + pose[:, 3]


@nt.shader
def by_numbers(at, points, pose):
    x, y, z = points[at]
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z + pose[0, 3],
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z + pose[1, 3],
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z + pose[2, 3],
    )


def posing() -> Row:
    points, pose = noise((POINTS, 3)), noise((3, 4))
    outs = [poisoned(points.shape) for _ in range(2)]
    pairs = zip((by_product, by_numbers), outs)
    ours, theirs = gpu_times(*(partial(f, points, pose, out=o, channel_axis=-1) for f, o in pairs))
    work = "A pose times 2²⁴ points, with `@`"
    require_agreement(work, *outs, 1e-6)
    return Row(work, ours, "written with numbers", theirs)


def warper(channel_axis: int | None) -> Any:
    @nt.shader
    def warp(at, volume, field):
        position = field[(slice(None), *at)][::-1] + 0.5
        return nt.interp.linear(volume, position, channel_axis=channel_axis)

    return warp


def warping() -> Iterator[Row]:
    field, planes = smooth_field(SIDE), noise((CHANNELS, SIDE, SIDE, SIDE))
    alone = poisoned(planes.shape[1:])
    one_channel = partial(warper(None), planes[1], field, out=alone)
    for name, axis in ("first", 0), ("last", -1):
        volume = cupy().ascontiguousarray(cupy().moveaxis(planes, 0, axis))
        out = poisoned(volume.shape)
        together = partial(warper(axis), volume, field, out=out, channel_axis=axis)
        ours, theirs = gpu_times(together, one_channel)
        work = f"Three channels of 256³ warped by a field, with the channels {name}"
        require_agreement(work, out.take(1, axis), alone, 1e-6)
        yield Row(work, ours, "one channel", theirs)


def drawing() -> Row:
    out, generator = poisoned((4096, 4096)), cupy().random.default_rng(0)
    draw = partial(nt.shader(lambda at, seed: nt.uniform(seed, at)), 1, out=out)
    ours, theirs = gpu_times(draw, partial(generator.random, out.shape, np.float32))
    require_agreement("The mean of `nt.uniform`", out.mean(), 0.5, 1e-3)
    return Row("4096² random numbers from `nt.uniform`", ours, "CuPy", theirs)


def run() -> Iterator[Row]:
    yield posing()
    yield from warping()
    yield drawing()
