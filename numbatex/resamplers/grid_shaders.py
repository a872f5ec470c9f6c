"""The shaders that sample an image at a grid. They run over the grid's (n, z, y, x)."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numbatex.rules.operations import operation_of
from numbatex.sampling import grids
from numbatex.sampling.grids import Sampling
from numbatex.shaders.own import OwnShader

prefetch_grid = operation_of(grids.prefetch_grid)
prefetch_upstream = operation_of(grids.prefetch_upstream)


def grid_shader(
    function: Callable[..., Any], plan: Sampling, reads: int = 4, **tuning: Any
) -> OwnShader:
    reads = 32 if plan.mode == "bicubic" else reads
    return OwnShader(function, reads, plan.work == np.float64, **tuning)


def _ahead_of_sample(at: Any, image: Any, grid: Any, aligned: Any) -> None:
    prefetch_grid(grid, at)


def _ahead_of_slopes(at: Any, image: Any, grid: Any, gradient: Any, aligned: Any) -> None:
    prefetch_grid(grid, at)
    prefetch_upstream(gradient, at)


@cache
def forward(plan: Sampling, has_one_channel: bool) -> OwnShader:
    locate, sample = operation_of(grids.locate, plan), operation_of(grids.sample, plan)

    def one_channel(at: Any, image: Any, grid: Any, aligned: Any) -> Any:
        return sample(image, (at[0], 0), locate(at, image, grid, aligned), aligned)

    def every_channel(at: Any, image: Any, grid: Any, aligned: Any, out: Any) -> None:
        (n, z, y, x), place, channels = at, locate(at, image, grid, aligned), image.shape[1]
        # A load cannot pass a store, so four channels are read before any is written.
        for c in range(0, channels - 3, 4):
            first = sample(image, (n, c), place, aligned)
            second = sample(image, (n, c + 1), place, aligned)
            third = sample(image, (n, c + 2), place, aligned)
            fourth = sample(image, (n, c + 3), place, aligned)
            out[n, c, z, y, x], out[n, c + 1, z, y, x] = first, second
            out[n, c + 2, z, y, x], out[n, c + 3, z, y, x] = third, fourth
        for c in range(channels & -4, channels):
            out[n, c, z, y, x] = sample(image, (n, c), place, aligned)

    def channel_by_channel(at: Any, image: Any, grid: Any, aligned: Any, out: Any) -> None:
        (n, z, y, x), place = at, locate(at, image, grid, aligned)
        for c in range(image.shape[1]):
            out[n, c, z, y, x] = sample(image, (n, c), place, aligned)

    if has_one_channel:
        return grid_shader(one_channel, plan, prefetch=_ahead_of_sample)
    return grid_shader(channel_by_channel if plan.mode == "bicubic" else every_channel, plan)


@cache
def grid_gradient(plan: Sampling, has_one_channel: bool) -> OwnShader:
    locate, no_slopes, add_slopes, finish = (
        operation_of(rule, plan)
        for rule in (grids.locate, grids.no_slopes, grids.add_slopes, grids.grid_gradient)
    )
    upstream = operation_of(grids.upstream)

    def slopes(at: Any, image: Any, grid: Any, gradient: Any, aligned: Any) -> Any:
        place, totals = locate(at, image, grid, aligned), no_slopes()
        for c in range(1 if has_one_channel else image.shape[1]):
            totals = add_slopes(
                totals, upstream(gradient, at, c), image, (at[0], c), place, aligned
            )
        return finish(totals, place)

    if has_one_channel:
        return grid_shader(slopes, plan, 8, prefetch=_ahead_of_slopes)
    return grid_shader(slopes, plan, 64)
