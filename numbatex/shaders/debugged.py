"""Running the user's own function in the simulator, so that prints and breakpoints work in it."""

import sys
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from numba import cuda
from numpy.lib.mixins import NDArrayOperatorsMixin

from numbatex.device import integers
from numbatex.lifting.results import Result
from numbatex.lifting.symbols import like
from numbatex.shaders.cpu import type_of
from numbatex.shaders.outputs import flattened
from numbatex.simulator import builtins
from numbatex.spec.geometry import Shape


def has_print(codes: Iterable[object]) -> bool:
    return any(
        {"print", "breakpoint", "set_trace"} & set(code.co_names) or has_print(code.co_consts)
        for code in codes
        if isinstance(code, CodeType)
    )


def is_under_debugger() -> bool:
    tracer, monitoring = sys.gettrace(), getattr(sys, "monitoring", None)
    if monitoring and monitoring.get_tool(monitoring.DEBUGGER_ID):
        return True
    owner = type(getattr(tracer, "__self__", tracer))
    return tracer is not None and not owner.__module__.startswith("coverage")


class _Array(NDArrayOperatorsMixin):
    """An array whose integers compute as they do in a compiled shader."""

    def __init__(self, memory: np.ndarray) -> None:
        self._memory = memory

    def __getattr__(self, name: str) -> Any:
        return getattr(self._memory, name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        (target,) = options.pop("out", [None])
        result = getattr(ufunc, method)(*map(_loaded, operands), **options)
        if target is None:
            return result
        target[...] = result
        return target

    def __getitem__(self, index: Any) -> Any:
        item = self._memory[index]
        return _Array(item) if isinstance(item, np.ndarray) else integers.widened(item)

    def __setitem__(self, index: Any, value: Any) -> None:
        given, dtype = np.asarray(value), self._memory.dtype
        if given.dtype.kind == "f" and dtype.kind in "iu":
            given = np.clip(np.nan_to_num(given), np.iinfo(dtype).min, np.iinfo(dtype).max)
        self._memory[index] = given.astype(dtype)

    def __len__(self) -> int:
        return len(self._memory)


def _loaded(operand: Any) -> Any:
    if not isinstance(operand, _Array):
        return operand
    is_narrow = operand.dtype.kind in "iu" and operand.dtype != np.uint64
    return np.array(operand._memory, np.int64 if is_narrow else None)


def _returned(value: Any, is_double: bool) -> Any:
    """A vector is channels. NumPy's floats are float64 where a shader's would be weak."""
    if not isinstance(value, np.ndarray | _Array) or value.ndim != 1:
        return value
    is_weak = not is_double and value.dtype in (np.float64, np.complex128)
    return tuple(value.tolist() if is_weak else np.asarray(value))


def _argument(given: Any) -> Any:
    if isinstance(given, tuple):
        return like(given, map(_argument, given))
    type_of(given)  # This refuses what no shader takes.
    if isinstance(given, np.ndarray):
        return _Array(given)
    # NumPy treats Python's own floats much as a shader treats weak ones.
    return (
        given.item() if isinstance(given, np.float64 | np.complex128) else integers.widened(given)
    )


def own_python(function: FunctionType, given: tuple[object, ...]) -> Callable[[Shape], Any]:
    """From an index to its element. Call it within a simulated kernel."""
    element, arguments = cuda.jit(builtins.for_shader(function, {}), device=True), _argument(given)
    arrays = (thing for thing in flattened(given) if isinstance(thing, np.ndarray))
    is_double = any(array.dtype in (np.float64, np.complex128) for array in arrays)

    def run(at: Shape) -> Any:
        integers.state.in_shader = True
        return _returned(element(at, *arguments), is_double)

    return run


def _dtype_of(number: Any, double: bool) -> np.dtype:
    dtype = getattr(number, "dtype", None) or np.dtype(type(number))
    if dtype.kind not in "biufc" or np.ndim(number):
        raise TypeError(
            "a shader returns a number, a texel, a vector or a tuple of numbers on every path, "
            f"or else nothing on every path. This one returned {number!r}."
        )
    is_weak = type(number) in (float, complex) and not double
    return np.dtype(np.complex64 if dtype.kind == "c" else np.float32) if is_weak else dtype


def gathered(values: list[Any], shape: Shape, double: bool) -> tuple[Result | None, np.ndarray]:
    """What the function returned, and its values with all their digits."""
    if values and all(value is None for value in values):
        return None, np.empty(0)
    lengths = {len(value) if isinstance(value, tuple) else None for value in values} or {None}
    if len(lengths) > 1:
        raise TypeError(f"a shader's paths must agree in their channels, and have {lengths}.")
    numbers = list(flattened(tuple(values)))
    dtypes = {_dtype_of(number, double) for number in numbers or [0.0]}
    inexact = [dtype for dtype in dtypes if dtype.kind in "fc"]
    common = np.result_type(np.float32, *inexact) if inexact else np.dtype(np.int64)
    result = Result(dtypes.pop() if len(dtypes) == 1 else common, lengths.pop())
    exact = np.result_type(result.dtype, np.float64) if inexact else result.dtype
    return result, np.array(numbers, exact).reshape(*shape, *filter(None, [result.channels]))
