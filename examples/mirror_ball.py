"""A mirror ball in an environment.

A cubemap is sampled by direction, so a reflection is one fetch. With seamless=True, the filter
crosses the edges between its six faces. Your own picture is taken as a panorama of 360° by 180°.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import ndimage

import numbatex as nt
from examples.support import cli, pictures
from examples.support.launch import by_device, timed
from examples.support.result import Check, Result

Environment = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

#: The eye is at the origin and looks along +z, with y up. The ball's radius is 1.
BALL = 0.75, 0.1, 3.0


@nt.shader(cache=True)
def reflect(at, sky, height, width):
    ray = np.array([at[1] + 0.5 - width / 2, height / 2 - (at[0] + 0.5), height])
    ray /= np.linalg.norm(ray)
    closest = ray @ BALL
    inside = 1 + closest**2 - np.dot(BALL, BALL)
    if inside > 0:  # The ray hits the ball, and is reflected about the normal there.
        cosine = math.sqrt(inside)
        normal = (closest - cosine) * ray - BALL
        ray += 2 * cosine * normal
    return nt.texCubemap(sky, ray)


def step(values: np.ndarray, width: float) -> np.ndarray:
    """From 0 to 1 as values pass zero: softly, so that texels can follow it."""
    return (0.5 + 0.5 * np.tanh(values / width))[..., None]


def lake(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The light from each unit direction: a sunset over mountains, mirrored in rippled water."""
    bearing, water = np.arctan2(x, z), step(-y, 0.004)
    reach = np.hypot(x, z) / (abs(y) + 0.1)
    ripples = np.sin(14 * reach + 1.5 * np.sin(9 * x + 3 * reach) + np.sin(7 * z))
    y = abs(y) * (1 + 0.07 * water[..., 0] * ripples)
    stops = [
        (1, 0.42, 0.1),
        (0.75, 0.17, 0.16),
        (0.2, 0.09, 0.3),
        (0.03, 0.06, 0.24),
        (0, 0.02, 0.1),
    ]
    light = np.stack([np.interp(y, [0, 0.16, 0.36, 0.6, 1], c) for c in zip(*stops)], axis=-1)
    u, v = x / (y + 0.25), z / (y + 0.25)
    clouds = sum(
        np.sin(k * (0.6 * u + 2 * v) + 1.7 * np.sin(k * (1.1 * u - 0.5 * v) + k)) / k
        for k in (1, 2.3, 4.7, 9.1)
    )
    light += step(clouds - 0.7, 0.45) * step(y - 0.2, 0.08) * (0.55, 0.17, 0.12)
    for (a, b, c), size, colour in [
        ((-0.43, 0.16, 0.888), 0.055, (1, 0.75, 0.35)),  # The sun, and the moon behind the eye.
        ((-0.3, 0.5, -0.812), 0.1, (0.7, 0.7, 0.6)),
    ]:
        away = np.sqrt((x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2)
        light += (step(size - away, 0.006) + 0.5 * np.exp(-6 * away)[..., None]) * colour
    light = light.clip(0, 1)
    for k, colour in enumerate([(0.3, 0.08, 0.14), (0.08, 0.03, 0.1), (0.012, 0.01, 0.04)]):
        peaks = sum(np.sin(n * bearing + 2.4 * k * n + n * n) / n for n in (3, 7, 13, 29, 53))
        light += step(0.1 - 0.035 * k + 0.1 * peaks - y, 0.003) * (colour - light)
    return light * (1 - water * (0.52, 0.54, 0.46))


def compass(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """So smooth that a tiny cubemap holds it, unless there are seams."""
    return 0.5 + 0.5 * np.stack([x, y, z], axis=-1)


def panorama(light: np.ndarray) -> Environment:
    """The picture's columns are longitudes, and its rows are latitudes."""
    planes = np.pad(light, [(0, 0), (1, 1), (0, 0)], mode="wrap").transpose(2, 0, 1)

    def environment(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        row = np.arccos(y.clip(-1, 1)) / np.pi * light.shape[0] - 0.5
        column = (np.arctan2(x, z) / (2 * np.pi) + 0.5) * light.shape[1] + 0.5
        bands = [ndimage.map_coordinates(p, [row, column], order=1, mode="nearest") for p in planes]
        return np.stack(bands, axis=-1)

    return environment


def cubemap(environment: Environment, side: int) -> nt.Texture:
    t, s = (2 * np.mgrid[:side, :side] + 1) / side - 1
    one, length = np.ones_like(s), np.sqrt(s * s + t * t + 1)
    faces = [(one, -t, -s), (-one, -t, s), (s, one, t), (s, -one, -t), (s, -t, one), (-s, -t, -one)]
    light = np.stack([environment(*(face / length)).astype(np.float16) for face in faces])
    return nt.Texture(light, channel_axis=-1, cubemap=True, filter="linear", seamless=True)


def photograph(
    environment: Environment, side: int, height: int
) -> tuple[np.ndarray, float, np.ndarray]:
    """The picture, the time taken, and each pixel's difference from the environment's formula."""
    sky, width = cubemap(environment, side), height * 8 // 5
    out = nt.Surface(nt.CudaArray((height, width), np.float16, channels=3))
    seconds = timed(lambda: reflect(sky, height, width, out=out))
    light = out.array.copy_to_host()

    rows, columns = np.mgrid[:height, :width] + 0.5
    rays = np.dstack([columns - width / 2, height / 2 - rows, np.full(rows.shape, height)])
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    miss = np.linalg.norm(np.cross(rays, BALL), axis=-1)
    hit = rays[miss < 1]
    normals = hit * (hit @ BALL - np.sqrt(1 - miss[miss < 1] ** 2))[:, None] - BALL
    rays[miss < 1] -= 2 * np.vecdot(hit, normals)[:, None] * normals
    errors = np.abs(light - environment(*rays.transpose(2, 0, 1)))
    return light, seconds, errors[abs(miss - 1) > 0.001]  # On the rim, rounding decides.


def run(picture: np.ndarray | None = None) -> Result:
    side, height = by_device(gpu=(1024, 1000), cpu=(768, 640), simulator=(512, 160))
    environment, limit = lake, 0.3 / side
    if picture is not None:  # Its finest detail is about that of the faces, which soften it.
        environment, limit = panorama(pictures.to_rgb(pictures.shrunk(picture, 3 * side))), 0.05
    light, seconds, errors = photograph(environment, side, height)
    *_, seams = photograph(compass, 16, 40)
    checks = [
        Check("mean difference from the formula", errors.mean(), limit),
        Check("largest difference with faces of 16², seams included", seams.max(), 0.006),
    ]
    work = f"{light.shape[1]} × {height} rays into six faces of {side}²"
    return Result([pictures.to_image(light)], work, seconds, checks)


if __name__ == "__main__":
    parser = cli.parser(__doc__, "mirror_ball.png")
    parser.add_argument("picture", nargs="?", help=cli.PICTURE_HELP)
    cli.main(run, parser)
