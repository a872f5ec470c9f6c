"""The GPU's shaders compile and assemble on a machine that has none."""

import numpy as np
import pytest
from numba import types

import numbatex as nt
from numbatex.resamplers import map_shaders
from numbatex.sampling.resampling import DOUBLE, FIXED_POINT, GIVEN, Resampling
from numbatex.spec.spline import Window
from numbatex_tests.shaders.support import COMPILES_SHADERS
from numbatex_tests.shaders.test_compiled import own_ptx

pytestmark = COMPILES_SHADERS
F32, VOLUME = np.dtype("f4"), types.float32[:, :, ::1]
SLICED = nt.texture_type("3d", "f4", sliced=True)


@pytest.mark.parametrize(
    ("order", "positions", "source", "count"),
    [
        (0, DOUBLE, VOLUME, 22),
        (1, FIXED_POINT, VOLUME, 19),
        (1, GIVEN, VOLUME, 7),
        (3, FIXED_POINT, SLICED, 19),
        (4, GIVEN, SLICED, 7),
        (5, FIXED_POINT, VOLUME, 19),
    ],
)
def test_only_the_positions_of_order_0_need_float64(order, positions, source, count):
    shader = map_shaders.resampler(
        Resampling(order, (True,) * 3, positions, F32, F32, True), source is SLICED, True
    )
    coordinates = types.Tuple([VOLUME] * 3 * (positions == GIVEN))
    ptx = own_ptx(shader, (64, 64, 64), (source, coordinates, types.UniTuple(types.int64, count)))
    assert (".f64" in ptx, "tld4" in ptx) == (not order, source is SLICED)
    assert ("prefetch.global" in ptx) == (positions == GIVEN and order == 1)


@pytest.mark.filterwarnings("error")
def test_int64_coordinates_bring_no_advice_about_float64():
    shader = map_shaders.resampler(Resampling(1, (True,) * 2, GIVEN, F32, F32, True), False, True)
    arguments = types.float32[:, ::1], types.int64[:, :, ::1], types.UniTuple(types.int64, 7)
    assert ".f64" in own_ptx(shader, (64, 64), arguments)


def test_the_prefilter():
    arguments = VOLUME, VOLUME, types.UniTuple(types.int64, 7)
    assert (
        own_ptx(map_shaders.prefilter(3, Window(32, 12)), (64, 2, 64), arguments).count("st.global")
        == 32
    )


def test_both_parts_of_complex_data():
    shader = map_shaders.resampler(
        Resampling(1, (True,) * 2, FIXED_POINT, F32, F32, True), False, True, True
    )
    pairs = [
        types.UniTuple(kind, 2) for kind in (types.float32[:, :], types.UniTuple(types.int64, 13))
    ]
    assert ".f64" not in own_ptx(shader, (64, 64), (pairs[0], types.Tuple([]), pairs[1]))
