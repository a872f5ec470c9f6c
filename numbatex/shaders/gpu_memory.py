"""The memory that a call on a GPU makes for itself."""

import math

import numpy as np
from cuda.bindings import driver as cu

from numbatex.host.contexts import gpu_context
from numbatex.launch.queueing import Queue
from numbatex.runtime import driver, streams
from numbatex.runtime.adapters import OTHER, Adapter
from numbatex.runtime.adapters.base import Array
from numbatex.runtime.views import address_of
from numbatex.spec.geometry import Shape


class GpuMaker:
    """Makes one call's results. With no library they are Numba's."""

    __slots__ = ("_library", "_queue", "_stream")

    def __init__(self, library: Adapter | None, queue: Queue, stream: object) -> None:
        self._library, self._queue, self._stream = library or OTHER, queue, stream

    def _on(self) -> streams.Stream:
        library = self._library if self._library.has_streams else self._queue.library
        return streams.exactly(self._stream, library, self._queue.device)

    def new(self, shape: Shape, dtype: np.dtype, is_zeroed: bool) -> Array:
        library, device = self._library, self._queue.device
        if library.has_streams:
            array, address = library.allocator(shape, dtype, device)()
        else:
            array, view = gpu_context().empty(shape, dtype, self._on())
            address = address_of(view)
        if is_zeroed and 0 not in shape:
            on = self._on()
            own = library.current_stream(device) if library.has_streams else on.handle
            if own != on.handle and not on.capturing:
                # The library's own stream may still be using the memory for an earlier array.
                driver.make_wait(on.handle, own)
            nbytes = math.prod(shape) * dtype.itemsize
            driver.call(cu.cuMemsetD8Async, address, 0, nbytes, on.handle)
        return array

    def adopted(self, array: Array) -> Array:
        library = self._library
        return array if library.has_streams else library.from_numba(array, self._on().handle)
