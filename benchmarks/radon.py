"""The Radon transform, against the rate at which the texture units can filter."""

from collections.abc import Iterator

import numpy as np

import numbatex as nt
from benchmarks.harness import Row, gpu_times
from benchmarks.workloads import Radon, cupy, fetch_peak, poisoned, require_agreement


def run() -> Iterator[Row]:
    work = Radon()
    slices = cupy().stack([work.data, work.data[::-1]], axis=-1).astype(np.float16)
    pair = nt.Texture(slices, channel_axis=-1, filter="linear", address="border")
    one, two = poisoned(work.shape), poisoned((*work.shape[:2], 2))
    single, double = work.through_numbatex(one), work.through_numbatex(two, pair)
    single()
    double()
    require_agreement("The first view", one[0, :, 0], work.data.sum(axis=0), 0.01)
    require_agreement("The first slice", two[..., 0], one[..., 0], 0.1)
    require_agreement("The second slice", two[0, :, 1], one[0, :, 0], 0.1)
    alone, both = gpu_times(single, double)
    yield Row(
        work.name, alone, "the texture units' peak", work.side**2 * work.angles / fetch_peak()
    )
    yield Row(f"{work.name}, two float16 slices", both, "one float32 slice", alone)
