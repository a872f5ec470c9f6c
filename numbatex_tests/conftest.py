import gc
import os

import pytest
from hypothesis import settings

from numbatex_tests.support import HAS_GPU, SIMULATED

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# JAX would take most of the GPU's memory from the tests that run beside its own.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

NEEDS = {
    "gpu": (HAS_GPU, "needs an NVIDIA GPU"),
    "simulator": (SIMULATED, "needs NUMBA_ENABLE_CUDASIM=1"),
    "backend": (HAS_GPU or SIMULATED, "needs an NVIDIA GPU or NUMBA_ENABLE_CUDASIM=1"),
    "compiler": (not SIMULATED, "needs a compiler, which the simulator replaces"),
}


def pytest_runtest_setup(item):
    for marker, (available, reason) in NEEDS.items():
        if item.get_closest_marker(marker) and not available:
            pytest.skip(reason)


@pytest.fixture
def no_garbage():
    """Freeing an earlier test's Numba array, CuPy memory or graph could spoil a graph's capture."""
    gc.collect()


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    return module


@pytest.fixture(params=[pytest.param("cuda", marks=pytest.mark.backend), "cpu"])
def device(request, monkeypatch):
    """Runs a test with each kind of device as the default one."""
    needs_back_end = any(map(request.node.get_closest_marker, ("backend", "simulator")))
    if SIMULATED and request.param == "cpu" and not needs_back_end:
        pytest.skip("the run without the simulator tests the CPU")
    monkeypatch.setenv("NUMBATEX_DEVICE", request.param)
    return request.param
