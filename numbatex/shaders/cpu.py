"""A shader's calls on the CPU."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from numba import types

from numbatex.compilers.njit.emitter import DIALECT
from numbatex.handle import Handle
from numbatex.runtime import threads, views
from numbatex.runtime.adapters import OTHER, Adapter
from numbatex.runtime.plans import Cache
from numbatex.runtime.views import DeviceView
from numbatex.shaders import host_arguments, new_arrays, outputs, overlaps, sums
from numbatex.shaders.cpu_kernels import READS_PER_PIECE, CpuKernels, Loop
from numbatex.shaders.cpu_sweeps import CpuSweep
from numbatex.shaders.new_arrays import Making, Output
from numbatex.shaders.outlines import Outline, outline
from numbatex.shaders.outputs import Options, flattened
from numbatex.shaders.overlaps import BY_VALUE, Memory, Overlaps
from numbatex.shaders.settings import Settings
from numbatex.shaders.sources import Source
from numbatex.spec.geometry import Shape

_NUMBERS = "?bBhHiIlLqQefdFD"
_Found = tuple[Outline, Loop | CpuSweep | None]


class ByValue(np.ndarray):
    """The copy of a small NumPy array that the simulator's GPU is passed."""


def _form(given: Any) -> object:
    if type(given) is np.ndarray:
        return given.dtype, given.shape, given.strides, given.flags.num
    if isinstance(given, Handle):
        in_place = bool(given._resource.reads.spans)
        return given._description, getattr(given, "shape", ()), in_place
    if isinstance(given, tuple):
        return type(given), *map(_form, given)
    if type(given) is ByValue:
        return ByValue, given.dtype, given.shape
    if type(given) is Output:
        return given.dtype, given.shape
    return np.uint64 if type(given) is int and given >= 2**63 else type(given)


def type_of(given: Any) -> Any:
    if isinstance(given, Handle):
        return DIALECT.handle_type(given._description)
    if isinstance(given, tuple):
        return types.BaseTuple.from_types(list(map(type_of, given)), type(given))
    if isinstance(given, Output):
        return types.Array(DIALECT.scalar_type(given.dtype), len(given.shape), "C")
    if isinstance(given, np.ndarray):
        outputs.require_readable(given.dtype)
        flags = given.flags
        layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
        access = (not flags.writeable, None, flags.aligned)
        return types.Array(DIALECT.scalar_type(given.dtype), given.ndim, layout, *access)
    is_number = isinstance(given, int | float | complex | np.number | np.bool_)
    if not is_number or np.dtype(kind := _form(given)).char not in _NUMBERS:  # type: ignore[call-overload]
        raise outputs.not_an_argument(type(given))
    return DIALECT.scalar_type(np.dtype(kind))  # type: ignore[call-overload]


def _memory(given: tuple[object, ...]) -> Iterator[Memory | None]:
    arrays, handles = itertools.count(), itertools.count()
    for thing in flattened(given):
        if isinstance(thing, Handle):
            in_place, shape = bool(thing._resource.reads.spans), getattr(thing, "shape", ())
            yield Memory(thing._description, shape, next(handles), in_place)
        elif isinstance(thing, np.ndarray):
            place, layout = next(arrays), host_arguments.layout(thing)
            yield Memory(layout, thing.shape, BY_VALUE if type(thing) is ByValue else place)
        elif isinstance(thing, Output):
            yield Memory(DeviceView.packed(0, thing.shape, thing.dtype), thing.shape, next(arrays))
        else:
            yield None


class CpuShader:
    kernels_class = CpuKernels

    def __init__(self, source: Source, settings: Settings) -> None:
        self._kernels, self._settings = self.kernels_class(source, settings), settings
        self._calls = Cache[_Found]()
        self._copiers: dict[int | None, CpuShader] = {}

    def call(self, given: tuple[object, ...], out: Any, options: Options, stream: object) -> Any:
        outputs.refuse_stream_on_cpu(stream)
        return self._call(given, out, options)

    def _taken(self, given: Any, writable: bool = False) -> Any:
        return host_arguments.on_cpu(given, writable)

    def _taken_for_writing(self, given: tuple[object, ...], places: tuple[int, ...]) -> Any:
        return host_arguments.on_cpu_for_writing(given, places)

    def _new(self, shape: Shape, dtype: np.dtype, is_zeroed: bool) -> Any:
        return np.zeros(shape, dtype) if is_zeroed else np.empty(shape, dtype)

    def _library(self, given: tuple[object, ...]) -> Adapter:
        return new_arrays.library_of(given, on_gpu=False) or OTHER

    def _copier(self, channels: int | None) -> "CpuShader":
        return CpuShader(*overlaps.copying(channels))

    def _copy(self, separate: Any, options: Options, out: Any, axis: int | None) -> None:
        channels = separate.shape[-1] if options.channel_axis else None
        if channels not in self._copiers:
            self._copiers[channels] = self._copier(channels)
        self._copiers[channels]._call((separate,), out, Options(None, None, axis))

    def _found(self, given: tuple[object, ...], out: Any, options: Options) -> _Found:
        key = options, _form(out), _form(given)
        found = self._calls.get(key)
        if found is None or not found[0].element.is_current():
            found = self._calls.keep(key, self._new_call(given, out, options))
        return found

    def making(self, given: tuple[object, ...], options: Options) -> Making | None:
        return self._found(self._taken(given), None, options)[0].making

    def written(
        self, given: tuple[object, ...], out: Any, options: Options
    ) -> tuple[int, ...] | None:
        return self._found(self._taken(given), self._taken(out), options)[0].written

    def planned(
        self, given: tuple[object, ...], out: Any, options: Options
    ) -> Callable[[tuple[object, ...], Any], object]:
        """It runs today's program, whatever the globals are by then, on arguments like these."""
        found = self._found(self._taken(given), self._taken(out), options)
        return partial(self._call, options=options, found=found)

    def _call(
        self, given: tuple[object, ...], out: Any, options: Options, found: _Found | None = None
    ) -> Any:
        arguments, whole = self._taken(given), self._taken(out, writable=True)
        call, loop = found or self._found(arguments, whole, options)
        if call.making:
            library = OTHER if options.library is OTHER else self._library((out, *given))
            adopted = library.from_host
            return call.making.results(given, out, options, self._new, self._call, adopted)
        if call.written:
            arguments = self._taken_for_writing(given, call.written)
        if out is not None:
            arguments = host_arguments.channels_last(whole, options), *arguments
        if call.overlaps and _out_needs_copy(call.overlaps, arguments) and call.stand_in:
            shape, dtype, filling = call.stand_in
            separate = self._call(given, np.empty(shape, dtype), filling)
            self._copy(separate, filling, whole, options.channel_axis)
        elif isinstance(loop, CpuSweep):
            target, rest = (None, arguments) if out is None else (arguments[0], arguments[1:])
            loop.run(rest, target, partial(self._share, arguments), _finish)
        elif loop:
            self._run(call, loop, arguments)
        return out

    def _share(
        self,
        arguments: tuple[object, ...],
        work: Callable[[int, int], object],
        count: int,
        most: int,
    ) -> None:
        threads.in_pieces(work, count, most_threads=most)

    def _run(self, call: Outline, loop: Loop, arguments: tuple[object, ...]) -> None:
        shape, reads = call.shape, self._settings.reads or call.element.reads
        threads.in_pieces(
            lambda start, stop: loop((shape, start, stop, *arguments)),
            math.prod(shape),
            max(READS_PER_PIECE // max(reads, 1), 1),
        )

    def _new_call(self, given: tuple[object, ...], out: Any, options: Options) -> _Found:
        kinds, target = tuple(map(type_of, given)), host_arguments.as_target(out)
        memory = list(_memory(given if out is None else (out, *given)))
        call = outline(self._kernels, given, kinds, target, memory, options)
        if not call.has_work and not call.reduction:
            return call, None
        outs = () if out is None else (type_of(host_arguments.channels_last(out, options)),)
        if call.reduction or call.sums:
            return call, CpuSweep(self._kernels, call, outs, options.deterministic)
        return call, self._kernels.loop(call.element, call.verdicts, outs)


@cache
def _finisher() -> CpuShader:
    return CpuShader(*sums.finishing(False))


def _finish(arguments: tuple[object, ...], count: int) -> None:
    _finisher().call(arguments, None, Options((count,), None, None), None)


def _out_needs_copy(clashes: Overlaps, arguments: tuple[object, ...]) -> bool:
    arrays = (thing for thing in flattened(arguments) if isinstance(thing, np.ndarray))
    return clashes.out_needs_copy(list(map(views.address_of, arrays)), arguments)
