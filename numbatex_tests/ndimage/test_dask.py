"""Dask arrays give lazy results, whose chunks need only the input's chunks near them."""

import pickle
import sys
import threading

import numpy as np
import pytest
import scipy.ndimage as theirs
from numpy.testing import assert_allclose, assert_array_equal

from numbatex import ndimage as ours
from numbatex.workspaces import memory
from numbatex_tests.ndimage.stores import Sliced, assert_same
from numbatex_tests.ndimage.test_against_scipy import noise, pytestmark  # noqa: F401
from numbatex_tests.ndimage.test_tiles import calls_for
from numbatex_tests.support import run_python

da = pytest.importorskip("dask.array")
dask, graphs = map(pytest.importorskip, ("dask", "numbatex.ndimage.graphs"))
DATA = noise((200, 240), "f4")
FIELD = np.indices(DATA.shape) * 0.9 + 3.25


def watched(data=DATA, chunks=40):
    """A dask array, and what notes each chunk that is read."""
    store = Sliced(data)
    store.ndim = data.ndim
    return da.from_array(store, chunks, name=False, meta=data[:0]).map_blocks(np.copy), store


def corners(store):
    return sorted({tuple(part.start for part in box) for box in store.reads})


@pytest.mark.filterwarnings("ignore:It is recommended")
@pytest.mark.parametrize(
    ("order", "modes"),
    [(1, ["wrap"]), pytest.param(3, ["constant", "grid-wrap"], marks=pytest.mark.sampled(0))],
)
def test_every_function_and_mode(order, modes):
    rng, lazy = np.random.default_rng(7), da.from_array(DATA, ((90, 1, 0, 109), 96))
    for mode in modes:
        for name, *arguments in calls_for(DATA.shape, rng):
            function, options = getattr(ours, name), {"order": order, "mode": mode, "cval": 0.7}
            found = function(lazy, *arguments, **options)
            assert isinstance(found, da.Array)
            assert_same(found.compute(), function(DATA, *arguments, **options), order, name + mode)


@pytest.mark.sampled(0)
def test_the_spline_filters():
    lazy = da.from_array(DATA, 64)
    for name, options in ("spline_filter", {}), ("spline_filter1d", {"axis": 0}):
        options |= {"mode": "grid-wrap", "output": "f4"}
        found = getattr(ours, name)(lazy, **options)
        assert_allclose(found, getattr(theirs, name)(DATA, **options), atol=1e-5)


def test_nothing_is_read_until_a_chunk_needs_it():
    lazy, store = watched()
    moved = ours.shift(lazy, (-0.5, 45.5), order=1, mode="grid-wrap")
    assert not store.reads and (moved.chunks, moved.dtype) == (lazy.chunks, lazy.dtype)
    moved.blocks[1, 1].compute()
    assert corners(store) == [(40, 0), (40, 200), (80, 0), (80, 200)]


def test_a_turned_chunk_does_without_the_corners_of_its_bounds():
    (lazy, store), turn = watched(chunks=20), np.array([[1, 1], [-1, 1]]) * 0.7
    found = ours.affine_transform(lazy, turn, (30.1, 120.1), (100, 100), order=1, chunks=100)
    assert_allclose(
        found, theirs.affine_transform(DATA, turn, (30.1, 120.1), (100, 100), order=1), atol=1e-5
    )
    floors = np.floor(turn @ np.indices((100, 100)).reshape(2, -1) + [[30.1], [120.1]]).T
    near = {
        tuple(c) for k in np.ndindex(6, 6) for c in np.unique((floors + k - 2) // 20 * 20, axis=0)
    }
    assert set(corners(store)) <= near and len(near) < 0.75 * 8 * 8


@pytest.mark.parametrize("kind", ["numpy", "dask", "list", "store"])
def test_coordinates_of_each_kind_read_only_the_chunks_they_reach(kind):
    (lazy, store), (lazy_field, field_store) = watched(), watched(FIELD, (1, 40, 40))
    forms = {"numpy": FIELD, "dask": lazy_field, "list": [lazy_field[0], FIELD[1]]}
    found = ours.map_coordinates(lazy, forms.get(kind, field_store), order=1)
    assert not store.reads and not field_store.reads and found.chunksize == (40, 40)
    found.blocks[0, 2].compute()
    assert corners(store) == [(0, 40), (0, 80)]
    assert_allclose(found, theirs.map_coordinates(DATA, FIELD, order=1), atol=1e-6)


def noisy(calls):
    """A dask array that differs each time that it is computed."""

    def with_noise(chunk, block_id=None):
        calls.append(block_id)
        return chunk + np.float32(len(calls))

    return da.from_array(DATA, 40).map_blocks(with_noise, meta=DATA[:0])


@pytest.mark.parametrize("case", ["small input", "large input", "coordinates in memory"])
def test_an_input_that_is_computed_is_computed_once(monkeypatch, case):
    calls, (field, store) = [], watched(FIELD, (2, 100, 120))
    if case == "large input":
        monkeypatch.setattr(graphs, "_SMALL_BYTES", 0)
    elif case == "coordinates in memory":
        field = da.from_array(FIELD, (2, 100, 120))
    lazy = ours.map_coordinates(given := noisy(calls), field, order=1)
    assert not calls and bool(store.reads) == (case == "large input")
    found, data = dask.compute(lazy, given)
    assert_allclose(found, theirs.map_coordinates(data, FIELD, order=1), atol=1e-5)
    assert len(calls) == given.npartitions
    if case != "small input":
        calls.clear()
        lazy.blocks[0, 0].compute()
        assert sorted(calls) == list(np.ndindex(3, 3))


def test_coordinates_that_leave_the_chunks_chosen_for_them(monkeypatch):
    monkeypatch.setattr(graphs, "_SMALL_BYTES", 0)
    field, store = watched(FIELD.copy(), (2, 100, 120))
    lazy = ours.map_coordinates(noisy([]), field, order=1)
    store.data += 50
    with pytest.raises(RuntimeError, match="Persist or store coordinates"):
        lazy.compute()


def test_a_store_is_read_when_the_tasks_run_as_dasks_own_arrays_read_it():
    store, field = Sliced(DATA * 0), da.from_array(FIELD, 120)
    store.ndim = 2
    results = [ours.map_coordinates(a, field, order=1) for a in (store, da.from_array(store, 50))]
    store.data = DATA
    for found in results:
        assert_allclose(found, theirs.map_coordinates(DATA, FIELD, order=1), atol=1e-6)


def test_scattered_points_skip_the_chunks_between_them():
    (lazy, store), points = watched(), np.array([[5.5, 190.5, -3], [230.5, 7.5, 100]])
    found, expected = (
        side.map_coordinates(a, points, order=1) for side, a in ((ours, lazy), (theirs, DATA))
    )
    points[:] = 100
    assert_allclose(found, expected, atol=1e-6)
    assert corners(store) == [(0, 200), (160, 0)]


@pytest.mark.parametrize("wrap", [np.asarray, Sliced, lambda data: ours.prepare(data, 1)])
def test_dask_coordinates_in_an_input_that_is_not_dasks(wrap):
    found = ours.map_coordinates(wrap(DATA), da.from_array(FIELD, 100), order=1)
    assert found.chunksize == (100, 100)
    assert_allclose(found, theirs.map_coordinates(DATA, FIELD, order=1), atol=1e-6)


def test_a_lazy_result_outlives_its_inputs_contents():
    field, expected = da.from_array(FIELD, 120), theirs.map_coordinates(DATA, FIELD, order=1)
    with ours.prepare(data := DATA.copy(), 1) as prepared:
        results = [ours.map_coordinates(given, field, order=1) for given in (data, prepared)]
    data[:] = 0
    for found in results:
        assert_allclose(found, expected, atol=1e-6)


@pytest.mark.skipif(sys.platform == "darwin", reason="the file's name cannot be checked there")
def test_a_memmap_goes_into_the_graph_as_its_name(tmp_path):
    np.save(tmp_path / "a.npy", DATA)
    part, points = np.load(tmp_path / "a.npy", mmap_mode="r")[:2:-1, 5:], FIELD[:, :9, :9]
    found = ours.map_coordinates(part, da.from_array(points), order=1)
    stored = pickle.dumps(found)
    assert len(stored) < DATA.nbytes / 10
    assert_allclose(pickle.loads(stored), theirs.map_coordinates(part, points, order=1), atol=1e-6)


@pytest.mark.parametrize("max_memory", [None, 200_000])
def test_an_output_array_computes_each_chunk_once_and_leaves_no_thread(max_memory):
    lazy, store = watched(chunks=-1)
    before, out = set(threading.enumerate()), np.empty_like(DATA)
    ours.shift(lazy.rechunk(50), 0.5, out, order=1, max_memory=max_memory)
    assert len(store.reads) == 1
    assert all("numbatex" in thread.name for thread in set(threading.enumerate()) - before)
    assert_allclose(out, theirs.shift(DATA, 0.5, order=1), atol=1e-6)


def test_an_output_array_computes_only_what_it_needs_and_obeys_the_scheduler():
    (lazy, store), seen, points = watched(), set(), np.array([[5.5, 190.5], [230.5, 7.5]])
    store.hook = lambda: seen.add(threading.current_thread())
    with dask.config.set(scheduler="sync"):
        found = ours.map_coordinates(lazy, da.from_array(points), np.empty(2, "f4"), order=1)
    assert corners(store) == [(0, 200), (160, 0)] and seen == {threading.current_thread()}
    assert_allclose(found, theirs.map_coordinates(DATA, points, order=1), atol=1e-6)


def test_a_small_result_waits_in_place_of_a_large_input(monkeypatch):
    monkeypatch.setattr(memory, "free_on_host", lambda: DATA.nbytes)
    monkeypatch.delattr("tempfile.TemporaryFile")
    out = ours.zoom(da.from_array(DATA, 100), 0.25, np.empty((50, 60), "f4"), order=1)
    assert_allclose(out, theirs.zoom(DATA, 0.25, order=1), atol=1e-5)


def test_the_results_chunks_and_name():
    lazy = da.from_array(DATA, (50, 60))
    assert ours.zoom(lazy, 1.5, order=1).chunks == ((50,) * 6, (60,) * 6)
    assert ours.rotate(lazy, 90, chunks=(128, -1), output="f8").chunks == ((128, 112), (200,))
    assert ours.zoom(lazy, 0.0).compute().shape == (0, 0)
    first, again, *others = (
        ours.shift(lazy, amount, cval=cval).name
        for amount, cval in ((1, 0), (1, 0), (1 + 1e-15, 0), (1, 2))
    )
    assert first == again and first not in others


def test_an_output_array_is_filled_at_once_even_if_the_input_reads_it():
    lazy, store = watched(DATA.copy())
    assert ours.rotate(lazy, 70, reshape=False, output=store, order=1, max_memory=200_000) is store
    assert len(store.writes) > 1
    assert_allclose(store.data, theirs.rotate(DATA, 70, reshape=False, order=1), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"stream": 0}, ValueError, "omit stream"),
        ({"device": "tpu"}, ValueError, "tpu"),
        ({"mode": "edge"}, RuntimeError, "edge"),
        ({"max_memory": 100}, ValueError, "too small"),
        ({"output": "c8"}, RuntimeError, "real dtype"),
        ({"output": DATA * 0, "chunks": 8}, TypeError, "chunks=8"),
        ({"output": da.zeros(DATA.shape)}, TypeError, "no memory to fill"),
    ],
)
def test_mistakes_show_before_anything_is_computed(options, error, words):
    with pytest.raises(error, match=words):
        ours.shift(da.from_array(DATA), 1.5, **options)


def test_arrays_that_misdescribe_their_chunks():
    lazy = da.from_array(DATA, 100)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ours.shift(lazy[lazy[:, 0] > 0.5], 1)
    with pytest.raises(TypeError, match=r"dask\.array\.ma\.filled"):
        ours.shift(da.ma.masked_less(lazy, 0.5), 1)
    with pytest.raises(TypeError, match=r"chunk of a dask array should be .* float32, and is"):
        ours.shift(lazy.map_blocks(np.float64, dtype="f4"), 0.5, order=1).compute()


def test_the_graph_grows_linearly():
    turned = ours.rotate(da.zeros((6400, 6400), chunks=64), 30, reshape=False, order=1)
    tasks = turned.dask.layers[turned.name]
    assert len(tasks) == 10_000 and max(len(task[1]) for task in tasks.values()) <= 9


@pytest.mark.sampled(0)
def test_nothing_imports_dask_until_the_user_has():
    source = """
    import sys, numpy as np, numbatex as nt
    nt.ndimage.zoom(np.zeros((0, 4)), 2)
    print({"dask", "tqdm", "psutil", "zarr", "h5py"} & set(sys.modules))
    """
    assert run_python(source) == "set()"


@pytest.mark.sampled(0)
def test_a_cluster_of_two_processes_and_a_zarr_store(tmp_path, device, monkeypatch):
    distributed, zarr = pytest.importorskip("distributed"), pytest.importorskip("zarr")
    zarr.create_array(tmp_path / "in", data=DATA, chunks=(50, 60))
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        lazy, field = da.from_zarr(tmp_path / "in"), da.from_array(FIELD, (2, 100, 120))
        options = {"order": 1, "mode": "grid-wrap"}
        ours.rotate(lazy, 30, chunks=64, **options).to_zarr(tmp_path / "out")
        found = zarr.open_array(tmp_path / "out")[...]
        assert_array_equal(found, ours.rotate(DATA, 30, **options))
        assert_allclose(found, theirs.rotate(DATA, 30, **options), atol=1e-5)
        expected = theirs.map_coordinates(DATA, FIELD, order=1)
        held = dask.delayed(np.asarray)(client.scatter(DATA))
        scattered = da.from_delayed(held, DATA.shape, DATA.dtype).rechunk(100)
        for given in lazy, lazy.persist(), lazy.rechunk((200, 30), method="p2p"), scattered:
            assert_allclose(ours.map_coordinates(given, field, order=1), expected, atol=1e-6)
            out = ours.map_coordinates(given, field, np.empty_like(DATA), order=1)
            assert_allclose(out, expected, atol=1e-6)
        monkeypatch.setattr(graphs, "_SMALL_BYTES", 0)
        found = ours.map_coordinates(lazy.persist(), field + 0, order=1)
        assert len(dask.optimize(found.blocks[0, 0])[0].dask) < lazy.npartitions
        assert_allclose(found, expected, atol=1e-6)
        imported = client.run(lambda: "numbatex.ndimage.graphs" in __import__("sys").modules)
        assert list(imported.values()) == [True, True]
