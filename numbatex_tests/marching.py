"""A ray march that every framework is tested with."""

import math

import numpy as np

import numbatex as nt


@nt.shader
def render(at, volume, sources, targets, steps):
    start, ray = sources[at], targets[at] - sources[at]
    colour, light, dt = 0.0, 1.0, np.linalg.norm(ray) / steps
    for i in range(steps):
        density = nt.interp.linear(volume, start + ray * (i + 0.5) / steps, address="border")
        through = math.exp(-density * dt)
        colour += light * (1 - through) * density
        light *= through
        if light < 1e-3:
            break
    return colour
