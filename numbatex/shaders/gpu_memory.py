"""The memory that a call on a GPU makes for itself."""

import math
from contextlib import ExitStack

import numpy as np
from cuda.bindings import driver as cu

from numbatex.host.contexts import gpu_context
from numbatex.host.gpu import pitched
from numbatex.host.gpu.current import current_gpu
from numbatex.host.gpu.device import Gpu
from numbatex.host.gpu.host_copies import refuse_capture
from numbatex.launch.queueing import Queue
from numbatex.runtime import driver, streams
from numbatex.runtime.adapters import OTHER, Adapter
from numbatex.runtime.adapters.base import Array
from numbatex.runtime.driver import RelaxedCapture
from numbatex.runtime.views import DeviceView, View, address_of
from numbatex.spec.geometry import Shape


class Scratch:
    """Device memory that goes back to the pool, in its stream's order, when it is dropped."""

    def __init__(self, gpu: Gpu, nbytes: int, stream: int) -> None:
        self._stack = ExitStack()
        with RelaxedCapture():
            self.pointer = self._stack.enter_context(gpu.scratch(max(nbytes, 1), stream))

    def __del__(self) -> None:
        self._stack.close()


class Temporary:
    """A plan's step that makes that many bytes, of which the first are zeros."""

    def __init__(self, queue: Queue, nbytes: int, zeroed: int) -> None:
        self.nbytes, self.zeroed = nbytes, zeroed
        self._gpu, self._library, self._device = current_gpu(), queue.library, queue.device
        form = (max(nbytes, 1),), np.dtype(np.uint8), queue.device
        self._allocate = queue.library.allocator(*form) if queue.library.has_streams else None

    def __call__(self, values: object, stream: int) -> tuple[Array, int]:
        library = self._library
        is_safe = library.serves_graphs or not (stream and driver.is_capturing(stream))
        if self._allocate and is_safe and stream == library.current_stream(self._device):
            owner, address = self._allocate()  # This is quicker than the driver's pool.
        else:
            owner = Scratch(self._gpu, self.nbytes, stream)
            address = owner.pointer
        if self.zeroed:
            driver.call(cu.cuMemsetD8Async, address, 0, self.zeroed, stream)
        return owner, address


class GpuMaker:
    """Makes one call's results. With no library they are Numba's."""

    __slots__ = ("_lent", "_library", "_queue", "_stream")

    def __init__(self, library: Adapter | None, queue: Queue, stream: object) -> None:
        self._library, self._queue, self._stream = library or OTHER, queue, stream
        #: Each array that is filled on another stream than its library's, with its memory.
        self._lent: list[tuple[Array, tuple[int, int]]] = []

    def _on(self) -> streams.Stream:
        library = self._library if self._library.has_streams else self._queue.library
        return streams.exactly(self._stream, library, self._queue.device)

    def new(self, shape: Shape, dtype: np.dtype, is_zeroed: bool) -> Array:
        library, device = self._library, self._queue.device
        nbytes = math.prod(shape) * dtype.itemsize
        if library.has_streams:
            array, address = library.allocator(shape, dtype, device)()
            if self._stream is not None and nbytes:
                self._lend(array, address, nbytes)
        else:
            array, view = gpu_context().empty(shape, dtype, self._on())
            address = address_of(view)
        if is_zeroed and nbytes:
            driver.call(cu.cuMemsetD8Async, address, 0, nbytes, self._on().handle)
        return array

    def _lend(self, array: Array, address: int, nbytes: int) -> None:
        on, own = self._on(), self._library.current_stream(self._queue.device)
        if own != on.handle and not on.capturing:
            # The library's own stream may still be using the memory for an earlier array.
            driver.make_wait(on.handle, own)
            self._lent.append((array, (address, nbytes)))

    def close(self) -> None:
        """A library reuses a dropped array's memory at once, as it knows only its own stream."""
        while self._lent:
            with RelaxedCapture():
                current_gpu().reaper.keep_until_done(*self._lent.pop(), self._on().handle)

    def adopted(self, array: Array) -> Array:
        library = self._library
        return array if library.has_streams else library.from_numba(array, self._on().handle)


class GpuFerry:
    """Carries one call's host arrays to the GPU and back."""

    def __init__(self, library: Adapter | None, stream: object) -> None:
        self._gpu, self._memory = current_gpu(), ExitStack()
        self._on = streams.exactly(stream, library or OTHER, self._gpu.ordinal)
        self.stream = self._on.handle if stream is None else stream

    def blank(self, like: np.ndarray) -> DeviceView:
        refuse_capture(self._on)
        with RelaxedCapture():
            start = self._memory.enter_context(
                self._gpu.scratch(max(like.nbytes, 1), self._on.handle)
            )
        return DeviceView.packed(start, like.shape, like.dtype.newbyteorder("="))

    def close(self) -> None:
        self._memory.close()

    def upload(self, source: np.ndarray) -> DeviceView:
        self._copy(source, target := self.blank(source))
        return target

    def download(self, source: DeviceView, target: np.ndarray) -> None:
        self._copy(source, target)

    def _copy(self, source: View, target: View) -> None:
        if 0 not in source.shape:
            with RelaxedCapture():
                pitched.copy(self._gpu, source, target, self._on)
