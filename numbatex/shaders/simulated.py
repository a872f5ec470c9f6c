"""A shader's calls under Numba's simulator: a plain Python loop, which a debugger can follow."""

from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy as np
from numba import cuda

from numbatex.device import integers
from numbatex.handle import Closable, Handle, closables_in, not_an_argument
from numbatex.launch.launcher import refuse_host_arrays
from numbatex.runtime import streams
from numbatex.shaders import host_arguments, intrinsics, outputs
from numbatex.shaders.outputs import Options, Result
from numbatex.shaders.settings import Settings
from numbatex.simulator import builtins
from numbatex.spec.geometry import Shape


class _Array:
    """An array whose integers compute as they do in a compiled shader."""

    def __init__(self, memory: np.ndarray) -> None:
        self._memory = memory

    def __getattr__(self, name: str) -> Any:
        return getattr(self._memory, name)

    def __getitem__(self, index: Any) -> Any:
        item = self._memory[index]
        return _Array(item) if isinstance(item, np.ndarray) else integers.widened(item)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._memory[index] = np.asarray(value).astype(self._memory.dtype)

    def __len__(self) -> int:
        return len(self._memory)


def _memory(array: Any) -> Any:
    return array._ary if cuda.devicearray.is_cuda_ndarray(array) else array


def _leaves(given: tuple[object, ...]) -> Iterator[object]:
    for item in given:
        yield from _leaves(item) if isinstance(item, tuple) else [item]


class SimulatedShader:
    def __init__(self, function: FunctionType, settings: Settings, on_cpu: bool) -> None:
        self._on_cpu = on_cpu
        self._function, self._settings = function, settings

    def _argument(self, given: Any) -> Any:
        if isinstance(given, tuple):
            items = list(map(self._argument, given))
            return type(given)(*items) if hasattr(given, "_fields") else tuple(items)
        if isinstance(given, Closable) and not isinstance(given, Handle):
            raise TypeError(not_an_argument(given))
        if isinstance(memory := _memory(given), np.ndarray):
            return _Array(memory)
        if isinstance(given, float | complex | np.inexact):
            return self._settings.scalar_dtype(np.dtype(type(given))).type(given)
        if not isinstance(given, Handle | int | np.integer | np.bool_):
            raise outputs.not_an_argument(type(given))
        return integers.widened(given)

    def _typed(self, number: Any) -> np.generic:
        """Python's own floats stand for the shader's precision."""
        dtype = getattr(number, "dtype", None) or np.dtype(type(number))
        if dtype.kind not in "biufc" or np.ndim(number):
            raise TypeError(
                "a shader returns a number, a texel or a tuple of numbers on every path, or else "
                f"nothing on every path. This one returned {number!r}."
            )
        is_weak = type(number) in (float, complex)
        return (self._settings.scalar_dtype(dtype) if is_weak else dtype).type(number)

    def _result(self, values: list[Any]) -> Result | None:
        if all(value is None for value in values):
            return None
        lengths = {len(value) if isinstance(value, tuple) else None for value in values}
        if len(lengths) > 1:
            raise TypeError(f"a shader's paths must agree in their channels, and have {lengths}.")
        dtypes = {self._typed(number).dtype for number in _leaves(tuple(values))}
        inexact = [dtype for dtype in dtypes if dtype.kind in "fc"]
        common = np.result_type(np.float32, *inexact) if inexact else np.dtype(np.int64)
        return Result(dtypes.pop() if len(dtypes) == 1 else common, lengths.pop())

    def _values(self, shape: Shape, given: tuple[object, ...]) -> list[Any]:
        """All are computed before any is stored, so an error leaves ``out`` as it was."""
        arguments, values, errors = self._argument(given), list[Any](), list[Exception]()

        element = cuda.jit(builtins.for_shader(self._function, {}), device=True)

        def loop(handles: object) -> None:
            integers.state.in_shader = True
            try:
                values.extend(element(at, *arguments) for at in np.ndindex(shape))
            except Exception as error:  # The simulator would put its thread's index in front.
                errors.append(error)

        cuda.jit(loop)[1, 1](() if self._on_cpu else tuple(closables_in(given)))
        if errors:
            raise errors[0]
        return values

    def call(self, given: tuple[object, ...], out: Any, options: Options, stream: object) -> Any:
        streams.resolve(stream)
        if self._on_cpu:
            given, target = host_arguments.on_cpu(given), host_arguments.on_cpu(out, writable=True)
        else:
            refuse_host_arrays((out, *given))
            target = _memory(out)
        if out is None:
            shape = outputs.new_shape(options)
            values = self._values(shape, given)
            fallback = Result(self._typed(0.0).dtype, None)  # No element has shown its type.
            made = outputs.new_array(
                shape, self._result(values) if values else fallback, options.dtype
            )
            if made is None:
                return None
            target = _memory(out := (np.empty if self._on_cpu else cuda.device_array)(*made))
        else:
            shape, target, checked = host_arguments.checked_out(given, target, options)
            values = self._values(shape, given)
            if values:
                outputs.require_fit(self._result(values), checked, shape)
        for at, value in zip(np.ndindex(shape), values):
            intrinsics.store(target, at, value)
        return out
