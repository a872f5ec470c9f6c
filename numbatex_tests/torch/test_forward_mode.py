"""PyTorch drops a tangent in silence, so forward mode is tested where PyTorch hides it from us."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import numbatex as nt
from numbatex.torch import grid_sample

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@nt.shader
def cube(at, a):
    return a[at] ** 3


def sampled(x):
    """The image holds its own coordinates."""
    image = torch.linspace(-1, 1, 4, dtype=x.dtype, device=x.device).expand(1, 1, 4, 4)
    grid = torch.stack([x, 0 * x], -1)[None, None]
    return grid_sample(image, grid, align_corners=True)[0, 0, 0] ** 3


def resampled(x):
    ramp = torch.arange(4, dtype=x.dtype, device=x.device)
    return nt.ndimage.map_coordinates(ramp, x[None], order=1) ** 3


CUBES = {"a shader": lambda x: cube(x, shape=x.shape), "grid_sample": sampled, "ndimage": resampled}


def by_duals(function, x):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones_like(x))
        return forward_ad.unpack_dual(function(dual) + dual).tangent - 1


SLOPES = {
    "duals": by_duals,
    "jvp": lambda function, x: func.jvp(function, (x,), (torch.ones_like(x),))[1],
    "forward over reverse": lambda function, x: (
        func.jvp(func.grad(lambda x: function(x).sum()), (x,), (x,))[1] / 2
    ),
    "grad": lambda function, x: func.grad(lambda x: function(x).sum())(x),
}


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("way", SLOPES)
@pytest.mark.parametrize("name", CUBES)
def test_a_slope_within_a_compiled_function(name, way, backend, place):
    torch.compiler.reset()
    x, function, slope = torch.tensor([0.25, 0.5]).double(), CUBES[name], SLOPES[way]
    compiled = torch.compile(lambda x: slope(function, x), fullgraph=True, backend=backend)
    assert_close(compiled(x), 3 * x**2)


@pytest.mark.parametrize("name", CUBES)
def test_a_graph_that_was_compiled_with_no_tangent_is_then_given_one(name, place):
    torch.compiler.reset()
    x, compiled = torch.tensor([0.25, 0.5]).double(), torch.compile(CUBES[name], backend="eager")
    assert_close(compiled(x), x**3)
    assert_close(by_duals(compiled, x), 3 * x**2)


def test_a_captured_graph_gives_a_derivative_or_refuses_it(place):
    def filtered(x):
        return nt.ndimage.spline_filter(x, mode="grid-wrap")

    x = torch.tensor([0.25, 0.5]).double()
    shader, sampler, spline = (make_fx(f)(x) for f in (CUBES["a shader"], sampled, filtered))
    assert_close(by_duals(sampler, x), 3 * x**2)
    # The filter leaves a constant as it is, and is its own transpose.
    assert_close(by_duals(spline, x), torch.ones_like(x))
    leaf = x.clone().requires_grad_()
    assert_close(torch.autograd.grad(spline(leaf).sum(), leaf)[0], torch.ones_like(x))
    for way, graph in ("duals", shader), ("jvp", shader), ("jvp", sampler), ("grad", spline):
        with pytest.raises(NotImplementedError, match="captured"):
            SLOPES[way](graph, x)


def test_a_captured_graph_takes_inference_tensors(place):
    with torch.inference_mode():
        x = torch.tensor([0.25, 0.5]).double()
    graph = make_fx(sampled)(x.clone())
    assert_close(graph(x), x**3)


def test_a_capture_keeps_no_tensor_as_a_number(place):
    with pytest.raises(TypeError, match="traced"):
        make_fx(lambda cval: nt.ndimage.shift(torch.ones(3), 1, cval=cval))(torch.tensor(1.0))


def test_forward_mode_twice_through_a_narrower_result(place):
    second = func.jacfwd(func.jacfwd(lambda x: cube(x, shape=1, dtype=torch.float16)))
    assert second(torch.tensor([2.0]).half()).item() == 12


def test_forward_mode_over_a_hessian(place):
    def curvature(weight):
        return func.hessian(lambda x: (weight * cube(x, shape=1) ** 2).sum())(torch.tensor([2.0]))

    assert func.jacfwd(curvature)(torch.ones(1)).item() == 30 * 2**4
