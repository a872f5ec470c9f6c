"""What numbatex asks of a library, answered for any array that has DLPack or an array interface."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from numbatex.runtime import driver
from numbatex.runtime.repeat_code import Code
from numbatex.runtime.views import DeviceView, packed_strides
from numbatex.spec.geometry import Shape
from numbatex.spec.layout import Layout

#: An array of any library.
Array: TypeAlias = Any
#: Makes an array on its library's current stream, and returns it with its address. It ignores any
#: arguments, so that it can be a step of a plan.
Allocate: TypeAlias = Callable[..., tuple[Array, int]]
#: The widest access that a kernel makes.
ALIGNMENT = 16
#: The stream by which a consumer asks a DLPack producer not to order anything.
NO_SYNCHRONISATION = -1
#: DLPack's codes for device memory and for managed memory.
_CUDA_DEVICE_TYPES = (2, 13)


class Reading:
    """One call's arguments. Its maker sets the two lists, which is quicker than a constructor."""

    #: What rarely changes. An array's is a plain tuple, with the fields of :class:`ArrayForm`.
    forms: list[object]
    #: The addresses and the numbers.
    values: list[Any]
    #: The streams that arrays name as their own.
    streams: tuple[int, ...] = ()
    #: Arrays of a library whose allocator knows nothing of the launch's stream.
    borrowed: tuple[DeviceView, ...] = ()
    #: Whether a small NumPy array may be passed by value.
    is_for_shader = False


class ArrayForm(NamedTuple):
    library: "Adapter"
    dtype: np.dtype
    shape: Shape
    strides: Shape
    #: How far its address is past a multiple of ``ALIGNMENT``.
    misalignment: int
    #: None for memory that the current GPU can reach, whichever that is.
    device: int | None
    readonly: bool


def no_equivalent(dtype: object) -> TypeError:
    return TypeError(f"data of dtype {dtype} has no NumPy equivalent: convert it to float32 first.")


def host_array_error(kind: str) -> TypeError:
    return TypeError(
        f"a {kind} in host memory was passed to a GPU launch, and nothing is "
        "copied behind your back. Pass cuda.to_device(array), or an array of CuPy, PyTorch or JAX "
        "that is on the GPU."
    )


def wrong_device_error(device: object, current: int) -> ValueError:
    return ValueError(
        f"an array is on device {device}, and the current device is {current}. Move it, or make "
        f"this call within `with cuda.gpus[{device}]:`."
    )


def _from_dlpack(array: Array, consumer: int) -> DeviceView:
    from cuda.core.utils import StridedMemoryView

    view = StridedMemoryView.from_dlpack(array, stream_ptr=consumer or driver.LEGACY)
    try:
        dtype, shape = np.dtype(view.dtype), tuple(view.shape)
    except (TypeError, NotImplementedError):
        raise no_equivalent(array.dtype) from None
    # Some producers divide a negative stride as if it were unsigned.
    strides = tuple((s * dtype.itemsize + 2**63) % 2**64 - 2**63 for s in view.strides or ())
    strides = strides or packed_strides(shape, dtype.itemsize)
    # JAX says that its arrays are read-only through the array interface alone.
    interface = getattr(array, "__cuda_array_interface__", {"data": (0, False)})
    readonly = bool(view.readonly or interface["data"][1])
    return DeviceView(int(view.ptr), shape, strides, dtype, (array, view), readonly=readonly)


def _from_interface(array: Array) -> DeviceView:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError("the array has a mask, and texels have none: fill the masked values.")
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    strides = tuple(map(int, interface.get("strides") or packed_strides(shape, dtype.itemsize)))
    (pointer, readonly), stream = interface["data"], interface.get("stream")
    stream = 0 if stream == driver.LEGACY else stream
    return DeviceView(pointer or 0, shape, strides, dtype, array, stream, readonly=bool(readonly))


def _has_device_dlpack(array: Array) -> bool:
    has_dlpack = hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__")
    return has_dlpack and array.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES


class Adapter:
    #: That of the library's module.
    name = ""
    #: Whether the library has a current stream, and an allocator that follows it.
    has_streams = False
    #: Whether that allocator keeps from other uses what a CUDA graph has captured.
    serves_graphs = False
    #: Whether :meth:`read` works, and whether :meth:`mark_written` does anything.
    has_quick_read = counts_writes = False
    address_code = ""

    @property
    def module(self) -> Any:
        return sys.modules[self.name]

    def __repr__(self) -> str:
        return f"<{self.name or 'other'} arrays>"

    def owns(self, kind: type) -> bool:
        return False

    # Where an array is.

    def is_on_gpu(self, array: Array) -> bool:
        if hasattr(array, "__dlpack_device__"):
            return _has_device_dlpack(array)
        return hasattr(array, "__cuda_array_interface__")

    def device_of(self, array: Array) -> int | None:
        """The ordinal for an array that is on a GPU, or None if the current GPU will do."""
        if _has_device_dlpack(array):
            return int(array.__dlpack_device__()[1])
        return driver.device_of(_from_interface(array).pointer)

    def current_stream(self, device: int | None = None) -> int:
        """It is 0 if the library is not using a GPU."""
        return 0

    # Its memory.

    def device_view(self, array: Array, consumer: int, writable: bool) -> DeviceView | None:
        """None if it has no device memory. A DLPack producer makes the ``consumer`` stream wait."""
        has_interface = hasattr(array, "__cuda_array_interface__")
        if _has_device_dlpack(array):
            try:
                return _from_dlpack(array, consumer)
            except BufferError:
                if not has_interface:
                    raise
        return _from_interface(array) if has_interface else None

    def host_view(self, array: Array, writable: bool) -> np.ndarray:
        if hasattr(array, "mask") and np.ma.is_masked(array):
            raise TypeError("the array has a mask, and texels have none: pass data.filled(value).")
        if hasattr(array, "__dlpack__") and not hasattr(array, "__array__"):
            return np.from_dlpack(array)
        view = np.asarray(array)
        # copy=False would tell, but PyTorch does not take it.
        if writable and view.size and not np.may_share_memory(view, np.asarray(array)):
            raise TypeError(
                f"out is a {type(array).__name__}, which has no memory to fill: pass an array."
            )
        return view

    def read(self, reading: Reading, array: Array) -> None:
        """Add an array to a launch, in less time than making a view of it takes."""
        raise NotImplementedError

    def address_of(self, array: Array) -> int:
        """For a library that has :meth:`read`. ``address_code`` says the same for a repeat."""
        reading = Reading()
        reading.forms, reading.values = [], []
        self.read(reading, array)
        return int(reading.values[0])

    def require_like(self, code: Code, name: str, array: Array) -> bool:
        """Have a repeat compare all that :meth:`read` notes but the address, if it can."""
        return False

    def checked_form(self, raw: tuple[Any, ...]) -> ArrayForm:
        """From what :meth:`read` noted. This runs once for each form, so it may take its time."""
        return ArrayForm(*raw)

    def numpy_dtype(self, dtype: Any) -> np.dtype:
        return np.dtype(dtype)

    # Autograd.

    def refuse_transformed(self, array: Array) -> None:
        """Before an array's memory is taken for texels."""

    def origin(self, array: Array, channel_axis: Any, layout: Layout, is_whole: bool) -> Array:
        """What passes the gradient of texels back to the array that they are a copy of, or None."""

    def requires_grad(self, array: Array) -> bool:
        """Whether a gradient would be lost if the array were read as plain memory."""
        return False

    def mark_written(self, array: Array) -> None:
        """Tell the library that the array's values are changing."""

    # New arrays.

    def takes_results(self, on_gpu: bool) -> bool:
        """Whether a shader's new arrays should be this library's, if an argument is."""
        return False

    def allocator(self, shape: Shape, dtype: Any, device: int) -> Allocate:
        """For a library that has streams. Any other is handed one of Numba's arrays."""
        raise NotImplementedError

    def cached_bytes(self, device: int) -> int:
        """What that allocator holds for later use. The device is the current one."""
        return 0

    def from_numba(self, array: Array, stream: int) -> Array:
        """Adopt a device array that work on ``stream`` is filling."""
        return array

    def from_host(self, array: np.ndarray) -> Array:
        return array

    def to_host(self, array: Array) -> Any:
        """Something that NumPy can read. This waits for an array that is on a GPU."""
        return array

    def host_bits(self, array: Array, writable: bool) -> np.ndarray:
        """The memory of an array of bfloat16, as integers."""
        return self.host_view(array, writable).view(np.int16)

    def converted(self, array: Array, dtype: str) -> Array:
        """The library's own conversion to or from bfloat16, which NumPy lacks."""
        return array.astype(dtype)


OTHER = Adapter()
