"""Making Numba's device arrays."""

import math
from typing import Any

import numpy as np
from numba import cuda

from numbatex.errors import DriverError, OutOfMemoryError
from numbatex.internals.numba_cuda import CudaAPIError, has_external_allocator
from numbatex.runtime import driver
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView
from numbatex.spec.geometry import Shape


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
    if handle and not stream.capturing and has_external_allocator():
        driver.make_wait(handle, 0)
    return array, DeviceView.packed(array.__cuda_array_interface__["data"][0], shape, dtype, array)
