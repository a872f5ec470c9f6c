"""Seeded cases against SciPy, but for those in which SciPy is wrong."""

import itertools

import numpy as np
import pytest
import scipy.ndimage as theirs
from numpy.testing import assert_allclose, assert_array_equal

from numbatex import ndimage as ours
from numbatex.sampling.boundaries import MODES
from numbatex_tests.support import SIMULATED

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.skipif(SIMULATED, reason="the simulator would run the CPU's code a second time"),
]


def noise(shape, dtype="f8", seed=0):
    rng, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    values = rng.random(shape) + (1j * rng.random(shape) if kind == "c" else 0)
    return (values * (100 if kind in "iu" else 1)).astype(dtype) if kind != "b" else values > 0.5


def compare(name, data, *arguments, atol, **options):
    found, expected = (getattr(side, name)(data, *arguments, **options) for side in (ours, theirs))
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    wide = np.result_type(found.dtype, float)
    assert_allclose(found.astype(wide), expected, rtol=0, atol=atol, err_msg=f"{options}")


@pytest.mark.sampled(4)
@pytest.mark.parametrize(("dtype", "atol"), [("f8", 1e-10), ("f4", 2e-5)])
@pytest.mark.parametrize("order", range(6))
@pytest.mark.parametrize("shape", [(30,), (28, 33), (27, 29, 30)])
def test_every_mode(shape, order, dtype, atol):
    rng, rank, data = np.random.default_rng(order), len(shape), noise(shape, dtype)
    for mode, prefilter in itertools.product(MODES, [True, False][: 1 + (order == 3)]):
        options = {"order": order, "mode": mode, "cval": 0.7, "prefilter": prefilter, "atol": atol}
        matrix, offset = rng.normal(0, 1.5, (rank, rank)), rng.uniform(0, 28, rank)
        compare("affine_transform", data, matrix, offset, (40, 17, 18)[:rank], **options)
        if rank == 2 or order in (1, 3):
            points = rng.uniform(-1, 2, (rank, 2000)) ** 5 * 4 + rng.uniform(0, 28, (rank, 2000))
            compare("map_coordinates", data, points.astype(dtype), **options)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("length", [1, 2, 5])
def test_every_tie_and_boundary_on_a_short_axis(length, order):
    data, points = noise(length, "f4"), np.arange(-25, 25, 0.5)
    for mode in MODES:
        options = {"order": order, "mode": mode, "cval": -3, "prefilter": False, "atol": 1e-6}
        compare("map_coordinates", data, [points], **options)
        compare("affine_transform", data, [0.5], -25, points.shape, **options)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "u4", "i8", "c8", "c16"])
@pytest.mark.parametrize("order", [0, 1, 3])
def test_dtypes(dtype, order):
    data, kind = noise((20, 21), dtype), np.dtype(dtype).kind
    options = {"order": order, "cval": 2 - 1j if kind == "c" else 1, "mode": "grid-constant"}
    if kind != "b" or not order:  # Whether a sum of ones reaches 1 is a matter of rounding.
        compare(
            "rotate",
            data,
            31.7,
            atol={"c8": 2e-5}.get(dtype, 1e-10 if kind == "c" else 1),
            **options,
        )
    wide = np.complex128 if kind == "c" else np.float64
    compare(
        "rotate",
        data,
        31.7,
        output=wide,
        atol=1e-10 if dtype in ("u4", "i8", "c16") else 1e-3,
        **options,
    )


def test_integers_round_away_from_zero_and_saturate():
    values = np.float32([-200, -2.5, -0.5, 0.49, 0.5, 2.5, 300])
    assert ours.shift(values, 0, np.int8, order=1).tolist() == [-128, -3, -1, 0, 1, 3, 127]
    assert ours.shift(np.int64([-1, 2**40, 7]), 1, np.uint16, order=0, cval=1e9).tolist() == [
        65535,
        0,
        65535,
    ]


def test_float16():
    data = noise((9, 11), "f2")
    found = ours.zoom(data, 1.7)
    assert found.dtype == np.float16
    assert_allclose(found, theirs.zoom(data.astype(float), 1.7), atol=1e-3)


@pytest.mark.sampled(0)
@pytest.mark.parametrize(
    ("shape", "order"), [((4, 5, 3, 6), 2), ((3, 4, 2, 5, 4), 1), ((2, 3, 2, 3, 2, 3), 0)]
)
def test_high_ranks(shape, order):
    data, rng, rank = noise(shape), np.random.default_rng(0), len(shape)
    options = {"order": order, "mode": "mirror", "atol": 1e-10}
    compare("affine_transform", data, rng.normal(0, 1, (rank, rank + 1)), **options)
    compare("map_coordinates", data, rng.normal(1, 2, (rank, 2, 1, 2, 3, 4)), **options)
    compare("spline_filter", data[..., ::-1], 2, atol=1e-10)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("prefilter", [True, False])
def test_axes_that_do_not_move(prefilter):
    data = noise((20, 21, 3))[::-1]
    options = {"prefilter": prefilter, "atol": 1e-10, "mode": "nearest"}
    compare("rotate", data, -200, **options)
    compare("zoom", data, (1.3, 0.8, 1), **options)
    compare("zoom", data, (1.3, 0.8, 1), grid_mode=True, **options)
    compare("rotate", data, 20, (2, 0), False, **options | {"mode": "grid-wrap"})


@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_the_prefilter_in_single_precision(order):
    for mode in MODES:
        compare("spline_filter1d", noise((70, 40), "f4"), order, 0, np.float32, mode, atol=1e-5)


@pytest.mark.parametrize("order", [0, 1, 3])
def test_quarter_turns_whole_shifts_and_the_last_pixel(order):
    data, atol = noise((301, 200), "f4") + 1, 1e-5 * (order > 1)
    for turns in range(-1, 5):
        assert_allclose(ours.rotate(data, 90 * turns, order=order), np.rot90(data, turns), 0, atol)
    moved = np.pad(data, 7)[4:-10, 14:]
    assert_allclose(ours.shift(data, (3, -7), order=order), moved, 0, atol)
    for length in range(9, 60):  # SciPy loses it at 26, for one.
        assert ours.zoom(data[0, :8], length / 8, order=order)[-1] == pytest.approx(
            data[0, 7], abs=atol
        )
    thirds = ours.affine_transform(data[0], [1 / 3], output_shape=(598,), order=order)
    assert_allclose(thirds[::3], data[0], 0, atol)


def test_labels_are_never_invented():
    labels = np.random.default_rng(0).choice([2**24 + 1, 2**53 + 1, -(2**63) + 1], (30, 31))
    assert set(ours.rotate(labels, 33, order=0, mode="nearest").flat) == set(labels.flat)
    assert_array_equal(ours.rotate(labels, 90, order=0), np.rot90(labels))


@pytest.mark.sampled(1)
@pytest.mark.parametrize("order", [0, 1, 4, 5])
def test_wild_values(order):
    data, points = np.float32([1, 2, 3, 4, 5, 6, 7]), [[np.nan, np.inf, -np.inf, 1e30, -1e30]]
    assert (ours.map_coordinates(data, points, order=order, cval=9) == 9).all()
    data[4] = np.nan  # At these positions its weight is zero.
    position = {0: 3, 1: 3, 4: 1.5, 5: 1}[order]
    assert np.isfinite(ours.map_coordinates(data, [[position]], order=order, prefilter=False))


def test_empty_arrays():
    assert ours.zoom(np.ones((0, 3)), 2).shape == (0, 6)
    assert ours.affine_transform(
        np.ones(0), [1], output_shape=(2,), mode="mirror", cval=4
    ).tolist() == [4, 4]
    assert ours.spline_filter(np.float32(2)) == 2


def test_the_prefilter_uses_its_targets_later_half(monkeypatch):
    monkeypatch.setattr("numbatex.resamplers.prefilter._SLAB_BYTES", 1)
    compare("spline_filter", noise((301, 40), "f4"), 3, np.float32, atol=1e-5)
