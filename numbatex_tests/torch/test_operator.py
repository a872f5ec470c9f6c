"""It behaves as one of PyTorch's own operators does."""

import pytest
import torch
from torch import func
from torch.testing import assert_close

from numbatex.torch import grid_sample, operators
from numbatex_tests.host.gpu_support import without_waiting
from numbatex_tests.support import run_python
from numbatex_tests.torch.test_values import assert_near, ours, problem, theirs, with_gradients

pytestmark = pytest.mark.usefixtures("place")


def test_opcheck():
    image, grid = (tensor.requires_grad_() for tensor in problem(2, torch.float32))
    results = torch.library.opcheck(operators.forward, (image, grid, "bilinear", "zeros", False))
    assert set(results.values()) == {"SUCCESS"}


def test_compiled_with_no_graph_break():
    def loss(image, grid):
        return grid_sample(image * 2, grid).sin()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager", dynamic=True)
    given = problem(2, torch.float32)
    expected = with_gradients(lambda image, grid: theirs(image * 2, grid).sin(), *given)
    assert_near(with_gradients(compiled, *given), expected, 1e-5)


@pytest.mark.parametrize("axes", [(0, 0), (None, 0), (1, None)])
def test_vmap_and_vmap_of_grad(axes):
    given = [
        t if a is None else torch.stack([t, 0.5 * t, -t], a)
        for t, a in zip(problem(2, torch.float32), axes)
    ]

    def results(function):
        gradients = func.grad(lambda image, grid: function(image, grid).sin().sum(), (0, 1))
        return func.vmap(function, axes)(*given), *func.vmap(gradients, axes)(*given)

    assert_near(results(ours), results(theirs), 1e-5)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_autocast_follows_pytorch(place, half):
    image, grid = problem(2, torch.float32)
    with torch.autocast(place, half):
        for first, second in (
            (half, half),
            (half, torch.float32),
            (torch.float32, half),
            (torch.float64,) * 2,
        ):
            pair = image.to(first), grid.to(second)
            assert_close(ours(*pair), theirs(*pair), atol=0.2, rtol=0.05)


def test_only_the_gradients_that_are_needed(monkeypatch, replanned):
    image, grid = problem(2, torch.float32)
    monkeypatch.setattr("numbatex.torch.cpu_routines.can_run", lambda image, grid: False)
    monkeypatch.setattr("numbatex.scatter.grid_passes.Pass.for_image", None)
    ours(image, grid.requires_grad_()).sum().backward()
    assert grid.grad.any()


def test_changing_the_input_before_backward_raises():
    image, grid = problem(2, torch.float32)
    out = ours(image, grid.requires_grad_())
    image += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


@pytest.mark.parametrize(
    "arguments",
    [
        "image, grid, 'trilinear'",
        "image, grid, padding_mode='wrap'",
        "image, grid.double()",
        "image, grid[:1]",
        "image, grid[..., :1]",
        "image[0], grid",
        "image[:, :, :0], grid",
        "image.long(), grid.long()",
        "image, grid.tolist()",
    ],
)
def test_a_bad_argument_raises_what_pytorch_does(arguments):
    image, grid = problem(2, torch.float32)
    with pytest.raises((RuntimeError, TypeError, ValueError)) as expected:
        eval(f"f({arguments})", {"f": theirs, "image": image, "grid": grid})
    with pytest.raises(expected.type):
        eval(f"f({arguments})", {"f": ours, "image": image, "grid": grid})


def test_the_default_alignment_warns():
    with pytest.warns(UserWarning, match="align_corners"):
        grid_sample(*problem(2, torch.float32))


@pytest.mark.parametrize("place", ["cpu"], indirect=True)
def test_numbatex_alone_does_not_import_pytorch():
    assert run_python("import sys, numbatex.ndimage; print('torch' in sys.modules)") == "False"


@pytest.mark.sampled(0)
@pytest.mark.parametrize("place", ["cpu"], indirect=True)
def test_gradients_beside_the_simulator():
    source = """
        import torch
        from numbatex.torch import grid_sample
        for deterministic in (False, True):
            torch.use_deterministic_algorithms(deterministic)
            image = torch.ones(1, 1, 2, 2, requires_grad=True)
            grid_sample(image, torch.zeros(1, 1, 1, 2), align_corners=False).sum().backward()
            print(*image.grad.flatten().tolist())
    """
    assert run_python(source, NUMBA_ENABLE_CUDASIM="1").split() == ["0.25"] * 8


@pytest.mark.parametrize("place", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.usefixtures("no_garbage")
def test_on_a_side_stream_without_waiting_and_in_a_graph():
    image, grid = problem(3, torch.float32)
    side = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):
        side.wait_stream(torch.cuda.default_stream())
        with_gradients(ours, image.mul_(1), grid)
        found = without_waiting(torch, lambda: with_gradients(ours, image.mul_(2), grid))
        assert_near(found, with_gradients(theirs, image, grid), 1e-5)
    with torch.cuda.graph(graph):
        found = with_gradients(ours, image, grid)
    image.mul_(-3)
    graph.replay()
    assert_near(found, with_gradients(theirs, image, grid), 1e-5)
