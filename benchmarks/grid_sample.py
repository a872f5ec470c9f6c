"""Whole calls of `numbatex.torch.grid_sample` against PyTorch's own."""

import gc
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.calls import microseconds
from benchmarks.harness import Row
from benchmarks.host_timing import loop_times, wall_times
from benchmarks.workloads import optional, random_rotations

torch = optional("torch", "PyTorch")
functional = torch.nn.functional
#: A row of its result crosses few rows of the input, where the steep one's crosses many.
ROTATION = optional("scipy.spatial.transform", "SciPy").Rotation.random(random_state=1).as_matrix()


def grids(shape: tuple[int, ...]) -> dict[str, Any]:
    axes, generator = len(shape) - 2, torch.Generator("cuda").manual_seed(0)

    def affine(matrix: Any) -> Any:
        rows = functional.pad(torch.as_tensor(matrix, dtype=torch.float32, device="cuda"), (0, 1))
        return functional.affine_grid(rows.expand(shape[0], -1, -1), shape, align_corners=False)

    coarse = torch.randn(shape[0], axes, *[12] * axes, device="cuda", generator=generator)
    bumps = functional.interpolate(coarse, shape[2:], mode="trilinear" if axes == 3 else "bilinear")
    smooth = (affine(torch.eye(axes)) + bumps.movedim(1, -1) * 8 / shape[-1]).contiguous()
    return {
        "a smooth field": smooth,
        "a rotation": affine(ROTATION[:axes, :axes]),
        "a steep rotation": affine(random_rotations()[0][:axes, :axes]),
        "scattered points": torch.rand(smooth.shape, device="cuda", generator=generator) * 2 - 1,
    }


def step(function: Any, image: Any, grid: Any, upstream: Any, wanted: str) -> Callable[[], Any]:
    """``wanted`` names the tensors whose gradients are computed."""
    image, grid = (
        t.detach().requires_grad_(n in wanted) for t, n in ((image, "input"), (grid, "grid"))
    )
    leaves = [tensor for tensor in (image, grid) if tensor.requires_grad]

    def run() -> Any:
        out = function(image, grid, align_corners=False)
        return (out.detach(), *torch.autograd.grad(out, leaves, upstream)) if leaves else (out,)

    return run


def deterministically(call: Callable[[], Any]) -> Any:
    torch.use_deterministic_algorithms(True)
    try:
        return call()
    finally:
        torch.use_deterministic_algorithms(False)


def both_sides(
    shape: tuple[int, ...], field: str, wanted: str, deterministic: bool = False
) -> list[Any]:
    from numbatex.torch import grid_sample

    image, upstream = torch.rand(2, *shape, device="cuda")
    given = image, grids(shape)[field], upstream, wanted
    ours, theirs = (step(function, *given) for function in (grid_sample, functional.grid_sample))
    ours = partial(deterministically, ours) if deterministic else ours
    for found, expected in zip(ours(), theirs(), strict=True):
        # A gradient by the grid has a step at each texel, and rounding puts a few on either side.
        wrong = float((~((found - expected).abs() <= 1e-3 * expected.abs().max())).float().mean())
        if wrong > 1e-3:
            raise AssertionError(f"{shape}, {field}: {wrong:.2%} of the elements differ")
    return [ours, theirs]


def with_changing_counts(function: Any, wanted: str) -> Callable[[], Any]:
    """Tri-planes, read at a number of points that no earlier call has had."""
    generator, counts = torch.Generator("cuda").manual_seed(0), itertools.count(200_000, 7)
    planes, points, upstream = (
        torch.rand(shape, device="cuda", generator=generator)
        for shape in ((3, 32, 256, 256), (3, 1, 2**18, 2), (3, 32, 1, 2**18))
    )
    points = 2 * points - 1

    def run() -> Any:
        count = next(counts)
        return step(function, planes, points[:, :, :count], upstream[..., :count], wanted)()

    return run


def changing_rows() -> Iterator[Row]:
    from numbatex.torch import grid_sample

    for name, wanted in ("forward", ""), ("with the input's gradient", "input"):
        calls = [with_changing_counts(f, wanted) for f in (grid_sample, functional.grid_sample)]
        for _ in range(20):
            torch.testing.assert_close(*(call() for call in calls), rtol=0, atol=1e-3)
        ours, theirs = microseconds(*calls, count=20)
        work = f"`grid_sample`, (3, 32, 256²) at a new count of about 200,000 points, {name}"
        yield Row(work, ours, "PyTorch", theirs, "µs")


def as_graph(call: Callable[[], Any]) -> Callable[[], Any]:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call()
    return graph.replay


def peak(call: Callable[[], Any]) -> float:
    gc.collect()  # Garbage that was freed during the call would lower its peak.
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def run() -> Iterator[Row]:
    volume, both, memory = (1, 1, 256, 256, 256), "input and grid", []
    for name, wanted, deterministic in (
        ("forward", "", False),
        ("with both gradients", both, False),
        ("with the grid's gradient", "grid", False),
        ("with both gradients, deterministic", both, True),
    ):
        for field in ("a smooth field", "a rotation"):
            calls = both_sides(volume, field, wanted, deterministic)
            work = f"`grid_sample`, 256³, {field}, {name}"
            ours, theirs = wall_times(*calls)
            yield Row(work, ours, "PyTorch", theirs)
            ours, theirs = loop_times(*calls)
            yield Row(f"{work}, in a loop", ours, "PyTorch", theirs)
        if wanted == both:
            memory.append(
                Row(f"Peak memory, 256³, {name}", peak(calls[0]), "PyTorch", peak(calls[1]), "MiB")
            )
    ours, theirs = wall_times(*both_sides(volume, "a steep rotation", ""))
    yield Row("`grid_sample`, 256³, a steep rotation, forward", ours, "PyTorch", theirs)
    for name, shape, field in (
        ("256³", volume, "a steep rotation"),
        ("256³", volume, "scattered points"),
        ("(32, 64, 128, 128)", (32, 64, 128, 128), "a smooth field"),
    ):
        ours, theirs = wall_times(*both_sides(shape, field, both))
        yield Row(f"`grid_sample`, {name}, {field}, with both gradients", ours, "PyTorch", theirs)
    work = "`grid_sample`, 96³, a smooth field, with both gradients"
    small = both_sides((1, 1, 96, 96, 96), "a smooth field", both)
    for name, calls in (("", small), (", in a CUDA graph", list(map(as_graph, small)))):
        ours, theirs = microseconds(*calls, count=100)
        yield Row(work + name, ours, "PyTorch", theirs, "µs")
    with torch.autograd.set_multithreading_enabled(False):
        ours, theirs = microseconds(*small, count=100)
    yield Row(f"{work}, and autograd's threads off", ours, "PyTorch", theirs, "µs")
    yield from changing_rows()
    yield from memory
