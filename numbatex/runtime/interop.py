"""Views of other libraries' arrays, without a copy."""

import sys
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbatex.handle import SIMULATED, Closable
from numbatex.runtime import streams
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView, View, packed_strides
from numbatex.spec import formats
from numbatex.spec.geometry import Shape

#: DLPack's codes for device memory and for managed memory.
_CUDA_DEVICE_TYPES = (2, 13)
#: The stream by which a consumer asks a DLPack producer not to order anything.
_NO_SYNCHRONISATION = -1


def _no_equivalent(dtype: object) -> TypeError:
    return TypeError(f"data of dtype {dtype} has no NumPy equivalent: convert it to float32 first.")


@cache
def tensor_dtype(dtype: object) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    if not hasattr(np, name):
        raise _no_equivalent(dtype)
    return np.dtype(name)


@lru_cache(1024)
def _tensor_form(shape: Any, strides: Any, dtype: object) -> tuple[Shape, Shape, np.dtype]:
    known = tensor_dtype(dtype)
    return tuple(shape), tuple(stride * known.itemsize for stride in strides), known


def _from_tensor(tensor: Any) -> DeviceView:
    """Reading the attributes takes a tenth of the time that DLPack does."""
    shape, strides, dtype = _tensor_form(tensor.shape, tensor.stride(), tensor.dtype)
    storage = tensor.untyped_storage()
    return DeviceView(
        tensor.data_ptr(),
        shape,
        strides,
        dtype,
        storage,  # The tensor would also keep its autograd graph, and can be given other memory.
        streams.current_of("torch"),
        tensor.get_device(),
        (storage.data_ptr(), storage.nbytes()),
    )


def _from_cupy(array: Any) -> DeviceView:
    data, stream = array.data, streams.current_of("cupy")
    # Memory that CuPy does not own may report no size.
    allocation = data.mem.ptr, max(data.mem.size, array.nbytes)
    place = data.ptr, array.shape, array.strides, array.dtype
    return DeviceView(*place, array, stream, data.device_id, allocation)


def _from_dlpack(array: Any, stream: Stream) -> DeviceView:
    from cuda.core.utils import StridedMemoryView

    # A captured stream cannot wait for work outside its graph.
    consumer = _NO_SYNCHRONISATION if stream.capturing else stream.handle or streams.LEGACY
    view = StridedMemoryView.from_dlpack(array, stream_ptr=consumer)
    try:
        dtype, shape = np.dtype(view.dtype), tuple(view.shape)
    except (TypeError, NotImplementedError):
        raise _no_equivalent(array.dtype) from None
    # Some producers divide a negative stride as if it were unsigned.
    strides = tuple((s * dtype.itemsize + 2**63) % 2**64 - 2**63 for s in view.strides or ())
    strides = strides or packed_strides(shape, dtype.itemsize)
    # JAX says that its arrays are read-only through the array interface alone.
    interface = getattr(array, "__cuda_array_interface__", {"data": (0, False)})
    readonly = bool(view.readonly or interface["data"][1])
    return DeviceView(int(view.ptr), shape, strides, dtype, (array, view), readonly=readonly)


def _from_interface(array: Any) -> DeviceView:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError("the array has a mask, and texels have none: fill the masked values.")
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    strides = tuple(map(int, interface.get("strides") or packed_strides(shape, dtype.itemsize)))
    (pointer, readonly), stream = interface["data"], interface.get("stream")
    stream = 0 if stream == streams.LEGACY else stream
    return DeviceView(pointer or 0, shape, strides, dtype, array, stream, readonly=bool(readonly))


def _resolved(tensor: Any, writable: bool) -> Any:
    """A PyTorch tensor whose memory holds its values, with no pending negation or conjugation."""
    if not (tensor.is_neg() or tensor.is_conj()):
        return tensor
    if writable:
        raise ValueError(
            "out is a negated or conjugated view of a tensor, whose memory holds other values: "
            "pass out.resolve_neg().resolve_conj()."
        )
    return tensor.detach().resolve_neg().resolve_conj()


def _uses_dlpack(array: Any) -> bool:
    has_dlpack = hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__")
    return has_dlpack and array.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES


def is_on_gpu(array: Any) -> bool:
    if library := streams.library_of(array):
        return library == "cupy" or bool(array.is_cuda)
    if hasattr(array, "__dlpack_device__"):
        return _uses_dlpack(array)
    return hasattr(array, "__cuda_array_interface__")


def device_view(array: Any, stream: Stream, writable: bool = False) -> DeviceView | None:
    """The array's device memory, if it has any."""
    library = streams.library_of(array)
    if library == "torch" and not array.is_cuda:
        return None
    dlpack = not library and _uses_dlpack(array)
    if not (library or dlpack or hasattr(array, "__cuda_array_interface__")):
        return None
    if SIMULATED:
        raise TypeError(
            f"a {type(array).__name__} in a real GPU's memory cannot be read under "
            "NUMBA_ENABLE_CUDASIM=1: pass a NumPy array, or one from cuda.to_device."
        )
    if library:
        return _from_cupy(array) if library == "cupy" else _from_tensor(_resolved(array, writable))
    try:
        return _from_dlpack(array, stream) if dlpack else _from_interface(array)
    except BufferError:
        if not hasattr(array, "__cuda_array_interface__"):
            raise
        return _from_interface(array)


def host_view(array: Any, writable: bool) -> np.ndarray:
    if SIMULATED and cuda.devicearray.is_cuda_ndarray(array):
        return np.asarray(array._ary)
    if streams.library_of(array) == "torch":
        array = _resolved(array, writable).detach()
    if np.ma.is_masked(array) if hasattr(array, "mask") else False:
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


def is_read_only(view: View) -> bool:
    if 0 in view.strides and any(n > 1 and not step for n, step in zip(view.shape, view.strides)):
        return True
    return view.readonly if isinstance(view, DeviceView) else not view.flags.writeable


@cache
def _is_bfloat16(dtype: object) -> bool:
    return str(dtype).endswith("bfloat16")


def holds_bfloat16(array: object) -> bool:
    return _is_bfloat16(getattr(array, "dtype", None))


def _widened(array: Any, writable: bool) -> Any:
    """NumPy has no bfloat16, so the array's own library converts it to float32, exactly."""
    if writable:
        raise TypeError("out holds bfloat16, which no copy writes: pass a float32 array.")
    is_tensor = streams.library_of(array) == "torch"
    return array.detach().float() if is_tensor else array.astype(np.float32)


def as_view(array: Any, stream: Stream, *, writable: bool = False) -> View:
    """Any array's memory, for work that will be queued on ``stream``."""
    kind: Any = type(array)
    # Small copies are mostly of plain tensors, which need none of the questions below.
    is_plain_tensor = (
        streams.library_of_type(kind) == "torch"
        and array.is_cuda
        and not (
            writable or SIMULATED or array.is_neg() or array.is_conj() or _is_bfloat16(array.dtype)
        )
    )
    if is_plain_tensor:
        return _from_tensor(array)
    if isinstance(array, Closable):
        raise TypeError(
            f"a {type(array).__name__} is not accepted here: share a CudaArray (such as tex.array) "
            "by passing it to Texture or Surface, or copy it with copy_from."
        )
    if holds_bfloat16(array):
        array = _widened(array, writable)
    view: View = array
    if type(array) is not np.ndarray:
        view = device_view(array, stream, writable) or host_view(array, writable)
    formats.require_numbers(view.dtype)
    if writable and is_read_only(view):
        raise ValueError(
            f"out, a {type(array).__name__}, is read-only or repeats its elements: pass an array "
            "that can be written, or use copy_to_host()."
        )
    return view


class Kind(NamedTuple):
    #: "numpy", "cupy", "torch", "jax" or "numba". Any other device array gives one of Numba's.
    library: str
    on_gpu: bool
    is_bfloat16: bool = False


_NUMPY, _CUPY = Kind("numpy", False), Kind("cupy", True)


def kind_of(array: Any) -> Kind:
    if type(array) is np.ndarray:
        return _NUMPY
    library = streams.library_of(array)
    if library == "cupy":
        return _CUPY
    on_gpu = hasattr(array, "__cuda_ndarray__") or is_on_gpu(array)
    if type(array).__module__.startswith(("jax.", "jaxlib.")):
        library = "jax"
    return Kind(
        library or ("numba" if on_gpu else "numpy"),
        on_gpu,
        bool(library) and holds_bfloat16(array),
    )


def from_host(kind: Kind, array: np.ndarray) -> Any:
    """A result in host memory, as that kind of array. Only the simulator's is "on a GPU"."""
    if kind.library == "torch":
        return sys.modules["torch"].from_numpy(array)
    if kind.library == "jax":
        jax = sys.modules["jax"]
        return jax.device_put(array, jax.devices("cpu")[0])
    return sys.modules["numba"].cuda.to_device(array) if kind.on_gpu else array
