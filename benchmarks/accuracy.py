"""How far each way of interpolating is from SciPy's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import cuda

import numbatex as nt
from benchmarks.harness import Row
from benchmarks.workloads import optional

SIDE, POINTS = 64, 100_000
MODES = {"clamp": "nearest", "border": "grid-constant", "wrap": "grid-wrap", "mirror": "reflect"}


def sampled(function: Any, tex: nt.Texture, points: np.ndarray) -> np.ndarray:
    @cuda.jit
    def sample(tex: Any, points: Any, out: Any) -> None:
        for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
            out[i] = function(tex, points[2, i], points[1, i], points[0, i])

    out = cuda.device_array(points.shape[1], np.float32)
    sample[128, 128](tex, cuda.to_device(points), out)
    return out.copy_to_host()


def errors(mode: str) -> dict[str, float]:
    ndimage, rng = optional("scipy", "SciPy").ndimage, np.random.default_rng(0)
    data = rng.random((SIDE,) * 3, np.float32)
    points = rng.uniform(-0.1, 1.1, (3, POINTS)).astype(np.float32)
    indices = points.astype(np.float64) * SIDE - 0.5
    linear, cubic = (
        ndimage.map_coordinates(data.astype(np.float64), indices, order=order, mode=MODES[mode])
        for order in (1, 3)
    )
    samples, spline = (
        nt.Texture(texels, filter="linear", address=mode, normalized_coords=True)
        for texels in (data, nt.interp.prefilter(data, address=mode))
    )
    exact = sampled(nt.interp.cubic, spline, points)
    # Under clamp and border, SciPy pads the data where numbatex solves for the sampler's own edges.
    inner = (abs(indices - (SIDE - 1) / 2) <= SIDE / 2 - 14).all(0) | (mode in ("wrap", "mirror"))
    centres = ((np.indices(data.shape).reshape(3, -1) + 0.5) / SIDE).astype(np.float32)
    return {
        "hardware": abs(sampled(nt.tex3D, samples, points) - linear).max(),
        "linear": abs(sampled(nt.interp.linear, samples, points) - linear).max(),
        "cubic": abs(exact - cubic)[inner].max(),
        "samples": abs(sampled(nt.interp.cubic, spline, centres) - data.ravel()).max(),
        "fast": abs(
            sampled(nt.interp.cubic_fast, samples, points)
            - sampled(nt.interp.cubic, samples, points)
        ).max(),
        "fast spline": abs(sampled(nt.interp.cubic_fast, spline, points) - exact).max(),
    }


def run() -> Iterator[Row]:
    by_mode = [errors(mode) for mode in MODES]
    for key, work in (
        ("hardware", "`tex3D`, linear"),
        ("linear", "`interp.linear`"),
        ("cubic", "`interp.cubic` after `prefilter`, away from clamped and border edges"),
        ("samples", "The same at every texel's centre, from the data"),
        ("fast", "`interp.cubic_fast`, from `interp.cubic`"),
        ("fast spline", "The same after `prefilter`, which amplifies noise"),
    ):
        error = max(found[key] for found in by_mode)
        yield Row(work, error, unit="")
