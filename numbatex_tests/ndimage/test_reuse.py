"""The CPU's quicker ways: tables for zooms and shifts, and weights that channels share."""

import numpy as np
import pytest
import scipy.ndimage as theirs
from numpy.testing import assert_array_equal

from numbatex import ndimage as ours
from numbatex.resamplers import map_shaders, reuse, rows
from numbatex.sampling.boundaries import MODES
from numbatex_tests.ndimage.test_against_scipy import noise
from numbatex_tests.ndimage.test_sweep import check, exact_result
from numbatex_tests.ndimage.test_tiles import in_tiles
from numbatex_tests.support import SIMULATED

pytestmark = [
    pytest.mark.filterwarnings("ignore:It is recommended"),
    pytest.mark.skipif(SIMULATED, reason="the simulator would run the CPU's code a second time"),
]


@pytest.fixture(autouse=True)
def used(monkeypatch):
    """The names of the ways that the test's calls have taken, however small they are."""
    monkeypatch.setenv("NUMBATEX_DEVICE", "cpu")
    monkeypatch.setattr(reuse, "_WORTH_REUSE", 0)
    names = set()
    for module, name in (rows, "_by_rows"), (map_shaders, "sharing"):
        make = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=make, n=name: names.add(n) or f(*a))
    return names


def compare(name, data, *arguments, **options):
    error = 1e-11 if data.dtype in ("f8", "i8") else 2e-5
    found = getattr(ours, name)(data, *arguments, **options)
    check(found, exact_result(name, data, arguments, options), error, f"{arguments}, {options}")


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.sampled(0))


@pytest.mark.parametrize(
    ("order", "dtype", "shape", "moving"),
    [
        (1, "u1", (33, 47, 3), (1, 1, 0)),
        slow(0, "i8", (33, 47), (1, 1)),
        slow(2, "f8", (33, 30, 40), (1, 0, 0)),
        slow(1, "c8", (33, 47), (1, 1)),
        slow(3, "f4", (31, 33, 35), (1, 1, 1)),
    ],
)
def test_zooms_and_shifts_in_every_mode(used, order, dtype, shape, moving):
    rng, data = np.random.default_rng(order), noise(shape, dtype)
    for mode in MODES:
        options = {"order": order, "mode": mode, "cval": 7}
        for amounts in [0.5, -2.5, 3], [-20.3, 101.5, -0.25]:
            compare("shift", data, np.multiply(amounts[: len(shape)], moving), **options)
        factors = np.where(moving, rng.uniform(0.6, 2.2, len(shape)), 1)
        compare("zoom", data, factors, grid_mode=True, **options)
        flips = np.where(moving, -1.25, 1)
        compare("affine_transform", data, flips, np.multiply(moving, 30.1), **options)
    assert used == {"_by_rows"}


@pytest.mark.parametrize(
    ("order", "dtype", "shape", "axes"),
    [
        (1, "u1", (33, 47, 3), (0, 1)),
        slow(0, "i8", (33, 47, 9), (0, 1)),
        slow(3, "f4", (2, 2, 33, 7, 35), (2, 4)),
    ],
)
def test_rotations_in_every_mode(used, order, dtype, shape, axes):
    for mode in MODES:
        compare("rotate", noise(shape, dtype), 200.5, axes, order=order, mode=mode, cval=7)
    assert used == {"sharing"}


@pytest.mark.sampled(0)
def test_an_axis_that_stays_but_moves_another_shares_nothing(used):
    shear = [[1, 0, 0.7], [0, 1.1, 0], [0, 0, 1]]
    compare("affine_transform", noise((20, 30, 3), "u1"), shear, order=1, mode="nearest")
    assert not used


def test_tiles_and_strides_change_nothing(used):
    picture = noise((120, 130, 4), "u1")
    for data in picture[..., :3].copy(), picture[..., :3]:
        found, count = in_tiles("zoom", data, (0.7, 1.3, 1), order=1, mode="grid-wrap", parts=2)
        check(found, theirs.zoom(data * 1.0, (0.7, 1.3, 1), order=1), 2e-5, "")
        assert count > 1
    assert used == {"_by_rows", "sharing"}


def test_a_nan_or_a_constant_reaches_only_the_samples_that_weigh_it(used):
    data = np.full((20, 30), 0.1, "f4")
    data[5, 6] = np.nan
    found = ours.shift(data, (2, 0.3), order=1, cval=np.inf)
    expected = np.full_like(data, 0.1)
    expected[7, 6:8], expected[:2], expected[:, 0] = np.nan, np.inf, np.inf
    assert_array_equal(found, expected)
    assert used == {"_by_rows"}


def test_threads_each_have_their_own_line():
    data = noise((900, 1000), "f4")
    compare("zoom", data, 0.9, order=1, mode="mirror")
    compare("zoom", noise((400, 500, 3), "u1"), (0.9, 0.9, 1), order=1, mode="mirror")
