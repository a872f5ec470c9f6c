"""Each frame reaches each element exactly once. Its program runs here as Python."""

import numpy as np
import pytest

from numbatex.shaders import frames
from numbatex.shaders.settings import Settings
from numbatex_tests.shaders.threads import launch


def count(at, visits, prefetches):
    visits[at] += 1
    total = 0
    for i in at:
        total = 1000 * total + i
    return total


def count_unless_odd(at, visits, prefetches):
    return count(at, prefetches, visits), at[-1] % 2 == 0


def note(at, visits, prefetches):
    prefetches[at] = -1


def expected(shape):
    return sum(i * 1000 ** (len(shape) - 1 - axis) for axis, i in enumerate(np.indices(shape)))


@pytest.mark.sampled(8)
@pytest.mark.parametrize(
    "shape",
    [
        (1,),
        (700,),
        (7, 5),
        (3, 1, 33),
        (2, 3, 4, 5),
        (37, 33),
        (2, 19, 17),
        (2, 1, 2, 1601),
        (2, 25, 9, 17),
        (2, 1, 3, 4, 17),
    ],
)
@pytest.mark.parametrize("per_thread", [1, 3])
@pytest.mark.parametrize("tile", [frames.TILE, frames.TILE_IN_ROWS])
def test_every_element_once(shape, per_thread, tile, monkeypatch):
    monkeypatch.setattr(frames, "_MOST_BLOCKS", (2, 1, 3))  # Several launches are then needed.
    settings = Settings(False, per_thread, False, False, reads=1, prefetch=note, tile=tile)
    out, visits, prefetches = np.zeros((3, *shape), np.int64)
    launch(count, settings, shape, out, visits, prefetches)
    assert (out == expected(shape)).all() and (visits == 1).all()
    assert prefetches.any() or shape != (37, 33)


@pytest.mark.parametrize("shape", [(700,), (37, 33)])
def test_an_element_that_the_shortcut_leaves_is_made_in_full(shape):
    settings = Settings(False, 2, False, False, reads=1, shortcut=count_unless_odd)
    out, visits, tries = np.zeros((3, *shape), np.int64)
    launch(count, settings, shape, out, visits, tries)
    assert (out == expected(shape)).all() and tries.any()
    assert (visits[..., 1::2] == 1).all() and visits.max() == 1


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((8192, 8192), (32, 0)), ((256, 256, 256), (0, 4)), ((16, 4096, 4096), (16, 0))],
)
def test_a_prefetch_leads_by_about_two_blocks_per_multiprocessor(shape, expected):
    """A block is 32 wide, and has 32 rows of a picture or 8 rows in 4 planes of a volume."""
    assert frames.lead(frames.choose(shape, 4, True, None), shape, 128) == expected
