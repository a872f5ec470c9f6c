"""Copies of functions in which ``min``, ``max`` and ``sum`` treat texels as a compiler does."""

import threading
from types import CellType, FunctionType
from typing import Any

from numbatex.device.texel import KERNEL_BUILTINS
from numbatex.sanitizer.access import LIBRARIES

_swapping = threading.Lock()


def _copy(function: FunctionType, scope: dict[str, Any], closure: Any) -> FunctionType:
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    vars(copy).update(vars(function))
    return copy


def for_kernel(function: Any) -> Any:
    """It shares its globals. Changing those would also change what ``numba.njit`` compiles."""
    before = getattr(function, "__builtins__", KERNEL_BUILTINS)
    if before is KERNEL_BUILTINS:
        return function
    with _swapping:  # A function takes its builtins from its globals once, when it is made.
        scope = function.__globals__
        scope["__builtins__"] = KERNEL_BUILTINS
        try:
            return _copy(function, scope, function.__closure__)
        finally:
            scope["__builtins__"] = before


def for_shader(function: Any, copies: dict[Any, Any]) -> Any:
    """Likewise for each plain function that it names, which takes a copy of its globals."""
    if not isinstance(function, FunctionType) or (
        copies and str(function.__module__).partition(".")[0] in LIBRARIES
    ):
        return function
    if function not in copies:
        scope = function.__globals__ | {"__builtins__": KERNEL_BUILTINS}
        cells = [CellType() for _ in function.__closure__ or ()]
        copies[function] = _copy(function, scope, tuple(cells))
        for name in scope.keys() & function.__code__.co_names:
            scope[name] = for_shader(scope[name], copies)
        for cell, original in zip(cells, function.__closure__ or ()):
            cell.cell_contents = for_shader(original.cell_contents, copies)
    return copies[function]
