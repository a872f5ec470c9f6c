"""The CPU's own loops for grid_sample, against PyTorch in double precision."""

import gc
import math
import os
import random
import signal

import pytest
import torch
from torch.testing import assert_close

from numbatex.scatter import run_passes
from numbatex.scatter.run_code import code_for
from numbatex_tests.torch.test_values import (
    PADDING_MODES,
    assert_near,
    ours,
    problem,
    theirs,
    with_gradients,
)


@pytest.fixture
def on_threads(monkeypatch, replanned):
    """It sets their number, and lets the smallest call use them all."""
    before = torch.get_num_threads()
    monkeypatch.setattr("numbatex.scatter.run_passes._TAPS_PER_WORKER", 1)
    torch.manual_seed(0)
    yield torch.set_num_threads
    torch.set_num_threads(before)


def laid_out(rng, tensor):
    """The same numbers, with the axes in another order in memory or with gaps along one."""
    axis, way = rng.randrange(tensor.ndim), rng.choice(("as it is", "last", "second", "gaps"))
    if way == "gaps":
        return torch.stack([tensor, tensor * math.nan], axis + 1).select(axis + 1, 0)
    source, target = {"as it is": (0, 0), "last": (1, -1), "second": (-1, 1)}[way]
    return tensor.movedim(source, target).contiguous().movedim(target, source)


@pytest.mark.sampled(6)
@pytest.mark.parametrize("seed", range(24))
def test_random_shapes_and_layouts(seed, on_threads, monkeypatch):
    """LLVM gives any CPU some form of the widest vectors and of gathers."""
    chosen = ({"+avx512f"}, {"+serialize"}, {"+avx512f", "+serialize"}, set())[seed % 4]
    features = run_passes._features() - {"+avx512f", "+serialize"} | chosen
    monkeypatch.setattr(run_passes, "_features", lambda: features)
    rng = random.Random(seed)
    on_threads(rng.choice((1, 2, 5)))
    axes, batch, channels = rng.choice((2, 3)), rng.choice((1, 3)), rng.choice((1, 2, 3, 6, 19))
    extents = [rng.choice((1, 2, 3, 5, 11, 30)) for _ in range(axes)]
    samples = [rng.choice((1, 1, 3, 7, 41)) for _ in range(axes)]
    options = {
        "mode": rng.choice(("bilinear", "nearest", "bicubic" if axes == 2 else "bilinear")),
        "padding_mode": rng.choice(PADDING_MODES),
        "align_corners": rng.random() < 0.5,
    }
    # Positions on this lattice are exact in float32, and none is on a texel or midway between two.
    grid = (torch.randint(-80, 80, (batch, *samples, axes)) * 2 + 1) / 128
    given = torch.randn(batch, channels, *extents), grid, torch.randn(batch, channels, *samples)
    dtype = rng.choice((torch.float32, torch.float32, torch.float64))
    found = with_gradients(ours, *(laid_out(rng, t.to(dtype)) for t in given), **options)
    expected = with_gradients(theirs, *(t.double() for t in given), **options)
    for a, b in zip(found, expected, strict=True):
        share = 1e-5 if dtype == torch.float32 else 1e-12
        assert_close(a.double(), b, rtol=0, atol=share * max(float(b.abs().max()), 1))


def test_many_samples_of_an_image_that_is_narrower_than_the_basis(on_threads):
    on_threads(1)
    image, grid = torch.randn(2, 4, 3, 3), torch.rand(2, 30, 30, 2) * 2 - 1
    assert_near(*(with_gradients(f, image, grid, mode="bicubic") for f in (ours, theirs)), 1e-5)


@pytest.mark.parametrize("side", [7, 90])
def test_no_bit_depends_on_the_number_of_threads(side, on_threads):
    image, grid = torch.randn(2, 7, side, side), problem(2, torch.float32)[1]
    results = []
    for threads in 1, 3, 16:
        on_threads(threads)
        results.append(with_gradients(ours, image, grid))
    assert all(all(map(torch.equal, results[0], other)) for other in results[1:])


def test_a_crowd_among_sparse_samples_is_summed_accurately():
    """In float32, each of the small terms would be lost beside the first."""
    grid, upstream = torch.full((2, 1, 4000, 2), 1 / 256), torch.full((2, 2, 1, 4000), 5e-8)
    grid[0, 0, :, 0], upstream[..., 0] = torch.linspace(-1, 1, 4000), 1
    found = with_gradients(ours, torch.ones(2, 2, 256, 256), grid, upstream)[1]
    assert_close(found[1, :, 128, 128], torch.full((2,), 1 + 3999 * 5e-8), rtol=2e-7, atol=0)


@pytest.mark.parametrize("side", [4, 64])
def test_a_nan_gradient_reaches_only_the_texels_that_its_sample_weighs(side):
    """The first sample is on a corner's centre, and the others are outside."""
    grid, upstream = torch.full((1, 1, 9, 2), 3.0), torch.full((1, 3, 1, 9), math.nan)
    grid[0, 0, 0], upstream[0, 1, 0, 0] = 1, 2
    image, expected = torch.ones(1, 3, side, side), torch.zeros(1, 3, side, side)
    expected[0, :, -1, -1] = upstream[0, :, 0, 0]
    found = with_gradients(ours, image, grid, upstream, align_corners=True)[1]
    assert_close(found, expected, equal_nan=True)


def test_a_planned_call_keeps_its_machine_code():
    """When two threads compile one loop at once, the cache keeps only the later one's."""
    image, grid = problem(2, torch.float32)
    first = ours(image, grid)
    code_for.cache_clear()
    gc.collect()
    assert torch.equal(ours(image, grid), first)


def test_the_tensors_can_still_be_resized(replanned):
    image, grid = torch.ones(1, 1, 4, 4), torch.zeros(1, 3, 3, 2)
    for tensor in ours(image, grid), image, grid:
        assert tensor.resize_(1000).numel() == 1000


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_threads(on_threads):
    on_threads(2)
    image, grid = problem(2, torch.float32)
    expected = ours(image, grid).tolist()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(ours(image, grid).tolist() != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
