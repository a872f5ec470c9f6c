"""Ordinary device memory with padded rows, and filling such memory from any array."""

import math
from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from numba.cuda.cudadrv.devicearray import DeviceNDArray

from numbatex.host.backend import require_same_format
from numbatex.host.gpu import numba_arrays
from numbatex.host.gpu.current import current_gpu
from numbatex.host.gpu.device import Gpu
from numbatex.host.gpu.ordering import Ordered
from numbatex.host.gpu.transfers import refuse_capture, wait_if_pinned
from numbatex.runtime import interop, streams, views
from numbatex.runtime.driver import call
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView, View
from numbatex.spec.geometry import Shape
from numbatex.spec.layout import slabs

_SLAB_BYTES = 32 << 20


def fill(gpu: Gpu, target: DeviceView, source: View, stream: Stream) -> None:
    """Copy and convert any view into packed or pitched device memory of the same shape."""
    if isinstance(source, DeviceView):
        gpu.kernels.copy(source, target, stream.handle)
        return
    refuse_capture(stream)
    wait_if_pinned(source, stream.handle)
    for slab in slabs(source.shape, target.dtype.itemsize, _SLAB_BYTES):
        part, packed = target[slab], np.empty(source[slab].shape, target.dtype)
        views.convert(source[slab], packed)
        copy, memory = cu.CUDA_MEMCPY2D(), cu.CUmemorytype
        copy.srcMemoryType, copy.srcHost = memory.CU_MEMORYTYPE_HOST, packed.ctypes.data
        copy.dstMemoryType, copy.dstDevice = memory.CU_MEMORYTYPE_DEVICE, part.pointer
        copy.Height = 1 if views.is_packed(part) else len(packed)
        copy.srcPitch = copy.WidthInBytes = packed.nbytes // copy.Height
        copy.dstPitch = part.strides[0] if copy.Height > 1 else packed.nbytes
        call(cu.cuMemcpy2DAsync, copy, stream.handle)
        if stream.is_default:
            call(cu.cuStreamSynchronize, stream.handle)
        else:
            gpu.keep_until_done(packed, stream.handle)


class PitchedArray(DeviceNDArray):
    def copy_to_device(self, ary: Any, stream: Any = None) -> None:
        """Numba's own method refuses an array with padded rows."""
        gpu, queue = current_gpu(), streams.resolve(stream, [ary])
        source, target = interop.as_view(ary, queue), interop.device_view(self, queue)
        assert target is not None
        if target.strides[0] < 0 or not views.is_packed(target, 1):  # This view skips texels.
            super().copy_to_device(ary, stream or 0)
            return
        require_same_format(target, source)
        with Ordered(gpu, queue, source, target):
            fill(gpu, target, source, queue)


def zeros(gpu: Gpu, shape: Shape, dtype: np.dtype, width: int) -> PitchedArray:
    padded = (shape[0], width, *shape[2:])
    nbytes, alignment = math.prod(padded) * dtype.itemsize, gpu.limits.address_alignment
    # No allocator promises a texture's alignment, and RMM's gives only half of it.
    whole, view = numba_arrays.empty(
        (nbytes + alignment,), np.dtype("u1"), Stream(gpu.own_stream, implicit=True)
    )
    start = -view.pointer % alignment
    call(cu.cuMemsetD8Async, view.pointer + start, 0, nbytes, gpu.own_stream)
    call(cu.cuStreamSynchronize, gpu.own_stream)
    strides = views.packed_strides(padded, dtype.itemsize)
    return PitchedArray(shape, strides, dtype, gpu_data=whole.gpu_data.view(start, start + nbytes))
