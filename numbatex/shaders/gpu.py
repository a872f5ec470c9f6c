"""A shader's calls on a GPU."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from cuda.bindings import driver as cu
from numba import cuda

from numbatex.compilers.numba_types import DIALECT
from numbatex.device.advice import advise
from numbatex.host.gpu.current import current_gpu
from numbatex.host.gpu.reaper import Owned
from numbatex.host.texture import Surface
from numbatex.launch import arguments, parameters
from numbatex.launch.arguments import (
    ArrayForm,
    Form,
    HandleForm,
    OtherForm,
    Reading,
    TupleForm,
    ValueForm,
    flattened,
)
from numbatex.launch.gpu import read
from numbatex.launch.queueing import Queue
from numbatex.lifting.results import Element
from numbatex.runtime import streams
from numbatex.runtime.adapters import OTHER
from numbatex.runtime.driver import RelaxedCapture, call
from numbatex.runtime.launching import Function, PackedLaunch, Parameter
from numbatex.runtime.plans import Cache, Launch, Plan
from numbatex.runtime.views import DeviceView, packed_strides
from numbatex.shaders import frames, gpu_sweeps, new_arrays, outputs, overlaps
from numbatex.shaders.frames import extent_count
from numbatex.shaders.gpu_memory import GpuFerry, GpuMaker
from numbatex.shaders.kernels import ByValue, MachineCode, ShaderKernels
from numbatex.shaders.new_arrays import Making, Output
from numbatex.shaders.outlines import Outline, outline
from numbatex.shaders.outputs import Options
from numbatex.shaders.overlaps import BY_VALUE, Memory, Overlaps
from numbatex.shaders.settings import Settings
from numbatex.shaders.sources import Source
from numbatex.shaders.specialisations import Verdicts
from numbatex.shaders.sweeps import Sizes, Sweep
from numbatex.spec.geometry import Shape


class _Call(NamedTuple):
    """All that the calls with one form of arguments have in common."""

    queue: Queue
    plan: Plan
    is_current: Callable[[], bool]
    overlaps: Overlaps | None = None
    making: Making | None = None
    stand_in: outputs.NewArray | None = None
    #: For each array whose library counts writes: how to tell it, and the array's place among the
    #: flattened arguments, which is -1 for ``out``.
    written: tuple[tuple[Callable[[object], None], int], ...] = ()
    #: The places of all the arguments that are written.
    changed: tuple[int, ...] = ()


def _read_output(reading: Reading, output: Output) -> None:
    reading.forms.append(("other", (output.dtype, output.shape)))


arguments.READERS[Output] = _read_output


def _as_if_made(form: Form) -> Form:
    """An ``Output`` has the form of the array that will be made for it."""
    if isinstance(form, TupleForm):
        return form._replace(items=tuple(map(_as_if_made, form.items)))
    if isinstance(form, OtherForm) and isinstance(form.kind, tuple):
        dtype, shape = form.kind
        return ArrayForm(OTHER, dtype, shape, packed_strides(shape, dtype.itemsize), 0, None, False)
    return form


def _memory(forms: Sequence[Form]) -> Iterator[Memory | None]:
    values = handles = 0
    for form in flattened(forms):
        if isinstance(form, HandleForm):
            yield Memory(form.description, form.shape, handles, form.in_place)
            handles += 1
        elif isinstance(form, ValueForm):
            yield Memory(DeviceView.packed(0, form.shape, form.dtype), form.shape, BY_VALUE)
        else:
            yield Memory(_layout(form), form.shape, values) if isinstance(form, ArrayForm) else None
        values += arguments.value_count(form)


def _layout(form: ArrayForm) -> DeviceView:
    return DeviceView(0, form.shape, form.strides, form.dtype, readonly=form.readonly)


def _require_usable(forms: Sequence[Form]) -> None:
    for form in flattened(forms):
        if isinstance(form, OtherForm):
            raise outputs.not_an_argument(form.kind)
        if isinstance(form, ArrayForm):
            outputs.require_readable(form.dtype)
            if not parameters.is_aligned(form, form.dtype.alignment):
                raise ValueError(f"an array is not aligned for {form.dtype}: pass one that is.")


class GpuShader:
    def __init__(self, source: Source, settings: Settings) -> None:
        self._kernels, self._settings = ShaderKernels(source, settings), settings
        self._calls = Cache[_Call]()
        #: These stay loaded, as a CUDA graph may have captured any of them.
        self._functions: dict[tuple[object, ...], Function] = {}
        self._copiers: dict[int | None, GpuShader] = {}
        current_gpu()

    def call(self, given: tuple[object, ...], out: Any, options: Options, stream: object) -> Any:
        everything = given if out is None else (out, *given)
        reading = read(everything, (options, out is None))
        key = tuple(reading.forms)
        found = self._calls.get(key)
        if found is None or not found.is_current():
            found = self._new_call(key, given, out, options)
        queue, plan, _, clashes, making, stand_in, written, _ = found
        if making:
            library = options.library or new_arrays.library_of(everything, on_gpu=True)
            maker = GpuMaker(library, queue, stream)
            run = partial(self.call, stream=stream)
            return making.results(given, out, options, maker.new, run, maker.adopted)
        values = reading.values
        if clashes is not None and clashes.out_needs_copy(values, everything):
            queue.run(reading, stream, partial(self._by_copy, stand_in, given, out, options))
        elif stream is None and queue.has_one_library and not reading.streams:
            plan.play(values, streams.current(queue.library, queue.device))
        else:
            queue.run(reading, stream, partial(plan.play, values))
        for mark_written, place in written:
            mark_written(everything[0] if place < 0 else tuple(outputs.flattened(given))[place])
        return out

    def planned(
        self, given: tuple[object, ...], out: Any, options: Options
    ) -> tuple[Plan, list[Any]]:
        """A plan and its values, for a call that orders no streams and makes no array."""
        found, values = self._found(given, out, options)
        return found.plan, values

    def written(self, given: tuple[object, ...], out: Any, options: Options) -> tuple[int, ...]:
        return self._found(given, out, options)[0].changed

    def ferry(self, everything: tuple[object, ...], stream: object) -> GpuFerry:
        return GpuFerry(new_arrays.library_of(everything, on_gpu=True), stream)

    def _found(
        self, given: tuple[object, ...], out: Any, options: Options
    ) -> tuple[_Call, list[Any]]:
        reading = read(given if out is None else (out, *given), (options, out is None))
        key = tuple(reading.forms)
        found = self._calls.get(key)
        if found is None or not found.is_current():
            found = self._new_call(key, given, out, options)
        return found, reading.values

    def _by_copy(
        self, new: Any, given: tuple[object, ...], out: Any, options: Options, stream: int
    ) -> None:
        shape, dtype, filling = new
        with (
            RelaxedCapture(),
            current_gpu().scratch(math.prod(shape) * dtype.itemsize, stream) as at,
        ):
            separate = DeviceView.packed(at, shape, dtype)
            plan, values = self.planned(given, separate, filling)
            plan.play(values, stream)
            channels = shape[-1] if filling.channel_axis else None
            if channels not in self._copiers:
                self._copiers[channels] = GpuShader(*overlaps.copying(channels))
            copy = Options(None, None, options.channel_axis)
            plan, values = self._copiers[channels].planned((separate,), out, copy)
            plan.play(values, stream)

    def _new_call(
        self, key: tuple[object, ...], given: tuple[object, ...], out: object, options: Options
    ) -> _Call:
        gpu = current_gpu()
        forms = arguments.parsed(key[2:], gpu.ordinal, is_for_shader=True)
        queue, outs = Queue(gpu, forms), [] if out is None else [forms.pop(0)]
        forms = list(map(_as_if_made, forms))
        target = _layout(outs[0]) if outs and isinstance(outs[0], ArrayForm) else out
        if not isinstance(target, Surface | DeviceView | None):
            raise outputs.not_an_output(out)
        _require_usable(outs + forms)
        memory = list(_memory(outs + forms))
        with RelaxedCapture():
            found = outline(self._kernels, given, _types(forms), target, memory, options)
            if found.view and isinstance(outs[0], ArrayForm):
                outs = [outs[0]._replace(shape=found.view.shape, strides=found.view.strides)]
            if found.reduction or found.sums:
                plan = gpu_sweeps.planned(self, _helper, found, queue, outs, forms)
            else:
                plan = Plan(self._launches(found, outs, forms) if found.has_work else [])
        leaves = list(flattened(forms))
        changed = [*((form, -1) for form in outs), *((leaves[i], i) for i in found.written)]
        written = tuple(
            (form.library.mark_written, place)
            for form, place in changed
            if isinstance(form, ArrayForm) and form.library.counts_writes
        )
        is_current = found.element.is_current
        made = _Call(
            queue,
            plan,
            is_current,
            found.overlaps,
            found.making,
            found.stand_in,
            written,
            found.written,
        )
        return self._calls.keep(key, made)

    def _launches(self, found: Outline, outs: list[Form], forms: list[Form]) -> list[Launch]:
        element, shape, verdicts = found.element, found.shape, found.verdicts
        frame, device = self._kernels.frame(element, shape), cuda.get_current_device()
        out_types, cc = _types(outs), tuple(device.compute_capability)
        code = self._kernels.machine_code(element, verdicts, frame, out_types, cc, _by_value(forms))
        for message in self._kernels.advice(element, out_types):
            advise(message)
        function, lead = self._loaded(code), frames.lead(frame, shape, device.MULTIPROCESSOR_COUNT)
        rest = _parameters(element, outs, forms)
        return [
            Launch(
                PackedLaunch(
                    function, [*(Parameter("q", n) for n in (*shape, *first, *lead)), *rest]
                ),
                (*grid, frames.THREADS, 1, 1),
            )
            for grid, first in frames.launches(frame, shape)
        ]

    def sweep(
        self,
        found: Outline | None,
        sweep: Sweep,
        shape: Shape,
        sizes: Sizes,
        outs: Sequence[Form],
        forms: Sequence[Form],
    ) -> Launch:
        """One of the library's own shaders needs no outline."""
        element = found.element if found else self._kernels.element(len(shape), _types(forms), None)
        function = self._sweep_function(
            element, found and found.verdicts, sweep, _types(outs), _by_value(forms)
        )
        numbers = [Parameter("q", number) for number in outputs.flattened((shape, sizes))]
        packed = PackedLaunch(function, numbers + _parameters(element, outs, forms))
        return Launch(packed, (math.prod(sizes.counts), 1, 1, frames.THREADS, 1, 1))

    def _sweep_function(
        self,
        element: Element,
        verdicts: Verdicts,
        sweep: Sweep,
        outs: tuple[Any, ...],
        values: ByValue,
    ) -> Function:
        cc = tuple(cuda.get_current_device().compute_capability)
        code = self._kernels.machine_code(element, verdicts, sweep, outs, cc, values)
        for message in self._kernels.advice(element, ()):
            advise(message)
        return self._loaded(code)

    def _loaded(self, code: MachineCode) -> Function:
        gpu = current_gpu()
        key = gpu.identity, code.cubin
        if key not in self._functions:
            gpu.reaper.keep_within_bound()
            module = Owned(gpu.reaper, cu.cuModuleUnload, call(cu.cuModuleLoadData, code.cubin))
            handle = call(cu.cuModuleGetFunction, module.handle, code.entry.encode())
            self._functions[key] = Function(handle, module)
        return self._functions[key]


#: One of the library's own shaders, which every call shares.
_helper = cache(GpuShader)


def _parameters(element: Element, outs: Sequence[Form], forms: Sequence[Form]) -> list[Parameter]:
    """Those that follow a frame's own numbers."""
    handles = (f for f in forms if isinstance(f, HandleForm) and extent_count(f.description))
    extents = [Parameter("i", extent) for handle in handles for extent in handle.shape]
    return extents + parameters.of_kernel(DIALECT, [*outs, *forms], _types(outs) + element.types)


def _by_value(forms: Sequence[Form]) -> ByValue:
    leaves = list(flattened(forms))
    return tuple(
        (i - len(leaves), f.shape) for i, f in enumerate(leaves) if isinstance(f, ValueForm)
    )


def _types(forms: Sequence[Form]) -> tuple[Any, ...]:
    return tuple(parameters.type_of(DIALECT, form) for form in forms)
