"""Forward and backward together, against torch.compile and against gradients derived by hand."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numbatex as nt
from benchmarks import differentiable
from benchmarks.harness import Row, gpu_times
from benchmarks.host_timing import printed_numbers
from benchmarks.workloads import fixed_rotation, optional, require_agreement

DEVICE, SIDE, RAYS, STEPS = "cuda", 256, 512, 512
FIRST_CALL = """
    import time
    import numpy as np
    from numba import cuda
    import numbatex as nt
    from benchmarks.differentiable import march

    shapes = (64, 64, 64), (64, 64, 3), (64, 64)
    volume, rays, cotangent = (cuda.to_device(np.ones(shape, np.float32)) for shape in shapes)
    start = time.perf_counter()
    nt.vjp(march, "volume")(volume, rays, rays, 64, cotangent=cotangent)
    cuda.synchronize()
    print(time.perf_counter() - start)
"""
Work = Callable[[], tuple[Any, Any]]


def compared(work: str, ours: Work, compiled: Work, by_hand: Work) -> Iterator[Row]:
    """Each gives a value and a gradient. A slope jumps at a texel's centre, so a few differ."""
    for peer in compiled, by_hand:
        for mine, theirs in zip(ours(), peer()):
            require_agreement(work, abs(mine - theirs).mean() / abs(theirs).mean(), 0, 1e-3)
    mine, theirs, careful = gpu_times(ours, compiled, by_hand)
    yield Row(work, mine, "`torch.compile`", theirs)
    yield Row(work, mine, "a shader derived by hand", careful)


def by_autograd(torch: Any, function: Any, given: list[Any], place: int, cotangent: Any) -> Work:
    compiled, arguments = torch.compile(function), list(given)
    arguments[place] = given[place].detach().requires_grad_()

    def work() -> tuple[Any, Any]:
        value = compiled(*arguments)
        return value.detach(), torch.autograd.grad(value, arguments[place], cotangent)[0]

    return work


def registration(torch: Any, peer: Any) -> Iterator[Row]:
    moving, fixed = torch.rand((2, SIDE, SIDE, SIDE), device=DEVICE)
    field = 4 * torch.sin(peer.lattice().roll(1, -1) * (18 / SIDE)).permute(3, 0, 1, 2).contiguous()
    turn, centre = torch.tensor(fixed_rotation(3)).float(), torch.full((3,), SIDE / 2)
    pose = torch.column_stack([turn, centre - turn @ centre]).to(DEVICE)
    for name, wrt, given in ("warp", "field", field), ("pose", "pose", pose):
        shader, arguments = getattr(differentiable, f"{name}_error"), [moving, fixed, given]
        by_hand = getattr(differentiable, f"{name}_error_by_hand")
        yield from compared(
            f"Squared error after a {name} of {SIDE}³, with the {wrt}'s gradient",
            partial(nt.value_and_grad(shader, wrt), *arguments, shape=fixed.shape),
            by_autograd(torch, getattr(peer, f"{name}_error"), arguments, 2, None),
            partial(by_hand, *arguments, nt.Output(given.shape), shape=fixed.shape, reduce="sum"),
        )


def peak_memory(torch: Any, work: Work) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def rendering(torch: Any, peer: Any) -> Iterator[Row]:
    volume, cotangent = (torch.rand(s, device=DEVICE) for s in ((SIDE,) * 3, (RAYS, RAYS)))
    across = (torch.arange(RAYS) + 0.5) / RAYS - 0.5
    turn = torch.linalg.matrix_exp(torch.tensor([[0, -0.3, 0.4], [0.3, 0, -0.2], [-0.4, 0.2, 0]]))
    middles = across[None, :, None] * turn[:, 0] + across[:, None, None] * turn[:, 1] + 0.5
    starts, ends = ((SIDE * (middles + side * turn[:, 2])).to(DEVICE) for side in (-0.5, 0.5))
    arguments, shape = [volume, starts, ends, STEPS], (RAYS, RAYS)
    forward = partial(differentiable.march, *arguments, shape=shape)

    def ours(back: Any) -> tuple[Any, Any]:
        return forward(), back(*arguments, cotangent=cotangent)

    def by_hand(shader: Any, *outputs: Any) -> tuple[Any, Any]:
        image = forward()
        return image, shader(*arguments, image, cotangent, *outputs, shape=shape)

    work = f"{RAYS}² rays of {STEPS} steps through {SIDE}³"
    mine = partial(ours, nt.vjp(differentiable.march, "volume"))
    theirs = by_autograd(torch, peer.march, arguments, 0, cotangent)
    careful = partial(by_hand, differentiable.march_by_hand, nt.Output(volume.shape))
    yield from compared(f"{work}, with the volume's gradient", mine, theirs, careful)
    peaks = [peak_memory(torch, one) for one in (mine, theirs)]
    yield Row("The memory for that", peaks[0], "`torch.compile`", peaks[1], "MiB")

    mine = partial(ours, nt.vjp(differentiable.march, "ends"))
    theirs = by_autograd(torch, peer.march, arguments, 2, cotangent)
    work = f"{work}, with the rays' gradient"
    yield from compared(work, mine, theirs, partial(by_hand, differentiable.rays_by_hand))
    both, alone = gpu_times(mine, forward)
    yield Row(work, both, "the forward pass alone", alone)


def run() -> Iterator[Row]:
    torch = optional("torch", "PyTorch")
    torch.manual_seed(0)
    peer = differentiable.InPyTorch(torch, SIDE, DEVICE)
    yield from registration(torch, peer)
    yield from rendering(torch, peer)
    yield Row("The first call of the volume's gradient", printed_numbers(FIRST_CALL)[0], unit="s")
