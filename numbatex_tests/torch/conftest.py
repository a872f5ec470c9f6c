import importlib.util

import pytest

from numbatex_tests.support import SIMULATED

collect_ignore_glob = ["test_*.py"] if SIMULATED or not importlib.util.find_spec("torch") else []


@pytest.fixture(params=[pytest.param("cuda", marks=pytest.mark.gpu), "cpu"])
def place(request):
    """Runs a test with each device as PyTorch's default one."""
    import torch

    if request.param == "cuda":
        request.getfixturevalue("torch")
    # If a process's first sine on the CPU takes several threads, it is sometimes wrong by 1e-4.
    torch.ones(1).sin()
    torch.manual_seed(0)
    torch.set_default_device(request.param)
    yield request.param
    torch.set_default_device(None)
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def rand(place):
    import torch

    def made(*shape, dtype=torch.float64):
        return torch.rand(shape, dtype=dtype, device=place).requires_grad_()

    return made


@pytest.fixture
def replanned(monkeypatch):
    """No call of grid_sample is like an earlier one, and none is remembered after the test."""
    from numbatex.runtime.plans import Cache
    from numbatex.torch.recent import Recent

    monkeypatch.setattr("numbatex.torch.grid_eager.repeats", Recent())
    monkeypatch.setattr("numbatex.torch.routines._routines", Cache())
    monkeypatch.setattr("numbatex.torch.padding._grids", Cache())


@pytest.fixture
def shaders(request, monkeypatch, replanned):
    """For grid_sample the CPU has loops of its own, but can run most of the GPU's shaders too."""
    if request.param == "GPU":
        monkeypatch.setattr("numbatex.torch.cpu_routines.can_run", lambda image, grid: False)
