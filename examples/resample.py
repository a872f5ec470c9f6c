"""Resample a volume, and a label map.

The hardware gives the point and linear filters from a 3D texture. nt.interp.cubic adds a B-spline,
which passes through the samples once they are prefiltered. Labels cannot be blended, so each voxel
takes the one with the largest linear weight. The picture is one slice of each result.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import numbatex as nt
from examples.support import cli, pictures
from examples.support.launch import DEVICE, by_device, timed
from examples.support.result import Check, Result

#: Labelled pictures, the time that they took, and their checks.
Part = tuple[dict, float, list[Check]]


@nt.shader(cache=True)
def by_spline(at, tex, pose):
    return nt.interp.cubic(tex, pose @ (*at, 1))


@nt.shader(cache=True)
def by_hardware(at, tex, pose):
    return nt.tex3D(tex, pose @ (*at, 1))


@nt.shader(cache=True)
def by_largest_weight(at, labels, view):
    p, best, most = view @ (*at, 1), labels[0, 0, 0], 0.0
    for corner in np.ndindex(2, 2, 2):
        label, total = neighbour(labels, p, corner)[0], 0.0
        for other in np.ndindex(2, 2, 2):
            found, weight = neighbour(labels, p, other)
            total += weight * (found == label)
        if total > most:
            best, most = label, total
    return best


def neighbour(labels, p, corner):
    """One of the eight labels around an index, and its weight."""
    index = np.floor(p) + corner
    z, y, x = np.clip(index, 0, np.array(labels.shape) - 1).astype(np.int32)
    return labels[z, y, x], np.prod(1 - abs(p - index))


def draw_labels(side: int = 24) -> np.ndarray:
    """Cells, in each of which one of 40 seeds is the nearest."""
    seeds = np.random.default_rng(0).random((40, 3, 1, 1, 1)) * side
    return ((np.indices((side,) * 3) - seeds) ** 2).sum(axis=1).argmin(axis=0).astype(np.uint16)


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


def resample_labels(labels: np.ndarray, shape: tuple[int, ...], zoom: float) -> Part:
    view, result = tilted_view(labels.shape, shape, zoom), np.empty(shape, labels.dtype)
    seconds = timed(lambda: by_largest_weight(labels, np.float32(view), out=result, device=DEVICE))
    middle, plane = shape[0] // 2, result[shape[0] // 2]
    at = (
        np.tensordot(view[:, 1:3], np.indices(shape[1:]), 1)
        + (view @ [middle, 0, 0, 1])[:, None, None]
    )
    nearest = nt.ndimage.map_coordinates(labels, at, order=0, mode="nearest")

    # SciPy blends each label's mask. At some pixels, the label that was chosen must weigh most.
    some = tuple(np.random.default_rng(0).integers(plane.shape, size=(500, 2)).T)
    shortfalls = []
    for p, chosen in zip(at[:, *some].T, plane[some]):
        p = p.clip(0, np.array(labels.shape) - 1)
        near = labels[tuple(slice(int(each), int(each) + 2) for each in p)]
        weights = [
            ndimage.map_coordinates(1.0 * (near == label), p[:, None] % 1, order=1)[0]
            for label in (chosen, *np.unique(near))
        ]
        shortfalls.append(max(weights) - weights[0])
    check = Check("labels, largest shortfall from SciPy's best weight", max(shortfalls), 0.001)
    images = {"the nearest label": nearest, "the largest weight": plane}
    return {name: pictures.coloured(each) for name, each in images.items()}, seconds, [check]


def resample_volume(volume: np.ndarray, shape: tuple[int, ...], zoom: float) -> Part:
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
    return images, seconds, checks


def run(volume: np.ndarray | None = None, labels: np.ndarray | None = None) -> Result:
    shape, zoom = by_device(gpu=(128, 512, 512), cpu=(4, 512, 512), simulator=(1, 32, 32)), 1.0
    if volume is None and labels is None:
        volume, labels, zoom = draw_volume(), draw_labels(), 1.2
    jobs = (resample_volume, volume), (resample_labels, labels)
    images, seconds, checks = zip(*(job(x, shape, zoom) for job, x in jobs if x is not None))
    sheet = pictures.panels({name: image for part in images for name, image in part.items()}, 512)
    work = f"{' × '.join(map(str, shape))} voxels by each method"
    return Result([sheet], work, sum(seconds), [check for part in checks for check in part])


if __name__ == "__main__":
    parser = cli.parser(__doc__, "resampled.png")
    parser.add_argument("volume", nargs="?", help=cli.VOLUME_HELP)
    parser.add_argument("--labels", help="a 3D .npy array or a TIFF stack, of integers")
    cli.main(run, parser)
