"""A call that is just like an earlier one, written out as one straight function.

Reading arguments in general takes longer than a small launch does. A *repeat* only compares them
with what they were, and then does what the earlier call came to.
"""

from collections.abc import Hashable
from typing import Any

from numbatex.runtime.plans import Cache
from numbatex.runtime.repeat_code import Repeat


class NotRepeatable(Exception):
    """An argument is of a kind that has to be read in full each time."""


class Misses:
    """Counts the calls that no repeat has served. Some never will be, so it asks ever less."""

    _count = 0

    def ask_for_repeat(self) -> bool:
        self._count += 1
        return self._count.bit_count() == 1


class Repeats(Cache[tuple[Repeat, ...]]):
    """The newest few, by a call's options."""

    #: Each that is tried in vain costs a call about 0.3 µs.
    _MOST_EACH = 4

    def add(self, options: Hashable, repeat: Repeat) -> None:
        if repeat not in (others := self.get(options, ())):
            self.keep(options, (repeat, *others)[: self._MOST_EACH])

    def run(self, options: Hashable, arguments: tuple[Any, ...], out: Any) -> Any:
        for repeat in self.get(options, ()):
            if (result := repeat(arguments, out)) is not NotImplemented:
                return result
        return NotImplemented
