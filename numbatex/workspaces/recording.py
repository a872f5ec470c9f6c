"""A workspace that runs nothing, and makes a plan of what it is asked for."""

import math
import weakref
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from cuda.bindings import driver as cu

from numbatex.host.backend import AnyLevel, LinearMemory, TextureObject
from numbatex.host.contexts import gpu_context
from numbatex.host.texture import Sampling, Texture
from numbatex.launch import arguments
from numbatex.runtime.adapters import Adapter
from numbatex.runtime.adapters.base import Allocate, Array, ArrayForm
from numbatex.runtime.driver import call
from numbatex.runtime.plans import Address, Recorder
from numbatex.runtime.views import DeviceView, View
from numbatex.shaders.own import OwnShader
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import Workspace

if TYPE_CHECKING:
    from numbatex.host.gpu.context import GpuContext

_BYTE = np.dtype(np.uint8)


class NotRecordable(Exception):
    """The work needs something that a plan cannot hold."""


class _Lease:
    """Every view of a temporary refers to this, so its end shows that the memory is free."""


class _Blocks:
    """Each holds one temporary after another, and grows until the plan is first played.

    They lie in one allocation, as each further one would cost a small call some microseconds.
    """

    def __init__(self, space: "Recording") -> None:
        self._library, self._device = space.library, space.context.device
        self._alignment = space.context.limits.address_alignment  # A texture may be put over one.
        self._addresses: list[Address] = []
        self._sizes: list[int] = []
        self.free: list[int] = []

    def take(self, recorder: Recorder, nbytes: int) -> tuple[int, Address]:
        if not self.free:
            self.free.append(block := len(self._sizes))
            step = partial(self._after, block - 1) if block else self._first
            self._addresses.append(Address.of(recorder.step(step)))
            self._sizes.append(0)
        block = self.free.pop()
        self._sizes[block] = max(self._sizes[block], nbytes + -nbytes % self._alignment)
        return block, self._addresses[block]

    @cached_property
    def _allocate(self) -> Allocate:
        return self._library.allocator((sum(self._sizes) + self._alignment,), _BYTE, self._device)

    def _first(self, values: list[Any], stream: int) -> tuple[Array, int]:
        array, address = self._allocate()
        return array, address + -address % self._alignment

    def _after(self, block: int, values: list[Any], stream: int) -> tuple[None, int]:
        return None, values[self._addresses[block].slot.place] + self._sizes[block]


def _zeroed(allocate: Allocate, nbytes: int, values: object, stream: int) -> tuple[Array, int]:
    array, address = allocate()
    call(cu.cuMemsetD8Async, address, 0, nbytes, stream)
    return array, address


def _placeholder(memory: AnyLevel | LinearMemory, sampling: Sampling, slot: Any) -> Texture:
    """A texture that has a slot in place of its number."""
    sampler, description = sampling
    texture = Texture._from_resource(TextureObject(memory, sampler, slot), description)
    texture._layout, texture._sampler = memory.layout, sampler
    return texture


class Recording(Workspace):
    """Its plan is played with ``count`` values, on the current stream of ``library``."""

    on_gpu = True

    def __init__(self, library: Adapter, count: int) -> None:
        self.library, self.recorder = library, Recorder(count)
        self.context = cast("GpuContext", gpu_context())
        #: Whether the plan uses something that a CUDA graph would not keep alive.
        self.has_hidden_state = False
        #: Where each result is among the arrays that playing returns.
        self.results: list[int] = []
        self._blocks = _Blocks(self)

    def result(self, shape: Shape, dtype: np.dtype, own_dtype: object) -> DeviceView:
        """``own_dtype`` is the library's name for ``dtype``, or for another of the same size."""
        slot = self.recorder.step(self.library.allocator(shape, own_dtype, self.context.device))
        self.results.append(slot.place - len(self.recorder.given))
        return DeviceView.packed(Address.of(slot), shape, dtype)

    def zeros(self, shape: Shape, dtype: np.dtype) -> DeviceView:
        """These are cleared before the first launch, so they cannot share a block."""
        self.has_hidden_state = True
        allocate = self.library.allocator(shape, dtype, self.context.device)
        slot = self.recorder.step(partial(_zeroed, allocate, math.prod(shape) * dtype.itemsize))
        return DeviceView.packed(Address.of(slot), shape, dtype)

    def temporary(self, shape: Shape, dtype: np.dtype) -> DeviceView:
        self.has_hidden_state = True
        block, address = self._blocks.take(self.recorder, math.prod(shape) * dtype.itemsize)
        weakref.finalize(lease := _Lease(), self._blocks.free.append, block)
        return DeviceView.packed(address, shape, dtype, lease)

    def usable(self, view: View) -> View:
        if not self.is_usable(view) or view.dtype.kind not in "biufc":
            raise NotRecordable
        return view

    def run(self, shader: OwnShader, *given: Any, **options: Any) -> None:
        shader.record(self.recorder, *given, **options)

    def given_as(self, raw_forms: list[Any], values: list[int], arrays: list[Any]) -> list[Any]:
        """What stands for each array or texture of a reading. ``arrays`` has any textures."""
        try:
            forms = arguments.parsed(raw_forms, self.context.device)
        except (TypeError, ValueError):  # A tensor holds bfloat16, or is a negated view.
            raise NotRecordable from None
        given: list[Any] = []
        for slot, form, value in zip(self.recorder.given, forms, values):
            if isinstance(form, ArrayForm):
                address = Address.of(slot, value % self.context.limits.address_alignment)
                given.append(self.usable(DeviceView(address, form.shape, form.strides, form.dtype)))
            else:
                texture = arrays[slot.place]
                sampling = texture._sampler, texture._description
                given.append(_placeholder(texture._resource.source, sampling, slot))
        return given

    def texture(self, source: View) -> Texture | None:
        from numbatex.workspaces import textures  # The simulator lacks modules that this imports.

        assert isinstance(source, DeviceView) and isinstance(source.pointer, Address)
        if textures.suits_slices(self.context, source):
            raise NotRecordable
        if not textures.suits_in_place(self.context, source):
            return None
        self.has_hidden_state = True
        form = self.context, source.shape, source.strides[0], source.dtype
        slot = self.recorder.derive(partial(textures.numbered_over, *form), source.pointer)
        memory, sampling = textures.pitched_memory(*form, source.pointer)
        memory.view.owner = source.owner  # A temporary is in use for as long as its texture is.
        return _placeholder(memory, sampling, slot)
