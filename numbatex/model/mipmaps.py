"""The level of detail, which is counted in 256ths of a level."""

import math

from numbatex.internals.numba import scalar

from .primitives import greatest, least, single
from .state import ONE, State

BASE_LOD = -32.0  # what a kernel passes for a fetch that names no level of detail
MAX_BIAS = 15.0
FAR_LOD = 512.0  # beyond any level


@scalar
def fixed_lod(lod: float) -> int:
    return 0 if math.isnan(lod) else int(single(least(greatest(lod, -FAR_LOD), FAR_LOD)) * ONE)


@scalar
def choose_lod(unit: State, lod: float) -> int:
    """Add the bias; clamp to the sampler's range, then to the levels; round for a point filter."""
    fixed = least(greatest(fixed_lod(lod) + unit.lod_bias, unit.min_lod), unit.max_lod)
    fixed = int(least(greatest(fixed, 0), (unit.levels - 1) * ONE))
    return fixed if unit.mip_linear else (fixed + ONE // 2) & -ONE
