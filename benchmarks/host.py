"""Copies into and out of CUDA arrays, mipmaps and the prefilter."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import cuda

import numbatex as nt
from benchmarks.harness import Row, gpu_times
from benchmarks.host_timing import wall_times
from benchmarks.workloads import cupy, noise, require_agreement

SIZES = {"512³": (512, 512, 512), "10 × 512³": (1280, 1024, 1024)}


def device_copies(name: str, array: nt.CudaArray, data: Any, spare: Any) -> Iterator[Row]:
    array.copy_from(data)
    require_agreement("A round trip", array.copy_to(spare), data, 0)
    into, out_of, linear = gpu_times(
        lambda: array.copy_from(data),
        lambda: array.copy_to(spare),
        lambda: spare.data.copy_from_device_async(data.data, data.nbytes),
    )
    yield Row(f"Device to CUDA array, {name}", into, "a linear copy", linear)
    yield Row(f"CUDA array to device, {name}", out_of, "a linear copy", linear)


def uploads(name: str, array: nt.CudaArray, data: Any, spare: Any) -> Iterator[Row]:
    pageable, pinned = data.get(), cuda.pinned_array(data.shape, data.dtype)
    data.get(out=pinned)
    target = cuda.as_cuda_array(spare, sync=False)
    for kind, source, peer in (
        ("Pageable", pageable, "`cuda.to_device`"),
        ("Pinned", pinned, "a linear copy"),
    ):
        spare.fill(0)
        array.copy_from(spare)
        array.copy_from(source)
        require_agreement("An upload", array.copy_to(spare), data, 0)
        ours, theirs = wall_times(
            lambda source=source: array.copy_from(source),
            lambda source=source: cuda.to_device(source, to=target),
            rounds=3,
        )
        yield Row(f"{kind} host to CUDA array, {name}", ours, peer, theirs)


def mip_chain() -> Row:
    data = noise((8192, 8192))
    array, spare = nt.to_cuda_array(data, levels="all"), cupy().empty_like(data)
    top = array.level(array.levels - 1).copy_to_host()
    require_agreement("The last level", top, float(data.mean(dtype=np.float64)), 1e-6)
    chain, copy = gpu_times(
        array.generate_mipmaps, lambda: spare.data.copy_from_device_async(data.data, data.nbytes)
    )
    return Row("All mip levels of 8192²", chain, "a copy of level 0", copy)


def prefilter() -> Iterator[Row]:
    data = noise((512, 512, 512))
    from cupyx.scipy.ndimage import spline_filter

    def theirs() -> Any:
        return spline_filter(data, output=np.float32, mode="reflect")

    def ours() -> Any:
        return nt.interp.prefilter(data, address="mirror")

    expected, out, inner = theirs(), cupy().empty_like(data), (slice(16, -16),) * 3
    require_agreement("The prefilter", cupy().asarray(ours()), expected, 1e-4)
    mine, other = wall_times(ours, theirs)
    yield Row("`interp.prefilter`, 512³", mine, "CuPy's `spline_filter`", other)
    for mode in ("clamp", "border", "wrap", "mirror"):
        copy, mine = wall_times(
            lambda: out.data.copy_from_device_async(data.data, data.nbytes),
            lambda mode=mode: nt.interp.prefilter(data, address=mode, out=out),
        )
        require_agreement("The prefilter", out[inner], expected[inner], 1e-4)
        yield Row(
            f"`interp.prefilter` with `out=`, 512³, under {mode}", mine, "a linear copy", copy
        )


def run() -> Iterator[Row]:
    yield mip_chain()
    yield from prefilter()
    for name, shape in SIZES.items():
        data, array = noise(shape), nt.CudaArray(shape, np.float32)
        spare = cupy().empty_like(data)
        yield from device_copies(name, array, data, spare)
        yield from uploads(name, array, data, spare)
