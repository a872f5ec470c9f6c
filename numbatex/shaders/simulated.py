"""A shader's calls under Numba's simulator, which run Python that is made from its program."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numba import cuda

from numbatex.device.advice import advise
from numbatex.device.evaluate import as_function
from numbatex.errors import KernelMisuseError
from numbatex.handle import closables_in
from numbatex.internals.numba_cuda import DeviceArray, simulated_memory
from numbatex.ir.kinds import Kind
from numbatex.ir.program import Program
from numbatex.launch.arguments import is_passed_by_value
from numbatex.launch.launcher import refuse_host_arrays
from numbatex.lifting.cuda_names import KernelFeatureError
from numbatex.lifting.elements import TypingError
from numbatex.lifting.opcodes import NAMES
from numbatex.lifting.passes import bounds, long_sums
from numbatex.lifting.references import References
from numbatex.lifting.results import Element, Result, Types
from numbatex.lifting.symbols import like
from numbatex.runtime import streams
from numbatex.runtime.adapters import OTHER, Adapter
from numbatex.shaders import debugged, host_arguments, outputs, overlaps, reductions
from numbatex.shaders.cpu import ByValue, CpuShader
from numbatex.shaders.cpu_kernels import CpuKernels, Loop
from numbatex.shaders.frame_code import Parts, cpu_frame
from numbatex.shaders.new_arrays import Output, replaced
from numbatex.shaders.outlines import Outline
from numbatex.shaders.outputs import Options, flattened
from numbatex.shaders.settings import Settings
from numbatex.shaders.sources import Derived, Source
from numbatex.shaders.specialisations import Verdicts
from numbatex.shaders.sweeps import Sweep
from numbatex.spec.description import Description
from numbatex.spec.geometry import Shape


class _NeedsOwnPythonError(Exception):
    """Only the user's own function can do what the shader asks."""


def _typed(dialect: Any, kind: Any, given: Any) -> Any:
    """Compiled code rounds a float argument as it takes it."""
    if isinstance(given, tuple):
        return like(given, [_typed(dialect, *pair) for pair in zip(kind, given)])
    return (
        dialect.dtype_of(kind).type(given)
        if isinstance(given, float | complex | np.inexact)
        else given
    )


class _PythonKernels(CpuKernels):
    def compiled(
        self, function: Callable[..., object], kinds: tuple[Kind, ...]
    ) -> tuple[object, Kind]:
        if any(isinstance(kind, Description) for kind in kinds):
            raise _NeedsOwnPythonError
        try:
            return super().compiled(function, kinds)
        except KernelMisuseError:  # The simulator's own random numbers are plain Python.
            raise _NeedsOwnPythonError from None

    def element(
        self,
        rank: int,
        types: Types,
        stored: np.dtype | None,
        shapes: Sequence[Shape] = (),
        references: References | None = None,
    ) -> Element:
        references = References()
        try:
            found = super().element(rank, types, stored, shapes, references)
        except TypingError as error:
            if isinstance(error.reason, KernelFeatureError) or not debugged.has_print(
                references.codes
            ):
                raise
            raise _NeedsOwnPythonError from None
        if debugged.has_print(references.codes):
            self._elements.clear()
            raise _NeedsOwnPythonError
        for message in found.advice:
            advise(message)
        return found

    def _program(self, element: Element, verdicts: Verdicts) -> Program:
        """It keeps every check."""
        long = bounds.long_loops(element.program, verdicts) if verdicts else ()
        return long_sums.compensated(element.program, long)

    def loop(self, element: Element, verdicts: Verdicts, outs: Types) -> Loop:
        everything = self.loop_types(element, outs)
        if any(map(self.is_narrow, self.dialect.leaf_types(everything))):
            frame = cpu_frame(Parts(self._program(element, verdicts)), len(outs))
            return self._in_python(self.frame_program(frame, everything), everything)
        run = self._code.get((element, verdicts)) or self._code.keep(
            (element, verdicts), as_function(self._program(element, verdicts), **NAMES)
        )

        def loop(everything: tuple[Any, ...]) -> None:
            shape, _, _, *arguments = everything
            with np.errstate(over="ignore"):
                typed = _typed(self.dialect, element.types, tuple(arguments[len(outs) :]))
            # All are computed before any is stored, so an error leaves `out` as it was.
            values = [run(at, *typed) for at in np.ndindex(shape)]
            for out in arguments[: len(outs)]:
                for at, value in zip(np.ndindex(shape), values):
                    out[at] = value[0] if isinstance(value, tuple) and len(value) == 1 else value

        return loop

    def sweep(self, element: Element, verdicts: Verdicts, sweep: Sweep, outs: Types) -> Loop:
        everything, key = self.sweep_types(element, outs), (element, verdicts, sweep, outs)
        if (program := self._code.get(key)) is None:
            frame = self.sweep_frame(
                self._program(element, verdicts), sweep, len(outs), on_gpu=False
            )
            program = self._code.keep(key, self.frame_program(frame, everything))
        return self._in_python(program, everything)

    def _in_python(self, frame: Program, everything: Types) -> Loop:
        run = as_function(frame, **NAMES)

        def loop(given: tuple[Any, ...]) -> None:
            with np.errstate(over="ignore"):
                typed = _typed(self.dialect, everything, given)
            run(*typed)

        return loop


def _memory(given: Any) -> Any:
    if isinstance(given, tuple):
        return like(given, map(_memory, given))
    return simulated_memory(given) if isinstance(given, DeviceArray) else given


def _with_values(given: Any) -> Any:
    if isinstance(given, tuple):
        return like(given, map(_with_values, given))
    if is_passed_by_value(given):
        given = given.copy().view(ByValue)
        given.flags.writeable = False
    return given


class _Ferry:
    def __init__(self, stream: object) -> None:
        self.stream = stream

    def blank(self, like: np.ndarray) -> Any:
        return cuda.to_device(np.zeros(like.shape, like.dtype.newbyteorder("=")))

    def close(self) -> None:
        return

    def upload(self, source: np.ndarray) -> Any:
        simulated_memory(target := self.blank(source))[...] = source
        return target

    def download(self, source: Any, target: np.ndarray) -> None:
        target[...] = simulated_memory(source)


class SimulatedShader(CpuShader):
    kernels_class = _PythonKernels

    def __init__(self, source: Source, settings: Settings, on_cpu: bool) -> None:
        super().__init__(source, settings)
        self._on_cpu = on_cpu

    def _in_kernel(self, work: Callable[[], None], arguments: tuple[object, ...]) -> None:
        """The sanitizer watches the handles of a simulated launch."""
        errors: list[Exception] = []

        def kernel(handles: object) -> None:
            try:
                work()
            except Exception as error:  # The simulator would put its thread's index in front.
                errors.append(error)

        cuda.jit(kernel)[1, 1](() if self._on_cpu else tuple(closables_in(arguments)))
        if errors:
            raise errors[0]

    def _run(self, call: Outline, loop: Loop, arguments: tuple[object, ...]) -> None:
        self._in_kernel(lambda: loop((call.shape, 0, math.prod(call.shape), *arguments)), arguments)

    def _share(
        self, arguments: tuple[object, ...], work: Callable[[int, int], Any], count: int, most: int
    ) -> None:
        self._in_kernel(lambda: work(0, count), arguments)

    def _taken(self, given: Any, writable: bool = False) -> Any:
        return super()._taken(given, writable) if self._on_cpu else _memory(given)

    def _taken_for_writing(self, given: tuple[object, ...], places: tuple[int, ...]) -> Any:
        return super()._taken_for_writing(given, places) if self._on_cpu else _memory(given)

    def _new(self, shape: Shape, dtype: np.dtype, is_zeroed: bool) -> Any:
        array = super()._new(shape, dtype, is_zeroed)
        return array if self._on_cpu else cuda.to_device(array)

    def _library(self, given: tuple[object, ...]) -> Adapter:
        return super()._library(given) if self._on_cpu else OTHER

    def _copier(self, channels: int | None) -> CpuShader:
        return SimulatedShader(*overlaps.copying(channels), self._on_cpu)

    def ferry(self, everything: tuple[object, ...], stream: object) -> _Ferry:
        return _Ferry(stream)

    def written(
        self, given: tuple[object, ...], out: Any, options: Options
    ) -> tuple[int, ...] | None:
        with suppress(_NeedsOwnPythonError):
            if not debugged.is_under_debugger():
                return self._found(self._taken(_with_values(given)), self._taken(out), options)[
                    0
                ].written
        return None

    def call(self, given: tuple[object, ...], out: Any, options: Options, stream: object) -> Any:
        streams.resolve(stream)
        if not self._on_cpu:
            refuse_host_arrays([out, *(x for x in flattened(given) if not is_passed_by_value(x))])
            given = _with_values(given)
        is_derived = isinstance(self._kernels.source, Derived)
        try:
            if is_derived or not debugged.is_under_debugger():
                return self._call(given, out, options)
        except _NeedsOwnPythonError:
            if is_derived:
                raise KernelMisuseError(
                    f"the simulator can run {self._kernels.function.__name__} only as its own "
                    "Python, which has no derivatives. Take out its prints and unseen functions."
                ) from None
        return self._with_own_python(given, out, options)

    def _with_own_python(self, given: tuple[object, ...], out: Any, options: Options) -> Any:
        """What the function returns is known only once it has run."""
        adopted, leaves = self._library((out, *given)).from_host, enumerate(flattened(given))
        arrays = {i: self._new(x.shape, x.dtype, True) for i, x in leaves if isinstance(x, Output)}
        own = self._as_own_python(replaced(given, arrays), out, options)
        results = [] if own is None else [adopted(own) if out is None else out]
        results += map(adopted, arrays.values())
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def _as_own_python(self, given: tuple[object, ...], out: Any, options: Options) -> Any:
        arguments, whole = self._taken(given), self._taken(out, writable=True)
        target, view = host_arguments.as_target(whole), None
        if options.reduce:
            shape = reductions.shape_of(options, target)
        elif target is None:
            shape = outputs.new_shape(options)
        else:
            shape, view = outputs.checked_out(target, options)
        values: list[Any] = []
        element = debugged.own_python(self._kernels.function, arguments)
        self._in_kernel(lambda: values.extend(map(element, np.ndindex(shape))), arguments)
        result, computed = debugged.gathered(values, shape, self._settings.double)
        if options.reduce:
            return self._reduced(computed, result, shape, out, options)
        if target is not None:
            outputs.require_fit(result, view or target, shape)
        elif made := outputs.new_array(shape, result, options):
            out, options = self._new(*made[:2], False), made[2]
            whole = self._taken(out, writable=True)
        if result is not None:
            filling = outputs.stand_in(shape, result, computed.dtype, options)[2]
            self._copy(computed, filling, whole, options.channel_axis)
        return out

    def _reduced(
        self, computed: np.ndarray, result: Result | None, shape: Shape, out: Any, options: Options
    ) -> Any:
        reduction = reductions.reduction(options, shape, result, None)
        assert result is not None
        if out is None:
            extents, dtype, options = reductions.new_array(reduction, result, options)
            out = self._new(extents, dtype, False)
        whole = self._taken(out, writable=True)
        reductions.checked_out(reduction, result, host_arguments.layout(whole), options)
        rows = np.moveaxis(computed, reduction.axes, range(len(reduction.axes)))
        totals = rows.reshape(reduction.elements, *reduction.row)
        reductions.finish_on_host(reduction, totals, host_arguments.channels_last(whole, options))
        return out
