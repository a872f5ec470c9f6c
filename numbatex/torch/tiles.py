"""The gradient of a linear ``grid_sample``'s input, summed per block in shared memory.

A block finds the box of texels that its samples touch, sums into it, and adds each texel to global
memory once. The sums are integers, as only their atomics are native in shared memory, and so do not
depend on the order either. A block whose samples are far apart adds each tap by itself.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from numbatex.device.shared import shared_array
from numbatex.rules.interpolation import grids
from numbatex.rules.interpolation.grids import Sampling
from numbatex.rules.operations import intrinsic_of
from numbatex.shaders.frames import THREADS, Frame
from numbatex.spec.geometry import Shape
from numbatex.torch.deposits import Deposit

#: By the count of axes, the samples that a block takes along z, y and x.
_BLOCKS = {2: (1, 16, 16), 3: (8, 8, 16)}
#: The texels that a box may hold, and its longest side. A sum's precision follows the largest
#: gradients in its block, and so depends on none that land further away than this.
_ROOM, _LONGEST = 8192, 32
_WARPS, _EVERY_LANE, _NOWHERE = THREADS // 32, 0xFFFFFFFF, 2**30
_WARP_BITS = _WARPS.bit_length() - 1
_FRAME = Frame(4, 2, 1, False, 0)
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


def _small(number: Any) -> Any:
    """A number that fits 31 bits and has no sign, which spares the compiler its upper half."""
    return np.uint32(number)


def threads_for(samples: Shape, axes: int) -> Shape:
    """The shape to run over, for which a shader's frame starts one block per block of samples."""
    count, *extents = samples
    deep, down, across = (-(-n // side) for n, side in zip(extents, _BLOCKS[axes]))
    return count, deep, down * _FRAME.reach("y"), across * _FRAME.reach("x")


def by_tiles(plan: Sampling, deposit: Deposit, has_one_channel: bool) -> Callable[..., None]:
    locate, upstream = intrinsic_of(grids.locate, plan), intrinsic_of(grids.upstream)
    axes, (depth, height, width), (add, settle) = plan.axes, _BLOCKS[plan.axes], deposit
    count, layers = depth * height * width // THREADS, THREADS // (height * width)
    taps, room = 2**axes, min(_ROOM, _LONGEST**axes)
    frame_height, frame_width = _FRAME.reach("y"), _FRAME.reach("x")

    def sample_of(at: Any, k: Any, grid: Any) -> Any:
        """A thread's k-th sample and True, or past the grid's end its last one and False."""
        thread = np.uint16(cuda.threadIdx.x)
        z = _small(at[1] * depth + thread // (height * width) + k * layers)
        y = _small(at[2] // frame_height * height + thread // width % height)
        x = _small(at[3] // frame_width * width + thread % width)
        last = _small(grid.shape[1] - 1), _small(grid.shape[2] - 1), _small(grid.shape[3] - 1)
        nearest = at[0], min(z, last[0]), min(y, last[1]), min(x, last[2])
        return nearest, (z <= last[0]) & (y <= last[1]) & (x <= last[2])

    def place_of(at: Any, k: Any, image: Any, grid: Any, aligned: Any) -> Any:
        """A sample's floors and fractions, and whether it touches the image."""
        sample, live = sample_of(at, k, grid)
        floors, fractions, _, is_number = locate(sample, image, grid, aligned)
        live &= is_number != 0
        for axis in range(axes):
            live &= _small(floors[axis] + 1) <= _small(image.shape[4 - axis])
        return (floors[0], floors[1], floors[-1] if axes == 3 else 0), fractions, live

    def weight_of(tap: Any, fractions: Any) -> Any:
        weight = 1.0
        for axis in range(axes):
            weight *= fractions[axis] if tap >> axis & 1 else 1 - fractions[axis]
        return weight

    def texel_at(image: Any, plane: Any, z: Any, y: Any, x: Any) -> Any:
        """Its index in the gradient, and whether it is inside."""
        index, extents = (np.uint64(plane), _small(z), _small(y), _small(x)), image.shape
        is_inside = (index[1] < _small(extents[2])) & (index[2] < _small(extents[3]))
        return index, is_inside & (index[3] < _small(extents[4]))

    def add_each_tap(arrays: Any, image: Any, plane: Any, place: Any, value: Any) -> None:
        (x, y, z), fractions, _ = place
        for tap in range(taps):
            weight = weight_of(tap, fractions)
            index, inside = texel_at(
                image, plane, z + (tap >> 2), y + (tap >> 1 & 1), x + (tap & 1)
            )
            if inside and value != 0 and weight != 0:
                before = add(arrays, index, value * weight)
                settle(arrays, index, value * weight, before, abs(value))

    def find_box(floors: Any, is_live: Any, ends: Any) -> Any:
        """The lowest floors of the whole block, and the sides of the box that holds every tap."""
        warp, lane = _small(cuda.threadIdx.x >> 5), cuda.threadIdx.x & _WARPS - 1
        for end in range(2 * axes):
            least, sign = _NOWHERE, 1 if end < axes else -1
            for k in range(count):
                least = _lesser(least, sign * floors[k, end % axes] if is_live[k] else _NOWHERE)
            ends[end, warp] = _least_in_lanes(least, 5)
        cuda.syncthreads()
        box = cuda.local.array(6, np.int32)
        for end in range(2 * axes):
            box[end] = _least_in_lanes(ends[end, lane], _WARP_BITS)
        across, down = _small(2 - box[axes] - box[0]), _small(2 - box[axes + 1] - box[1])
        deep = _small(2 - box[5] - box[2] if axes == 3 else 1)
        return (box[0], box[1], box[2] if axes == 3 else 0), (across, down, deep)

    def flush(
        tile: Any, box: Any, unit: Any, arrays: Any, image: Any, plane: Any, bound: Any
    ) -> None:
        """Add the tile into the gradient, and clear it."""
        (x0, y0, z0), (across, down, deep) = box
        size, start = _small(across * down * deep), _small(cuda.threadIdx.x)
        per_row, per_layer = 1 / np.float32(across), 1 / np.float32(down)

        def take(i: Any) -> Any:
            row = _quotient(i, per_row)
            layer = _quotient(row, per_layer) if axes == 3 else 0
            z, y, x = z0 + layer, y0 + row - layer * down, x0 + i - row * across
            (index, is_inside), value, before = texel_at(image, plane, z, y, x), 0.0, 0.0
            if i < size:
                value, tile[i] = np.float32(tile[i]) * unit, 0
                if is_inside & (value != 0):
                    before = add(arrays, index, value)
            return index, value, before

        # An addition's result takes long to return, so several are begun before any is looked at.
        while start < size:
            first, second = take(start), take(_small(start + THREADS))
            third = take(_small(start + 2 * THREADS))
            settle(arrays, *first, bound)
            settle(arrays, *second, bound)
            settle(arrays, *third, bound)
            start = _small(start + 3 * THREADS)

    def scatter(at: Any, image: Any, grid: Any, gradient: Any, arrays: Any, aligned: Any) -> None:
        tile, ends = shared_array(np.int32, room), shared_array(np.int32, (6, _WARPS))
        parts = shared_array(np.float32, (2, _WARPS))
        floors = cuda.local.array((count, 3), np.int32)
        fractions = cuda.local.array((count, 3), np.float32)
        is_live, values = cuda.local.array(count, np.bool_), cuda.local.array(count, np.float32)
        for k in range(count):
            values[k] = upstream(gradient, sample_of(at, k, grid)[0], 0)
            own_floors, own_fractions, is_live[k] = place_of(at, k, image, grid, aligned)
            floors[k, 0], floors[k, 1], floors[k, 2] = own_floors
            for axis in range(axes):
                fractions[k, axis] = own_fractions[axis]

        box = find_box(floors, is_live, ends)
        (x0, y0, z0), (across, down, deep) = box
        if x0 == _NOWHERE:
            return
        size, i = _small(across * down * deep), _small(cuda.threadIdx.x)
        fits = (across <= _LONGEST) & (down <= _LONGEST) & (deep <= _LONGEST) & (size <= room)
        while fits & (i < size):
            tile[i], i = 0, _small(i + THREADS)

        channels = 1 if has_one_channel else image.shape[1]
        following = cuda.local.array(count, np.float32)
        for channel in range(channels):
            plane, total = at[0] * image.shape[1] + channel, 0.0
            for k in range(count):
                values[k] = (following[k] if channel else values[k]) if is_live[k] else 0
                total += abs(values[k])
                # The next channel's gradients are on their way while this one is summed.
                following[k] = upstream(
                    gradient, sample_of(at, k, grid)[0], min(channel + 1, channels - 1)
                )
            total = _sum_in_block(total, parts[channel & 1]) if fits else 0.0
            if not 2.0**-90 < total < 2.0**120:
                # This loop is not unrolled, so using the local arrays would move them to memory.
                for k in range(count):
                    place = place_of(at, k, image, grid, aligned)
                    if place[2]:
                        value = upstream(gradient, sample_of(at, k, grid)[0], channel)
                        add_each_tap(arrays, image, plane, place, value)
                continue

            # A unit is the power of two that leaves the total just under 2**30 of them.
            exponent = (np.float32(total).view(np.int32) >> 23) - 29
            unit = np.int32(exponent << 23).view(np.float32)
            scale = np.int32(254 - exponent << 23).view(np.float32)
            for k in range(count):
                if is_live[k]:
                    x, y, z = floors[k, 0] - x0, floors[k, 1] - y0, floors[k, 2] - z0
                    start = _small((z * down + y) * across + x)
                    for tap in range(taps):
                        step = _small(((tap >> 2) * down + (tap >> 1 & 1)) * across)
                        units = _to_integer(values[k] * scale * weight_of(tap, fractions[k]))
                        cuda.atomic.add(tile, np.uint64(start + step + (tap & 1)), units)
            cuda.syncthreads()
            flush(tile, box, unit, arrays, image, plane, total)

    return scatter
