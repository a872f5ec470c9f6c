"""Scatters along paths, whose sums a GPU holds in registers, against SciPy's linear map."""

import math
import re

import numpy as np
import pytest
from numba.cuda import types
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex.lifting.results import Layout
from numbatex_tests.derivatives.test_channels import SUBNORMAL, surrounded, within
from numbatex_tests.shaders.support import COMPILES_SHADERS, function_from
from numbatex_tests.shaders.test_vector_sampling import by_scipy
from numbatex_tests.support import on_host, placed

SHAPES, STEPS = [(5, 6, 17), (7, 19), (23,)], 9
#: The elements before the array, and the unused ones after each row.
PLACINGS = (4, 0), (1, 0), (2, 3)


def splat(at, total, starts, moves, steps):
    for i in range(steps):
        point = starts[at] + i * moves[at]
        nt.interp.linear_adjoint(total, i + 1, point, address="border")
        if point[0] > 14 and i > 5:
            return i
    return steps


def check_paths(run, shape, placings, count):
    """The second warp's paths nearly coincide. ``run`` gives all of the memory afterwards."""
    rng, axes = np.random.default_rng(0), len(shape)
    starts = rng.integers(0, 16 * np.array(shape[::-1]), (count, axes)) / 16
    moves = rng.integers(-12, 13, (count, axes)) / 16
    starts[32:64], moves[32:64] = 3.75 - 2 * np.arange(axes) / 2 + moves[32:64] / 8, 1 / 4
    points = starts[:, None] + np.arange(STEPS)[:, None] * moves[:, None]
    ends = (points[..., 0] > 14) & (np.arange(STEPS) > 5)
    values = np.arange(1, STEPS + 1) * (ends.cumsum(1) - ends == 0)
    units = np.eye(math.prod(shape)).reshape(-1, *shape)
    total = values.ravel() @ by_scipy(units, points.reshape(-1, axes), address="border")
    for placing in placings:
        memory = surrounded(np.zeros(shape, "f4"), *placing)
        found = run(memory, placing, starts.astype("f4"), moves.astype("f4"))
        expected = surrounded(total.reshape(shape).astype("f4"), *placing)
        assert_allclose(found, expected, 1e-5)
        assert_array_equal(found == SUBNORMAL, expected == SUBNORMAL)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("reduce", [None, "sum"])
@pytest.mark.parametrize("shape", SHAPES)
def test_paths_that_cross_edges_and_end_early(shape, reduce, device, monkeypatch):
    monkeypatch.setattr("numbatex.shaders.sums._MOST_ELEMENTS", 0)  # As for a large array.
    shader = nt.shader(splat)

    def run(memory, placing, *paths):
        total = within(memory := placed(memory), shape, *placing)
        shader(total, *map(placed, paths), STEPS, shape=100, reduce=reduce)
        return on_host(memory)

    check_paths(run, shape, PLACINGS, 100)


@pytest.mark.parametrize(
    ("then", "cc", "is_held"),
    [
        pytest.param(*case, marks=COMPILES_SHADERS)
        for case in (
            ("pass", (9, 0), True),
            ("pass", (8, 0), False),
            ("total[0] = 0", (9, 0), False),
            ("x += total[i]", (9, 0), False),
        )
    ],
)
@pytest.mark.sampled(2)
def test_sums_are_held_only_where_nothing_could_tell(then, cc, is_held):
    from numbatex_tests.shaders.test_compiled import compiled

    body = f"for i in range(n):\n  nt.interp.linear_adjoint(total, 1.0, x * i)\n  {then}"
    arguments = types.float32[::1], types.float32, types.int64
    code = compiled(function_from(body, "total, x, n"), arguments, cc=cc)
    code.lay_out(Layout(is_small=True, has_spread_paths=True))
    assert bool(re.search(r"red.global.add.f32 \[%rd\d+\+16\]", code.ptx)) == is_held
    assert code.cubin
