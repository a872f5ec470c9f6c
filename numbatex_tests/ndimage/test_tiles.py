"""A result that is made in tiles is the whole one, which the other tests compare with SciPy's."""

from functools import partial

import numpy as np
import pytest
import scipy.ndimage as theirs
from numpy.testing import assert_allclose, assert_array_equal

from numbatex import ndimage as ours
from numbatex.sampling.boundaries import MODES
from numbatex_tests.ndimage.stores import Ramp, Sliced, assert_same, least_memory
from numbatex_tests.ndimage.test_against_scipy import noise, pytestmark  # noqa: F401

SHAPES = {1: (4000,), 2: (330, 290)}


def calls_for(shape, rng):
    """Each reaches past the edges, and some by many periods. Every axis moves."""
    rank, extents = len(shape), np.array(shape)
    turn = np.linalg.qr(rng.normal(size=(rank, rank)))[0] * rng.uniform(0.7, 1.3)
    yield "affine_transform", turn, rng.uniform(-1, 2, rank) * extents
    yield "shift", rng.choice([-1, 1], rank) * rng.choice([0.5, 3, 41.3, 7 * shape[0] + 0.5], rank)
    yield "zoom", rng.uniform(0.6, 1.2, rank)
    if rank == 2:
        yield "rotate", rng.choice([45, 90, -17.3])
    points = rng.integers(-2 * extents, 3 * extents, (150, rank)).T + rng.choice([0, 0.5, 0.3], 150)
    points[:, :6] = np.outer(extents - 1, [0, 1, -1, 2, -2, 3])
    points[0, 6:12] = np.nan, np.inf, -np.inf, 1e30, -(2.0**55), -1e-300
    yield "map_coordinates", points


def in_tiles(name, data, *arguments, parts=3, **options):
    """Returns the result, and how many tiles were written."""
    whole = getattr(ours, name)(data, *arguments, **options)
    out = Sliced(np.empty_like(whole))
    call = partial(getattr(ours, name), Sliced(data), *arguments, **options | {"output": out})
    assert call(max_memory=least_memory(call) * 2 + data.nbytes // parts) is out
    assert_same(out.data, whole, options.get("order"), f"{name} by {arguments}, {options}")
    return out.data, len(out.writes)


SLOW = [(0, "i8", 2), (2, "f8", 1), (3, "f4", 2), (4, "u2", 1), (3, "c8", 1)]


@pytest.mark.filterwarnings("ignore:It is recommended")
@pytest.mark.parametrize(
    ("order", "dtype", "rank"),
    [(1, "f4", 2), *(pytest.param(*case, marks=pytest.mark.sampled(0)) for case in SLOW)],
)
def test_every_function_and_mode(order, dtype, rank):
    rng, data, counts = np.random.default_rng(order), noise(SHAPES[rank], dtype), []
    for mode in MODES:
        for name, *arguments in calls_for(data.shape, rng):
            counts.append(in_tiles(name, data, *arguments, order=order, mode=mode, cval=0.7)[1])
    assert np.median(counts) > 3


@pytest.mark.sampled(0)
def test_the_worst_data_for_the_widest_spline():
    data = noise((700, 800), "f4") - 0.5
    data += np.indices(data.shape).sum(0) % 2 * 2 - 1
    assert in_tiles("shift", data, (3.3, -40.5), order=5, mode="grid-wrap", parts=1)[1] > 4


@pytest.mark.sampled(0)
def test_the_least_memory_that_is_accepted_keeps_the_accuracy():
    data = noise((3000,), "f4") - 0.5 + np.resize(np.float32([1, -1]), 3000)
    call = partial(ours.shift, data, 3.3, order=5, mode="mirror")
    assert_same(call(max_memory=(least := least_memory(call))), call(), 5)
    with pytest.raises(ValueError, match="too small"):
        call(max_memory=least - 1)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("order", "output"), [(3, "f4"), (2, "i2")])
def test_the_spline_filters(order, output):
    data = noise((400, 330), "f4") * 100
    for mode in ("mirror", "nearest", "grid-wrap"):
        options = {"order": order, "mode": mode, "output": output}
        for name, more in ("spline_filter", {}), ("spline_filter1d", {"axis": 0}):
            found, count = in_tiles(name, data, **options, **more)
            expected = getattr(theirs, name)(data, **options | {"output": float}, **more)
            assert count > 1
            assert_allclose(found, expected, atol=1.01 if output == "i2" else 1e-3)


@pytest.mark.sampled(0)
def test_axes_that_stay_and_a_rank_past_a_shaders():
    data = noise((3, 2, 40, 50, 3), "f4")
    found, count = in_tiles("rotate", data, 30.0, (2, 3), order=1, parts=20)
    assert count > 10
    assert_allclose(found, theirs.rotate(data, 30.0, (2, 3), order=1), atol=1e-5)


@pytest.mark.sampled(0)
@pytest.mark.parametrize("axes", [2, 3])
def test_a_prepared_input_fills_a_store(axes):
    data = noise((150, 140, 8)[:axes], "f4")
    out = Sliced(np.empty_like(data))
    with ours.prepare(data) as prepared:
        call = partial(ours.rotate, prepared, 20.0, reshape=False, output=out)
        call(max_memory=least_memory(call) * 2 + data.nbytes // 3)
    assert len(out.writes) > 1
    assert_allclose(out.data, theirs.rotate(data, 20.0, reshape=False), atol=1e-5)


def test_a_small_region_of_a_huge_array_is_all_that_is_read():
    ramp, corner = Ramp((300_000, 400_000), (0.5, -0.25)), np.array([150_000.25, 300_000.5])
    found = ours.affine_transform(ramp, np.eye(2), corner, (64, 64), order=1)
    y, x = np.indices((64, 64)) + corner[:, None, None]
    assert_allclose(found, 0.5 * y - 0.25 * x, atol=1e-4)
    assert ramp.elements_read == 65 * 65


def test_wrapping_reads_the_two_ends_and_nothing_between():
    ramp = Ramp((100_000, 100_000), (1, 0.5))
    found = ours.affine_transform(ramp, [1, 1], -8, (16, 16), order=1, mode="grid-wrap")
    y, x = (np.indices((16, 16)) - 8) % 100_000
    assert_array_equal(found, y + 0.5 * x)
    assert ramp.elements_read == 17 * 17


def test_what_lies_outside_reads_nothing():
    ramp = Ramp((100_000, 100_000), (1, 1))
    assert (ours.affine_transform(ramp, [1, 1], -99, (16, 16), order=1, cval=7) == 7).all()
    assert not ramp.reads


@pytest.mark.sampled(1)
@pytest.mark.parametrize("kind", ["scattered", "diagonal", "clusters"])
def test_points_in_a_huge_array_read_only_their_surroundings(kind):
    rng, ramp = np.random.default_rng(0), Ramp((200_000, 200_000), (0.5, -0.5))
    points = {
        "scattered": rng.uniform(0, 199_999, (2, 40)),
        "diagonal": np.linspace((0, 7), (20_000, 20_007), 5000).T,
        "clusters": rng.uniform(0, 50, (2, 5000)) + rng.choice([0, 190_000], 5000),
    }[kind]
    points[:, 3] = -1
    expected = np.where(points[0] < 0, 9, 0.5 * (points[0] - points[1]))
    assert_allclose(ours.map_coordinates(ramp, points, order=1, cval=9), expected, atol=0.02)


def test_a_point_in_the_middle_of_a_smooth_field_may_go_anywhere():
    data = noise((300, 310), "f4")
    field = np.indices(data.shape) * 0.9 + 3.3
    field[:, 100, 120] = 290.5, 2.5
    stored = Sliced(field)
    for coordinates in stored, [Sliced(field[0]), field[1]]:
        found = ours.map_coordinates(Sliced(data), coordinates, order=1, max_memory=1 << 20)
        assert_allclose(found, theirs.map_coordinates(data, field, order=1), atol=1e-6)
    assert len(stored.reads) > 4 and stored.elements_read == field.size


def test_tiles_follow_the_chunks():
    data = noise((300, 410), "f4")
    out = Sliced(np.empty_like(data), chunks=(48, 50))
    ours.rotate(data, 10.0, reshape=False, output=out, order=1, max_memory=300_000)
    assert len(out.writes) > 4
    assert all(y.start % 48 == 0 == x.start % 50 for y, x in out.writes)
    assert_allclose(out.data, theirs.rotate(data, 10.0, reshape=False, order=1), atol=1e-5)


def test_empty_arrays_and_foreign_byte_orders():
    assert ours.zoom(Sliced(np.zeros((0, 5), "f4")), 2, order=1).shape == (0, 10)
    data = noise((40, 50), ">f4")
    out = Sliced(np.empty_like(data))
    ours.shift(Sliced(data), 1.5, out, order=1, max_memory=20_000)
    assert_allclose(out.data, theirs.shift(data, 1.5, order=1), atol=1e-6)
