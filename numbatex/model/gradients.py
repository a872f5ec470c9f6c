"""From two gradients to the size of a pixel's footprint, in floats of ten significant bits."""

import math

import numpy as np

from numbatex.internals.numba import scalar

from .anisotropy import unit_vector
from .cubemaps import in_frame, onto_cube
from .floats import flush, last_place, truncate
from .primitives import single
from .state import ONE, State, Vector

BITS = 10
HUGE = 2.0**97  # where coordinates and gradients saturate
LOG_OF_ZERO = -1024 * ONE

# 256 log2(m) at the middle of each of 256 steps of m in [1, 2). Powers of two are exact.
LOG_TABLE = np.floor(ONE * np.log2(1 + (np.arange(ONE) + 0.5) / ONE) + 15 / 32).astype(np.int64)
LOG_TABLE[[0, -1]] = 0, ONE - 1


@scalar
def log2(value: float) -> int:
    """The logarithm of a magnitude, in 256ths."""
    if value == 0:
        return LOG_OF_ZERO
    mantissa, exponent = math.frexp(abs(value))
    return int((exponent - 1) * ONE + LOG_TABLE[int(mantissa * 2 * ONE) - ONE])


@scalar
def add(a: float, b: float, bits: int) -> float:
    """A sum whose operands are first aligned to `bits` bits of the larger."""
    step = last_place(max(abs(a), abs(b)), bits)
    total = truncate(a, step) + truncate(b, step)
    return truncate(total, last_place(total, BITS))


@scalar
def multiply(a: float, b: float, constant: bool) -> float:
    """A product. Unless `b` is one of the unit's constants, it omits its six lowest columns."""
    if a == 0 or b == 0:
        return 0.0
    a_step, b_step = last_place(a, BITS), last_place(b, BITS)
    i, j = int(abs(a) / a_step), int(abs(b) / b_step)
    columns, product = (-1, 256) if constant else (-64, 448)
    for bit in range(BITS):
        product += (i << bit & columns) * (j >> bit & 1)
    value = math.copysign(product * a_step * b_step, a * b)
    return truncate(value, last_place(value, BITS))


@scalar
def length(vector: Vector, diagonal: bool) -> float:
    """Nearly a vector's length. That of a diagonal is scaled by 11/16, nearly 1/sqrt(2)."""
    x, y, z = abs(vector[0]), abs(vector[1]), abs(vector[2])
    high, middle, low = max(x, y, z), max(min(x, y), min(max(x, y), z)), min(x, y, z)
    middle = multiply(middle, 121 / 512 if diagonal else 11 / 32, True)
    if diagonal:
        high, low = multiply(high, 11 / 16, True), multiply(low, 11 / 16, True)
    return add(high, add(middle, low / 4, BITS), BITS)


@scalar
def major_axis(dx: Vector, dy: Vector, diagonals: bool) -> tuple[float, float, float]:
    """The length, x and y of the longest of both gradients and the two diagonals between them."""
    dx_size, dy_size = length(dx, False), length(dy, False)
    longest, x, y = dx_size, dx[0], dx[1]
    for turn in range(1, 4):  # dx + dy, dy, then the longer less the shorter: the first wins a tie
        if turn == 2:
            if dy_size > longest:
                longest, x, y = dy_size, dy[0], dy[1]
        elif diagonals:
            a = -1.0 if turn == 3 and dx_size <= dy_size else 1.0
            b = a if turn == 1 else -a
            diagonal = (
                add(a * dx[0], b * dy[0], BITS + 1),
                add(a * dx[1], b * dy[1], BITS + 1),
                add(a * dx[2], b * dy[2], BITS + 1),
            )
            size = length(diagonal, True)
            if size > longest:
                longest = size
                x, y = multiply(diagonal[0], 11 / 16, True), multiply(diagonal[1], 11 / 16, True)
    return longest, x, y


@scalar
def area(dx: Vector, dy: Vector) -> float:
    """The signed area between two gradients in the plane."""
    return add(multiply(dx[0], dy[1], False), -multiply(dx[1], dy[0], False), BITS + 1)


@scalar
def number(value: float) -> float:
    """An operand as the unit takes it: never NaN, subnormal or infinite."""
    return 0.0 if math.isnan(value) else min(max(flush(value), -HUGE), HUGE)


@scalar
def difference(a: float, b: float) -> float:
    """Between two coordinates. If either has saturated, so does the result."""
    a, b = number(a), number(b)
    return HUGE if max(abs(a), abs(b)) == HUGE else single(a - b)


@scalar
def in_texels(gradient: float, size: int) -> float:
    return number(multiply(number(gradient), float(size), False))


@scalar
def texel_gradient(unit: State, at: Vector, gradient: Vector) -> tuple[Vector, bool]:
    """A gradient in texels of level 0, and whether it stays on one plane or face."""
    x, y, z = single(gradient[0]), single(gradient[1]), single(gradient[2])
    width, height, depth = unit.width[0], unit.height[0], unit.depth[0]
    if not unit.normalized:
        width = height = depth = 1
    if unit.axes < 3 and not unit.cubemap:
        return (in_texels(x, width), in_texels(y, height) if unit.axes == 2 else 0.0, 0.0), True

    # No instruction takes three-component gradients: the GPU fetches at the neighbours too,
    # and the texture unit takes differences.
    x, y, z = single(at[0] + x), single(at[1] + y), single(at[2] + z)
    if not unit.cubemap:
        x, y, z = difference(x, at[0]), difference(y, at[1]), difference(z, at[2])
        return (in_texels(x, width), in_texels(y, height), in_texels(z, depth)), True
    face, start = onto_cube(at[0], at[1], at[2])
    other, end = onto_cube(x, y, z)
    x, y, z = single(end[0] - start[0]), single(end[1] - start[1]), single(end[2] - start[2])
    s, t, down = in_frame(face, (x, y, z))
    s, t = in_texels(s / 2, width), in_texels(t / 2, width)
    down = abs(in_texels(down / 2, width))
    if other >> 1 == face >> 1:  # the same face, or the opposite one
        return (s, t, down), other == face
    # Unfold the next face into this one's plane.
    if other >> 1 == (2 if face < 2 else 0):
        return (add(abs(s), down, BITS), t, 0.0), False
    return (s, add(abs(t), down, BITS), 0.0), False


@scalar
def pixel_footprint(unit: State, at: Vector, dx: Vector, dy: Vector) -> tuple[float, int, int, int]:
    """The level of detail, the logarithm of the anisotropy, and the direction of its axis."""
    at = single(at[0]), single(at[1]), single(at[2])
    dx, dx_flat = texel_gradient(unit, at, dx)
    dy, dy_flat = texel_gradient(unit, at, dy)
    flat = dx_flat and dy_flat
    size, x, y = major_axis(dx, dy, flat)
    major, limit = log2(size), unit.max_log_ratio if flat else 0
    minor = min(max(log2(area(dx, dy)) - major, major - limit), major)
    log_ratio = min(max(major - min(max(minor, 0), 15 * ONE), 0), limit)
    du, dv = unit_vector(x, y)
    return minor / ONE, log_ratio, du, dv
