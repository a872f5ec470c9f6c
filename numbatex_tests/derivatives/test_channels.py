"""Many channels, and the vector loads and atomics that serve them, against SciPy's linear map."""

import math
from functools import cache

import numpy as np
import pytest
from numba import cuda
from numba.cuda import types
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex.derivatives.request import Gradients, Seed
from numbatex.ir.printer import printed
from numbatex.lifting.results import Layout, Rows
from numbatex_tests.derivatives.support import check, gradient
from numbatex_tests.shaders.support import COMPILES_SHADERS, function_from
from numbatex_tests.shaders.test_vector_sampling import by_scipy, data_of
from numbatex_tests.support import on_host, placed

#: A GPU's atomic makes 0 of this even by adding -0, so it shows whatever one has touched.
SUBNORMAL = 1e-40
CASES = [
    ("linear", (3, 4, 7), 3, "clamp", "f4"),
    ("linear", (4, 9), 16, "border", "f4"),
    ("cubic", (5, 11), 4, "wrap", "f4"),
    ("linear", (4, 9), 2, "mirror", "f4"),
    ("cubic", (13,), 9, "border", "f4"),
    ("linear", (4, 9), 32, "clamp", "f4"),
    ("linear", (9,), 36, "clamp", "f4"),
    ("linear", (4, 9), 3, "border", "c8"),
]
#: The elements before the array, and the unused channels after each texel's own.
PLACINGS = (0, 0), (4, 0), (1, 0), (2, 0), (3, 0), (4, 4), (4, 1)


def points_in(shape):
    """Rows that go past both ends in steps of a texel and of a quarter, and then scattered ones."""
    rng, sizes = np.random.default_rng(0), np.array(shape[::-1])
    points = rng.uniform(-1, sizes + 1, (160, len(shape)))
    for row, (share, step) in enumerate([(0, 1), (0.5, 1), (1, 1), (0.5, 0.25)]):
        run = points[16 * row : 16 * (row + 1)]
        run[:] = 0.5 + share * (sizes - 1.25)
        run[:, 0] = np.arange(16) * step + (-1.25 if step == 1 else 2.5)
    return points.astype("f4")


def matrix_of(name, shape, address):
    units = np.eye(math.prod(shape)).reshape(-1, *shape)
    return by_scipy(units, points_in(shape), 3 if name == "cubic" else 1, address)


def within(memory, shape, before, unused):
    *sides, count = shape
    size = math.prod(sides) * (count + unused)
    whole = memory[before : before + size].reshape(*sides, count + unused)
    return whole[(*[slice(None)] * len(sides), slice(count))]


def surrounded(data, before, unused):
    """With nothing before the array, there is nothing after it either."""
    size = data[..., 0].size * (data.shape[-1] + unused)
    memory = np.full(size + 2 * before, SUBNORMAL, data.dtype)
    within(memory, data.shape, before, unused)[...] = data
    return memory


@cache
def both_ways(name, address):
    options = f"address={address!r}, channel_axis=-1"
    body = f"""nt.interp.{name}_adjoint(sums, values[at], points[at], {options})
 return nt.interp.{name}(data, points[at], {options})"""
    return function_from(body, "data, sums, values, points")


def check_placings(run, moved, placings, name, sides, count, address, dtype):
    shape, points, matrix = (*sides, count), points_in(sides), matrix_of(name, sides, address)
    data, values = data_of(shape, dtype), data_of((len(points), count), dtype)
    total = (matrix.T @ values).reshape(shape).astype(dtype)
    for placing in placings:
        source, sums = (moved(surrounded(x, *placing)) for x in (data, data * 0))
        views = (within(memory, shape, *placing) for memory in (source, sums))
        found = run(*views, moved(values), moved(points))
        assert_allclose(on_host(found), matrix @ data.reshape(-1, count), atol=1e-5)
        expected = surrounded(total, *placing)
        assert_allclose(on_host(sums), expected, atol=1e-4)
        assert_array_equal(on_host(sums) == SUBNORMAL, expected == SUBNORMAL)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("name", "sides", "count", "address", "dtype"), CASES)
def test_the_steps_for_vectors_as_python(name, sides, count, address, dtype):
    def run(*given):
        return np.array([both_ways(name, address)((i,), *given) for i in range(len(given[-1]))])

    check_placings(run, np.asarray, [(4, 0), (1, 0)], name, sides, count, address, dtype)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("name", "sides", "count", "address", "dtype"), CASES)
def test_any_alignment_and_nothing_beside_the_array(
    name, sides, count, address, dtype, device, monkeypatch
):
    monkeypatch.setattr("numbatex.shaders.sums._MOST_ELEMENTS", 0)  # As for a large array.
    shader = nt.shader(both_ways(name, address))

    def run(*given):
        return shader(*given, shape=len(given[-1]))

    check_placings(run, placed, PLACINGS, name, sides, count, address, dtype)


@pytest.mark.sampled(0)
@pytest.mark.parametrize("most_summed", [0, 2**20])
@pytest.mark.parametrize(("count", "axis"), [(3, -1), (8, -1), (3, 0)])
def test_the_transpose_of_values_and_slopes(count, axis, most_summed, device, monkeypatch):
    def function(at, a, points):
        value, by_x, by_y = nt.interp.linear_and_gradient(a, points[at], channel_axis=axis)
        return value + 2 * by_x - 3 * by_y

    monkeypatch.setattr("numbatex.shaders.sums._MOST_ELEMENTS", most_summed)
    points, units = points_in((4, 9)), np.eye(36).reshape(-1, 4, 9)
    matrix, step = by_scipy(units, points), 2.0**-24
    for direction, factor in ((step, 0), 2), ((0, step), -3):
        ahead = by_scipy(units, points + np.array(direction))
        matrix = matrix + factor * (ahead - by_scipy(units, points)) / step
    cotangent, a = data_of((160, count), "f4"), np.moveaxis(data_of((4, 9, count), "f4"), -1, axis)
    found = gradient(function, "a", a.copy(), points, cotangent=cotangent, shape=160)
    assert_allclose(np.moveaxis(found, axis, -1).reshape(36, -1), matrix.T @ cotangent, atol=1e-4)


@pytest.mark.sampled(0)
@pytest.mark.parametrize("used", ["[1]", "[1:4]"])
def test_only_some_of_the_channels(used, device):
    function = function_from(f"nt.interp.linear(a, p[at], channel_axis=-1){used}", "a, p")
    points = np.random.default_rng(0).uniform(-1, 5, (12, 2))
    check(function, "a p", 12, a=data_of((3, 4, 5), "f8"), p=points)


@pytest.mark.sampled(0)
def test_a_table_of_colours_from_the_host(device):
    shader = nt.shader(lambda at, table, x: nt.interp.linear(table, x[at][0], channel_axis=-1))
    table, points = data_of((5, 4), "f4"), points_in((5,))
    found = shader(table, placed(points), shape=len(points))
    assert_allclose(on_host(found), by_scipy(table.T, points), atol=1e-6)


def composed(at, field):
    return field[at] + nt.interp.linear(field, at[0] + 0.3 + field[at][0], channel_axis=-1)


@pytest.mark.sampled(0)
def test_a_field_that_is_read_twice_and_interpolated(device):
    check(composed, "field", 7, field=data_of((7, 3), "f8"))


@pytest.mark.sampled(0)
def test_an_element_that_is_read_again_only_on_some_paths(device):
    def function(at, a):
        total = a[0] * a[at]
        if a[at] > 0.5:
            return total * a[0]
        for k in range(at[0]):
            total += a[k] * a[k] * a[0]
        return total * a[at]

    check(function, "a", 7, a=data_of((7,), "f8"))


@pytest.mark.parametrize("count", [pytest.param(n, marks=COMPILES_SHADERS) for n in (8, 3)])
@pytest.mark.sampled(1)
def test_one_scatter_with_vectors_serves_all_the_channels(count):
    from numbatex_tests.derivatives.test_compiled import PICTURE, compiled

    stage, shapes = Gradients((0,), Seed((0, None), count)), [(64, count)] * 3
    for cc in (9, 0), (8, 0):
        code = compiled(composed, stage, (PICTURE, PICTURE, types.float64, PICTURE), shapes, cc)
        text = printed(code.element.program)
        assert code.cubin and text.count("call adjoint") == 1 and text.count("add_into") == count
        assert ("red.global.add.v4" in code.ptx) == (cc == (9, 0))
        assert "isspacep.local" not in code.ptx
        assert ("ld.global.v4" in code.ptx) == (count == 8)


def into_a_local_array(at, x):
    sums = cuda.local.array((4, 8), np.float32)
    sums[:] = 0
    nt.interp.linear_adjoint(sums, np.ones(8) * 4, x[at], channel_axis=-1)
    return sums[at[0], 5]


@pytest.mark.sampled(0)
def test_a_scatter_into_a_local_array(device):
    found = nt.shader(into_a_local_array)(placed(np.full(4, 1.75, "f4")), shape=4)
    assert on_host(found).tolist() == [0, 3, 1, 0]


@pytest.mark.parametrize("cc", [pytest.param((9, 0), marks=COMPILES_SHADERS)])
@pytest.mark.sampled(0)
def test_a_local_array_is_not_taken_to_be_global(cc):
    from numbatex_tests.shaders.test_compiled import compiled

    assert "isspacep.local" in compiled(into_a_local_array, (types.float32[::1],), (4,), cc).ptx


@pytest.mark.parametrize("alignment", [pytest.param(n, marks=COMPILES_SHADERS) for n in (16, 4)])
@pytest.mark.sampled(1)
def test_rows_that_are_known_to_be_aligned_move_by_fours(alignment):
    from numbatex_tests.shaders.test_compiled import compiled

    function = function_from("nt.interp.linear(a, 0.3 * at[0], channel_axis=-1) * b[at]", "a, b")
    code = compiled(function, (types.float32[:, ::1],) * 2, (8,), extent=8)
    code.lay_out(Layout(tuple(Rows(place, 8, 4, alignment) for place in (-3, -2, -1)), True))
    for access in "ld", "st":
        assert (f"{access}.global.f32" in code.ptx) == (alignment == 4)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("name", "sides", "count", "address"),
    [
        ("linear", (40, 50), 32, "border"),
        ("cubic", (30, 41), 16, "wrap"),
        ("linear", (9, 10, 11), 48, "clamp"),
        ("linear", (700,), 64, "mirror"),
    ],
)
def test_threads_that_share_their_reads_keep_their_own_samples(name, sides, count, address, device):
    """Some warps are whole and some are not, and neighbours read different arrays."""
    call = f"nt.interp.{name}(a[at[0] % 2], points[at], address={address!r}, channel_axis=-1)"
    body = f"if at[0] % 97 == 0:\n  return np.zeros({count})\n return {call}"
    data = data_of((2, *sides, count), "f4")
    points = np.random.default_rng(0).uniform(-2, np.add(sides[::-1], 2), (1000, len(sides)))
    points = points.astype("f4")
    found = nt.shader(function_from(body, "a, points"))(placed(data), placed(points), shape=1000)
    order, expected = 3 if name == "cubic" else 1, np.empty((1000, count))
    for k in range(2):
        expected[k::2] = by_scipy(np.moveaxis(data[k], -1, 0), points[k::2], order, address)
    expected[::97] = 0
    assert_allclose(on_host(found), expected, atol=1e-5)


@pytest.mark.sampled(0)
def test_the_slopes_of_shared_reads(device):
    def function(at, a, points):
        return nt.interp.linear(a, points[at], channel_axis=-1)

    data, cotangent, step = data_of((40, 50, 32), "f4"), data_of((1000, 32), "f4"), 2.0**-24
    points = np.random.default_rng(0).uniform(-1, 45, (1000, 2)).astype("f4")
    planes = np.moveaxis(data, -1, 0)
    changes = [
        by_scipy(planes, points + way) - by_scipy(planes, points) for way in step * np.eye(2)
    ]
    found = gradient(function, "points", data, points, cotangent=cotangent, shape=1000)
    assert_allclose(found, (changes * cotangent).sum(-1).T / step, atol=1e-4)


@pytest.mark.parametrize("count", [pytest.param(n, marks=COMPILES_SHADERS) for n in (8, 16)])
@pytest.mark.parametrize("cc", [(7, 5), (9, 0)])
@pytest.mark.sampled(2)
def test_a_warp_shares_the_reads_of_sixteen_channels_or_more(count, cc):
    from numbatex_tests.shaders.test_compiled import compiled

    function = function_from("nt.interp.linear(a, 9.3 * at[0], channel_axis=-1)", "a")
    code = compiled(function, (types.float32[:, ::1],), (8,), cc, extent=count)
    code.lay_out(Layout((Rows(-1, count, 4, 16),), True))
    assert code.cubin and ("shfl.sync.bfly" in code.ptx) == (count == 16)
