import gc
import os

import pytest
from hypothesis import settings

from numbatex_tests import selection
from numbatex_tests.support import HAS_GPU, SIMULATED

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# JAX would take most of the GPU's memory from the tests that run beside its own.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")

NEEDS = {
    "gpu": (HAS_GPU, "needs an NVIDIA GPU"),
    "simulator": (SIMULATED, "needs NUMBA_ENABLE_CUDASIM=1"),
    "backend": (HAS_GPU or SIMULATED, "needs an NVIDIA GPU or NUMBA_ENABLE_CUDASIM=1"),
    "compiler": (not SIMULATED, "needs a compiler, which the simulator replaces"),
}


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run every case of the sampled tests")
    parser.addoption("--rest", action="store_true", help="run what --full adds to a plain run")


def reason_to_skip(item):
    for marker, (available, reason) in NEEDS.items():
        if item.get_closest_marker(marker) and not available:
            return reason
    on_cpu = hasattr(item, "callspec") and item.callspec.params.get("device") == "cpu"
    needs_back_end = any(map(item.get_closest_marker, ("backend", "simulator")))
    if SIMULATED and on_cpu and not needs_back_end:
        return "the run without the simulator tests the CPU"
    return None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    runnable = []
    for item in items:
        if reason := reason_to_skip(item):
            item.add_marker(pytest.mark.skip(reason))
        else:
            runnable.append(item)
    if config.getoption("full"):
        return
    dropped = selection.left_out(runnable)
    if config.getoption("rest"):
        dropped = {item for item in items if "full" not in item.fixturenames} - dropped
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


@pytest.fixture
def full(request):
    """Whether every case is wanted, for a test that loops over its own seeds."""
    return request.config.getoption("full") or request.config.getoption("rest")


@pytest.fixture
def no_garbage():
    """Numba frees the arrays that are collected, and that would spoil a graph's capture."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    yield module
    # A capture that fails leaves its stream current, and later tests would launch on that.
    module.cuda.set_stream(module.cuda.default_stream())


@pytest.fixture(params=[pytest.param("cuda", marks=pytest.mark.backend), "cpu"])
def device(request, monkeypatch):
    """Runs a test with each kind of device as the default one."""
    monkeypatch.setenv("NUMBATEX_DEVICE", request.param)
    return request.param
