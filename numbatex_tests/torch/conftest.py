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
def shaders(request, monkeypatch):
    """For grid_sample the CPU has shaders of its own, but it can run most of the GPU's too."""
    from numbatex.scatter.grid_passes import Pass

    if request.param == "GPU":
        monkeypatch.setattr("numbatex.torch.routines.RunPass", Pass)
