"""A shader's calls on a GPU."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from cuda.bindings import driver as cu
from numba import cuda

from numbatex.device.advice import advise
from numbatex.host.gpu.current import current_gpu
from numbatex.host.gpu.reaper import Owned
from numbatex.host.texture import Surface
from numbatex.launch import arguments
from numbatex.launch.arguments import ArrayForm, Form, Reading, flattened
from numbatex.launch.gpu import read
from numbatex.launch.queueing import Queue
from numbatex.lifting.results import Element, Layout
from numbatex.runtime.driver import RelaxedCapture, call
from numbatex.runtime.launching import Function, PackedLaunch, Parameter
from numbatex.runtime.plans import Cache, Launch, Plan
from numbatex.runtime.repeats import NotRepeatable, Repeats
from numbatex.runtime.views import DeviceView
from numbatex.shaders import frames, gpu_forms, gpu_sweeps, new_arrays, outputs, overlaps
from numbatex.shaders.gpu_calls import Call, repeat_of
from numbatex.shaders.gpu_memory import GpuFerry, GpuMaker
from numbatex.shaders.kernels import ByValue, MachineCode, ShaderKernels
from numbatex.shaders.outlines import Outline, outline
from numbatex.shaders.outputs import Options
from numbatex.shaders.settings import Settings
from numbatex.shaders.sources import Source
from numbatex.shaders.specialisations import Verdicts
from numbatex.shaders.sweeps import Sizes, Sweep
from numbatex.spec.geometry import Shape


class GpuShader:
    def __init__(self, source: Source, settings: Settings, repeats: Repeats | None = None) -> None:
        """It adds to ``repeats``, which its caller may try first."""
        self._kernels, self._settings = ShaderKernels(source, settings), settings
        self._calls, self._repeats = Cache[Call](), Repeats() if repeats is None else repeats
        #: These stay loaded, as a CUDA graph may have captured any of them.
        self._functions: dict[tuple[object, ...], Function] = {}
        self._copiers: dict[int | None, GpuShader] = {}
        current_gpu()

    def call(self, given: tuple[object, ...], out: Any, options: Options, stream: object) -> Any:
        found, reading = self._found(given, out, options)
        is_usual = stream is None and not reading.streams
        if is_usual and found.repeat and (made := found.repeat(given, out)) is not NotImplemented:
            self._repeats.add(options, found.repeat)
            return made
        if found.making:
            made, then, values = self._making(found, given, out, options, stream)
        else:
            made, then, values = out, found, reading.values
            self._play(found, reading, given, out, options, stream)
        if is_usual and found.misses.ask_for_repeat():
            with suppress(NotRepeatable):
                found.repeat = repeat_of(found, then, given, out, options, values)
        return made

    def _play(
        self,
        found: Call,
        reading: Reading,
        given: tuple[object, ...],
        out: Any,
        options: Options,
        stream: object,
    ) -> None:
        queue, values = found.queue, reading.values
        if found.overlaps is not None and found.overlaps.out_needs_copy(values, (out, given)):
            queue.run(reading, stream, partial(self._by_copy, found.stand_in, given, out, options))
        else:
            queue.run(reading, stream, partial(found.plan.play, values))
        for mark_written, place in found.written:
            mark_written(out if place < 0 else tuple(outputs.flattened(given))[place])

    def _making(
        self, found: Call, given: tuple[object, ...], out: Any, options: Options, stream: object
    ) -> tuple[Any, Call, list[Any]]:
        """The results, and the call that filled them with its values."""
        library = options.library or new_arrays.library_of((out, *given), on_gpu=True)
        making, maker, filling = found.making, GpuMaker(library, found.queue, stream), []
        assert making is not None

        def run(given: tuple[object, ...], out: Any, options: Options) -> None:
            then, reading = self._found(given, out, options)
            self._play(then, reading, given, out, options, stream)
            filling.append((then, reading.values))

        try:
            return making.results(given, out, options, maker.new, run, maker.adopted), *filling[0]
        finally:
            maker.close()

    def planned(
        self, given: tuple[object, ...], out: Any, options: Options
    ) -> tuple[Plan, list[Any]]:
        """A plan and its values, for a call that orders no streams and makes no array."""
        found, reading = self._found(given, out, options)
        return found.plan, reading.values

    def making(self, given: tuple[object, ...], options: Options) -> new_arrays.Making | None:
        return self._found(given, None, options)[0].making

    def written(self, given: tuple[object, ...], out: Any, options: Options) -> tuple[int, ...]:
        return self._found(given, out, options)[0].changed

    def ferry(self, everything: tuple[object, ...], stream: object) -> GpuFerry:
        return GpuFerry(new_arrays.library_of(everything, on_gpu=True), stream)

    def _found(self, given: tuple[object, ...], out: Any, options: Options) -> tuple[Call, Reading]:
        reading = read(given if out is None else (out, *given), (options, out is None))
        key = tuple(reading.forms)
        found = self._calls.get(key)
        if found is None or not found.is_current():
            found = self._new_call(key, given, out, options)
        return found, reading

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
    ) -> Call:
        gpu = current_gpu()
        forms = arguments.parsed(key[2:], gpu.ordinal, is_for_shader=True)
        queue, outs = Queue(gpu, forms), [] if out is None else [forms.pop(0)]
        forms = list(map(gpu_forms.as_if_made, forms))
        target = gpu_forms.layout_of(outs[0]) if outs and isinstance(outs[0], ArrayForm) else out
        if not isinstance(target, Surface | DeviceView | None):
            raise outputs.not_an_output(out)
        gpu_forms.require_usable(outs + forms)
        memory = list(gpu_forms.memory_of(outs + forms))
        with RelaxedCapture():
            found = outline(
                self._kernels, given, gpu_forms.types_of(forms), target, memory, options
            )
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
        checks = found.element.is_current, found.overlaps
        made = Call(queue, plan, *checks, found.making, found.stand_in, written, found.written)
        return self._calls.keep(key, made)

    def _launches(self, found: Outline, outs: list[Form], forms: list[Form]) -> list[Launch]:
        element, shape, verdicts = found.element, found.shape, found.verdicts
        frame, device = self._kernels.frame(element, shape), cuda.get_current_device()
        frame = frame._replace(layout=self._layout(element, shape, outs, forms))
        out_types, cc = gpu_forms.types_of(outs), tuple(device.compute_capability)
        code = self._kernels.machine_code(
            element, verdicts, frame, out_types, cc, gpu_forms.by_value(forms)
        )
        for message in self._kernels.advice(element, out_types):
            advise(message)
        function, lead = self._loaded(code), frames.lead(frame, shape, device.MULTIPROCESSOR_COUNT)
        rest = gpu_forms.parameters_of(element, outs, forms)
        return [
            Launch(
                PackedLaunch(
                    function, [*(Parameter("q", n) for n in (*shape, *first, *lead)), *rest]
                ),
                (*grid, frames.THREADS, 1, 1),
            )
            for grid, first in frames.launches(frame, shape)
        ]

    def _layout(
        self, element: Element, shape: Shape, outs: Sequence[Form], forms: Sequence[Form]
    ) -> Layout:
        """The library's own shaders are told what they need, so one kernel serves more calls."""
        if self._settings.is_own:
            return Layout()
        return gpu_forms.kernel_layout(element, shape, outs, forms)

    def is_double(self, element: Element) -> bool:
        return self._kernels.is_double(element.types)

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
        element = (
            found.element
            if found
            else self._kernels.element(len(shape), gpu_forms.types_of(forms), None)
        )
        function = self._sweep_function(
            element,
            found and found.verdicts,
            sweep._replace(layout=self._layout(element, shape, outs, forms)),
            gpu_forms.types_of(outs),
            gpu_forms.by_value(forms),
        )
        # The totals hold float64 whatever the user meant.
        own = (self._kernels.array_type(found.view.dtype, 1, "C"),) if found and found.view else ()
        for message in self._kernels.advice(element, own):
            advise(message)
        numbers = [Parameter("q", number) for number in outputs.flattened((shape, sizes))]
        packed = PackedLaunch(function, numbers + gpu_forms.parameters_of(element, outs, forms))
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
        return self._loaded(self._kernels.machine_code(element, verdicts, sweep, outs, cc, values))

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
