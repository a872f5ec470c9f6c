"""A shader's arguments where they are in host memory: on the CPU, and under the simulator."""

from typing import Any

import numpy as np

from numbatex.handle import CPU, Closable, Handle, not_an_argument
from numbatex.host.texture import Surface
from numbatex.runtime import adapters, interop, views
from numbatex.runtime.views import DeviceView
from numbatex.shaders import outputs, placement
from numbatex.shaders.outputs import Options
from numbatex.spec.geometry import Shape


def on_cpu(given: Any, writable: bool = False) -> Any:
    """An argument of a call on the CPU, with each array in it as NumPy's view of its memory."""
    if isinstance(given, tuple):
        items = list(map(on_cpu, given))
        return type(given)(*items) if hasattr(given, "_fields") else tuple(items)
    if isinstance(given, Closable) and not isinstance(given, Handle):
        raise TypeError(not_an_argument(given))
    place = placement.of_argument(given)
    if place not in (None, CPU):
        raise TypeError(
            f"a {type(given).__name__} on a GPU was passed beside a handle or an ndarray in host "
            "memory, and nothing is copied behind your back. Pass cuda.to_device(array) to run on "
            'the GPU, or make each handle with device="cpu".'
        )
    if place is None or isinstance(given, Handle) or type(given) is np.ndarray:
        return given
    if interop.holds_bfloat16(given):
        raise TypeError("a shader cannot take bfloat16, which NumPy lacks: convert it to float32.")
    adapter = adapters.of(given)
    # A shader may write to any argument, so a copy will not do where the library offers a view.
    view = adapter.host_view(given, writable or adapter.has_streams)
    if writable:
        adapter.mark_written(given)
    return view


def checked_out(
    given: tuple[object, ...], out: object, options: Options
) -> tuple[Shape, Any, Surface | DeviceView]:
    """The shape, what to store into with any channels last, and what ``require_fit`` takes."""
    if isinstance(out, Surface):
        outputs.require_coherent(out._resource, given)
        return outputs.checked_out(out, options)[0], out, out
    if not isinstance(out, np.ndarray):
        raise outputs.not_an_output(out)
    blank = DeviceView(0, out.shape, out.strides, out.dtype, readonly=not out.flags.writeable)
    shape, view = outputs.checked_out(blank, options)
    assert view is not None
    if not out.flags.aligned or not out.dtype.isnative:
        raise ValueError(f"out is not aligned, or not in native byte order, for {out.dtype}.")
    outputs.require_coherent(views.byte_bounds(out), given)
    has_channels = options.channel_axis is not None
    return shape, views.channels_last(out, options.channel_axis) if has_channels else out, view
