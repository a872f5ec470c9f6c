"""The frame for a shader whose elements are combined: by ``reduce=``, or by adding into an array.

In such a *sweep* there are few workers, and each loops over many elements. So most of the combining
is done in a worker's own registers or memory.
"""

import math
from typing import NamedTuple

from numbatex.lifting.results import Layout
from numbatex.shaders.frames import THREADS
from numbatex.shaders.reductions import Reduction
from numbatex.shaders.sums import Adding, Sharing
from numbatex.spec.geometry import Shape

#: These fill any GPU about twice. Being the same for all, they give a sum the same order on all.
_MOST_BLOCKS = 2048
#: Until there are this many, each thread makes one element.
_FEWEST_BLOCKS = 256
_BLOCK_BITS, _WARP_BITS = THREADS.bit_length() - 1, 5
_FEW_READS, _FEW_TERMS = 8, 16
_MOST_BOXES = 256
#: The CPU cuts a reduced axis only while the partial totals stay within about this many.
_MOST_PARTIAL_TOTALS = 1 << 18


class Combining(NamedTuple):
    """What a sweep's code depends on, of a :class:`Reduction`."""

    operation: str
    axes: tuple[int, ...]
    dtype: str
    channels: int
    #: Whether this stage ends a mean.
    divides: bool = False


class Sweep(NamedTuple):
    """All that a sweep's code depends on."""

    rank: int
    #: The axes that a worker loops over, with the innermost last.
    looped: tuple[int, ...]
    #: How many elements a round of the innermost loop makes, so that their reads overlap.
    per_round: int
    #: Indices need more than 32 bits.
    wide: bool
    combining: Combining | None
    adding: Adding | None
    #: These two are as for a ``Frame``.
    resident_blocks: int = 0
    layout: Layout = Layout()


class Load(NamedTuple):
    """About what one element does."""

    reads: int = 1
    #: How many it adds into totals.
    terms: int = 0
    #: Whether it writes to anything but those.
    stores: bool = False
    is_double: bool = False
    #: Whether the place of a term varies, so that it takes a branch and more registers.
    scatters: bool = False
    follows_field: bool = False


class Sizes(NamedTuple):
    """The numbers that a sweep is passed. The first two have one for each axis."""

    #: The elements that a block's threads cover, as a power of two. Or the extents of a CPU's box.
    spans: Shape
    #: How many blocks or boxes there are.
    counts: Shape
    #: What a mean is divided by.
    divisor: int = 1
    sharing: Sharing = Sharing()


def pieces(sizes: Sizes, reduction: Reduction) -> int:
    """How many rows of partial totals a sweep leaves."""
    return math.prod(sizes.counts[axis] for axis in reduction.axes)


def _combining(reduction: Reduction | None) -> Combining | None:
    if reduction is None:
        return None
    return Combining(reduction.operation, reduction.axes, reduction.dtype.name, reduction.row[-1])


def _tuning(load: Load, reduction: Reduction | None, adding: Adding | None) -> tuple[int, int]:
    """A GPU's ``per_round`` and ``resident_blocks``.

    Left alone, the assembler spends over 100 registers on a light loop, and the few threads that
    remain cannot hide its reads.
    """
    reads = load.reads * (reduction.row[-1] if reduction else 1)
    adds_much = load.terms > _FEW_TERMS or load.scatters or (adding and adding.in_integers)
    if reads > 4 * _FEW_READS or adds_much:
        return 1, 0 if load.is_double else 2
    is_light = reads <= _FEW_READS and adding is None
    resident = 4 if is_light and not load.is_double else 3
    if load.stores:  # One element's reads cannot pass another's stores.
        return 1, resident
    if is_light and load.follows_field and not load.is_double:
        return 1, 6  # Nor can they pass its branches, so only more threads hide them.
    return 4 if is_light or reads <= 2 else 2, resident


def _tile(shape: Shape) -> list[int]:
    """A warp lies along the last axis, and a block's warps along those before it."""
    wanted = [max(extent - 1, 0).bit_length() for extent in shape]
    bits = [0] * len(shape)
    bits[-1] = min(wanted[-1], _WARP_BITS)
    for axis in reversed(range(len(shape) - 1)):
        bits[axis] = min(wanted[axis], _BLOCK_BITS - sum(bits))
    bits[-1] += _BLOCK_BITS - sum(bits)
    return bits


def on_gpu(
    shape: Shape,
    load: Load,
    reduction: Reduction | None,
    adding: Adding | None,
    most_blocks: int = _MOST_BLOCKS,
) -> tuple[Sweep, Sizes]:
    """A thread has one place on each axis that is kept, and strides along the others."""
    axes, bits = reduction.axes if reduction else range(len(shape)), _tile(shape)
    tiles = [-(-extent // (1 << span)) for extent, span in zip(shape, bits)]
    counts = [1 if axis in axes else count for axis, count in enumerate(tiles)]
    if math.prod(counts) >= 2**31:
        raise ValueError(f"shape {shape} has too many totals for one call: reduce it in parts.")
    # Combining a block's totals costs as much as several light elements.
    most_each = 8 if max(load.reads, load.terms) <= _FEW_READS else 1
    per_thread = min(most_each, max(math.prod(tiles) // _FEWEST_BLOCKS, 1))
    room = min(most_blocks // math.prod(counts), math.prod(tiles[a] for a in axes) // per_thread)
    for axis in reversed(axes):
        counts[axis] = max(min(tiles[axis], room), 1)
        room //= counts[axis]
    (per_round, resident), looped = _tuning(load, reduction, adding), list(axes)
    if resident > 2 and looped:
        longest = max(reversed(looped), key=lambda axis: tiles[axis] // counts[axis])
        looped.sort(key=lambda axis: axis == longest)
    wide, combining = max(shape) >= 2**30, _combining(reduction)
    sweep = Sweep(len(shape), tuple(looped), per_round, wide, combining, adding, resident)
    return sweep, Sizes(tuple(bits), tuple(counts))


def on_cpu(
    shape: Shape, reads: int, reduction: Reduction | None, adding: Adding | None, most_boxes: int
) -> tuple[Sweep, Sizes]:
    """The elements are cut into boxes, from the first axis on."""
    room, spans, counts = max(min(most_boxes, _MOST_BOXES), 1), [], []
    rows = max(_MOST_PARTIAL_TOTALS // math.prod(reduction.row), 1) if reduction else room
    for axis, extent in enumerate(shape):
        is_reduced = reduction is not None and axis in reduction.axes
        spans.append(-(-extent // min(room, rows if is_reduced else room)))
        counts.append(-(-extent // spans[-1]))
        room //= counts[-1]
        rows //= counts[-1] if is_reduced else 1
    is_light = reduction and adding is None and reads * reduction.row[-1] <= _FEW_READS
    looped, per_round = tuple(range(len(shape))), 4 if is_light else 1
    sweep = Sweep(len(shape), looped, per_round, True, _combining(reduction), adding)
    return sweep, Sizes(tuple(spans), tuple(counts))
