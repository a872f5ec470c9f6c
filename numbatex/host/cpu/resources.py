"""Arrays in NumPy's memory, and the model's texture and surface units over them."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from numbatex.errors import OutOfMemoryError
from numbatex.handle import CPU
from numbatex.host import backend
from numbatex.host.backend import Level, LinearMemory
from numbatex.model.memory import TextureMemory
from numbatex.model.surface import SURFACE, SurfaceUnit
from numbatex.runtime import views
from numbatex.spec.layout import Layout
from numbatex.spec.limits import require_array_fit
from numbatex.spec.sampler import Sampler

#: The simulated GPU has as much as an H100.
_H100_MEMORY = 80 * 2**30
handle_numbers = itertools.count(1)


class Storage(backend.Storage):
    def __init__(self, context: backend.AnyContext, layout: Layout) -> None:
        require_array_fit(layout, context.limits)
        self.context, self.layout = context, layout
        try:
            if layout.nbytes > _H100_MEMORY and context.device != CPU:
                raise MemoryError
            self.bytes = np.zeros(layout.nbytes, np.uint8)
        except MemoryError:
            raise OutOfMemoryError(
                f"out of memory: an array ({layout}) takes {layout.nbytes} bytes. "
                "Make it smaller, or close others."
            ) from None
        levels = [layout.level(index) for index in range(layout.levels)]
        self.starts = [0, *itertools.accumulate(level.nbytes for level in levels)]
        self.texels = [
            np.ndarray((*level.shape, level.stored_channels), level.dtype, self.bytes, start)
            for level, start in zip(levels, self.starts)
        ]

    def driver_handle(self, level: int | None) -> int:
        return self.texels[level or 0].ctypes.data


CpuLevel = Level[Storage]


class Texture(backend.TextureObject):
    def __init__(self, source: CpuLevel | LinearMemory, sampler: Sampler) -> None:
        super().__init__(source, sampler, next(handle_numbers))
        layout = self.layout
        self.extents = width, height, _ = layout.extents
        if isinstance(source, LinearMemory):
            nbytes = (height - 1) * source.pitch + width * layout.itemsize
            texels = views.host_bytes(source.view.pointer, nbytes)
            levels = [(0, source.pitch, *layout.extents)]
        else:
            texels, starts = source.storage.bytes, source.storage.starts[source.first :]
            extents = (layout.level(index).extents for index in range(layout.levels))
            levels = [(at, e[0] * layout.itemsize, *e) for at, e in zip(starts, extents)]
        in_place = isinstance(source, LinearMemory)
        self.memory = TextureMemory(texels, levels, layout, sampler, in_place)
        self.unit = self.memory.unit()

    def for_compiled_code(self) -> tuple[int, object]:
        return self.unit.compiled_address, self


class Surface(backend.SurfaceObject):
    def __init__(self, level: CpuLevel) -> None:
        super().__init__(level, next(handle_numbers))
        self.extents = _, height, depth = level.layout.extents
        rows = level.storage.texels[level.first].view(np.uint8).reshape(depth, height, -1)
        self.unit = SurfaceUnit(rows, level.layout.geometry.outer > 0)
        self._record = np.array([(rows.ctypes.data, rows.shape[2], *self.extents, 0)], SURFACE)

    def for_compiled_code(self) -> tuple[int, object]:
        record = self._record.copy()
        return record.ctypes.data, (self, record)


class Table(backend.Table):
    def __init__(self, members: Sequence[backend.TextureObject]) -> None:
        super().__init__(members, next(handle_numbers))

    @cached_property
    def _slots(self) -> np.ndarray:
        members = cast(list[Texture], self.members)
        addresses = (member.unit.compiled_address for member in members)
        return np.array([len(members) - 1, *addresses], np.uint64)

    def for_compiled_code(self) -> tuple[int, object]:
        slots = self._slots
        return slots.ctypes.data, (self, slots)
