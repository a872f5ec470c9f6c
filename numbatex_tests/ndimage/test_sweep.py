"""Seeded random calls against SciPy, over functions, orders, modes, dtypes and odd shapes."""

import numpy as np
import pytest
import scipy.ndimage as theirs
from numpy.testing import assert_array_equal

from numbatex import ndimage as ours
from numbatex.sampling.boundaries import MODES
from numbatex_tests.ndimage.test_against_scipy import noise, pytestmark  # noqa: F401

#: The input's dtype, the result's, and the error that the arithmetic may add to values up to 1.
TYPES = [
    ("f4", "f4", 2e-5),
    ("f8", "f8", 1e-11),
    ("u1", "u1", 2e-5),
    ("?", "?", 2e-5),
    ("i2", "f8", 1e-11),
    ("f4", "i4", 1e-11),
    ("i8", "i2", 1e-11),
    ("c8", "c8", 2e-5),
]
EXTENTS = [1, 2, 3, 5, 17, 33, 47]


def arguments_of(name, shape, has_edge, rng):
    """Every axis moves, so that one compiled shader serves all of a case's calls."""
    rank, extents = len(shape), np.array(shape)
    if name == "map_coordinates":
        whole = rng.integers(-2 * extents - 2, 3 * extents + 2, (300, rank)).T
        return (whole + rng.choice([0, 0, 0.5, 0.25, 0.73], whole.shape),), {}
    if name == "affine_transform":
        size = tuple(rng.choice(EXTENTS, rank))
        return (rng.normal(0, 1, (rank, rank)), rng.uniform(0, extents), size), {}
    if name == "shift":
        return (rng.choice([-1, 1], rank) * rng.choice([0.5, 1, 2.3, 20, 101.5], rank),), {}
    if name == "zoom":
        return (rng.uniform(1.6, 2.5, rank),), {"grid_mode": bool(rng.integers(2))}
    angle = rng.uniform(-400, 400) if has_edge else rng.choice([45, -135, 30, 200.5])
    return (angle,), {"reshape": bool(rng.integers(2))}


def exact_result(name, data, arguments, options):
    """SciPy's zoom of complex data ignores ``grid_mode``, so each part goes on its own."""
    if data.dtype.kind != "c":
        return getattr(theirs, name)(data.astype(float), *arguments, **options)
    imag = exact_result(name, data.imag, arguments, options | {"cval": 0})
    return exact_result(name, data.real, arguments, options) + 1j * imag


def check(found, exact, error, label):
    assert found.shape == exact.shape, label
    error *= max(1, abs(exact).max(initial=0))
    if found.dtype.kind == "b":
        is_clear = abs(exact - 0.5) > error
        assert_array_equal(found[is_clear], exact[is_clear] > 0.5, label)
        return
    if found.dtype.kind in "iu":
        limits = np.iinfo(found.dtype)
        exact, error = exact.clip(limits.min, limits.max), error + 0.5
    assert abs(found - exact).max(initial=0) <= error, label


@pytest.mark.sampled(4)
@pytest.mark.filterwarnings("ignore:It is recommended")
@pytest.mark.parametrize(
    ("order", "given", "result", "error", "rank"),
    [
        (o, *types, 1 + (o + i) % 3)
        for o in range(6)
        for i, types in enumerate(TYPES)
        if (o + i // 2) % 2
    ],
)
def test_random_calls(order, given, result, error, rank):
    rng = np.random.default_rng([order, rank, *(given + result).encode()])
    names = ["map_coordinates", "affine_transform", "shift", "zoom", "rotate"][
        : 5 if rank == 2 else 4
    ]
    for mode in MODES:
        for name in names:
            # A position that rounding puts just past such an edge is inside, but not for SciPy.
            has_edge = mode in ("constant", "wrap")
            extents = EXTENTS[1:] if has_edge and name == "rotate" else EXTENTS
            shape = tuple(rng.choice(extents[: 7 if rank < 3 else 5], rank).tolist())
            data = noise(shape, given, rng.integers(1000)) * np.array(
                1 + 99 * (result == "i4"), given
            )
            arguments, options = arguments_of(name, shape, has_edge, rng)
            # SciPy's prefilter is inexact where it reflects a short axis.
            is_inexact = mode in ("reflect", "grid-mirror") and min(shape) < 30
            prefilter = bool(rng.integers(4)) and not is_inexact
            options |= {"order": order, "mode": mode, "cval": 0.75, "prefilter": prefilter}
            found = getattr(ours, name)(data, *arguments, output=result, **options)
            assert found.dtype == result
            if has_edge and name == "zoom" and not options["grid_mode"]:
                options["mode"] = "mirror"  # The same, since no position is outside.
            exact = exact_result(name, data, arguments, options)
            check(found, exact, error, f"{name} of {shape} by {arguments}, {options}")
