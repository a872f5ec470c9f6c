"""Shaders under `jax.jit`, against the same work in JAX's own functions."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import numbatex as nt
from benchmarks.harness import Row, Skipped
from benchmarks.host_timing import wall_times
from benchmarks.workloads import optional, require_agreement

# JAX would keep most of the GPU's memory from the groups that follow.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = optional("jax", "JAX")
jnp = jax.numpy
BRAIN, LOOP = (160, 192, 224), 2000


def milliseconds(*calls: Callable[[], Any], count: int) -> list[float]:
    """For each call in a loop, where the host queues one while the GPU runs another."""

    def repeat(call: Callable[[], Any]) -> None:
        jax.block_until_ready([call() for _ in range(count)])

    return [total / count for total in wall_times(*(partial(repeat, call) for call in calls))]


@nt.shader
def next_up(at, x):
    return x[at] + 1


def tiny() -> Iterator[Row]:
    def looped(step: Callable[[Any], Any]) -> Callable[[], Any]:
        loop = jax.jit(lambda x: jax.lax.fori_loop(0, LOOP, lambda i, x: step(x), x))
        return partial(loop, jnp.zeros(64))

    work = "A shader of 64 elements, in a jitted loop"
    loops = looped(partial(next_up, shape=64)), looped(lambda x: x + 1)
    for loop in loops:
        require_agreement(work, loop(), LOOP, 0)
    ours, theirs = (1e3 * total / LOOP for total in milliseconds(*loops, count=1))
    yield Row(work, ours, "`x + 1`", theirs, "µs")


@nt.shader
def warp_error(at, moving, fixed, field):
    z, y, x = at
    position = np.array([x, y, z]) + 0.5 + field[:, z, y, x]
    return (nt.interp.linear(moving, position) - fixed[at]) ** 2


def our_loss(field: Any, moving: Any, fixed: Any) -> Any:
    return warp_error(moving, fixed, field, shape=fixed.shape, reduce="mean")


def their_loss(field: Any, moving: Any, fixed: Any) -> Any:
    """XLA fuses the indices into the reads, and "nearest" is the mode that needs no mask."""
    from jax.scipy.ndimage import map_coordinates

    indices = jnp.indices(fixed.shape, field.dtype, sparse=True)
    positions = [index + field[2 - axis] for axis, index in enumerate(indices)]
    return ((map_coordinates(moving, positions, order=1, mode="nearest") - fixed) ** 2).mean()


def warping(shape: tuple[int, ...] = BRAIN) -> Iterator[Row]:
    coarse = np.random.default_rng(0).standard_normal((5, 12, 12, 12), np.float32)
    smooth = jax.image.resize(coarse, (5, *shape), "linear")
    arrays, size = (2 * smooth[:3], smooth[3], smooth[4]), " by ".join(map(str, shape))
    for wanted, name in ((0,), "the field"), ((0, 1), "the field and the volume"):
        work = f"A warp and its mean squared error, {size}, with the gradient of {name}"
        losses = (jax.value_and_grad(loss, wanted) for loss in (our_loss, their_loss))
        steps = [partial(jax.jit(loss), *arrays) for loss in losses]
        # A slope jumps at a texel's centre, and rounding puts a few points on either side.
        for found, expected in zip(*(jax.tree.leaves(step()) for step in steps), strict=True):
            require_agreement(work, abs(found - expected).mean() / abs(expected).mean(), 0, 2e-3)
        ours, theirs = milliseconds(*steps, count=10)
        yield Row(work, ours, "`jax.scipy.ndimage.map_coordinates`", theirs)


def run() -> Iterator[Row]:
    if jax.default_backend() != "gpu":
        raise Skipped("it needs JAX with CUDA")
    yield from tiny()
    yield from warping()
