"""A head made of ellipsoids, whose densities and line integrals are known exactly."""

from collections.abc import Iterator

import numpy as np

#: A head after Shepp and Logan's, within ±1: added density, semi-axes, centre, degrees about z.
PHANTOM = [
    (1.0, (0.72, 0.92, 0.82), (0, 0, 0), 0),
    (-0.7, (0.65, 0.84, 0.75), (0, 0.01, 0), 0),
    (-0.3, (0.11, 0.31, 0.3), (0.24, 0, 0), 18),
    (-0.3, (0.15, 0.39, 0.34), (-0.24, 0, 0), -18),
    (0.25, (0.19, 0.21, 0.4), (0, -0.5, -0.1), 0),
    (0.4, (0.05, 0.05, 0.12), (0, -0.12, 0), 0),
    (0.4, (0.08, 0.05, 0.12), (-0.1, 0.62, 0), 0),
    (0.4, (0.04, 0.07, 0.12), (0.1, 0.62, 0), 0),
]


def centres(count: int) -> np.ndarray:
    return (2 * np.arange(count) + 1) / count - 1


def in_unit_balls(x: np.ndarray, y: np.ndarray, z: np.ndarray, moved: bool) -> Iterator[tuple]:
    """Points (``moved``) or directions, in each frame that makes an ellipsoid the unit ball."""
    for _, (a, b, c), centre, degrees in PHANTOM:
        cos, sin = float(np.cos(np.radians(degrees))), float(np.sin(np.radians(degrees)))
        p, q, r = (value - moved * middle for value, middle in zip((x, y, z), centre))
        yield (p * cos + q * sin) / a, (q * cos - p * sin) / b, r / c


def densities(side: int) -> np.ndarray:
    """Each voxel is the mean of four points within it, so that edges fall between voxels."""
    total = np.zeros((side,) * 3, np.float32)
    for corner in (1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1):
        z, y, x = np.ix_(*[centres(side) + sign / (2 * side) for sign in corner])
        for part, (p, q, r) in zip(PHANTOM, in_unit_balls(x, y, z, True)):
            total[p * p + q * q < 1 - r * r] += part[0] / 4
    return total


def line_integrals(start: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The phantom's exact integrals along lines, with ``direction`` as the unit of length."""
    total = 0
    for part, p, d in zip(PHANTOM, in_unit_balls(*start, True), in_unit_balls(*direction, False)):
        pp, pd, dd = (a[0] * b[0] + a[1] * b[1] + a[2] * b[2] for a, b in [(p, p), (p, d), (d, d)])
        total = total + 2 * part[0] * np.sqrt(np.maximum(pd * pd - dd * (pp - 1), 0)) / dd
    return total
