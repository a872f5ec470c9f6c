"""A shader's calls on a GPU."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from cuda.core import ObjectCode
from numba import cuda

from numbatex.compilers.numba_types import DIALECT
from numbatex.device.advice import advise
from numbatex.host.contexts import gpu_context
from numbatex.host.gpu.current import current_gpu
from numbatex.host.texture import Surface
from numbatex.launch import arguments, parameters
from numbatex.launch.arguments import ArrayForm, Form, HandleForm, OtherForm, flattened
from numbatex.launch.gpu import read
from numbatex.launch.queueing import Queue
from numbatex.lifting.elements import Element
from numbatex.runtime import streams
from numbatex.runtime.driver import RelaxedCapture
from numbatex.runtime.launching import Function, PackedLaunch, Parameter
from numbatex.runtime.plans import Cache, Launch, Plan
from numbatex.runtime.views import DeviceView
from numbatex.shaders import frames, outputs, overlaps
from numbatex.shaders.frame_code import extent_count
from numbatex.shaders.kernels import MachineCode, ShaderKernels
from numbatex.shaders.outputs import Options
from numbatex.shaders.overlaps import Operand, Overlaps
from numbatex.shaders.settings import Settings
from numbatex.shaders.specialisations import Verdicts
from numbatex.spec.geometry import Shape


class _Call(NamedTuple):
    """All that the calls with one form of arguments have in common."""

    queue: Queue
    plan: Plan
    is_current: Callable[[], bool]
    overlaps: Overlaps | None = None
    #: A new ``out``, or else what stands in for one that overlaps an argument.
    new_array: outputs.NewArray | None = None
    #: For each array whose library counts writes: how to tell it, and the way to the array.
    written: tuple[tuple[Callable[[object], None], int], ...] = ()


def _values_in(form: Form) -> int:
    return 2 if isinstance(form, np.dtype) and form.kind == "c" else 1


def _layout(form: ArrayForm) -> DeviceView:
    return DeviceView(0, form.shape, form.strides, form.dtype, readonly=form.readonly)


def _require_usable(forms: Sequence[Form]) -> None:
    for form in flattened(forms):
        if isinstance(form, OtherForm):
            raise outputs.not_an_argument(form.kind)
        if isinstance(form, ArrayForm):
            outputs.require_readable(form.dtype)
            if not parameters.is_aligned(form, form.dtype.alignment) or not form.dtype.isnative:
                raise ValueError(f"an array is not aligned for {form.dtype}: pass one that is.")


class GpuShader:
    def __init__(self, function: FunctionType, settings: Settings) -> None:
        self._kernels, self._settings = ShaderKernels(function, settings), settings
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
        queue, plan, _, clashes, new_array, written = found
        if new_array and out is None:
            return self._fill_new_array(queue, new_array, given, stream)
        values = reading.values
        if clashes is not None and clashes.out_needs_copy(values, everything):
            queue.run(reading, stream, partial(self._by_copy, new_array, given, out, options))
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
        reading = read(given if out is None else (out, *given), (options, out is None))
        key = tuple(reading.forms)
        found = self._calls.get(key)
        if found is None or not found.is_current():
            found = self._new_call(key, given, out, options)
        return found.plan, reading.values

    def _fill_new_array(
        self, queue: Queue, new: outputs.NewArray, given: tuple[object, ...], stream: object
    ) -> Any:
        shape, dtype, options = new
        on = streams.exactly(stream, queue.library, queue.device)
        return self.call(given, gpu_context().empty(shape, dtype, on)[0], options, stream)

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
        forms = arguments.parsed(key[2:], gpu.ordinal)
        queue, outs = Queue(gpu, forms), [] if out is None else [forms.pop(0)]
        _require_usable(forms)
        with RelaxedCapture():
            if outs:
                shape, checked, outs[0] = _checked_out(out, outs[0], options)
                element = self._kernels.element(len(shape), _types(forms), checked.dtype)
                outputs.require_fit(element.result, checked, shape)
                new_array = outputs.stand_in(shape, element.result, checked.dtype)
            else:
                shape = outputs.new_shape(options)
                element = self._kernels.element(len(shape), _types(forms), options.dtype)
                new_array = outputs.new_array(shape, element.result, options.dtype)  # type: ignore[assignment]
            call = _Call(queue, Plan([]), element.is_current, None, new_array)
            if 0 not in shape and (outs or not new_array):
                shapes = [
                    f.shape for f in flattened(forms) if isinstance(f, ArrayForm | HandleForm)
                ]
                verdicts = self._kernels.verdicts(element, shape, shapes)
                if not self._settings.is_own:
                    call = self._with_uses(call, element, len(shape), outs, forms, given)
                call = call._replace(
                    plan=Plan(self._launches(element, verdicts, shape, outs, forms))
                )
        return self._calls.keep(key, call)

    def _with_uses(
        self,
        call: _Call,
        element: Element,
        rank: int,
        outs: list[Form],
        forms: list[Form],
        given: Any,
    ) -> _Call:
        names = [overlaps.OUT] * len(outs) + list(overlaps.names_in(self._kernels.function, given))
        uses = iter([overlaps.out_use(rank)] * len(outs) + element.uses)
        operands, written, value_count, handle_count = [], [], 0, 0
        for i, (name, form) in enumerate(zip(names, flattened(outs + forms))):
            if isinstance(form, HandleForm):
                operands.append(
                    Operand(name, next(uses), form.description, handle_count, form.in_place)
                )
                handle_count += 1
            elif isinstance(form, ArrayForm):
                operands.append(Operand(name, next(uses), _layout(form), value_count))
                if operands[-1].use.writes and form.library.counts_writes:
                    written.append((form.library.mark_written, i - len(outs)))
            value_count += _values_in(form)
        return call._replace(overlaps=Overlaps(operands) or None, written=tuple(written))

    def _launches(
        self,
        element: Element,
        verdicts: Verdicts,
        shape: Shape,
        outs: list[Form],
        forms: list[Form],
    ) -> list[Launch]:
        frame, device = self._kernels.frame(element, shape), cuda.get_current_device()
        out_types, cc = _types(outs), tuple(device.compute_capability)
        code = self._kernels.machine_code(element, verdicts, frame, out_types, cc)
        for message in self._kernels.advice(element, out_types):
            advise(message)
        function, lead = self._loaded(code), frames.lead(frame, shape, device.MULTIPROCESSOR_COUNT)
        handles = (f for f in forms if isinstance(f, HandleForm) and extent_count(f.description))
        rest = [Parameter("i", extent) for handle in handles for extent in handle.shape]
        rest += parameters.of_kernel(DIALECT, outs + forms, out_types + element.types)
        return [
            Launch(
                PackedLaunch(
                    function, [*(Parameter("q", n) for n in (*shape, *first, *lead)), *rest]
                ),
                (*grid, frames.THREADS, 1, 1),
            )
            for grid, first in frames.launches(frame, shape)
        ]

    def _loaded(self, code: MachineCode) -> Function:
        key = current_gpu().identity, code.cubin
        if key not in self._functions:
            kernel = ObjectCode.from_cubin(code.cubin).get_kernel(code.entry)
            self._functions[key] = Function.of_kernel(kernel.handle, kernel)
        return self._functions[key]


def _types(forms: Sequence[Form]) -> tuple[Any, ...]:
    return tuple(parameters.type_of(DIALECT, form) for form in forms)


def _checked_out(out: object, form: Form, options: Options) -> tuple[Shape, Any, Form]:
    """The shape, what ``require_fit`` takes, and the form with any channels last."""
    if isinstance(out, Surface):
        return outputs.checked_out(out, options)[0], out, form
    if not isinstance(form, ArrayForm):
        raise outputs.not_an_output(out)
    shape, view = outputs.checked_out(_layout(form), options)
    assert view is not None
    if not parameters.is_aligned(form, form.dtype.alignment):
        raise ValueError(f"out is not aligned for {form.dtype}: pass an array that is.")
    return shape, view, form._replace(shape=view.shape, strides=view.strides)
