"""A shader's calls on a GPU."""

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from cuda.core import ObjectCode
from numba import cuda

from numbatex.compilers.numba_types import DIALECT
from numbatex.host.contexts import gpu_context
from numbatex.host.gpu.current import current_gpu
from numbatex.host.texture import Surface
from numbatex.launch import arguments, parameters
from numbatex.launch.arguments import ArrayForm, Form, HandleForm, OtherForm, TupleForm, flattened
from numbatex.launch.gpu import read
from numbatex.launch.queueing import Queue
from numbatex.runtime import adapters, streams, views
from numbatex.runtime.driver import RelaxedCapture
from numbatex.runtime.launching import Function, PackedLaunch, Parameter
from numbatex.runtime.plans import Cache, Launch, Plan
from numbatex.runtime.views import DeviceView
from numbatex.shaders import frames, outputs
from numbatex.shaders.kernels import MachineCode, ShaderKernels, extent_count
from numbatex.shaders.outputs import Options
from numbatex.shaders.settings import Settings
from numbatex.spec.geometry import Shape

#: The shape and the dtype of a call's own ``out``, and the options that fill it.
_NewArray = tuple[Shape, np.dtype, Options]


class _Call(NamedTuple):
    """All that the calls with one form of arguments have in common."""

    queue: Queue
    plan: Plan
    #: The bytes that an array ``out`` covers, counted from its address, if a texture could too.
    reach: tuple[int, int] | None = None
    new_array: _NewArray | None = None
    #: Tells the library of ``out`` of the write, if it counts them.
    mark_written: Callable[[object], None] | None = None


class GpuShader:
    def __init__(self, function: FunctionType, settings: Settings) -> None:
        self._kernels, self._settings = ShaderKernels(function, settings), settings
        self._calls = Cache[_Call]()
        self._functions: dict[tuple[object, ...], Function] = {}
        current_gpu()

    def call(self, given: tuple[object, ...], out: Any, options: Options, stream: object) -> Any:
        reading = read(given if out is None else (out, *given), (options, out is None))
        key = tuple(reading.forms)
        found = self._calls.get(key) or self._new_call(key, out, options)
        queue, plan, reach, new_array, mark_written = found
        if new_array:
            return self._fill_new_array(queue, new_array, given, stream)
        values = reading.values
        if reach:
            outputs.require_coherent((values[0] + reach[0], values[0] + reach[1]), given)
        elif isinstance(out, Surface):
            outputs.require_coherent(out._resource, given)
        if stream is None and queue.has_one_library and not reading.streams:
            plan.play(values, streams.current(queue.library, queue.device))
        else:
            queue.run(reading, stream, partial(plan.play, values))
        if mark_written:
            mark_written(out)
        return out

    def planned(
        self, given: tuple[object, ...], out: Any, options: Options
    ) -> tuple[Plan, list[Any]]:
        """A plan and its values, for a call that orders no streams and makes no array."""
        reading = read(given if out is None else (out, *given), (options, out is None))
        key = tuple(reading.forms)
        return (self._calls.get(key) or self._new_call(key, out, options)).plan, reading.values

    def _fill_new_array(
        self, queue: Queue, new: _NewArray, given: tuple[object, ...], stream: object
    ) -> Any:
        shape, dtype, options = new
        on = streams.exactly(stream, queue.library, queue.device)
        return self.call(given, gpu_context().empty(shape, dtype, on)[0], options, stream)

    def _in_shader(self, form: Form) -> Form:
        if isinstance(form, OtherForm):
            raise outputs.not_an_argument(form.kind)
        if isinstance(form, TupleForm):
            return TupleForm(form.kind, tuple(map(self._in_shader, form.items)))
        return self._settings.scalar_dtype(form) if isinstance(form, np.dtype) else form

    def _new_call(self, key: tuple[object, ...], out: object, options: Options) -> _Call:
        gpu = current_gpu()
        forms = arguments.parsed(key[2:], gpu.ordinal)
        queue, target = Queue(gpu, forms), None if out is None else forms.pop(0)
        forms = list(map(self._in_shader, forms))
        with RelaxedCapture():
            if target is None:
                call = self._without_out(queue, forms, options)
            else:
                call = self._with_out(queue, forms, options, out, target)
        return self._calls.keep(key, call)

    def _without_out(self, queue: Queue, forms: list[Form], options: Options) -> _Call:
        shape = outputs.new_shape(options)
        result, reads = self._kernels.result(len(shape), _types(forms))
        made = outputs.new_array(shape, result, options.dtype)
        if made is None:
            return _Call(queue, Plan(self._launches(shape, reads, [], forms)))
        filling = Options(None, None, -1 if len(made[0]) > len(shape) else None)
        return _Call(queue, Plan([]), new_array=(*made, filling))

    def _with_out(
        self, queue: Queue, forms: list[Form], options: Options, out: object, target: Form
    ) -> _Call:
        checked: Surface | DeviceView
        if isinstance(out, Surface):
            shape, checked, reach = outputs.checked_out(out, options)[0], out, None
        elif isinstance(target, ArrayForm):
            blank = DeviceView(
                0, target.shape, target.strides, target.dtype, readonly=target.readonly
            )
            shape, view = outputs.checked_out(blank, options)
            assert view is not None
            in_place = any(isinstance(f, HandleForm) and f.in_place for f in flattened(forms))
            checked, reach = view, views.byte_bounds(view) if in_place else None
            target = target._replace(shape=view.shape, strides=view.strides)
            if not parameters.is_aligned(target, target.dtype.alignment):
                raise ValueError(f"out is not aligned for {target.dtype}: pass an array that is.")
        else:
            raise outputs.not_an_output(out)
        result, reads = self._kernels.result(len(shape), _types(forms))
        outputs.require_fit(result, checked, shape)
        plan = Plan(self._launches(shape, reads, [target], forms))
        library = adapters.of(out)
        return _Call(
            queue, plan, reach, None, library.mark_written if library.counts_writes else None
        )

    def _launches(
        self, shape: Shape, reads: int, target: list[Form], forms: list[Form]
    ) -> list[Launch]:
        if 0 in shape:
            return []
        frame = self._kernels.frame(shape, reads, bool(target), _types(forms))
        device = cuda.get_current_device()
        out, cc = (*_types(target), None)[0], tuple(device.compute_capability)
        lead = frames.lead(frame, shape, device.MULTIPROCESSOR_COUNT)
        function = self._loaded(self._kernels.machine_code(frame, out, _types(forms), cc))
        rest = parameters.numba_cuda_parameters(DIALECT, target + forms, _types(target + forms))
        handles = (f for f, kind in zip(forms, _types(forms)) if extent_count(kind))
        rest[:0] = [
            Parameter("i", n) for f in handles if isinstance(f, HandleForm) for n in f.shape
        ]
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
