"""``grid_sample``'s shaders over the tensors of ``sampling.groups``.

Several threads may share a sample's channels. *Lanes* are neighbours in a warp, and *chunks* lie
far apart. Both are powers of two, whose exponents a shader takes as ``bits``. It runs over the
batch times the chunks, and then the samples' axes, of which the last is times the lanes.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbatex.ir.program import F64
from numbatex.rules.operations import operation_of
from numbatex.sampling import grids, groups
from numbatex.sampling.grids import Sampling
from numbatex.sampling.groups import Layout
from numbatex.scatter import group_adds
from numbatex.scatter.deposits import PLAIN_TERMS, carry
from numbatex.scatter.group_adds import Adding
from numbatex.shaders.frame_code import small
from numbatex.shaders.own import OwnShader

_EVERY_LANE = 0xFFFFFFFF
#: With this many, a frame gives each thread one element.
_READS = 64


class Threads(NamedTuple):
    """All that the shaders of one pass have in common."""

    plan: Sampling
    #: Of the samples, or of their gradients.
    samples: Layout
    #: See ``frames.TILE``.
    tile: str
    #: Whether there are lanes or chunks, and whether any thread has other than one group.
    #: Without them, a sample takes a quarter fewer instructions.
    shares: bool
    loops: bool
    #: Whether the grid's coordinates are side by side.
    has_pairs: bool

    @property
    def coordinates(self) -> Layout:
        return Layout(self.plan.axes, True, "channel" * self.has_pairs, self.samples.offsets)

    def shader(self, function: Callable[..., None], resident: int = 0) -> OwnShader:
        is_double = self.plan.work == F64
        return OwnShader(function, _READS, is_double, tile=self.tile, resident_blocks=resident)


def _share(at: Any, bits: Any, width: Any, split: Any) -> Any:
    """A thread's sample, its first channel, and the step to its next group."""
    chunk_bits, lane_bits, column = bits[0] & 31, bits[1] & 31, at[-1] >> split
    n, x = small(at[0] >> chunk_bits), small(column >> lane_bits)
    group = small((at[0] - (n << chunk_bits) << lane_bits) + column - (x << lane_bits))
    return (n, *at[1:-1], x), small(group * width), small(width << chunk_bits + lane_bits)


def _whole(at: Any, bits: Any, width: Any, split: Any) -> Any:
    return (*at[:-1], small(at[-1] >> split)), 0, width


def _locator(threads: Threads) -> Callable[..., Any]:
    coordinates = operation_of(groups.numbers, threads.coordinates)
    place_of = operation_of(groups.place_of, threads.plan)

    def locate(where: Any, grid: Any, image: Any, aligned: Any) -> Any:
        return where[0], place_of(coordinates(grid, where, 0), image, aligned), aligned

    return locate


@cache
def copy(source: Layout, target: Layout, tile: str) -> OwnShader:
    """Its samples are the texels."""
    read, write = operation_of(groups.read, source), operation_of(groups.write, target)
    width = source.width

    def copy_groups(at: Any, bits: Any, given: Any, out: Any) -> None:
        where, c, step = _share(at, bits, width, 0)
        while c < small(given[1][1]):
            write(out, where, c, read(given, where, c))
            c = small(c + step)

    return OwnShader(copy_groups, _READS, tile=tile)


@cache
def forward(threads: Threads, layout: Layout) -> OwnShader:
    locate, width = _locator(threads), layout.width
    sampled = operation_of(groups.sampled, threads.plan, layout)
    write = operation_of(groups.write, threads.samples)
    share, loops = _share if threads.shares else _whole, threads.loops

    def sample_groups(at: Any, bits: Any, grid: Any, aligned: Any, image: Any, out: Any) -> None:
        where, c, step = share(at, bits, width, 0)
        sample = locate(where, grid, image, aligned)
        while not loops or c < small(image[1][1]):
            write(out, where, c, sampled(image, sample, c))
            if not loops:
                break
            c = small(c + step)

    return threads.shader(sample_groups)


@cache
def at_taps(threads: Threads, *layouts: Layout) -> OwnShader:
    """It clears the taps of one tensor, or copies them from one to another."""
    locate, width = _locator(threads), layouts[0].width
    clear = operation_of(groups.clear_taps, threads.plan, layouts[0])
    move = operation_of(groups.copy_taps, threads.plan, layouts)

    def visit_taps(at: Any, bits: Any, grid: Any, aligned: Any, tensors: Any) -> None:
        where, c, step = _share(at, bits, width, 0)
        sample = locate(where, grid, tensors[0], aligned)
        while c < small(tensors[0][1][1]):
            if len(tensors) == 1:
                clear(tensors[0], sample, c)
            else:
                move(tensors[0], tensors[1], sample, c)
            c = small(c + step)

    return threads.shader(visit_taps)


@cache
def find_crowds(threads: Threads, layout: Layout) -> OwnShader:
    """It flags the samples that come after the first few to a cell, and clears their taps' losses.

    The others can add plainly. A row of the table has a count, and the last cell that was cleared.
    Cells that share a row only flag more samples.
    """
    plan, locate, width = threads.plan, _locator(threads), layout.width
    cell_of, clear = (
        operation_of(groups.cell_of, plan),
        operation_of(groups.clear_taps, plan, layout),
    )
    write = operation_of(groups.write, threads.coordinates._replace(width=1))
    few, is_moved = max(PLAIN_TERMS // plan.taps, 1), grids.moves_taps(plan)

    def count_samples(
        at: Any, bits: Any, grid: Any, aligned: Any, lost: Any, table: Any, flags: Any
    ) -> None:
        sample = locate(at, grid, lost, aligned)
        cell = cell_of(lost, sample)
        is_crowded, row = is_moved, (cell + (cell >> 11) * 40503) & len(table) - 1
        if cell:
            is_crowded = cuda.atomic.add(table, (row, 0), 1) >= few
        write(flags, at, 0, (np.uint8(is_crowded),))
        if is_crowded and (not cell or cuda.atomic.exch(table, (row, 1), np.int32(cell)) != cell):
            for c in range(0, lost[1][1], width):
                clear(lost, sample, c)

    return threads.shader(count_samples)


def _adder(plan: Sampling, how: Adding) -> Callable[..., None]:
    add = operation_of(group_adds.add, plan, how)
    add_plainly = operation_of(group_adds.add, plan, how._replace(compensates=False))
    tap_offset = operation_of(group_adds.tap_offset, plan, how.layout)
    side, taps, width = len(plan.basis.offsets), plan.taps, how.layout.width
    compensates, needs_thread = how.compensates, how.splits or how.joins

    def add_group(sums: Any, sample: Any, c: Any, values: Any, is_lonely: Any) -> None:
        (totals, lost, lost_bits, _), thread = sums, cuda.threadIdx.x if needs_thread else 0
        if is_lonely:  # Nothing then waits for an addition's result.
            add_plainly(totals, lost, sample, c, thread, values)
            return
        excess = add(totals, lost, sample, c, thread, values)
        if compensates and excess > 0:
            # This is rare, and carrying a small loss does no harm.
            memory, shape, steps = totals
            for i in range(taps * min(width, shape[1] - c)):
                ranks = i % side, i // side % side, i // (side * side) % side
                offset = tap_offset(totals, sample, ranks)
                if offset >= 0:
                    carry((memory, lost, lost_bits), offset + (c + i // taps) * steps[1])

    return add_group


@cache
def backward(
    threads: Threads, layout: Layout | None, how: Adding | None, has_lanes: bool, resident: int = 0
) -> OwnShader:
    """With the image's layout it makes the grid's gradient, and with ``how`` the image's.

    The first needs all of a sample's channels in one warp. A tuple that is not used is empty.
    """
    plan, locate, width = threads.plan, _locator(threads), threads.samples.width
    upstream = operation_of(groups.numbers_if_any, threads.samples)
    no_slopes, finish = operation_of(grids.no_slopes, plan), operation_of(grids.grid_gradient, plan)
    add_slopes = operation_of(groups.add_slopes, plan, layout)
    unit = "vector" if plan.axes == 2 else "channel"
    write = operation_of(groups.write, threads.coordinates._replace(unit=unit))
    read_flag = operation_of(groups.read, threads.coordinates._replace(width=1))
    add_group: Any = how and _adder(plan, how)
    split = len(plan.basis.offsets) // 2 if how and how.splits else 0
    share, loops = _share if threads.shares else _whole, threads.loops
    has_lanes &= threads.shares
    has_one_layout = bool(how and how.is_like_image)

    def with_lane(totals: Any, lane_mask: Any) -> Any:
        sums: Any = ()
        for total in totals:
            sums += (total + cuda.shfl_xor_sync(_EVERY_LANE, total, lane_mask),)
        return sums

    def undo_groups(
        at: Any, bits: Any, grid: Any, aligned: Any, gradient: Any, slopes: Any, sums: Any
    ) -> None:
        where, c, step = share(at, bits, width, split)
        image, rank = (slopes or sums)[0], at[-1] & (1 << split) - 1
        if slopes and sums:  # The taps are then tested once, and perhaps located once.
            memory, _, steps = sums[0]
            sums = (memory, image[1], image[2] if has_one_layout else steps), *sums[1:]
        # Each group's gradients are asked for early, so that nothing waits for them alone.
        values = upstream(gradient, where, c)
        sample, totals, is_first = locate(where, grid, image, aligned), no_slopes(), c + rank == 0
        is_lonely = not read_flag(sums[3], where, 0)[0] if sums and sums[3] else False
        while not loops or c < small(image[1][1]):
            following = upstream(gradient, where, small(c + step)) if loops else values
            if slopes:
                totals = add_slopes(totals, values, image, sample, c)
            if sums:
                add_group(sums, sample, c, values, is_lonely)
            if not loops:
                break
            c, values = small(c + step), following
        if slopes:
            if has_lanes:
                for bit in range(bits[1]):
                    totals = with_lane(totals, 1 << split + bit)
            if is_first:
                write(slopes[1], where, 0, finish(totals, sample[1]))

    return threads.shader(undo_groups, resident)
