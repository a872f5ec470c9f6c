"""The device arrays of either of Numba's compilers, and of its simulator."""

from typing import Any

import numpy as np
from numba import cuda

from numbatex.handle import SIMULATED
from numbatex.internals.numba_cuda import simulated_memory
from numbatex.runtime import driver
from numbatex.runtime.adapters.base import ALIGNMENT, Adapter, Array, Reading
from numbatex.runtime.repeat_code import Code
from numbatex.runtime.views import DeviceView


class _Numba(Adapter):
    name = "numba"
    has_quick_read = not SIMULATED
    address_code = "{}.device_ctypes_pointer.value or 0"

    def owns(self, kind: type) -> bool:
        return any(base.__name__ == "DeviceNDArray" for base in kind.__mro__)

    def is_on_gpu(self, array: Array) -> bool:
        return True

    def device_of(self, array: Array) -> int | None:
        """Its context may not be its memory's, so the driver is asked, once for each array."""
        if "_numbatex_device" not in vars(array):
            array._numbatex_device = driver.device_of(array.device_ctypes_pointer.value or 0)
        device: int | None = array._numbatex_device
        return device

    def read(self, reading: Reading, array: Array) -> None:
        pointer = array.device_ctypes_pointer.value or 0
        try:
            device = array._numbatex_device
        except AttributeError:
            device = self.device_of(array)
        reading.forms.append(
            (self, array.dtype, array.shape, array.strides, pointer % ALIGNMENT, device, False)
        )
        reading.values.append(pointer)
        if array.stream:
            stream = int(array.stream.__cuda_stream__()[1])
            reading.streams += (0 if stream == driver.LEGACY else stream,)

    def require_like(self, code: Code, name: str, array: Array) -> bool:
        code.require_like(name, array, "shape", "strides", "dtype")
        device = f"{code.constant(self.device_of)}({name}) == {self.device_of(array)}"
        code.require(f"not {name}.stream and {device}")
        return True

    def to_host(self, array: Array) -> Any:
        return array.copy_to_host()


class _Simulated(_Numba):
    def owns(self, kind: type) -> bool:
        return hasattr(kind, "__cuda_ndarray__")

    def device_of(self, array: Array) -> int | None:
        return None

    def device_view(self, array: Array, consumer: int, writable: bool) -> DeviceView | None:
        return None

    def host_view(self, array: Array, writable: bool) -> np.ndarray:
        return simulated_memory(array)

    def from_host(self, array: np.ndarray) -> Array:
        return cuda.to_device(array)


NUMBA = _Simulated() if SIMULATED else _Numba()
