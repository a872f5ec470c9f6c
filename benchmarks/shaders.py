"""The rotations, written as a user would write them. The library does all of their tuning."""

import functools
from collections.abc import Callable
from typing import Any

import numbatex as nt


@functools.cache
def rotate_picture(sample: Callable[..., Any]) -> Any:
    @nt.shader
    def rotate(at, tex, cos, sin):
        y, x = at
        dx, dy = x + 0.5 - tex.shape[1] / 2, y + 0.5 - tex.shape[0] / 2
        return sample(
            tex, tex.shape[1] / 2 + dx * cos - dy * sin, tex.shape[0] / 2 + dx * sin + dy * cos
        )

    return rotate


def transformed(at, m):
    """`m` takes an output's (x, y, z, 1) to coordinates in the volume."""
    z, y, x = at
    return (
        m[0] * x + m[1] * y + m[2] * z + m[3],
        m[4] * x + m[5] * y + m[6] * z + m[7],
        m[8] * x + m[9] * y + m[10] * z + m[11],
    )


@functools.cache
def rotate_volume(sample: Callable[..., Any]) -> Any:
    @nt.shader
    def rotate(at, tex, m):
        u, v, w = transformed(at, m)
        return sample(tex, u, v, w)

    return rotate


@functools.cache
def rotate_array(sample: Callable[..., Any]) -> Any:
    @nt.shader
    def rotate(at, array, m):
        u, v, w = transformed(at, m)
        return sample(array, u, v, w, address="border")

    return rotate
