"""The shaders that scatter a gradient at a grid into an image. Most run over the grid."""

import math
from functools import cache
from typing import Any

from numba import cuda

from numbatex.resamplers.grid_shaders import grid_shader, prefetch_grid, prefetch_upstream
from numbatex.rules.operations import operation_of
from numbatex.sampling import grids
from numbatex.sampling.grids import Sampling
from numbatex.scatter import tiles
from numbatex.scatter.deposits import IN_INTEGERS, Deposit, cell_of, exponent_of, shift_at
from numbatex.shaders.own import OwnShader


def _ahead_of_exponents(
    at: Any, image: Any, grid: Any, gradient: Any, cells: Any, aligned: Any
) -> None:
    prefetch_grid(grid, at)
    prefetch_upstream(gradient, at)


@cache
def by_taps(plan: Sampling) -> OwnShader:
    """It sums in integers."""
    locate, footprint = operation_of(grids.locate, plan), operation_of(grids.footprint, plan)
    upstream, add = operation_of(grids.upstream), IN_INTEGERS.add

    def scatter(at: Any, image: Any, grid: Any, gradient: Any, arrays: Any, aligned: Any) -> None:
        (xs, across), (ys, down), (zs, deep) = footprint(
            image, locate(at, image, grid, aligned), aligned
        )
        for c in range(image.shape[1]):
            value, plane = upstream(gradient, at, c), at[0] * image.shape[1] + c
            for k in range(len(zs)):
                for j in range(len(ys)):
                    for i in range(len(xs)):
                        weight = deep[k] * down[j] * across[i]
                        if value != 0 and weight != 0:
                            add(arrays, (plane, zs[k], ys[j], xs[i]), value * weight)

    return grid_shader(scatter, plan)


@cache
def by_tiles(plan: Sampling, deposit: Deposit, tiling: tiles.Tiling) -> OwnShader:
    resident = 4 if tiling.has_one_channel or plan.axes == 2 else 2
    scatter, ahead = tiles.by_tiles(plan, deposit, tiling)
    return OwnShader(scatter, 1, resident_blocks=resident, prefetch=ahead)


@cache
def exponents(plan: Sampling, has_one_channel: bool, on_gpu: bool) -> OwnShader:
    """The first deterministic pass finds the largest upstream gradient that starts in each cell."""
    locate, first_tap = operation_of(grids.locate, plan), operation_of(grids.first_tap, plan)
    upstream = operation_of(grids.upstream)

    def note(at: Any, image: Any, grid: Any, gradient: Any, cells: Any, aligned: Any) -> None:
        bound = abs(upstream(gradient, at, 0))
        (z, y, x), is_inside = first_tap(image, locate(at, image, grid, aligned), aligned)
        for c in range(1 if has_one_channel else image.shape[1]):
            bound = abs(upstream(gradient, at, c)) if c else bound
            if is_inside and 0 < bound < math.inf:
                cell, exponent = cell_of((at[0] * image.shape[1] + c, z, y, x)), exponent_of(bound)
                # A multiprocessor's own cache would not show what atomics have done.
                if (cuda.ldcg(cells, cell) if on_gpu else cells[cell]) < exponent:
                    cuda.atomic.max(cells, cell, exponent)

    return grid_shader(note, plan, prefetch=_ahead_of_exponents)


def _widen_exponents(at: Any, cells: Any) -> Any:
    """A sample's taps go on into the cells that follow the one in which they start."""
    (plane, z, y, x), largest = at, 0
    for k in range(8):
        before = plane, max(z - (k >> 2), 0), max(y - (k >> 1 & 1), 0), max(x - (k & 1), 0)
        largest = max(largest, cells[before])
    return largest


widen_exponents = OwnShader(_widen_exponents, 64)


@cache
def from_integers(plan: Sampling) -> OwnShader:
    """It runs over the texels."""

    def total(at: Any, exponents: Any, sums: Any, totals: Any, digits: Any) -> Any:
        value = totals[at] + math.ldexp(float(sums[at]), -shift_at(exponents, at, digits))
        return value if value == value else math.nan  # A NaN's bits would depend on the order.

    return grid_shader(total, plan._replace(mode=""))
