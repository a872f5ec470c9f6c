import pytest

from numbatex.host import contexts
from numbatex.runtime import driver as calls
from numbatex.runtime.adapters.torch_internals import internals
from numbatex_tests.support import MLIR, SIMULATED

# The simulator replaces the modules of Numba that these tests import. numba-cuda-mlir would
# take the stand-in for PyTorch for the real one, and compiles nothing here anyway.
collect_ignore_glob = ["test_*.py"] if SIMULATED or MLIR else []


def forget_the_machine():
    vars(internals).clear()
    calls.device_count.cache_clear()
    contexts.has_gpu.cache_clear()
    contexts.default_device.cache_clear()


@pytest.fixture
def driver(monkeypatch):
    from numbatex.host.gpu import current
    from numbatex_tests.standin import driver, kernels, libraries

    standin, gpus = driver.Driver(), {}
    standin.install(monkeypatch)
    kernels.install(standin, monkeypatch)
    standin.current = libraries.install(standin, monkeypatch)
    monkeypatch.setattr(current, "_gpus", gpus)
    forget_the_machine()
    yield standin
    for gpu in gpus.values():
        gpu.identity = None  # Finalizers that run later must not call the real driver.
    forget_the_machine()
    assert not standin.spoiled
