"""The host call that turns samples into B-spline coefficients, under CUDA's address modes."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from numbatex.handle import CPU, SIMULATED, Device
from numbatex.host.array import CudaArray
from numbatex.host.backend import AnyLevel, Level
from numbatex.host.contexts import Switch, require_agreement
from numbatex.runtime import interop, streams, views
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import View
from numbatex.sampling.precision import working_precision
from numbatex.shaders.frameworks import refuse_tracked
from numbatex.spec.geometry import Shape
from numbatex.spec.sampler import Address, Color

if TYPE_CHECKING:
    from numbatex.host.gpu.context import GpuContext


def _described(
    data: object, channel_axis: int | None, layered: bool, stream: Stream
) -> tuple[View | AnyLevel, Shape, int | None, bool]:
    """The data's memory, its shape, its channel axis, and whether its first axis counts layers."""
    if not isinstance(data, CudaArray):
        view = interop.as_view(data, stream)
        axis = None if channel_axis is None else views.normalized_axis(view, channel_axis)
        return view, view.shape, axis, layered
    layout = data._layout
    if layout.geometry.cubemap:
        raise ValueError("a cubemap has no spline: pass a 1D, 2D, 3D or layered array.")
    axis = len(layout.shape) if data.channels > 1 else None
    if channel_axis not in (None, -1, axis) or (layered and not layout.geometry.layered):
        raise ValueError(
            f"channel_axis={channel_axis} and layered={layered} do not describe {data}: "
            "leave them out for a CudaArray."
        )
    return data._resource, layout.host_shape, axis, layout.geometry.layered


def _target(
    out: object, shape: Shape, axis: int | None, is_complex: bool, stream: Stream
) -> View | AnyLevel:
    target: View | AnyLevel
    if isinstance(out, CudaArray):
        target = out._resource
        shape = (*shape, 1) if axis is None else (*shape[:axis], *shape[axis + 1 :], shape[axis])
    else:
        target = interop.as_view(out, stream, writable=True)
    if target.shape != shape:
        channels = ", counting the channels last" if isinstance(out, CudaArray) else ""
        raise ValueError(f"out has shape {target.shape}{channels}: it must be the data's, {shape}.")
    if target.dtype.kind != ("c" if is_complex else "f"):
        wanted = "complex64" if is_complex else "float32"
        raise TypeError(
            f"out is {target.dtype}, which does not suit the coefficients of "
            f"{'complex' if is_complex else 'real'} data: pass a {wanted} array."
        )
    return target


def _with_parts(side: View | AnyLevel) -> View | AnyLevel:
    return side if isinstance(side, Level) else views.as_parts(views.channels_last(side, None))


def prefilter(
    data: Any,
    *,
    address: Address = "clamp",
    border_color: Color = 0,
    channel_axis: int | None = None,
    layered: bool = False,
    stream: object = None,
    out: Any = None,
    device: Device = None,
) -> Any:
    """The coefficients with which :func:`cubic` passes through ``data``. This is a host call.

    :param data: Any real or complex array with 1 to 3 spatial axes. A :class:`CudaArray` brings its
        own layers and channels, and counts as having its channels last.
    :param address: The modes with which the coefficients will be sampled.
    :param border_color: The colour with which they will be sampled, under ``"border"``.
    :param channel_axis: An axis of channels, which is not filtered.
    :param layered: Whether the first other axis counts layers, and is not filtered either.
    :param out: A float or complex array or :class:`CudaArray` of the data's shape, which may be the
        data itself. The arithmetic is in double precision only if this is.
    :param device: Where to compute, as for :class:`CudaArray`. One of those decides it by itself.
    :returns: ``out``, or else a new array of float32 or complex64 with the shape and the axis order
        of ``data``. That is a Numba device array, or on the CPU a NumPy array.
    """
    from numbatex.interp.plans import plan_for  # Most programs never need what this imports.

    refuse_tracked("prefilter", (data, out if not isinstance(out, CudaArray) else None))
    for array in (data, out):
        if isinstance(array, CudaArray):
            require_agreement(device, array.device, "a CudaArray")
            device = array.device
    with Switch(device) as switch:
        queue = streams.resolve(stream, [out, data])
        source, shape, axis, layered = _described(data, channel_axis, layered, queue)
        is_complex = source.dtype.kind == "c"
        target = None if out is None else _target(out, shape, axis, is_complex, queue)
        if isinstance(target, Level) and not isinstance(source, Level) and axis is not None:
            source, axis = views.channels_last(source, axis), len(shape) - 1
            shape = source.shape
        work = working_precision() if target is None else working_precision(target.dtype)
        dtype = np.result_type(work, np.complex64) if is_complex else work
        plan = plan_for(shape, axis, layered, address, border_color, dtype)
        context = switch.context()
        if target is None:
            out, target = context.empty(shape, dtype, queue)
        source, target = _with_parts(source), _with_parts(target)
        shape = *shape, 2 if is_complex else 1
        # Each device's modules are imported when it is first used.
        if SIMULATED or context.device == CPU:
            from numbatex.interp import on_cpu

            on_cpu.run(source, target, shape, plan, queue)
        else:
            from numbatex.interp import on_gpu

            on_gpu.run(cast("GpuContext", context).gpu, source, target, shape, plan, queue)
    if isinstance(out, CudaArray):
        out._histories[0].note_copy(None)
    return out
