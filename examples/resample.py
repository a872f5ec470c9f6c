"""Resample a volume: point, linear and cubic.

The hardware gives the first two from a 3D texture. nt.interp.cubic adds a B-spline, which passes
through the samples once they are prefiltered. The picture is one slice of each result.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda
from numpy import float32
from scipy import ndimage
from scipy.spatial.transform import Rotation

import numbatex as nt
from examples.support import cli, pictures
from examples.support.launch import SIMULATED, covering, in_quads, timed
from examples.support.result import Check, Result


@cuda.jit(device=True)
def dot(row, x, y, z):
    return row[0] * float32(x) + row[1] * float32(y) + row[2] * float32(z) + row[3]


def resampler(sample: Callable[..., Any]) -> Any:
    @cuda.jit
    def resample(tex, to_x, to_y, to_z, out):
        depth, height, width = out.shape
        left, top, front = cuda.grid(3)
        left, top = in_quads((left, top))  # It matters most to the spline, with 64 fetches.
        across, down, back = cuda.gridsize(3)
        for z in range(front, depth, back):
            for y in range(top, height, down):
                for x in range(left, width, across):
                    u, v, w = dot(to_x, x, y, z), dot(to_y, x, y, z), dot(to_z, x, y, z)
                    out[z, y, x] = sample(tex, u, v, w)

    return resample


by_hardware, by_spline = resampler(nt.tex3D), resampler(nt.interp.cubic)


def draw_volume(side: int = 48) -> np.ndarray:
    """Ripples from two sources, with so few voxels to a wave that the filter shows."""
    z, y, x = np.meshgrid(*[np.linspace(-1, 1, side)] * 3, indexing="ij")
    waves = [np.cos(26 * np.sqrt((x - s) ** 2 + (y - s / 2) ** 2 + z**2)) for s in (-0.3, 0.3)]
    return (0.5 + sum(waves) / 4).astype(np.float32)


def tilted_view(source: tuple[int, ...], target: tuple[int, ...], zoom: float) -> np.ndarray:
    """The 3 × 4 matrix from an output index to a source index, both in the order z, y, x."""
    turn = Rotation.from_euler("xy", [20, 12], degrees=True).as_matrix()
    matrix = turn * max(source[1:]) / (zoom * max(target[1:]))
    shift = (np.array(source) - 1) / 2 - matrix @ (np.array(target) - 1) / 2
    return np.column_stack([matrix, shift])


def error_from_scipy(volume: np.ndarray, view: np.ndarray, result: np.ndarray, order: int) -> float:
    index = np.random.default_rng(0).integers(result.shape, size=(100_000, 3)).T
    at = view[:, :3] @ index + view[:, 3:]
    expected = ndimage.map_coordinates(volume, at, order=order, mode="reflect")
    # Halfway between two voxels, either is the nearest.
    decided = (order > 0) | (abs(at % 1 - 0.5) > 0.005).all(axis=0)
    return np.abs(result[tuple(index)] - expected).max(where=decided, initial=0)


def run(volume: np.ndarray | None = None) -> Result:
    volume, zoom = (draw_volume(), 1.2) if volume is None else (volume, 1)
    shape = (1, 96, 96) if SIMULATED else (128, 512, 512)
    view = tilted_view(volume.shape, shape, zoom)
    # Texel centres are at i + 0.5, mirroring needs coordinates from 0 to 1, and x comes first.
    rows = (view + [0, 0, 0, 0.5]) / np.array(volume.shape)[:, None]
    to_z, to_y, to_x = (tuple(row[[2, 1, 0, 3]]) for row in rows.astype(np.float32))

    samples = nt.to_cuda_array(volume)
    coefficients = nt.interp.prefilter(samples, address="mirror")
    options = {"address": "mirror", "normalized_coords": True}
    methods = [  # With SciPy's order, and a limit: the hardware's weights have only 8 bits.
        ("point", by_hardware, nt.Texture(samples, **options), 0, 0),
        ("linear", by_hardware, nt.Texture(samples, filter="linear", **options), 1, 0.015),
        ("cubic", by_spline, nt.Texture(coefficients, sliced=True, **options), 3, 0.001),
    ]
    out = cuda.device_array(shape, np.float32)
    grid = covering(shape[1], shape[2], shape[0] / 8)

    images, checks, seconds = {}, [], 0.0
    for name, kernel, tex, order, limit in methods:
        seconds += timed(lambda k=kernel, tex=tex: k[grid](tex, to_x, to_y, to_z, out))
        result = out.copy_to_host()
        images[name] = pictures.false_colour(result[shape[0] // 2], "magma")
        error = error_from_scipy(volume, view, result, order)
        checks.append(Check(f"{name}, largest difference from SciPy", error, limit))
    source, target = (" × ".join(map(str, s)) for s in (volume.shape, shape))
    work = f"{source} voxels to {target}, three ways"
    return Result([pictures.panels(images, 512)], work, seconds, checks)


if __name__ == "__main__":
    parser = cli.parser(__doc__, "resampled.png")
    parser.add_argument("volume", nargs="?", help="a 3D .npy array of any real dtype")
    cli.main(run, parser)
