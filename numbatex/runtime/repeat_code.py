"""The text of a repeat, which ``repeats`` explains, and the function that is made from it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

#: It takes a call's arguments and its ``out``. For any other call it gives ``NotImplemented``.
Repeat = Callable[[tuple[Any, ...], Any], Any]


class Code:
    """The lines of a repeat."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._constants: list[object] = []
        self._variables = 0

    def constant(self, thing: object) -> str:
        self._constants.append(thing)
        return f"c{len(self._constants) - 1}"

    def add(self, line: str) -> None:
        self._lines.append(line)

    def unpacked(self, expression: str, count: int) -> list[str]:
        """A new variable for each of its items."""
        first, self._variables = self._variables, self._variables + count
        names = [f"v{number}" for number in range(first, self._variables)]
        self.add(f"[{', '.join(names)}] = {expression}")
        return names

    def let(self, expression: str) -> str:
        name, self._variables = f"v{self._variables}", self._variables + 1
        self.add(f"{name} = {expression}")
        return name

    def require(self, condition: str) -> None:
        self.add(f"if not ({condition}): return NotImplemented")

    def require_like(self, name: str, example: object, *attributes: str) -> None:
        """That it has the example's type, and those attributes of it."""
        self.require(f"type({name}) is {self.constant(type(example))}")
        for attribute in attributes:
            self.require(f"{name}.{attribute} == {self.constant(getattr(example, attribute))}")

    def function(self) -> Repeat:
        return _maker(len(self._constants), tuple(self._lines))(*self._constants)


@lru_cache(256)
def _maker(count: int, lines: tuple[str, ...]) -> Callable[..., Repeat]:
    """Calls that differ only in their constants, such as their shapes, share their code."""
    constants, body = ", ".join(f"c{i}" for i in range(count)), "\n  ".join(lines)
    scope: dict[str, Any] = {}
    exec(f"def make({constants}):\n def repeat(arguments, out):\n  {body}\n return repeat", scope)
    make: Callable[..., Repeat] = scope.pop("make")
    return make
