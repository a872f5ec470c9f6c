"""CT: a pose, and then a volume, from X-ray views.

A head that is known from an earlier scan has moved. The projector's gradient finds its new pose
from four cone-beam views. All the views then give the volume: directly by Feldkamp, Davis and
Kress (FDK), and then by iteration, with nt.vjp as the matched backprojector.

Your own volume takes the head's place, and its views are simulated.
"""

import math
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import fft, optimize
from scipy.spatial.transform import Rotation

import numbatex as nt
from examples.support import cli, inputs, phantom, pictures
from examples.support.launch import DEVICE, ON_CPU, refuse_simulator
from examples.support.result import Check, Result

#: The volume lies within ±1. The detector is scaled to pass through the axis, and reaches ±REACH.
SOURCE, REACH = 6.0, 1.125
SWEEPS = 4
#: A pose is a turn, as its axis times the tangent of half its angle, and then a shift.
TRUE_POSE = np.float32([[0.04, -0.03, 0.06], [0.05, -0.04, 0.03]])


def turned(p, turn):
    return p + 2 * np.cross(turn, p + np.cross(turn, p)) / (1 + turn @ turn)


def line_integral(at, volume, pose, angles):
    side, cos, sin = volume.shape[0], math.cos(angles[at[0]]), math.sin(angles[at[0]])
    v, u = REACH * (2 * (np.array(at[1:]) + 0.5) / side - 1)
    pixel = np.array([-u * sin, u * cos, v])
    ray = pixel - SOURCE * np.array([cos, sin, 0])
    step = turned(ray, pose[0]) * REACH / np.linalg.norm(ray)  # These two are in voxels.
    middle = (turned(pixel, pose[0]) + pose[1] + 1) * side / 2
    total = 0.0
    for i in range(side):
        total += nt.interp.linear(volume, middle + (i + 0.5 - side / 2) * step, address="border")
    return total * 2 * REACH / side


@nt.shader(cache=True)
def mismatch(at, volume, pose, angles, views):
    return (line_integral(at, volume, pose, angles) - views[at]) ** 2


project = nt.shader(line_integral, cache=True)
backproject = nt.vjp(project, wrt="volume")
mismatch_and_slope = nt.value_and_grad(mismatch, wrt="pose")


@nt.shader(cache=True)
def gather(at, filtered, pose, directions):
    """FDK's backprojection, in which the hardware's filter interpolates on the detector."""
    side, total = filtered.shape[-1], 0.0
    x, y, z = turned(2 * (np.array(at[::-1]) + 0.5) / side - 1 - pose[1], -pose[0])
    for view, (cos, sin) in enumerate(directions):
        zoom = SOURCE / (SOURCE - x * cos - y * sin)
        p = (np.array([y * cos - x * sin, z]) * zoom / REACH + 1) * side / 2
        total += zoom**2 * nt.tex2DLayered(filtered, p, view)
    return total


def find_pose(volume: np.ndarray, angles: np.ndarray, views: np.ndarray) -> np.ndarray:
    texture = nt.Texture(volume, sliced=True, address="border")  # It is uploaded only once.

    def loss(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        given = texture, np.float32(numbers).reshape(2, 3), angles, views
        value, slope = map(np.asarray, mismatch_and_slope(*given, shape=views.shape, device=DEVICE))
        return float(value), slope.ravel()

    found = optimize.minimize(loss, np.zeros(6), jac=True, method="L-BFGS-B", tol=1e-6)
    return np.float32(found.x).reshape(2, 3)


def by_fdk(pose: np.ndarray, angles: np.ndarray, views: np.ndarray) -> np.ndarray:
    count, side, _ = views.shape
    v, u = np.ix_(*[REACH * phantom.centres(side)] * 2)
    lag = fft.fftfreq(2 * side, 1 / (2 * side))
    ramp = fft.rfft(1 / (1 - 4 * lag**2)).real * side / (np.pi * REACH * count)
    weighted = views * SOURCE / np.sqrt(SOURCE**2 + u * u + v * v)
    rows = fft.irfft(fft.rfft(weighted, 2 * side) * ramp)[..., :side]
    filtered = nt.Texture(np.float32(rows), layered=True, filter="linear", address="border")
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    volume = np.asarray(gather(filtered, pose, directions, shape=(side,) * 3, device=DEVICE))
    z, y, x = np.ix_(*[phantom.centres(side)] * 3)
    return volume * (x * x + y * y + z * z < 1)  # Only this ball is in every view.


def views_of(volume: np.ndarray, pose: np.ndarray, angles: np.ndarray) -> np.ndarray:
    shape = len(angles), *volume.shape[1:]
    return np.asarray(project(volume, pose, angles, shape=shape, device=DEVICE))


def refined(
    volume: np.ndarray, pose: np.ndarray, angles: np.ndarray, views: np.ndarray
) -> np.ndarray:
    """Least squares with no negative density, by steps that each take an eighth of the views."""

    def slope(volume: np.ndarray, angles: np.ndarray, views: np.ndarray | float) -> np.ndarray:
        residual = views_of(volume, pose, angles) - views
        blank = nt.Output(volume.shape)  # The projector is linear, so only the shape matters.
        return np.asarray(backproject(blank, pose, angles, cotangent=residual, device=DEVICE))

    steepest = slope(np.ones_like(volume), angles[::8], 0).max()
    for first in [0, 4, 2, 6, 1, 5, 3, 7] * SWEEPS:
        step = slope(volume, angles[first::8], views[first::8]) / steepest
        volume = np.maximum(volume - 1.5 * step, 0)
    return volume


def rotation(pose: np.ndarray) -> Rotation:
    return Rotation.from_quat([*pose[0], 1])


def exact_views(angles: np.ndarray, side: int) -> np.ndarray:
    """The moved head's views, from its formula."""
    v, u = np.meshgrid(*[REACH * phantom.centres(side)] * 2, indexing="ij")

    def view(angle: float) -> np.ndarray:
        axes = (rotation(TRUE_POSE) * Rotation.from_euler("z", angle)).as_matrix()
        rays = np.array([np.full_like(u, -SOURCE), u, v]) / np.sqrt(SOURCE**2 + u * u + v * v)
        source = SOURCE * axes[:, 0] + TRUE_POSE[1]
        return phantom.line_integrals(source, np.einsum("ij,jvu->ivu", axes, rays))

    with ThreadPoolExecutor(4) as pool:
        return np.float32(list(pool.map(view, angles)))


def run(volume: np.ndarray | None = None, side: int = 64 if ON_CPU else 256) -> Result:
    refuse_simulator()
    count = side // 2
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False, dtype=np.float32)
    if volume is None:
        volume, views = phantom.densities(side), exact_views(angles, side)
    else:
        volume = inputs.within_ball(volume, side)
        views = views_of(volume, TRUE_POSE, angles)

    start, few = time.perf_counter(), np.arange(4) * count // 8
    pose = find_pose(volume, angles[few], views[few])
    direct = by_fdk(pose, angles, views)
    solved = refined(direct, pose, angles, views)
    seconds = time.perf_counter() - start

    degrees = np.degrees((rotation(pose) * rotation(TRUE_POSE).inv()).magnitude())
    voxels = np.linalg.norm(pose[1] - TRUE_POSE[1]) * side / 2
    seen = views_of(volume, pose, angles[few])
    back = np.asarray(backproject(volume, pose, angles[few], cotangent=views[few], device=DEVICE))
    ratio = (back * volume).sum(dtype=float) / (seen * views[few]).sum(dtype=float)
    checks = [
        Check("the pose's error, in degrees", degrees, 0.2 + 32 / side),
        Check("the pose's error, in voxels", voxels, 0.25),
        Check("the backprojector's relative error as a transpose", abs(ratio - 1), 1e-4),
        Check("FDK, mean error in density", abs(direct - volume).mean(), 0.02 + 2 / side),
        Check("iterated, mean error in density", abs(solved - volume).mean(), 0.01 + 1 / side),
    ]
    images = {"a view": pictures.false_colour(views[0] / (views.max() or 1), "bone")}
    for name, each in (("before", views_of(volume, 0 * pose, angles[:1])), ("after", seen)):
        images[f"mismatch {name}"] = pictures.false_colour(0.5 + each[0] - views[0], "RdBu")
    for name, each in (("FDK", direct), ("iterated", solved)):
        images[name] = pictures.false_colour(each[side // 2], "bone")
    work = f"a pose and {side}³ voxels from {count} views, with any compiling"
    return Result([pictures.panels(images)], work, seconds, checks)


if __name__ == "__main__":
    parser = cli.parser(__doc__, "ct.png")
    parser.add_argument("volume", nargs="?", help=cli.VOLUME_HELP)
    parser.add_argument("--side", type=cli.between(24, 512, int), help="voxels across")
    cli.main(run, parser)
