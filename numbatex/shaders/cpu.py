"""A shader's calls on the CPU."""

import math
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from numba import types

from numbatex.compilers.njit.emitter import DIALECT
from numbatex.handle import Handle
from numbatex.lifting.elements import Element
from numbatex.runtime import threads, views
from numbatex.runtime.plans import Cache
from numbatex.runtime.views import DeviceView
from numbatex.shaders import host_arguments, outputs, overlaps
from numbatex.shaders.cpu_kernels import CpuKernels, Loop
from numbatex.shaders.outputs import Options, flattened
from numbatex.shaders.overlaps import Operand, Overlaps
from numbatex.shaders.settings import Settings
from numbatex.spec.geometry import Shape

#: Handing work to another thread costs about as much as this many reads.
_READS_PER_PIECE = 1 << 14


class _Call(NamedTuple):
    """All that the calls with one form of arguments have in common."""

    element: Element
    shape: Shape
    #: None where there is nothing to run, as when the call only makes its ``out``.
    loop: Loop | None
    overlaps: Overlaps | None = None
    #: The places of the arguments that are written, once tuples have been flattened.
    written: tuple[int, ...] = ()
    new_array: outputs.NewArray | None = None


def _form(given: Any) -> object:
    if type(given) is np.ndarray:
        return given.dtype, given.shape, given.strides, given.flags.num
    if isinstance(given, Handle):
        in_place = bool(given._resource.reads.spans)
        return given._description, getattr(given, "shape", ()), in_place
    if isinstance(given, tuple):
        return type(given), *map(_form, given)
    return np.uint64 if type(given) is int and given >= 2**63 else type(given)


def type_of(given: Any) -> Any:
    if isinstance(given, Handle):
        return DIALECT.handle_type(given._description)
    if isinstance(given, tuple):
        return types.BaseTuple.from_types(list(map(type_of, given)), type(given))
    if isinstance(given, np.ndarray):
        if not given.dtype.isnative:
            raise TypeError(f"an array of {given.dtype} is not in native byte order: convert it.")
        outputs.require_readable(given.dtype)
        flags = given.flags
        layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
        access = (not flags.writeable, None, flags.aligned)
        return types.Array(DIALECT.scalar_type(given.dtype), given.ndim, layout, *access)
    is_number = isinstance(given, int | float | complex | np.number | np.bool_)
    if not is_number or np.dtype(kind := _form(given)).kind not in "biufc":  # type: ignore[call-overload]
        raise outputs.not_an_argument(type(given))
    return DIALECT.scalar_type(np.dtype(kind))  # type: ignore[call-overload]


def _layout(thing: Any) -> Any:
    if isinstance(thing, Handle):
        return thing._description
    return DeviceView(
        0, thing.shape, thing.strides, thing.dtype, readonly=not thing.flags.writeable
    )


class CpuShader:
    kernels_class = CpuKernels

    def __init__(self, function: FunctionType, settings: Settings) -> None:
        self._kernels, self._settings = self.kernels_class(function, settings), settings
        self._calls = Cache[_Call]()
        self._copiers: dict[int | None, CpuShader] = {}

    def call(self, given: tuple[object, ...], out: Any, options: Options, stream: object) -> Any:
        outputs.refuse_stream_on_cpu(stream)
        return self._call(given, out, options)

    def _taken(self, given: Any, writable: bool = False) -> Any:
        return host_arguments.on_cpu(given, writable)

    def _taken_for_writing(self, given: tuple[object, ...], places: tuple[int, ...]) -> Any:
        return host_arguments.on_cpu_for_writing(given, places)

    def _empty(self, shape: Shape, dtype: np.dtype) -> Any:
        return np.empty(shape, dtype)

    def _copier(self, channels: int | None) -> "CpuShader":
        return CpuShader(*overlaps.copying(channels))

    def _copy(self, separate: Any, channels: int | None, out: Any, axis: int | None) -> None:
        if channels not in self._copiers:
            self._copiers[channels] = self._copier(channels)
        self._copiers[channels]._call((separate,), out, Options(None, None, axis))

    def _call(self, given: tuple[object, ...], out: Any, options: Options) -> Any:
        arguments, whole = self._taken(given), self._taken(out, writable=True)
        key = options, _form(whole), _form(arguments)
        found = self._calls.get(key)
        if found is None or not found.element.is_current():
            found = self._calls.keep(key, self._new_call(arguments, whole, options))
        if found.new_array:
            shape, dtype, filling = found.new_array
            return self._call(given, self._empty(shape, dtype), filling)
        if found.written:
            arguments = self._taken_for_writing(given, found.written)
        outs = () if whole is None else (host_arguments.channels_last(whole, options),)
        if found.overlaps:
            arrays = (x for x in flattened((*outs, *arguments)) if isinstance(x, np.ndarray))
            if found.overlaps.out_needs_copy(
                list(map(views.address_of, arrays)), (*outs, *arguments)
            ):
                shape, dtype, filling = outputs.stand_in(
                    found.shape, found.element.result, whole.dtype
                )
                separate = self._call(given, np.empty(shape, dtype), filling)
                self._copy(separate, found.element.result.channels, whole, options.channel_axis)  # type: ignore[union-attr]
                return out
        if found.loop:
            self._run(found, found.loop, (*outs, *arguments))
        return out

    def _run(self, call: _Call, loop: Loop, arguments: tuple[object, ...]) -> None:
        shape, reads = call.shape, self._settings.reads or call.element.reads
        threads.in_pieces(
            lambda start, stop: loop((shape, start, stop, *arguments)),
            math.prod(shape),
            max(_READS_PER_PIECE // max(reads, 1), 1),
        )

    def _new_call(self, given: tuple[object, ...], out: Any, options: Options) -> _Call:
        kinds = tuple(map(type_of, given))
        outs: tuple[Any, ...] = ()
        if out is None:
            shape = outputs.new_shape(options)
            element = self._kernels.element(len(shape), kinds, options.dtype)
            if made := outputs.new_array(shape, element.result, options.dtype):
                return _Call(element, shape, None, new_array=made)
        else:
            shape, checked = host_arguments.checked_out(out, options)
            element = self._kernels.element(len(shape), kinds, out.dtype)
            outputs.require_fit(element.result, checked, shape)
            outs = (host_arguments.channels_last(out, options),)
        if 0 in shape:
            return _Call(element, shape, None)
        memory = [x for x in flattened(given) if isinstance(x, Handle | np.ndarray)]
        verdicts = self._kernels.verdicts(element, shape, [getattr(x, "shape", ()) for x in memory])
        clashes, written = (
            (None, ()) if self._settings.is_own else self._uses(element, shape, outs, given)
        )
        loop = self._kernels.loop(element, verdicts, tuple(map(type_of, outs)))
        return _Call(element, shape, loop, clashes, written)

    def _uses(
        self, element: Element, shape: Shape, outs: tuple[Any, ...], given: tuple[object, ...]
    ) -> tuple[Overlaps, tuple[int, ...]]:
        operands = [
            Operand(overlaps.OUT, overlaps.out_use(len(shape)), _layout(out), 0) for out in outs
        ]
        uses, written = iter(element.uses), []
        names = overlaps.names_in(self._kernels.function, given)
        for i, (name, thing) in enumerate(zip(names, flattened(given))):
            if isinstance(thing, Handle | np.ndarray):
                layout, use = _layout(thing), next(uses)
                place = sum(type(operand.layout) is type(layout) for operand in operands)
                in_place = isinstance(thing, Handle) and bool(thing._resource.reads.spans)
                operands.append(Operand(name, use, layout, place, in_place))
                if use.writes:
                    written.append(i)
        return Overlaps(operands), tuple(written)
