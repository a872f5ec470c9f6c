"""CUDA arrays: memory in the layout that the texture units read fastest."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NoReturn, SupportsIndex, SupportsInt, TypeVar

import numpy as np

from numbatex.handle import CPU, Closable, Device
from numbatex.host.backend import AnyLevel, Level
from numbatex.host.contexts import OnDevice, gpu_context
from numbatex.host.history import refuse_to_drop_gradient
from numbatex.runtime import adapters, interop, streams
from numbatex.runtime.adapters import BY_TYPE
from numbatex.runtime.streams import Stream
from numbatex.runtime.untraced import untraced
from numbatex.runtime.views import DeviceView, View, as_parts, channels_last, normalized_axis
from numbatex.spec import checks, formats
from numbatex.spec.geometry import Shape, require_texels
from numbatex.spec.layout import Layout, array_layout

Levels = int | Literal["all"]
#: A shape or an origin: one integer, or one for each axis.
Integers = SupportsIndex | Sequence[SupportsIndex]
Out = TypeVar("Out")


class TexelAttributes:
    """The attributes that describe texels. They stay readable after ``close()``."""

    _layout: Layout

    @property
    def shape(self) -> Shape:
        """Extents in NumPy order, without the channels."""
        return self._layout.shape

    @property
    def ndim(self) -> int:
        """The length of ``shape``."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of texels on level 0."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        """The type of one channel."""
        return self._layout.user_dtype

    @property
    def channels(self) -> int:
        """1 to 4. Three are stored as four."""
        return self._layout.user_channels

    @property
    def itemsize(self) -> int:
        """The bytes of one stored texel."""
        return self._layout.itemsize


class CudaArray(TexelAttributes, Closable[AnyLevel]):
    """A zero-filled array of texels.

    ``shape`` is ``(w,)``, ``(h, w)`` or ``(d, h, w)``; with ``layered=True``, ``(n, w)`` or
    ``(n, h, w)``; with ``cubemap=True``, ``(6, w, w)``; with both, ``(n, 6, w, w)``. ``levels`` is
    a count of mip levels, or ``"all"``. The zeros are visible on every stream.

    ``device`` is ``"cuda"``, ``"cpu"`` or a GPU's ordinal. By default it is the environment
    variable ``NUMBATEX_DEVICE`` if that is set, and else the current GPU, or with none the CPU.
    """

    #: The form of the last device array that was copied in or out, and what its checks gave.
    _last_copy: tuple[object, Any] = None, None

    @untraced
    def __init__(
        self,
        shape: Integers,
        dtype: Any,
        *,
        channels: int = 1,
        layered: bool = False,
        cubemap: bool = False,
        levels: Levels = 1,
        device: Device = None,
    ) -> None:
        layout = array_layout(shape, dtype, channels, layered, cubemap, levels)
        with OnDevice(device) as context:
            self._show(Level(context.zeros(layout)))

    @classmethod
    def from_handle(cls, handle: SupportsInt, *, owner: object = None) -> "CudaArray":
        """Wrap another library's array on the current GPU, with no copy.

        :param handle: A ``CUarray`` or a ``cudaArray_t``, or its address as an integer. Its shape
            and its format are read from the driver.
        :param owner: An object to keep alive for as long as numbatex or a kernel uses the array.
            numbatex never frees the array itself.
        """
        return array_of(Level(gpu_context().wrapped(_array_address(handle), owner)))

    def _show(self, level: AnyLevel) -> "CudaArray":
        self._hold(level)
        self._layout, histories = level.layout, level.storage.histories
        # A lower level may have been generated from level 0.
        self._histories = (histories[level.first], histories[0]) if level.first else histories
        return self

    @property
    def levels(self) -> int:
        """The number of mip levels."""
        return self._layout.levels

    @property
    def nbytes(self) -> int:
        """The bytes of all stored texels, on every level."""
        return self._layout.nbytes

    @property
    def handle(self) -> int:
        """The driver's ``CUarray``, or its ``CUmipmappedArray`` if there are several levels."""
        level = self._resource
        return int(level.storage.driver_handle(level.index))

    def level(self, index: int) -> "CudaArray":
        """A view of one mip level, which can be copied to and can back a texture or a surface."""
        level, index = self._resource, checks.integer("level", index)
        if not 0 <= index < self.levels:
            raise LevelError(
                f"level {index} is not one of this array's {self.levels}: pass 0 to "
                f"{self.levels - 1}, or make the array with more levels=."
            )
        view = array_of(Level(level.storage, level.first + index))
        view._library = self._library
        return view

    @untraced
    def generate_mipmaps(self, *, srgb: bool = False, stream: object = None) -> None:
        """Refill levels 1 and up from level 0, with a box filter.

        With ``srgb=True``, colours are averaged in linear light.
        """
        level, queue = self._resource, streams.resolve(stream)
        if checks.flag("srgb", srgb) and self.dtype != np.uint8:
            raise ValueError(
                f"srgb=True does not apply to {self.dtype}: sRGB codes are uint8. Leave it out."
            )
        if self.levels > 1:
            for history in level.storage.histories[1:]:
                history.note_write()
            level.context.generate_mipmaps(level.storage, srgb, queue)

    @untraced
    def copy_from(
        self,
        data: Any,
        *,
        channel_axis: int | None = -1,
        origin: Integers | None = None,
        stream: object = None,
    ) -> None:
        """Fill level 0, or the box of it that starts at ``origin``, from any array.

        The copy converts between float types, and where NumPy's safe casting allows. Pageable host
        memory may be overwritten as soon as the call returns.
        """
        self._copy(True, data, channel_axis, origin, stream)

    @untraced
    def copy_to(
        self,
        out: Out,
        *,
        channel_axis: int | None = -1,
        origin: Integers | None = None,
        stream: object = None,
    ) -> Out:
        """Fill ``out`` from level 0, or from the box that starts at ``origin``, and return it.

        A copy to host memory is complete when the call returns.
        """
        if adapters.of(out) is adapters.TORCH:
            refuse_to_drop_gradient("the tensor that copy_to fills", self._origins())
        self._copy(False, out, channel_axis, origin, stream)
        return out

    @untraced
    def copy_to_host(self, *, stream: object = None) -> np.ndarray:
        """Level 0 as a NumPy array, with its channels last, and no such axis for one channel."""
        _ = self._resource
        return self.copy_to(np.empty(self._layout.host_shape, self.dtype), stream=stream)

    def _copy(
        self, writes: bool, given: object, channel_axis: object, origin: object, stream: object
    ) -> None:
        level, queue = self._resource, streams.resolve(stream, (given,))
        BY_TYPE[type(given)].refuse_transformed(given)
        other, start = self._other_side(given, channel_axis, origin, queue, not writes)
        if writes:
            self._note_copy(given, channel_axis, origin is None or other.shape[:-1] == self.shape)
        elif isinstance(given, CudaArray):
            given._note_copy(self, None, given.shape == self.shape)
        if isinstance(other, Level) and other.context is not level.context:
            _copy_across(level, writes, start, other, queue)
        else:
            level.context.transfer(level, writes, start, other, queue)

    def _note_copy(self, source: Any, channel_axis: object, is_whole: bool) -> None:
        if not isinstance(source, CudaArray):
            origin = BY_TYPE[type(source)].origin(source, channel_axis, self._layout, is_whole)
        elif (origin := source._histories[0].origin) is not None:
            is_whole = is_whole and source._histories[0].is_as_copied
            origin = adapters.of(origin).origin(origin, None, self._layout, is_whole)
        if is_whole:
            self._histories[0].note_copy(origin)
        else:
            self._histories[0].note_write()

    def _other_side(
        self, other: object, channel_axis: object, origin: object, stream: Stream, writable: bool
    ) -> tuple[View | AnyLevel, Shape]:
        """What a copy reads or writes, with its channels last, and the box's origin."""
        if isinstance(other, CudaArray):
            if channel_axis not in (None, -1, len(other.shape)):
                raise ValueError(
                    f"channel_axis={channel_axis!r} does not apply to a CudaArray: leave it out."
                )
            return other._resource, self._checked_origin(other._resource, origin, writable)
        view = interop.as_view(other, stream, writable=writable)
        if type(view) is not DeviceView or origin is not None or type(channel_axis) is not int:
            return self._checked_view(view, channel_axis, origin, writable)
        # A loop copies the same form of array again and again, and the checks take the longest.
        form = view.shape, view.strides, view.dtype, channel_axis, writable
        last_form, last = self._last_copy
        if form != last_form:
            blank = DeviceView(0, view.shape, view.strides, view.dtype)
            last = self._checked_view(blank, channel_axis, None, writable)
            self._last_copy = form, last
        texels, start = last
        view.shape, view.strides, view.dtype = texels.shape, texels.strides, texels.dtype
        return view, start

    def _checked_view(
        self, view: View, channel_axis: object, origin: object, writable: bool
    ) -> tuple[View, Shape]:
        if view.ndim <= len(self.shape) and self.channels == 1:
            if channel_axis is not None:  # It must be an axis that the channel could have had.
                normalized_axis(channels_last(view, None), channel_axis)
            channel_axis = None
        view = channels_last(view, channel_axis if view.ndim else None)
        start = self._checked_origin(view, origin, writable)
        if writable and view.dtype.kind == "c" and self.dtype.kind != "c":
            raise TypeError(f"out is {view.dtype}, and these texels are real: pass out.real.")
        return as_parts(view), start

    def _checked_origin(self, other: View | AnyLevel, origin: object, writable: bool) -> Shape:
        source, target = (self, other) if writable else (other, self)
        formats.require_lossless(source.dtype, target.dtype)
        shape, channels, rank = tuple(other.shape[:-1]), other.shape[-1], len(self.shape)
        if (
            len(shape) != rank
            or channels != self.channels
            or (origin is None and shape != self.shape)
        ):
            raise ValueError(
                f"the other side has shape {shape} and {channels} channels, and this array has "
                f"shape {self.shape} and {self.channels}. They must agree: check channel_axis=, "
                f"or pass origin= to copy a box, which has all {rank} axes too."
            )
        require_texels(shape)
        start = (0,) * rank if origin is None else checks.integers("origin", origin)
        if len(start) != rank or not all(
            0 <= a <= n - m for a, n, m in zip(start, self.shape, shape)
        ):
            raise ValueError(
                f"a box of shape {shape} at origin={start} does not lie within shape {self.shape}: "
                f"pass {rank} indices in NumPy order, none negative, that leave room for the box."
            )
        return start

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError("a CudaArray is in device memory: read it with copy_to_host().")

    def __repr__(self) -> str:
        return f"<{'closed ' if self.closed else ''}CudaArray({self._layout})>"


def _array_address(handle: Any) -> int:
    if isinstance(handle, float | bool | Closable) or not isinstance(handle, SupportsInt):
        raise TypeError(
            f"handle={handle!r} is not a CUarray: pass its address, such as .ptr of CuPy's "
            "CUDAarray or .handle of cuda.core's array, and pass the object itself as owner=."
        )
    if not streams.is_pointer(address := int(handle)):
        raise ValueError(
            f"handle={address} is not the address of a CUarray: pass that of a live one."
        )
    return address


def _copy_across(
    level: AnyLevel, writes: bool, origin: Shape, other: AnyLevel, stream: Stream
) -> None:
    """Through host memory. One of the two is on the CPU, where no stream applies."""
    box, whole = (level, origin), (other, (0,) * len(origin))
    (source, start), (target, end) = (whole, box) if writes else (box, whole)
    queues = [streams.DEFAULT if s.context.device == CPU else stream for s in (source, target)]
    texels = np.empty((*other.layout.shape, source.layout.channels), source.layout.dtype)
    source.context.transfer(source, False, start, texels, queues[0])
    target.context.transfer(target, True, end, texels, queues[1])


class LevelError(ValueError, IndexError):
    """A mip level that is not there: a wrong argument, and an index out of range."""


def array_of(level: AnyLevel) -> CudaArray:
    return CudaArray.__new__(CudaArray)._show(level)
