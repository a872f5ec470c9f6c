"""The gradient of a loop that is far longer than its checkpoints can cover, on the CPU."""

import timeit
from collections.abc import Iterator
from functools import partial

import numpy as np

import numbatex as nt
from benchmarks.harness import Row
from benchmarks.workloads import require_agreement


@nt.shader
def product(at, a, count):
    through = 1.0
    for i in range(count):
        through *= 1 - a[i]
    return through


def run() -> Iterator[Row]:
    a = np.random.default_rng(0).normal(0, 1e-4, 1_000_000).astype(np.float32)
    forward = partial(product, a, len(a), shape=1)
    back = partial(nt.vjp(product, "a"), a, len(a), cotangent=np.ones(1, np.float32))
    work, rest = "The gradient of a product of 1,000,000 factors", (1 - a).astype(np.float64)
    require_agreement(work, back(), -rest.prod() / rest, 1e-3)
    ours, alone = (1e3 * min(timeit.repeat(call, number=1, repeat=15)) for call in (back, forward))
    yield Row(work, ours, "the product alone", alone)
