"""A call's workspace on a GPU."""

import math
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from traceback import clear_frames
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from numbatex.errors import OutOfMemoryError
from numbatex.host import contexts
from numbatex.host.gpu import pitched
from numbatex.host.gpu.context import current_context
from numbatex.host.gpu.device import Gpu
from numbatex.host.gpu.transfers import refuse_capture
from numbatex.runtime import driver, interop, streams, views
from numbatex.runtime.driver import RelaxedCapture, call
from numbatex.runtime.interop import Kind
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView, View
from numbatex.spec.geometry import Shape
from numbatex.workspaces import textures
from numbatex.workspaces.cpu import Workspace


class _Scratch:
    """Device memory that goes back to the pool, in its stream's order, when it is dropped."""

    def __init__(self, gpu: Gpu, nbytes: int, stream: int) -> None:
        self._stack = ExitStack()
        with RelaxedCapture():
            self.pointer = self._stack.enter_context(gpu.scratch(max(nbytes, 1), stream))

    def __del__(self) -> None:
        self._stack.close()


class _ForJax:
    """One of Numba's arrays, offered through DLPack."""

    def __init__(self, array: Any, stream: int) -> None:
        from cuda.core.utils import StridedMemoryView

        self._view, self._stream = StridedMemoryView.from_cuda_array_interface(array, -1), stream
        self.__dlpack_device__ = self._view.__dlpack_device__

    def __dlpack__(self, stream: int | None = None, **options: object) -> object:
        driver.make_wait(stream or 0, self._stream)
        return self._view.__dlpack__(**options)


@cache
def _torch_dtype(dtype: np.dtype) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


class GpuWorkspace(Workspace):
    on_gpu = True
    stream: int

    def __init__(self, kind: Kind, library: str, device: object, stream: object) -> None:
        self._kind = kind
        self._library = library * (library in ("torch", "cupy"))
        self._named = stream
        self._device = None if device in (None, contexts.CUDA) else contexts.OnDevice(device)
        #: Arguments that another stream may use, or that its allocator may hand out again.
        self._foreign: list[DeviceView] = []
        self._loans: list[textures.Loan] = []

    def __enter__(self) -> "GpuWorkspace":
        named = None if self._named is None else streams.handle_of(self._named)
        if self._device:
            self._device.__enter__()
        self.context = current_context()
        self.stream = streams.current(self._library) if named is None else named
        self.queue = Stream(
            self.stream, False, bool(self.stream) and driver.is_capturing(self.stream)
        )
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            for loan in self._loans:
                loan.give_back(self.stream)
            for view in self._foreign:
                if view.stream is not None and (self._named is None or view.allocation is None):
                    driver.make_wait(view.stream, self.stream)
                with RelaxedCapture():
                    self.context.gpu.keep_until_done(view, self.stream)
            if isinstance(error, OutOfMemoryError) and not self._kind.on_gpu:
                clear_frames(error.__traceback__)  # They hold the temporaries.
                self.context.free_unused()
                raise OutOfMemoryError(
                    f'{error} Or pass device="cpu" to compute this there.'
                ) from None
        finally:
            if self._device:
                self._device.__exit__(kind, error, traceback)

    def view(self, array: Any, writable: bool = False) -> View:
        view = interop.as_view(array, self.queue, writable=writable)
        if type(view) is DeviceView:
            if view.device != self.context.device and 0 not in view.shape:
                self.context.gpu.require_local(view)
            if (view.stream != self.stream or view.allocation is None) and not self.queue.capturing:
                if view.stream not in (None, self.stream):
                    driver.make_wait(self.stream, view.stream or 0)
                self._foreign.append(view)
        return view

    def is_usable(self, view: View) -> bool:
        if type(view) is not DeviceView or not view.dtype.isnative:
            return False
        return math.gcd(view.pointer, *view.strides) % view.dtype.alignment == 0

    def usable(self, view: View) -> View:
        if self.is_usable(view):
            return view
        copy = self.temporary(view.shape, view.dtype.newbyteorder("="))
        if 0 not in view.shape:
            with RelaxedCapture():
                for source, target in self._as_copyable(view, copy):
                    pitched.fill(self.context.gpu, target, source, self.queue)
        return copy

    def _as_copyable(self, *sides: Any) -> list[tuple[Any, ...]]:
        """Pairs with few enough axes for the library's copies, the last of which is a channel's."""
        indices = np.ndindex(sides[0].shape[:-3]) if isinstance(sides[0], DeviceView) else [()]
        return [
            tuple(views.as_parts(views.channels_last(side, None)[at]) for side in sides)
            for at in indices
        ]

    def _library_array(self, library: str, shape: Shape, dtype: np.dtype) -> Any:
        if library == "cupy":
            return sys.modules["cupy"].ndarray(shape, dtype)
        return sys.modules["torch"].empty(
            shape, dtype=_torch_dtype(dtype), device=self.context.device
        )

    def temporary(self, shape: Shape, dtype: np.dtype) -> DeviceView:
        if self._library and self.stream == streams.current_of(self._library):
            # The library's allocator keeps its memory, where the driver's pool maps it anew.
            owner = self._library_array(self._library, shape, dtype)
            pointer = owner.data.ptr if self._library == "cupy" else owner.data_ptr()
        else:
            owner = _Scratch(self.context.gpu, math.prod(shape) * dtype.itemsize, self.stream)
            pointer = owner.pointer
        return DeviceView.packed(pointer, shape, dtype, owner)

    def new_result(
        self, kind: Kind, shape: Shape, dtype: np.dtype
    ) -> tuple[View, Callable[[], Any]]:
        if not kind.on_gpu:
            return super().new_result(kind, shape, dtype)
        if kind.library in ("torch", "cupy"):
            array = self._library_array(kind.library, shape, dtype.newbyteorder("="))
            return self.view(array), lambda: array
        array, view = self.context.empty(shape, dtype.newbyteorder("="), self.queue)
        if kind.library == "jax":
            return view, lambda: sys.modules["jax"].dlpack.from_dlpack(_ForJax(array, self.stream))
        if self.stream:  # It wraps only the address, and the caller may drop the stream itself.
            array.stream.numbatex_owner = streams.owner_of(self._named)
        return view, lambda: array

    def copy_to_unusable(self, source: View, target: View) -> None:
        if 0 in target.shape:
            return
        if isinstance(target, DeviceView):
            with RelaxedCapture():
                for part, place in self._as_copyable(source, target):
                    self.context.gpu.kernels.copy(part, place, self.stream)
            return
        refuse_capture(self.queue)
        dtype = target.dtype.newbyteorder("=")
        packed = (
            source
            if source.dtype == dtype and views.is_packed(source)
            else self.converted(source, dtype)
        )
        is_direct = target.flags.c_contiguous and target.dtype == dtype
        host = target if is_direct else np.empty(target.shape, dtype)
        with RelaxedCapture():
            call(
                cu.cuMemcpyDtoHAsync,
                host.ctypes.data,
                views.address_of(packed),
                host.nbytes,
                self.stream,
            )
            call(cu.cuStreamSynchronize, self.stream)
        if not is_direct:
            target[...] = host

    def texture(self, source: View, rows_crossed: float, order: int) -> Any:
        assert isinstance(source, DeviceView)
        if source.ndim == 2:
            return textures.in_place(self.context, source)
        if self.queue.capturing or not textures.is_worth_slicing(
            self.context, source, rows_crossed, order
        ):
            return None
        loan = textures.sliced_copy(self.context, source, self.stream)
        if loan is None:
            return None
        self._loans.append(loan)
        return loan.texture

    def kept(self, source: View, order: int) -> Any:
        assert isinstance(source, DeviceView)
        if self.queue.capturing:
            raise ValueError("a CUDA graph cannot capture prepare: call it before the capture.")
        if order and textures.suits_an_array(self.context, source):
            copy = textures.new_texture(self.context, source)
            textures.fill(copy, source, self.queue)
        else:
            copy, view = self.context.empty(
                source.shape, source.dtype, self.queue._replace(implicit=True)
            )
            self.copy(source, view)
        if self._named is None or self.queue.is_default:
            with RelaxedCapture():
                call(cu.cuStreamSynchronize, self.stream)
        return copy
