"""The shaders that sample one channel at a dense grid. They run over the grid's (n, z, y, x)."""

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
def forward(plan: Sampling) -> OwnShader:
    locate, sample = operation_of(grids.locate, plan), operation_of(grids.sample, plan)

    def one_channel(at: Any, image: Any, grid: Any, aligned: Any) -> Any:
        return sample(image, (at[0], 0), locate(at, image, grid, aligned), aligned)

    return grid_shader(one_channel, plan, prefetch=_ahead_of_sample)


@cache
def grid_gradient(plan: Sampling) -> OwnShader:
    locate, no_slopes, add_slopes, finish = (
        operation_of(rule, plan)
        for rule in (grids.locate, grids.no_slopes, grids.add_slopes, grids.grid_gradient)
    )
    upstream = operation_of(grids.upstream)

    def slopes(at: Any, image: Any, grid: Any, gradient: Any, aligned: Any) -> Any:
        place, factor = locate(at, image, grid, aligned), upstream(gradient, at, 0)
        return finish(add_slopes(no_slopes(), factor, image, (at[0], 0), place, aligned), place)

    return grid_shader(slopes, plan, 8, prefetch=_ahead_of_slopes)
