"""From a direction to a cube face, and across the edges between faces."""

import math

import numpy as np

from numbatex.internals.numba import scalar

from .floats import flush
from .primitives import single
from .reciprocal import reciprocal
from .state import Vector


@scalar
def onto_cube(x: float, y: float, z: float) -> tuple[int, Vector]:
    """The face that a direction points at, and the point where it meets the cube."""
    longest = 0.0
    for component in (x, y, z):
        if abs(component) > longest:
            longest = abs(component)
    scale = reciprocal(longest)
    x, y, z = flush(single(x * scale)), flush(single(y * scale)), flush(single(z * scale))
    # A NaN loses every comparison, and then counts as 0.
    x_size = -1.0 if math.isnan(x) else abs(x)
    y_size = -1.0 if math.isnan(y) else abs(y)
    z_size = -1.0 if math.isnan(z) else abs(z)
    x = 0.0 if x_size < 0 else min(max(x, -1.0), 1.0)
    y = 0.0 if y_size < 0 else min(max(y, -1.0), 1.0)
    z = 0.0 if z_size < 0 else min(max(z, -1.0), 1.0)
    if z_size >= x_size and z_size >= y_size:
        return (5, (x, y, -1.0)) if z < 0 else (4, (x, y, 1.0))
    if y_size >= x_size:
        return (3, (x, -1.0, z)) if y < 0 else (2, (x, 1.0, z))
    return (1, (-1.0, y, z)) if x < 0 else (0, (1.0, y, z))


@scalar
def in_frame(face: int, vector: Vector) -> Vector:
    """A vector's components along a face's s, t and normal."""
    x, y, z = vector
    axis, sign = face >> 1, -1.0 if face & 1 else 1.0
    if axis == 0:
        return -sign * z, -y, sign * x
    if axis == 1:
        return x, sign * z, sign * y
    return sign * x, -y, sign * z


@scalar
def face_coordinate(component: float) -> float:
    """From [-1, 1] to [0, 1]. Flooring first keeps the sum from rounding a tiny negative up."""
    return float(np.floor(component * 2.0**30) / 2.0**31 + 0.5)


@scalar
def across_edge(face: int, x: int, y: int, size: int) -> tuple[int, int, int]:
    """The face and the indices of a texel that lies past one edge of `face`."""
    # Measured in half texels from the cube's centre, the texel folds down over the edge.
    s, t = 2.0 * x + 1 - size, 2.0 * y + 1 - size
    normal = max(2 * size - max(abs(s), abs(t)), 1.0 - size)
    s, t = min(max(s, -size), size), min(max(t, -size), size)
    axis, sign = face >> 1, -1.0 if face & 1 else 1.0
    if axis == 0:
        point = sign * normal, -t, -sign * s
    elif axis == 1:
        point = s, sign * normal, sign * t
    else:
        point = sign * s, -t, sign * normal
    for axis in range(3):
        if abs(point[axis]) == size:
            face = 2 * axis + (point[axis] < 0)
    s, t, _ = in_frame(face, point)
    return face, int(s + size) >> 1, int(t + size) >> 1
