"""The losses of four kinds of training, each with a shader and with PyTorch's functions alone.

Each function gives the parameters, our loss and PyTorch's. What does not change between steps is
made beforehand, and PyTorch's form keeps its positions in the units that `grid_sample` takes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import numbatex as nt
from benchmarks.workloads import optional, random_rotations

torch = optional("torch", "PyTorch")
functional = torch.nn.functional
Loss = Callable[[], Any]
SQUARINGS = 7


class Training(NamedTuple):
    parameters: list[Any]
    ours: Loss
    theirs: Loss


def smooth_noise(channels: int, shape: tuple[int, ...], device: str) -> Any:
    coarse = torch.randn(1, channels, 12, 12, 12, device=device)
    return functional.interpolate(coarse, shape, mode="trilinear")[0]


def normalized_lattice(shape: tuple[int, ...], device: str) -> tuple[Any, Any]:
    """Each voxel's position, and the size of one. Their first axis has x, y and z."""
    centres = [(2 * torch.arange(n, device=device) + 1) / n - 1 for n in shape]
    voxel = 2 / torch.tensor(shape[::-1], device=device)
    return torch.stack(torch.meshgrid(centres, indexing="ij")[::-1]), voxel.view(3, 1, 1, 1)


def sampled(channels: Any, grid: Any, padding: str) -> Any:
    return functional.grid_sample(channels[None], grid[None], "bilinear", padding, False)[0]


@nt.shader
def warp_error(at, moving, fixed, field):
    z, y, x = at
    position = np.array([x, y, z]) + 0.5 + field[:, z, y, x]
    return (nt.interp.linear(moving, position, address="border") - fixed[at]) ** 2


def warping(shape: tuple[int, ...], device: str) -> Training:
    moving, fixed = smooth_noise(2, shape, device)
    field = (2 * smooth_noise(3, shape, device)).requires_grad_()
    lattice, voxel = normalized_lattice(shape, device)

    def theirs() -> Any:
        grid = torch.addcmul(lattice, field, voxel).movedim(0, -1)
        return functional.mse_loss(sampled(moving[None], grid, "zeros")[0], fixed)

    return Training(
        [field], lambda: warp_error(moving, fixed, field, shape=shape, reduce="mean"), theirs
    )


@nt.shader
def composed(at, field):
    position = np.array(at[::-1]) + 0.5 + field[at]
    return field[at] + nt.interp.linear(field, position, channel_axis=-1)


def squaring(shape: tuple[int, ...], device: str) -> Training:
    velocity = (2 * smooth_noise(3, shape, device)).requires_grad_()
    lattice, voxel = normalized_lattice(shape, device)

    def ours() -> Any:
        field = velocity.movedim(0, -1) / 2**SQUARINGS
        for _ in range(SQUARINGS):
            field = composed(field, shape=shape)
        return field.square().mean()

    def theirs() -> Any:
        field = velocity * (voxel / 2**SQUARINGS)
        for _ in range(SQUARINGS):
            field = field + sampled(field, (lattice + field).movedim(0, -1), "border")
        return (field / voxel).square().mean()

    return Training([velocity], ours, theirs)


@nt.shader
def x_ray(at, volume, poses, pitch, steps):
    view, row, column = at
    u, v = (column + 0.5) * pitch - 0.5, (row + 0.5) * pitch - 0.5
    start = poses[view] @ np.array([0.75 * u, 0.75 * v, -0.5, 1])
    ray = poses[view] @ np.array([0.5 * u, 0.5 * v, 1, 0])
    total = 0.0
    for i in range(steps):
        total += nt.interp.linear(volume, start + ray * ((i + 0.5) / steps), address="border")
    return total * np.linalg.norm(ray) / steps


def x_rays(side: int, steps: int, learns_volume: bool, device: str) -> Training:
    """Four cones of rays, each as wide as the volume at its centre."""
    volume = smooth_noise(1, (side,) * 3, device)[0].abs().requires_grad_(learns_volume)
    matrices = [np.column_stack([side * turn, [side / 2] * 3]) for turn in random_rotations(4)]
    poses = torch.tensor(np.float32(matrices), device=device, requires_grad=True)
    photos = torch.rand(4, side, side, device=device)
    across = (torch.arange(side, device=device) + 0.5) / side - 0.5
    u, v = torch.meshgrid(across, across, indexing="xy")
    one, shares = torch.ones_like(u), (torch.arange(steps, device=device) + 0.5) / steps
    starts = torch.stack([0.75 * u, 0.75 * v, -0.5 * one, one], -1)
    rays = torch.stack([0.5 * u, 0.5 * v, one, 0 * one], -1)

    def ours() -> Any:
        images = x_ray(volume, poses, 1 / side, steps, shape=photos.shape)
        return functional.mse_loss(images, photos)

    def theirs() -> Any:
        start, ray = (torch.einsum("nij,hwj->nhwi", poses, x).contiguous() for x in (starts, rays))
        start, change = start[:, None] * (2 / side) - 1, ray[:, None] * (2 / side)
        grid = torch.addcmul(start, change, shares.view(-1, 1, 1, 1)).flatten(0, 1)
        means = sampled(volume[None], grid, "zeros").view(4, steps, side, side).mean(1)
        return functional.mse_loss(means * ray.norm(dim=-1), photos)

    return Training([poses, volume] if learns_volume else [poses], ours, theirs)


@nt.shader
def plane_features(at, planes, points):
    x, y, z = points[at] * planes.shape[1]
    return (
        nt.interp.linear(planes[0], x, y, channel_axis=-1)
        + nt.interp.linear(planes[1], x, z, channel_axis=-1)
        + nt.interp.linear(planes[2], y, z, channel_axis=-1)
    )


def gathered_features(planes: Any, points: Any) -> Any:
    """Before PyTorch 2.13, `grid_sample` has no second derivative. No point is at an edge."""
    side, total = planes.shape[1], 0
    positions = points * side - 0.5
    corners, shares = positions.floor().long(), positions.frac()[..., None]
    texels = planes.flatten(0, 2)
    for plane, (x, y) in enumerate([(0, 1), (0, 2), (1, 2)]):
        first = (plane * side + corners[:, y]) * side + corners[:, x]
        a, b, c, d = (texels.index_select(0, first + step) for step in (0, 1, side, side + 1))
        total = total + a.lerp(b, shares[:, x]).lerp(c.lerp(d, shares[:, x]), shares[:, y])
    return total


def tri_planes(channels: int, side: int, count: int, device: str) -> Training:
    planes = (torch.randn(3, side, side, channels, device=device) / side).requires_grad_()
    points = (1 + (side - 2) * torch.rand(count, 3, device=device)) / side
    distances = (points - 0.5).norm(dim=1, keepdim=True) - 0.3
    nn = torch.nn
    network = nn.Sequential(nn.Linear(channels, 64), nn.Softplus(), nn.Linear(64, 1)).to(device)

    def loss(features: Callable[[Any], Any]) -> Any:
        # The compiler takes this form of a second derivative, and not `create_graph=True`.
        found, back = torch.func.vjp(lambda points: network(features(points)), points)
        (normals,) = back(torch.ones_like(found))
        return functional.mse_loss(found, distances) + (normals.norm(dim=1) - 1).square().mean()

    return Training(
        [planes, *network.parameters()],
        lambda: loss(lambda points: plane_features(planes, points, shape=count)),
        lambda: loss(lambda points: gathered_features(planes, points)),
    )
