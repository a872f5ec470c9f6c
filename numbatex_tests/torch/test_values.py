"""Values and gradients, against PyTorch's own."""

import itertools
import math
from functools import partial

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from numbatex.host.contexts import gpu_context
from numbatex.torch import grid_sample

pytestmark = pytest.mark.usefixtures("place")
ours, theirs = (partial(f, align_corners=False) for f in (grid_sample, functional.grid_sample))
PADDING_MODES = "zeros", "border", "reflection"


def with_gradients(function, image, grid, upstream=None, **options):
    image, grid = image.detach().requires_grad_(), grid.detach().requires_grad_()
    out = function(image, grid, **options)
    if upstream is None:
        upstream = torch.arange(out.numel()).sin().reshape(out.shape).to(out.dtype)
    return out.detach(), *torch.autograd.grad(out, (image, grid), upstream)


def assert_near(found, expected, share):
    for a, b in zip(found, expected, strict=True):
        assert_close(a.to(b.dtype), b, rtol=0, atol=share * max(float(b.abs().max()), 1))


def problem(axes, dtype, channels=5, spread=1.7):
    image = torch.randn(2, channels, *(4, 6, 7)[-axes:], dtype=dtype)
    return image, (torch.rand(2, *(3, 18, 19)[-axes:], axes, dtype=dtype) * 2 - 1) * spread


def with_shaders(names, *cases):
    """The first value of each case says whose shaders the CPU runs."""
    return pytest.mark.parametrize(f"shaders, {names}", cases, indirect=["shaders"])


@pytest.mark.sampled(6)
@with_shaders("dtype, share", ("GPU", torch.float64, 1e-10), ("CPU", torch.float32, 1e-5))
@pytest.mark.parametrize("padding_mode", PADDING_MODES)
@pytest.mark.parametrize(
    ("axes", "mode"), [*itertools.product((2, 3), ("bilinear", "nearest")), (2, "bicubic")]
)
def test_every_option(axes, mode, padding_mode, dtype, share, shaders):
    for aligned, spread in ((False, 1.3), (True, 4)):
        options = {"mode": mode, "padding_mode": padding_mode, "align_corners": aligned}
        image, grid = problem(axes, dtype, spread=spread)
        assert_near(*(with_gradients(f, image, grid, **options) for f in (ours, theirs)), share)


@pytest.fixture(params=["atomics", "atomics without vectors", "deterministic", "by planes"])
def summing(request, place, monkeypatch, replanned):
    """Each way in which the input's gradient is summed."""
    if request.param != "by planes":
        monkeypatch.setattr("numbatex.torch.cpu_routines.can_run", lambda image, grid: False)
    elif place != "cpu":
        pytest.skip("only the CPU sums a plane on one thread")
    if request.param == "atomics without vectors":
        if place == "cpu" or torch.cuda.get_device_capability() < (9, 0):
            pytest.skip("this device has no vector atomics to do without")
        monkeypatch.setattr(gpu_context().gpu, "capability", (8, 0))
    torch.use_deterministic_algorithms(request.param == "deterministic")
    return request.param


def exactly(image, grid, upstream=None):
    """PyTorch's results in double precision, which it refuses to give in deterministic mode."""
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(False)
    given = (t if t is None else t.double() for t in (image, grid, upstream))
    results = with_gradients(theirs, *given)
    torch.use_deterministic_algorithms(was_deterministic)
    return results


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("axes", "channels", "width"), [(2, 3, 76), (2, 1, 76), (3, 1, 75), (3, 1, 76), (3, 2, 76)]
)
def test_smooth_and_scattered_fields_of_many_blocks(axes, channels, width, summing):
    shape = (2, channels, *(37, 70, width)[-axes:])
    turn = torch.linalg.qr(torch.randn(2, axes, axes))[0]
    grid = functional.affine_grid(torch.cat([turn, 0.2 * turn[..., :1]], 2), shape, False)
    grid[1, :20] = torch.rand_like(grid[1, :20]) * 2 - 1
    image = torch.randn(shape)
    expected = exactly(image, grid)
    first, second = (with_gradients(ours, image, grid) for _ in range(2))
    assert_near(first[:2], expected[:2], 3e-5)
    assert float(((first[2] - expected[2]).abs() > 0.01).float().mean()) < 1e-4  # It has steps.
    assert summing != "deterministic" or all(map(torch.equal, first, second))
    alone = ours(image.requires_grad_(), grid)
    upstream = torch.arange(alone.numel()).sin().reshape(shape)
    assert_near(torch.autograd.grad(alone, image, upstream), expected[1:2], 3e-5)


on_gpu = pytest.mark.parametrize(
    "place", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)


@on_gpu
@pytest.mark.parametrize("summing", ["atomics", "atomics without vectors"], indirect=True)
@pytest.mark.parametrize(
    ("shape", "samples", "dtype"),
    [
        pytest.param((2, 3, 70, 90), (70, 90), torch.float32, id="a picture"),
        pytest.param((2, 18, 30, 40), (75, 96), torch.float32, id="enlarged"),
        pytest.param((2, 9, 40, 50), (40, 50), torch.float32, id="features"),
        pytest.param((2, 5, 1000, 1100), (1000, 1100), torch.float32, id="large features"),
        pytest.param((2, 7, 50, 60), (5000, 1), torch.float32, id="points"),
        pytest.param((2, 2, 20, 21, 22), (900, 5, 5), torch.float32, id="patches"),
        pytest.param((2, 3, 50, 51), (1890, 7), torch.float32, id="flat patches"),
        pytest.param((2, 2, 60, 70), (910, 7), torch.float16, id="patches of halves"),
        pytest.param((2, 9, 600, 700), (400, 5), torch.float32, id="sparse"),
        pytest.param((2, 6, 600, 700), (400, 5), torch.float16, id="sparse halves"),
    ],
)
def test_each_kind_of_grid(shape, samples, dtype, summing):
    """The first item's samples are a texel apart, and partly outside. The second's are random."""
    axes, image = len(samples), torch.randn(shape, dtype=dtype)
    lines = [torch.arange(n) % m for n, m in zip(samples, shape[2:])]
    texels = torch.stack(torch.meshgrid(*lines, indexing="ij")[::-1], -1) - 1.3
    smooth = (2 * texels + 1) / torch.tensor(shape[:1:-1]) - 1
    grid = torch.stack([smooth, torch.rand(*samples, axes) * 2.2 - 1.1])
    upstream = torch.randn(*shape[:2], *samples, dtype=dtype)
    expected = exactly(image, grid, upstream)
    last = image.movedim(1, -1).contiguous().movedim(-1, 1)
    for given in (image, last):
        found = with_gradients(ours, given, grid, upstream)
        assert_near(found[:2], expected[:2], 1e-3 if dtype == torch.float16 else 2e-4)
        is_wrong = (found[2] - expected[2]).abs() > 1e-3 * expected[2].abs().max()
        assert float(is_wrong.float().mean()) < 1e-3  # It has steps.


@on_gpu
@pytest.mark.parametrize("padding_mode", PADDING_MODES)
@pytest.mark.parametrize("shape", [(2, 1, 9, 11), (1, 8, 9, 11), (1, 2, 3, 2)])
def test_an_enlarged_cubic_joins_only_the_terms_that_have_the_same_taps(shape, padding_mode):
    scale = torch.tensor([[1.6, 0.1, 0], [-0.1, 1.6, 0]]).expand(shape[0], 2, 3)
    grid = functional.affine_grid(scale, (*shape[:2], 150, 170), False)
    image, options = torch.randn(shape), {"mode": "bicubic", "padding_mode": padding_mode}
    upstream = torch.randn(*shape[:2], 150, 170)
    expected = with_gradients(theirs, image.double(), grid.double(), upstream.double(), **options)
    assert_near(with_gradients(ours, image, grid, upstream, **options), expected, 2e-5)


@on_gpu
def test_an_image_like_the_last_one_may_be_aligned_otherwise():
    memory, grid = torch.randn(8 * 30 + 3), torch.rand(1, 9, 9, 2) * 2 - 1
    for start in range(4):
        image = memory[start : start + 8 * 30].view(1, 5, 6, 8).movedim(-1, 1)
        assert_near(*(with_gradients(f, image, grid) for f in (ours, theirs)), 1e-5)


@on_gpu
@pytest.mark.parametrize(
    ("channels", "size", "samples"),
    [(6, 4, (1, 10**6)), (32, 1024, (1, 10**6)), (2, 64, (200_000, 5)), (8, 1024, (1000, 1000))],
    ids=["packed", "counted", "patches", "a field"],
)
def test_a_crowd_in_several_channels(channels, size, samples):
    grid = torch.full((1, *samples, 2), 1 / size)
    upstream = torch.full((1, channels, *samples), 0.1)
    found = with_gradients(ours, torch.ones(1, channels, size, size), grid, upstream)[1]
    expected = torch.zeros_like(found)
    expected[..., size // 2, size // 2] = 100_000
    assert_close(found, expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("padding_mode", PADDING_MODES)
def test_bicubic_in_3d_is_two_passes_of_the_2d_one(padding_mode):
    image = torch.randn(1, 1, 4, 6, 7, dtype=torch.float64)
    options = {"mode": "bicubic", "padding_mode": padding_mode}
    plane, depths = problem(2, torch.float64)[1][:1, :5, :3], torch.linspace(-1.4, 1.4, 9).double()
    slices = theirs(image[0].transpose(0, 1), plane.expand(4, -1, -1, -1), **options)
    columns = slices.reshape(4, 15).T[None, :, :, None].expand(-1, -1, -1, 5)
    along_z = torch.stack([0 * depths, depths], -1)[None, :, None]
    expected = theirs(columns, along_z, **options)[0, :, :, 0].T.reshape(9, 5, 3)
    grid = torch.cat(
        [plane.expand(9, -1, -1, -1), depths[:, None, None, None].expand(9, 5, 3, 1)], -1
    )
    assert_close(ours(image, grid[None], **options)[0, 0], expected, rtol=0, atol=1e-10)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("mode", "dtype"), [("bilinear", torch.complex128), ("bicubic", torch.float64)]
)
def test_gradcheck(mode, dtype):
    image = torch.randn(1, 2, 2, 3, 3, dtype=dtype, requires_grad=True)
    grid = (torch.rand(1, 1, 2, 3, 3, dtype=torch.float64) * 2.4 - 1.2).requires_grad_()
    function = partial(ours, mode=mode, padding_mode="reflection")
    assert torch.autograd.gradcheck(
        function, (image, grid), nondet_tol=1e-12, check_batched_grad=True
    )


@pytest.mark.parametrize(("dtype", "share"), [(torch.float16, 1e-3), (torch.bfloat16, 8e-3)])
def test_half_precision(dtype, share):
    image, grid = problem(2, dtype)
    found = with_gradients(ours, image, grid, upstream := torch.randn(2, 5, 18, 19, dtype=dtype))
    assert {tensor.dtype for tensor in found} == {dtype}
    assert_near(
        found, with_gradients(theirs, image.double(), grid.double(), upstream.double()), share
    )


def test_any_strides():
    image, grid = problem(2, torch.float32)
    image = image.contiguous(memory_format=torch.channels_last)
    grid = grid[:1, ::2].expand(2, -1, -1, -1)
    upstream = torch.ones(()).expand(2, 5, 9, 19)
    assert_near(*(with_gradients(f, image, grid, upstream) for f in (ours, theirs)), 1e-5)
    complex_image = torch.complex(image, 2 * image)
    assert_close(ours(complex_image.conj(), grid), theirs(image, grid) * (1 - 2j))


def test_a_nan_texel_reaches_only_the_samples_that_weigh_it():
    image = torch.tensor([[[[1.0, math.nan, math.nan, 4]]]])
    grid = torch.tensor([[x, 0] for x in (-1.5, -1, -0.75, 0.75, 1, 1.5)])[None, None]
    assert ours(image, grid).flatten().tolist() == [0, 0.5, 1, 4, 2, 0]


def test_nearest_rounds_ties_to_even():
    grid = torch.tensor([[x, 0] for x in (-0.75, -0.25, 0.25, 0.75)])[None, None]
    assert ours(torch.arange(8.0).view(1, 1, 1, 8), grid, "nearest").flatten().tolist() == [
        0,
        2,
        4,
        6,
    ]


def test_small_gradients_survive_beside_huge_and_nan_ones(summing):
    shape = (1, 1, 16, 16, 160)
    grid = functional.affine_grid(torch.eye(3, 4)[None], shape, False) + 0.003
    upstream = (torch.rand(shape) + 1) * torch.where(torch.arange(160) < 80, 1e-20, 1e20)
    upstream[0, 0, 3, 3, 10], upstream[0, 0, 9, 9, 150] = math.nan, math.inf
    expected = exactly(torch.ones(shape), grid, upstream)[1]
    found = with_gradients(ours, torch.ones(shape), grid, upstream)[1].double()
    assert int(found.isnan().sum()) == int(found.isinf().sum()) == 8
    for half in (slice(46), slice(80, None)):
        assert_close(found[..., half], expected[..., half], rtol=3e-4, atol=0, equal_nan=True)


@pytest.mark.parametrize("size", [1e-20, 1e20])
def test_a_deterministic_gradient_reaches_every_corner_of_its_sample(size):
    """The first sample lies midway between texels 7 and 8, and the second far outside."""
    torch.use_deterministic_algorithms(True)
    grid = torch.tensor([[0.0, 0, 0], [0, 0, -50]]).view(1, 1, 1, 2, 3)
    upstream, expected = torch.tensor([size, 1e30]).view(1, 1, 1, 1, 2), torch.zeros(16, 16, 16)
    expected[7:9, 7:9, 7:9] = size / 8
    found = with_gradients(ours, torch.ones(1, 1, 16, 16, 16), grid, upstream)[1]
    assert_close(found[0, 0], expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize("texel", [0, 2])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_two_million_samples_on_one_texel(mode, texel, summing):
    grid = torch.full((1, 1400, 1500, 2), (2 * texel + 1) / 4 - 1)
    upstream, expected = torch.full((1, 1, 1400, 1500), 0.1), torch.zeros(4, 4)
    expected[texel, texel] = 210_000
    found = with_gradients(ours, torch.ones(1, 1, 4, 4), grid, upstream, mode=mode)[1]
    assert_close(found[0, 0], expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("padding_mode", PADDING_MODES)
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_wild_grids_on_extents_of_one(mode, padding_mode):
    values = torch.tensor([math.nan, math.inf, -math.inf, 1e30, -3e9, 0])
    grid = torch.cartesian_prod(values, values).view(1, 6, 6, 2).expand(2, -1, -1, -1).contiguous()
    options = {"mode": mode, "padding_mode": padding_mode}
    for aligned in (False, True):
        out, by_image, _ = with_gradients(
            ours, torch.ones(2, 5, 1, 1), grid, align_corners=aligned, **options
        )
        assert torch.equal(out[0, 0].isnan(), grid[0].isnan().any(-1))
        assert by_image.isfinite().all() and out[0, 0, 5, 5] == 1
        assert padding_mode == "zeros" or (out[..., 1:, 1:] == 1).all()


@pytest.mark.parametrize(
    ("shape", "points"),
    [((0, 2, 3, 3), (0, 4, 4, 2)), ((1, 0, 3, 3), (1, 4, 4, 2)), ((1, 2, 3, 3), (1, 0, 4, 2))],
)
def test_empty_tensors(shape, points):
    out, by_image, by_grid = with_gradients(ours, torch.ones(shape), torch.ones(points))
    assert (out.shape, by_image.shape, by_grid.shape) == (shape[:2] + points[1:3], shape, points)
    assert not by_image.any() and not by_grid.any()


@on_gpu
def test_over_two_billion_texels():
    if torch.cuda.mem_get_info()[0] < 20 * 2**30:
        pytest.skip("needs 20 GiB of device memory")
    image = torch.zeros(1, 1, 1300, 1300, 1300, dtype=torch.float16)
    image[0, 0, -1, -1, -1], corner = 3, torch.ones(1, 1, 1, 1, 3, dtype=torch.float16)
    out, by_image, _ = with_gradients(ours, image, corner, corner[..., 0, None], align_corners=True)
    assert (float(out), float(by_image[0, 0, -1, -1, -1])) == (3, 1)
