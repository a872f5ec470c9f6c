"""Data, points and SciPy's answers, for the tests of ``nt.interp``."""

import numpy as np
from scipy import ndimage

import numbatex as nt
from numbatex_tests.support import MODES, each

PADDING = dict(zip(MODES, ["edge", "constant", "wrap", "symmetric"]))
SCIPY = dict(zip(MODES, ["nearest", "grid-constant", "grid-wrap", "reflect"]))
SHAPES = [(9,), (7, 9), (6, 7, 9)]
BORDER = 0.25


def unit_data(shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def points(shape, normalized, low=-1.2, high=2.2, count=60):
    """Columns in CUDA order as float32, and the same points as SciPy's float64 indices."""
    sizes = np.array(shape)[:, None]
    at = np.random.default_rng(1).uniform(low, high, (len(shape), count))
    at = (at if normalized else at * sizes).astype(np.float32)
    return dict(zip("xyz", at[::-1])), at.astype(np.float64) * (sizes if normalized else 1) - 0.5


def reference(data, indices, mode, order, prefilter=False):
    data = data.astype(np.float64)
    if mode == "mirror":  # SciPy's own is inexact on short axes.
        data, mode = np.pad(data, [(0, n) for n in data.shape], "symmetric"), "wrap"
    return ndimage.map_coordinates(
        data, indices, order=order, mode=SCIPY[mode], cval=BORDER, prefilter=prefilter
    )


def texture(data, mode, normalized=True, filter="linear", **more):
    return nt.Texture(
        data, address=mode, normalized_coords=normalized, filter=filter, border_color=BORDER, **more
    )


def interpolated(name, tex, columns, channels=1):
    return each(f"nt.interp.{name}(t, {', '.join(columns)})", channels, t=tex, **columns)
