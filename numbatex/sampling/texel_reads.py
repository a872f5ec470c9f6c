"""Samples of an array whose many float32 channels lie side by side, on a GPU.

A load pays for each line of the cache that its threads reach. So a group of threads takes its
members' positions in turn. Each sums a few channels of all of them, and then they swap the sums.
"""

import math
from collections.abc import Callable
from functools import partial

from numbatex.ir.opcodes.warps import FOURS_IN_LINE
from numbatex.ir.program import F32, I32, I64, U32, Value
from numbatex.rules import arrays
from numbatex.sampling.sources import Interior
from numbatex.sampling.stencil import Stencil, keys_of

#: All of a sample's sums are in registers at once.
_MOST_SUMS = 96
#: A smaller group saves less than its shuffles cost.
_FEWEST_LANES = 4
#: Threads that read within 2**9 bytes of each other already have lines in common.
_NEARBY_BITS = 9
_FOUR_BYTES = 16


def _lanes_for(channels: int) -> int:
    return math.gcd(channels // 4, FOURS_IN_LINE)


def can_share(stencil: Stencil, channels: int) -> bool:
    """``channels`` is a multiple of four."""
    known, sums = stencil.p.known, channels * len(stencil.derivatives)
    is_plain = known.is_small and known.has_aligned_rows
    return is_plain and _lanes_for(channels) >= _FEWEST_LANES and sums <= _MOST_SUMS


def _in_turns(stencil: Stencil, channels: int, lane: Value, own: list[Value]) -> list[Value]:
    """``own`` has the address of tap 0, and then each axis's stride and each axis's fraction."""
    p, lanes, axes = stencil.p, _lanes_for(channels), len(stencil.fractions)
    skipped = p.compute("and", lane, lanes - 1).to(I32) * _FOUR_BYTES
    #: For each run of channels that the group reads at once, this thread's sums for each member.
    runs: list[list[list[Value]]] = [[] for _ in range(channels // (4 * lanes))]
    for member in range(lanes):
        start, *rest = p.emit("from_lane", own, [x.dtype for x in own], member, lanes)
        weights = Stencil(p, stencil.basis, rest[axes:], stencil.derivatives).shared()
        places = {
            key: start + sum((step * k for step, k in zip(rest, key) if k), skipped).to(I64)
            for key in keys_of([stencil.offsets] * axes)
        }
        for run, sums in enumerate(runs):
            further = run * lanes * _FOUR_BYTES
            taps = {k: list(p.emit("load", [at + further], [F32] * 4)) for k, at in places.items()}
            sums.append(weights.apply(taps))
    found: list[Value] = []
    for sums in runs:
        swapped = [p.emit("transpose_lanes", each, [F32] * lanes) for each in zip(*sums)]
        found += (number for from_one in zip(*swapped) for number in from_one)
    return found


def shared_among_lanes(
    taps: Interior,
    is_inside: Value,
    stencil: Stencil,
    channels: int,
    alone: Callable[[], list[Value]],
) -> list[Value]:
    """A thread whose taps are not all inside helps the others, and then samples ``alone``.

    So do all where the warp is not whole, or where its threads mostly read nearby texels anyway.
    """
    p, array = stencil.p, taps.elements.array
    index = [p.where(is_inside, "ne", 0, i, 0) for i in taps.index]
    steps = (arrays.stride(p, array, axis).to(I32) for axis in taps.elements.axes)
    own = [arrays.address(p, array, index), *(p.where(is_inside, "ne", 0, s, 0) for s in steps)]
    is_whole, lane = p.emit("is_whole_warp", [], [U32, U32])
    (is_crowded,) = p.emit("is_crowded", [p.compute("shift_right", own[0], _NEARBY_BITS)], [U32])
    is_shared = p.all_hold([(is_whole, "ne", 0), (is_crowded, "eq", 0)])
    sums = p.branch(
        is_shared,
        partial(_in_turns, stencil, channels, lane, [*own, *stencil.fractions]),
        lambda: [p.constant(0, F32)] * (channels * len(stencil.derivatives)),
    )
    return p.branch(p.all_hold([(is_shared, "ne", 0), (is_inside, "ne", 0)]), lambda: sums, alone)
