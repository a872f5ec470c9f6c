"""Values that depend on precision, on rounding at an edge or a tie, or on what is not finite."""

import pickle

import numpy as np
import pytest
import scipy.ndimage as theirs
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from numbatex import ndimage as ours
from numbatex.ndimage.angles import cosine_and_sine
from numbatex.sampling.boundaries import MODES
from numbatex_tests.ndimage.test_against_scipy import noise, pytestmark  # noqa: F401
from numbatex_tests.ndimage.test_calls import STORED
from numbatex_tests.support import on_host, placed


@pytest.mark.sampled(2)
@pytest.mark.parametrize("order", range(6))
def test_a_bool_is_true_from_a_half_up(order):
    assert ours.zoom(np.ones((20, 30), bool), 1.7, order=order).all()
    assert ours.shift(np.ones(4, bool), 1, order=order).tolist() == [False, True, True, True]
    for level, expected in ((-2, False), (0.49, False), (0.5, True), (256, True)):
        flat = np.full(4, level, np.float32)
        found = ours.shift(flat, 1, bool, order, cval=level, prefilter=False)
        assert found.view(np.uint8).tolist() == [expected] * 4


def test_bools_from_integers_and_from_the_spline_filter():
    found = ours.shift(np.int16([-1, 0, 1, 256]), 0, bool, order=0)
    assert found.view(np.uint8).tolist() == [0, 0, 1, 1]
    mask = noise(40, "?")
    assert_array_equal(ours.spline_filter1d(mask, output=bool), theirs.spline_filter1d(mask) >= 0.5)


def test_the_outputs_type_counts_in_the_precision():
    found = ours.map_coordinates(np.uint16([60000, 60001]), [[0.001, 0.3]], np.float64, order=1)
    assert_allclose(found, [60000.001, 60000.3], rtol=1e-15)
    for order in (0, 1):
        assert ours.shift(np.uint8([1, 2]), 1, np.int32, order, cval=2**24 + 1)[0] == 2**24 + 1
    data, points = noise(30, "f4"), np.float32([[-1e-5, 0.1, 7.3]])
    expected = theirs.map_coordinates(data, points, np.float64, mode="mirror")
    for given in (data, ours.prepare(data, mode="mirror")):
        found = ours.map_coordinates(given, points, np.float64, mode="mirror")
        assert_allclose(found, expected, rtol=0, atol=1e-13)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_a_position_within_rounding_of_the_edge_is_inside(dtype, order):
    data = np.arange(2, 10).astype(dtype)
    for mode in ("constant", "wrap"):
        for count in range(9, 80):
            step, options = 7 / (count - 1), {"order": order, "mode": mode}
            for matrix, offset, ends in (([step], 0, [2, 9]), ([[-step]], 7, [9, 2])):
                found = ours.affine_transform(data, matrix, offset, (count,), **options)
                assert_allclose(found[[0, -1]], ends, atol=1e-5)
    for beyond in (7 + 1e-7, -1e-7):
        assert ours.affine_transform(data, [1], beyond, (1,), order=order) == 0


@pytest.mark.sampled(2)
@pytest.mark.parametrize("cval", [np.nan, -np.inf, 1e39])
@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_a_cval_that_is_not_finite_reaches_only_its_own_taps(order, cval):
    data, options = noise((40, 40), "f4"), {"order": order, "mode": "grid-constant"}
    is_reached = theirs.shift(np.zeros((40, 40)), 0.3, cval=1, prefilter=False, **options) > 0
    expected = theirs.shift(data, 0.3, order=order, mode="mirror")
    expected[is_reached] = cval * np.inf if cval > 0 else cval
    assert_allclose(ours.shift(data, 0.3, cval=cval, **options), expected, atol=1e-5)
    prepared = ours.prepare(np.full((40, 40), 5, "f4"), cval=cval, **options)
    assert_allclose(ours.shift(prepared, 0.5)[3:-3, 3:-3], 5, atol=1e-5)


def test_each_part_of_a_complex_cval_is_on_its_own():
    data = noise(40, "c8")
    found = ours.shift(data, 0.3, mode="grid-constant", cval=complex(2, np.nan))
    assert_allclose(
        found.real, theirs.shift(data.real, 0.3, mode="grid-constant", cval=2), atol=1e-5
    )
    assert np.flatnonzero(np.isnan(found.imag)).tolist() == [0, 1, 39]


def test_a_float32_factor_or_angle_is_taken_as_scipy_takes_it():
    for factor in (np.float32(0.7), np.float32([0.7]), [np.float32(0.7)], float(np.float32(0.7))):
        for length in (5, 15, 45, 85):
            data = np.ones(length, "f4")
            assert ours.zoom(data, factor, order=1).shape == theirs.zoom(data, factor).shape
    assert len(ours.zoom(np.ones(45, "f4"), np.array(0.7, "f4"), order=1)) == 32
    labels = np.arange(64 * 64).reshape(64, 64)
    for angle in (45.0, np.float32(45)):
        assert_array_equal(
            ours.rotate(labels, angle, order=0), theirs.rotate(labels, angle, order=0)
        )


@pytest.mark.sampled(2)
@pytest.mark.parametrize("order", [0, 1, 3, 4])
@pytest.mark.parametrize(("dtype", "undefined"), [("f4", np.nan), ("i2", 9)])
def test_a_position_that_is_not_a_number(dtype, undefined, order):
    data, points = np.arange(1, 8).astype(dtype), np.float32([[np.nan, np.inf, -np.inf]])
    special_modes = {
        "constant": [9] * 3,
        "nearest": [undefined, 7, 1],
        "grid-constant": [undefined, 9, 9],
    }
    for mode in MODES:
        expected = special_modes.get(mode, [undefined] * 3)
        options = {"order": order, "mode": mode, "cval": 9}
        assert_allclose(ours.map_coordinates(data, points, **options), expected, atol=1e-5)
        assert_allclose(ours.shift(data, np.nan, **options), expected[0], atol=1e-5)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_far_positions_repeat_exactly(dtype, order):
    data = np.arange(7, dtype="f4")
    points = np.array([2e9, 2**30, 2**31, 3e15, 2.0**61, 2.0**63, 1e30, 3e38], dtype)
    points = np.concatenate([points, -points])
    for mode, period in (("grid-wrap", 7), ("mirror", 12), ("reflect", 14)):
        near = [[int(point) % period for point in points]]
        expected = theirs.map_coordinates(data, near, order=0, mode=mode)
        found = ours.map_coordinates(data, points[None], order=order, mode=mode)
        assert_allclose(found, expected, atol=1e-5)
    moved = ours.shift(data, -2e9, order=order, mode="grid-wrap")
    assert_allclose(moved, np.roll(data, -(2 * 10**9 % 7)), atol=1e-5)


@pytest.mark.parametrize("length", [20_000, 500_000, 6_000_000])
def test_a_long_axis_keeps_its_precision(length):
    data = noise(length, "f4")
    expected = np.interp(np.arange(length) * 0.7, np.arange(length), data)
    assert_allclose(ours.affine_transform(data, [0.7], order=1), expected, rtol=0, atol=1e-5)


def test_the_ties_of_a_rotation_fall_on_scipys_side():
    for shape in ((64, 64), (7, 9), (32, 51), (40, 41)):
        labels = np.arange(1, 1 + np.prod(shape)).reshape(shape)
        for angle in (45, -45, 135, 225, 315, 30, 60, -120, 36.86989764584402, 12.3):
            for reshape in (True, False):
                options = {"reshape": reshape, "order": 0, "mode": "nearest"}
                found = ours.rotate(labels, angle, **options)
                assert_array_equal(found, theirs.rotate(labels, angle, **options))


def test_cosines_and_sines_have_scipys_bits():
    for angle in (*np.arange(-720, 720, 7.5), *np.random.default_rng(0).uniform(-999, 999, 200)):
        assert cosine_and_sine(angle) == (special.cosdg(angle), special.sindg(angle))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize(
    ("name", "arguments"), [("rotate", (10, (1, 2))), ("shift", ((0, 0.5, 1.25),)), ("zoom", (1,))]
)
def test_a_prepared_input_keeps_apart_the_planes_that_do_not_move(name, arguments, order):
    data = noise((8, 33, 34), "f4") * np.float32([1e-2, 1e4] * 4)[:, None, None]
    data[5, 16, 16] = np.nan
    prepared, function = ours.prepare(placed(data), order), getattr(ours, name)
    expected = on_host(function(placed(data), *arguments, order=order))
    for each in (prepared, pickle.loads(pickle.dumps(prepared))):
        assert_array_equal(on_host(function(each, *arguments)), expected)
    assert np.flatnonzero(np.isnan(expected).any((1, 2))).tolist() == [5]
    plane = theirs.rotate(data[0], 10, order=order) if name == "rotate" else expected[0]
    assert_allclose(expected[0], plane, rtol=0, atol=1e-7)


@pytest.mark.parametrize("prefilter", [True, False])
def test_prefilter_must_agree_with_a_prepared_input(prefilter):
    data = noise(30, "f4")
    prepared, expected = (
        ours.prepare(data, prefilter=prefilter),
        theirs.shift(data, 0.5, prefilter=prefilter),
    )
    assert_allclose(ours.shift(prepared, 0.5), expected, atol=1e-5)
    assert_allclose(ours.shift(prepared, 0.5, prefilter=prefilter), expected, atol=1e-5)
    with pytest.raises(ValueError, match=f"prefilter={not prefilter} disagrees"):
        ours.shift(prepared, 0.5, prefilter=not prefilter)


def test_a_stored_pickle_that_holds_the_samples():
    prepared = pickle.loads((STORED / "version3-prepared.pickle").read_bytes())
    expected = theirs.shift(np.uint8([[10, 50, 20], [70, 30, 40]]), 0.3, float, mode="nearest")
    assert_allclose(ours.shift(prepared, 0.3, float), expected, atol=1e-11)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("mode", ["mirror", "nearest"])
@pytest.mark.parametrize("moves", [(1, 1, 1), (0, 1, 1), (1, 0, 1), (0, 0, 1), (1, 0, 0)])
def test_the_prefilter_a_slab_at_a_time(moves, mode, monkeypatch):
    monkeypatch.setattr("numbatex.resamplers.prefilter._SLAB_BYTES", 1)
    data, amounts = noise((70, 5, 64), "f4"), np.multiply(moves, 0.3)
    expected = theirs.shift(data, amounts, mode=mode)
    assert_allclose(ours.shift(data, amounts, mode=mode), expected, atol=1e-5)
    found = ours.spline_filter(data, output=np.empty(data.shape, "f4", order="F"))
    assert_allclose(found, theirs.spline_filter(data), atol=1e-5)
