"""Repeated calls on CuPy's or PyTorch's arrays, which play a plan and so spare Python's time.

The first call of each form takes the general path, which checks every argument. Only a form that
has passed is remembered. Such a call leaves the device and the stream to their defaults, so it has
nothing to order or to keep alive.
"""

from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from cuda.bindings import driver as cu

from numbatex.handle import CPU, SIMULATED, Device
from numbatex.host import contexts
from numbatex.launch.arguments import READERS
from numbatex.ndimage import outputs
from numbatex.ndimage.calls import CVAL, MODE, ORDER, PREFILTER, Call
from numbatex.ndimage.dispatch import general_call, tracked_call
from numbatex.ndimage.prepared import Prepared
from numbatex.ndimage.resampler import Resampler, Variant
from numbatex.resamplers.affine import Affine
from numbatex.runtime import driver, streams, views
from numbatex.runtime.adapters import BY_TYPE, Adapter
from numbatex.runtime.adapters.base import Array, Reading
from numbatex.runtime.plans import Cache, Plan
from numbatex.spec.geometry import Shape
from numbatex.workspaces.recording import NotRecordable, Recording

if TYPE_CHECKING:
    from numbatex.host.gpu.context import GpuContext

#: The types of options that cannot change, and so can be part of a key.
_PLAIN = frozenset(
    (int, float, complex, str, bool, np.int64, np.float32, np.float64),
).union(map(type, (ORDER, MODE, CVAL, PREFILTER)))
_encoded = lru_cache(256)(Resampler.encode)


class _Recorded(NamedTuple):
    plan: Plan
    #: Whether it uses a temporary or a texture, which a CUDA graph would not keep alive.
    has_hidden_state: bool
    #: The bytes that each array covers, counted from its address, if the last is to be filled.
    reaches: list[tuple[int, int]]

    def overwrites_what_it_reads(self, addresses: list[int]) -> bool:
        *reads, (start, end) = [(at + a, at + b) for at, (a, b) in zip(addresses, self.reaches)]
        return any(first < end and start < last for first, last in reads)


class _Route:
    """What the calls with one form of arrays, one shape of result and one method have in common."""

    def __init__(self, resampler: Resampler, result: Array) -> None:
        self.resampler, self.shape, self.dtype = resampler, tuple(result.shape), result.dtype
        self.device = contexts.current_device()
        self.alignment = contexts.gpu_context().limits.address_alignment
        #: By the variant, and by whether a texture could start at the input's address.
        self.plans: dict[tuple[Variant, bool], _Recorded | None] = {}


_routes = Cache[_Route]()


class _Repeated(Call):
    """``parts`` are the input alone, or what a prepared input holds."""

    #: What the parts of a prepared input do not tell about it.
    _form: tuple[object, ...] = ()

    def __init__(self, input: Any, output: Any, library: Adapter, parts: list[Any]) -> None:
        self._input, self._output, self._library, self._parts = input, output, library, parts
        self._is_prepared, self.shape = type(input) is Prepared, tuple(input.shape)
        if self._is_prepared:
            method = input._method
            self._form = input._kind, input.shape, input.dtype, method, repr(method.cval)

    def __enter__(self) -> Call:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        return

    def positions(self, coordinates: Any) -> tuple[Any, Shape]:
        return coordinates, tuple(coordinates.shape[1:])

    def run(self, where: Any, shape: Shape, *options: Any) -> Any:
        status, context = cu.cuCtxGetId(None)
        order, mode, cval, prefilter = options
        kinds = type(order), type(mode), type(cval), type(prefilter)
        if status or not _PLAIN.issuperset(kinds):
            return self._in_general(where, shape, options)
        affine, output, arrays = where, self._output, self._parts
        if type(where) is not Affine:
            affine, arrays = None, [*arrays, where]
        if fills := output is not None and outputs.is_array(output):
            arrays = [*arrays, output]
        # By its spelling, a constant of -0.0 differs from 0.0, and a NaN equals a NaN.
        method = order, mode, None if cval is CVAL else repr(cval), prefilter
        reading = Reading()
        reading.forms = [(context, shape, method, kinds, fills or output, self._form)]
        values: list[int] = []
        reading.values = values
        for array in arrays:
            READERS[type(array)](reading, array)
        route = _routes.get(key := tuple(reading.forms))
        if route is None:
            return self._in_general(where, shape, options, key)
        variant, numbers = _encoded(route.resampler, affine)
        case = variant, values[0] % route.alignment == 0
        try:
            recorded = route.plans[case]
        except KeyError:
            recorded = route.plans[case] = self._record(route, reading, variant, len(numbers))
        stream = streams.current(self._library, route.device)
        if (
            recorded is None
            or (stream and recorded.has_hidden_state and driver.is_capturing(stream))
            or (fills and recorded.overwrites_what_it_reads(values))
        ):
            return self._in_general(where, shape, options)
        values += numbers
        made = recorded.plan.play(values, stream)
        if not fills:
            return made[0]
        self._library.mark_written(output)
        return output

    def _in_general(self, where: Any, shape: Shape, options: Any, key: object = None) -> Any:
        """With a key, the call is remembered if a plan could repeat it."""
        with Call(self._input, self._output, None, None) as call:
            positions = where if type(where) is Affine else call.positions(where)[0]
            result = call.run(positions, shape, *options)
            device = contexts.current_device()
        if key and call.resampler and device == contexts.current_device():
            _routes.keep(key, _Route(call.resampler, result))
        return result

    def _record(
        self, route: _Route, reading: Reading, variant: Variant, count: int
    ) -> _Recorded | None:
        """The plan's values are those of the reading, and then ``count`` numbers of the map."""
        library, first, last = self._library, len(self._parts), len(reading.values)
        space = Recording(library, last + count)
        with suppress(NotRecordable):
            given = space.given_as(reading.forms[1:], reading.values, self._parts)
            parts, coordinates, reaches = given[:first], given[first:], []
            if outputs.is_array(self._output):
                target, reaches = coordinates.pop(), list(map(_reach, given))
            else:
                target = space.result(route.shape, library.numpy_dtype(route.dtype), route.dtype)
            if not self._is_prepared:
                parts = views.parts_of(parts[0])
            numbers: Any = space.recorder.given[last:]
            route.resampler.run(space, parts, tuple(coordinates), variant, numbers, target)
            return _Recorded(space.recorder.finish(), space.has_hidden_state, reaches)
        return None


def _reach(given: object) -> tuple[int, int]:
    if not isinstance(given, views.DeviceView):
        return 0, 0
    return views.byte_bounds(given.restrided(0, given.shape, given.strides))


def _is_plain(array: Array, library: Adapter) -> bool:
    return BY_TYPE[type(array)] is library and library.is_on_gpu(array)


def _is_real_dtype(output: object, given: object) -> bool:
    """For a complex input, the general path may have to promote it with a warning."""
    return isinstance(output, type | np.dtype) and not _is_complex(given)


@cache
def _is_complex(dtype: object) -> bool:
    return "complex" in str(dtype)


def _is_plain_prepared(prepared: Prepared) -> bool:
    """Whether it is on the current GPU, and its results are such arrays as a plan can make."""
    kind, stored = prepared._kind, prepared._held
    if not (stored and kind.on_gpu and kind.adapter.has_streams) or kind.is_bfloat16:
        return False
    return prepared.device != CPU and cast("GpuContext", stored.context).gpu.is_current()


def call_for(
    input: Any,
    output: Any,
    device: Device,
    stream: object,
    max_memory: int | None,
    chunks: object,
    coordinates: Any = None,
    parameters: tuple[Any, ...] = (),
) -> Call:
    """``parameters`` are the arguments that make an affine map, if it is differentiable in them."""
    given = input, output, coordinates, *parameters
    if tracked := tracked_call(given, device, stream, max_memory, chunks):
        return tracked
    library = BY_TYPE[type(input)]
    if library.has_streams and library.is_on_gpu(input):
        parts = [input]
    elif type(input) is Prepared and input._held and _is_plain_prepared(input):
        library, parts = input._kind.adapter, input._held.parts
    else:
        return general_call(input, output, device, stream, max_memory, chunks, coordinates)
    if (
        device is stream is max_memory is chunks is None
        and not SIMULATED
        and (coordinates is None or _is_plain(coordinates, library))
        and (output is None or _is_plain(output, library) or _is_real_dtype(output, input.dtype))
    ):
        return _Repeated(input, output, library, parts)
    return general_call(input, output, device, stream, max_memory, chunks, coordinates)
