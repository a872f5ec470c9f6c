"""Mipmap generation in NumPy, with the bits of the GPU's kernels."""

import functools
import itertools
import math

import numpy as np

from numbatex.spec import srgb


def _box_taps(extent: int) -> tuple[list[tuple[np.ndarray, np.ndarray]], int]:
    """Source indices and whole weights for each of three taps, and the weights' total."""
    half = extent // 2
    j = np.arange(max(half, 1))
    weights = (half - j, np.full_like(j, half), j + 1) if extent % 2 else [np.ones_like(j)] * 2
    taps = [(np.minimum(2 * j + k, extent - 1), weight) for k, weight in enumerate(weights)]
    return taps, extent if extent % 2 else 2


def next_level(texels: np.ndarray, axes: int, colours: int) -> np.ndarray:
    """Halve the last ``axes`` axes before the channels; the first ``colours`` are sRGB."""
    values = texels.astype(np.float64)
    if colours:
        values[..., :colours] = srgb.DECODED[texels[..., :colours]]
    taps, totals = zip(*map(_box_taps, texels.shape[-axes - 1 : -1]))
    mean = np.zeros(())
    with np.errstate(invalid="ignore"):
        for corner in itertools.product(*taps):
            indices, weights = zip(*corner)
            weight = functools.reduce(np.multiply.outer, weights)[..., None]
            tap = values[(..., *np.ix_(*indices), slice(None))]
            mean = mean + np.where(weight > 0, tap * weight, 0)
    result = np.asarray(mean / math.prod(totals))
    if colours:
        result[..., :colours] = srgb.THRESHOLDS[1:].searchsorted(result[..., :colours], "right")
    return (result if texels.dtype.kind == "f" else np.rint(result)).astype(texels.dtype)
