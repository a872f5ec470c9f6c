"""Whether a GPU gathers from more than CUDA promises, which is a 2D array with the gather flag."""

import numpy as np
from cuda.bindings import driver as cu

from numbatex import disk_cache
from numbatex.host.backend import AnyContext, LinearMemory
from numbatex.host.gpu.device import Gpu
from numbatex.host.gpu.resources import GpuLevel, Texture
from numbatex.kernels import gathers
from numbatex.runtime.driver import call
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView
from numbatex.spec.geometry import GEOMETRIES
from numbatex.spec.layout import Layout
from numbatex.spec.sampler import checked_sampler

#: The compute capabilities on which the whole suite has passed with such gathers.
KNOWN_TO_WORK = {(9, 0)}


def needs_trial(source: GpuLevel | LinearMemory) -> bool:
    if source.layout.geometry.name not in ("2d", "2d_layered"):
        return False  # Nothing gathers from the others.
    return isinstance(source, LinearMemory) or not source.storage.has_gather_flag


def work_anywhere(context: AnyContext, gpu: Gpu) -> bool:
    """The trial runs once for each kind of GPU and driver."""
    if gpu.capability in KNOWN_TO_WORK:
        return True
    key = f"gathers {gpu.limits.name} {gpu.capability} {call(cu.cuDriverGetVersion)}"
    return disk_cache.kept(key, lambda: _passes_trial(context, gpu))


def _passes_trial(context: AnyContext, gpu: Gpu) -> bool:
    # These rows are too long for the gather flag, and are a whole number of aligned pitches.
    stream, alignment = gpu.own_stream, gpu.limits.address_alignment
    width = gpu.limits.gather[1] + alignment
    wide = np.arange(1, 2 * width + 1, dtype=np.float32).reshape(2, width, 1)
    stack = np.arange(1, 9, dtype=np.float32).reshape(2, 2, 2, 1)
    flat = Layout.of(GEOMETRIES["2d"], wide.shape[:-1], wide.dtype, 1)
    layered = Layout.of(GEOMETRIES["2d_layered"], stack.shape[:-1], stack.dtype, 1)
    found = np.zeros((3, 4), np.float32)

    with gpu.scratch(alignment + wide.nbytes + found.nbytes, stream) as start:
        start += -start % alignment
        results = start + wide.nbytes
        call(cu.cuMemcpyHtoDAsync, start, wide.ctypes.data, wide.nbytes, stream)
        view = DeviceView(start, wide.shape, wide.strides, wide.dtype, allocation=(start, 0))
        sources: list[GpuLevel | LinearMemory] = [
            context.filled(flat, wide, False, Stream(stream)),
            LinearMemory(context, flat, view, None),
            context.filled(layered, stack, False, Stream(stream)),
        ]
        sampler = checked_sampler(flat.geometry, wide.dtype, 1, 1, {})
        textures = [Texture(gpu, source, sampler) for source in sources]
        arguments = results, width - 1, *(texture.number for texture in textures)
        gpu.kernels.launch((gathers.trial,), (1, 1, 1), stream, *arguments, block=(1, 1, 1))
        call(cu.cuMemcpyDtoHAsync, found.ctypes.data, results, found.nbytes, stream)
        call(cu.cuStreamSynchronize, stream)

    squares = wide[:, -2:, 0], wide[:, -2:, 0], stack[1, ..., 0]
    return np.array_equal(found, [square[[1, 1, 0, 0], [0, 1, 1, 0]] for square in squares])
