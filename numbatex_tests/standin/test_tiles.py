"""nt.ndimage in tiles on a GPU, where a missing wait between streams shows as stale data."""

import threading
from functools import partial

import numpy as np
import pytest
import scipy.ndimage as theirs
from numpy.testing import assert_allclose

import numbatex as nt
from numbatex import ndimage
from numbatex.errors import OutOfMemoryError
from numbatex.host.gpu import device, staging
from numbatex.ndimage import graphs, routes
from numbatex.ndimage.resampler import Method
from numbatex.ndimage.tiling import layouts, slabs
from numbatex.ndimage.tiling.mosaics import Grid
from numbatex.ndimage.tiling.resampling import Resample
from numbatex.resamplers.affine import Affine
from numbatex_tests.ndimage.stores import Sliced
from numbatex_tests.standin.libraries import CupyArray, Tensor, settled

DATA = np.random.default_rng(0).random((300, 320), np.float32)
OPTIONS = {"angle": 25.0, "reshape": False, "order": 1, "mode": "grid-wrap"}
TURNED = theirs.rotate(DATA, **OPTIONS)
turn = partial(ndimage.rotate, **OPTIONS)


@pytest.fixture(autouse=True)
def with_lanes(monkeypatch):
    """Tiles as small as these would not be worth a second thread."""
    monkeypatch.setattr(layouts, "OVERHEAD_BYTES", 1)


@pytest.fixture
def peaks(driver):
    """The device's memory in use after each allocation."""
    noted, allocate = [], driver.allocate
    driver.allocate = lambda *what: [allocate(*what), noted.append(driver.used)][0]
    return noted


@pytest.mark.parametrize("wrap", [np.asarray, Sliced])
def test_host_data_goes_through_a_few_streams_within_the_bound(driver, peaks, wrap):
    out = np.empty_like(DATA)
    turn(wrap(DATA), output=wrap(out), max_memory=400_000)
    assert_allclose(out, TURNED, atol=1e-5)
    assert len(driver.launches) > 8 and max(peaks) <= 400_000
    assert driver.calls["cuStreamCreate"] in (1 + 2, 1 + 3) and driver.used < 100


def test_lanes_share_one_large_block_where_small_ones_would_send_much_more(driver, peaks, copies):
    found = turn(DATA, angle=45.0, order=3, mode="nearest", max_memory=900_000)
    assert_allclose(found, theirs.rotate(DATA, 45, reshape=False, mode="nearest"), atol=1e-5)
    assert driver.calls["cuStreamCreate"] == 1 + 2 and 900_000 / 3 < max(peaks) <= 900_000


def test_data_that_does_not_fit_is_tiled_without_being_asked(driver):
    driver.capacity = DATA.nbytes
    assert_allclose(turn(DATA), TURNED, atol=1e-5)
    assert len(driver.launches) > 1


def test_a_small_region_of_a_large_array_is_all_that_is_uploaded(driver, peaks):
    large = np.zeros((2000, 2000), "f4")
    large[1000:1300, 500:820] = DATA
    found = ndimage.affine_transform(large, np.eye(2), (1000.5, 500.5), (64, 64), order=1)
    assert_allclose(found, theirs.shift(DATA, -0.5, order=1)[:64, :64], atol=1e-6)
    assert max(peaks) < 40_000


@pytest.mark.sampled(0)
@pytest.mark.parametrize("kind", [CupyArray, Tensor])
def test_coefficients_that_do_not_fit_beside_an_array_on_the_gpu(driver, kind):
    data = np.tile(DATA, (2, 2))
    driver.current.cupy = driver.current.torch = driver.stream()
    given, driver.capacity = kind(driver, data), int(2.9 * data.nbytes)
    allocate = driver.allocate
    # A library's pool hands a block out again at once, where the stand-in's frees are queued.
    driver.allocate = lambda *what: [driver.run_all(), allocate(*what)][1]
    found = turn(given, order=3)
    assert type(found) is kind
    assert_allclose(
        settled(driver, found), theirs.rotate(data, **OPTIONS | {"order": 3}), atol=1e-5
    )


def test_each_argument_may_be_on_either_side(driver):
    points = np.random.default_rng(1).uniform(-20, 340, (2, 40, 50))
    expected, place = theirs.map_coordinates(DATA, points, order=1), partial(CupyArray, driver)
    for wraps in (place, place, Sliced), (Sliced, place, place), (place, Sliced, place):
        given, where, out = (f(a) for f, a in zip(wraps, (DATA, points, expected * 0)))
        ndimage.map_coordinates(given, where, out, order=1, max_memory=200_000)
        found = out.data if type(out) is Sliced else settled(driver, out)
        assert_allclose(found, expected, atol=1e-6)


def test_an_array_on_the_gpu_is_turned_in_place_within_the_bound(driver):
    both = CupyArray(driver, DATA)
    turn(both, output=both, max_memory=200_000)
    assert_allclose(settled(driver, both), TURNED, atol=1e-5)


def test_a_failed_write_leaves_nothing_on_the_gpu(driver):
    def fail():
        raise OSError("the disk is full")

    with pytest.raises(OSError, match="full") as caught:
        turn(DATA, output=Sliced(DATA * 0, hook=fail), max_memory=400_000)
    driver.run_all(), nt.free_unused()
    assert caught.value and driver.used <= 1  # Waiting for the device takes a byte.
    assert "numbatex tiles" not in [thread.name for thread in threading.enumerate()]


def test_a_graph_cannot_capture_tiles(driver):
    given, side = CupyArray(driver, DATA), driver.stream()
    side.graph = []
    with pytest.raises(ValueError, match="cannot capture a call that works in tiles"):
        turn(given, output=given, max_memory=100_000, stream=side)
    side.graph = None


def test_a_task_of_dasks_joins_cupy_chunks_on_the_gpu(driver):
    grid, box = Grid(((100, 200), (150, 100, 70))), (slice(20, 120), slice(0, 200))
    affine, method = Affine.diagonal([1.0, 1.0], [-0.5, -30.5]), Method(1, "grid-wrap", 0.0, True)
    new_job = partial(Resample, DATA.shape, DATA.dtype, DATA.shape, method, affine)
    indices = grid.under(new_job(DATA.dtype).region(box))
    chunks = [CupyArray(driver, DATA[grid.box(index)].copy()) for index in indices]
    chunks[-1] = None  # It is as if no tap reached this one, and so it reads as zeros.
    data = DATA.copy()
    data[grid.box(indices[-1])] = 0
    recipe = graphs.Recipe(new_job, DATA.dtype, None, None, grid, DATA.dtype, None)
    found = graphs._chunk(recipe, box, indices, chunks, [])
    assert type(found) is CupyArray and not driver.calls["cuMemcpyDtoHAsync"]
    expected = theirs.shift(data, (0.5, 30.5), order=1, mode="grid-wrap")[box]
    assert_allclose(settled(driver, found), expected, atol=1e-6)


@pytest.fixture
def with_slabs(monkeypatch):
    monkeypatch.setattr(slabs, "_LEAST_SLAB_BYTES", DATA.nbytes // 10)


def pinned(driver, data):
    array = driver.pinned[driver.cuMemAllocHost(data.nbytes)].view(data.dtype).reshape(data.shape)
    array[...] = data
    return array


@pytest.fixture
def copies(driver):
    """The direction, the host's address and the bytes of each copy, as it is queued."""
    noted, up, down = [], driver.cuMemcpyHtoDAsync, driver.cuMemcpyDtoHAsync
    driver.cuMemcpyHtoDAsync = lambda *c: noted.append(("up", c[1], c[2])) or up(*c)
    driver.cuMemcpyDtoHAsync = lambda *c: noted.append(("down", c[0], c[2])) or down(*c)
    return noted


@pytest.mark.parametrize(("angle", "mode"), [(3.0, "constant"), (170.0, "grid-wrap")])
def test_the_download_begins_before_the_upload_ends(driver, with_slabs, copies, angle, mode):
    given, out = pinned(driver, DATA), pinned(driver, DATA * 0)
    turn(given, angle=angle, mode=mode, output=out)
    assert_allclose(out, theirs.rotate(DATA, angle, reshape=False, order=1, mode=mode), atol=1e-5)
    ways = [way for way, *_ in copies]
    assert "up" in ways[ways.index("down") :]
    assert sum(nbytes for way, _, nbytes in copies if way == "up") == DATA.nbytes
    starts = {"up": given.ctypes.data, "down": out.ctypes.data}
    assert all(0 <= at - starts[way] < DATA.nbytes for way, at, _ in copies)


@pytest.mark.parametrize(("angle", "mode"), [(-40.0, "constant"), (130.0, "grid-wrap")])
def test_a_turned_slab_waits_only_for_its_bands(driver, with_slabs, monkeypatch, angle, mode):
    monkeypatch.setattr(slabs, "_LEAST_BANDED", 1)
    sent, upload = [], driver.cuMemcpy2DAsync
    driver.cuMemcpy2DAsync = lambda c, s: sent.append(c.Height * c.WidthInBytes) or upload(c, s)
    out = turn(pinned(driver, DATA), angle=angle, mode=mode, output=pinned(driver, DATA * 0))
    assert_allclose(out, theirs.rotate(DATA, angle, reshape=False, order=1, mode=mode), atol=1e-5)
    assert sum(sent) < DATA.nbytes if mode == "constant" else sum(sent) == DATA.nbytes


def test_pageable_arrays_go_whole(driver, with_slabs):
    assert_allclose(turn(DATA, output=pinned(driver, DATA * 0)), TURNED, atol=1e-5)
    assert len(driver.launches) == 1


def test_pageable_tiles_go_up_and_come_down_through_a_ring_each(driver, monkeypatch):
    monkeypatch.setattr(staging, "BUFFER_BYTES", 4096)
    for module in staging, device:
        monkeypatch.setattr(module, "TOTAL_BYTES", 2 * staging._AHEAD * 4096)
    assert_allclose(turn(DATA, max_memory=400_000), TURNED, atol=1e-5)
    assert len(driver.pinned) == 2


def test_an_interrupt_among_the_slabs_leaves_nothing_on_the_gpu(driver, with_slabs, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Resample, "fill_tile", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        turn(pinned(driver, DATA), output=pinned(driver, DATA * 0))
    driver.run_all(), nt.free_unused()
    assert caught.value and driver.used <= 1


TALL = np.random.default_rng(2).random((2400, 40), np.float32)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("shift", {"shift": (900.5, 0.3), "mode": "grid-constant", "cval": 2.0}),
        ("shift", {"shift": (-70.5, 0.3), "mode": "grid-wrap"}),
        ("shift", {"shift": (0, 0.3), "mode": "nearest"}),
        ("spline_filter", {"mode": "reflect"}),
    ],
)
def test_each_slab_filters_the_planes_under_it(driver, with_slabs, copies, name, options):
    given, out = pinned(driver, TALL), pinned(driver, TALL * 0)
    getattr(ndimage, name)(given, output=out, **options)
    assert_allclose(out, getattr(theirs, name)(TALL, **options), atol=1e-5)
    ways = [way for way, *_ in copies]
    assert "up" in ways[ways.index("down") :]
    assert sum(nbytes for way, _, nbytes in copies if way == "up") <= TALL.nbytes


def test_slabs_that_would_each_filter_everything_are_not_made(driver, with_slabs, copies):
    found = turn(pinned(driver, DATA), angle=80.0, order=3, output=pinned(driver, DATA * 0))
    assert_allclose(found, theirs.rotate(DATA, **OPTIONS | {"angle": 80, "order": 3}), atol=1e-5)
    assert [way for way, *_ in copies] == ["up", "down"]


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("order", "kind"), [(1, "stacked"), (3, "stacked"), (3, "list"), (3, "prepared")]
)
def test_coordinates_go_up_while_the_result_comes_down(driver, with_slabs, copies, order, kind):
    points = pinned(driver, np.random.default_rng(1).uniform(-20, 340, (2, *DATA.shape)))
    given, options = pinned(driver, DATA), {"order": order, "mode": "nearest"}
    given = ndimage.prepare(given, **options) if kind == "prepared" else given
    where, out = list(points) if kind == "list" else points, pinned(driver, DATA * 0)
    ndimage.map_coordinates(given, where, out, **options)
    assert_allclose(out, theirs.map_coordinates(DATA, points, **options), atol=1e-5)
    ways = [way for way, *_ in copies]
    assert "up" in ways[ways.index("down") :]
    assert sum(nbytes for way, _, nbytes in copies if way == "up") == DATA.nbytes + points.nbytes


def test_slabs_wait_for_what_the_callers_stream_writes_into_pinned_memory(driver, with_slabs):
    given, out, side = pinned(driver, DATA * 0), pinned(driver, DATA * 0), driver.stream()
    side.add(lambda: np.copyto(given, DATA))
    assert_allclose(turn(given, output=out, stream=side), TURNED, atol=1e-5)
    assert len(driver.launches) == 10


def test_the_pool_keeps_its_memory_during_a_call_and_little_after_it(driver, monkeypatch):
    kept, driver.capacity = [], 4 << 30
    driver.cuMemPoolSetAttribute = lambda pool, _, nbytes: kept.append(int(nbytes))
    monkeypatch.setattr(routes, "SMALL_BYTES", 0)
    turn(DATA, max_memory=1 << 30)
    assert kept[-2] == 1 << 30 and 256 << 20 < kept[-1] <= driver.capacity / 8
    turn(Sliced(DATA), max_memory=200_000)
    assert kept[-1] == 64 << 20


def test_a_single_tile_waits_for_pinned_memory_too(driver):
    points, side = np.array([[5.5, 290.5], [300.5, 7.5]]), driver.stream()
    given, where = pinned(driver, DATA * 0), pinned(driver, points * 0)
    side.add(lambda: [np.copyto(given, DATA), np.copyto(where, points)])
    found = ndimage.map_coordinates(given, where, Sliced(np.empty(2, "f4")), order=1, stream=side)
    assert_allclose(found.data, theirs.map_coordinates(DATA, points, order=1), atol=1e-6)


def test_a_nearly_full_gpu_suggests_the_cpu_once(driver):
    driver.capacity = 6000
    with pytest.raises(OutOfMemoryError) as caught:
        turn(DATA)
    assert str(caught.value).count('device="cpu"') == 1


@pytest.mark.parametrize("kind", [CupyArray, Tensor])
def test_what_the_library_has_cached_counts_as_free(driver, kind):
    out, driver.current.cached = kind(driver, DATA * 0), 1 << 30
    driver.cuMemGetInfo = lambda: (0, 1 << 30)
    turn(DATA, output=out, max_memory=1 << 30)
    assert_allclose(settled(driver, out), TURNED, atol=1e-5)
    assert len(driver.launches) == 1


def test_a_host_array_that_is_turned_in_place_goes_up_whole(driver, with_slabs):
    both = pinned(driver, DATA)
    assert_allclose(turn(both, output=both), TURNED, atol=1e-5)
