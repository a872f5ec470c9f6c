"""JAX's arrays, which are read through DLPack and cannot be written."""

import numpy as np

from numbatex.runtime import driver
from numbatex.runtime.adapters.base import NO_SYNCHRONISATION, Adapter, Array
from numbatex.runtime.views import DeviceView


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
        tracer = getattr(getattr(self.module, "core", None), "Tracer", ())
        return issubclass(kind, (getattr(self.module, "Array", ()), tracer))

    def is_traced(self, array: object) -> bool:
        return isinstance(array, self.module.core.Tracer)

    def is_literal(self, thing: object) -> bool:
        """Whether it is one of the subclasses in which JAX hands on a number of Python's."""
        return isinstance(thing, int | float | complex) and type(thing).__module__[:4] == "jax."

    def refuse_transformed(self, array: Array) -> None:
        if self.is_traced(array):
            raise RuntimeError(
                "texels cannot be made from an array that JAX is tracing, as JAX cannot see a "
                "texture. Pass the array itself to the shader, and read it with nt.interp."
            )

    def _require_memory(self, array: Array) -> None:
        if self.is_traced(array):
            raise TypeError(
                "JAX is tracing this array, so it has no memory for this call to use. Make the "
                "call outside jit, grad and vmap, or use a shader."
            )

    def is_on_gpu(self, array: Array) -> bool:
        self._require_memory(array)
        return super().is_on_gpu(array)

    def device_view(self, array: Array, consumer: int, writable: bool) -> DeviceView | None:
        self._require_memory(array)
        return super().device_view(array, consumer, writable)

    def takes_results(self, on_gpu: bool) -> bool:
        return not on_gpu or self.module.default_backend() == "gpu"

    def from_numba(self, array: Array, stream: int) -> Array:
        return self.module.dlpack.from_dlpack(_Offer(array, stream))

    def from_host(self, array: np.ndarray) -> Array:
        return self.module.device_put(array, self.module.devices("cpu")[0])


JAX = _Jax()
