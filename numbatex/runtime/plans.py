"""A call's allocations and launches, worked out once and then played for each call like it.

A small call's time is mostly Python's. So the code that plans it runs once, on *slots* that stand
for the addresses and numbers of a call. Playing then only allocates, fills them in and launches.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, Self, TypeVar

from numbatex.runtime.launching import PackedLaunch
from numbatex.runtime.repeat_code import Code

Kept = TypeVar("Kept")


class Cache(dict[Hashable, Kept]):
    """Plans by the form of their arguments. It belongs to their owner, and goes when that does."""

    #: A program whose shapes keep changing must not keep a plan for each of them.
    MOST = 1024

    def keep(self, key: Hashable, plan: Kept) -> Kept:
        if len(self) >= self.MOST:
            self.clear()
        self[key] = plan
        return plan


class Launch(NamedTuple):
    packed: PackedLaunch
    grid_and_block: Sequence[int]
    #: Takes the kernel's own values from those of the whole plan. None passes them all.
    pick: Callable[[list[Any]], Sequence[Any]] | None = None


#: From the values so far and the stream, it makes one more value and any array that must be kept.
Step = Callable[[list[Any], int], tuple[Any, int]]


class Plan:
    __slots__ = ("launches", "steps")

    def __init__(self, launches: Iterable[Launch], steps: Iterable[Step] = ()) -> None:
        self.launches, self.steps = tuple(launches), tuple(steps)

    def play(self, values: list[Any], stream: int) -> list[Any]:
        """Returns each step's array. The steps' values are appended to ``values``."""
        made = []
        for step in self.steps:
            array, value = step(values, stream)
            made.append(array)
            values.append(value)
        for packed, grid_and_block, pick in self.launches:
            packed.run(grid_and_block, 0, stream, pick(values) if pick else values)
        return made

    def write_play(self, code: Code, values: Sequence[str], stream: str) -> list[str]:
        """:meth:`play` as lines of a repeat. It takes and returns the names of variables."""
        made, values = [], list(values)
        for step in self.steps:
            array, value = code.unpacked(
                f"{code.constant(step)}([{', '.join(values)}], {stream})", 2
            )
            made.append(array)
            values.append(value)
        for packed, grid_and_block, pick in self.launches:
            packed.write_run(code, grid_and_block, stream, pick(values) if pick else values)
        return made


class Slot:
    """Stands for one of a plan's values, by its index."""

    def __init__(self, place: int) -> None:
        self.place = place


class Address(int):
    """Stands for an address. It has the real one's alignment, and overlaps no other slot's."""

    slot: Slot
    offset: int

    def __new__(cls, number: int, slot: Slot, offset: int = 0) -> Self:
        self = super().__new__(cls, number)
        self.slot, self.offset = slot, offset
        return self

    @classmethod
    def of(cls, slot: Slot, misalignment: int = 0) -> Self:
        return cls(((slot.place + 1) << 48) + misalignment, slot)

    def __add__(self, distance: int) -> "Address":
        return Address(int(self) + distance, self.slot, self.offset + distance)


class Offset:
    """A step that gives an address at some distance from one of the values."""

    def __init__(self, place: int, distance: int) -> None:
        self.place, self.distance = place, distance

    def __call__(self, values: list[Any], stream: int) -> tuple[None, int]:
        return None, values[self.place] + self.distance


class Recorder:
    """Makes a plan that is played with ``count`` values."""

    def __init__(self, count: int) -> None:
        self.given = tuple(map(Slot, range(count)))
        self._steps: list[Step] = []
        self._launches: list[Launch] = []

    def step(self, step: Step) -> Slot:
        """Every step runs before the first launch."""
        self._steps.append(step)
        return Slot(len(self.given) + len(self._steps) - 1)

    def derive(self, function: Callable[[int], tuple[object, int]], address: Address) -> Slot:
        """A step that takes the real address, each time that the plan is played."""
        place, offset = address.slot.place, address.offset
        return self.step(lambda values, stream: function(values[place] + offset))

    def _slot_of(self, value: Slot | Address) -> Slot:
        if isinstance(value, Slot):
            return value
        return self.step(Offset(value.slot.place, value.offset)) if value.offset else value.slot

    def launch(self, launches: Iterable[Launch], values: Sequence[Any]) -> None:
        """Any of the values that is no slot or address is fixed for good."""
        fixed = [None if isinstance(value, Slot | Address) else value for value in values]
        places = [self._slot_of(v).place for v, number in zip(values, fixed) if number is None]
        for packed, grid_and_block, _ in launches:
            self._launches.append(Launch(packed.fixing(fixed), grid_and_block, picker(places)))

    def finish(self) -> Plan:
        return Plan(self._launches, self._steps)


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """A function that takes those items of a sequence, however few they are."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
