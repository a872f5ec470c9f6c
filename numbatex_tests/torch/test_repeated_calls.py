"""A call that looks like an earlier one takes a short cut, which must miss nothing that differs."""

from itertools import compress

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import numbatex as nt
from numbatex import ndimage
from numbatex.scatter.grid_passes import Options
from numbatex.torch import routines
from numbatex.torch.padding import Padded
from numbatex.torch.spaces import OnGpu
from numbatex_tests.torch.test_values import (
    assert_near,
    on_gpu,
    ours,
    problem,
    theirs,
    with_gradients,
)


@pytest.fixture
def given(place):
    """Tensors that have been sampled already, with gradients and without."""
    image, grid = problem(2, torch.float32)
    for _ in range(2):
        ours(image, grid)
        with_gradients(ours, image, grid)
    return image, grid


@pytest.mark.parametrize(
    "change",
    [
        lambda image, grid: (image * 2, -grid),
        lambda image, grid: (image[..., 1:], grid[:, 1:]),
        lambda image, grid: (image.mT.contiguous().mT, grid.mT.contiguous().mT),
        lambda image, grid: (image._neg_view(), grid),
        lambda image, grid: (image, grid._neg_view()),
        lambda image, grid: (image.double(), grid.double()),
    ],
    ids=["values", "shapes", "strides", "negated image", "negated grid", "dtype"],
)
def test_other_tensors(given, change):
    changed = change(*given)
    for _ in range(2):
        assert_near([ours(*changed)], [theirs(*changed)], 1e-5)
        assert_near(*(with_gradients(f, *changed) for f in (ours, theirs)), 1e-5)


def test_other_upstream_gradients(given):
    plain = torch.randn(ours(*given).shape)
    lazy = plain._neg_view(), torch._efficientzerotensor(plain.shape, device=plain.device)
    for upstream in (plain, *lazy, plain.mT.contiguous().mT, plain[:1].expand_as(plain)):
        assert_near(*(with_gradients(f, *given, upstream) for f in (ours, theirs)), 1e-5)


def test_a_bad_tensor_is_still_refused(given):
    with pytest.raises(RuntimeError, match="precision"):
        ours(given[0], given[1].double())


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("which", [0, 1])
def test_a_nested_tensor_is_refused(given, which):
    tensors = list(given)
    tensors[which] = torch.nested.as_nested_tensor(list(given[which]))
    with pytest.raises(RuntimeError, match="nested"):
        ours(*tensors)


def test_whether_autograd_is_on(given):
    image, grid = given[0].requires_grad_(), given[1]
    for _ in range(2):
        assert ours(image, grid).requires_grad
        for off in (torch.no_grad, torch.inference_mode):
            with off():
                assert not ours(image, grid).requires_grad


def test_autocast(given, place):
    halves = [tensor.bfloat16() for tensor in given]
    assert ours(*halves).dtype == torch.bfloat16
    with torch.autocast(place, torch.bfloat16):
        assert ours(*halves).dtype == ours(*halves).dtype == theirs(*halves).dtype
    assert ours(*halves).dtype == torch.bfloat16


def test_function_transforms(given):
    image, grid = given

    def results(function):
        mapped = func.vmap(function, (0, None))(torch.stack([image, -image]), grid)
        return mapped, func.grad(lambda g: function(image, g).sin().sum())(grid)

    assert_near(results(ours), results(theirs), 1e-5)


def test_batched_upstream_gradients(given):
    image, grid = given[0].requires_grad_(), given[1].requires_grad_()
    upstream = torch.randn(3, *ours(image, grid).shape)

    def results(function):
        out = function(image, grid)
        return func.vmap(lambda u: torch.autograd.grad(out, (image, grid), u))(upstream)

    assert_near(results(ours), results(theirs), 1e-5)


def test_a_forward_derivative(given):
    with forward_ad.dual_level():
        out = ours(forward_ad.make_dual(given[0], 2 * given[0]), given[1])
        assert_close(forward_ad.unpack_dual(out).tangent, 2 * theirs(*given))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
def test_the_tracer_records_the_operator(given):
    traced = torch.jit.trace(lambda image, grid: ours(image, grid), given, check_trace=False)
    assert_close(traced(given[0] * 2, -given[1]), theirs(given[0] * 2, -given[1]))


def test_a_dispatch_mode_sees_both_operators(given):
    seen = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            seen.append(str(operator))
            return operator(*arguments, **(options or {}))

    with Watching():
        with_gradients(ours, *given)
    assert [name for name in seen if "numbatex" in name] == [
        "numbatex.grid_sample.default",
        "numbatex.grid_sample_backward.default",
    ]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint(given, reentrant):
    image, grid = (tensor.clone().requires_grad_() for tensor in given)
    out = checkpoint(ours, image, grid, use_reentrant=reentrant)
    out.backward(upstream := torch.randn(out.shape))
    assert_near((out, image.grad, grid.grad), with_gradients(theirs, *given, upstream), 1e-5)


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_gradient_that_is_not_asked_for_is_not_made(place, replanned, create_graph):
    """There is no room for that of a broadcast image, which stands for 2**46 elements."""
    image = torch.ones(()).expand(1, 1, 2**23, 2**23).requires_grad_()
    grid = torch.zeros(1, 1, 1, 2, requires_grad=True)
    for _ in range(4):
        (slopes,) = torch.autograd.grad(ours(image, grid).sum(), grid, create_graph=create_graph)
        assert not slopes.any()


def test_each_pass_may_ask_for_other_gradients(given):
    tensors = [tensor.clone().requires_grad_() for tensor in given]
    for places in [*[(0, 1)] * 5, (0,), (1,), (0, 1), (1,), (1,), (0,), (0, 1)]:
        asked = [tensors[place] for place in places]
        found = (torch.autograd.grad(f(*tensors).square().sum(), asked) for f in (ours, theirs))
        assert_near(*found, 1e-5)


@pytest.mark.parametrize("wanted", [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("samples", [(37, 2), (1, 37), (2, 37, 1)])
def test_a_padded_grid_gives_what_the_grid_does(place, samples, wanted):
    image, grid = problem(len(samples), torch.float32)[0], torch.rand(2, *samples, len(samples))
    upstream, options = torch.randn(2, 5, *samples), Options("bilinear", "zeros", False)
    forward = Padded(None, lambda *given: routines.forward_for(*given, options), False)
    backward = Padded(None, lambda *given: routines.backward_for(given, options, wanted), wanted[1])
    found = *forward(image, grid), *backward(image, grid, upstream)
    expected = with_gradients(theirs, image, grid, upstream)
    assert_near(found, list(compress(expected, (True, *wanted))), 1e-5)
    assert all(x.is_contiguous() and x._base is None for x in found)


@on_gpu
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_grids_of_ever_new_lengths_share_their_plans(replanned, place, monkeypatch, mode):
    planned, image = [], torch.randn(2, 5, 6, 7)
    monkeypatch.setattr(routines, "OnGpu", lambda *given: planned.append(0) or OnGpu(*given))
    for length in [*range(1000, 1020), *[1019] * 10]:
        grid = torch.rand(2, 1, length, 2) * 2.4 - 1.2
        assert_near(*(with_gradients(f, image, grid, mode=mode) for f in (ours, theirs)), 1e-5)
    # Each pass plans the first 16 lengths, one padded length, and the one that stays.
    assert len(planned) == 2 * 18


def squared(at, image, grid):
    return image[at] ** 2 * grid[0, 0, 0, 0]


def by_a_shader():
    shader = nt.shader(squared)
    return lambda image, grid: shader(image, grid, shape=image.shape)


def by_ndimage():
    return lambda image, grid: ndimage.map_coordinates(image[0, 0], 2 * grid[0, 0].T + 2, order=1)


@pytest.mark.parametrize("make", [lambda: ours, by_a_shader, by_ndimage])
def test_a_graph_that_is_traced_before_dispatch_has_the_call(given, make):
    function, changed = make(), (given[0] * 2, -given[1])
    for _ in range(4):
        function(*given)
    graph = make_fx(lambda *tensors: function(*tensors), pre_dispatch=True)(*given)
    assert_close(graph(*changed), function(*changed))


@pytest.mark.parametrize("make", [lambda: ours, by_a_shader])
def test_a_node_that_is_called_by_hand_gives_every_gradient(given, replanned, make):
    image, grid = (tensor.clone().requires_grad_() for tensor in given)
    out, other, found = make()(image, grid), 2 * image, []
    other.register_hook(lambda _: found.extend(out.grad_fn.apply(torch.ones_like(out))))
    other.sum().backward()
    expected = torch.autograd.grad(out.sum(), (image, grid))
    assert_near([x for x in found if x is not None], expected, 1e-5)


@pytest.mark.filterwarnings("ignore")
def test_a_backward_pass_that_a_compiled_function_starts(given):
    image, grid = (tensor.clone().requires_grad_() for tensor in given)
    out = ours(image, grid)
    torch.compile(lambda loss: loss.backward(), backend="eager")(out.sum())
    expected = with_gradients(theirs, *given, torch.ones_like(out))
    assert_near((out.detach(), image.grad, grid.grad), expected, 1e-5)
