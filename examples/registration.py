"""Deformable registration in PyTorch.

A known smooth field deforms an image. Gradient descent through numbatex.torch.grid_sample then
recovers that field from the two images alone. It is 3D on a GPU, and 2D on the CPU.
"""

import time
from typing import Any

import numpy as np
from scipy import ndimage

from examples.support import cli, pictures
from examples.support.launch import by_device
from examples.support.result import Check, Result, UnavailableError

try:
    import torch
    from torch.nn import functional

    from numbatex.torch import grid_sample
except ModuleNotFoundError:
    torch = None

#: The field is interpolated between this many control points along each axis.
CONTROLS = 12


def register(moving: Any, fixed: Any, controls: Any, steps: int, rate: float) -> Any:
    """Improve the control points in place. Returns the field in grid units, with x first."""
    shape, axes = fixed.shape[2:], fixed.ndim - 2
    unmoved = torch.eye(axes, axes + 1, device=fixed.device)[None]
    identity = functional.affine_grid(unmoved, fixed.shape, align_corners=True)
    optimiser, mode = torch.optim.Adam([controls], rate), "bicubic" if axes == 2 else "trilinear"
    for _ in range(steps):
        field = functional.interpolate(controls, shape, mode=mode, align_corners=True).movedim(
            1, -1
        )
        warped = grid_sample(moving, identity + field, padding_mode="border", align_corners=True)
        optimiser.zero_grad()
        functional.mse_loss(warped, fixed, reduction="sum").backward()
        optimiser.step()
    return field.detach()


def draw_tissue(shape: tuple[int, ...]) -> np.ndarray:
    """Folds at two scales, so that every part has edges to match."""
    noise, side = np.random.default_rng(0).standard_normal(shape), shape[0]
    coarse, fine = (ndimage.gaussian_filter(noise, side / n, mode="wrap") for n in (28, 70))
    return 0.5 + 0.33 * np.tanh(3 * coarse / coarse.std()) + 0.17 * np.tanh(fine / fine.std())


def known_field(shape: tuple[int, ...]) -> np.ndarray:
    """For each axis, a wave along the next one, of up to 2.5% of the side. It is 0 on the faces."""
    places = np.indices(shape) / (shape[0] - 1)
    window = np.sin(np.pi * places).prod(axis=0)
    return 0.025 * shape[0] * window * np.sin(7 * np.roll(places, 1, axis=0) + 1)


def run(shape: tuple[int, ...] | None = None) -> Result:
    if torch is None:
        raise UnavailableError('this example needs PyTorch: pip install -e ".[torch]"')
    device = by_device("cuda" if torch.cuda.is_available() else "cpu", "cpu", "cpu")
    shape = shape or ((128,) * 3 if device == "cuda" else (512, 512))
    moving, truth = draw_tissue(shape), known_field(shape)
    fixed = ndimage.map_coordinates(moving, np.indices(shape) + truth, order=3, mode="nearest")

    controls = torch.zeros(1, len(shape), *[CONTROLS] * len(shape), device=device)
    stages = []
    for blur, steps, rate in (0.015, 50, 0.002), (0, 60, 0.0005):  # Blurred images match from afar.
        pair = (ndimage.gaussian_filter(image, blur * shape[0]) for image in (moving, fixed))
        tensors = [
            torch.tensor(image, dtype=torch.float32, device=device)[None, None] for image in pair
        ]
        stages.append((tensors, steps, rate))
    register(*stages[0][0], controls.clone().requires_grad_(), 1, 0)  # This compiles.
    start = time.perf_counter()
    for tensors, steps, rate in stages:
        field = register(*tensors, controls.requires_grad_(), steps, rate)
    found = np.moveaxis(field[0].cpu().numpy(), -1, 0)[::-1] * (shape[0] - 1) / 2
    seconds = time.perf_counter() - start

    error, size = (np.linalg.norm(each, axis=0).mean() for each in (found - truth, truth))
    checks = [Check("mean error in the field, as a share of its mean size", error / size, 0.1)]
    warped = ndimage.map_coordinates(moving, np.indices(shape) + found, order=1, mode="nearest")
    middle = tuple(n // 2 for n in shape[:-2])
    images = {
        "fixed": pictures.false_colour(fixed[middle], "bone"),
        "difference before": pictures.false_colour(0.5 + (moving - fixed)[middle], "RdBu"),
        "difference after": pictures.false_colour(0.5 + (warped - fixed)[middle], "RdBu"),
    }
    work = f"{sum(s for _, s, _ in stages)} steps on {' × '.join(map(str, shape))}"
    return Result([pictures.panels(images, 512)], work, seconds, checks)


if __name__ == "__main__":
    cli.main(run, cli.parser(__doc__, "registration.png"))
