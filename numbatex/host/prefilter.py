"""Samples into B-spline coefficients."""

from typing import Any

from numbatex.host.array import CudaArray
from numbatex.host.backend import AnyLevel
from numbatex.host.contexts import current_context
from numbatex.ir.program import F32
from numbatex.runtime import interop, streams
from numbatex.runtime.views import View, normalized_axis
from numbatex.spec import formats, sampler
from numbatex.spec.geometry import geometry_of
from numbatex.spec.spline import Prefilter


def prefilter(
    data: Any,
    *,
    address: str | tuple[str, ...] = "clamp",
    border_color: Any = 0,
    channel_axis: int | None = None,
    layered: bool = False,
    stream: object = None,
) -> Any:
    """The coefficients with which :func:`cubic` passes through ``data``. This is a host call.

    Returns a float32 Numba device array, with the shape and the axis order of ``data``. Make its
    texture with the same ``address`` and ``border_color``. A :class:`CudaArray` brings its own
    layers and channels, and its result has the channels last.
    """
    queue = streams.resolve(stream, [data])
    source: View | AnyLevel
    if isinstance(data, CudaArray):
        source, layout = data._resource, data._layout
        if layout.geometry.cubemap:
            raise ValueError("a cubemap has no spline: pass a 1D, 2D, 3D or layered array.")
        shape, axis = layout.host_shape, len(layout.shape) if layout.channels > 1 else None
        if channel_axis not in (None, -1, axis) or (layered and not layout.geometry.layered):
            raise ValueError(
                f"channel_axis={channel_axis} and layered={layered} do not describe {data}: "
                "leave them out for a CudaArray."
            )
        layered = layout.geometry.layered
    else:
        source = interop.as_view(data, queue)
        shape = source.shape
        axis = None if channel_axis is None else normalized_axis(source, channel_axis)
    axes = [a for a in range(len(shape)) if a != axis]
    geometry = geometry_of(tuple(shape[a] for a in axes), layered, False)
    channels = 1 if axis is None else formats.channel_count(shape[axis])
    modes = dict(zip(axes[geometry.outer :], sampler.address_modes(address, geometry.axes)))
    plan = Prefilter(modes, sampler.border_color(border_color, F32, channels, "element"), axis)
    result = current_context().prefilter(source, shape, plan, queue)
    if result.stream:  # It wraps only the address, and the caller may drop the stream itself.
        result.stream.numbatex_owner = stream
    return result
