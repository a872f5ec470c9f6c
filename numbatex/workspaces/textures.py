"""The textures through which a call may read its input, since a gather reads four taps at once.

On a GPU that gathers only from flagged 2D arrays, the others would gain nothing over loads.
"""

import weakref
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver as cu

from numbatex.errors import OutOfMemoryError
from numbatex.host.array import array_of
from numbatex.host.backend import Level, LinearMemory
from numbatex.host.gpu.context import GpuContext
from numbatex.host.gpu.resources import Storage
from numbatex.host.gpu.transfers import Transfer
from numbatex.host.texture import Sampling, Texture, sampling_of
from numbatex.runtime import driver, views
from numbatex.runtime.driver import RelaxedCapture, call
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView
from numbatex.spec import limits
from numbatex.spec.geometry import GEOMETRIES, Shape
from numbatex.spec.layout import Layout

#: The formats that are interpolated in single precision, and that a texture can hold.
DTYPES = frozenset(map(np.dtype, ("u1", "i1", "u2", "i2", "f2", "f4")))
#: A graph keeps only a texture's number, and nothing tells when it has been replayed for the last
#: time. So this many are kept for good, and later graphs use loads. They hold no memory.
_MOST_IN_GRAPHS = 1024
_in_graphs: dict[object, Texture] = {}


def suits_in_place(context: GpuContext, picture: DeviceView) -> bool:
    if picture.ndim != 2 or picture.dtype not in DTYPES:
        return False
    (pitch, step), allowed = picture.strides, context.limits
    is_pitched = (
        step == picture.dtype.itemsize and picture.shape[1] * step <= pitch <= allowed.pitch_bytes
    )
    is_aligned = not (
        picture.pointer % allowed.address_alignment or pitch % allowed.pitch_alignment
    )
    fits = limits.fits(picture.shape, allowed.pitched)
    return is_pitched and is_aligned and fits and context.gathers_anywhere


def pitched_memory(
    context: GpuContext, shape: Shape, pitch: int, dtype: np.dtype, pointer: int
) -> tuple[LinearMemory, Sampling]:
    """It keeps no memory, as it is used only while a caller's array is at that address."""
    strides = pitch, dtype.itemsize, dtype.itemsize
    view = DeviceView(pointer, (*shape, 1), strides, dtype, allocation=(pointer, 0))
    layout = Layout.of(GEOMETRIES["2d"], shape, dtype, 1)
    return LinearMemory(context, layout, view, None), sampling_of(layout, {})


@lru_cache(16)
def _over(*form_and_pointer: Any) -> Texture:
    return Texture._with_sampler(*pitched_memory(*form_and_pointer), None)


def numbered_over(*form_and_pointer: Any) -> tuple[Texture, int]:
    """Takes what :func:`pitched_memory` does."""
    texture = _over(*form_and_pointer)
    return texture, texture.handle


def in_place(context: GpuContext, picture: DeviceView, for_graph: bool) -> Texture | None:
    key = context, picture.shape, picture.strides[0], picture.dtype, picture.pointer
    if not for_graph:
        return _over(*key)
    if key not in _in_graphs and len(_in_graphs) < _MOST_IN_GRAPHS:
        _in_graphs.setdefault(key, _over(*key))
    return _in_graphs.get(key)


def suits_an_array(context: GpuContext, data: DeviceView) -> bool:
    if data.ndim not in (2, 3) or data.dtype not in DTYPES or 0 in data.shape:
        return False
    # An array pads each slice, which would multiply the size of narrow ones.
    most = context.limits.texture["2d_layered"][-data.ndim :]
    fits = limits.fits(data.shape, most) and min(data.shape[-2:]) >= 32
    return fits and (data.ndim == 2 or context.gathers_anywhere)


def suits_slices(context: GpuContext, volume: DeviceView) -> bool:
    return volume.ndim == 3 and suits_an_array(context, volume)


def new_texture(context: GpuContext, data: DeviceView) -> Texture:
    geometry = GEOMETRIES["2d" if data.ndim == 2 else "2d_layered"]
    with RelaxedCapture():
        storage = Storage(context, context.gpu, Layout.of(geometry, data.shape, data.dtype, 1))
        return Texture(array_of(Level(storage)), sliced=data.ndim == 3)


def fill(texture: Texture, data: DeviceView, stream: Stream) -> None:
    with RelaxedCapture():
        transfer = Transfer(texture.array._resource, True, stream)
        transfer.run((0,) * data.ndim, views.channels_last(data, None))


class Loan(NamedTuple):
    """A sliced texture that the next call of that size can fill again, as making one is slow."""

    context: GpuContext
    texture: Texture
    #: It follows the last use.
    event: Any

    def give_back(self, stream: int) -> None:
        call(cu.cuEventRecord, self.event, stream)
        self.context.gpu.reaper.keep_spare(self, self.texture._layout.nbytes)


def sliced_copy(context: GpuContext, volume: DeviceView, stream: int) -> Loan | None:
    """None if there is no room for it."""
    spare, form = context.gpu.reaper.take_spare(), (volume.shape, volume.dtype)
    if isinstance(spare, Loan) and (spare.texture.shape, spare.texture.dtype) == form:
        call(cu.cuStreamWaitEvent, stream, spare.event, 0)
    else:
        del spare
        try:
            spare = Loan(context, new_texture(context, volume), driver.new_event())
        except OutOfMemoryError:
            return None
        weakref.finalize(spare.texture, cu.cuEventDestroy, spare.event).atexit = False
    fill(spare.texture, volume, Stream(stream))
    return spare
