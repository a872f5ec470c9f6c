"""FDK over dask workers."""

import numpy as np
import pytest
from PIL import Image

from examples import ct
from examples.support import cluster
from examples.support.files import UserError
from numbatex_tests.examples.support import FOLDER, run_module
from numbatex_tests.support import SIMULATED

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.backend

LOCAL = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}


@pytest.mark.sampled(0)
def test_a_local_cluster(tmp_path):
    workers = 2 if SIMULATED else 1
    output = run_module("examples.ct", "--side", 24, "--workers", workers, cwd=tmp_path)
    assert f"in {workers} slabs" in output
    with Image.open(tmp_path / "ct.png") as image:
        image.verify()


@pytest.mark.sampled(0)
def test_a_schedulers_workers_make_the_same_volume(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER.parent)
    heights, scan = np.arange(-5, 6) / 8, ct.filtered_scan(12, ct.unit_vectors(8, 360))
    with distributed.LocalCluster(n_workers=2, **LOCAL) as running:
        slabs = cluster.spread(
            "examples.ct:reconstruct", heights, scan, running.scheduler_address, None
        )
    assert [len(slab) for slab, _, _ in slabs] == [6, 5]
    whole, _, _ = ct.reconstruct(heights, scan)
    np.testing.assert_allclose(np.concatenate([slab for slab, _, _ in slabs]), whole, atol=0.01)


def test_a_scheduler_with_no_workers():
    with (
        distributed.LocalCluster(n_workers=0, **LOCAL) as running,
        pytest.raises(UserError, match="has no workers"),
    ):
        cluster.spread("", np.ones(2), np.ones(2), running.scheduler_address, None)
