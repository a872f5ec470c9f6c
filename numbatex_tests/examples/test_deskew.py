"""Deskewing a user's zarr store, alone and on a dask cluster."""

import numpy as np
import pytest
import zarr

from examples import deskew
from examples.support import cluster
from examples.support.files import UserError
from numbatex_tests.examples.support import run_module

pytestmark = pytest.mark.compiler


@pytest.mark.parametrize("degrees", [30, 90, 150])
def test_a_voxel_goes_where_the_sheet_put_it(degrees):
    matrix, shape = deskew.geometry((2, 11, 21, 5), degrees, 3)
    along, up = 20 * np.cos(np.radians(degrees)), 20 * np.sin(np.radians(degrees))
    last = [1, up, 30 + max(along, 0), 4, 1]
    np.testing.assert_allclose(matrix @ last, [1, 10, 20, 4, 1], atol=1e-9)
    assert shape == (2, round(up) + 1, round(30 + abs(along)) + 1, 5)


@pytest.mark.sampled(0)
def test_on_a_cluster(tmp_path):
    stack = np.random.default_rng(0).integers(1, 4000, (2, 150, 6, 3), np.uint16)
    zarr.create_array(tmp_path / "in.zarr", data=stack, chunks=(1, 16, 6, 3))
    options = "--degrees", 90, "--step", 1, "--workers", 1
    assert "on a cluster of 1" in run_module("examples.deskew", "in.zarr", *options, cwd=tmp_path)
    assert np.array_equal(zarr.open_array(tmp_path / "deskewed.zarr"), stack.swapaxes(1, 2))


def test_no_store_is_overwritten(tmp_path):
    path = tmp_path / "in.zarr"
    zarr.create_array(path, data=np.ones((2, 2, 2)))
    with pytest.raises(UserError, match="another --into"):
        deskew.run(path, into=path)
    assert zarr.open_array(path)[:].sum() == 8


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: None, "cannot read"),
        (zarr.create_group, "is a group"),
        (lambda path: zarr.create_array(path, data=np.ones((2, 2))), "3D"),
    ],
)
def test_a_bad_store_gets_one_line(make, words, tmp_path):
    make(tmp_path / "in.zarr")
    with pytest.raises(UserError, match=words):
        deskew.run(tmp_path / "in.zarr", into=tmp_path / "out.zarr")
    assert not (tmp_path / "out.zarr").exists()


@pytest.mark.sampled(0)
def test_a_scheduler_with_no_workers():
    from distributed import LocalCluster

    with (
        LocalCluster(n_workers=0, dashboard_address="127.0.0.1:0") as running,
        pytest.raises(UserError, match="has no workers"),
        cluster.connected(running.scheduler_address, None),
    ):
        pass
