"""CuPy's arrays. Its current device is the driver's."""

from sys import modules
from typing import Any

from numbatex.runtime.adapters.base import ALIGNMENT, Adapter, Allocate, Array, Reading
from numbatex.runtime.driver import LEGACY
from numbatex.runtime.repeat_code import Code
from numbatex.runtime.views import DeviceView
from numbatex.spec.geometry import Shape


class _CuPy(Adapter):
    name = "cupy"
    has_streams = has_quick_read = True
    address_code = "{}.data.ptr"

    def owns(self, kind: type) -> bool:
        return issubclass(kind, getattr(self.module, "ndarray", ()))

    def is_on_gpu(self, array: Array) -> bool:
        return True

    def device_of(self, array: Array) -> int:
        return int(array.data.device_id)

    def current_stream(self, device: int | None = None) -> int:
        cupy = modules.get("cupy")
        try:
            address: int = 0 if cupy is None else cupy.cuda.get_current_stream().ptr
        except (AttributeError, RuntimeError):  # The caller reports a missing GPU in its own words.
            return 0
        return 0 if address == LEGACY else address

    def stream_owner(self) -> object:
        """What keeps the current stream alive, if that is not the default one."""
        return self.module.cuda.get_current_stream() if self.current_stream() else None

    def device_view(self, array: Array, consumer: int, writable: bool) -> DeviceView:
        data = array.data
        # Memory that CuPy does not own may report no size.
        allocation = data.mem.ptr, max(data.mem.size, array.nbytes)
        place = data.ptr, array.shape, array.strides, array.dtype
        return DeviceView(*place, array, self.current_stream(), data.device_id, allocation)

    def read(self, reading: Reading, array: Array) -> None:
        data = array.data
        pointer, device = data.ptr, data.device_id
        reading.forms.append(
            (self, array.dtype, array.shape, array.strides, pointer % ALIGNMENT, device, False)
        )
        reading.values.append(pointer)

    def require_like(self, code: Code, name: str, array: Array) -> bool:
        code.require_like(name, array, "shape", "strides", "dtype")
        code.require(f"{name}.data.device_id == {array.data.device_id}")
        return True

    def takes_results(self, on_gpu: bool) -> bool:
        return on_gpu

    def allocator(self, shape: Shape, dtype: Any, device: int) -> Allocate:
        new = self.module.ndarray

        def allocate(values: object = None, stream: object = None) -> tuple[Array, int]:
            array = new(shape, dtype)
            return array, array.data.ptr

        return allocate

    def cached_bytes(self, device: int) -> int:
        return int(self.module.get_default_memory_pool().free_bytes())

    def to_host(self, array: Array) -> Any:
        return array.get()


CUPY = _CuPy()
