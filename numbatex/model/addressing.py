"""From a coordinate to texel indices, and from indices to a byte offset."""

import math

from numbatex.internals.numba import scalar

from .primitives import floor, greatest, least
from .state import BORDER, BORDER_TEXEL, CLAMP, ONE, WRAP, State

FAR = 2.0**30  # outside any texture, a whole number of periods, and safe to make an integer


def coordinate_bits(side: int, depth: int, plain: bool) -> tuple[int, int]:
    """The fractional bits that a level keeps of a normalized x or y, and of z.

    `side` is the larger of width and height. A `plain` texture has no levels, layers or faces,
    and its array lacks the gather flag.
    """
    z_bits = 22 if depth >= 2304 else 21
    xy_bits = 21 + (side > 8192) + (side > (65536 if plain else 16384))
    return max(xy_bits, z_bits), z_bits


@scalar
def locate(unit: State, coordinate: float, scale: float, size: int, mode: int, linear: bool) -> int:
    """Where a footprint starts on one axis, in 256ths of a texel."""
    texels = 0.0 if math.isnan(coordinate) else least(greatest(coordinate, -FAR), FAR)
    if unit.normalized:
        texels = floor(texels * scale) / scale
        if mode != CLAMP and mode != BORDER:
            texels -= 2 * floor(texels / 2)
        texels *= size
    return math.floor(texels * ONE + (0.5 - ONE // 2 if linear else 0.0))


@scalar
def neighbours(position: int, size: int, mode: int) -> tuple[int, int]:
    """The indices of the texels on both sides of a position, under an address mode."""
    low = position >> 8
    high = low + 1
    if mode == CLAMP:
        return least(greatest(low, 0), size - 1), least(greatest(high, 0), size - 1)
    if mode == BORDER:
        return low if low < size else BORDER_TEXEL, high if high < size else BORDER_TEXEL
    if mode == WRAP:
        return low % size, high % size
    low, high = low % (2 * size), high % (2 * size)
    return least(low, 2 * size - 1 - low), least(high, 2 * size - 1 - high)


@scalar
def byte_offset(unit: State, level: int, x: int, y: int, z: int) -> int:
    """Where a texel starts. A negative index means the border."""
    if x | y | z < 0:
        return BORDER_TEXEL
    row = unit.offset[level] + (z * unit.height[level] + y) * unit.pitch[level]
    return row + x * unit.texel_bytes
