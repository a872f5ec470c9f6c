import pytest

from numbatex.runtime import streams
from numbatex_tests.support import SIMULATED

# The simulator replaces the modules of Numba that these tests import.
collect_ignore_glob = ["test_*.py"] if SIMULATED else []


@pytest.fixture
def driver(monkeypatch):
    from numbatex.host.gpu import current
    from numbatex_tests.standin import driver, kernels, libraries

    standin, gpus = driver.Driver(), {}
    standin.install(monkeypatch)
    kernels.install(standin, monkeypatch)
    standin.current = libraries.install(standin, monkeypatch)
    monkeypatch.setattr(current, "_gpus", gpus)
    streams.library_of_type.cache_clear()
    yield standin
    for gpu in gpus.values():
        gpu.identity = None  # Finalizers that run later must not call the real driver.
    streams.library_of_type.cache_clear()
    assert not standin.spoiled
