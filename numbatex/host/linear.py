"""Textures over ordinary device arrays, which are read in place."""

import weakref
from typing import Any

from numbatex.handle import CPU, Device
from numbatex.host.array import Integers
from numbatex.host.backend import AnyContext, LinearMemory
from numbatex.host.contexts import OnDevice
from numbatex.runtime import adapters
from numbatex.runtime.views import DeviceView, as_parts, channels_last, is_packed
from numbatex.spec import checks, formats
from numbatex.spec.geometry import GEOMETRIES, LINEAR, Geometry, Shape, require_texels
from numbatex.spec.layout import Layout
from numbatex.spec.limits import Limits, require_fit, require_linear_fit

PITCHED = GEOMETRIES["2d"]
_COPY = "or let Texture(data) copy it"
#: Two textures over one array get the same object, so that they still share it after pickling.
_in_use: weakref.WeakValueDictionary[Any, LinearMemory] = weakref.WeakValueDictionary()


def _layout(
    limits: Limits, caller: str, geometry: Geometry, shape: Shape, dtype: object, channels: object
) -> Layout:
    require_texels(shape)
    if len(shape) != geometry.rank:
        raise ValueError(
            f"{caller} takes shape {geometry.pattern}, without channels, and got {shape}. If one "
            f"axis holds channels, name it; else reshape the data, {_COPY}."
        )
    layout = Layout.of(geometry, shape, dtype, channels)
    formats.refuse_three_channels(caller, layout.channels)
    if geometry is LINEAR:
        require_linear_fit(caller, layout, limits)
    else:
        require_fit(caller, shape, limits.pitched, limits)
    return layout


@checks.cached_for_plain_values
def _checked_form(form: tuple[Any, ...], channel_axis: object) -> tuple[Layout, DeviceView]:
    """The layout of an array of that form, and how its texels lie."""
    context, caller, geometry, *blank = form
    given, limits = DeviceView(0, *blank), context.limits
    view = channels_last(given, channel_axis)
    layout = _layout(limits, caller, geometry, view.shape[:-1], view.dtype, view.shape[-1])
    if not view.dtype.isnative or not is_packed(view, geometry.rank - 1):
        raise ValueError(
            f"{caller} needs each row contiguous, with its channels innermost and in native byte "
            f"order, and got {view.dtype} with strides {given.strides}. Make it so, {_COPY}."
        )
    row, pitch = layout.shape[-1] * layout.itemsize, LinearMemory(context, layout, view, None).pitch
    if geometry is PITCHED and (
        pitch % limits.pitch_alignment or not row <= pitch <= limits.pitch_bytes
    ):
        raise ValueError(
            f"the array's pitch, {pitch} bytes from row to row, must be a multiple of the pitch "
            f"alignment, {limits.pitch_alignment} bytes, from {row} to {limits.pitch_bytes}. "
            f"Allocate it with nt.pitched_array, {_COPY}."
        )
    return layout, as_parts(view)


def linear_memory(
    context: AnyContext, caller: str, geometry: Geometry, array: Any, channel_axis: object
) -> LinearMemory:
    adapters.of(array).refuse_transformed(array)
    found, limits = context.linear_view(array), context.limits
    if found is None:
        on_cpu = context.device == CPU
        fix = (
            "a NumPy array" if on_cpu else 'cuda.to_device(data), or a NumPy array and device="cpu"'
        )
        raise TypeError(
            f"{caller} reads {'host' if on_cpu else 'device'} memory in place, and got a "
            f"{type(array).__name__}. Pass {fix}, {_COPY}."
        )
    given, base = found
    blank = given.shape, given.strides, given.dtype
    layout, texels = _checked_form((context, caller, geometry, *blank), channel_axis)
    view = given.restrided(given.pointer, texels.shape, texels.strides, texels.dtype)
    memory = LinearMemory(context, layout, view, array)
    if excess := (view.pointer - base) % limits.address_alignment:
        raise ValueError(
            f"the array's address is {excess} bytes past a multiple of the texture alignment, "
            f"{limits.address_alignment} bytes. Pass the whole array and add the offset to your "
            f"indices, {_COPY}."
        )
    return _in_use.setdefault((id(array), layout, view.pointer, view.strides, context), memory)


def pitched_array(shape: Integers, dtype: Any, *, channels: int = 1, device: Device = None) -> Any:
    """A zero-filled 2D Numba device array, channels last, aligned for :meth:`Texture.from_pitched`.

    Its rows are padded. Unlike other strided Numba arrays, it can be filled by ``copy_to_device``.
    With ``device="cpu"`` it is a NumPy array.
    """
    formats.refuse_three_channels("pitched_array", channels)
    with OnDevice(device) as context:
        limits, shape = context.limits, checks.integers("shape", shape)
        layout = _layout(limits, "pitched_array", PITCHED, shape, dtype, channels)
        width = shape[1] + -shape[1] % max(limits.pitch_alignment // layout.itemsize, 1)
        if width * layout.itemsize > limits.pitch_bytes:
            raise ValueError(
                f"a row of shape {shape} takes {width * layout.itemsize} bytes, over the pitch "
                f"limit of {limits.pitch_bytes}. Make it narrower, or use a CudaArray."
            )
        return context.padded_array(layout.host_shape, layout.user_dtype, width)
