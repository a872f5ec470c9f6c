"""Deformable registration by mutual information.

One shader moves an image through a B-spline field and fills a joint histogram. A second scores
that histogram, and a third the field's roughness. numbatex differentiates all three, and SciPy
minimises their sum. The same code serves pictures and volumes.

Given one image, this makes the other by a known field and a different contrast.
"""

import io
import math
import os
import time
from pathlib import Path

import numpy as np
from scipy import ndimage, optimize

import numbatex as nt
from examples.support import cli, files, pictures
from examples.support.files import UserError
from examples.support.launch import DEVICE, ON_CPU, refuse_simulator
from examples.support.result import Check, Result

#: The histogram's side, and how many of the spline's cells lie along the longest side.
BINS, CELLS = 32, 10
STIFFNESS = 0.5


def displacement(at, controls, spacing):
    """In pixels, with x first. A control point is in cells, so that any size behaves alike."""
    p = (np.array(at[::-1]) + 0.5) / spacing + 1.5
    return spacing * nt.interp.cubic(controls, p, channel_axis=-1)


@nt.shader(cache=True)
def histogram(at, moving, fixed, controls, spacing, joint):
    p = np.array(at[::-1]) + 0.5 + displacement(at, controls, spacing)
    pair = np.array([nt.interp.linear(moving, p), fixed[at]])
    nt.interp.cubic_adjoint(joint, 1 / fixed.size, 2 + pair * (BINS - 4))


@nt.shader(cache=True)
def information(at, joint):
    share, chance = joint[at], joint[at[0]].sum() * joint[:, at[1]].sum()
    return share * math.log((share + 1e-12) / (chance + 1e-12))


@nt.shader(cache=True)
def roughness(at, controls):
    bend = controls[at] - nt.interp.cubic(controls, np.array(at[::-1]) + 0.5, channel_axis=-1)
    return STIFFNESS * (bend @ bend)


field = nt.shader(displacement, cache=True)
back_to_controls = nt.vjp(histogram, wrt="controls")
information_and_slope = nt.value_and_grad(information, wrt="joint")
roughness_and_slope = nt.value_and_grad(roughness, wrt="controls")


def register(moving: np.ndarray, fixed: np.ndarray, start: np.ndarray, steps: int) -> np.ndarray:
    """Better control points than ``start``. The images' values run from 0 to 1."""
    textures = [nt.Texture(np.float32(each), sliced=each.ndim == 3) for each in (moving, fixed)]
    over_pixels = {"shape": fixed.shape, "device": DEVICE}

    def loss(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        controls = np.float32(numbers).reshape(start.shape)
        given = *textures, controls, max(fixed.shape) / CELLS, nt.Output((BINS, BINS))
        joint = histogram(*given, **over_pixels)
        score, by_joint = information_and_slope(joint, shape=joint.shape)
        by_controls = back_to_controls(*given, cotangent=by_joint, **over_pixels)
        rough, by_rough = roughness_and_slope(controls, shape=start.shape[:-1], device="cpu")
        return float(rough - np.asarray(score)), (by_rough - np.asarray(by_controls)).ravel()

    options = {"maxiter": steps}
    found = optimize.minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return np.float32(found.x).reshape(start.shape)


def draw_tissue(shape: tuple[int, ...]) -> np.ndarray:
    """Folds at two scales, so that every part has edges to match."""
    noise, side = np.random.default_rng(0).standard_normal(shape), shape[0]
    coarse, fine = (ndimage.gaussian_filter(noise, side / n, mode="wrap") for n in (28, 70))
    return 0.5 + 0.33 * np.tanh(3 * coarse / coarse.std()) + 0.17 * np.tanh(fine / fine.std())


def known_field(shape: tuple[int, ...]) -> np.ndarray:
    """For each axis, a wave along the next one, of up to 2.5% of the side. It is 0 on the faces."""
    places = np.array(np.meshgrid(*[np.linspace(0, 1, n) for n in shape], indexing="ij"))
    waves = np.sin(np.pi * places).prod(axis=0) * np.sin(7 * np.roll(places, 1, axis=0) + 1)
    return np.array([0.025 * n * wave for n, wave in zip(shape, waves)])


def moved(image: np.ndarray, by: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(image, np.indices(image.shape) + by, order=1, mode="nearest")


def uncertainty(fixed: np.ndarray, other: np.ndarray) -> float:
    """The entropy that is left in ``fixed`` once ``other`` is known, by NumPy's histogram."""
    joint = np.histogram2d(fixed.ravel(), other.ravel(), BINS, [(0, 1)] * 2)[0] / fixed.size + 1e-12
    return -(joint * np.log(joint / joint.sum(axis=0))).sum()


def run(
    moving: np.ndarray | None = None, fixed: np.ndarray | None = None, into: Path | None = None
) -> Result:
    refuse_simulator()
    if into and os.path.lexists(os.path.realpath(into)):
        raise UserError(f"{into} exists already: pass another --into.")
    truth, is_drawn = None, moving is None
    if is_drawn:
        moving = draw_tissue((256, 256) if ON_CPU else (128, 128, 128))
    if fixed is None:
        truth = known_field(moving.shape)
        fixed = np.sin(2.4 * moved(moving, truth)) ** 2  # No correlation would match these two.
    if (shape := fixed.shape) != moving.shape:
        raise UserError(f"the images have shapes {moving.shape} and {shape}: give them one shape.")

    start, spacing = time.perf_counter(), max(shape) / CELLS
    controls = np.zeros([*(math.ceil(n / spacing) + 3 for n in shape), len(shape)], np.float32)
    for blur, steps in (0.1, 20), (0, 30):  # Blurred images match from afar.
        pair = (ndimage.gaussian_filter(image, blur * spacing) for image in (moving, fixed))
        controls = register(*pair, controls, steps)
    found = np.moveaxis(np.asarray(field(controls, spacing, shape=shape, device=DEVICE)), -1, 0)
    seconds, found = time.perf_counter() - start, found[::-1]

    if into:
        np.save(encoded := io.BytesIO(), found)
        files.write(into, encoded.getvalue())

    warped = moved(moving, found)
    change = uncertainty(fixed, warped) - uncertainty(fixed, moving)
    checks = [Check("the change in the fixed image's conditional entropy", change, 0.01)]
    if is_drawn:  # Your image may have blank parts, where no method could find the field.
        error, size = (np.linalg.norm(each, axis=0).mean() for each in (found - truth, truth))
        checks += [Check("mean error in the field, as a share of its mean size", error / size, 0.1)]
    middle = tuple(n // 2 for n in shape[:-2])
    images = {
        "moving": pictures.false_colour(moving[middle], "bone"),
        "fixed": pictures.false_colour(fixed[middle], "bone"),
        "their edges, before": pictures.edges(moving[middle], fixed[middle]),
        "their edges, after": pictures.edges(warped[middle], fixed[middle]),
    }
    work = f"{controls.size} numbers for {' × '.join(map(str, shape))}, with any compiling"
    return Result([pictures.panels(images, 512)], work, seconds, checks)


if __name__ == "__main__":
    parser = cli.parser(__doc__, "registration.png")
    parser.add_argument("moving", nargs="?", help="a picture, or a volume as .npy or a TIFF stack")
    parser.add_argument("fixed", nargs="?", help="another, of the same shape")
    parser.add_argument("--into", type=Path, help="a new .npy file for the field, in pixels")
    cli.main(run, parser)
