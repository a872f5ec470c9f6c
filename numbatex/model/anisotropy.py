"""Anisotropic filtering: a box of up to sixteen taps along the footprint's major axis."""

import math

import numpy as np

from numbatex.internals.numba import scalar

from .floats import last_place
from .footprints import share
from .state import ONE

STEP_ONE = 64  # the step between taps is counted in 64ths of a texel

# 256 * 2 ** (-i / 256)
EXP_TABLE = np.round(ONE * 2 ** (-np.arange(ONE + 1) / ONE)).astype(np.int64)


def max_log_ratio(max_anisotropy: int) -> int:
    """The logarithm, in 256ths, of the largest ratio that the unit has a setting for."""
    ratio = max(ratio for ratio in (1, 2, 4, 6, 8, 10, 12, 16) if ratio <= max(max_anisotropy, 1))
    return int(16 * math.log2(ratio)) * 16


@scalar
def unit_vector(x: float, y: float) -> tuple[int, int]:
    """The direction of (x, y) in 64ths, judged from the first four bits of the larger."""
    cell = last_place(max(abs(x), abs(y)), 4)
    u = 0.0 if abs(x) < cell / 4 else math.copysign(np.floor(abs(x) / cell) + 0.5, x)
    v = 0.0 if abs(y) < cell / 4 else math.copysign(np.floor(abs(y) / cell) + 0.5, y)
    scale = STEP_ONE / max(math.sqrt(u * u + v * v), 1.0)
    return math.floor(u * scale + 0.5), math.floor(v * scale + 0.5)


@scalar
def tap_layout(log_ratio: int) -> tuple[int, int, int]:
    """The number of taps, the weight in 256ths of all but the outer two, and the weights' sum."""
    if log_ratio <= 0:
        return 1, ONE, ONE
    if log_ratio <= ONE:
        return 2, ONE, 2 * ONE
    inner, total = int(4 * EXP_TABLE[log_ratio & 255]) >> (log_ratio >> 8), 4 * ONE
    if inner > ONE:
        inner, total = inner >> 1, 2 * ONE
    return 2 * -(-total // (2 * inner)), inner, total


@scalar
def tap_step(component: int, log_ratio: int, lod_fraction: int) -> int:
    """One component of the step between taps. The finer level spreads them by its fraction."""
    if log_ratio <= 0:
        return 0
    if log_ratio <= ONE:  # two taps move apart as the ratio grows
        component = (component * (ONE - EXP_TABLE[log_ratio]) + 64) >> 7
    return int(component * (EXP_TABLE[ONE - lod_fraction] >> 1)) >> 6


@scalar
def tap_weight(level_weight: int, tap: int, taps: int, inner: int, total: int) -> int:
    """A tap's share of its level's weight. Rounding the running sum loses nothing."""
    start = total // 2 + (2 * tap - taps) * inner // 2
    return share(level_weight, min(start + inner, total)) - share(level_weight, max(start, 0))
