"""What a call owes to the library that its arrays come from."""

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex.host import contexts
from numbatex.host.gpu import current
from numbatex_tests.standin.driver import Status
from numbatex_tests.standin.libraries import Bfloat16, Tensor, settled
from numbatex_tests.standin.test_devices import DATA
from numbatex_tests.writes import WRITES


@pytest.mark.parametrize("write", WRITES)
def test_each_write_bumps_a_tensors_version_and_no_read_does(driver, write):
    source, out = Tensor(driver, DATA), Tensor(driver, DATA)
    for _ in range(3):  # Later calls find a plan.
        before = out.version
        WRITES[write](source, out)
        assert out.version > before and source.version == 0


@pytest.mark.parametrize("first", ["current", "named"])
def test_bfloat16_is_converted_in_order_with_the_named_stream(driver, first):
    side = driver.current.torch = driver.stream()
    named, source = driver.stream(), Bfloat16(driver, DATA * 0)
    side.add(lambda: np.copyto(source.values, DATA))
    result = nt.ndimage.shift(source, 1, order=1, stream=named)
    assert result.dtype == Bfloat16.dtype and side.queue, "the host waited"
    (side if first == "current" else named).run()
    assert_array_equal(result.values, scipy.ndimage.shift(DATA, 1, order=1))


def test_a_graph_that_would_miss_the_conversion_of_bfloat16_is_refused(driver):
    named = driver.stream()
    named.graph = []
    with pytest.raises(ValueError, match="make the capturing stream the current one"):
        nt.ndimage.shift(Bfloat16(driver, DATA), 1, order=1, stream=named)
    assert not named.graph


def forked_from_numbatex(driver, monkeypatch):
    monkeypatch.setattr("numba.cuda.cudadrv.driver.driver._detect_fork", None)
    current._abandon_contexts()


def forked_from_another_library(driver, monkeypatch):
    current._gpus.clear()
    driver.fault = Status.CUDA_ERROR_NOT_INITIALIZED


@pytest.mark.parametrize("fork", [forked_from_numbatex, forked_from_another_library])
def test_in_a_forked_worker_ndimage_takes_numpy_arrays_to_the_cpu(driver, monkeypatch, fork):
    expected = scipy.ndimage.rotate(DATA, 20)
    assert_allclose(nt.ndimage.rotate(DATA, 20), expected, atol=1e-4)
    assert driver.launches
    fork(driver, monkeypatch)
    contexts.has_gpu.cache_clear()  # A real fork does this.
    driver.launches.clear()
    for given in (DATA, nt.ndimage.prepare(DATA)):
        assert_allclose(nt.ndimage.rotate(given, 20), expected, atol=1e-4)
    assert not driver.launches


def test_a_tensor_that_is_dropped_outlives_the_work_on_a_named_stream(driver):
    result = nt.ndimage.shift(Tensor(driver, DATA), 0.5, stream=driver.stream())
    assert_allclose(settled(driver, result), scipy.ndimage.shift(DATA, 0.5), atol=1e-4)
