"""Device copies that convert, against a linear copy of their larger side."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import numbatex as nt
from benchmarks.harness import Row
from benchmarks.host_timing import wall_times
from benchmarks.workloads import PICTURE, VOLUME, cupy, noise, require_agreement


def both_ways(name: str, data: Any, channel_axis: int | None, dtype: Any) -> Iterator[Row]:
    cp, array = cupy(), nt.to_cuda_array(data, channel_axis=channel_axis, dtype=dtype)
    back, options = cp.zeros_like(data), {"channel_axis": channel_axis}
    source, target = (cp.zeros(max(data.nbytes, array.nbytes), np.uint8) for _ in range(2))
    into, out_of, linear = wall_times(
        lambda: array.copy_from(data, **options),
        lambda: array.copy_to(back, **options),
        lambda: target.data.copy_from_device_async(source.data, source.nbytes),
    )
    require_agreement(name, back.astype(np.float32), data.astype(dtype), 0)
    yield Row(f"{name}, into a CUDA array", into, "a linear copy", linear)
    yield Row(f"{name}, out of it", out_of, "a linear copy", linear)


def zero_filled() -> Row:
    data = noise(VOLUME)

    def timed(make: Any) -> Any:
        return lambda: made.append(make())

    made: list[Any] = []  # Neither side is timed while it frees.
    makers = timed(lambda: nt.CudaArray(VOLUME, np.float32)), timed(lambda: nt.Texture(data))
    zeros, copied = wall_times(*makers, rounds=5)
    require_agreement("A new array", made[-2].copy_to(data), 0, 0)
    return Row("A zero-filled `CudaArray`, 512³", zeros, "`Texture(device_array)`", copied)


def run() -> Iterator[Row]:
    colours = (noise((*PICTURE, 3)) * 256).astype(np.uint8)
    yield from both_ways("8192² RGB uint8, channels last", colours, 2, np.uint8)
    planes = cupy().ascontiguousarray(colours.transpose(2, 0, 1))
    yield from both_ways("8192² RGB uint8, channels first", planes, 0, np.uint8)
    yield from both_ways("8192² float32 as float16", noise(PICTURE), None, np.float16)
    yield from both_ways("512³ transposed", noise(VOLUME).T, None, np.float32)
    yield zero_filled()
