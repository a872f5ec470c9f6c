"""The kernel around a shader's function: which thread makes which elements, and in what order.

A thread makes several elements, and computes them all before it stores any, so that their reads
wait for memory together.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from numbatex.lifting.results import Layout
from numbatex.spec.description import Description
from numbatex.spec.geometry import LINEAR, Shape

THREADS = 256
#: The axis that each bit of a thread's index moves it along, from the lowest bit. Each four threads
#: lie on a 2 x 2 square, because the texture unit serves four threads together. A warp covers
#: 16 x 2 elements, and a block 32 x 8.
TILE = "xyxxxxyy"
#: The same block with each warp in one row, so that it moves whole lines of the cache.
TILE_IN_ROWS = "xxxxxyyy"
#: The block for a few long rows.
LINE = "xxxxxxxx"
#: An element that reads more keeps a thread busy by itself.
MANY_READS = 32
#: A block prefetches for the one that starts this many blocks per multiprocessor after it. That
#: is early enough to hide the wait, and late enough for the smallest caches.
_BLOCKS_AHEAD = 2
_MOST_BLOCKS = (2**31 - 1, 65535, 65535)
#: Below this, an index fits 31 bits even in a block that reaches past the end.
_LONGEST = 2**31 - 2**16


class Frame(NamedTuple):
    """All that a frame's code depends on."""

    rank: int
    #: The axis, counted from the last, along which a thread's elements lie. None means that the
    #: threads take the elements in their flat order.
    axis: int | None
    per_thread: int
    #: The count of elements needs more than 31 bits.
    wide: bool
    #: The blocks that should fit on a multiprocessor at once, or 0 to leave that to the assembler.
    resident_blocks: int
    tile: str = TILE
    layout: Layout = Layout()

    def reach(self, axis: str) -> int:
        """How many elements a block covers along x, y or z."""
        return (self.per_thread if "xyz".index(axis) == self.axis else 1) << self.tile.count(axis)


def choose(
    shape: Shape,
    reads: int,
    stores: int,
    per_thread: int | None,
    double: bool = False,
    tile: str | None = None,
) -> Frame:
    """One element makes about that many ``reads`` of memory, and ``stores`` that many channels."""
    # Left alone, the assembler spends so many registers on interleaving the elements that too few
    # threads remain to hide the reads. Six blocks leave 40 registers per thread, and three 80.
    resident = 0
    if per_thread is None:
        per_thread = (
            1 if not stores or reads > MANY_READS else 2 if reads > 4 else 4 if reads > 1 else 8
        )
        resident = {2: 3, 4: 3 if double else 6}.get(per_thread, 0)
        if per_thread == 2 and stores > 1 and reads <= 16 and not double:
            resident = 4  # A few channels' taps would take all 80.
    has_rows = 1 < len(shape) <= 4 and max(shape) < _LONGEST
    if has_rows and shape[-2] < 4 and shape[-1] >= 2 * THREADS * per_thread:
        return Frame(len(shape), 0, per_thread, False, resident, LINE)
    if not (has_rows and shape[-1] >= 16 and shape[-2] >= 4):
        return Frame(len(shape), None, per_thread, math.prod(shape) >= _LONGEST, resident)
    # With one element each the axis makes no difference, and would only compile a second kernel.
    is_deep = per_thread > 1 and len(shape) > 2 and shape[-3] >= 4 * per_thread
    return Frame(len(shape), 2 if is_deep else 1, per_thread, False, resident, tile or TILE)


def launches(frame: Frame, shape: Shape) -> Iterator[tuple[Shape, Shape]]:
    """Each launch's grid, and the index of its first block. A grid's size is limited."""
    if frame.axis is None:
        blocks = [-(-math.prod(shape) // (THREADS * frame.per_thread)), 1, 1]
    else:
        outer, depth, height, width = (1, 1, *shape)[-4:]
        blocks = [-(-n // frame.reach(axis)) for n, axis in zip((width, height, depth), "xyz")]
        blocks[2] *= outer
    starts = (range(0, count, most) for count, most in zip(blocks, _MOST_BLOCKS))
    for first in itertools.product(*starts):
        yield tuple(min(n - at, most) for n, at, most in zip(blocks, first, _MOST_BLOCKS)), first


def lead(frame: Frame, shape: Shape, multiprocessors: int) -> tuple[int, int]:
    """How far ahead a block prefetches, in elements along y and along z."""
    across, down = (-(-n // frame.reach(a)) for n, a in zip(((1, *shape)[::-1]), "xy"))
    rows = -(-_BLOCKS_AHEAD * multiprocessors // across)
    if len(shape) < 3 or 2 * rows <= down:
        return rows * frame.reach("y"), 0
    return 0, round(rows / down) * frame.reach("z")


def extent_count(description: Description) -> int:
    """How many extents a frame is passed for a handle."""
    geometry = description.geometry
    has_none = description.role == "texture set" or geometry is LINEAR or geometry.cubemap
    return 0 if has_none else int(geometry.rank)
