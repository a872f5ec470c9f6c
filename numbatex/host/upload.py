"""Making a CUDA array from other data."""

from typing import Any, ClassVar

import numpy as np

from numbatex.handle import Device
from numbatex.host.array import CudaArray, Levels, array_of
from numbatex.host.backend import AnyContext
from numbatex.host.contexts import Switch
from numbatex.runtime import interop, streams
from numbatex.runtime.adapters import BY_TYPE
from numbatex.runtime.untraced import untraced
from numbatex.runtime.views import as_parts, channels_last
from numbatex.spec import checks, formats
from numbatex.spec.geometry import Shape, require_texels
from numbatex.spec.layout import Layout, array_layout


@checks.cached_for_plain_values
def _layout_for(source: tuple[Shape, np.dtype], dtype: object, *storage: object) -> Layout:
    (*shape, channels), given = source
    require_texels(tuple(shape) if channels else source[0])
    layout = array_layout(shape, given if dtype is None else dtype, channels, *storage)
    formats.require_imaginary_part_kept(given, layout.user_dtype)
    return layout


class Upload:
    """The checked arguments of :func:`to_cuda_array`, before anything is allocated.

    Make it on the target's device, as each GPU has current streams of its own.
    """

    #: The keywords that say how data is stored, with their defaults.
    DEFAULTS: ClassVar[dict[str, object]] = {
        "channel_axis": None,
        "dtype": None,
        "layered": False,
        "cubemap": False,
        "levels": 1,
        "stream": None,
    }

    def __init__(
        self,
        data: object,
        channel_axis: object,
        dtype: object,
        layered: object,
        cubemap: object,
        levels: object,
        stream: object,
    ) -> None:
        if dtype is None and interop.holds_bfloat16(data):
            formats.refuse_bfloat16()
        self.stream, self._library = streams.resolve(stream, (data,)), BY_TYPE[type(data)]
        self._library.refuse_transformed(data)
        source = self.source = channels_last(interop.as_view(data, self.stream), channel_axis)
        self.layout = _layout_for((source.shape, source.dtype), dtype, layered, cubemap, levels)
        self._origin = self._library.origin(data, channel_axis, self.layout, True)

    def run(self, context: AnyContext, srgb: bool = False) -> CudaArray:
        source = as_parts(self.source)
        array = array_of(context.filled(self.layout, source, srgb, self.stream))
        array._library = self._library
        if self._origin is not None:
            array._histories[0].note_copy(self._origin)
        return array


@untraced
def to_cuda_array(
    data: Any,
    *,
    channel_axis: int | None = None,
    dtype: Any = None,
    layered: bool = False,
    cubemap: bool = False,
    levels: Levels = 1,
    stream: object = None,
    device: Device = None,
) -> CudaArray:
    """Copy any host or device array into a new :class:`CudaArray`, and generate its mip levels.

    A channel axis is never guessed: name it with ``channel_axis``. ``dtype`` converts as
    ``astype`` does, but refuses a value that an integer type cannot hold. With no ``stream``, or
    the default one, the data is visible on every stream when the call returns. ``device`` is as
    for :class:`CudaArray`.
    """
    with Switch(device) as switch:
        upload = Upload(data, channel_axis, dtype, layered, cubemap, levels, stream)
        return upload.run(switch.context())


def refuse_storage_options(caller: str, *given: object) -> None:
    """A shared array is stored already, so these must have the defaults of :class:`Upload`."""
    for (name, default), value in zip(Upload.DEFAULTS.items(), given):
        if type(value) is not type(default) or value != default:
            raise TypeError(
                f"{name}={value!r} says how to copy data, and {caller} shares a CudaArray "
                "as it is. Leave it out, or pass it to to_cuda_array."
            )
