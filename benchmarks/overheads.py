"""What numbatex adds to an import, a compile and a launch, and what the simulator costs."""

import importlib
import importlib.util
import statistics
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

import numbatex as nt
from benchmarks.harness import Row
from benchmarks.host_timing import printed_numbers, wall_times

COMPILERS = {"numba-cuda": "numba.cuda", "numba-cuda-mlir": "numba_cuda_mlir.cuda"}
LAUNCHES = 1000

IMPORT = """
import time
from numba import cuda
start = time.perf_counter()
import numbatex
print(time.perf_counter() - start)
"""

FIRST_CALLS = """
import time, numpy as np, numbatex as nt, {module} as cuda
data = np.ones((8, 8), np.float32)
array, out, tex = cuda.to_device(data), cuda.to_device(data), nt.Texture(data)

def fetch(source, out):
    out[0, 0] = nt.tex2D(source, 0.5, 0.5)

def load(source, out):
    out[0, 0] = source[0, 0]

for function, source in (fetch, tex), (fetch, tex), (load, array):
    start = time.perf_counter()
    cuda.jit(function)[1, 1](source, out)
    print(time.perf_counter() - start)
"""

FIRST_RESAMPLING = """
import time, numpy as np
from numba import cuda
from numbatex import ndimage
data = cuda.to_device(np.ones((160, 160, 160), np.float32))
start = time.perf_counter()
ndimage.affine_transform(data, np.eye(3)[::-1] * 0.9, order={order})
print(time.perf_counter() - start)
"""

SIMULATED_FETCH = """
import time, numpy as np, numbatex as nt
from numba import cuda
tex = nt.Texture(np.ones((64, 64), np.float32), filter="linear")

@cuda.jit
def fetches(tex, count):
    for i in range(count):
        nt.tex2D(tex, 0.001 * i, 7.3)

fetches[1, 1](tex, 1)
start = time.perf_counter()
fetches[1, 1](tex, 50_000)
print((time.perf_counter() - start) / 50_000)
"""


def from_one(source: Any, out: Any) -> None:
    out[0, 0] = source[0, 0]


def from_many(sources: Any, out: Any) -> None:
    out[0, 0] = sources[0][0, 0]


def launches(name: str, cuda: Any) -> Iterator[Row]:
    data = np.ones((8, 8), np.float32)
    array, out, tex = cuda.to_device(data), cuda.to_device(data), nt.Texture(data)
    sets = [nt.TextureSet([nt.Texture(data) for _ in range(count)]) for count in (1, 10_000)]

    def repeated(function: Any, source: Any) -> Any:
        launch = cuda.jit(function)[128, 1]
        return lambda: [launch(source, out) for _ in range(LAUNCHES)]

    loops = [repeated(from_one, source) for source in (tex, array)]
    loops += [repeated(from_many, textures) for textures in sets]
    ours, plain, few, many = (1e3 * total / LAUNCHES for total in wall_times(*loops))
    yield Row(f"{name}'s own launch with a texture", ours, "with a device array", plain, "µs")
    yield Row(f"{name}'s own launch with a set of 10,000", many, "with a set of 1", few, "µs")


def run() -> Iterator[Row]:
    # Compiled bytecode is part of an installed package.
    runs = [printed_numbers(IMPORT, PYTHONDONTWRITEBYTECODE="")[0] for _ in range(4)]
    added = 1e3 * statistics.median(runs[1:])
    yield Row("`import numbatex` after Numba", added)
    for name, module in COMPILERS.items():
        if importlib.util.find_spec(module.partition(".")[0]) is None:
            continue
        yield from launches(name, importlib.import_module(module))
        first, later, plain = (1e3 * s for s in printed_numbers(FIRST_CALLS.format(module=module)))
        yield Row(f"A kernel's first call, {name}", later, "with a load for the fetch", plain)
        yield Row(f"The first such call of a process, {name}", first)
    for order in (1, 3):
        with tempfile.TemporaryDirectory() as cache:
            for state in ("compiled", "loaded from the disk cache"):
                program = FIRST_RESAMPLING.format(order=order)
                (seconds,) = printed_numbers(program, NUMBA_CACHE_DIR=cache)
                yield Row(f"The first 3D `affine_transform`, order {order}, {state}", 1e3 * seconds)
    fetch = 1e6 * printed_numbers(SIMULATED_FETCH, NUMBA_ENABLE_CUDASIM="1")[0]
    yield Row("A bilinear fetch in the simulator", fetch, unit="µs")
