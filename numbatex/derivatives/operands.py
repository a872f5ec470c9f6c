"""What can be differentiated, and the arrays that hold its derivatives."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numbatex.derivatives.members import Batched, launched
from numbatex.derivatives.request import LONGEST_KNOWN_SIDE, Oddity, slope_dtype
from numbatex.handle import Handle
from numbatex.host.texture import Texture
from numbatex.runtime import adapters, interop
from numbatex.runtime.adapters import OTHER
from numbatex.shaders.new_arrays import Output
from numbatex.shaders.outputs import Options
from numbatex.shaders.shader import shader
from numbatex.spec.geometry import Shape

NUMBER = int | float | complex | np.number


def is_array(given: object) -> bool:
    return hasattr(given, "shape") and not isinstance(given, np.generic | Handle)


def dtype_of(given: Any) -> np.dtype:
    given = given.array if isinstance(given, Batched) else given
    if isinstance(given, NUMBER):
        return np.asarray(given).dtype
    if isinstance(given, Handle | Output):
        return np.dtype(given.dtype)  # type: ignore[union-attr]
    if interop.holds_bfloat16(given):
        return np.dtype(np.float16)
    return adapters.of(given).numpy_dtype(given.dtype)


def seen_dtype(given: Any) -> np.dtype:
    """That of an array's elements, as a shader reads them."""
    return np.dtype(np.float32) if interop.holds_bfloat16(given) else dtype_of(given)


def shape_of(given: Any) -> Shape:
    """That of an argument's derivatives."""
    return (
        given._layout.host_shape
        if isinstance(given, Texture)
        else tuple(getattr(given, "shape", ()))
    )


def require_differentiable(given: Any, name: Callable[[], str]) -> None:
    if isinstance(given, float | complex | np.inexact):
        return
    if isinstance(given, Texture) and not given._description.geometry.cubemap:
        return
    if is_array(given) and not isinstance(given, Output) and dtype_of(given).kind in "biufc":
        return
    fix = f"Pass {float(given)}" if isinstance(given, NUMBER) else "Leave it out of wrt"  # type: ignore[arg-type]
    raise TypeError(
        f"wrt names {name()}, which is {given!r:.80}. Only a float, an array of numbers, a texture "
        f"that is no cubemap, or a tuple of those has a derivative. {fix}."
    )


def oddity(texture: Texture) -> Oddity:
    sampler = texture._sampler
    is_long = any(n > LONGEST_KNOWN_SIDE and n.bit_count() > 1 for n in texture.shape)
    return Oddity(bool(sampler.lod_range and sampler.lod_range[0] > 0), is_long)


def shadow_of(given: Any, is_double: bool = False) -> Output:
    """Stands for the array that holds the gradient, or the tangent, of an argument."""
    if not isinstance(given, float | complex):
        return Output(shape_of(given), slope_dtype(dtype_of(given)))
    single = np.complex64 if isinstance(given, complex) else np.float32
    return Output((), np.result_type(single, np.float64 if is_double else np.float32))


@shader
def _copy(at: Shape, source: Any, target: Any) -> None:
    index = at[: target.ndim]
    target[index] = source[index]


@shader
def _fill(at: Shape, number: Any, target: Any, beside: Any) -> None:
    """The last argument only decides the device and the library."""
    target[()] = number


def conformed(
    what: str, given: Any, argument: Any, copies: bool, beside: Any, count: int | None, **where: Any
) -> Any:
    """A tangent or a cotangent for the argument, in the dtype of its derivatives.

    ``beside`` is any array of the call, and ``where`` has its device and its stream.
    """
    wanted, is_number = shadow_of(argument), isinstance(given, NUMBER)
    if not (is_number or is_array(given)) or tuple(getattr(given, "shape", ())) != wanted.shape:
        found = f"shape {tuple(given.shape)}" if is_array(given) else f"{given!r:.80}"
        raise ValueError(f"{what} must be an array of shape {wanted.shape}, and got {found}.")
    dtype = dtype_of(given)
    if dtype.kind == "c" and wanted.dtype.kind != "c":
        raise TypeError(f"{what} is complex, and belongs to real numbers. Pass its real part.")
    if not hasattr(argument, "shape") or isinstance(argument, np.generic):
        return (complex if wanted.dtype.kind == "c" else float)(given) if is_number else given
    if is_number:
        return launched(_fill, (given, wanted, beside), Options((1,), None, None), None, **where)
    if dtype == wanted.dtype and not copies:
        return given
    # The copy may be written, which none of JAX's arrays can be.
    is_jaxs = adapters.of(given.array if isinstance(given, Batched) else given) is adapters.JAX
    options = Options(wanted.shape[:4] or (1,), None, None, library=OTHER if is_jaxs else None)
    return launched(_copy, (given, wanted), options, count, **where)


def without_axis(shape: Shape, channel_axis: int | None) -> Shape:
    if channel_axis is None:
        return shape
    axis = np.lib.array_utils.normalize_axis_index(channel_axis, len(shape), "channel_axis")
    return shape[:axis] + shape[axis + 1 :]
