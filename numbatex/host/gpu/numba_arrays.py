"""Numba's device arrays and its queue of pending frees: the internals that the host leans on."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.cudadrv.driver import CudaAPIError, NumbaCUDAMemoryManager

from numbatex.errors import DriverError, OutOfMemoryError
from numbatex.runtime import driver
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


def empty(shape: Shape, dtype: np.dtype, stream: int, named: bool) -> tuple[Any, DeviceView]:
    """A new array, ready for work on ``stream``. If ``named``, it names that stream as its own."""
    own_stream = cuda.external_stream(stream) if stream and named else 0
    try:
        array = cuda.device_array(shape, dtype, stream=own_stream)
    except CudaAPIError as error:
        kind = OutOfMemoryError if "OUT_OF_MEMORY" in str(error) else DriverError
        nbytes = math.prod(shape) * dtype.itemsize
        raise kind(f"a device array of shape {shape} takes {nbytes} bytes: {error}") from None
    # An external allocator may hand out memory that work on the default stream is still using.
    is_external = not isinstance(cuda.current_context().memory_manager, NumbaCUDAMemoryManager)
    if stream and is_external and not driver.is_capturing(stream):
        driver.make_wait(stream, 0)
    return array, DeviceView.packed(array.__cuda_array_interface__["data"][0], shape, dtype, array)
