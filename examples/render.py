"""Volume rendering.

Rays step through a 3D uint8 texture, and a 1D texture turns each density into a colour and an
opacity. With no volume, this draws an orbital of hydrogen.
"""

import math

import numpy as np

import numbatex as nt
from examples.support import cli, pictures
from examples.support.launch import SIMULATED, by_device, timed
from examples.support.result import Check, Result

#: Toward the light, by the distance over which shading compares densities.
LIGHT = 0.002, -0.007, 0.007
LEVELS = 256


@nt.shader(cache=True)
def render(at, volume, table, camera, side, step, extinction):
    """The light that one ray gathers, with its opacity in the fourth channel."""
    eye, ray = np.array(camera[0]), ray_through(at, camera, side)
    near, far = crossing(eye, ray)
    total, t = nt.texel(0, 0, 0, 0), near + step / 2
    while t < far and total.w < 0.995:
        p = eye + t * ray
        density = nt.tex3D(volume, p)
        t += step
        if density == 0:
            continue
        r, g, b, a = nt.tex1D(table, density * (LEVELS - 1) + 0.5)
        if a > 0:
            # One more fetch shades it: a surface faces the light if density falls that way.
            fall = density - nt.tex3D(volume, p + LIGHT)
            lit = min(max(0.4 + 9 * fall / density, 0.1), 1.6)
            share = (1 - total.w) * (1 - math.exp(-a * extinction * step))
            total += nt.texel(r * lit, g * lit, b * lit, 1) * share
    return total


def ray_through(at, camera, side):
    """A pixel's direction, as the change of normalized coordinates per unit of distance."""
    _, forward, right, below, stretch = camera
    v, u = (np.array(at) + 0.5) / side - 0.5
    ray = forward + u * right + v * below
    return ray / np.linalg.norm(ray) * stretch


def crossing(eye, ray):
    """The distances at which a ray enters and leaves the unit cube."""
    inverse = 1 / np.where(ray != 0, ray, 1e-9)
    a, b = -eye * inverse, (1 - eye) * inverse
    return max(np.minimum(a, b).max(), 0), np.maximum(a, b).min()


def draw_orbital(side: int) -> np.ndarray:
    """|ψ| for n = 5, l = 3, m = 2."""
    z, y, x = np.ix_(*[np.linspace(-24, 24, side, dtype=np.float32)] * 3)
    rho = np.sqrt(x * x + y * y + z * z)
    psi = abs((8 - rho) * np.exp(-rho / 2) * z * (x * x - y * y))
    return psi / psi.max()


def transfer_function() -> np.ndarray:
    """Nested shells from clear blue to solid gold, as uint8: float32 would filter more slowly."""
    density = np.linspace(0, 1, LEVELS)
    stops = np.array(
        [(20, 70, 255), (0, 220, 255), (255, 40, 150), (255, 150, 30), (255, 240, 170)]
    )
    peaks, opacities = [0.1, 0.2, 0.3, 0.41, 0.8], [0.04, 0.1, 0.25, 1, 1]
    colours = [np.interp(density, peaks, band) for band in stops.T]
    shells = sum(o * np.exp(-(((density - p) / 0.012) ** 2)) for p, o in zip(peaks, opacities))
    alpha = 255 * np.maximum(shells, density > 0.41).clip(0, 1)
    return np.column_stack([*colours, alpha]).round().astype(np.uint8)


def camera_vectors(distance: float) -> np.ndarray:
    """The eye, from the volume's centre; then forward, and a picture's height right and down."""
    forward = -np.array([0.83, -0.45, 0.33])
    forward /= np.linalg.norm(forward)
    right = np.cross(forward, [0, 0, 1])
    right /= np.linalg.norm(right)
    return np.array([-distance * forward, forward, 0.45 * right, 0.45 * np.cross(forward, right)])


def photograph(
    volume: np.ndarray, table: np.ndarray, side: int, steps: int, extinction: float, distance: float
) -> tuple[np.ndarray, float]:
    """Linear light and opacity, and the time taken. The volume's longest side is the unit."""
    options = {"filter": "linear", "read": "normalized"}
    voxels = np.round(255 * volume).astype(np.uint8)
    tex = nt.Texture(voxels, normalized_coords=True, address="border", **options)
    colours = nt.Texture(table, channel_axis=-1, srgb=True, **options)
    stretch = max(volume.shape) / np.array(volume.shape[::-1], np.float32)
    vectors = camera_vectors(distance)
    vectors[0] = 0.5 + vectors[0] * stretch
    camera = np.float32([*vectors, stretch])
    how = camera, side, 1 / steps, float(extinction)
    out = nt.Surface(nt.CudaArray((side, side), np.float16, channels=4))
    seconds = timed(lambda: render(tex, colours, *how, out=out))
    return out.array.copy_to_host().astype(np.float32), seconds


def check_ball(side: int, steps: int, radius: float = 0.45, extinction: float = 2) -> Check:
    """Through a uniform ball, opacity is 1 - exp(-extinction × chord)."""
    z, y, x = np.ix_(*[(np.arange(128) + 0.5) / 128 - 0.5] * 3)
    ball = (0.5 + 128 * (radius - np.sqrt(x * x + y * y + z * z))).clip(0, 1)
    ramp = np.repeat(np.arange(LEVELS, dtype=np.uint8)[:, None], 4, axis=1)
    light, _ = photograph(ball, ramp, side, steps, extinction, 2.5)
    eye, forward, right, below = camera_vectors(2.5)
    v, u = (np.mgrid[:side, :side][..., None] + 0.5) / side - 0.5
    rays = forward + u * right + v * below
    miss = np.linalg.norm(np.cross(eye, rays), axis=-1) / np.linalg.norm(rays, axis=-1)
    exact = 1 - np.exp(-2 * extinction * np.sqrt(np.maximum(radius**2 - miss**2, 0)))
    error = np.abs(light[..., 3] - exact)[abs(miss - radius) > 0.02].max()  # Voxels soften the rim.
    return Check("a ball's opacity, largest error", error, 0.008 + extinction / steps)


def run(volume: np.ndarray | None = None) -> Result:
    side, steps = by_device(gpu=(1024, 1000), cpu=(512, 300), simulator=(96, 48))
    distance = 2.2 if volume is None else 3.6
    if volume is None:
        volume = draw_orbital(by_device(gpu=384, cpu=256, simulator=96))
    light, seconds = photograph(volume, transfer_function(), side, steps, 120, distance)
    backdrop = np.float32([0.003, 0.004, 0.012])
    image = pictures.to_image(light[..., :3] + (1 - light[..., 3:]) * backdrop)
    work = f"{side}² rays through {' × '.join(map(str, volume.shape))} voxels"
    check = check_ball(12, 128) if SIMULATED else check_ball(side // 4, steps)
    return Result([image], work, seconds, [check])


if __name__ == "__main__":
    parser = cli.parser(__doc__, "rendered.png")
    parser.add_argument("volume", nargs="?", help=cli.VOLUME_HELP)
    cli.main(run, parser)
