"""The back end for ``device="cpu"``: NumPy's memory, and the model's units."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbatex.handle import CPU, SIMULATED, Place
from numbatex.host import backend
from numbatex.host.backend import Level, LinearMemory
from numbatex.host.cpu.resources import CpuLevel, Storage, Surface, Table, Texture
from numbatex.model import filters
from numbatex.runtime import interop, streams, views
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView, View
from numbatex.spec import formats
from numbatex.spec.geometry import Shape
from numbatex.spec.layout import Layout
from numbatex.spec.limits import H100
from numbatex.spec.sampler import Sampler
from numbatex.spec.srgb import colour_channels


def on_host(view: View | CpuLevel) -> np.ndarray:
    if isinstance(view, Level):
        return view.storage.texels[view.first]
    if not isinstance(view, np.ndarray):
        raise TypeError(
            "the array is on a GPU, and this call is on the CPU. Copy the array to the host first, "
            'or pass device="cuda".'
        )
    return view


def refuse_stream(stream: Stream) -> None:
    if not stream.is_default and not SIMULATED:
        raise ValueError("stream= does not apply on the CPU, where a call ends before it returns.")


class CpuContext(backend.Context[Storage]):
    device: Place = CPU
    #: With a GPU's limits, whatever is made here can be pickled to one.
    limits = H100

    # Nothing here is asynchronous, and there is one device.
    def require_current(self) -> None: ...

    def free_unused(self) -> None: ...

    def synchronize(self) -> None: ...

    def zeros(self, layout: Layout) -> Storage:
        return Storage(self, layout)

    def filled(self, layout: Layout, source: View, srgb: bool, stream: Stream) -> CpuLevel:
        refuse_stream(stream)
        storage = Storage(self, layout)
        formats.require_in_range(on_host(source), layout.dtype)
        views.convert(on_host(source), storage.texels[0])
        self.generate_mipmaps(storage, srgb, stream)
        return Level(storage)

    def transfer(
        self, level: CpuLevel, writes: bool, origin: Shape, other: View | CpuLevel, stream: Stream
    ) -> None:
        refuse_stream(stream)
        at = tuple(slice(start, start + extent) for start, extent in zip(origin, other.shape))
        box, memory = on_host(level)[at], on_host(other)
        views.convert(*((memory, box) if writes else (box, memory)))

    def generate_mipmaps(self, storage: Storage, srgb: bool, stream: Stream) -> None:
        refuse_stream(stream)
        layout = storage.layout
        colours = colour_channels(layout.channels) if srgb else 0
        for above, below in itertools.pairwise(storage.texels):
            visible = above[..., : layout.channels]
            views.convert(filters.next_level(visible, layout.geometry.axes, colours), below)

    def texture(self, source: CpuLevel | LinearMemory, sampler: Sampler) -> Texture:
        return Texture(source, sampler)

    def surface(self, level: CpuLevel) -> Surface:
        return Surface(level)

    def table(self, members: Sequence[backend.TextureObject]) -> backend.Table:
        return Table(members)

    def linear_view(self, array: Any) -> tuple[DeviceView, int] | None:
        if not hasattr(array, "dtype") or interop.holds_bfloat16(array):
            return None  # A view of it would be of a copy.
        memory = root = on_host(interop.as_view(array, streams.DEFAULT))
        # NumPy does not align an allocation as a GPU does, so count from its start.
        while isinstance(root.base, np.ndarray):
            root = root.base
        view = DeviceView(memory.ctypes.data, memory.shape, memory.strides, memory.dtype, memory)
        return view, root.ctypes.data

    def padded_array(self, shape: Shape, dtype: np.dtype, width: int) -> Any:
        return np.zeros((shape[0], width, *shape[2:]), dtype)[:, : shape[1]]

    def upload(self, data: np.ndarray) -> Any:
        return np.array(data)

    def download(self, memory: LinearMemory) -> np.ndarray:
        view = memory.view
        return np.lib.stride_tricks.as_strided(
            np.asarray(view.owner).real, view.shape, view.strides
        ).copy()

    def empty(self, shape: Shape, dtype: np.dtype, stream: Stream) -> tuple[Any, View]:
        memory = np.empty(shape, dtype)
        return memory, memory
