"""Whole training steps with shaders, against the faster of PyTorch's eager and compiled forms."""

from collections.abc import Callable, Iterator
from typing import Any

import numbatex as nt
from benchmarks import losses
from benchmarks.calls import microseconds
from benchmarks.grid_sample import peak
from benchmarks.harness import Row
from benchmarks.host_timing import loop_times
from benchmarks.losses import Loss, Training, torch
from benchmarks.workloads import require_agreement

DEVICE, BRAIN = "cuda", (160, 192, 224)
SIDE, STEPS, CHANNELS, POINTS = 256, 384, 32, 2**19
Step = Callable[[], list[Any]]


def step_of(loss: Loss, parameters: list[Any]) -> Step:
    """It gives the loss and the gradients, and leaves none behind."""

    def step() -> list[Any]:
        value = loss()
        value.backward()
        results = [value.detach(), *(parameter.grad for parameter in parameters)]
        for parameter in parameters:
            parameter.grad = None
        return results

    return step


def compared(
    work: str, training: Training, with_memory: bool = False, also_compiled: bool = False
) -> Iterator[Row]:
    parameters, ours, theirs = training
    peers = {"eager PyTorch": theirs, "`torch.compile`": torch.compile(theirs, fullgraph=True)}
    own = {work: ours}
    if also_compiled:
        own[f"{work}, compiled"] = torch.compile(ours, fullgraph=True)
    steps = {name: step_of(loss, parameters) for name, loss in (own | peers).items()}
    expected = steps["eager PyTorch"]()
    for name, step in steps.items():
        # A slope jumps at a texel's centre, and rounding puts a few points on either side.
        for found, wanted in zip(step(), expected, strict=True):
            require_agreement(name, abs(found - wanted).mean() / abs(wanted).mean(), 0, 2e-3)
    times = dict(zip(steps, loop_times(*steps.values(), count=20)))
    peer = min(peers, key=times.__getitem__)
    for name in own:
        yield Row(name, times[name], peer, times[peer])
    if with_memory:
        peaks = {name: peak(step) for name, step in steps.items()}
        peer = min(peers, key=peaks.__getitem__)
        yield Row("The memory for that", peaks[work], peer, peaks[peer], "MiB")


@nt.shader
def square(at, x):
    return x[at] * x[at]


def tiny() -> Iterator[Row]:
    x = torch.rand(64, device=DEVICE, requires_grad=True)
    upstream = torch.rand_like(x)
    work = "A shader of 64 elements, forward and backward"
    slopes = (torch.autograd.grad(y, x, upstream)[0] for y in (square(x, shape=64), x * x))
    require_agreement(work, *slopes, 1e-6)
    calls = lambda: square(x, shape=64).backward(upstream), lambda: (x * x).backward(upstream)
    ours, theirs = microseconds(*calls, count=200)
    yield Row(work, ours, "`(x * x).backward`", theirs, "µs")
    with torch.autograd.set_multithreading_enabled(False):
        ours, theirs = microseconds(*calls, count=200)
    yield Row(f"{work}, with autograd's threads off", ours, "`(x * x).backward`", theirs, "µs")


def registration() -> Iterator[Row]:
    size = " by ".join(map(str, BRAIN))
    yield from compared(f"A warp and its mean squared error, {size}", losses.warping(BRAIN, DEVICE))
    work = f"Seven steps of scaling and squaring, {size}"
    yield from compared(work, losses.squaring(BRAIN, DEVICE))


def x_rays() -> Iterator[Row]:
    for learns_volume, wanted in (True, "the poses and the volume"), (False, "the poses"):
        work = f"Four X-rays of {SIDE}² through {SIDE}³ in {STEPS} steps, for {wanted}"
        training = losses.x_rays(SIDE, STEPS, learns_volume, DEVICE)
        yield from compared(work, training, with_memory=True)


def tri_planes() -> Iterator[Row]:
    work = f"Tri-planes of {SIDE}² by {CHANNELS} at {POINTS:,} points, an MLP and an eikonal loss"
    training = losses.tri_planes(CHANNELS, SIDE, POINTS, DEVICE)
    yield from compared(work, training, also_compiled=True)


def run() -> Iterator[Row]:
    torch.manual_seed(0)
    for rows in tiny, registration, x_rays, tri_planes:
        yield from rows()
