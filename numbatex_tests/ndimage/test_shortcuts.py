"""A GPU's own ways through the resampler and the prefilter, against SciPy."""

import itertools

import numpy as np
import pytest
import scipy.ndimage as theirs
from numpy.testing import assert_allclose, assert_array_equal

from numbatex import ndimage as ours
from numbatex.resamplers import affine, prefilter
from numbatex.sampling.boundaries import MODES
from numbatex_tests.ndimage.test_against_scipy import noise

pytestmark = pytest.mark.gpu
CASES = pytest.mark.parametrize(
    ("name", "order", "dtype", "shape"),
    [
        ("affine_transform", 0, "f4", (40, 64)),
        ("affine_transform", 0, "?", (9, 7, 5)),
        ("affine_transform", 1, "f8", (16, 8, 32)),
        ("affine_transform", 1, "c8", (9, 7, 5)),
        ("affine_transform", 0, "u2", (5, 3)),
        ("shift", 0, "i8", (3000,)),
        ("shift", 1, "u1", (40, 33, 3)),
        ("shift", 1, "f4", (2, 3, 2, 5, 4)),
        ("zoom", 0, "c16", (41, 23)),
        ("zoom", 1, "f4", (17, 2, 30)),
        ("map_coordinates", 0, "i2", (1, 7)),
        ("map_coordinates", 1, "f4", (5, 2, 9)),
    ],
)


def near_ties(rng, shape, most):
    """Halves and thirds, of which some are off by less than fixed point can tell."""
    steps = rng.integers(-6 * most, 6 * most + 1, shape) / 6
    return steps + rng.choice([0, 0, 0, 3e-11, -3e-11, 0.1234], shape) * (steps != 0)


def compare_at_ties_and_edges(monkeypatch, name, order, dtype, shape):
    rng, rank, data = np.random.default_rng(order), len(shape), noise(shape, dtype)
    has_channels = shape[-1] == 3
    for rare, mode in itertools.product((affine._RARE, 0, 0), MODES):
        monkeypatch.setattr(affine, "_RARE", rare)  # With 0, even these maps use fixed point.
        options = {"order": order, "mode": mode, "cval": 1}
        if name == "affine_transform":
            arguments = near_ties(rng, (rank, rank), 1), near_ties(rng, rank, 9) + 0.5
        elif name == "map_coordinates":
            arguments = (near_ties(rng, (rank, 40, 33), 12),)
        elif name == "shift":
            arguments = (np.r_[near_ties(rng, rank, 50)[: rank - has_channels] + 0.5, 0][:rank],)
        else:
            arguments = (rng.choice([0.7, 1.5, 2, 3], rank),)
        found = getattr(ours, name)(data, *arguments, **options, device="cuda")
        # Rounding can put a position just past such an edge, which only SciPy takes for outside.
        if mode in ("constant", "wrap") and name != "map_coordinates":
            expected = getattr(ours, name)(data, *arguments, **options, device="cpu")
        else:
            expected = getattr(theirs, name)(data, *arguments, **options)
        error = {"f8": 1e-12, "u1": 1}.get(dtype, 1e-5) if order else 0
        assert_allclose(found * 1.0, expected * 1.0, 0, error, err_msg=f"{mode}, {arguments}")


@pytest.mark.sampled(4)
@CASES
def test_ties_and_edges(monkeypatch, name, order, dtype, shape):
    compare_at_ties_and_edges(monkeypatch, name, order, dtype, shape)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_two_axes_at_once_give_the_bits_of_two_passes(order, dtype, monkeypatch):
    for shape, mode in ((301, 515), "grid-constant"), ((9, 70, 250), "mirror"):
        data, options = noise(shape, dtype), {"order": order, "mode": mode, "cval": 0.7}
        found = ours.shift(data, 9.3, **options, device="cuda")
        assert_allclose(
            found, theirs.shift(data, 9.3, **options), 0, 2e-5 if dtype == "f4" else 1e-10
        )
        with monkeypatch.context() as patch:
            patch.setattr(prefilter, "_WORTH_TILES", 2**60)
            assert_array_equal(found, ours.shift(data, 9.3, **options, device="cuda"))
