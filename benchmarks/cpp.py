"""The same kernels through numbatex and in CUDA C++."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba import cuda
from numpy import float32, uint32

import numbatex as nt
from benchmarks.harness import Row, gpu_times
from benchmarks.kernels import Tiling, placer
from benchmarks.workloads import (
    PICTURE,
    VOLUME,
    Launch,
    Radon,
    Rotation,
    cpp_kernel,
    cpp_launcher,
    launcher,
    noise,
    poisoned,
    require_agreement,
)

FETCHES, LOOP_TILING = 64, Tiling(8, (2, 4), 4)


def parity(work: str, ours: Launch, theirs: Launch, outputs: list[Any], tolerance: float) -> Row:
    ours()
    theirs()
    require_agreement(work, *outputs, tolerance)
    python, cpp = gpu_times(ours, theirs)
    return Row(work, python, "CUDA C++", cpp)


def rotations_and_radon(compiler: Any) -> Iterator[Row]:
    # The compilers fuse multiplies and adds differently, which can move a weight by 1/256.
    for make, tolerance in (
        (lambda: Rotation(PICTURE), 0.02),
        (lambda: Rotation(VOLUME), 0.02),
        (Radon, 0.1),
    ):
        work = make()
        outputs = [poisoned(work.shape) for _ in range(2)]
        ours = work.through_numbatex(outputs[0], compiler=compiler)
        yield parity(work.name, ours, work.through_cpp(outputs[1]), outputs, tolerance)


@cuda.jit(device=True)
def lod(tex, u, v, t, texel):
    return nt.tex2DLod(tex, u, v, t * float32(4))


@cuda.jit(device=True)
def grad(tex, u, v, t, texel):
    reach = texel * (float32(1) + t * float32(8))
    return nt.tex2DGrad(tex, u, v, (reach, texel), (-texel, reach))


@cuda.jit(device=True)
def gather(tex, u, v, t, texel):
    a, b, c, d = nt.tex2Dgather(tex, u, v)
    return (a + b) + (c + d)


def fetch_loop(fetch: Callable[..., Any], tiling: Tiling = LOOP_TILING) -> Any:
    place, width, height = placer(cuda, tiling), tiling.width, tiling.height
    batch, step = tiling.batch, float32(1 / FETCHES)

    @cuda.jit
    def loop(tex, out):
        x, y = place()
        x, y = uint32(x + cuda.blockIdx.x * width), uint32(y + cuda.blockIdx.y * height)
        texel = float32(1) / float32(out.shape[1])
        u, v = float32(x) * texel, float32(y) * texel
        total = t = float32(0)
        for _ in range(FETCHES // batch):
            for _ in range(batch):
                total += fetch(tex, u + t * float32(1 / 32), v + t * float32(1 / 64), t, texel)
                t += step
        out[y, x] = total

    return loop


def fetch_loops(side: int = 4096) -> Iterator[Row]:
    data, tiling = noise((side, side)), LOOP_TILING
    sampling = {"filter": "linear", "address": "wrap", "normalized_coords": True}
    chain = nt.Texture(data, levels="all", mip_filter="linear", **sampling)
    grid = side // tiling.width, side // tiling.height
    for name, fetch, tex in (
        ("tex2DLod", lod, chain),
        ("tex2DGrad", grad, chain),
        ("tex2Dgather", gather, nt.Texture(data, **sampling)),
    ):
        outputs = [poisoned(data.shape) for _ in range(2)]
        ours = launcher(fetch_loop(fetch), grid, tiling.block, tex, outputs[0])
        twin = cpp_kernel(fetch.py_func.__name__, tiling)
        theirs = cpp_launcher(twin, grid, tiling.block, tex, outputs[1], np.int32(side))
        yield parity(f"{side}² loops of {FETCHES} `{name}`", ours, theirs, outputs, 0.01)


def run() -> Iterator[Row]:
    yield from rotations_and_radon(cuda)
    yield from fetch_loops()
