"""The back end for ``NUMBA_ENABLE_CUDASIM=1``: NumPy's memory, and the model's units."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray

from numbatex.host import backend
from numbatex.host.backend import Level, LinearMemory, require_same_format
from numbatex.host.cpu.resources import CpuLevel, Storage, Surface, Texture, box_of, handle_numbers
from numbatex.model import filters
from numbatex.runtime import interop, streams, views
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView, View
from numbatex.simulator import patches
from numbatex.spec import formats
from numbatex.spec.geometry import Shape
from numbatex.spec.layout import Layout
from numbatex.spec.limits import H100
from numbatex.spec.sampler import Sampler
from numbatex.spec.spline import Prefilter
from numbatex.spec.srgb import colour_channels


def _on_host(view: View) -> np.ndarray:
    assert isinstance(view, np.ndarray)  # A real GPU's memory has been refused by now.
    return view


class PitchedArray(FakeCUDAArray):
    def copy_to_device(self, ary: Any, stream: object = None) -> None:
        source = interop.as_view(ary, streams.resolve(stream))
        require_same_format(self._ary, source)
        self._ary[...] = source


class SimulatedContext(backend.Context[Storage]):
    device, limits = 0, H100

    # Nothing here is asynchronous, and there is one device.
    def require_current(self) -> None: ...

    def free_unused(self) -> None: ...

    def synchronize(self) -> None: ...

    def zeros(self, layout: Layout) -> Storage:
        return Storage(self, layout)

    def filled(self, layout: Layout, source: View, srgb: bool, stream: Stream) -> CpuLevel:
        storage = Storage(self, layout)
        formats.require_in_range(_on_host(source), layout.dtype)
        views.convert(_on_host(source), storage.texels[0])
        self.generate_mipmaps(storage, srgb, stream)
        return Level(storage)

    def write(self, level: CpuLevel, origin: Shape, source: View, stream: Stream) -> None:
        views.convert(_on_host(source), box_of(level, origin, source.shape))

    def read(self, level: CpuLevel, origin: Shape, target: View, stream: Stream) -> None:
        views.convert(box_of(level, origin, target.shape), _on_host(target))

    def copy(
        self,
        source: CpuLevel,
        start: Shape,
        target: CpuLevel,
        origin: Shape,
        shape: Shape,
        stream: Stream,
    ) -> None:
        views.convert(box_of(source, start, shape), box_of(target, origin, shape))

    def generate_mipmaps(self, storage: Storage, srgb: bool, stream: Stream) -> None:
        layout = storage.layout
        colours = colour_channels(layout.channels) * srgb
        for above, below in itertools.pairwise(storage.texels):
            visible = above[..., : layout.channels]
            views.convert(filters.next_level(visible, layout.geometry.axes, colours), below)

    def texture(self, source: CpuLevel | LinearMemory, sampler: Sampler) -> Texture:
        return Texture(source, sampler)

    def surface(self, level: CpuLevel) -> Surface:
        return Surface(level)

    def table(self, members: Sequence[backend.TextureObject]) -> backend.Table:
        return backend.Table(members, next(handle_numbers))

    def linear_view(self, array: Any) -> tuple[DeviceView, int] | None:
        if not isinstance(array, FakeCUDAArray):
            # This refuses a real GPU's memory in its own words.
            interop.device_view(array, streams.DEFAULT)
            return None
        memory = root = array._ary
        # NumPy does not align an allocation as a GPU does, so count from its start.
        while isinstance(root.base, np.ndarray):
            root = root.base
        view = DeviceView(memory.ctypes.data, memory.shape, memory.strides, memory.dtype, memory)
        return view, root.ctypes.data

    def padded_array(self, shape: Shape, dtype: np.dtype, width: int) -> PitchedArray:
        return PitchedArray(np.zeros((shape[0], width, *shape[2:]), dtype)[:, : shape[1]])

    def download(self, memory: LinearMemory) -> np.ndarray:
        view = memory.view
        return np.lib.stride_tricks.as_strided(
            np.asarray(view.owner).real, view.shape, view.strides
        ).copy()

    def empty(self, shape: Shape, dtype: np.dtype, stream: Stream) -> tuple[Any, View]:
        memory = np.empty(shape, dtype)
        return FakeCUDAArray(memory), memory

    def prefilter(
        self, source: View | CpuLevel, target: View | CpuLevel, plan: Prefilter, stream: Stream
    ) -> None:
        samples, out = (
            side.storage.texels[side.first][..., : side.layout.channels]
            if isinstance(side, Level)
            else _on_host(side)
            for side in (source, target)
        )
        views.convert(
            filters.prefiltered(samples.reshape(plan.shape), plan).reshape(out.shape), out
        )

    def allow_dynamic_shared(self, kernel: Any, nbytes: int) -> None:
        patches.allow_dynamic_shared(kernel, nbytes)
