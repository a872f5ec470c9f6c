"""Each frame reaches each element exactly once. Its source runs here as plain Python."""

import itertools
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from numbatex.shaders import frames


@pytest.mark.parametrize(
    "shape", [(1,), (700,), (7, 5), (3, 1, 33), (2, 3, 4, 5), (37, 33), (2, 19, 17), (2, 25, 9, 17)]
)
@pytest.mark.parametrize("per_thread", [1, 3])
@pytest.mark.parametrize("in_rows", [False, True])
def test_every_element_once(shape, per_thread, in_rows, monkeypatch):
    monkeypatch.setattr(frames, "_MOST_BLOCKS", (2, 1, 3))  # Several launches are then needed.
    frame = frames.choose(shape, 0, True, per_thread)._replace(in_rows=in_rows)
    stored, prefetched = Counter(), set()
    cuda = SimpleNamespace(threadIdx=SimpleNamespace())
    scope = {
        "cuda": cuda,
        "np": SimpleNamespace(uint64=int, int64=int, uint32=int),
        "prefetch": prefetched.add,
        "index": int,
        "element": lambda at: at,
    }
    scope["store"] = lambda out, at, value: stored.update([at] * (at == value))
    exec(frames.source(frame, [], True, prefetches=True), scope)
    for grid, first in frames.launches(frame, shape):
        for x, y, z, cuda.threadIdx.x in itertools.product(*map(range, (*grid, frames.THREADS))):
            cuda.blockIdx = SimpleNamespace(x=x, y=y, z=z)
            scope["frame"](shape, (*first, *frames.lead(frame, shape, 1)), (), None)
    assert stored == Counter(np.ndindex(shape))
    assert prefetched <= set(stored) and (prefetched or shape != (37, 33))


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((8192, 8192), (32, 0)), ((256, 256, 256), (0, 4)), ((16, 4096, 4096), (16, 0))],
)
def test_a_prefetch_leads_by_about_two_blocks_per_multiprocessor(shape, expected):
    """A block is 32 wide, and has 32 rows of a picture or 8 rows in 4 planes of a volume."""
    assert frames.lead(frames.choose(shape, 4, True, None), shape, 128) == expected
