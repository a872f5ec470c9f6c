import importlib.util

import pytest

from numbatex_tests.standin.conftest import driver  # noqa: F401
from numbatex_tests.support import SIMULATED

collect_ignore_glob = ["test_*.py"] if SIMULATED or not importlib.util.find_spec("jax") else []


@pytest.fixture(params=[pytest.param("cuda", marks=pytest.mark.gpu), "cpu"])
def place(request):
    """Runs a test with each device as JAX's default one."""
    import jax

    if request.param == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("needs JAX with CUDA")
    with jax.default_device(jax.devices(request.param)[0]):
        yield request.param


@pytest.fixture
def x64():
    import jax

    with jax.enable_x64(True):
        yield
