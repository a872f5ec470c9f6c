"""The size and format of a CUDA array, or of the linear memory under a texture."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from numbatex.spec import checks, formats
from numbatex.spec.geometry import Geometry, Shape, geometry_of


@lru_cache(256)
def _interned(layout: "Layout") -> "Layout":
    """A cache finds the very same key much sooner than an equal one."""
    return layout


@dataclass(frozen=True)
class Layout:
    geometry: Geometry
    shape: Shape
    #: This and the channels are the hardware's, for which a complex64 is two float32.
    dtype: np.dtype
    channels: int
    levels: int = 1
    is_complex: bool = False

    @classmethod
    def of(
        cls, geometry: Geometry, shape: Shape, dtype: object, channels: object, levels: int = 1
    ) -> "Layout":
        """From the dtype and the channels that a user names."""
        named = formats.texel_dtype(dtype)
        stored = formats.hardware_format(named, formats.channel_count(channels))
        return _interned(cls(geometry, shape, *stored, levels, named.kind == "c"))

    @cached_property
    def user_dtype(self) -> np.dtype:
        return formats.COMPLEX64 if self.is_complex else self.dtype

    @cached_property
    def user_channels(self) -> int:
        return 1 if self.is_complex else self.channels

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.geometry, self.shape, self.dtype, self.channels, self.levels))

    @cached_property
    def stored_channels(self) -> int:
        return formats.stored_channels(self.channels)

    @cached_property
    def itemsize(self) -> int:
        return self.dtype.itemsize * self.stored_channels

    @cached_property
    def host_shape(self) -> Shape:
        return (*self.shape, self.user_channels) if self.user_channels > 1 else self.shape

    @cached_property
    def extents(self) -> tuple[int, int, int]:
        return self.geometry.extents(self.shape)

    @cached_property
    def nbytes(self) -> int:
        shapes = (self.geometry.level_shape(self.shape, i) for i in range(self.levels))
        return self.itemsize * sum(map(math.prod, shapes))

    def level(self, index: int) -> "Layout":
        shape = self.geometry.level_shape(self.shape, index)
        return _interned(replace(self, shape=shape, levels=1))

    def __str__(self) -> str:
        text = f"{self.geometry.name} {self.shape} {self.user_dtype} x {self.user_channels}"
        return text if self.levels == 1 else f"{text}, {self.levels} levels"


def array_layout(
    shape: object, dtype: object, channels: object, layered: object, cubemap: object, levels: object
) -> Layout:
    """The layout that a user's arguments ask for."""
    shape = checks.integers("shape", shape)
    dtype, channels = formats.texel_dtype(dtype), formats.channel_count(channels)
    geometry = geometry_of(shape, layered, cubemap)
    most = geometry.most_levels(shape)
    if isinstance(levels, str):
        count = most if levels == "all" else 0
    else:
        count = checks.integer("levels", levels)
    if not 1 <= count <= most:
        raise ValueError(
            f"levels={levels!r} does not fit shape {shape}, which has 1 to {most} levels: "
            'pass a count in that range, or "all".'
        )
    return Layout.of(geometry, shape, dtype, channels, count)


def slabs(shape: Shape, itemsize: int, budget: int) -> Iterator[tuple[slice, ...]]:
    """Cut a box along its leading axes into pieces of at most ``budget`` bytes."""
    inner = itemsize * math.prod(shape[1:])
    if inner > budget and len(shape) > 1:
        for index in range(shape[0]):
            for rest in slabs(shape[1:], itemsize, budget):
                yield (slice(index, index + 1), *rest)
        return
    step = max(budget // inner, 1)
    for start in range(0, shape[0], step):
        yield (slice(start, min(start + step, shape[0])), *(slice(0, n) for n in shape[1:]))


def shifted(origin: Shape, slab: tuple[slice, ...]) -> Shape:
    return tuple(start + piece.start for start, piece in zip(origin, slab))
