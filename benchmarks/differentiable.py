"""Shaders to differentiate, each with a gradient derived by hand and the same work in PyTorch."""

import math

import numpy as np

import numbatex as nt


def displaced(at, field):
    return np.array(at[::-1]) + 0.5 + field[(slice(None), *at)]


def posed(at, pose):
    return pose[:, :3] @ (np.array(at[::-1]) + 0.5) + pose[:, 3]


@nt.shader
def warp_error(at, moving, fixed, field):
    return (nt.interp.linear(moving, displaced(at, field), address="border") - fixed[at]) ** 2


@nt.shader
def warp_error_by_hand(at, moving, fixed, field, gradient):
    value, dx, dy, dz = nt.interp.linear_and_gradient(
        moving, displaced(at, field), address="border"
    )
    error = value - fixed[at]
    gradient[(slice(None), *at)] = 2 * error * np.array([dx, dy, dz])
    return error**2


@nt.shader
def pose_error(at, moving, fixed, pose):
    return (nt.interp.linear(moving, posed(at, pose), address="border") - fixed[at]) ** 2


@nt.shader
def pose_error_by_hand(at, moving, fixed, pose, gradient):
    value, dx, dy, dz = nt.interp.linear_and_gradient(moving, posed(at, pose), address="border")
    error, (z, y, x) = value - fixed[at], at
    gradient[:, :] += np.outer(
        2 * error * np.array([dx, dy, dz]), np.array([x + 0.5, y + 0.5, z + 0.5, 1])
    )
    return error**2


def along(at, starts, ends, i, steps):
    return starts[at] + (ends[at] - starts[at]) * ((i + 0.5) / steps)


@nt.shader
def march(at, volume, starts, ends, steps):
    colour, light, dt = 0.0, 1.0, 2 / steps
    for i in range(steps):
        density = nt.interp.linear(volume, along(at, starts, ends, i, steps), address="border")
        through = math.exp(-density * dt)
        colour += light * (1 - through) * density
        light *= through
    return colour


def by_density(density, light, behind, dt):
    """The colour's slope, and then what is left of the light and of the colour after this step."""
    through = math.exp(-density * dt)
    behind -= light * (1 - through) * density
    return light * (1 - through + density * dt * through) - dt * behind, light * through, behind


@nt.shader
def march_by_hand(at, volume, starts, ends, steps, image, cotangent, gradient):
    light, behind = 1.0, image[at]
    for i in range(steps):
        point = along(at, starts, ends, i, steps)
        density = nt.interp.linear(volume, point, address="border")
        slope, light, behind = by_density(density, light, behind, 2 / steps)
        nt.interp.linear_adjoint(gradient, slope * cotangent[at], point, address="border")


@nt.shader
def rays_by_hand(at, volume, starts, ends, steps, image, cotangent):
    light, behind, total = 1.0, image[at], np.zeros(3)
    for i in range(steps):
        point = along(at, starts, ends, i, steps)
        density, dx, dy, dz = nt.interp.linear_and_gradient(volume, point, address="border")
        slope, light, behind = by_density(density, light, behind, 2 / steps)
        total = total + np.array([dx, dy, dz]) * (slope * (i + 0.5) / steps)
    return total * cotangent[at]


class InPyTorch:
    """The same work, for cubes of one side."""

    def __init__(self, torch, side, device):
        self.torch, self.side = torch, side
        self.centres = torch.arange(side, device=device) + 0.5

    def sampled(self, volume, points):
        grid = points[None] * (2 / self.side) - 1
        return self.torch.nn.functional.grid_sample(volume[None, None], grid, align_corners=False)[
            0, 0
        ]

    def lattice(self):
        return self.torch.stack(self.torch.meshgrid([self.centres] * 3, indexing="ij")[::-1], -1)

    def warp_error(self, moving, fixed, field):
        points = self.lattice() + field.permute(1, 2, 3, 0)
        return (self.sampled(moving, points) - fixed).square().sum()

    def pose_error(self, moving, fixed, pose):
        # The compiler fuses these products into the sampling, as it would not a matmul.
        points = (self.lattice()[..., None, :] * pose[:, :3]).sum(-1) + pose[:, 3]
        return (self.sampled(moving, points) - fixed).square().sum()

    def march(self, volume, starts, ends, steps):
        shares = (self.torch.arange(steps, device=volume.device) + 0.5) / steps
        density = self.sampled(volume, starts + (ends - starts) * shares[:, None, None, None])
        depth = density * (2 / steps)
        return ((depth - depth.cumsum(0)).exp() * (1 - (-depth).exp()) * density).sum(0)
