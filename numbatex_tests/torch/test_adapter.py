"""PyTorch hears of each write, and numbatex works without any of its private names."""

import subprocess
import sys

import pytest
import torch

import numbatex as nt
from numbatex import ndimage
from numbatex.runtime.adapters.torch_internals import ROUTES, internals
from numbatex.torch import grid_eager, routines
from numbatex.torch.recent import Recent
from numbatex_tests.torch.test_values import assert_near, ours, problem, theirs, with_gradients
from numbatex_tests.writes import WRITES


def assert_autograd_notices(write, place):
    source, weight = torch.rand(8, 8), torch.ones(8, 8, requires_grad=True)
    for _ in range(2):  # The second call finds a plan.
        whole = torch.rand(2, 8, 8)
        read, written = (weight * source).sum(), (weight * whole).sum()
        write(source, whole[1], device=place)
        read.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            written.backward()


@pytest.mark.parametrize("write", WRITES)
def test_a_gradient_is_never_taken_from_overwritten_values(place, write):
    assert_autograd_notices(WRITES[write], place)


@pytest.mark.parametrize("write", ["shader", "shift"])
def test_an_inference_tensor_has_no_version_and_can_be_written(place, write):
    with torch.inference_mode():
        source, out = torch.ones(8, 8), torch.zeros(8, 8)
        WRITES[write](source, out, device=place)
    assert out[-1, -1] == (2 if write == "shader" else 1)


def forget_what_was_found():
    vars(internals).clear()
    grid_eager._record.cache_clear()
    routines._routines.clear()


@pytest.fixture(params=[*ROUTES, "all"])
def missing(request, monkeypatch):
    """PyTorch needs its own names, so numbatex is sent to look where there is nothing."""
    for name, (path, public) in ROUTES.items():
        if request.param in (name, "all"):
            monkeypatch.setitem(ROUTES, name, (f"{path}_was_renamed", public))
    monkeypatch.setattr(grid_eager, "repeats", Recent())
    forget_what_was_found()
    yield
    forget_what_was_found()


def test_without_a_private_name(place, missing):
    image, grid = problem(2, torch.float32)
    for _ in range(2):
        assert_near(*(with_gradients(f, image, grid) for f in (ours, theirs)), 1e-5)
    slopes = (torch.func.grad(lambda g, f=f: f(image, g).sum())(grid) for f in (ours, theirs))
    assert_near(*([slope] for slope in slopes), 1e-5)
    assert_autograd_notices(WRITES["shader"], place)
    if place == "cuda":
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**7)
            late = torch.ones(3, 5)
            assert ndimage.shift(late, 0.5, mode="nearest").sub(1).abs().max() < 1e-5


def test_this_pytorch_has_every_private_name(place):
    """A missing one costs only time, but its row of the table then needs a new path."""
    for name, (path, public) in ROUTES.items():
        if place == "cuda" or "_cuda" not in path:
            assert getattr(internals, name) is not public, path


def test_importing_looks_up_no_private_name():
    program = (
        "import numbatex.torch, numbatex.ndimage\n"
        "from numbatex.runtime.adapters.torch_internals import internals\n"
        "assert not vars(internals), vars(internals)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("missing", ["all"], indirect=True)
def test_a_shaders_gradient_without_any_private_name(place, missing):
    a = torch.arange(3.0, requires_grad=True)
    product = nt.shader(lambda at, a, tex: a[at] * tex[at])
    product(a, nt.Texture(a, device=place), shape=3).sum().backward()
    assert a.grad.tolist() == [0, 2, 4]
