"""The host call that turns samples into B-spline coefficients, under CUDA's address modes."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from numbatex.handle import CPU, SIMULATED, Device
from numbatex.host.array import CudaArray
from numbatex.host.backend import AnyLevel, Level
from numbatex.host.contexts import Switch, require_agreement
from numbatex.resamplers.prefilter import Prefilter
from numbatex.runtime import interop, streams, views
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import View
from numbatex.sampling.boundaries import MODES
from numbatex.sampling.precision import working_precision
from numbatex.sampling.prefilter import Extension
from numbatex.spec import formats, sampler
from numbatex.spec.geometry import Shape, geometry_of
from numbatex.spec.sampler import Address, Color

if TYPE_CHECKING:
    from numbatex.host.gpu.context import GpuContext

#: How the samples must go on past each end, so that their coefficients go on as the sampler's
#: address mode continues them. A cubic at an edge texel's centre reaches one coefficient outside,
#: which clamp and mirror both take from that texel. Under border it is the colour, and samples
#: that are odd about that place, like a reflection turned upside down, give just that.
_EXTENSIONS = {
    "clamp": Extension(MODES["reflect"]),
    "mirror": Extension(MODES["reflect"]),
    "wrap": Extension(MODES["grid-wrap"]),
    "border": Extension(MODES["mirror"]._replace(has_constant=1), padding=1, is_odd=True),
}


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


def _border(color: Any, shape: Shape, axis: int | None, dtype: np.dtype) -> float | np.ndarray:
    """One number, or the colour's real numbers in a shape that broadcasts to the data's parts."""
    count = formats.channel_count(shape[axis]) if axis is not None and np.ndim(color) else 1
    if dtype.kind == "c":
        colours = np.atleast_1d(np.asarray(color, object))
        values = np.array([sampler.border_color(c, dtype, 1, "element") for c in colours])
        if len(values) != count:
            raise ValueError(f"border_color={color!r} does not fit: pass one number, or {count}.")
    else:
        values = np.array(sampler.border_color(color, dtype, count, "element"))
    extents = [count if a == axis else 1 for a in range(len(shape))]
    # No coefficient can cancel a NaN or infinite colour, so it is kept from spreading inward.
    finite = np.where(np.isfinite(values), values, 0).astype(formats.part_dtype(dtype))
    return float(finite.item()) if finite.size == 1 else finite.reshape(*extents, -1)


def _plan(
    shape: Shape, axis: int | None, layered: bool, address: Any, color: Any, dtype: np.dtype
) -> Prefilter:
    axes = [a for a in range(len(shape)) if a != axis]
    geometry = geometry_of(tuple(shape[a] for a in axes), layered, False)
    if axis is not None and not shape[axis]:
        formats.channel_count(0)
    modes = sampler.address_modes(address, geometry.axes)
    extensions = {a: _EXTENSIONS[mode] for a, mode in zip(axes[geometry.outer :], modes)}
    return Prefilter(3, formats.part_dtype(dtype), extensions, _border(color, shape, axis, dtype))


_recent_plan: Callable[..., Prefilter] = lru_cache(64)(_plan)


def _plan_for(
    shape: Shape, axis: int | None, layered: bool, address: Any, color: Any, dtype: np.dtype
) -> Prefilter:
    # A cache cannot tell 0.0 from -0.0, so a plan with either colour is made afresh.
    is_key = type(color) is int or (type(color) is float and color != 0)
    is_plain = is_key and type(address) is str and type(layered) is bool
    return (_recent_plan if is_plain else _plan)(shape, axis, layered, address, color, dtype)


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
        plan = _plan_for(shape, axis, layered, address, border_color, dtype)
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
    return out
