"""A lazy result that is stored over its own input is right, or refused before any write."""

import pickle

import numpy as np
import pytest
import scipy.ndimage as theirs
from numpy.testing import assert_allclose, assert_array_equal

from numbatex import ndimage as ours
from numbatex.workspaces import memory
from numbatex_tests.ndimage.stores import Sliced, opaque
from numbatex_tests.ndimage.test_against_scipy import noise, pytestmark  # noqa: F401
from numbatex_tests.support import run_python

da, zarr, h5py = map(pytest.importorskip, ("dask.array", "zarr", "h5py"))
DATA = noise((60, 80), "f4")
MOVE = {"shift": (20.5, 40.5), "order": 1, "mode": "grid-wrap"}
MOVED = theirs.shift(DATA, **MOVE)
FIELD = np.indices(DATA.shape) - np.reshape(MOVE["shift"], (2, 1, 1))


def moved(array):
    return ours.shift(array, **MOVE)


def at_points(array):
    return ours.map_coordinates(array, da.from_array(FIELD, 20), order=1, mode="grid-wrap")


@pytest.fixture
def path(tmp_path):
    zarr.open_group(tmp_path / "group").create_array("a", data=DATA, chunks=(30, 40))
    return tmp_path / "group" / "a"


@pytest.mark.parametrize(
    "store",
    [
        lambda a, path: da.store(moved(a), zarr.open_array(path)),
        lambda a, path: da.store([at_points(a)], [zarr.open_array(path)], compute=False),
        lambda a, path: da.to_zarr(at_points(zarr.open_array(path)), zarr.open_array(path)),
        lambda a, path: (a + np.sqrt(2 * moved(a + 1))).T.T.real[::-1].store(zarr.open_array(path)),
        lambda a, path: np.clip(moved(a), 0, 1).map_blocks(abs).to_zarr(path, overwrite=True),
        lambda a, path: moved(at_points(a)).to_zarr(path.parent, "a", overwrite=True),
        lambda a, path: moved(a).astype("f8").to_zarr(path.parent, overwrite=True),
        lambda a, path: da.stack([moved(a)])[0].store(zarr.open_array(path)),
        lambda a, path: da.store(moved(at_points(a)).blocks[:], zarr.open_array(path)),
        lambda a, path: pickle.loads(pickle.dumps(at_points(a))).store(zarr.open_array(path)),
        lambda a, path: da.to_zarr(da.flip(moved(a)), path, overwrite=True),
        lambda a, path: da.store([moved(a), a * 0], [DATA.copy(), zarr.open_array(path)]),
    ],
)
def test_a_zarr_array_is_not_replaced(path, store):
    with pytest.raises(ValueError, match="cannot be stored over the array that it reads"):
        store(da.from_zarr(path), path)
    assert_array_equal(zarr.open_array(path), DATA)


@pytest.mark.sampled(0)
def test_the_first_call_of_a_process_is_checked(path):
    source = """
    import sys
    import dask.array as da
    from numbatex import ndimage
    try:
        da.to_zarr(ndimage.shift(da.from_zarr(sys.argv[1]), 1), sys.argv[1], overwrite=True)
    except ValueError as error:
        print(error)
    """
    assert "cannot be stored over" in run_python(source, str(path))
    assert_array_equal(zarr.open_array(path), DATA)


def test_other_zarr_arrays_are_written(path):
    lazy = moved(da.from_zarr(path))
    for _ in range(2):
        lazy.to_zarr(path.parent, "b", overwrite=True)
    (lazy + da.from_zarr(path.parent / "b")).store(other := zarr.open_array(path.parent / "b"))
    assert_allclose(other, 2 * MOVED, atol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(lazy)), MOVED, atol=1e-6)


def test_arrays_that_are_stored_over_each_others_inputs_wait():
    first, second = Sliced(DATA.copy()), Sliced(-DATA)
    da.store([at_points(first), at_points(second)], [second, first], scheduler="sync")
    assert_allclose([second.data, first.data], [MOVED, -MOVED], atol=1e-6)


def test_a_region_of_a_zarr_array_waits_for_its_reads():
    both = zarr.create_array({}, data=np.stack([DATA, DATA]), chunks=(1, 20, 20))
    moved(da.from_zarr(both)[1])[None].store(both, regions=(slice(1, 2),), scheduler="sync")
    assert_allclose(both, [DATA, MOVED], atol=1e-6)


@pytest.mark.parametrize("kind", ["store", "memmap", "h5py", "wrapper"])
def test_the_result_waits_if_it_fits_and_is_refused_if_not(kind, tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", DATA)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a"], store = DATA, Sliced(DATA.copy())
        given, target = {
            "store": (store, store),
            "memmap": [np.load(tmp_path / "a.npy", mmap_mode=mode) for mode in ("r", "r+")],
            "h5py": (file["a"], file["a"]),
            "wrapper": (store, opaque(store.data)),
        }[kind]
        lazy = at_points(given)
        if kind != "wrapper":
            with monkeypatch.context() as patch, pytest.raises(ValueError, match="stored over"):
                patch.setattr(memory, "free_on_host", lambda: DATA.nbytes)
                lazy.store(target)
        lazy.store(target, scheduler="sync")
        assert_allclose(given[:, :], MOVED, atol=1e-6)
