"""A short cut for the commonest calls, which spares them most of Python's time.

It takes a CuPy or PyTorch array or one that was prepared, needs no temporary, and leaves the
result, the device and the stream to their defaults. So it has nothing to order, copy or keep alive.
"""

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
from numbatex.runtime import interop, streams, views
from numbatex.runtime.views import DeviceView, View
from numbatex.shaders.own import OwnShader
from numbatex.spec.formats import part_dtype
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import MOST_AXES

#: The types of options that can be part of a cache's key.
_PLAIN = frozenset((int, float, str, bool, type(ORDER), type(MODE), type(CVAL)))
#: A program whose shapes keep changing must not keep a route for each of them.
_MOST_ROUTES = 256
_UNKNOWN: Any = object()
_routes: dict[tuple[object, ...], Any] = {}


def _gpu_of(array: Any) -> Any:
    """The ordinal of the array's GPU, or None if a shader cannot read the array as it is."""
    if _native(array.dtype) is None:
        return None
    if streams.library_of(array) == "torch":
        return None if array.is_neg() or array.is_conj() else array.get_device()
    is_misaligned = math.gcd(array.data.ptr, *array.strides) % array.dtype.itemsize
    return None if is_misaligned else array.data.device_id


@lru_cache(64)
def _native(dtype: object) -> Any:
    """The dtype of either library as NumPy's, or None unless it is a native one for numbers."""
    name = str(dtype).removeprefix("torch.")
    is_number = name.startswith(("float", "int", "uint", "complex"))
    return np.dtype(name) if is_number and hasattr(np, name) else None


class _Route:
    """What the calls with one form of arrays, one shape of result and one method have in common."""

    def __init__(self, input: Any, form: Form, method: Method) -> None:
        self.form, self.method = form, method
        view: Any = interop.device_view(input, streams.DEFAULT)
        self.strides: Shape = view.strides
        self.launches: dict[OwnShader, Any] = {}


class _Launch(NamedTuple):
    shader: OwnShader
    #: Complex data has numbers for each of its two parts.
    numbers: Int64s | tuple[Int64s, Int64s]
    #: The shader for a texture over the input, where that is quicker.
    gathering: OwnShader | None


def _new_route(arrays: tuple[Any, ...], shape: Shape, *options: Any) -> _Route | None:
    """Returns None if the call needs a temporary or is invalid. The general path then takes it."""
    (input, *coordinates), given = arrays, tuple(arrays[0].shape)
    if any(_gpu_of(array) != contexts.gpu_context().device for array in arrays):
        return None
    if any(_native(array.dtype).kind == "c" for array in coordinates):
        return None
    order, mode, cval, prefilter = options
    dtype, method = (
        _native(input.dtype),
        checked_method(order, mode, cval, prefilter, np.dtype(float)),
    )
    if method.filters or not (given and 0 < len(shape) <= MOST_AXES and min(*given, *shape) > 0):
        return None
    if dtype.kind == "c" and method.order > 1:
        return None
    return _Route(input, Form(given, dtype, False, shape, dtype), method)


@lru_cache(256)
def _launch(route: _Route, affine: Affine | None) -> _Launch | None:
    """Returns None if a sliced copy may be quicker. The general path then decides."""
    form, method, gathering = route.form, route.method, None
    given, shape = form.given, form.shape
    moving = resampler.moving_axes(affine, method, given, shape)
    if form.dtype.kind == "c":
        part = part_dtype(form.dtype)
        pair = form._replace(dtype=part, result=part, is_paired=True)
        return _Launch(*resampler.paired_kernel(pair, affine, method, moving), None)
    if resampler.is_worth_a_texture(given, shape, affine is not None, method.order, moving):
        if len(given) != 2:
            return None
        gathering = resampler.kernel(form._replace(is_texture=True), affine, method, moving)[0]
    return _Launch(*resampler.kernel(form, affine, method, moving), gathering)


@lru_cache(16)
def _in_place(route: _Route, pointer: int) -> Any:
    from numbatex.workspaces import textures

    context: Any = contexts.gpu_context()
    view = DeviceView(pointer, route.form.given, route.strides, route.form.dtype)
    return textures.in_place(context, view)


@cache
def _reader() -> Any:
    """The launcher's reader of arguments. A program with no GPU never imports it."""
    from numbatex.launch.gpu import read

    return read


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
        if len(shape) > 1 and shape[0] == len(self.shape):
            return coordinates, shape[1:]
        with Call(self._input, None, None, None) as call:
            return call.positions(coordinates)  # It says what is wrong with them.

    def run(self, where: Any, shape: Shape, *options: Any) -> Any:
        given, launch = self._input, None
        affine, arrays = (where, (given,)) if type(where) is Affine else (None, (given, where))
        if type(options[0]) is not float and _PLAIN.issuperset(map(type, options)):
            # The sign tells a constant of -0.0 from one of 0.0.
            sign = type(options[2]) is str or math.copysign(1, options[2])
            reading = _reader()(arrays, options)
            key = *reading.forms, shape, sign
            if (route := _routes.get(key, _UNKNOWN)) is _UNKNOWN:
                if len(_routes) >= _MOST_ROUTES:
                    _routes.clear()
                route = _routes[key] = _new_route(arrays, shape, *options)
            launch = route and _launch(route, affine)
        if not launch:
            with Call(given, None, None, None) as call:
                return call.run(affine or call.positions(where)[0], shape, *options)
        if self._library == "cupy":
            address = (out := sys.modules["cupy"].ndarray(shape, given.dtype)).data.ptr
        else:
            address = (out := given.new_empty(shape)).data_ptr()
        (shader, numbers, gathering), stream = launch, streams.current(self._library)
        coordinates, values = () if affine else where, reading.values
        if type(numbers) is not Int64s:
            parts, target = (interop.as_view(array, streams.DEFAULT) for array in (given, out))
            arguments = tuple(views.parts_of(parts)), coordinates, numbers
            shader.run(stream, arguments, resampler.as_pairs(target), channel_axis=-1)
            return out
        if gathering and (texture := _in_place(route, values[0])):
            shader, given, values = gathering, texture, (texture._resource.number, *values[1:])
        if not (launches := route.launches.get(shader)):
            launches, _ = shader.launches((given, coordinates, numbers), out)
            route.launches[shader] = launches
        for packed, sizes in launches:
            packed.run(sizes, 0, stream, (address, *values, *numbers))
        return out


def _is_one_texture(prepared: Prepared) -> bool:
    """And whether it belongs to CuPy or PyTorch on the current GPU."""
    (library, on_gpu, is_bfloat16), held = prepared._kind, prepared._held
    if library not in ("cupy", "torch") or not on_gpu or is_bfloat16 or held is None:
        return False
    is_texture = len(held.parts) == 1 and isinstance(held.parts[0], Handle)
    return is_texture and held.context is contexts.gpu_context()


def _is_on_gpu_alone(tensor: Any) -> bool:
    """Whether the tensor is on a GPU and needs no gradient. An absent tensor passes too."""
    return tensor is None or (tensor.is_cuda and not tensor.requires_grad)


def call_for(
    input: Any, output: Any, device: Device, stream: object, coordinates: Any = None
) -> Call:
    if output is device is stream is None and not SIMULATED:
        kind: Any = type(input)
        library = streams.library_of_type(kind)
        if library and (coordinates is None or type(coordinates) is kind):
            if library == "cupy" or (_is_on_gpu_alone(input) and _is_on_gpu_alone(coordinates)):
                return _DirectCall(input, library)
        elif kind is Prepared and coordinates is None and _is_one_texture(input):
            return _PreparedCall(input)
    return Call(input, output, device, stream)
