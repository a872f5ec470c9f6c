"""What small calls cost the host, by the wall clock, in loops that keep the GPU nearly idle."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba import cuda

import numbatex as nt
from benchmarks.harness import Row
from benchmarks.host_timing import loop_times, printed_numbers, wall_times
from benchmarks.workloads import cupy, noise, optional, require_agreement

CALLS = 1000
SHIFT = """
extern "C" __global__ void shift(cudaTextureObject_t tex, float* out, float dx) {
    int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
    out[y * 64 + x] = tex2D<float>(tex, x + 0.5f + dx, y + 0.5f);
}
"""
FIRST_CALLS = """
import time, numpy as np, numbatex as nt
from numba import cuda
tex, out = nt.Texture(np.ones((64, 64), np.float32)), cuda.device_array((64, 64), np.float32)

def kernel(tex, out, dx):
    x, y = cuda.grid(2)
    if y < out.shape[0] and x < out.shape[1]:
        out[y, x] = nt.tex2D(tex, x + 0.5 + dx, y + 0.5)

def element(at, tex, dx):
    return nt.tex2D(tex, at[1] + 0.5 + dx, at[0] + 0.5)

for call in 4 * [
    lambda: cuda.jit(kernel)[(4, 4), (16, 16)](tex, out, 0.25),
    lambda: nt.shader(element)(tex, 0.25, out=out),
]:
    start = time.perf_counter()
    call()
    print(time.perf_counter() - start)
"""


@nt.launcher
@cuda.jit
def shift(tex, out, dx):
    x, y = cuda.grid(2)
    out[y, x] = nt.tex2D(tex, x + 0.5 + dx, y + 0.5)


@nt.shader
def shifted(at, tex, dx):
    return nt.tex2D(tex, at[1] + 0.5 + dx, at[0] + 0.5)


def microseconds(*calls: Callable[[], object], count: int = CALLS) -> list[float]:
    return [1e3 * time for time in loop_times(*calls, count=count)]


def cupy_texture(data: Any) -> Any:
    texture, runtime = cupy().cuda.texture, cupy().cuda.runtime
    channels = texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat)
    array = texture.CUDAarray(channels, *data.shape[::-1])
    array.copy_from(data)
    return texture.TextureObject(
        texture.ResourceDescriptor(runtime.cudaResourceTypeArray, cuArr=array),
        texture.TextureDescriptor(
            (runtime.cudaAddressModeClamp,) * 2, runtime.cudaFilterModeLinear
        ),
    )


def launches(torch: Any) -> Iterator[Row]:
    cp, data = cupy(), noise((64, 64))
    tex = nt.Texture(data, filter="linear")
    theirs = cupy_texture(data)
    expected = cp.empty_like(data)
    raw, dx = cp.RawKernel(SHIFT, "shift"), np.float32(0.25)
    for kind, out in (
        ("PyTorch tensor", torch.zeros(64, 64, device="cuda")),
        ("CuPy array", cp.zeros_like(data)),
        ("Numba array", cuda.device_array((64, 64), np.float32)),
    ):
        calls = (
            lambda: raw((4, 4), (16, 16), (theirs, expected, dx)),
            lambda out=out: shift[(4, 4), (16, 16)](tex, out, 0.25),
            lambda out=out: shifted(tex, 0.25, out=out),
        )
        for call in calls:
            cp.asarray(out).fill(np.nan)
            call()
            if call is not calls[0]:
                require_agreement("A launch", cp.asarray(out), expected, 0)
        peer, launch, shader = microseconds(*calls)
        yield Row(
            f"`launcher`, with a texture, a {kind} and a float",
            launch,
            "CuPy's `RawKernel`",
            peer,
            "µs",
        )
        yield Row(f"A shader on 64², into a {kind}", shader, "CuPy's `RawKernel`", peer, "µs")


def copies(torch: Any) -> Iterator[Row]:
    data = noise((128, 128))
    tensor, array = torch.from_dlpack(data).clone(), nt.CudaArray(data.shape, np.float32)
    other = torch.empty_like(tensor)
    ours, theirs = microseconds(lambda: array.copy_from(tensor), lambda: other.copy_(tensor))
    require_agreement("A copy", array.copy_to_host(), data.get(), 0)
    yield Row("`copy_from(tensor)`, 128²", ours, "`tensor.copy_`", theirs, "µs")

    streams = [cuda.stream() for _ in range(CALLS)]
    turns = iter(streams * 100)
    many, one = microseconds(
        lambda: array.copy_from(tensor, stream=next(turns)),
        lambda: array.copy_from(tensor, stream=streams[0]),
    )
    yield Row(
        f"`copy_from(tensor)` on each of {CALLS:,} streams in turn", many, "one stream", one, "µs"
    )

    def made_and_freed(make: Callable[[], object]) -> Callable[[], None]:
        def loop() -> None:
            for _ in range(CALLS):
                make()
            nt.free_unused()

        return loop

    host = data[:64, :64].get()
    for work, make, source in (
        ("`Texture(tensor)`, 128²", lambda: nt.Texture(tensor, filter="linear"), data),
        (
            "`Texture.from_pitched(tensor)`, 128²",
            lambda: nt.Texture.from_pitched(tensor, filter="linear"),
            data,
        ),
        ("`Texture(ndarray)`, 64²", lambda: nt.Texture(host, filter="linear"), host),
    ):
        loops = made_and_freed(make), made_and_freed(lambda source=source: cupy_texture(source))
        ours, theirs = (1e3 * total / CALLS for total in wall_times(*loops, rounds=3))
        yield Row(f"{work}, made and dropped", ours, "CuPy's texture", theirs, "µs")


def in_a_graph(torch: Any, steps: int = 100) -> Row:
    tex, out = nt.Texture(np.ones((64, 64), np.float32)), torch.zeros(64, 64, device="cuda")

    def loop() -> None:
        for _ in range(steps):
            shifted(tex, 0.25, out=out)

    loop()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        loop()
    out.zero_()
    graph.replay()
    require_agreement("A replayed graph", cupy().asarray(out), 1.0, 0)
    ours, plain = (time / steps for time in microseconds(graph.replay, loop, count=10))
    return Row(
        "A shader call on 64², replayed from a CUDA graph", ours, "with no graph", plain, "µs"
    )


def run() -> Iterator[Row]:
    torch = optional("torch", "PyTorch")
    yield from launches(torch)
    yield in_a_graph(torch)
    yield from copies(torch)
    # The first compile of a process loads the compiler, whichever of the two it is.
    kernel, shader = 1e3 * np.median(np.reshape(printed_numbers(FIRST_CALLS), (-1, 2))[1:], axis=0)
    yield Row("A shader's first call", shader, "a plain kernel's", kernel)
