"""Second and forward-mode derivatives of grid_sample, against finite differences and arithmetic."""

from functools import partial

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close

from numbatex_tests.torch.test_values import assert_near, ours, theirs, with_shaders

pytestmark = pytest.mark.usefixtures("place")


def small(axes, dtype=torch.float64):
    image = torch.randn(1, 2, *(2, 3, 4)[-axes:], dtype=dtype)
    grid = torch.rand(1, *(1, 2, 4)[-axes:], axes, dtype=dtype) * 3 - 1.5
    return image.requires_grad_(), grid.requires_grad_()


@pytest.mark.sampled(1)
@with_shaders(
    "mode, padding_mode, aligned",
    ("CPU", "bilinear", "reflection", True),
    ("GPU", "bicubic", "zeros", False),
)
def test_against_finite_differences(shaders, mode, padding_mode, aligned):
    function = partial(ours, mode=mode, padding_mode=padding_mode, align_corners=aligned)
    given, options = small(2), {"nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(function, given, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(function, given, check_fwd_over_rev=True, **options)


def test_forward_mode_over_a_plain_backward_pass():
    given, options = small(2), ("bilinear", "reflection")
    samples = ours(*given, *options, align_corners=True)
    tangent = torch.randn_like(samples)
    expected = torch.autograd.grad(theirs(*given, *options, align_corners=True), given, tangent)
    with forward_ad.dual_level():
        found = torch.autograd.grad(samples, given, forward_ad.make_dual(2 * tangent, tangent))
        assert_close([forward_ad.unpack_dual(x).tangent for x in found], list(expected))


def product(dtype=torch.float64):
    """A picture of x times y, on which linear interpolation is exact, and the point (0.3, -0.2)."""
    line = torch.linspace(-1, 1, 5, dtype=dtype)
    return torch.outer(line, line)[None, None], torch.tensor([0.3, -0.2], dtype=dtype)


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
def test_a_hessian_in_each_pair_of_modes(outer, inner):
    image, point = product()

    def squared(point):
        return (
            ours(image, point.view(1, 1, 1, 2), "bilinear", "reflection", align_corners=True).sum()
            ** 2
        )

    expected = func.hessian(lambda point: point.prod() ** 2)(point)
    assert_close(outer(inner(squared))(point), expected)


@pytest.mark.sampled(0)
@with_shaders(
    "axes, dtype, share", ("CPU", 3, torch.float32, 1e-5), ("GPU", 2, torch.float16, 4e-3)
)
def test_an_eikonal_loss(shaders, axes, dtype, share):
    image, grid = small(axes, torch.float32)
    image = image.detach().to(dtype)

    def slopes(function, image, grid):
        grid = grid.detach().requires_grad_()
        return torch.autograd.grad(function(image, grid).sum(), grid, create_graph=True)[0]

    # The slopes are linear in the image, so PyTorch's first derivatives give the loss's gradient.
    units = torch.eye(image.numel(), dtype=torch.float64).view(-1, *image.shape)
    matrix = torch.stack([slopes(theirs, unit, grid.double()).detach().flatten() for unit in units])
    expected = 2 * matrix @ matrix.T @ image.double().flatten()
    torch.use_deterministic_algorithms(True)
    slopes(ours, image.requires_grad_(), grid).square().sum().backward()
    assert_near([image.grad.flatten()], [expected], share)
