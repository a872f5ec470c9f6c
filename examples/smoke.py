"""Smoke in a 2D flow.

Each of two arrays has a texture and a surface over it. A step samples one and writes the other,
then they swap, with no copy. The flow is a small 3D texture whose third axis is time.
Your own picture is stirred by the same eddies.
"""

from collections.abc import Iterator
from time import perf_counter

import numpy as np
from scipy import ndimage

import numbatex as nt
from examples.support import cli, pictures
from examples.support.launch import SIMULATED, by_device
from examples.support.result import Check, Result


@nt.shader(cache=True)
def advect(at, flow, smoke, sources, time, dt, kept):
    """Positions, and time, run from 0 to 1. Each pixel takes the smoke from upstream of it."""
    p = (np.array(at[::-1]) + 0.5) / smoke.shape[::-1]
    halfway = p - dt / 2 * np.array(nt.tex3D(flow, *p, time))  # The midpoint rule.
    upstream = p - dt * np.array(nt.tex3D(flow, *halfway, time))
    return nt.tex2D(smoke, upstream) * kept + sources[at] * dt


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
        kept = float(np.exp(-fading * dt))
        for time in times:
            # Never the same array: a texture does not see writes made by the same launch.
            smoke, out = self.textures[0], self.surfaces[1]
            advect(self.flow, smoke, self.sources, time, dt, kept, out=out)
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


def draught(rise: float) -> np.ndarray:
    """An updraught with eddies. As the curl of a potential, it neither gathers nor thins smoke."""
    noise = np.random.default_rng(4).standard_normal((48, 128, 192))
    potential = 0
    for size, strength in (12, 0.5), (4.5, 0.13):
        smooth = ndimage.gaussian_filter(noise, (5, size, size), mode="wrap")
        potential = potential + strength * smooth / smooth.std()
    calm_floor = np.linspace(1.6, 0.1, 128)[:, None].clip(0, 1)
    d_dy, d_dx = np.gradient(potential * calm_floor, 1 / 128, 1 / 192, axis=(1, 2))
    return np.stack([0.5 * d_dy, -0.5 * d_dx - rise], axis=-1)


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


def plumes(shape: tuple[int, int]) -> np.ndarray:
    colours = [(1, 0.05, 0.2), (1, 0.45, 0.02), (0.02, 0.8, 0.5), (0.05, 0.3, 1), (0.6, 0.1, 1)]
    radius = 0.04 if SIMULATED else 0.03
    return sum(
        blob(shape, x, 0.94, radius) * colour * 4 / radius
        for x, colour in zip(np.linspace(0.2, 0.8, len(colours)), colours)
    )


def run(picture: np.ndarray | None = None) -> Result:
    sizes = {
        "gpu": ((640, 960), 100, 4),
        "cpu": ((200, 300), 50, 2),
        "simulator": ((32, 48), 24, 1),
    }
    shape, count, steps = by_device(**sizes)
    if picture is None:
        sources, dt, fading = plumes(shape), 0.01 / steps, 1.5
        smoke = Smoke(0 * sources, sources, draught(rise=3))
    else:
        light, dt, fading = pictures.to_rgb(pictures.shrunk(picture, shape[1])), 0.001 / steps, 0
        smoke, shape = Smoke(light, 0 * light, draught(rise=0)), light.shape[:2]
    smoke.advance(np.zeros(1), 0.0)  # This compiles.
    start = perf_counter()
    frames = list(smoke.frames(count, steps, dt, fading))
    seconds = perf_counter() - start
    # The plumes have no limit to their brightness, so they are shown as film would see them.
    shown = frames if picture is not None else (1 - np.exp(-np.float32(f) - 0.002) for f in frames)
    images = [pictures.to_image(frame) for frame in shown]
    orbit = by_device(gpu=(256, 32), cpu=(96, 24), simulator=(24, 8))
    work = f"{count * steps} steps of {shape[1]} × {shape[0]}, with {count} copies to the host"
    return Result(images, work, seconds, [check_orbit(*orbit)])


if __name__ == "__main__":
    parser = cli.parser(__doc__, "smoke.webp")
    parser.add_argument("picture", nargs="?", help=cli.PICTURE_HELP)
    cli.main(run, parser)
