"""A call's workspace on a GPU."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from traceback import clear_frames
from typing import Any, cast

import numpy as np
from cuda.bindings import driver as cu

from numbatex.errors import OutOfMemoryError
from numbatex.host import contexts
from numbatex.host.gpu import host_copies, pitched
from numbatex.host.gpu.context import GpuContext
from numbatex.host.gpu.device import allocation_of
from numbatex.host.gpu.reaper import Owned
from numbatex.runtime import driver, interop, streams, views
from numbatex.runtime.adapters import OTHER, Adapter
from numbatex.runtime.adapters.base import Array
from numbatex.runtime.driver import RelaxedCapture, call
from numbatex.runtime.interop import Kind
from numbatex.runtime.views import DeviceView, View
from numbatex.shaders.gpu_memory import Scratch
from numbatex.spec.geometry import Shape
from numbatex.workspaces import textures
from numbatex.workspaces.cpu import Workspace


class GpuWorkspace(Workspace):
    """``library`` is the one whose current stream applies, and whose allocator serves."""

    on_gpu = True
    stream: int

    def __init__(
        self, library: Adapter, device: object, stream: object, has_gpu_input: bool
    ) -> None:
        self._library, self._named, self._has_gpu_input = library, stream, has_gpu_input
        self._device = contexts.OnDevice(contexts.CUDA if device is None else device)
        #: Arguments that another stream may use, or that its allocator may hand out again.
        self._foreign: list[DeviceView] = []
        self._loans: list[textures.Loan] = []
        self._under_texture: DeviceView | None = None

    def __enter__(self) -> "GpuWorkspace":
        self.context = cast(GpuContext, self._device.__enter__())
        try:
            self.queue = streams.exactly(self._named, self._library, self.context.device)
        except BaseException:
            self._device.__exit__()
            raise
        self.stream, self.is_capturing = self.queue.handle, self.queue.capturing
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._under_texture = None
            for loan in self._loans:
                loan.give_back(self.stream)
            for view in self._foreign:
                if view.stream is not None and (self._named is None or view.allocation is None):
                    driver.make_wait(view.stream, self.stream)
                with RelaxedCapture():
                    self.context.gpu.keep_until_done(view, self.stream)
            if isinstance(error, OutOfMemoryError) and not self._has_gpu_input:
                clear_frames(error.__traceback__)  # They hold the temporaries.
                self.context.free_unused()
                raise OutOfMemoryError(
                    f'{error} Or pass device="cpu" to compute this there.'
                ) from None
        finally:
            self._device.__exit__()

    @contextmanager
    def lane(self, index: int) -> Iterator["GpuWorkspace"]:
        device = self.context.device
        with ExitStack() as stack:
            # The ordinal would give the primary context, which may not be the caller's.
            call(cu.cuCtxPushCurrent, self.context.gpu.context)
            stack.callback(cu.cuCtxPopCurrent)
            stack.enter_context(RelaxedCapture())
            stream = self.context.gpu.side_stream(index)
            # It is for the call's own workspace to suggest the CPU, if memory runs out.
            space = stack.enter_context(GpuWorkspace(OTHER, device, stream, has_gpu_input=True))
            stack.callback(space.wait)
            yield space

    def wait(self) -> None:
        with RelaxedCapture():
            call(cu.cuStreamSynchronize, self.stream)

    def reusing(self, nbytes: int, afterwards: int = 0) -> AbstractContextManager[None]:
        return self.context.gpu.keeping_scratch(nbytes, afterwards)

    def is_pinned(self, array: np.ndarray) -> bool:
        return host_copies.is_pinned(array)

    def free_memory(self) -> int:
        """To the driver, what a library's allocator has cached is in use."""
        cached = self._library.cached_bytes(self.context.device) if self._library_serves() else 0
        with RelaxedCapture():
            return int(call(cu.cuMemGetInfo)[0]) + cached

    def _library_serves(self) -> bool:
        library, device = self._library, self.context.device
        is_safe = library.serves_graphs or not self.queue.capturing
        return library.has_streams and is_safe and self.stream == library.current_stream(device)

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

    def temporary(self, shape: Shape, dtype: np.dtype) -> DeviceView:
        if self._library_serves():
            # The library's allocator keeps its memory, where the driver's pool maps it anew.
            owner, pointer = self._library.allocator(shape, dtype, self.context.device)()
        else:
            owner = Scratch(self.context.gpu, math.prod(shape) * dtype.itemsize, self.stream)
            pointer = owner.pointer
        return DeviceView.packed(pointer, shape, dtype, owner)

    def new_result(
        self, kind: Kind, shape: Shape, dtype: np.dtype
    ) -> tuple[View, Callable[[], Array]]:
        if not kind.on_gpu:
            return super().new_result(kind, shape, dtype)
        library, dtype = kind.adapter, dtype.newbyteorder("=")
        if library.has_streams:
            array, _ = library.allocator(shape, dtype, self.context.device)()
            return self.view(array), lambda: array
        array, view = self.context.empty(shape, dtype, self.queue)
        return view, lambda: library.from_numba(array, self.stream)

    def as_bfloat16(self, kind: Kind, result: Array) -> Array:
        """The library rounds on its current stream, which is put in order with the call's."""
        library = kind.adapter
        current = library.current_stream(self.context.device)
        if not (kind.on_gpu and library.has_streams) or current == self.stream:
            return super().as_bfloat16(kind, result)
        interop.require_library_in_graph(library, self.queue)
        driver.make_wait(current, self.stream)
        rounded = super().as_bfloat16(kind, result)
        driver.make_wait(self.stream, current)
        return rounded

    def copy_unusable(self, source: View, target: View) -> None:
        if 0 in target.shape:
            return
        if isinstance(source, DeviceView) and isinstance(target, DeviceView):
            # The kernel that can do this takes only three axes, and one for a number's parts.
            sides = [views.as_parts(views.channels_last(s, None)) for s in (source, target)]
            with RelaxedCapture():
                for at in np.ndindex(source.shape[:-3]):
                    self.context.gpu.kernels.copy(sides[0][at], sides[1][at], self.stream)
            return
        dtype = target.dtype.newbyteorder("=")
        if isinstance(source, DeviceView) and not (
            source.dtype == dtype and views.is_packed(source)
        ):
            source = self.converted(source, dtype)
        with RelaxedCapture():
            pitched.copy(self.context.gpu, source, target, self.queue)

    def queue_copy(self, source: View, target: View) -> None:
        """Between packed views of one dtype, of which one is pinned. The host does not wait.

        An upload's views may have gaps between their planes.
        """
        if not views.is_packed(target):
            return pitched.upload_rows(source, target, self.stream)
        copy = cu.cuMemcpyHtoDAsync if isinstance(target, DeviceView) else cu.cuMemcpyDtoHAsync
        call(copy, views.address_of(target), views.address_of(source), target.nbytes, self.stream)

    def follow(self, other: "GpuWorkspace") -> None:
        """What is queued from now on runs after all that the other has queued."""
        driver.make_wait(self.stream, other.stream)

    def texture(self, source: View) -> Any:
        assert isinstance(source, DeviceView)
        if textures.suits_in_place(self.context, source):
            # The texture keeps no memory, and a temporary must not be freed before its launch.
            self._under_texture = source
            return textures.in_place(self.context, source, self.queue.capturing)
        if self.queue.capturing or not textures.suits_slices(self.context, source):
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
            # As a texture's does, its memory outlives any kernel that may still be reading it.
            reaper, allocation = self.context.gpu.reaper, allocation_of(view)
            copy.numbatex_owned = Owned(reaper, lambda _: None, None, allocation, copy.gpu_data)
        if self._named is None or self.queue.is_default:
            self.wait()
        return copy
