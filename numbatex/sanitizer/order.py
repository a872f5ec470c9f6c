"""Which of a block's accesses come before which, between two of its barriers.

These are vector clocks (Fidge 1988, Mattern 1989). A thread's clock says, for each thread, how many
of that thread's releases it has heard of.
"""

from collections import defaultdict
from collections.abc import Hashable

Clock = dict[int, int]


def _merge(clock: Clock, other: Clock) -> None:
    for thread, count in other.items():
        clock[thread] = max(count, clock.get(thread, 0))


class Order:
    def __init__(self) -> None:
        self._threads: defaultdict[int, Clock] = defaultdict(dict)
        #: What each thread knew at its last fence.
        self._fenced: dict[int, Clock] = {}
        self._places: defaultdict[Hashable, Clock] = defaultdict(dict)

    def now(self, thread: int) -> int:
        return self._threads[thread].get(thread, 0)

    def precedes(self, other: int, time: int, thread: int) -> bool:
        """Whether what ``other`` did at its ``time`` is ordered before what ``thread`` does now."""
        return other == thread or self._threads[thread].get(other, 0) > time

    def release(self, thread: int) -> Clock:
        self._threads[thread][thread] = self.now(thread) + 1
        return dict(self._threads[thread])

    def acquire(self, thread: int, clock: Clock) -> None:
        _merge(self._threads[thread], clock)

    def fence(self, thread: int) -> None:
        self._fenced[thread] = self.release(thread)

    def atomic(self, thread: int, place: Hashable, swaps: bool) -> None:
        """A swap hands a lock on. Any other atomic publishes only what came before a fence."""
        self.acquire(thread, self._places[place])
        _merge(self._places[place], self.release(thread) if swaps else self._fenced.get(thread, {}))

    def barrier(self) -> None:
        for table in (self._threads, self._fenced, self._places):
            table.clear()
