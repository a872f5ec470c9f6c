"""The GPU's shaders compile and assemble on a machine that has none."""

import re
from functools import partial

import numpy as np
import pytest
from numba import types

import numbatex as nt
from numbatex.derivatives import elements
from numbatex.derivatives.request import Gradients, Request, Seed
from numbatex.resamplers import gpu_maps, prefilter, smooth_shaders
from numbatex.resamplers.affine import HOMOGENEOUS
from numbatex.sampling.maps import Resampling
from numbatex.sampling.positions import DOUBLE, FAR_DOUBLE, FINE_POINT, FIXED_POINT, GIVEN
from numbatex.sampling.prefilter import Filtering
from numbatex.sampling.shortcuts import CONSTANT, ELEMENTS, NOTHING, Shortcut
from numbatex.shaders.sources import Derived
from numbatex.spec.spline import Window
from numbatex_tests.compile.support import DIALECT
from numbatex_tests.shaders.support import COMPILES_SHADERS
from numbatex_tests.shaders.test_compiled import Compiled, own_ptx

pytestmark = COMPILES_SHADERS
F32, VOLUME = np.dtype("f4"), types.float32[:, :, ::1]
SLICED = nt.texture_type("3d", "f4", sliced=True)


def integers(count):
    return types.UniTuple(types.int64, count) if count else types.Tuple(())


def resampler_ptx(plan, shape, source, where, way=None, edges=6, parts=1):
    rank, is_texture = len(plan.moving), not isinstance(source, types.Array)
    rough = 1 + rank * (rank + 2) if way and way.rough else 0
    own = types.Tuple((integers(4 * rank), integers(rough)) if way else ())
    more, edges = types.Tuple((source,) * (parts - 1)), types.UniTuple(integers(edges), parts)
    shader = gpu_maps.shader(gpu_maps.Form(plan, way, False, is_texture, parts == 2))
    return own_ptx(shader, shape, (source, more, where, edges, integers(0), own))


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("order", "positions", "source", "where"),
    [
        (0, DOUBLE, VOLUME, integers(18)),
        (0, FAR_DOUBLE, VOLUME, integers(18)),
        (1, FIXED_POINT, VOLUME, integers(13)),
        (1, GIVEN, VOLUME, types.UniTuple(VOLUME, 3)),
        (3, FIXED_POINT, SLICED, integers(13)),
        (4, GIVEN, SLICED, types.UniTuple(VOLUME, 3)),
        (5, FINE_POINT, VOLUME, integers(13)),
    ],
)
def test_only_the_positions_of_order_0_need_float64(order, positions, source, where):
    plan = Resampling(order, (True,) * 3, positions, F32, F32)
    way = Shortcut(plan, ELEMENTS, rough=FINE_POINT * (positions == DOUBLE))
    is_short = order <= 1 and positions != FAR_DOUBLE
    ptx = resampler_ptx(plan, (64, 64, 64), source, where, way if is_short else None)
    assert (".f64" in ptx, "tld4" in ptx) == (not order, source is SLICED)
    assert ("prefetch.global" in ptx) == (positions == GIVEN and order == 1)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("coordinate", [types.float32, types.float64, types.int8])
def test_a_list_of_points_leaves_the_cache_to_its_source(coordinate):
    plan = Resampling(1, (True,) * 3, GIVEN, F32, F32, spares_cache=True)
    where = types.UniTuple(coordinate[::1], 3)
    ptx = resampler_ptx(plan, (9000,), VOLUME, where, Shortcut(plan, ELEMENTS))
    assert f"ld.global.cs.b{coordinate.bitwidth}" in ptx
    assert ptx.count("st.global") == ptx.count("st.global.cs.b32") > 0


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("order", "positions"), [(1, FIXED_POINT), (1, GIVEN), (3, FIXED_POINT)])
def test_a_tile_of_the_result_from_a_part_of_the_input(order, positions):
    is_map, picture = positions != GIVEN, types.float32[:, ::1]
    plan = Resampling(order, (True,) * 2, positions, F32, F32, has_corner=is_map)
    where = integers(7 + 2) if is_map else types.UniTuple(types.float32[::1], 2)
    shape, way = (64, 64) if is_map else (4096,), Shortcut(plan, CONSTANT) if order == 1 else None
    assert ".f64" not in resampler_ptx(plan, shape, picture, where, way, edges=6 + 2 * 4)


def test_order_0_stores_with_no_float64_unless_a_tie_is_near():
    plan = Resampling(0, (True,) * 2, DOUBLE, F32, F32)
    way = Shortcut(plan, NOTHING, rough=FIXED_POINT)
    ptx = resampler_ptx(plan, (64, 64), types.float32[:, ::1], integers(10), way)
    before_any_fallback = ptx[: ptx.index("ld.global")]
    assert ".f64" in ptx and not re.search(r"(add|mul|fma|cvt)\S*\.f64", before_any_fallback)


def test_a_texture_that_may_not_be_gathered_from_is_fetched_from():
    source = DIALECT.handle_type(SLICED.description._replace(may_gather=False))
    plan = Resampling(3, (True,) * 3, FIXED_POINT, F32, F32)
    ptx = resampler_ptx(plan, (64, 64, 64), source, integers(13))
    assert "tex.a2d" in ptx and "tld4" not in ptx


@pytest.mark.filterwarnings("error")
def test_int64_coordinates_bring_no_advice_about_float64():
    plan = Resampling(1, (True,) * 2, GIVEN, F32, F32)
    arguments = types.float32[:, ::1], types.UniTuple(types.int64[:, :, ::1], 1)
    assert ".f64" in resampler_ptx(plan, (64, 64), *arguments, Shortcut(plan, NOTHING))


@pytest.mark.parametrize(("run", "lanes", "constants"), [(32, 1, 1), (8, 4, 11)])
def test_the_prefilter_stores_each_coefficient_once_on_each_path(run, lanes, constants):
    arguments = VOLUME, VOLUME, integers(6), integers(5), integers(constants)
    ptx = own_ptx(prefilter.shader(Filtering(3, F32, Window(run, 12), lanes)), (4096,), arguments)
    assert run < ptx.count("st.global") <= run + run // lanes
    assert (".f64" in ptx, "ld.global.v4" in ptx) == (False, lanes > 1)


def test_both_parts_of_complex_data():
    plan = Resampling(1, (True,) * 2, FIXED_POINT, F32, F32)
    way = Shortcut(plan, NOTHING, is_interleaved=True)
    ptx = resampler_ptx(plan, (64, 64), types.float32[:, :], integers(7), way, parts=2)
    assert ".f64" not in ptx and "ld.global.v2" in ptx


@pytest.mark.sampled(0)
def test_the_transposed_prefilter_assembles():
    shader = prefilter.shader(Filtering(3, F32, Window(8, 12), is_transposed=True))
    assert ".f64" not in own_ptx(shader, (4096,), (VOLUME, VOLUME, *map(integers, (6, 5, 1))))


@pytest.mark.sampled(0)
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("from_texture", [False, True])
def test_a_gradient_by_the_map_assembles(from_texture):
    """That of a texture is by a matrix, and that of an array by its coordinates."""
    picture = types.float32[:, ::1]
    plan = Resampling(1, (True,) * 2, FAR_DOUBLE if from_texture else GIVEN, F32, F32)
    shader = smooth_shaders.resampler(plan, from_texture, HOMOGENEOUS if from_texture else None)
    source = nt.texture_type("2d", "f4") if from_texture else picture
    where = types.Tuple((picture, types.float64 if from_texture else picture))
    arguments = source, where, integers(6), integers(2), picture, types.float64, picture
    names = tuple(map(str, range(14)))
    request = Request(4, (), (), None, (Gradients((1,), Seed((0, 1))),))
    derived = Derived(shader._function, names[:7], partial(elements.derived, request, names, None))
    code = Compiled(derived, shader._settings._replace(cache=False), arguments, (4, 4), (9, 0), 4)
    assert code.cubin
    assert (".f64" in code.ptx, "tex.2d" in code.ptx) == (from_texture, from_texture)
