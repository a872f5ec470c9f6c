"""The gradient of a linear ``grid_sample``'s input, summed per block in shared memory.

A block finds the box of texels that its samples touch, sums into it, and adds each texel to global
memory once. The sums are integers, as only their atomics are native in shared memory, and so do not
depend on the order either. A block whose samples are far apart adds each tap by itself.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbatex.device.shared import shared_array
from numbatex.rules.operations import operation_of
from numbatex.sampling import grids
from numbatex.sampling.grids import Sampling
from numbatex.scatter import boxes
from numbatex.scatter.boxes import small, texel_at
from numbatex.scatter.deposits import Deposit
from numbatex.shaders.frames import THREADS, Frame
from numbatex.spec.geometry import Shape

#: By the count of axes, the samples that a block takes along z, y and x.
_BLOCKS = {2: (1, 16, 16), 3: (8, 8, 16)}
#: By the count of axes, the texels that a box may hold. In 3D, any rotation of a block fits.
_ROOM = {2: 2048, 3: 10240}
#: A box's longest side. A sum's precision follows the largest gradients in its block, and so
#: depends on none that land further away than this.
_LONGEST = 32
_WARPS, _EVERY_LANE, _NOWHERE = THREADS // 32, 0xFFFFFFFF, 2**30
_FRAME = Frame(4, 2, 1, False, 0)
_to_integer, _lesser, _upstream, _prefetch_grid, _prefetch_upstream = map(
    operation_of,
    (
        grids.nearest_int32,
        grids.lesser_int32,
        grids.upstream,
        grids.prefetch_grid,
        grids.prefetch_upstream,
    ),
)


class Tiling(NamedTuple):
    has_one_channel: bool
    #: Whether the kernel makes the grid's gradient too, which saves reading the grid again. That
    #: needs one channel of float32.
    with_slopes: bool
    #: Whether the sums are added into the gradient with vector atomics, four texels at a time.
    by_fours: bool


def _up_to(index: Any, last: Any) -> Any:
    return small(_lesser(index, last))


def _sum_in_block(value: Any, parts: Any) -> Any:
    # No branch on the lane may lie between shuffles. The compiler would copy them into both of its
    # sides, and CUDA 13's assembler then lets one side overwrite a register that the warp shares.
    for step in range(5):
        value += cuda.shfl_xor_sync(_EVERY_LANE, value, 1 << step)
    parts[np.uint32(cuda.threadIdx.x >> 5)] = value
    cuda.syncthreads()
    total = parts[0]
    for warp in range(1, _WARPS):
        total += parts[warp]
    return total


def threads_for(samples: Shape, axes: int) -> Shape:
    """The shape to run over, for which a shader's frame starts one block per block of samples."""
    count, *extents = samples
    deep, down, across = (-(-n // side) for n, side in zip(extents, _BLOCKS[axes]))
    return count, deep, down * _FRAME.reach("y"), across * _FRAME.reach("x")


def by_tiles(plan: Sampling, deposit: Deposit, tiling: Tiling) -> tuple[Callable[..., None], ...]:
    """The shader's function, and the one that prefetches for it."""
    read, place_of, locate = (
        operation_of(rule, plan) for rule in (grids.coordinates, grids.place_of, grids.locate)
    )
    no_slopes, add_slopes, finish = (
        operation_of(rule, plan)
        for rule in (grids.no_slopes, grids.add_slopes, grids.grid_gradient)
    )
    axes, (depth, height, width), (add, settle) = plan.axes, _BLOCKS[plan.axes], deposit
    count, layers = depth * height * width // THREADS, THREADS // (height * width)
    taps, room, (has_one_channel, with_slopes, by_fours) = 2**axes, _ROOM[axes], tiling
    frame_height, frame_width = _FRAME.reach("y"), _FRAME.reach("x")
    low_bits, slope_count = 3 if by_fours else 0, count if with_slopes else 0
    flush = (
        boxes.flush_by_fours(deposit, not has_one_channel)
        if by_fours
        else boxes.flush_singly(deposit)
    )

    def sample_of(at: Any, k: Any, grid: Any, thread: Any = None) -> Any:
        """A thread's k-th sample and True, or past the grid's end its last one and False."""
        thread = np.uint16(cuda.threadIdx.x if thread is None else thread)
        z = small(at[1] * depth + thread // (height * width) + k * layers)
        y = small(at[2] // frame_height * height + thread // width % height)
        x = small(at[3] // frame_width * width + thread % width)
        last = small(grid.shape[1] - 1), small(grid.shape[2] - 1), small(grid.shape[3] - 1)
        nearest = at[0], _up_to(z, last[0]), _up_to(y, last[1]), _up_to(x, last[2])
        return nearest, (z <= last[0]) & (y <= last[1]) & (x <= last[2])

    def touches(place: Any, image: Any) -> Any:
        floors, _, _, is_number = place
        is_near = is_number != 0
        for axis in range(axes):
            is_near &= small(floors[axis] + 1) <= small(image.shape[4 - axis])
        return is_near

    def weight_of(tap: Any, fractions: Any) -> Any:
        weight = 1.0
        for axis in range(axes):
            weight *= fractions[axis] if tap >> axis & 1 else 1 - fractions[axis]
        return weight

    def add_column(arrays: Any, image: Any, plane: Any, place: Any, value: Any) -> None:
        """Two neighbouring threads take a sample's taps along x, so that they share an access."""
        x, y, z = place[0][0], place[0][1], place[0][-1] if axes == 3 else 0

        def begin(tap: Any) -> Any:
            weight, before = weight_of(tap, place[1]), 0.0
            index, inside = texel_at(
                image, plane, z + (tap >> 2), y + (tap >> 1 & 1), x + (tap & 1)
            )
            if inside and value != 0 and weight != 0:
                before = add(arrays, index, value * weight)
            return index, value * weight, before

        # An addition's result takes long to return, so two are begun before either is looked at.
        for tap in range(cuda.threadIdx.x & 1, taps, 4):
            first, second = begin(tap), begin(tap + 2)
            settle(arrays, *first, abs(value))
            settle(arrays, *second, abs(value))

    def clear(tile: Any, ends: Any) -> None:
        thread = small(cuda.threadIdx.x)
        ends[_up_to(thread, 5)] = _NOWHERE
        for i in range(room // (4 * THREADS)):
            for j in range(4):
                tile[np.uint64(4 * (i * THREADS + thread) + j)] = 0

    def note_ends(floors: Any, is_live: Any, ends: Any) -> None:
        """Record in ``ends`` the block's lowest floors, and then its highest ones negated."""
        for end in range(2 * axes):
            least, sign = _NOWHERE, 1 if end < axes else -1
            for k in range(count):
                least = _lesser(least, sign * floors[k, end % axes] if is_live[k] else _NOWHERE)
            cuda.atomic.min(ends, end, np.int32(least))

    def box_of(ends: Any) -> Any:
        """The box that holds every tap, and whether it fits in the tile."""
        across, down = small(2 - ends[axes] - ends[0]), small(2 - ends[axes + 1] - ends[1])
        deep = small(2 - ends[5] - ends[2] if axes == 3 else 1)
        is_short = (across <= _LONGEST) & (down <= _LONGEST) & (deep <= _LONGEST)
        # Vector atomics need the box widened to whole groups of four texels.
        across = small((across + (ends[0] & low_bits) + low_bits) & ~low_bits)
        corner = np.int32(ends[0] & ~low_bits), ends[1], np.int32(ends[2] if axes == 3 else 0)
        return (corner, (across, down, deep)), is_short & (small(across * down * deep) <= room)

    def ahead(
        at: Any, image: Any, grid: Any, gradient: Any, arrays: Any, by_grid: Any, aligned: Any
    ) -> None:
        sample = sample_of(at, cuda.threadIdx.x & count - 1, grid)[0]
        _prefetch_grid(grid, sample)
        _prefetch_upstream(gradient, sample)

    def scatter(
        at: Any, image: Any, grid: Any, gradient: Any, arrays: Any, by_grid: Any, aligned: Any
    ) -> None:
        tile, ends = shared_array(np.int32, room, 16), shared_array(np.int32, 6, 16)
        parts = shared_array(np.float32, (2, _WARPS), 16)
        floors = cuda.local.array((count, 3), np.int32)
        fractions = cuda.local.array((count, 3), np.float32)
        given = cuda.local.array((count, 3), np.float32)
        slopes = cuda.local.array((count, 3), np.float32)
        is_live, values = cuda.local.array(count, np.bool_), cuda.local.array(count, np.float32)
        # The assembler cannot move these reads past the barrier, so they wait for memory together.
        for k in range(count):
            sample, is_live[k] = sample_of(at, k, grid)
            values[k], numbers = _upstream(gradient, sample, 0), read(sample, grid)
            given[k, 0], given[k, 1], given[k, 2] = numbers[0], numbers[1], numbers[-1]
        clear(tile, ends)
        cuda.syncthreads()

        for k in range(count):
            place = place_of((given[k, 0], given[k, 1], given[k, 2]), image, aligned)
            is_live[k], floors[k, 2] = is_live[k] & touches(place, image), 0
            for axis in range(axes):
                floors[k, axis], fractions[k, axis] = place[0][axis], place[1][axis]
            if with_slopes:
                sums = add_slopes(no_slopes(), values[k], image, (at[0], 0), place, aligned)
                for axis in range(axes):
                    slopes[k, axis] = finish(sums, place)[axis]
        # A load cannot pass a store, so every tap is read before any slope is written.
        for k in range(slope_count):
            sample, is_sample = sample_of(at, k, grid)
            if is_sample:
                for axis in range(axes):
                    by_grid[(*sample, axis)] = slopes[k, axis]
        note_ends(floors, is_live, ends)

        channels = 1 if has_one_channel else image.shape[1]
        following = cuda.local.array(count, np.float32)
        for channel in range(channels):
            plane, total = at[0] * image.shape[1] + channel, 0.0
            for k in range(count):
                values[k] = (following[k] if channel else values[k]) if is_live[k] else 0
                total += abs(values[k])
                # The next channel's gradients are on their way while this one is summed.
                following[k] = _upstream(
                    gradient, sample_of(at, k, grid)[0], min(channel + 1, channels - 1)
                )
            total = _sum_in_block(total, parts[channel & 1])
            if total == 0:
                continue
            box, fits = box_of(ends)
            if not (fits and 2.0**-90 < total < 2.0**120):
                # This loop is not unrolled, so using the local arrays would move them to memory.
                for k in range(2 * count):
                    thread = (k & 1) * THREADS + cuda.threadIdx.x >> 1
                    sample, is_sample = sample_of(at, k >> 1, grid, thread)
                    place = locate(sample, image, grid, aligned)
                    if is_sample & touches(place, image):
                        value = _upstream(gradient, sample, channel)
                        add_column(arrays, image, plane, place, value)
                continue

            # A unit is the power of two that leaves the total just under 2**30 of them.
            exponent = (np.float32(total).view(np.int32) >> 23) - 29
            unit = np.int32(exponent << 23).view(np.float32)
            scale = np.int32(254 - exponent << 23).view(np.float32)
            (x0, y0, z0), (across, down, _) = box
            for k in range(count):
                if is_live[k]:
                    x, y, z = floors[k, 0] - x0, floors[k, 1] - y0, floors[k, 2] - z0
                    start = small((z * down + y) * across + x)
                    for tap in range(taps):
                        step = small(((tap >> 2) * down + (tap >> 1 & 1)) * across)
                        units = _to_integer(values[k] * scale * weight_of(tap, fractions[k]))
                        cuda.atomic.add(tile, np.uint64(start + step + (tap & 1)), units)
            cuda.syncthreads()
            flush(tile, box, unit, arrays, image, plane, total)

    return scatter, ahead
