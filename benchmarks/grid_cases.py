"""Calls of `grid_sample` such as real programs make, drawn at random."""

import math
import random
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.sweeps import between, extents
from benchmarks.workloads import optional

torch = optional("torch", "PyTorch")
functional = torch.nn.functional


class Case(NamedTuple):
    shape: tuple[int, ...]
    #: The grid's shape, between its batch and its coordinates.
    samples: tuple[int, ...]
    pattern: str
    layout: str
    dtype: str
    mode: str
    padding_mode: str
    align_corners: bool
    #: The tensors whose gradients are computed.
    wanted: tuple[str, ...]
    device: str

    def __str__(self) -> str:
        gradients = f"gradients by {' and '.join(self.wanted)}" if self.wanted else "forward"
        options = ", ".join((self.layout, self.dtype, self.mode, self.padding_mode, gradients))
        return f"{self.shape} at {self.samples}, {self.pattern}, {options}"


def draw(device: str, rng: random.Random) -> Case:
    axes, most = rng.choice((2, 2, 3)), 2**25 if device == "cuda" else 2**22
    batch = rng.choice((1, 1, 2, 3, 4, 8, 16, 32))
    channels = rng.choice((1, 1, 2, 3, 3, 4, 8, 16, 32, 64, 128, between(rng, 5, 128)))
    each = most // (batch * channels)
    size = extents(rng, between(rng, min(max(each // 128, 32**2), each), each), axes)
    pattern = rng.choice(("a field", "a field", "a rotation", "points", "rays", "patches"))
    count = between(rng, each / 64, each)
    if pattern == "points":
        samples = tuple(rng.sample([count, *[1] * (axes - 1)], axes))
    elif pattern == "rays":
        steps = between(rng, 4, 128)
        samples = (*[1] * (axes - 2), max(count // steps, 1), steps)
    elif pattern == "patches":
        side = rng.choice((3, 5, 7, 9))
        samples = (max(count // side**axes, 1) * side, *[side] * (axes - 1))
    else:
        samples = rng.choice((size, size, extents(rng, count, axes)))
    halves = ("float16", "bfloat16") if device == "cuda" else ()
    return Case(
        (batch, channels, *size),
        samples,
        pattern,
        rng.choice(("contiguous", "contiguous", "channels last", "a permuted grid")),
        rng.choice((*["float32"] * 7, "float64", *halves)),
        rng.choice((*["bilinear"] * 6, "nearest", "bicubic" if axes == 2 else "bilinear")),
        rng.choice(("zeros", "zeros", "border", "reflection")),
        rng.random() < 0.5,
        rng.choice(((), (), ("input",), ("grid",), ("input", "grid"), ("input", "grid"))),
        device,
    )


def _grid(case: Case) -> Any:
    (batch, _, *size), samples, axes = case.shape, case.samples, len(case.samples)
    texel = 2 / torch.tensor(size[::-1])

    def anywhere(*shape: int) -> Any:
        return torch.rand(batch, *shape, axes) * 2 - 1

    def lattice(shape: tuple[int, ...]) -> Any:
        lines = [torch.linspace(-1, 1, extent) for extent in shape]
        return torch.stack(torch.meshgrid(*lines, indexing="ij")[::-1], -1)

    if case.pattern == "points":
        return anywhere(*samples)
    if case.pattern == "rays":
        start, end = (anywhere(*samples[:-1], 1) for _ in range(2))
        return start + (end - start) * torch.linspace(0, 1, samples[-1])[:, None]
    if case.pattern == "patches":
        side = samples[-1]
        centres = anywhere(samples[0] // side, *[1] * axes)
        return (centres + lattice((side,) * axes) * texel * (side // 2)).flatten(1, 2)
    if case.pattern == "a rotation":
        spin = torch.randn(batch, axes, axes) * 0.3
        turned = lattice(samples).reshape(-1, axes) @ torch.matrix_exp(spin - spin.mT)
        return turned.reshape(batch, *samples, axes)
    coarse = torch.randn(batch, axes, *[8] * axes)
    bumps = functional.interpolate(coarse, samples, mode="bilinear" if axes == 2 else "trilinear")
    return (lattice(samples) + bumps.movedim(1, -1) * 3 * texel).contiguous()


def _tensors(case: Case) -> list[Any]:
    """The input, the grid and the upstream gradient."""
    torch.manual_seed(0)
    with torch.device(case.device):
        image, grid = torch.rand(case.shape), _grid(case)
        upstream = torch.rand(*case.shape[:2], *case.samples)
    if case.layout == "channels last":
        image = image.movedim(1, -1).contiguous().movedim(-1, 1)
    elif case.layout == "a permuted grid":
        grid = grid.movedim(-1, 1).contiguous().movedim(1, -1)
    return [tensor.to(getattr(torch, case.dtype)) for tensor in (image, grid, upstream)]


def _step(case: Case, function: Any, image: Any, grid: Any, upstream: Any) -> Callable[[], Any]:
    given = {"input": image.detach(), "grid": grid.detach()}
    leaves = [given[name].requires_grad_() for name in case.wanted]

    def run() -> Any:
        out = function(*given.values(), case.mode, case.padding_mode, case.align_corners)
        return (out.detach(), *torch.autograd.grad(out, leaves, upstream)) if leaves else (out,)

    return run


def both_sides(case: Case) -> list[Callable[[], Any]]:
    """Our call and PyTorch's, which have each run once and agree."""
    from numbatex.torch import grid_sample

    given = _tensors(case)
    ours, theirs = (_step(case, f, *given) for f in (grid_sample, functional.grid_sample))
    expected, share = theirs(), 1e-3
    if given[0].itemsize == 2:  # PyTorch rounds its positions and its sums to half precision.
        expected = _step(case, functional.grid_sample, *(t.float() for t in given))()
        share = 1e-2
    for found, wanted in zip(ours(), expected, strict=True):
        # A gradient by the grid has a step at each texel, and rounding puts a few on either side.
        wrong = int((~((found - wanted).abs() <= share * wanted.abs().max())).sum())
        if wrong > math.ceil(found.numel() * (10 * share if share > 1e-3 else 2e-3)) + 2:
            raise AssertionError(f"{case}: {wrong} of {found.numel()} elements differ")
    return [ours, theirs]


def run_once(case: Case) -> None:
    from numbatex.torch import grid_sample

    _step(case, grid_sample, *_tensors(case))()
