"""Mipmap generation and the spline prefilter in NumPy, with the bits of the GPU's kernels."""

import functools
import itertools
import math

import numpy as np

from numbatex.spec import spline, srgb


def _box_taps(extent: int) -> tuple[list[tuple[np.ndarray, np.ndarray]], int]:
    """Source indices and whole weights for each of three taps, and the weights' total."""
    half = extent // 2
    j = np.arange(max(half, 1))
    weights = (half - j, half + 0 * j, j + 1) if extent % 2 else (1 + 0 * j, 1 + 0 * j)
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


def _extended(
    lines: np.ndarray, indices: np.ndarray, extension: str, border: np.ndarray
) -> np.ndarray:
    """The samples at any indices along the first axis."""
    count = len(lines)
    if extension == "wrap":
        return np.asarray(lines[indices % count])
    if extension == "mirror":
        return np.asarray(np.concatenate([lines, lines[::-1]])[indices % (2 * count)])
    pivot = np.broadcast_to(border, lines[:1].shape)
    period = np.concatenate([lines, pivot, (pivot + pivot) - lines[::-1], pivot])
    return np.asarray(period[indices % len(period)])


def prefiltered(samples: np.ndarray, plan: spline.Prefilter) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        result = samples.astype(plan.dtype)
        for axis, extension in plan.extensions.items():
            lines, (run, margin) = np.moveaxis(result, axis, 0), plan.window(axis)
            count = len(lines)
            covered = count + -count % run
            indices = np.arange(-margin, covered + margin)
            padded = _extended(lines, indices, extension, np.moveaxis(plan.border, axis, 0))
            window = [padded[k : k + covered : run] for k in range(run + 2 * margin)]
            runs = spline.coefficients(window, margin)
            lines[...] = np.stack(runs, 1).reshape(covered, *lines.shape[1:])[:count]
    return result
