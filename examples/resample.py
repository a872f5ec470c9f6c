"""Resample a volume: point, linear and cubic.

The hardware gives the first two from a 3D texture. nt.interp.cubic adds a B-spline, which passes
through the samples once they are prefiltered. The picture is one slice of each result.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import numbatex as nt
from examples.support import cli, pictures
from examples.support.launch import by_device, timed
from examples.support.result import Check, Result


@nt.shader(cache=True)
def by_spline(at, tex, pose):
    return nt.interp.cubic(tex, pose @ (*at, 1))


@nt.shader(cache=True)
def by_hardware(at, tex, pose):
    return nt.tex3D(tex, pose @ (*at, 1))


def draw_volume(side: int = 48) -> np.ndarray:
    """Ripples from two sources, with so few voxels to a wave that the filter shows."""
    z, y, x = np.meshgrid(*[np.linspace(-1, 1, side)] * 3, indexing="ij")
    waves = [np.cos(26 * np.sqrt((x - s) ** 2 + (y - s / 2) ** 2 + z**2)) for s in (-0.3, 0.3)]
    return (0.5 + sum(waves) / 4).astype(np.float32)


def tilted_view(source: tuple[int, ...], target: tuple[int, ...], zoom: float) -> np.ndarray:
    """The 3 × 4 matrix from an output index to a source index, both in the order z, y, x."""
    rotation = Rotation.from_euler("xy", [20, 12], degrees=True).as_matrix()
    matrix = rotation * max(source[1:]) / (zoom * max(target[1:]))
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
    shape = by_device(gpu=(128, 512, 512), cpu=(4, 512, 512), simulator=(1, 96, 96))
    view = tilted_view(volume.shape, shape, zoom)
    # Texel centres are at i + 0.5, and mirroring needs coordinates from 0 to 1.
    rows = (view + [0, 0, 0, 0.5]) / np.array(volume.shape)[:, None]
    pose = rows[::-1].astype(np.float32)  # A position has x first.

    samples = nt.to_cuda_array(volume)
    coefficients = nt.interp.prefilter(samples, address="mirror")
    options = {"address": "mirror", "normalized_coords": True}
    methods = [  # With SciPy's order, and a limit: the hardware's weights have only 8 bits.
        ("point", by_hardware, nt.Texture(samples, **options), 0, 0),
        ("linear", by_hardware, nt.Texture(samples, filter="linear", **options), 1, 0.015),
        ("cubic", by_spline, nt.Texture(coefficients, sliced=True, **options), 3, 0.001),
    ]
    result = np.empty(shape, np.float32)  # A shader on a GPU can fill a host array too.

    images, checks, seconds = {}, [], 0.0
    for name, shader, tex, order, limit in methods:
        seconds += timed(lambda shader=shader, tex=tex: shader(tex, pose, out=result))
        images[name] = pictures.false_colour(result[shape[0] // 2], "magma")
        error = error_from_scipy(volume, view, result, order)
        checks.append(Check(f"{name}, largest difference from SciPy", error, limit))
    source, target = (" × ".join(map(str, s)) for s in (volume.shape, shape))
    work = f"{source} voxels to {target}, three ways"
    return Result([pictures.panels(images, 512)], work, seconds, checks)


if __name__ == "__main__":
    parser = cli.parser(__doc__, "resampled.png")
    parser.add_argument("volume", nargs="?", help=cli.VOLUME_HELP)
    cli.main(run, parser)
