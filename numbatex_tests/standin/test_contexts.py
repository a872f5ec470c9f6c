"""When CUDA cannot be used, the error names the real cause."""

import pickle

import numpy as np
import pytest
from numba import cuda

import numbatex as nt
from numbatex.host.gpu import current
from numbatex_tests.standin.driver import Status

ONES = np.ones(4, "f4")


def failing(message):
    def current_context():
        raise RuntimeError(message)

    return current_context


def test_after_a_fault(driver):
    tex, large = nt.Texture(ONES), nt.CudaArray((1024, 1024), "f4")
    driver.fault = Status.CUDA_ERROR_ILLEGAL_ADDRESS
    large.close()
    for use in (lambda: tex.handle, lambda: nt.Texture(ONES), nt.free_unused):
        with pytest.raises(nt.DriverError, match=r"earlier kernel faulted.*surface access"):
            use()


def test_under_a_context_that_is_not_the_primary_one(driver, monkeypatch):
    tex, primary = nt.Texture(ONES), driver.cuCtxGetId
    driver.cuCtxGetId = lambda context: -1 if context is None else primary(context)
    monkeypatch.setattr(cuda, "current_context", failing("Numba cannot operate on non-primary"))
    for use in (lambda: tex.handle, lambda: nt.Texture(ONES)):
        with pytest.raises(nt.DriverError, match="not the device's primary one"):
            use()


def test_after_the_context_is_destroyed(driver, monkeypatch):
    tex = nt.Texture(ONES)
    driver.cuCtxGetId = lambda context: Status.CUDA_ERROR_CONTEXT_IS_DESTROYED
    monkeypatch.setattr(cuda, "current_context", failing("CUDA_ERROR_CONTEXT_IS_DESTROYED"))
    with pytest.raises(nt.ClosedError, match=r"destroyed, by cuda\.close"):
        _ = tex.handle
    with pytest.raises(nt.DriverError, match=r"again after cuda\.close"):
        nt.Texture(ONES)


def test_in_a_forked_child_a_pickle_loads_and_each_use_names_spawn(driver, monkeypatch):
    monkeypatch.setattr("numba.cuda.cudadrv.driver.driver._detect_fork", None)
    tex = nt.Texture(ONES)
    stored = pickle.dumps(tex)
    current._abandon_contexts()
    driver.calls.clear()
    loaded = pickle.loads(stored)
    for use in (
        lambda: tex.handle,
        lambda: loaded.shape,
        lambda: pickle.dumps(loaded),
        lambda: nt.Texture(ONES),
    ):
        with pytest.raises(nt.ClosedError, match="spawn"):
            use()
    assert not driver.calls
