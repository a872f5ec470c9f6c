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
def test_every_element_once(shape, per_thread, monkeypatch):
    monkeypatch.setattr(frames, "_MOST_BLOCKS", (2, 1, 3))  # Several launches are then needed.
    frame, stored = frames.choose(shape, 0, True, per_thread), Counter()
    cuda = SimpleNamespace(threadIdx=SimpleNamespace())
    scope = {
        "cuda": cuda,
        "np": SimpleNamespace(uint64=int, int64=int),
        "index": int,
        "element": lambda at: at,
    }
    scope["store"] = lambda out, at, value: stored.update([at] * (at == value))
    exec(frames.source(frame, [], True), scope)
    for grid, first in frames.launches(frame, shape):
        for x, y, z, cuda.threadIdx.x in itertools.product(*map(range, (*grid, frames.THREADS))):
            cuda.blockIdx = SimpleNamespace(x=x, y=y, z=z)
            scope["frame"](shape, first, (), None)
    assert stored == Counter(np.ndindex(shape))
