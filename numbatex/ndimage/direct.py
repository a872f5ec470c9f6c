"""A short cut for the commonest calls, which spares them most of Python's time.

It takes a CuPy or PyTorch array or one that was prepared, needs no temporary, and leaves the
result, the device and the stream to their defaults. So it has nothing to order, copy or keep alive.
"""

import importlib
import math
import sys
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from numbatex.handle import SIMULATED, Device, Handle
from numbatex.host import contexts
from numbatex.launch.arguments import Int64s
from numbatex.ndimage import resampler
from numbatex.ndimage.calls import CVAL, MODE, ORDER, Call, prepared_method
from numbatex.ndimage.mappings import Affine
from numbatex.ndimage.prepared import Prepared, checked_method
from numbatex.ndimage.resampler import Form, Method
from numbatex.ndimage.workspace import MOST_AXES
from numbatex.runtime import interop, streams, views
from numbatex.runtime.views import View
from numbatex.shaders.own import OwnShader
from numbatex.spec.formats import part_dtype
from numbatex.spec.geometry import Shape

#: The types of options that can be part of a cache's key.
_PLAIN = frozenset((int, float, str, bool, type(ORDER), type(MODE), type(CVAL)))


def _home(array: Any) -> tuple[str, int] | None:
    """The library and the GPU of an array that a shader can read as it is."""
    kind: Any = type(array)
    library = streams.library_of_type(kind)
    if library == "cupy":
        data = array.data
        is_aligned = not math.gcd(data.ptr, *array.strides) % array.dtype.itemsize
        return (
            (library, data.device_id) if is_aligned and _native(array.dtype) is not None else None
        )
    if library == "torch" and array.is_cuda:
        if array.requires_grad or array.is_neg() or array.is_conj():
            return None
        return (library, array.get_device()) if _native(array.dtype) is not None else None
    return None


@lru_cache(64)
def _native(dtype: object) -> Any:
    """The dtype of either library as NumPy's, or None unless it is a native one for numbers."""
    name = str(dtype).removeprefix("torch.")
    is_number = name.startswith(("float", "int", "uint", "complex"))
    return np.dtype(name) if is_number and hasattr(np, name) else None


@lru_cache(256)
def _method(order: Any, mode: str, cval: float, sign: float, prefilter: Any) -> Method:
    return checked_method(order, mode, cval, prefilter, np.dtype(float))


class _Launch(NamedTuple):
    shader: OwnShader
    #: Complex data has numbers for each of its two parts.
    numbers: Int64s | tuple[Int64s, Int64s]
    #: The shader for a texture over the input, where that is quicker.
    gathering: OwnShader | None


@lru_cache(256)
def _launch(form: Form, affine: Affine | None, method: Method, sign: float) -> _Launch | None:
    """None where the call needs a temporary. ``sign`` tells a constant of -0.0 from one of 0.0."""
    given, shape = form.given, form.shape
    if method.filters or not (given and 0 < len(shape) <= MOST_AXES and min(*given, *shape) > 0):
        return None
    moving, gathering = resampler.moving_axes(affine, method, given, shape), None
    if form.dtype.kind == "c":
        if method.order > 1:
            return None
        part = part_dtype(form.dtype)
        pair = form._replace(dtype=part, result=part, is_paired=True)
        return _Launch(*resampler.paired_kernel(pair, affine, method, moving), None)
    if resampler.is_worth_a_texture(given, shape, affine is not None, method.order, moving):
        if len(given) != 2:
            return None
        gathering = resampler.kernel(form._replace(is_texture=True), affine, method, moving)[0]
    return _Launch(*resampler.kernel(form, affine, method, moving), gathering)


def _in_place(picture: Any) -> Any:
    context: Any = contexts.gpu_context()
    view = interop.device_view(picture, streams.DEFAULT)
    return view and view.device == context.device and _gpu_textures().in_place(context, view)


@cache
def _gpu_textures() -> Any:
    return importlib.import_module("numbatex.ndimage.gpu_textures")


def _new(library: str, shape: Shape, dtype: Any, device: int) -> Any:
    module = sys.modules[library]
    if library == "cupy":
        return module.ndarray(shape, dtype)
    return module.empty(shape, dtype=getattr(module, dtype.name), device=device)


@lru_cache(256)
def _prepared_launch(form: Form, affine: Affine, method: Method, sign: float) -> Any:
    moving = resampler.prepared_axes(affine, method, len(form.given))
    return resampler.kernel(form, affine, method, moving)


class _PreparedCall(Call):
    """For a prepared input that is one texture."""

    def __init__(self, input: Prepared) -> None:
        self._input, self._is_prepared, self.shape = input, True, input.shape

    def __enter__(self) -> Call:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        return

    def run(self, where: Affine | tuple[View, ...], shape: Shape, *options: Any) -> Any:
        given = self._input
        if not (isinstance(where, Affine) and 0 < len(shape) <= MOST_AXES and min(shape) > 0):
            with Call(given, None, None, None) as call:
                return call.run(where, shape, *options)
        (texture,), method = given._resource.parts, prepared_method(given, *options[:3])
        form = Form(texture.shape, texture.dtype, True, shape, given.dtype)
        shader, numbers = _prepared_launch(form, where, method, math.copysign(1, method.cval.real))
        out = _new(given._kind.library, shape, given.dtype, given.device)
        shader.run(streams.current(given._kind.library), (texture, (), numbers), out)
        return out


class _DirectCall(Call):
    def __init__(self, input: Any, library: str) -> None:
        self._input, self._library, self._is_prepared = input, library, False
        self.shape = tuple(input.shape)

    def __enter__(self) -> Call:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        return

    def positions(self, coordinates: Any) -> tuple[Any, Shape]:
        """The shader takes all of them as one array."""
        shape = tuple(coordinates.shape)
        if (
            len(shape) > 1
            and shape[0] == len(self.shape)
            and _native(coordinates.dtype).kind != "c"
        ):
            return coordinates, shape[1:]
        with Call(self._input, None, None, None) as call:
            return call.positions(coordinates)  # It says what is wrong with them.

    def run(self, where: Any, shape: Shape, *options: Any) -> Any:
        given, (order, mode, cval, prefilter), launch = self._input, options, None
        affine, coordinates = (where, ()) if type(where) is Affine else (None, where)
        if type(order) is not float and _PLAIN.issuperset(map(type, options)):
            dtype, sign = _native(given.dtype), isinstance(cval, str) or math.copysign(1, cval)
            form = tuple.__new__(Form, (self.shape, dtype, False, shape, dtype, False))
            launch = _launch(form, affine, _method(order, mode, cval, sign, prefilter), sign)
        if launch is None:
            with Call(given, None, None, None) as call:
                return call.run(affine or call.positions(where)[0], shape, *options)
        if self._library == "cupy":
            out = sys.modules["cupy"].ndarray(shape, given.dtype)
        else:
            out = given.new_empty(shape)
        (shader, numbers, gathering), stream = launch, streams.current(self._library)
        if type(numbers) is not Int64s:
            parts, target = (interop.as_view(array, streams.DEFAULT) for array in (given, out))
            arguments = tuple(views.parts_of(parts)), coordinates, numbers
            shader.run(stream, arguments, resampler.as_pairs(target), channel_axis=-1)
            return out
        if gathering and (texture := _in_place(given)):
            shader, given = gathering, texture
        shader.run(stream, (given, coordinates, numbers), out)
        return out


def _is_one_texture(prepared: Prepared) -> bool:
    """And whether it belongs to CuPy or PyTorch on the current GPU."""
    (library, on_gpu, is_bfloat16), held = prepared._kind, prepared._held
    if library not in ("cupy", "torch") or not on_gpu or is_bfloat16 or held is None:
        return False
    is_texture = len(held.parts) == 1 and isinstance(held.parts[0], Handle)
    return is_texture and held.context is contexts.gpu_context()


def call_for(
    input: Any, output: Any, device: Device, stream: object, coordinates: Any = None
) -> Call:
    has_defaults = output is device is stream is None and not SIMULATED
    if has_defaults and type(input) is Prepared and coordinates is None and _is_one_texture(input):
        return _PreparedCall(input)
    home = has_defaults and _home(input)
    if home and (coordinates is None or _home(coordinates) == home):
        return _DirectCall(input, home[0])
    return Call(input, output, device, stream)
