"""The tiled scatter, which only a GPU launches, run as Python against sums made with NumPy."""

import itertools

import numpy as np
import pytest

from numbatex.sampling.grids import Sampling
from numbatex.scatter import deposits, shaders, tiles
from numbatex_tests.shaders.threads import launch


def gradients(image, grid, upstream):
    """Of the image and of the grid, for linear sampling with aligned corners and zeros outside."""
    axes, extents = grid.shape[-1], np.array(image.shape[:1:-1])
    where = (grid[0].astype("f8") + 1) / 2 * (extents[:axes] - 1)
    floors, fractions = np.floor(where).astype(int), where % 1
    by_image, by_grid = np.zeros(image.shape[1:]), np.zeros(where.shape)
    for corner in map(np.array, itertools.product((0, 1), repeat=axes)):
        texels, weights = floors + corner, np.where(corner, fractions, 1 - fractions)
        is_inside = ((texels >= 0) & (texels < extents[:axes])).all(-1)
        index = (0,) * (3 - axes) + tuple(texels[is_inside].T[::-1])
        for channel, plane in enumerate(upstream[0]):
            np.add.at(by_image[channel], index, (plane * weights.prod(-1))[is_inside])
            for axis in range(axes):
                slope = np.delete(weights, axis, -1).prod(-1) * (2 * corner[axis] - 1)
                term = (plane * slope)[is_inside] * image[0, channel][index]
                by_grid[..., axis][is_inside] += term * (extents[axis] - 1) / 2
    return by_image, by_grid


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("size", "samples", "channels", "deposit", "by_fours", "spread"),
    [
        ((1, 11, 12), (1, 13, 18), 2, deposits.PLAIN, False, 1.2),
        ((1, 11, 12), (1, 13, 14), 2, deposits.COMPENSATED, True, 1.2),
        ((1, 90, 80), (1, 9, 10), 1, deposits.COMPENSATED, False, 1.2),
        ((5, 6, 8), (3, 7, 9), 1, deposits.COMPENSATED, True, 1.1),
        ((5, 6, 7), (3, 7, 9), 1, deposits.COMPENSATED, False, 0.01),
    ],
    ids=["singly", "by fours", "too far apart", "a volume by fours", "all in one place"],
)
def test_a_block_sums_its_samples(size, samples, channels, deposit, by_fours, spread):
    random, axes = np.random.default_rng(0), 2 if size[0] == 1 else 3
    image = random.normal(size=(1, channels, *size)).astype("f4")
    grid = random.uniform(-spread, spread, (1, *samples, axes)).astype("f4")
    upstream = random.normal(size=(1, channels, *samples)).astype("f4")
    (totals, lost), slopes = np.zeros((2, channels, *size), "f4"), np.zeros_like(grid)
    arrays = (totals,) if deposit is deposits.PLAIN else (totals, lost, lost.view("i4"))
    tiling = tiles.Tiling(channels == 1, channels == 1, by_fours)
    shader = shaders.by_tiles(
        Sampling("bilinear", "zeros", axes, image.dtype, True), deposit, tiling
    )
    shape = tiles.threads_for((1, *samples), axes)
    launch(*shader._arguments, shape, None, image, grid, upstream, arrays, slopes, 1)
    by_image, by_grid = gradients(image, grid, upstream)
    np.testing.assert_allclose(totals, by_image, atol=5e-5)
    if tiling.with_slopes:
        np.testing.assert_allclose(slopes[0], by_grid, atol=1e-5 * np.abs(by_grid).max())
