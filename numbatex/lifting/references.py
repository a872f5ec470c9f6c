"""What a shader has read from outside itself, and a quick test that none of it has changed."""

import builtins
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from numbatex.lifting.symbols import refuse

#: Nothing in these changes while a program runs.
LIBRARIES = frozenset({"cmath", "math", "numba", "numba_cuda", "numbatex", "numpy"})
_MISSING = object()
#: Up to this size, copying an array's bytes is quicker than asking NumPy to compare it.
_SMALL_BYTES = 1 << 16


def package_of(thing: object) -> str:
    if isinstance(thing, FunctionType):  # functools.wraps copies another function's __module__.
        name = thing.__globals__.get("__name__")
    else:
        name = getattr(thing, "__name__" if isinstance(thing, ModuleType) else "__module__", None)
    return str(name).partition(".")[0]


def _words(array: np.ndarray) -> np.ndarray:
    """Its bits, as a NaN would not equal itself."""
    flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return flat if flat.size % 8 else flat.view(np.uint64)


def _has_contents(array: np.ndarray, saved: np.ndarray) -> bool:
    return np.array_equal(_words(array), _words(saved))


def _cell_value(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


class References:
    def __init__(self) -> None:
        self._tests: dict[str, None] = {}
        self._objects: dict[str, object] = {}
        self._copies: dict[int, np.ndarray] = {}
        #: The code of each function of the user's that has been entered.
        self.codes: set[CodeType] = set()

    def _watch(self, test: str, *objects: object) -> None:
        names = [f"o{id(thing)}" for thing in objects]
        self._objects.update(zip(names, objects))
        self._tests[test.format(*names)] = None

    def enter(self, function: FunctionType) -> None:
        if package_of(function) in LIBRARIES:
            return
        self.codes.add(function.__code__)
        self._watch("{}.__code__ is {}", function, function.__code__)
        if function.__defaults__:
            self._watch("{}.__defaults__ is {}", function, function.__defaults__)
        for name, value in (function.__kwdefaults__ or {}).items():
            self._watch(f"{{}}.__kwdefaults__[{name!r}] is {{}}", function, value)

    def global_value(self, function: FunctionType, name: str) -> Any:
        scope = function.__globals__
        value = scope.get(name, _MISSING)
        if package_of(function) not in LIBRARIES:
            if value is _MISSING:
                self._watch(f"{name!r} not in {{}}", scope)
            else:
                self._watch(f"{{}}[{name!r}] is {{}}", scope, value)
        if value is _MISSING and not hasattr(builtins, name):
            refuse(f"the name {name} is not defined.")
        return getattr(builtins, name) if value is _MISSING else value

    def cell_value(self, function: FunctionType, name: str) -> Any:
        cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
        if (value := _cell_value(cell)) is _MISSING:
            refuse(f"the name {name} has no value yet in the function around this one.")
        if package_of(function) not in LIBRARIES:
            self._watch("{}.cell_contents is {}", cell, value)
        return value

    def attribute(self, owner: object, name: str) -> Any:
        value = getattr(owner, name)
        is_fixed = isinstance(owner, ModuleType | type | np.dtype | np.finfo | np.iinfo)
        if not is_fixed or package_of(owner) not in LIBRARIES:
            # A property may make a new number each time, and that is no change.
            is_fresh = getattr(owner, name) is not value and isinstance(value, int | float)
            test = f"repr({{}}.{name}) == {{}}" if is_fresh else f"{{}}.{name} is {{}}"
            self._watch(test, owner, repr(value) if is_fresh else value)
        return value

    def contents(self, array: np.ndarray) -> np.ndarray:
        """A contiguous copy, which later changes to the array leave alone."""
        if id(array) not in self._copies:
            copy = self._copies[id(array)] = np.array(array, order="C")
            self._watch("{0}.shape == {1} and {0}.dtype == {2}", array, copy.shape, copy.dtype)
            if copy.nbytes <= _SMALL_BYTES:
                self._watch("{}.tobytes() == {}", array, array.tobytes())
            else:
                self._watch("{}({}, {})", _has_contents, array, copy)
        return self._copies[id(array)]

    def test(self) -> Callable[[], bool]:
        """One function that tells whether all that has been read is still the same."""
        text = (
            f"def is_unchanged():\n  try: return {' and '.join(self._tests) or True}\n"
            "  except (AttributeError, KeyError, TypeError, ValueError): return False"
        )
        scope: dict[str, Any] = dict(self._objects)
        exec(text, scope)
        is_unchanged: Callable[[], bool] = scope.pop("is_unchanged")
        return is_unchanged
