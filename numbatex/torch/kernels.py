"""The shaders behind ``grid_sample``. Most run over the grid's (n, z, y, x)."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from numbatex.rules.operations import intrinsic_of
from numbatex.sampling import grids
from numbatex.sampling.grids import Sampling
from numbatex.scatter import tiles
from numbatex.scatter.deposits import Deposit, cell_of, exponent_of, shift_at
from numbatex.shaders.own import OwnShader

#: The texels that each thread of a last pass takes, a whole grid's width apart.
TEXELS_PER_THREAD = 32


_prefetch_grid, _prefetch_upstream = map(
    intrinsic_of, (grids.prefetch_grid, grids.prefetch_upstream)
)


def _shader(
    function: Callable[..., Any], plan: Sampling, reads: int = 4, **tuning: Any
) -> OwnShader:
    reads = 32 if plan.mode == "bicubic" else reads
    return OwnShader(function, reads, plan.work == np.float64, **tuning)


def _ahead_of_sample(at: Any, image: Any, grid: Any, aligned: Any) -> None:
    _prefetch_grid(grid, at)


def _ahead_of_slopes(at: Any, image: Any, grid: Any, gradient: Any, aligned: Any) -> None:
    _prefetch_grid(grid, at)
    _prefetch_upstream(gradient, at)


def _ahead_of_exponents(
    at: Any, image: Any, grid: Any, gradient: Any, cells: Any, aligned: Any
) -> None:
    _prefetch_grid(grid, at)
    _prefetch_upstream(gradient, at)


@cache
def forward(plan: Sampling, has_one_channel: bool) -> OwnShader:
    locate, sample = intrinsic_of(grids.locate, plan), intrinsic_of(grids.sample, plan)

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
        return _shader(one_channel, plan, prefetch=_ahead_of_sample)
    return _shader(channel_by_channel if plan.mode == "bicubic" else every_channel, plan)


@cache
def grid_gradient(plan: Sampling, has_one_channel: bool) -> OwnShader:
    locate, no_slopes, add_slopes, finish = (
        intrinsic_of(rule, plan)
        for rule in (grids.locate, grids.no_slopes, grids.add_slopes, grids.grid_gradient)
    )
    upstream = intrinsic_of(grids.upstream)

    def slopes(at: Any, image: Any, grid: Any, gradient: Any, aligned: Any) -> Any:
        place, totals = locate(at, image, grid, aligned), no_slopes()
        for c in range(1 if has_one_channel else image.shape[1]):
            totals = add_slopes(
                totals, upstream(gradient, at, c), image, (at[0], c), place, aligned
            )
        return finish(totals, place)

    if has_one_channel:
        return _shader(slopes, plan, 8, prefetch=_ahead_of_slopes)
    return _shader(slopes, plan, 64)


@cache
def by_taps(plan: Sampling, deposit: Deposit) -> OwnShader:
    locate, footprint = intrinsic_of(grids.locate, plan), intrinsic_of(grids.footprint, plan)
    upstream, (add, settle) = intrinsic_of(grids.upstream), deposit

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
                            index, part = (plane, zs[k], ys[j], xs[i]), value * weight
                            settle(arrays, index, part, add(arrays, index, part), abs(value))

    return _shader(scatter, plan)


@cache
def by_tiles(plan: Sampling, deposit: Deposit, tiling: tiles.Tiling) -> OwnShader:
    resident = 4 if tiling.has_one_channel or plan.axes == 2 else 2
    scatter, ahead = tiles.by_tiles(plan, deposit, tiling)
    return OwnShader(scatter, 1, resident_blocks=resident, prefetch=ahead)


def _past_the_cache(array: Any, index: Any) -> Any:
    """A multiprocessor's own cache would not show what atomics have done since it was filled."""
    return cuda.ldcg(array, index)


def _plainly(array: Any, index: Any) -> Any:
    return array[index]


@cache
def exponents(plan: Sampling, has_one_channel: bool, on_gpu: bool) -> OwnShader:
    """The first deterministic pass finds the largest upstream gradient that starts in each cell."""
    locate, first_tap = intrinsic_of(grids.locate, plan), intrinsic_of(grids.first_tap, plan)
    upstream, read = intrinsic_of(grids.upstream), _past_the_cache if on_gpu else _plainly

    def note(at: Any, image: Any, grid: Any, gradient: Any, cells: Any, aligned: Any) -> None:
        bound = abs(upstream(gradient, at, 0))
        (z, y, x), is_inside = first_tap(image, locate(at, image, grid, aligned), aligned)
        for c in range(1 if has_one_channel else image.shape[1]):
            bound = abs(upstream(gradient, at, c)) if c else bound
            if is_inside and 0 < bound < math.inf:
                cell, exponent = cell_of((at[0] * image.shape[1] + c, z, y, x)), exponent_of(bound)
                if read(cells, cell) < exponent:
                    cuda.atomic.max(cells, cell, exponent)

    return _shader(note, plan, prefetch=_ahead_of_exponents)


def _widen_exponents(at: Any, cells: Any) -> Any:
    """A sample's taps go on into the cells that follow the one in which they start."""
    (plane, z, y, x), largest = at, 0
    for k in range(8):
        before = plane, max(z - (k >> 2), 0), max(y - (k >> 1 & 1), 0), max(x - (k & 1), 0)
        largest = max(largest, cells[before])
    return largest


widen_exponents = OwnShader(_widen_exponents, 64)


def _clear(at: Any, totals: Any, lost: Any, threads: Any) -> None:
    """It runs over ``threads``, and its arrays are flat. One launch costs less than two memsets."""
    for i in range(at[0], len(totals), threads):
        totals[i] = lost[i] = 0


clear = OwnShader(_clear, 1)


def _restore_lost(at: Any, totals: Any, lost: Any, threads: Any) -> None:
    """It takes the arguments of ``clear``. If ``lost[0]`` has no bit set, nothing was lost."""
    if np.float32(lost[0]).view(np.int32):
        for i in range(at[0], len(totals), threads):
            if lost[i] != 0:
                totals[i] += lost[i]


restore_lost = OwnShader(_restore_lost, 1)


@cache
def from_integers(plan: Sampling) -> OwnShader:
    """It runs over the texels."""

    def total(at: Any, exponents: Any, sums: Any, totals: Any, digits: Any) -> Any:
        value = totals[at] + math.ldexp(float(sums[at]), -shift_at(exponents, at, digits))
        return value if value == value else math.nan  # A NaN's bits would depend on the order.

    return _shader(total, plan._replace(mode=""))
