"""Repeated calls on CuPy's or PyTorch's arrays, which play a plan and so spare Python's time.

The first call of each form takes the general path, which checks every argument. Only a form that
has passed is remembered. Such a call leaves the device and the stream to their defaults, so it has
nothing to order or to keep alive.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from cuda.bindings import driver as cu

from numbatex.handle import CPU, SIMULATED, Device
from numbatex.host import contexts
from numbatex.interp.frameworks import watcher_of
from numbatex.launch.arguments import READERS
from numbatex.ndimage import outputs
from numbatex.ndimage.calls import CVAL, MODE, ORDER, PREFILTER, Call
from numbatex.ndimage.dispatch import general_call, tracked_call
from numbatex.ndimage.prepared import Prepared
from numbatex.ndimage.repeats import Lesson, Recorded
from numbatex.ndimage.resampler import Resampler, Variant
from numbatex.ndimage.tiling.jobs import Job
from numbatex.ndimage.tiling.resampling import Resample
from numbatex.resamplers.affine import Affine
from numbatex.runtime import streams, views
from numbatex.runtime.adapters import BY_TYPE, Adapter
from numbatex.runtime.adapters.base import Array, Reading
from numbatex.runtime.plans import Cache
from numbatex.spec.geometry import Shape
from numbatex.workspaces.recording import NotRecordable, Recording

if TYPE_CHECKING:
    from numbatex.host.gpu.context import GpuContext

#: The types of options that cannot change, and so can be part of a key.
_PLAIN = frozenset(
    (int, float, complex, str, bool, type(None), np.int64, np.float32, np.float64),
).union(map(type, (ORDER, MODE, CVAL, PREFILTER)))


class _Route:
    """What the calls with one form of arrays, one shape of result and one method have in common."""

    def __init__(self, job: Job, result: Array) -> None:
        #: A filter's job, or a resampler. The latter's job would keep a prepared input alive.
        self.work: Any = job.resampler if isinstance(job, Resample) else job
        self.shape, self.dtype = tuple(result.shape), result.dtype
        self.device = contexts.current_device()
        self.alignment = contexts.gpu_context().limits.address_alignment
        #: By the variant, and by whether a texture could start at the input's address.
        self.plans: dict[tuple[Variant | None, bool], Recorded | None] = {}


_routes = Cache[_Route]()


@lru_cache(256, typed=True)
def _token(*options: Any) -> object:
    """It stands for those values, with their types. Any that could change give None."""
    return object() if _PLAIN.issuperset(map(type, options)) else None


class _Repeated(Call):
    #: What the parts of a prepared input do not tell about it.
    _form: tuple[object, ...] | None = None
    _is_prepared = False

    def __init__(self, input: Any, output: Any, library: Adapter) -> None:
        self._input, self._output, self._library = input, output, library
        self.shape, self._parts = tuple(input.shape), [input]

    def __enter__(self) -> Call:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        return

    def positions(self, coordinates: Any) -> tuple[Any, Shape]:
        is_sequence = isinstance(coordinates, list | tuple)
        return coordinates, coordinates[0].shape if is_sequence else coordinates.shape[1:]

    def run(self, where: Any, shape: Shape, *options: Any) -> Any:
        order, mode, cval, prefilter = options
        try:  # By its spelling, a constant of -0.0 differs from 0.0, and a NaN equals a NaN.
            method = _token(order, mode, cval if cval is CVAL else _spelled(cval), prefilter)
        except TypeError:  # An array has no hash.
            method = None
        if type(where) is Affine:
            key, result = self._played((method, shape), self._parts, where)
        else:
            is_sequence = isinstance(where, list | tuple)
            arrays = [*self._parts, *where] if is_sequence else [*self._parts, where]
            key, result = self._played((method, is_sequence), arrays, None)
        if result is not None:
            return result
        with Call(self._input, self._output, None, None) as call:
            positions = (where, shape) if type(where) is Affine else call.positions(where)
            return self._noted(key, call, call.run(*positions, *options))

    def filter(self, order: int, axis: int | None, mode: str) -> Any:
        method = _token(order, axis, mode) if type(mode) is str and type(axis) in _PLAIN else None
        key, result = self._played((method, None), self._parts, None)
        if result is not None:
            return result
        with Call(self._input, self._output, None, None) as call:
            return self._noted(key, call, call.filter(order, axis, mode))

    def _played(self, work: Any, arrays: list[Any], affine: Affine | None) -> tuple[Any, Any]:
        """The key of a form that is still to be noted, and the result if a plan has made it."""
        output, reading, (status, context) = self._output, Reading(), cu.cuCtxGetId(None)
        if status or work[0] is None:
            return None, None
        fills = output is not None and BY_TYPE[type(output)] is self._library
        forms = reading.forms = [(context, work, fills or output, self._form)]
        values = reading.values = []
        arrays = [*arrays, output] if fills else arrays
        for array in arrays:
            READERS[type(array)](reading, array)
        if (route := _routes.get(key := tuple(forms))) is None:
            return key, None
        variant, numbers = _encoded(route, affine)
        case = variant, values[0] % route.alignment == 0
        try:
            recorded = route.plans[case]
        except KeyError:
            recorded = route.plans[case] = self._record(route, reading, variant, len(numbers))
        stream = streams.current(self._library, route.device)
        if recorded is None or not recorded.is_safe(values, stream):
            return None, None
        values += numbers
        made = recorded.plan.play(values, stream)
        if fills:
            self._library.mark_written(output)
        result = output if fills else made[0]
        last, recorded.last_numbers = recorded.last_numbers, numbers
        map_for = None if last is None or last is numbers else self.map_for
        if (map_for or last is numbers) and self.may_repeat and recorded.misses.ask_for_repeat():
            place = self._library, route.device, route.alignment
            source = partial(_numbers_for, route, variant, map_for) if map_for else numbers
            result = Lesson(result, recorded, *place, arrays, source)
        return None, result

    def _noted(self, key: Any, call: Call, result: Any) -> Any:
        """With a key, the general call is remembered if a plan could repeat it."""
        if key and call.job and key[0][0] == cu.cuCtxGetId(None)[1]:
            _routes.keep(key, _Route(call.job, result))
        return result

    def _record(
        self, route: _Route, reading: Reading, variant: Variant | None, count: int
    ) -> Recorded | None:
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
            if variant is None:
                route.work.fill_whole(space, parts, (), lambda *reads: target)
            else:
                parts = parts if self._is_prepared else views.parts_of(parts[0])
                numbers = space.recorder.given[last:]
                route.work.run(space, parts, tuple(coordinates), variant, numbers, target)
            return Recorded(space.recorder.finish(), space.has_hidden_state, reaches)
        return None


class _RepeatedPrepared(_Repeated):
    _is_prepared, may_repeat = True, False

    def __init__(self, input: Prepared, output: Any, library: Adapter) -> None:
        super().__init__(input, output, library)
        method, self._parts = input._method, input._resource.parts
        self._form = input._kind, input.shape, input.dtype, method, repr(method.cval)


@lru_cache(256)
def _encoded(route: _Route, affine: Affine | None) -> tuple[Variant | None, Sequence[int]]:
    """A filter has no variants."""
    return route.work.encode(affine) if isinstance(route.work, Resampler) else (None, ())


def _numbers_for(
    route: _Route, variant: Variant | None, map_for: Callable[[Any], Affine], argument: Any
) -> Sequence[int] | None:
    """None if that variant's plan does not serve the map."""
    found, numbers = _encoded(route, map_for(argument))
    return numbers if found == variant else None


def _spelled(cval: object) -> object:
    return repr(cval) if type(cval) in _PLAIN and type(cval) is not str else []


def _reach(given: object) -> tuple[int, int]:
    if not isinstance(given, views.DeviceView):
        return 0, 0
    return views.byte_bounds(given.restrided(0, given.shape, given.strides))


def _are_plain(coordinates: Any, library: Adapter) -> bool:
    if isinstance(coordinates, list | tuple):
        return bool(coordinates) and all(_is_plain(array, library) for array in coordinates)
    return _is_plain(coordinates, library)


def _is_plain(array: Array, library: Adapter) -> bool:
    return BY_TYPE[type(array)] is library and library.is_on_gpu(array)


def _is_real_dtype(output: object, given: object) -> bool:
    """For a complex input, the general path may have to promote it with a warning."""
    return isinstance(output, type | np.dtype | str) and not _is_complex(given)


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
    if framework := watcher_of(given):
        return tracked_call(framework, given, device, stream, max_memory, chunks)
    if device is stream is max_memory is chunks is None and not SIMULATED:
        library, call = BY_TYPE[type(input)], None
        if library.has_streams and library.is_on_gpu(input):
            call = _Repeated
        elif type(input) is Prepared and _is_plain_prepared(input):
            library, call = input._kind.adapter, _RepeatedPrepared
        if (
            call
            and (coordinates is None or _are_plain(coordinates, library))
            and (
                output is None or _is_real_dtype(output, input.dtype) or _is_plain(output, library)
            )
        ):
            return call(input, output, library)
    return general_call(input, output, device, stream, max_memory, chunks, coordinates)
