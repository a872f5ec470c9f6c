"""The host call that turns samples into B-spline coefficients, under CUDA's address modes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from numbatex.handle import CPU, SIMULATED, Device
from numbatex.host import contexts
from numbatex.host.array import CudaArray
from numbatex.host.backend import AnyLevel, Level
from numbatex.host.contexts import Switch, require_agreement
from numbatex.interp.frameworks import Arrays, compilable, leaves, watcher_of
from numbatex.runtime import adapters, interop, streams, views
from numbatex.runtime.adapters import CUPY, JAX, TORCH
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


def _require_suitable(
    out: object, own: Shape, dtype: np.dtype, shape: Shape, is_complex: bool
) -> None:
    if own != shape:
        channels = ", counting the channels last" if isinstance(out, CudaArray) else ""
        raise ValueError(f"out has shape {own}{channels}: it must be the data's, {shape}.")
    if dtype.kind != ("c" if is_complex else "f"):
        wanted = "complex64" if is_complex else "float32"
        raise TypeError(
            f"out is {dtype}, which does not suit the coefficients of "
            f"{'complex' if is_complex else 'real'} data: pass a {wanted} array."
        )


def _target(
    out: object, shape: Shape, axis: int | None, is_complex: bool, stream: Stream
) -> View | AnyLevel:
    target: View | AnyLevel
    if isinstance(out, CudaArray):
        target = out._resource
        shape = (*shape, 1) if axis is None else (*shape[:axis], *shape[axis + 1 :], shape[axis])
    else:
        target = interop.as_view(out, stream, writable=True)
    _require_suitable(out, target.shape, target.dtype, shape, is_complex)
    return target


def _new_target(
    data: object, context: Any, shape: Shape, dtype: np.dtype, stream: Stream
) -> tuple[View, Callable[[], Any]]:
    """Its memory, and a function that gives the user's array once that has been filled."""
    library = adapters.of(data)
    is_kept = library in (TORCH, JAX, CUPY)
    if is_kept and (context.device == CPU or not library.is_on_gpu(data)):
        on_host = np.empty(shape, dtype)
        return on_host, lambda: library.from_host(on_host)
    if library.has_streams:
        array, _ = library.allocator(shape, dtype, context.device)()
        return interop.as_view(array, stream), lambda: array
    array, view = context.empty(shape, dtype, stream)
    return view, lambda: library.from_numba(array, stream.handle) if is_kept else array


def _tracked(
    arrays: Arrays, data: Any, out: Any, channel_axis: int | None, options: tuple[bool, Any, Any]
) -> Any:
    """The call as a framework has to see it. The options are those that ``plan_for`` takes next."""
    from numbatex.derivatives.operands import seen_dtype
    from numbatex.interp.plans import plan_for

    data, work = arrays.adopted(data), working_precision()
    shape, is_complex = tuple(data.shape), seen_dtype(data).kind == "c"
    if out is not None:
        arrays.require_fillable("out", out)
        _require_suitable(out, tuple(out.shape), seen_dtype(out), shape, is_complex)
        work = working_precision(seen_dtype(out))
    axis = None if channel_axis is None else views.normalized_axis(data, channel_axis)
    dtype = np.result_type(work, np.complex64) if is_complex else work
    # The plan depends only on the count of channels, so a compiler's other extents stay symbols.
    known = tuple(int(n) if a == axis or type(n) is int else 2 for a, n in enumerate(shape))
    plan, data = plan_for(known, axis, *options, dtype), arrays.converted(data, dtype.name)
    if is_complex:
        parts = arrays.concatenated([data.real[..., None], data.imag[..., None]], -1)
        found = arrays.filtered(parts, plan)
        return arrays.returned(arrays.complex(found[..., 0], found[..., 1]), out)
    return arrays.returned(arrays.filtered(data[..., None], plan).squeeze(-1), out)


def _with_parts(side: View | AnyLevel) -> View | AnyLevel:
    return side if isinstance(side, Level) else views.as_parts(views.channels_last(side, None))


@compilable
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
        of ``data``. For an array of PyTorch, JAX or CuPy it is of the same kind, on the same
        device. Otherwise it is a Numba device array, or on the CPU a NumPy array.
    """
    from numbatex.interp.plans import plan_for  # Most programs never need what this imports.

    refuse_tracked("prefilter's border_color", tuple(leaves([border_color])))
    if isinstance(data, CudaArray):
        refuse_tracked("prefilter", (data, out if not isinstance(out, CudaArray) else None))
    elif framework := watcher_of((data, None if isinstance(out, CudaArray) else out)):
        arrays = framework(leaves((data, out)), device, stream)
        return _tracked(arrays, data, out, channel_axis, (layered, address, border_color))
    for array in (data, out):
        if isinstance(array, CudaArray):
            require_agreement(device, array.device, "a CudaArray")
            device = array.device
    if device is None and adapters.of(data) in (TORCH, JAX) and not contexts.has_gpu():
        device = cast(Device, contexts.from_environment() or CPU)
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
        finished = None
        if target is None:
            target, finished = _new_target(data, context, shape, dtype, queue)
        source, target = _with_parts(source), _with_parts(target)
        shape = *shape, 2 if is_complex else 1
        # Each device's modules are imported when it is first used.
        if SIMULATED or context.device == CPU:
            from numbatex.interp import on_cpu

            on_cpu.run(source, target, shape, plan, queue)
        else:
            from numbatex.interp import on_gpu

            on_gpu.run(cast("GpuContext", context).gpu, source, target, shape, plan, queue)
        if finished:
            return finished()
    if isinstance(out, CudaArray):
        out._histories[0].note_copy(None)
    return out
