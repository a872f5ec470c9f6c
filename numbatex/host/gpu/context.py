"""The back end's interface over one CUDA context: the primary one, which libraries share."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from numba import cuda

from numbatex.compilers.numba_cuda import on_each_load
from numbatex.host import backend
from numbatex.host.backend import Level, LinearMemory
from numbatex.host.gpu import (
    current,
    gathers,
    host_copies,
    mipmaps,
    numba_arrays,
    pitched,
    resources,
)
from numbatex.host.gpu.device import Gpu
from numbatex.host.gpu.foreign import ForeignStorage
from numbatex.host.gpu.ordering import Ordered
from numbatex.host.gpu.reaper import Owned
from numbatex.host.gpu.resources import GpuLevel, Storage
from numbatex.host.gpu.transfers import Transfer
from numbatex.runtime import driver, interop, streams
from numbatex.runtime.driver import RelaxedCapture, call
from numbatex.runtime.launching import Function
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView, View
from numbatex.spec import formats
from numbatex.spec.geometry import Shape
from numbatex.spec.layout import Layout
from numbatex.spec.sampler import Sampler

_ZEROS_BYTES = 4 << 20


class GpuContext(backend.Context[Storage]):
    device: int

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.device, self.limits = gpu, gpu.ordinal, gpu.limits

    def require_current(self) -> None:
        if not self.gpu.is_current():  # Each launch passes here, so the usual case comes first.
            current.require_current(self.gpu)

    def free_unused(self) -> None:
        self.gpu.free_if_current()

    def synchronize(self) -> None:
        with RelaxedCapture():
            self.gpu.reaper.wait_for_device()

    @cached_property
    def _zeros(self) -> Owned:
        return self.gpu.constant_memory(np.zeros(_ZEROS_BYTES, np.uint8))

    def zeros(self, layout: Layout) -> Storage:
        stream = Stream(self.gpu.own_stream)
        with Ordered(self.gpu, stream) as work:
            storage, zeros = Storage(self, self.gpu, layout), int(self._zeros.handle)
            for level in (Level(storage, index) for index in range(layout.levels)):
                Transfer(level, True, stream).fill_with_zeros(zeros, _ZEROS_BYTES)
            work.finish()
        return storage

    def wrapped(self, handle: int, owner: object) -> Storage:
        with RelaxedCapture():
            return ForeignStorage(self, self.gpu, handle, owner)

    def _require_in_range(self, source: View, dtype: np.dtype, stream: int) -> None:
        if source.dtype == dtype or not formats.may_overflow(source.dtype, dtype):
            return
        if isinstance(source, np.ndarray):
            if host_copies.is_pinned(source):  # Work on the stream may still be using it.
                call(cu.cuStreamSynchronize, stream)
            formats.require_in_range(source, dtype)
            return
        found = np.zeros((), source.dtype)  # Every integer type can hold a zero.
        with self.gpu.scratch(found.nbytes, stream) as pointer:
            call(cu.cuMemsetD8Async, pointer, 0, found.nbytes, stream)
            report = DeviceView(pointer, source.shape, (0,) * source.ndim, source.dtype)
            self.gpu.kernels.copy(source, report, stream, dtype)
            call(cu.cuMemcpyDtoHAsync, found.ctypes.data, pointer, found.nbytes, stream)
        call(cu.cuStreamSynchronize, stream)
        if found != 0:
            formats.refuse_value(found.item(), dtype)

    def filled(self, layout: Layout, source: View, srgb: bool, stream: Stream) -> GpuLevel:
        waits = stream.is_default
        if waits and isinstance(source, np.ndarray) and host_copies.is_pageable(source):
            # No work on the device can be producing the source, so none is waited for.
            stream = Stream(self.gpu.own_stream)
        if stream.capturing:
            raise ValueError(
                "a CUDA graph cannot capture the making of an array: make it before the capture, "
                "and fill it within by copy_from."
            )
        with Ordered(self.gpu, stream, source) as work:
            self._require_in_range(source, layout.dtype, stream.handle)
            level = Level(Storage(self, self.gpu, layout))
            Transfer(level, True, stream, waits).run((0,) * len(layout.shape), source)
            if layout.levels > 1:
                mipmaps.generate_mipmaps(level.storage, srgb, stream.handle)
            if waits:
                work.finish()
        return level

    def transfer(
        self, level: GpuLevel, writes: bool, origin: Shape, other: View | GpuLevel, stream: Stream
    ) -> None:
        on_host = isinstance(other, np.ndarray)
        waits = on_host and not stream.capturing and (stream.is_default or not writes)
        with Ordered(self.gpu, stream, other) as work:
            Transfer(level, writes, stream, waits).run(origin, other)
            if waits:
                work.finish()

    def generate_mipmaps(self, storage: Storage, srgb: bool, stream: Stream) -> None:
        with Ordered(self.gpu, stream):
            mipmaps.generate_mipmaps(storage, srgb, stream.handle)

    def texture(self, source: GpuLevel | LinearMemory, sampler: Sampler) -> resources.Texture:
        with RelaxedCapture():
            self.gpu.reaper.keep_within_bound()
            texture = resources.Texture(self.gpu, source, sampler)
            if gathers.needs_trial(source):
                texture.may_gather = self.gathers_anywhere
            return texture

    @cached_property
    def gathers_anywhere(self) -> bool:
        with RelaxedCapture():
            return gathers.work_anywhere(self, self.gpu)

    def surface(self, level: GpuLevel) -> resources.Surface:
        with RelaxedCapture():
            self.gpu.reaper.keep_within_bound()
            return resources.Surface(level)

    def table(self, members: Sequence[backend.TextureObject]) -> resources.Table:
        with RelaxedCapture():
            return resources.Table(self.gpu, members)

    def linear_view(self, array: Any) -> tuple[DeviceView, int] | None:
        capturing = streams.resolve(None, [array]).capturing
        view = interop.device_view(array, Stream(0, capturing=capturing))
        if view is None:
            return None
        self.gpu.require_local(view)
        # Kernels that are launched with no stream must see what the array's own stream wrote.
        if view.stream and not capturing and not driver.is_capturing(view.stream):
            driver.make_wait(0, view.stream)
        return view, 0

    def padded_array(self, shape: Shape, dtype: np.dtype, width: int) -> pitched.PitchedArray:
        with RelaxedCapture():
            self.gpu.reaper.keep_within_bound()
            return pitched.zeros(self.gpu, shape, dtype, width)

    def upload(self, data: np.ndarray) -> Any:
        return cuda.to_device(np.array(data))

    def download(self, memory: LinearMemory) -> np.ndarray:
        view, layout, stream = memory.view, memory.layout, Stream(self.gpu.own_stream)
        nbytes = (layout.extents[1] - 1) * memory.pitch + layout.extents[0] * layout.itemsize
        span = np.empty(nbytes, np.uint8)
        source = DeviceView.packed(view.pointer, span.shape, span.dtype)
        with Ordered(self.gpu, stream):
            pitched.copy(self.gpu, source, span, stream)
        return np.ndarray(view.shape, view.dtype, span, 0, view.strides)

    def empty(self, shape: Shape, dtype: np.dtype, stream: Stream) -> tuple[Any, View]:
        with RelaxedCapture():
            self.gpu.reaper.keep_within_bound()
            return numba_arrays.empty(shape, dtype, stream)

    def allow_dynamic_shared(self, kernel: Any, nbytes: int) -> None:
        def opt_in(loaded: Any) -> None:
            most = current.current_gpu().limits.dynamic_shared_bytes
            Function.of_kernel(loaded, None).allow_dynamic_shared(nbytes, most)

        on_each_load(kernel, opt_in)


_context_of = cache(GpuContext)


def current_context() -> GpuContext:
    return _context_of(current.current_gpu())
