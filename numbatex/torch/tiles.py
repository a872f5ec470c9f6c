"""The gradient of a linear ``grid_sample``'s input, summed per block in shared memory.

A block finds the box of texels that its samples touch, sums into it, and adds each texel to global
memory once. The sums are integers, as only their atomics are native in shared memory, and so do not
depend on the order either. A block whose samples are far apart adds each tap by itself.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from numbatex.device.shared import shared_array
from numbatex.rules.interpolation import grids
from numbatex.rules.interpolation.grids import Sampling
from numbatex.rules.operations import intrinsic_of
from numbatex.shaders.frames import THREADS

#: By the count of axes, the samples that a block takes along z, y and x.
BLOCKS = {2: (1, 16, 16), 3: (8, 8, 16)}
#: The texels that a box may hold, and its longest side. A sum's precision follows the largest
#: gradients in its block, and so depends on none that land further away than this.
_ROOM, _LONGEST = 8192, 32
_WARPS, _EVERY_LANE, _NOWHERE = THREADS // 32, 0xFFFFFFFF, 2**30
_WARP_BITS = _WARPS.bit_length() - 1
_to_integer, _lesser = intrinsic_of(grids.nearest_int32), intrinsic_of(grids.lesser_int32)


# No branch on the lane may lie between shuffles. The compiler would copy them into both of its
# sides, and CUDA 13's assembler then lets one side overwrite a register that the warp shares.


def _least_in_lanes(value: Any, bits: Any) -> Any:
    for step in range(bits):
        value = _lesser(value, cuda.shfl_xor_sync(_EVERY_LANE, np.int32(value), 1 << step))
    return np.int32(value)


def _sum_in_block(value: Any, parts: Any) -> Any:
    for step in range(5):
        value += cuda.shfl_xor_sync(_EVERY_LANE, value, 1 << step)
    parts[np.uint32(cuda.threadIdx.x >> 5)] = value
    cuda.syncthreads()
    total = parts[0]
    for warp in range(1, _WARPS):
        total += parts[warp]
    return total


def _quotient(index: Any, inverse: Any) -> Any:
    """Of small integers, with no integer division."""
    return np.int32((np.float32(np.int32(index)) + 0.5) * inverse)


def by_tiles(
    plan: Sampling, deposit: Callable[..., None], has_one_channel: bool
) -> Callable[..., None]:
    """A shader over all of its blocks' threads. ``blocks`` counts those along z, y and x."""
    locate, upstream = intrinsic_of(grids.locate, plan), intrinsic_of(grids.upstream)
    axes, (depth, height, width) = plan.axes, BLOCKS[plan.axes]
    count, row_bits = depth * height * width // THREADS, (height * width).bit_length() - 1
    taps, room = 2**axes, min(_ROOM, _LONGEST**axes)

    def sample_at(first: Any, k: Any) -> Any:
        place = cuda.threadIdx.x + k * THREADS
        return (
            first[0],
            first[1] + (place >> row_bits),
            first[2] + (place // width & height - 1),
            first[3] + (place & width - 1),
        )

    def place_of(first: Any, k: Any, image: Any, grid: Any, aligned: Any) -> Any:
        """A sample's floors and fractions, and whether it touches the image."""
        n, z, y, x = sample_at(first, k)
        # A thread past the grid's end reads its last sample, so that all the loads go together.
        last = min(z, grid.shape[1] - 1), min(y, grid.shape[2] - 1), min(x, grid.shape[3] - 1)
        floors, fractions, _, is_number = locate((n, *last), image, grid, aligned)
        live = (is_number != 0) & (z == last[0]) & (y == last[1]) & (x == last[2])
        for axis in range(axes):
            live &= (floors[axis] >= -1) & (floors[axis] < image.shape[4 - axis])
        return (floors[0], floors[1], floors[-1] if axes == 3 else 0), fractions, live

    def weight_of(tap: Any, fractions: Any) -> Any:
        weight = 1.0
        for axis in range(axes):
            weight *= fractions[axis] if tap >> axis & 1 else 1 - fractions[axis]
        return weight

    def add_inside(arrays: Any, image: Any, plane: Any, texel: Any, value: Any, bound: Any) -> None:
        z, y, x = np.uint32(texel[0]), np.uint32(texel[1]), np.uint32(texel[2])
        depth, height, width = image.shape[2:]
        if (z < np.uint32(depth)) & (y < np.uint32(height)) & (x < np.uint32(width)):
            deposit(arrays, (np.uint64(plane), z, y, x), value, bound)

    def add_each_tap(arrays: Any, image: Any, plane: Any, place: Any, value: Any) -> None:
        (x, y, z), fractions, _ = place
        for tap in range(taps):
            weight = weight_of(tap, fractions)
            if value != 0 and weight != 0:
                texel = z + (tap >> 2), y + (tap >> 1 & 1), x + (tap & 1)
                add_inside(arrays, image, plane, texel, value * weight, abs(value))

    def scatter(
        at: Any, image: Any, grid: Any, gradient: Any, arrays: Any, aligned: Any, blocks: Any
    ) -> None:
        tile, ends = shared_array(np.int32, room), shared_array(np.int32, (6, _WARPS))
        parts = shared_array(np.float32, (2, _WARPS))
        thread = cuda.threadIdx.x
        rest, left = divmod(np.uint64(cuda.blockIdx.x), np.uint64(np.uint32(blocks[2])))
        rest, top = divmod(rest, np.uint64(np.uint32(blocks[1])))
        batch, front = divmod(rest, np.uint64(np.uint32(blocks[0])))
        first = (
            np.int64(batch),
            np.int64(front) * depth,
            np.int64(top) * height,
            np.int64(left) * width,
        )

        floors = cuda.local.array((count, 3), np.int32)
        fractions = cuda.local.array((count, 3), np.float32)
        is_live = cuda.local.array(count, np.bool_)
        for k in range(count):
            own_floors, own_fractions, is_live[k] = place_of(first, k, image, grid, aligned)
            floors[k, 0], floors[k, 1], floors[k, 2] = own_floors
            for axis in range(axes):
                fractions[k, axis] = own_fractions[axis]

        # The lowest floor along each axis, and then the negated highest.
        box = cuda.local.array(6, np.int32)
        for end in range(2 * axes):
            least, sign = _NOWHERE, 1 if end < axes else -1
            for k in range(count):
                least = _lesser(least, sign * floors[k, end % axes] if is_live[k] else _NOWHERE)
            ends[end, np.uint32(thread >> 5)] = _least_in_lanes(least, 5)
        cuda.syncthreads()
        for end in range(2 * axes):
            box[end] = _least_in_lanes(ends[end, thread & _WARPS - 1], _WARP_BITS)
        if box[0] == _NOWHERE:
            return
        x0, y0, z0 = box[0], box[1], box[2] if axes == 3 else 0
        across, down = 2 - box[axes] - x0, 2 - box[axes + 1] - y0
        deep = 2 - box[5] - z0 if axes == 3 else 1
        fits = max(across, down, deep) <= _LONGEST and across * down * deep <= room
        size = np.int32(across * down * deep if fits else 0)
        i = thread
        while np.int32(i) < size:
            tile[np.uint32(i)] = 0
            i += THREADS

        values = cuda.local.array(count, np.float32)
        for channel in range(1 if has_one_channel else image.shape[1]):
            plane, total = first[0] * image.shape[1] + channel, 0.0
            for k in range(count):
                values[k] = upstream(gradient, sample_at(first, k), channel) if is_live[k] else 0
                total += abs(values[k])
            total = _sum_in_block(total, parts[channel & 1]) if fits else 0.0
            if not 2.0**-90 < total < 2.0**120:
                # This loop is not unrolled, so using the local arrays would move them to memory.
                for k in range(count):
                    place = place_of(first, k, image, grid, aligned)
                    if place[2]:
                        value = upstream(gradient, sample_at(first, k), channel)
                        add_each_tap(arrays, image, plane, place, value)
                continue

            exponent = math.frexp(total)[1] - 30
            scale, unit = math.ldexp(np.float32(1), -exponent), math.ldexp(np.float32(1), exponent)
            for k in range(count):
                if is_live[k]:
                    x, y, z = floors[k, 0] - x0, floors[k, 1] - y0, floors[k, 2] - z0
                    for tap in range(taps):
                        i = ((z + (tap >> 2)) * down + y + (tap >> 1 & 1)) * across + x + (tap & 1)
                        units = _to_integer(values[k] * scale * weight_of(tap, fractions[k]))
                        cuda.atomic.add(tile, np.uint32(i), units)
            cuda.syncthreads()
            per_row, per_plane = 1 / np.float32(np.int32(across)), 1 / np.float32(np.int32(down))
            i = thread
            while np.int32(i) < size:
                units = tile[np.uint32(i)]
                if units != 0:
                    tile[np.uint32(i)] = 0
                    row = _quotient(i, per_row)
                    layer = _quotient(row, per_plane)
                    texel = z0 + layer, y0 + row - layer * down, x0 + i - row * across
                    add_inside(arrays, image, plane, texel, np.float32(units) * unit, total)
                i += THREADS

    return scatter
