"""Smoke in a 2D flow.

Each of two arrays has a texture and a surface over it. A step samples one and writes the other,
then they swap, with no copy. The flow is a small 3D texture whose third axis is time.
"""

from collections.abc import Iterator

import numpy as np
from numba import cuda
from numpy import float32
from scipy import ndimage

import numbatex as nt
from examples.support import cli, pictures
from examples.support.launch import SIMULATED, covering, in_quads, timed
from examples.support.result import Check, Result

HALF = float32(0.5)


@nt.launcher
@cuda.jit
def advect(flow, smoke, sources, time, dt, kept, out):
    """Positions, and time, run from 0 to 1. Each pixel takes the smoke from upstream of it."""
    height, width = out.shape
    left, top = in_quads(cuda.grid(2))
    across, down = cuda.gridsize(2)
    for j in range(top, height, down):
        for i in range(left, width, across):
            x, y = (float32(i) + HALF) / float32(width), (float32(j) + HALF) / float32(height)
            u, v = nt.tex3D(flow, x, y, time)
            u, v = nt.tex3D(flow, x - HALF * dt * u, y - HALF * dt * v, time)  # The midpoint rule.
            out[j, i] = nt.tex2D(smoke, x - dt * u, y - dt * v) * kept + sources[j, i] * dt


class Smoke:
    """Coloured smoke, which ``sources`` add to and ``flow[time, y, x]`` carries."""

    def __init__(self, start: np.ndarray, sources: np.ndarray, flow: np.ndarray) -> None:
        # Narrow texels filter faster, and float16 is plenty for smoke.
        storage = {"channel_axis": -1, "dtype": np.float16}
        sampling = {"filter": "linear", "normalized_coords": True}
        self.flow = nt.Texture(flow, **sampling, **storage)
        self.sources = nt.Texture(sources, **storage)
        arrays = [nt.to_cuda_array(start, **storage) for _ in range(2)]
        self.textures = [nt.Texture(array, address="border", **sampling) for array in arrays]
        self.surfaces = [nt.Surface(array) for array in arrays]

    def advance(self, times: np.ndarray, dt: float, fading: float = 0) -> None:
        launch, kept = advect[covering(*self.sources.shape)], float32(np.exp(-fading * dt))
        for time in times.astype(np.float32):
            # Never the same array: a texture does not see writes made by the same launch.
            smoke, out = self.textures[0], self.surfaces[1]
            launch(self.flow, smoke, self.sources, time, float32(dt), kept, out)
            self.textures.reverse()
            self.surfaces.reverse()

    def frames(self, count: int, steps: int, dt: float, fading: float = 0) -> Iterator[np.ndarray]:
        """``count`` pictures, ``steps`` steps apart."""
        for times in (np.arange(count * steps).reshape(count, steps) + 0.5) * dt:
            self.advance(times, dt, fading)
            yield self.textures[0].array.copy_to_host()


def blob(shape: tuple[int, int], x: float, y: float, radius: float) -> np.ndarray:
    rows, columns = np.mgrid[: shape[0], : shape[1]] + 0.5
    distance = np.hypot(columns - x * shape[1], rows - y * shape[0]) / shape[0]
    return np.exp(-((distance / radius) ** 2))[..., None]


def draught() -> np.ndarray:
    """An updraught with eddies. As the curl of a potential, it neither gathers nor thins smoke."""
    noise = np.random.default_rng(4).standard_normal((48, 128, 192))
    potential = 0
    for size, strength in (12, 0.5), (4.5, 0.13):
        smooth = ndimage.gaussian_filter(noise, (5, size, size), mode="wrap")
        potential = potential + strength * smooth / smooth.std()
    calm_floor = np.linspace(1.6, 0.1, 128)[:, None].clip(0, 1)
    d_dy, d_dx = np.gradient(potential * calm_floor, 1 / 128, 1 / 192, axis=(1, 2))
    return np.stack([0.5 * d_dy, -0.5 * d_dx - 3], axis=-1)


def check_orbit(side: int, count: int) -> Check:
    """In a flow that turns once as a rigid body, a blob's centre must keep to a circle."""
    y, x = (np.mgrid[:64, :64] + 0.5) / 64 - 0.5
    flow = 2 * np.pi * np.stack([-y, x], axis=-1)[None]
    start = blob((side, side), 0.72, 0.5, 0.06) * np.ones(3)
    errors = []
    for k, frame in enumerate(Smoke(start, 0 * start, flow).frames(count, 4, 0.25 / count), 1):
        centre = ndimage.center_of_mass(frame[..., 0].astype(float))
        row, column = (np.array(centre) + 0.5) / side - 0.5
        errors.append(abs(complex(column, row) - 0.22 * np.exp(2j * np.pi * k / count)))
    limit = 0.015 if SIMULATED else 0.002
    return Check("a blob's distance from its known path, in widths", np.max(errors), limit)


def run() -> Result:
    shape, count, steps = ((48, 72), 36, 1) if SIMULATED else ((640, 960), 100, 4)
    dt = 0.01 / steps
    colours = [(1, 0.05, 0.2), (1, 0.45, 0.02), (0.02, 0.8, 0.5), (0.05, 0.3, 1), (0.6, 0.1, 1)]
    radius = 0.04 if SIMULATED else 0.03
    sources = sum(
        blob(shape, x, 0.94, radius) * colour * 4 / radius
        for x, colour in zip(np.linspace(0.2, 0.8, len(colours)), colours)
    )
    smoke, frames = Smoke(0 * sources, sources, draught()), []

    def animate() -> None:  # Where this runs twice, the second run starts with the air full.
        frames[:] = smoke.frames(count, steps, dt, fading=1.5)

    seconds = timed(animate)
    images = [pictures.to_image(1 - np.exp(-frame.astype(np.float32) - 0.002)) for frame in frames]
    work = f"{count * steps} steps of {shape[1]} × {shape[0]}, with {count} copies to the host"
    return Result(images, work, seconds, [check_orbit(*((24, 8) if SIMULATED else (256, 32)))])


if __name__ == "__main__":
    cli.main(run, cli.parser(__doc__, "smoke.webp"))
