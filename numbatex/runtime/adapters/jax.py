"""JAX's arrays, which are read through DLPack and cannot be written."""

import numpy as np

from numbatex.runtime import driver
from numbatex.runtime.adapters.base import NO_SYNCHRONISATION, Adapter, Array


class _Offer:
    """One of Numba's arrays, offered through DLPack."""

    def __init__(self, array: Array, stream: int) -> None:
        from cuda.core.utils import StridedMemoryView

        self._view = StridedMemoryView.from_cuda_array_interface(array, NO_SYNCHRONISATION)
        self._stream, self.__dlpack_device__ = stream, self._view.__dlpack_device__

    def __dlpack__(self, stream: int | None = None, **options: object) -> object:
        driver.make_wait(stream or 0, self._stream)
        return self._view.__dlpack__(**options)


class _Jax(Adapter):
    name = "jax"

    def owns(self, kind: type) -> bool:
        return issubclass(kind, getattr(self.module, "Array", ()))

    def takes_results(self, on_gpu: bool) -> bool:
        return not on_gpu or self.module.default_backend() == "gpu"

    def from_numba(self, array: Array, stream: int) -> Array:
        return self.module.dlpack.from_dlpack(_Offer(array, stream))

    def from_host(self, array: np.ndarray) -> Array:
        return self.module.device_put(array, self.module.devices("cpu")[0])


JAX = _Jax()
