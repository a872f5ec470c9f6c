"""Files and stores as inputs and outputs, the bound on memory, and calls that end early."""

import io
import os
import shutil
import signal
import tempfile
import threading
import time
import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.ndimage as theirs
from numpy.testing import assert_allclose, assert_array_equal

from numbatex import ndimage as ours
from numbatex.ndimage.tiling import lanes, layouts
from numbatex.workspaces import memory
from numbatex_tests.ndimage.stores import Sliced, opaque
from numbatex_tests.ndimage.test_against_scipy import noise, pytestmark  # noqa: F401

DATA = noise((200, 240), "f4")
TURNED = theirs.rotate(DATA, 70.0, reshape=False, order=1)
turn = partial(ours.rotate, angle=70.0, reshape=False, order=1)


@pytest.fixture(autouse=True)
def with_lanes(monkeypatch):
    """Tiles as small as these would not be worth a second thread."""
    monkeypatch.setattr(layouts, "OVERHEAD_BYTES", 1)


def memmaps(path):
    DATA.tofile(path)
    os.link(path, path.with_suffix(".link"))
    return [np.memmap(p, "f4", "r+", shape=DATA.shape) for p in (path, path.with_suffix(".link"))]


def zarrs(path, in_memory=False):
    zarr = pytest.importorskip("zarr")
    store = zarr.storage.MemoryStore() if in_memory else path
    first = zarr.create_array(store, name="a", data=DATA, chunks=(100, 80))
    return first, zarr.open_array(store, path="a") if in_memory else zarr.open_array(path / "a")


def datasets(path):
    h5py = pytest.importorskip("h5py")
    first = h5py.File(path, "w").create_dataset("a", data=DATA)
    first.file["link"] = first
    return first, h5py.File(path, "r+")["link"]


def dataset_and_memmap(path):
    first, _ = datasets(path)
    first.file.flush()
    return first, np.memmap(path, "f4", "r+", first.id.get_offset(), DATA.shape)


def renamed(path):
    DATA.tofile(path)
    first = np.memmap(path, "f4", "r", shape=DATA.shape)
    if os.name == "nt":
        pytest.skip("a mapped file cannot be renamed on Windows")
    moved = path.rename(path.with_suffix(".old"))
    path.touch()
    return first, np.memmap(moved, "f4", "r+", shape=DATA.shape)


def lent(path):
    """As with a tensor from a memmap, nothing leads from the array back to the file."""
    first, second = memmaps(path)
    return np.from_dlpack(first), second


def zarr_and_its_chunk(path):
    first = pytest.importorskip("zarr").create_array(
        path, data=DATA, chunks=DATA.shape, compressors=None
    )
    return first, np.memmap(path / "c/0/0", "f4", "r+", shape=DATA.shape)


def with_a_decoy(path):
    first, second = memmaps(path)
    wrapper = opaque(first)
    wrapper.flat_field = np.ones_like(DATA)
    return wrapper, second


#: Each gives two handles on one new copy of the data.
HANDLES = {
    "memmap": memmaps,
    "renamed": renamed,
    "lent": lent,
    "zarr and its chunk": zarr_and_its_chunk,
    "decoy": with_a_decoy,
    "zarr": zarrs,
    "zarr in memory": partial(zarrs, in_memory=True),
    "h5py": datasets,
    "h5py and memmap": dataset_and_memmap,
    "array": lambda path: [DATA.copy()] * 2,
    "wrapper": lambda path: (Sliced(data := DATA.copy()), data),
    "opaque": lambda path: (opaque(data := DATA.copy()), opaque(data)),
}


def contents(array):
    return array[0 : DATA.shape[0], 0 : DATA.shape[1]]


@pytest.mark.parametrize("kind", ["memmap", "zarr", "zarr in memory", "h5py"])
def test_from_one_store_straight_into_another(kind, tmp_path, monkeypatch):
    monkeypatch.delattr(tempfile, "TemporaryFile")
    (source, _), (out, _) = (HANDLES[kind](tmp_path / name) for name in "ab")
    assert turn(source, output=out, max_memory=300_000) is out
    assert_allclose(contents(out), TURNED, atol=1e-5)
    assert_array_equal(turn(source), contents(out), strict=True)


@pytest.mark.parametrize("max_memory", [None, 500_000, 200_000])
@pytest.mark.parametrize("kind", HANDLES)
def test_an_output_that_is_the_inputs_own_storage(kind, max_memory, tmp_path):
    source, out = HANDLES[kind](tmp_path / "a")
    turn(source, output=out, max_memory=max_memory)
    assert_allclose(contents(out), TURNED, atol=1e-5)


def test_a_memmap_goes_straight_into_a_zarr_array_beside_it(tmp_path, monkeypatch):
    monkeypatch.delattr(tempfile, "TemporaryFile")
    np.save(tmp_path / "in.npy", DATA)
    out, _ = zarrs(tmp_path / "out")
    turn(np.load(tmp_path / "in.npy", mmap_mode="r"), output=out, max_memory=300_000)
    assert_allclose(contents(out), TURNED, atol=1e-5)


def test_an_output_that_is_the_coordinates_own_storage():
    field = np.indices(DATA.shape) * 0.9
    expected = theirs.map_coordinates(DATA, field, order=1)
    out = Sliced(field[0, ::-1].view("f4")[:, ::2])
    ours.map_coordinates(DATA, field, out, order=1, max_memory=300_000)
    assert_allclose(out.data, expected, atol=1e-6)


def test_with_no_room_to_wait_nothing_is_written(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    both = Sliced(DATA.copy())
    with pytest.raises(OSError, match=r"192000 bytes.*TMPDIR"):
        turn(both, output=both, max_memory=100_000)
    assert not both.writes


def peak_of(call):
    call()  # Compiling takes memory too.
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", ["linear", "cubic", "points", "filter", "in place"])
def test_temporaries_stay_within_max_memory(name):
    data = noise((1100, 1000), "f4")
    out, points = np.empty_like(data), noise((2, 200, 200)) * 1000
    call = {
        "linear": partial(turn, Sliced(data), output=Sliced(out)),
        "cubic": partial(turn, data, output=out, order=3),
        "points": partial(ours.map_coordinates, Sliced(data), points, out[:200, :200], order=1),
        "filter": partial(ours.spline_filter, data, output=out),
        "in place": partial(turn, data, output=data),
    }[name]
    assert peak_of(partial(call, max_memory=2 << 20)) < 2 << 20


@pytest.mark.sampled(0)
def test_by_default_it_keeps_within_what_is_free(monkeypatch):
    monkeypatch.setattr(memory, "free_on_host", lambda: 4 << 20)
    data = noise((1500, 1500), "f4")
    out = np.empty_like(data)
    assert peak_of(partial(turn, data, output=out, order=3, device="cpu")) < 4 << 20
    assert_allclose(out, theirs.rotate(data, 70.0, reshape=False), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"max_memory": 100}, ValueError, r"max_memory=100 is too small.* takes \d+ bytes"),
        ({"max_memory": 0}, ValueError, "max_memory=0"),
        ({"max_memory": "1GB"}, TypeError, "max_memory='1GB'"),
        ({"chunks": 64}, TypeError, "chunks=64 is for dask"),
        ({"output": Sliced(np.zeros((3, 3)))}, RuntimeError, "output has shape"),
        ({"output": Sliced(DATA.astype("c8"))}, RuntimeError, "real dtype"),
    ],
)
def test_bad_arguments_are_refused_before_any_read(options, error, words):
    with pytest.raises(error, match=words):
        turn(source := Sliced(DATA), **options)
    assert not source.reads


def test_stores_that_cannot_serve(tmp_path):
    liar = Sliced(DATA)
    liar.dtype = np.dtype("i2")
    with pytest.raises(TypeError, match=r"should be .* int16, and is .* float32"):
        turn(liar)
    with pytest.raises(TypeError, match=r"is sparse.*todense"):
        turn(pytest.importorskip("scipy.sparse").csr_array(DATA))
    with pytest.raises(TypeError, match="slice of a Sliced has masked elements"):
        turn(Sliced(np.ma.masked_less(DATA, 0.5)))
    zarrs(tmp_path)
    with pytest.raises(ValueError, match="read-only"):
        turn(DATA, output=pytest.importorskip("zarr").open_array(tmp_path / "a", mode="r"))
    with pytest.raises(TypeError, match=r"is not an array.*zarr\.open"):
        turn(tmp_path / "a")
    with pytest.raises(TypeError, match=r"neither a dtype nor an array.*zarr\.create_array"):
        turn(DATA, output="turned.zarr")
    np.savez(tmp_path / "both.npz", scan=DATA)
    with np.load(tmp_path / "both.npz") as both, pytest.raises(TypeError, match="such as 'scan'"):
        turn(both)


def tile_threads():
    return [thread for thread in threading.enumerate() if thread.name == "numbatex tiles"]


def on_third_call(action):
    calls = iter(range(10**6))
    return lambda: action() if next(calls) == 2 else None


def fail():
    raise OSError("the disk is gone")


def interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    time.sleep(0.2)


@pytest.mark.parametrize(
    ("side", "action", "error"),
    [("read", fail, OSError), ("writ", fail, OSError), ("read", interrupt, KeyboardInterrupt)],
)
def test_a_failure_or_an_interrupt_ends_the_call_and_its_threads(side, action, error):
    if action is interrupt and not hasattr(signal, "pthread_kill"):
        pytest.skip("needs POSIX signals")
    if action is interrupt and signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        pytest.skip("needs Ctrl-C, which a shell's background job ignores")
    source, out = Sliced(DATA), Sliced(np.empty_like(DATA))
    (source if side == "read" else out).hook = on_third_call(action)
    with pytest.raises(error) as caught:
        turn(source, output=out, max_memory=100_000)
    assert not tile_threads() and len((source if side == "read" else out).reads + out.writes) < 12
    assert action is interrupt or f"was {side}ing [" in caught.value.__notes__[0]
    frames = [entry.frame.f_locals for entry in caught.traceback[1:]]
    assert not [name for frame in frames for name in frame if name in ("tile", "blocks")]
    turn(source, output=out, max_memory=100_000)
    assert len(out.writes) > 30
    assert_allclose(out.data, TURNED, atol=1e-5)


def test_only_the_callers_thread_touches_a_store_that_is_not_known():
    seen, counts = set(), []

    def note():
        seen.add(threading.current_thread())
        counts.append(len(tile_threads()))

    turn(Sliced(DATA, hook=note), output=(out := Sliced(DATA * 0, hook=note)), max_memory=200_000)
    assert seen == {threading.current_thread()} and max(counts) > 1
    assert_allclose(out.data, TURNED, atol=1e-5)


def test_a_call_from_within_h5py_starts_no_thread_that_could_wait_for_its_lock(
    tmp_path, monkeypatch
):
    dataset, _ = datasets(tmp_path / "a")
    out = dataset.file.create_dataset("out", DATA.shape, "f4")
    monkeypatch.setattr(lanes.Lanes, "_run_threads", None)  # So it fails where it would hang.
    dataset.file.visititems(lambda name, found: turn(found, output=out, max_memory=200_000))
    assert_allclose(contents(out), TURNED, atol=1e-5)


@pytest.mark.parametrize(("is_terminal", "patience"), [(True, 0), (True, 60), (False, 0)])
def test_only_a_long_call_on_a_terminal_shows_its_progress(monkeypatch, is_terminal, patience):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr(lanes, "_PATIENCE", patience)
    turn(Sliced(DATA), max_memory=100_000)
    assert ("tile/s" in screen.getvalue()) == (is_terminal and not patience)
    assert not [thread for thread in threading.enumerate() if "tqdm" in type(thread).__module__]
