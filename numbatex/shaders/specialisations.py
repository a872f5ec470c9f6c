"""All that has been compiled for one shader, in memory and on disk."""

from collections.abc import Callable
from functools import cached_property, partial
from types import FunctionType
from typing import Any, ClassVar, TypeVar

from numba.core import types

from numbatex import disk_cache
from numbatex.shaders import references
from numbatex.shaders.compilation import Compilation, with_readable_errors
from numbatex.shaders.outputs import Result
from numbatex.shaders.settings import Settings
from numbatex.shaders.target import Target

Types = tuple[Any, ...]
Made = TypeVar("Made")
#: The settings that are functions.
_HELPERS = "shortcut", "prefetch"


class Specialisations:
    target: ClassVar[Target]

    def __init__(self, function: FunctionType, settings: Settings) -> None:
        self.function, self.settings = function, settings
        self._compilation = Compilation(self.target, settings.double, settings.fastmath)
        self._made: dict[tuple[object, ...], Any] = {}

    @cached_property
    def _identity(self) -> object:
        helpers = {name: bool(getattr(self.settings, name)) for name in _HELPERS}
        toolchain = disk_cache.toolchain(self.target.dialect.is_cpu)
        return toolchain, references.digest(self.function), self.settings._replace(**helpers)

    def _once(self, make: Callable[..., Made], *arguments: object) -> Made:
        key = (make.__name__, *arguments)
        with self.target.dialect.module("core.compiler_lock").global_compiler_lock:
            if key not in self._made:
                run = partial(make, *arguments)
                with with_readable_errors(self.function.__name__, self.target.dialect):
                    if self.settings.cache:
                        made = disk_cache.kept(repr((self._identity, key)), run)
                    else:
                        made = run()
                self._made[key] = made
        result: Made = self._made[key]
        return result

    def _callees(self) -> dict[str, Any]:
        """The shader's own functions, by the names that a frame calls them."""
        functions = {"element": self.function} | {n: getattr(self.settings, n) for n in _HELPERS}
        return {name: self._compilation.compiled(f) for name, f in functions.items() if f}

    def _type(self, rank: int, arguments: Types) -> tuple[Result | None, int]:
        at = types.UniTuple(types.int64, rank)
        return self._compilation.result_of(self.function, (at, *arguments))

    def result(self, rank: int, arguments: Types) -> tuple[Result | None, int]:
        """What the function returns, and about how many reads of memory it makes."""
        result, reads = self._once(self._type, rank, arguments)
        return result, self.settings.reads or reads
