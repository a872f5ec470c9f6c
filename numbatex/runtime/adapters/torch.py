"""PyTorch's tensors."""

import operator
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from sys import modules
from typing import Any

import numpy as np

from numbatex.runtime.adapters.base import (
    ALIGNMENT,
    Adapter,
    Allocate,
    Array,
    ArrayForm,
    Reading,
    host_array_error,
    no_equivalent,
)
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.repeat_code import Code
from numbatex.runtime.views import DeviceView, packed_strides
from numbatex.spec.geometry import Shape
from numbatex.spec.layout import Layout


@cache
def _numpy_dtype(dtype: object) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    if not hasattr(np, name):
        raise no_equivalent(dtype)
    return np.dtype(name)


@cache
def _name_of(dtype: np.dtype) -> str:
    """NumPy takes microseconds to work this out."""
    return dtype.name


@lru_cache(1024)
def _in_numpys_terms(shape: Shape, strides: Shape, dtype: object) -> tuple[Shape, Shape, np.dtype]:
    known = _numpy_dtype(dtype)
    return tuple(shape), tuple(stride * known.itemsize for stride in strides), known


def _lazy_view_error() -> ValueError:
    return ValueError(
        "a tensor is a negated or conjugated view, whose memory holds other values: pass "
        "tensor.resolve_neg().resolve_conj()."
    )


def _resolved(tensor: Array, writable: bool) -> Array:
    """A tensor whose memory holds its values, with no pending negation or conjugation."""
    if not (tensor.is_neg() or tensor.is_conj()):
        return tensor
    if writable:
        raise _lazy_view_error()
    return tensor.detach().resolve_neg().resolve_conj()


class _Torch(Adapter):
    name = "torch"
    has_streams = serves_graphs = has_quick_read = counts_writes = True
    address_code = "{}.data_ptr()"

    def owns(self, kind: type) -> bool:
        return issubclass(kind, getattr(self.module, "Tensor", ()))

    def is_on_gpu(self, array: Array) -> bool:
        is_cuda: bool = array.is_cuda
        return is_cuda

    def device_of(self, array: Array) -> int:
        return int(array.get_device())

    def current_stream(self, device: int | None = None) -> int:
        torch = modules.get("torch")
        try:
            if torch is None or not torch.cuda.is_initialized():
                return 0
        except AttributeError:  # It is still being imported.
            return 0
        stream: int = internals.current_stream(
            internals.current_device() if device is None else device
        )
        return stream

    def device_view(self, array: Array, consumer: int, writable: bool) -> DeviceView | None:
        """Reading the attributes takes a tenth of the time that DLPack does."""
        if not array.is_cuda:
            return None
        tensor = _resolved(array, writable) if array.is_neg() or array.is_conj() else array
        shape, strides, dtype = _in_numpys_terms(tensor.shape, tensor.stride(), tensor.dtype)
        # The tensor itself would keep its autograd graph too, and can be given other memory.
        owner, device = tensor.untyped_storage(), tensor.get_device()
        stream, allocation = internals.current_stream(device), (owner.data_ptr(), owner.nbytes())
        return DeviceView(
            tensor.data_ptr(), shape, strides, dtype, owner, stream, device, allocation
        )

    def host_view(self, array: Array, writable: bool) -> np.ndarray:
        return super().host_view(_resolved(array, writable).detach(), writable)

    def read(self, reading: Reading, array: Array) -> None:
        pointer, device = array.data_ptr(), array.get_device()
        is_lazy = array.is_neg() or array.is_conj()
        reading.forms.append(
            (self, array.dtype, array.shape, array.stride(), pointer % ALIGNMENT, device, is_lazy)
        )
        reading.values.append(pointer)

    def require_like(self, code: Code, name: str, array: Array) -> bool:
        if fits := self.guard(array):
            code.require(f"{code.constant(fits)}({name})")
        return bool(fits)

    def guard(self, *tensors: Array) -> Callable[..., bool] | None:
        """It compares types, devices, dtypes, shapes, strides and ``requires_grad`` in one step.

        It also compares whatever would dispatch an operator differently, such as autocast, a
        function transform, the tracer or a negated view. It does not see whether autograd is on.
        """
        if len(set(map(id, tensors))) < len(tensors):  # One guard refuses a tensor in two places.
            each: list[Any] = list(map(self.guard, tensors))
            return (lambda *given: all(map(operator.call, each, given))) if all(each) else None
        try:
            guards = internals.Guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        except TypeError:  # This PyTorch has no such guards, or they take other arguments.
            return None
        check: Callable[..., bool] = guards.check
        return check

    def checked_form(self, raw: tuple[Any, ...]) -> ArrayForm:
        _, dtype, shape, strides, misalignment, device, is_lazy = raw
        if device < 0:
            raise host_array_error("Tensor")
        if is_lazy:
            raise _lazy_view_error()
        shape, strides, dtype = _in_numpys_terms(shape, strides, dtype)
        return ArrayForm(self, dtype, shape, strides, misalignment, device, readonly=False)

    def numpy_dtype(self, dtype: Any) -> np.dtype:
        return _numpy_dtype(dtype)

    def requires_grad(self, array: Array) -> bool:
        return bool(array.requires_grad and self.module.is_grad_enabled())

    def has_own_memory(self, array: Array) -> bool:
        """A subclass has, unless it stands for other tensors, as a tracer's does."""
        is_dense = type(array).__torch_dispatch__ is self.module.Tensor.__torch_dispatch__
        return is_dense and internals.has_storage(array) and not array.is_meta

    def watches_everything(self) -> bool:
        """Whether a function transform, a dispatch mode or forward mode is on."""
        is_on = internals.in_transform() or internals.has_modes()
        return bool(is_on or internals.forward_level() >= 0)

    def is_transformed(self, array: Array) -> bool:
        """Whether ``torch.func`` has wrapped it, or it has a tangent."""
        if internals.in_transform() and self.module.func.debug_unwrap(array) is not array:
            return True
        return internals.forward_level() >= 0 and self.has_tangent(array)

    def has_tangent(self, array: Array) -> bool:
        """PyTorch has one dual level, which a compiled graph enters without telling Python."""
        is_plain = array.layout == self.module.strided and not array.is_inference()
        if not (is_plain and (array.is_floating_point() or array.is_complex())):
            return False
        return self.module.autograd.forward_ad.unpack_dual(array, level=0).tangent is not None

    def is_recording_graph(self) -> bool:
        """Whether ``make_fx`` is tracing. Its tensors may have memory, as constants do."""
        tracer = modules.get("torch.fx.experimental.proxy_tensor")
        return bool(tracer and internals.has_modes() and tracer.get_proxy_mode())

    def refuse_transformed(self, array: Array) -> None:
        if not (internals.is_jit_tracing() or self.watches_everything()):
            return
        is_traced = self.is_recording_graph() or internals.is_jit_tracing()
        # Within a transform, even a constant is wrapped by whatever is done to it.
        is_wrapped = internals.in_transform() and self.is_transformed(array.detach())
        if is_traced or is_wrapped or self.is_transformed(array):
            raise RuntimeError(
                "texels cannot be made from a tensor within torch.func or a trace, or from one "
                "with a tangent. Pass the tensor itself to the shader, and read it with nt.interp."
            )

    def origin(self, array: Array, channel_axis: Any, layout: Layout, is_whole: bool) -> Array:
        if (
            not (array.requires_grad and self.requires_grad(array))
            or layout.user_dtype.kind not in "fc"
        ):
            return None
        if not is_whole:
            raise RuntimeError(
                "only a copy of a whole array passes a gradient back, and this is a part of one, "
                "from a tensor that requires grad. Pass tensor.detach()."
            )
        return import_module("numbatex.torch.links").link(array, channel_axis, layout)

    def wants_determinism(self) -> bool:
        torch = modules.get("torch")
        asks = getattr(torch, "are_deterministic_algorithms_enabled", None)
        return bool(asks and asks())

    def only_warns_of_nondeterminism(self) -> bool:
        return bool(self.module.is_deterministic_algorithms_warn_only_enabled())

    def mark_written(self, array: Array) -> None:
        internals.increment_versions((array,))

    def takes_results(self, on_gpu: bool) -> bool:
        # A texture on a GPU may have been made from a tensor of a PyTorch that has no CUDA.
        cuda = self.module.cuda
        return not on_gpu or bool(cuda.is_initialized() or cuda.is_available())

    def allocator(self, shape: Shape, dtype: Any, device: int) -> Allocate:
        """``dtype`` is NumPy's or PyTorch's."""
        if isinstance(dtype, np.dtype):
            dtype = getattr(self.module, _name_of(dtype))
        strides = packed_strides(shape, 1)
        current_device, empty = internals.current_device, internals.empty_on_gpu

        def allocate(values: object = None, stream: object = None) -> tuple[Array, int]:
            # PyTorch remembers a device of its own while that one has no context yet.
            if current_device() == device:
                tensor = empty(shape, strides, dtype)
            else:
                with self.module.cuda.device(device):
                    tensor = empty(shape, strides, dtype)
            return tensor, tensor.data_ptr()

        return allocate

    def cached_bytes(self, device: int) -> int:
        cuda = self.module.cuda
        return int(cuda.memory_reserved(device) - cuda.memory_allocated(device))

    def from_host(self, array: np.ndarray) -> Array:
        return self.module.from_numpy(array)

    def to_host(self, array: Array) -> Any:
        tensor = _resolved(array, writable=False).detach().cpu()
        return (tensor.float() if tensor.dtype == self.module.bfloat16 else tensor).numpy()

    def host_bits(self, array: Array, writable: bool) -> np.ndarray:
        return self.host_view(_resolved(array, writable).detach().view(self.module.int16), writable)

    def converted(self, array: Array, dtype: str) -> Array:
        return array.detach().to(getattr(self.module, dtype))


TORCH = _Torch()
