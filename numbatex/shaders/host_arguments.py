"""A shader's arguments where they are in host memory: on the CPU, and under the simulator."""

from typing import Any

import numpy as np

from numbatex.handle import CPU, Closable, Handle, not_an_argument
from numbatex.host.texture import Surface
from numbatex.lifting.symbols import like
from numbatex.runtime import adapters, interop, views
from numbatex.runtime.views import DeviceView
from numbatex.shaders import outputs, placement
from numbatex.shaders.new_arrays import with_leaves
from numbatex.shaders.outputs import Options
from numbatex.spec.formats import BFLOAT16


def on_cpu(given: Any, writable: bool = False) -> Any:
    """An argument of a call on the CPU, with each array in it as NumPy's view of its memory."""
    if type(given) is np.ndarray and given.dtype.kind != "V":
        return given
    if isinstance(given, tuple):
        return like(given, map(on_cpu, given))
    if isinstance(given, Closable) and not isinstance(given, Handle):
        raise TypeError(not_an_argument(given))
    place = placement.of_argument(given)
    if place not in (None, CPU):
        raise TypeError(
            f"a {type(given).__name__} on a GPU was passed beside a handle or an ndarray in host "
            "memory, and nothing is copied behind your back. To run on the GPU, pass "
            'cuda.to_device(array) or device="cuda". Or make each handle with device="cpu".'
        )
    if place is None or isinstance(given, Handle):
        return given
    adapter = adapters.of(given)
    if interop.holds_bfloat16(given):
        view = adapter.host_bits(given, writable).view(BFLOAT16)
    else:
        view = adapter.host_view(given, writable)
    if writable:
        adapter.mark_written(given)
    return view


def on_cpu_for_writing(given: tuple[object, ...], places: tuple[int, ...]) -> Any:
    """The same, where the arguments at those places are written once tuples are flattened."""
    leaves = enumerate(outputs.flattened(given))
    return with_leaves(given, (on_cpu(leaf, place in places) for place, leaf in leaves))


def channels_last(out: Any, options: Options) -> Any:
    has_axis = options.channel_axis is not None and not isinstance(out, Surface)
    return views.channels_last(out, options.channel_axis) if has_axis else out


def layout(array: np.ndarray) -> DeviceView:
    return DeviceView(
        0, array.shape, array.strides, array.dtype, readonly=not array.flags.writeable
    )


def as_target(out: object) -> Surface | DeviceView | None:
    if isinstance(out, Surface | None):
        return out
    if not isinstance(out, np.ndarray):
        raise outputs.not_an_output(out)
    if not out.flags.aligned or not out.dtype.isnative:
        raise ValueError(f"out is not aligned, or not in native byte order, for {out.dtype}.")
    return layout(out)
