"""The ``@nt.shader`` decorator."""

import functools
import inspect
import itertools
import warnings
import weakref
from collections.abc import Callable
from sys import modules
from types import FunctionType
from typing import Any, Literal, overload

import numpy as np

from numbatex.handle import CPU, SIMULATED, Closable, Device
from numbatex.host import contexts
from numbatex.host.array import Integers
from numbatex.runtime.adapters import TORCH
from numbatex.runtime.plans import Cache
from numbatex.runtime.repeats import Repeats
from numbatex.runtime.untraced import is_under_compiler
from numbatex.shaders import frameworks, placement
from numbatex.shaders.errors import NotDeterministicError, SeenWhileSummed
from numbatex.shaders.new_arrays import library_of
from numbatex.shaders.outputs import (
    Options,
    checked_operation,
    flattened,
    new_dtype,
    warn_of_empty_mean,
)
from numbatex.shaders.settings import Settings, checked_settings
from numbatex.shaders.sources import Source, function_of, parameters_of
from numbatex.spec import checks

_NO_OPTIONS = Options(None, None, None)
#: A compiled graph can hold a name, but no object.
BY_NAME = weakref.WeakValueDictionary[str, "Shader"]()
_numbers = itertools.count()


@functools.lru_cache(1024, typed=True)
def _options(shape: Any, dtype: Any, channel_axis: Any, reduce: Any, axis: Any, *_: Any) -> Options:
    return Options(
        None if shape is None else checks.integers("shape", shape),
        None if dtype is None else new_dtype(dtype),
        None if channel_axis is None else checks.integer("channel_axis", channel_axis),
        None if reduce is axis is None else checked_operation(reduce, axis),
        None if axis is None else checks.integers("axis", axis),
    )


def checked_options(shape: Any, dtype: Any, channel_axis: Any, reduce: Any, axis: Any) -> Options:
    if shape is dtype is channel_axis is reduce is axis is None:
        return _NO_OPTIONS
    # The cache tells 2 from 2.0 only in its own arguments, and not within their tuples.
    items = shape if isinstance(shape, tuple) else ()
    if isinstance(axis, tuple):
        items = *items, *axis
    try:
        return _options(shape, dtype, channel_axis, reduce, axis, *items)
    except TypeError:  # A list cannot be a cache's key. Any other error is raised again.
        pass
    return _options.__wrapped__(shape, dtype, channel_axis, reduce, axis)


def _staged(*call: Any, uploads: bool) -> Any:
    from numbatex.shaders import staging

    return staging.call(*call, uploads=uploads)  # type: ignore[misc]


class Shader:
    """What :func:`shader` returns."""

    def __init__(self, source: Source, settings: Settings) -> None:
        self._source, self._function, self._settings = source, function_of(source), settings
        functools.update_wrapper(self, self._function, updated=())
        self._runners: dict[str, Any] = {}
        self._repeats = Repeats()
        self._count = len(parameters_of(source))
        #: What ``derivatives.forms`` has kept for the calls that a framework has seen.
        self._forms: Any = None
        #: What ``torch.shaders`` has kept for those: by their signatures, and by their tensors.
        self._torch_calls = Cache[Any]()
        self._recent: Any = None
        self._name = f"{self._function.__name__} {next(_numbers)}"
        BY_NAME[self._name] = self

    def _new_runner(self, place: str) -> Any:
        runner: Any
        if SIMULATED:
            from numbatex.shaders.simulated import SimulatedShader

            runner = SimulatedShader(self._source, self._settings, place == CPU)
        elif place == CPU:
            from numbatex.shaders.cpu import CpuShader

            runner = CpuShader(self._source, self._settings)
        else:
            from numbatex.shaders.gpu import GpuShader

            runner = GpuShader(self._source, self._settings, self._repeats)
        return self._runners.setdefault(place, runner)

    def _runner(self, place: str) -> Any:
        return self._runners.get(place) or self._new_runner(place)

    def __call__(
        self,
        *arguments: object,
        out: Any = None,
        shape: Integers | None = None,
        dtype: Any = None,
        channel_axis: int | None = None,
        reduce: Literal["sum", "mean", "min", "max"] | None = None,
        axis: Integers | None = None,
        device: Device = None,
        stream: object = None,
        **others: object,
    ) -> Any:
        """Run the function once for each element of ``out``, or of a new array of ``shape``."""
        if others or len(arguments) != self._count:
            arguments = self._completed(arguments, others)
        is_compiled = is_under_compiler()
        if not is_compiled and self._repeats and device is stream is None:
            try:
                options = checked_options(shape, dtype, channel_axis, reduce, axis)
            except TypeError:  # An extent may be a tracer's symbol.
                pass
            else:
                if (result := self._repeats.run(options, arguments, out)) is not NotImplemented:
                    return result
        keywords = shape, dtype, channel_axis, reduce, axis
        if is_compiled or frameworks.is_watched(arguments, out):
            torch = frameworks.for_torch()
            call = torch.compiled_call if is_compiled else torch.call
            return call(self, arguments, out, device, stream, *keywords)
        options = checked_options(*keywords)
        if "jax" in modules and frameworks.is_for_jax(arguments, out):
            return frameworks.for_jax().call(self, arguments, out, options, device, stream)
        return self.run(arguments, out, options, device, stream)

    def run(
        self,
        arguments: tuple[object, ...],
        out: Any,
        options: Options,
        device: Device = None,
        stream: object = None,
    ) -> Any:
        """A call whose keywords have been checked.

        :meta private:
        """
        is_asked = not options.deterministic and TORCH.wants_determinism()
        if is_asked and library_of((out, *arguments), on_gpu=False) is TORCH:
            try:
                return self.run(
                    arguments, out, options._replace(deterministic=True), device, stream
                )
            except NotDeterministicError as error:
                if not TORCH.only_warns_of_nondeterminism():
                    raise
                warnings.warn(str(error), stacklevel=3)
        if options.reduce == "mean":
            warn_of_empty_mean(options)
        try:
            return self._placed(arguments, out, options, device, stream)
        except SeenWhileSummed:
            return self._placed(arguments, out, options._replace(adds_at_once=True), device, stream)

    def _placed(
        self,
        arguments: tuple[object, ...],
        out: Any,
        options: Options,
        device: Device,
        stream: object,
    ) -> Any:
        place = placement.of_argument(out)
        has_host_out = place == CPU and not isinstance(out, Closable)
        if place is None or has_host_out:
            place = placement.of_arguments(arguments) or place
        if place and device is None:
            runner = self._runners.get(place) or self._new_runner(place)
            if has_host_out and place != CPU:
                return _staged(runner, arguments, out, options, stream, uploads=False)
            return runner.call(arguments, out, options, stream)
        with contexts.OnDevice(device) as context:
            named, leaves = (
                CPU if context.device == CPU else contexts.CUDA,
                flattened((out, arguments)),
            )
            staying = [x for x in leaves if named == CPU or not placement.is_host_array(x)]
            if (place := placement.of_arguments(staying)) not in (None, named):
                raise ValueError(
                    f"device={device!r} disagrees with the arguments, which are on {place!r}, and "
                    "nothing is copied behind your back. Leave device= out, or move them."
                )
            runner = self._runner(named)
            if named != CPU and any(map(placement.is_host_array, flattened((out, arguments)))):
                return _staged(runner, arguments, out, options, stream, uploads=True)
            return runner.call(arguments, out, options, stream)

    def _completed(
        self, given: tuple[object, ...], keywords: dict[str, object]
    ) -> tuple[object, ...]:
        name, missing = self._function.__name__, self._count - len(given)
        if keywords:
            raise TypeError(
                f"{name} got the keyword {next(iter(keywords))}=, and a shader's own arguments are "
                "positional. The keywords are out, shape, dtype, channel_axis, reduce, axis, "
                "device and stream."
            )
        defaults = self._function.__defaults__ or ()
        if not 0 <= missing <= len(defaults):
            raise TypeError(
                f"{name} takes {self._count} arguments after `at`, which the library supplies, and "
                f"got {len(given)}. Pass the array to fill as out=."
            )
        return (*given, *defaults[-missing:])

    def __reduce__(self) -> tuple[Any, ...] | str:
        # A decorated function's own name leads to the shader, so that is how pickle must find it.
        function = self._function
        if (
            function.__globals__.get(function.__qualname__) is self
            and function.__module__ != "__main__"
        ):
            return function.__qualname__
        return Shader, (self._source, self._settings)


@overload
def shader(
    function: Callable[..., Any],
    /,
    *,
    precision: Any = ...,
    per_thread: int | None = ...,
    fastmath: bool = ...,
    cache: bool = ...,
    boundscheck: bool = ...,
) -> Shader: ...


@overload
def shader(
    *,
    precision: Any = ...,
    per_thread: int | None = ...,
    fastmath: bool = ...,
    cache: bool = ...,
    boundscheck: bool = ...,
) -> Callable[[Callable[..., Any]], Shader]: ...


def shader(
    function: Callable[..., Any] | None = None,
    /,
    *,
    precision: Any = np.float32,
    per_thread: int | None = None,
    fastmath: bool = False,
    cache: bool = False,
    boundscheck: bool = True,
) -> Shader | Callable[[Callable[..., Any]], Shader]:
    """Make a function of one output element into one that fills a whole array.

    The function's first parameter receives the element's index, as a tuple in NumPy order. Call
    the result with the other arguments, and with ``out=`` (an array or a :class:`Surface`) or
    ``shape=``. The call also takes ``dtype=``, ``channel_axis=``, ``reduce=``, ``axis=``,
    ``device=`` and ``stream=``. It returns the array that it filled, and one for each
    :class:`Output` among its arguments.

    :param precision: ``np.float32`` or ``np.float64``: the type of floats within the function.
    :param per_thread: How many elements each thread makes. By default the library chooses.
    :param fastmath: Allow quicker and less exact arithmetic, as ``cuda.jit`` does.
    :param cache: Keep the compiled code on disk for later processes.
    :param boundscheck: Fail at an index that is outside its array or tuple.
    """
    settings = checked_settings(precision, per_thread, fastmath, cache, boundscheck)

    def decorate(given: Callable[..., Any]) -> Shader:
        if not isinstance(given, FunctionType):
            raise TypeError(
                f"@nt.shader takes a plain Python function, and got a {type(given).__name__}. It "
                "compiles the function itself, so leave @cuda.jit out."
            )
        code = given.__code__
        is_starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        if is_starred or code.co_kwonlyargcount or not code.co_argcount:
            raise TypeError(
                f"{given.__name__} must have only named positional parameters, of which the first "
                "receives the element's index: write def name(at, ...)."
            )
        return Shader(given, settings)

    return decorate if function is None else decorate(function)
