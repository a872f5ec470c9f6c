"""How much memory host calls take. Nothing else should be using the GPU."""

import gc
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from cuda.bindings import driver as cu
from numba import cuda

import numbatex as nt
from benchmarks.harness import Row, Skipped
from benchmarks.host import SIZES
from benchmarks.workloads import noise, random_rotations
from numbatex.host.gpu import staging
from numbatex.host.gpu.current import current_gpu
from numbatex.workspaces import textures as gpu_textures

MIB, USED = 2**20, cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT


def in_use() -> np.ndarray:
    """MiB on the device and on the host."""
    gc.collect()
    cuda.synchronize()
    nt.free_unused()
    cuda.current_context().memory_manager.deallocations.clear()
    free, total = cuda.current_context().get_memory_info()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return np.array([total - free, pages * os.sysconf("SC_PAGE_SIZE")]) / MIB


def cost(call: Callable[[], Any]) -> tuple[float, float, float]:
    """MiB that the result holds on the device and on the host, and the temporaries' peak."""
    call()  # Compiled kernels and staging buffers are made once for the process.
    pool = current_gpu()._pool
    peak = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_HIGH
    before = in_use()
    cu.cuMemPoolSetAttribute(pool, peak, cu.cuuint64_t(0))
    result = call()
    cuda.synchronize()
    device, host = in_use() - before
    del result
    return device, host, int(cu.cuMemPoolGetAttribute(pool, peak)[1]) / MIB


def textures(name: str, shape: tuple[int, ...]) -> Iterator[Row]:
    source = noise(shape)
    size, pageable = source.nbytes / MIB, source.get()
    device, host, temporary = cost(lambda: nt.Texture(pageable))
    work = f"A texture from the host, {name}: device, host and temporary memory together"
    yield Row(work, device + host + temporary, "its texels", size, "MiB")
    array = nt.CudaArray(shape, np.float32)
    for what, view in (("", source), ("reversed ", source[..., ::-1])):
        *_, temporary = cost(lambda view=view: (array.copy_from(view), array.copy_to(view)))
        work = f"Temporaries of a copy from a {what}device array and back, {name}"
        yield Row(work, temporary, unit="MiB")


def resampling(name: str, shape: tuple[int, ...]) -> Iterator[Row]:
    """Numba's arrays make a call take its temporaries from the pool whose peak is read."""
    data = cuda.as_cuda_array(noise(shape))
    out, size = cuda.device_array_like(data), data.nbytes / MIB
    for order in (1, 3):
        arrays, plain = [], gpu_textures.new_texture

        def noted(context: Any, source: Any) -> Any:
            """A CUDA array is in no pool, so add it to what the pool holds when it is made."""
            used = cu.cuMemPoolGetAttribute(context.gpu._pool, USED)[1]
            arrays.append((source.nbytes + int(used)) / MIB)  # noqa: B023
            return plain(context, source)  # noqa: B023

        turn = partial(
            nt.ndimage.affine_transform,
            data,
            random_rotations()[0],
            output=out,
            order=order,
            mode="nearest",
        )
        with mock.patch.object(gpu_textures, "new_texture", noted):
            *_, temporary = cost(turn)
        yield Row(
            f"Temporaries of `affine_transform`, {name}, order {order}",
            max([temporary, *arrays]),
            "its input",
            size,
            "MiB",
        )


def churn(cycles: int = 100_000, threads: int = 8) -> Row:
    data = np.ones((64, 64), np.float32)

    def make_and_drop(count: int) -> None:
        for _ in range(count):
            nt.Texture(data)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(make_and_drop, [500] * threads))
        before = in_use()
        make_and_drop(cycles)
        list(pool.map(make_and_drop, [1000] * threads))
        device, host = in_use() - before
    work = f"Growth after {cycles:,} textures are made and dropped, and more on {threads} threads"
    return Row(work, max(device + host, 0), unit="MiB")


def run() -> Iterator[Row]:
    if not Path("/proc/self/statm").exists():
        raise Skipped("host memory is read from Linux's /proc")
    for name, shape in SIZES.items():
        yield from textures(name, shape)
        yield from resampling(name, shape)
    pinned = staging.TOTAL_BYTES / MIB
    yield Row("Pinned staging, at any size", pinned, unit="MiB")

    chain = nt.to_cuda_array(noise((8192, 8192)), levels="all")
    device, _, temporary = cost(chain.generate_mipmaps)
    extra = device + temporary
    yield Row("Temporaries of all mip levels of 8192²", extra, unit="MiB")

    volume = noise((512, 512, 512))
    out = volume.copy()
    device, _, temporary = cost(lambda: nt.interp.prefilter(volume, out=out))
    yield Row("Temporaries of `interp.prefilter` with `out=`, 512³", device + temporary, unit="MiB")
    yield churn()
