"""CT: projection, cone-beam reconstruction and iterative reconstruction.

The hardware's filter interpolates along each ray of a Radon transform, and on the detector for the
Feldkamp-Davis-Kress (FDK) reconstruction, whose slabs can go to a dask cluster. One slice is also
reconstructed iteratively, with two backprojectors: the projector's exact adjoint, and a quicker one
that reads a texture.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numba import cuda
from numpy import float32
from scipy import fft

import numbatex as nt
from examples.support import cli, cluster, pictures
from examples.support.launch import SIMULATED, covering, device_name, in_quads, timed
from examples.support.phantom import centres, densities, error_where_uniform, line_integrals
from examples.support.result import Check, Result

SOURCE = float32(6)  # From the axis. The detector is scaled to pass through the axis.
BATCH = 8  # Slices for each thread, which share the work of finding their detector column.
HALF, ONE = float32(0.5), float32(1)


@cuda.jit
def radon(slices, directions, out):
    views, side, _ = out.shape
    centre = HALF * float32(side)
    first_ray, first_view = in_quads(cuda.grid(2))
    for view in range(first_view, views, cuda.gridsize(2)[1]):
        cos, sin = directions[view, 0], directions[view, 1]
        for ray in range(first_ray, side, cuda.gridsize(2)[0]):
            u, t = float32(ray) + HALF - centre, HALF - centre
            x, y = centre - u * sin, centre + u * cos
            upper = lower = float32(0)
            for _ in range(side):
                a, b = nt.tex2D(slices, x + t * cos, y + t * sin)
                upper, lower, t = upper + a, lower + b, t + ONE
            out[view, ray, 0], out[view, ray, 1] = upper / centre, lower / centre


@cuda.jit
def backproject(views, directions, lowest, spacing, out):
    depth, side, _ = out.shape
    centre = HALF * float32(side)
    totals = cuda.local.array(BATCH, float32)
    left, top, batch = cuda.grid(3)
    left, top = in_quads((left, top))
    across, down, batches = cuda.gridsize(3)
    for first in range(batch * BATCH, depth, batches * BATCH):
        z = lowest + float32(first) * spacing
        for j in range(top, side, down):
            for i in range(left, side, across):
                x, y = (float32(i) + HALF) / centre - ONE, (float32(j) + HALF) / centre - ONE
                for k in range(BATCH):
                    totals[k] = 0
                # Only the inscribed cylinder is in every view.
                for view in range(directions.shape[0] if x * x + y * y < ONE else 0):
                    cos, sin = directions[view, 0], directions[view, 1]
                    scale = SOURCE / (SOURCE - x * cos - y * sin)
                    weight, zoom = scale * scale, scale * centre
                    u = centre + (y * cos - x * sin) * zoom
                    v, step = centre + z * zoom, spacing * zoom
                    for k in range(BATCH):
                        totals[k] += weight * nt.tex2DLayered(views, u, v, view)
                        v += step
                for k in range(BATCH):
                    if first + k < depth:
                        out[first + k, j, i] = totals[k]


@cuda.jit(device=True)
def on_ray(directions, view, ray, step, side):
    """The position of one sample of a parallel ray, in pixels."""
    cos, sin, centre = directions[view, 0], directions[view, 1], HALF * float32(side)
    u, t = float32(ray) + HALF - centre, float32(step) + HALF - centre
    return centre - u * sin + t * cos, centre + u * cos + t * sin


@nt.launcher
@cuda.jit
def find_residuals(image, directions, measured, out):
    """What each ray lacks, per sample and per view."""
    views, side = measured.shape
    first_ray, first_view = cuda.grid(2)
    for view in range(first_view, views, cuda.gridsize(2)[1]):
        for ray in range(first_ray, side, cuda.gridsize(2)[0]):
            total = float32(0)
            for step in range(side):
                x, y = on_ray(directions, view, ray, step, side)
                total += nt.interp.linear(image, x, y, address="border")
            out[view, ray] = (measured[view, ray] - total) / float32(side * views)


@nt.launcher
@cuda.jit
def add_by_adjoint(residuals, directions, image):
    """The projector's exact transpose: each ray adds to the pixels that it read, atomically."""
    views, side = residuals.shape
    first_ray, first_view = cuda.grid(2)
    for view in range(first_view, views, cuda.gridsize(2)[1]):
        for ray in range(first_ray, side, cuda.gridsize(2)[0]):
            for step in range(side):
                x, y = on_ray(directions, view, ray, step, side)
                nt.interp.linear_adjoint(image, residuals[view, ray], x, y, address="border")


@nt.launcher
@cuda.jit
def add_by_texture(residuals, directions, image):
    """Each pixel reads its ray in every view. That is near the transpose, and needs no atomics."""
    side = len(image)
    centre, (left, top) = HALF * float32(side), in_quads(cuda.grid(2))
    for j in range(top, side, cuda.gridsize(2)[1]):
        for i in range(left, side, cuda.gridsize(2)[0]):
            x, y, total = float32(i) + HALF - centre, float32(j) + HALF - centre, float32(0)
            # Only the inscribed circle is in every view.
            for view in range(len(directions) if x * x + y * y < centre * centre else 0):
                u = centre + y * directions[view, 0] - x * directions[view, 1]
                total += nt.tex2D(residuals, u, float32(view) + HALF)
            image[j, i] += total


def unit_vectors(count: int, degrees: float) -> np.ndarray:
    angles = np.radians(np.arange(count) * degrees / count)
    return np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)


def filtered_scan(side: int, directions: np.ndarray) -> np.ndarray:
    """Exact cone-beam views, weighted and ramp-filtered as FDK needs."""
    v, u = np.ix_(centres(side), centres(side))
    lag = abs(fft.fftfreq(2 * side, 1 / (2 * side)))
    ramp = fft.rfft(2 / (np.pi**2 * (1 - 4 * lag**2))).real * (side / 2) * np.pi / len(directions)

    def view(direction: np.ndarray) -> np.ndarray:
        cos, sin = direction.astype(float)
        x, y = SOURCE * cos, SOURCE * sin
        # A ray's length cancels against FDK's cosine weight, which is SOURCE over that length.
        weighted = SOURCE * line_integrals((x, y, 0), (-x - u * sin, -y + u * cos, v))
        return fft.irfft(fft.rfft(weighted, 2 * side) * ramp)[:, :side].astype(np.float32)

    with ThreadPoolExecutor(4) as pool:
        return np.stack(list(pool.map(view, directions)))


def reconstruct(heights: np.ndarray, scan: np.ndarray) -> tuple[np.ndarray, float, str]:
    """Evenly spaced slices, the kernel's time, and where it ran."""
    count, side, _ = scan.shape
    views = nt.Texture(scan, layered=True, filter="linear", address="border")
    directions = cuda.to_device(unit_vectors(count, 360))
    lowest, spacing = float32(heights[0]), float32(np.ptp(heights) / max(len(heights) - 1, 1))
    out = cuda.device_array((len(heights), side, side), np.float32)
    launch = backproject[covering(side, side, len(heights) / BATCH)]
    seconds = timed(lambda: launch(views, directions, lowest, spacing, out))
    return out.copy_to_host(), seconds, device_name()


def project(side: int, count: int) -> tuple[np.ndarray, float, Check]:
    """A sinogram, the kernel's time, and its check."""
    heights = np.array([0, 0.25])
    fine = densities(heights, 4 * side).reshape(2, side, 4, side, 4).mean(axis=(2, 4))
    # Two float16 channels are filtered in the time of one float32.
    slices = nt.Texture(fine, channel_axis=0, dtype=np.float16, filter="linear", address="border")
    directions, out = unit_vectors(count, 180), cuda.device_array((count, side, 2), np.float32)
    on_device = cuda.to_device(directions)
    seconds = timed(lambda: radon[covering(count, side)](slices, on_device, out))
    sinograms = out.copy_to_host()
    cos, sin = directions.T.astype(float)[..., None, None]
    u = centres(side)[:, None]
    exact = line_integrals((-u * sin, u * cos, heights), (cos, sin, 0))
    error = np.abs(sinograms - exact).mean() / exact.mean()
    return sinograms[..., 0], seconds, Check("Radon, mean relative error", error, 1.5 / side)


def iterate(side: int, sweeps: int, exact: bool) -> tuple[np.ndarray, float]:
    """One slice by SART (Andersen and Kak, 1984), and the time of one backprojection."""
    count, subsets = side // 8 * 12, 12
    directions, u = unit_vectors(count, 180), centres(side)
    cos, sin = directions.T.astype(float)[..., None]
    measured = (line_integrals((-u * sin, u * cos, 0), (cos, sin, 0)) * side / 2).astype(np.float32)
    batches = [
        [cuda.to_device(each[first::subsets].copy()) for each in (directions, measured)]
        for first in np.random.default_rng(0).permutation(subsets)
    ]
    residuals = nt.pitched_array((count // subsets, side), np.float32)
    texture = nt.Texture.from_pitched(residuals, filter="linear", address="border")

    def add(directions: Any, image: Any) -> None:
        if exact:
            add_by_adjoint[covering(*residuals.shape)](residuals, directions, image)
        else:
            add_by_texture[covering(side, side)](texture, directions, image)

    image, spare = (cuda.to_device(np.zeros((side, side), np.float32)) for _ in range(2))
    for some_directions, some_measured in batches * sweeps:
        find_residuals[covering(*residuals.shape)](image, some_directions, some_measured, residuals)
        add(some_directions, image)
    return image.copy_to_host(), timed(lambda: add(some_directions, spare))


def run(
    side: int = 64 if SIMULATED else 256, scheduler: str | None = None, workers: int | None = None
) -> Result:
    count = side if SIMULATED else 3 * side // 2
    heights = 0.09 * np.arange(-4, 4) if SIMULATED else centres(side)
    scan = filtered_scan(side, unit_vectors(count, 360))
    if scheduler or workers:
        slabs = cluster.spread("examples.ct:reconstruct", heights, scan, scheduler, workers)
    else:
        slabs = [reconstruct(heights, scan)]
    volume = np.concatenate([slab for slab, _, _ in slabs])
    sinogram, seconds, radon_check = project(side, count)
    seconds += max(time for _, time, _ in slabs)

    error = error_where_uniform(volume, densities(heights, side), (1 if SIMULATED else 3, 3, 3))
    limit = 0.005 + 0.5 / side  # FDK is approximate away from the source's plane, at any size.
    checks = [radon_check, Check("FDK, mean error in density", error, limit)]
    images = {
        "sinogram": pictures.false_colour(sinogram.T / sinogram.max(), "magma"),
        "FDK, across the axis": pictures.false_colour(volume[len(volume) // 2], "bone"),
    }
    if not SIMULATED:
        images["FDK, along the axis"] = pictures.false_colour(volume[:, side // 2], "bone")
    pixels = 24 if SIMULATED else side
    for name, exact in (("the exact adjoint", True), ("a texture", False)):
        image, step_seconds = iterate(pixels, pixels // 20, exact)
        error = error_where_uniform(image, densities(np.zeros(1), pixels)[0], (3, 3))
        what = f"iterative with {name} ({step_seconds * 1e3:.3g} ms per backprojection)"
        checks.append(Check(f"{what}, mean error in density", error, 0.01 + 1.5 / pixels))
        images[f"iterative, with {name}"] = pictures.false_colour(image, "bone")
    work = f"{count} views of {side}², to two sinograms and {len(volume)} slices"
    if scheduler or workers:
        work += f" in {len(slabs)} slabs (on {', '.join(name for _, _, name in slabs)})"
    return Result([pictures.panels(images, 512)], work, seconds, checks)


if __name__ == "__main__":
    parser = cli.parser(__doc__, "ct.png")
    parser.add_argument("--side", type=cli.between(24, 512, int), help="voxels across")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--scheduler", metavar="ADDRESS", help="a running dask scheduler")
    where.add_argument("--workers", type=cli.between(1, 64, int), help="start a LocalCluster")
    cli.main(run, parser)
