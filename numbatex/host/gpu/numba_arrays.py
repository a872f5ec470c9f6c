"""Numba's device arrays and its queue of pending frees: the internals that the host leans on."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.cudadrv.driver import CudaAPIError, NumbaCUDAMemoryManager

from numbatex.errors import DriverError, OutOfMemoryError
from numbatex.runtime import driver
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView
from numbatex.spec.geometry import Shape


def _pending_frees(context: Any) -> Any:
    """The queue of memory to free. An external allocator, such as RMM's, may have none."""
    return getattr(context.memory_manager, "deallocations", None)


def flush() -> None:
    if (queue := _pending_frees(cuda.current_context())) is not None:
        queue.clear()


def before_each_flush(context: Any, free: Callable[[], None]) -> None:
    """Numba frees memory in batches, and when it has run out. It waits for the device then."""
    if (queue := _pending_frees(context)) is None:
        return

    def clear() -> None:
        if not queue.is_disabled:
            free()
        type(queue).clear(queue)

    queue.clear = clear


def empty(shape: Shape, dtype: np.dtype, stream: Stream) -> tuple[Any, DeviceView]:
    """A new array for work on ``stream``, which it names as its own unless that is implicit."""
    handle = stream.handle
    own_stream: Any = 0
    if handle and not stream.implicit:
        own_stream = cuda.external_stream(handle)
        own_stream.numbatex_owner = stream.owner  # Numba wraps only the address.
    try:
        array = cuda.device_array(shape, dtype, stream=own_stream)
    except CudaAPIError as error:
        kind = OutOfMemoryError if "OUT_OF_MEMORY" in str(error) else DriverError
        nbytes = math.prod(shape) * dtype.itemsize
        raise kind(f"a device array of shape {shape} takes {nbytes} bytes: {error}") from None
    # An external allocator may hand out memory that work on the default stream is still using.
    is_external = not isinstance(cuda.current_context().memory_manager, NumbaCUDAMemoryManager)
    if handle and is_external and not stream.capturing:
        driver.make_wait(handle, 0)
    return array, DeviceView.packed(array.__cuda_array_interface__["data"][0], shape, dtype, array)
