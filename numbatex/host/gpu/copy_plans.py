"""How a copy between a box of a CUDA array and strided memory is put to the driver."""

import math
import threading
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from cuda.bindings import driver as cu

from numbatex.runtime.views import DeviceView, View, is_packed
from numbatex.spec.geometry import Geometry, Shape
from numbatex.spec.layout import Layout

_LARGEST_PITCH = 2**31 - 1


class Run(NamedTuple):
    """A piece of the box whose slices follow one another, by x, y and z."""

    position: Shape
    extents: Shape
    nbytes: int
    #: Where it starts in the strided memory, and the bytes between its rows and its slices.
    offset: int
    pitches: tuple[int, int]
    #: A ``CUDA_MEMCPY3D`` that lacks only the array and the address.
    copy: Any


def runs(geometry: Geometry, origin: Shape, shape: Shape) -> Iterator[tuple[Shape, Shape]]:
    """Positions and extents. Only the cubes of a layered cubemap have to be taken singly."""
    if geometry.outer < 2:
        yield geometry.position(origin), geometry.extents(shape)
        return
    for cube in range(origin[0], origin[0] + shape[0]):
        yield geometry.position((cube, *origin[1:])), geometry.extents(shape[1:])


def new_copy(layout: Layout, extents: Shape, **positions: Shape) -> Any:
    """``positions`` has ``src``, ``dst`` or both: the sides that are CUDA arrays."""
    copy, array = cu.CUDA_MEMCPY3D(), cu.CUmemorytype.CU_MEMORYTYPE_ARRAY
    copy.WidthInBytes = extents[0] * layout.itemsize
    copy.Height, copy.Depth = extents[1:]
    for side, (x, y, z) in positions.items():
        _set_side(copy, side, MemoryType=array, XInBytes=x * layout.itemsize, Y=y, Z=z)
    return copy


def _set_side(copy: Any, side: str, **fields: Any) -> None:
    for name, value in fields.items():
        setattr(copy, side + name, value)


def _pitches(layout: Layout, view: DeviceView) -> tuple[int, int] | None:
    if (view.dtype, view.shape[-1]) != (layout.dtype, layout.stored_channels):
        return None
    outer = list(zip(view.shape[:-2], view.strides))[::-1]
    rows = outer.pop(0) if layout.geometry.axes > 1 else (1, 0)
    depth = outer[0] if outer else (1, 0)
    row_bytes = view.shape[-2] * layout.itemsize
    pitch = next((stride for extent, stride in (rows, depth) if extent > 1), row_bytes)
    slice_pitch = depth[1] if depth[0] > 1 else pitch * rows[0]
    regular = row_bytes <= pitch <= _LARGEST_PITCH and slice_pitch % pitch == 0
    if regular and slice_pitch >= pitch * rows[0] and is_packed(view, view.ndim - 2):
        return pitch, slice_pitch
    return None


def plan(layout: Layout, writes: bool, origin: Shape, view: View) -> list[Run]:
    """Nothing, if the driver cannot copy the view. Each thread has its own runs to fill in."""
    form = type(view) is DeviceView, view.shape, view.strides, view.dtype
    return _plan(threading.get_ident(), layout, writes, origin, form)


@lru_cache(256)
def _plan(
    thread: int, layout: Layout, writes: bool, origin: Shape, form: tuple[Any, ...]
) -> list[Run]:
    on_device, shape, strides, dtype = form
    pitches, kinds = _pitches(layout, DeviceView(0, shape, strides, dtype)), cu.CUmemorytype
    if pitches is None:
        return []
    array, other = ("dst", "src") if writes else ("src", "dst")
    memory, result = kinds.CU_MEMORYTYPE_DEVICE if on_device else kinds.CU_MEMORYTYPE_HOST, []
    for cube, (position, extents) in enumerate(runs(layout.geometry, origin, shape[:-1])):
        copy = new_copy(layout, extents, **{array: position})
        _set_side(copy, other, MemoryType=memory, Pitch=pitches[0], Height=pitches[1] // pitches[0])
        nbytes = math.prod(extents) * layout.itemsize
        result.append(Run(position, extents, nbytes, cube * strides[0], pitches, copy))
    return result
