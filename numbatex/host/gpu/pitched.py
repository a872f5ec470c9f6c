"""Ordinary device memory with padded rows, and copies to and from ordinary memory."""

import math
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from numbatex.host.backend import require_same_format
from numbatex.host.gpu import numba_arrays
from numbatex.host.gpu.current import current_gpu
from numbatex.host.gpu.device import Gpu
from numbatex.host.gpu.host_copies import HostCopy, is_pageable, refuse_capture
from numbatex.host.gpu.ordering import Ordered
from numbatex.internals.numba_cuda import DeviceArray
from numbatex.runtime import interop, streams, views
from numbatex.runtime.driver import call
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView, View
from numbatex.spec.geometry import Shape

#: A longer last axis is not kept whole when a large copy is cut into pieces.
_MOST_CHANNELS = 4


def upload_rows(source: View, target: View, stream: int) -> None:
    """Each side is packed, but for its first axis."""
    rows, memory = cu.CUDA_MEMCPY2D(), cu.CUmemorytype
    rows.srcMemoryType, rows.srcHost = memory.CU_MEMORYTYPE_HOST, views.address_of(source)
    rows.dstMemoryType, rows.dstDevice = memory.CU_MEMORYTYPE_DEVICE, views.address_of(target)
    rows.Height, rows.WidthInBytes = target.shape[0], source.nbytes // target.shape[0]
    rows.srcPitch, rows.dstPitch = max(source.strides[0], rows.WidthInBytes), target.strides[0]
    call(cu.cuMemcpy2DAsync, rows, stream)


class _LinearCopy(HostCopy):
    """The device's side is packed, or has only its first axis padded."""

    def __init__(
        self, gpu: Gpu, memory: DeviceView, writes: bool, stream: Stream, caller_waits: bool
    ) -> None:
        self.gpu, self.queue, self.writes, self.caller_waits = gpu, stream, writes, caller_waits
        self._memory, self.dtype, self.channels = memory, memory.dtype, memory.shape[-1]

    def fits(self, origin: Shape, view: View) -> bool:
        return view.dtype == self.dtype and views.is_packed(view)

    def direct(self, origin: Shape, view: View) -> bool:
        if not self.fits(origin, view):
            return False
        part = self._memory[tuple(slice(at, at + n) for at, n in zip(origin, view.shape))]
        host, stream = views.address_of(view), self.queue.handle
        if not self.writes:
            assert views.is_packed(part)
            call(cu.cuMemcpyDtoHAsync, host, part.pointer, view.nbytes, stream)
        elif views.is_packed(part):
            call(cu.cuMemcpyHtoDAsync, part.pointer, host, view.nbytes, stream)
        else:
            upload_rows(view, part, stream)
        return True


def copy(gpu: Gpu, source: View, target: View, stream: Stream) -> None:
    """Copy and convert between views of one shape. A copy to the host is waited for.

    Opposite host memory, a source must be packed, and a target packed or pitched.
    """
    if isinstance(source, DeviceView) and isinstance(target, DeviceView):
        gpu.kernels.copy(source, target, stream.handle)
        return
    writes = isinstance(target, DeviceView)
    memory, host = (target, source) if writes else (source, target)
    assert isinstance(memory, DeviceView) and isinstance(host, np.ndarray)
    refuse_capture(stream)
    if host.ndim < 2 or host.shape[-1] > _MOST_CHANNELS:
        memory, host = views.channels_last(memory, None), host[..., None]
    # The caller may change the host's side as soon as this returns, even if it is pinned.
    waits = stream.is_default or not writes or not is_pageable(host)
    origin = (0,) * (host.ndim - 1)
    if not origin:
        memory, host, origin = memory[None,], host[None], (0,)
    _LinearCopy(gpu, memory, writes, stream, waits).with_host(origin, host)
    if waits:
        call(cu.cuStreamSynchronize, stream.handle)


class PitchedArray(DeviceArray):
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
            copy(gpu, source, target, queue)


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
