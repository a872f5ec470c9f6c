"""Other people's memory, as numbatex sees it: a NumPy array, or a strided view on a device."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias, TypeVar, cast

import numpy as np

from numbatex.spec import checks, formats
from numbatex.spec.geometry import Shape


@lru_cache(1024)
def packed_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


#: The address and the bytes of all the memory that keeping a view keeps, which for a slice is more
#: than the view. It is a plain tuple because one is made for every copy.
Allocation: TypeAlias = tuple[int, int]


@dataclass(slots=True)
class DeviceView:
    """The part of NumPy's interface that we need, for memory that the host must not touch."""

    pointer: int
    shape: Shape
    strides: Shape
    dtype: np.dtype
    #: Keeps the memory alive.
    owner: object = None
    #: The stream that the owner's library uses for it, if we have to wait for that ourselves.
    stream: int | None = None
    #: This and the allocation are None where only the driver knows.
    device: int | None = None
    allocation: Allocation | None = None
    readonly: bool = False

    @classmethod
    def packed(
        cls, pointer: int, shape: Shape, dtype: np.dtype, owner: object = None
    ) -> "DeviceView":
        return cls(pointer, shape, packed_strides(shape, dtype.itemsize), dtype, owner)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_aligned(self) -> bool:
        """Whether a kernel can read its elements as they are."""
        dtype = self.dtype
        return dtype.isnative and math.gcd(self.pointer, *self.strides) % dtype.alignment == 0

    def view(self, dtype: np.dtype) -> "DeviceView":
        """The same bits, as another type of the same size."""
        return self.restrided(self.pointer, self.shape, self.strides, dtype)

    def restrided(
        self, pointer: int, shape: Shape, strides: Shape, dtype: np.dtype | None = None
    ) -> "DeviceView":
        """Another view of the same allocation."""
        dtype = self.dtype if dtype is None else dtype
        return DeviceView(
            pointer,
            shape,
            strides,
            dtype,
            self.owner,
            self.stream,
            self.device,
            self.allocation,
            self.readonly,
        )

    def transpose(self, axes: Sequence[int]) -> "DeviceView":
        shape, strides = (tuple(values[a] for a in axes) for values in (self.shape, self.strides))
        return self.restrided(self.pointer, shape, strides)

    def __getitem__(self, index: tuple[int | slice | None, ...]) -> "DeviceView":
        """Leading integers, slices with a step of 1, and new axes."""
        pointer, kept, axes = self.pointer, [], iter(zip(self.shape, self.strides))
        for item in index:
            extent, stride = (1, self.dtype.itemsize) if item is None else next(axes)
            if isinstance(item, int):
                pointer += item * stride
            else:
                start, stop, _ = (item or slice(None)).indices(extent)
                pointer += start * stride
                kept.append((stop - start, stride))
        shape, strides = zip(*kept, *axes)
        return self.restrided(pointer, shape, strides)


View: TypeAlias = np.ndarray | DeviceView
AnyView = TypeVar("AnyView", bound=View)


def address_of(view: View) -> int:
    if isinstance(view, DeviceView):
        return view.pointer
    if view.flags.carray and view.size:  # This is four times as quick as NumPy's own way.
        return ctypes.addressof(ctypes.c_char.from_buffer(view.data))
    return view.ctypes.data


def host_bytes(address: int, nbytes: int) -> np.ndarray:
    """Host memory that something else keeps alive."""
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)), (nbytes,))


def is_packed(view: View, first_axis: int = 0) -> bool:
    """Whether the axes from ``first_axis`` on are C-contiguous."""
    axes = zip(view.shape, view.strides, packed_strides(view.shape, view.dtype.itemsize))
    return all(n == 1 or actual == packed for n, actual, packed in list(axes)[first_axis:])


def leading_channels(view: DeviceView, count: int) -> DeviceView:
    return view.restrided(view.pointer, (*view.shape[:-1], count), view.strides)


def normalized_axis(view: View, channel_axis: object) -> int:
    axis = checks.integer("channel_axis", channel_axis)
    if not -view.ndim <= axis < view.ndim:
        raise ValueError(
            f"channel_axis={axis} is not an axis of shape {view.shape}: pass {-view.ndim} to "
            f"{view.ndim - 1}, or None for one channel."
        )
    return axis % view.ndim


def channels_last(view: AnyView, channel_axis: object) -> AnyView:
    """The view with its channels on the last axis, which is added if there is none."""
    if channel_axis is not None:
        axis = normalized_axis(view, channel_axis)
        moved = view.transpose([*range(axis), *range(axis + 1, view.ndim), axis])
    elif isinstance(view, DeviceView):
        moved = view.restrided(view.pointer, (*view.shape, 1), (*view.strides, view.dtype.itemsize))
    else:
        moved = view[..., None]
    return cast(AnyView, moved)


def as_parts(view: AnyView) -> AnyView:
    """A view whose last axis is one complex number, as the two real numbers. Others stay."""
    if view.dtype.kind != "c":
        return view
    part = formats.part_dtype(view.dtype)
    shape, strides = (*view.shape[:-1], 2), (*view.strides[:-1], part.itemsize)
    if isinstance(view, DeviceView):
        return cast(AnyView, view.restrided(view.pointer, shape, strides, part))
    return cast(AnyView, np.lib.stride_tricks.as_strided(view.real, shape, strides))


def parts_of(view: AnyView) -> list[AnyView]:
    """The view itself, or its real and its imaginary part."""
    if view.dtype.kind != "c":
        return [view]
    if isinstance(view, np.ndarray):
        return cast(list[AnyView], [view.real, view.imag])
    part = formats.part_dtype(view.dtype)
    starts = view.pointer, view.pointer + part.itemsize
    return cast(
        list[AnyView], [view.restrided(at, view.shape, view.strides, part) for at in starts]
    )


def reshaped(view: AnyView, shape: Shape) -> AnyView:
    """Of a packed view."""
    if isinstance(view, np.ndarray):
        return cast(AnyView, view.reshape(shape))
    return cast(
        AnyView, view.restrided(view.pointer, shape, packed_strides(shape, view.dtype.itemsize))
    )


def restrided(view: AnyView, shape: Shape, strides: Shape) -> AnyView:
    """Another view that starts at the same element."""
    if isinstance(view, np.ndarray):
        return cast(AnyView, np.lib.stride_tricks.as_strided(view, shape, strides))
    return cast(AnyView, view.restrided(view.pointer, shape, strides))


def byte_bounds(view: View) -> tuple[int, int]:
    """The first address that a view covers, and the one past its last."""
    reaches = [(extent - 1) * stride for extent, stride in zip(view.shape, view.strides)]
    start = address_of(view)
    end = start + view.dtype.itemsize + sum(max(reach, 0) for reach in reaches)
    return start + sum(min(reach, 0) for reach in reaches), end


def may_overlap(first: View, second: View) -> bool:
    (a, b), (c, d) = byte_bounds(first), byte_bounds(second)
    return a < d and c < b


def convert(source: np.ndarray, target: np.ndarray) -> None:
    """Copy on the host, as ``astype`` would. Channels that only the target has become zero."""
    channels = min(source.shape[-1], target.shape[-1])
    # NumPy would loop innermost over the few channels, which is up to five times as slow.
    singly = 1 < channels <= 4 and not all(
        is_packed(view[..., :channels], view.ndim - 2) for view in (source, target)
    )
    parts = range(channels) if singly else [slice(channels)]
    with np.errstate(over="ignore", invalid="ignore"):
        for part in parts:
            np.copyto(target[..., part], source[..., part], casting="unsafe")
    target[..., channels:] = 0
