"""What a shader can loop over or unpack: tuples, arrays, texture sets and ranges."""

import functools
import operator
from dataclasses import dataclass

from numbatex.ir.program import ArrayValue, HandleValue, Value
from numbatex.lifting import arrays, extents, numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.numbers import INTEGER
from numbatex.lifting.small.grids import MOST_ELEMENTS, is_array
from numbatex.lifting.symbols import (
    Compound,
    Listing,
    SmallArray,
    Thing,
    described,
    is_number,
    known_integer,
    refuse,
)

#: A loop over a longer tuple of numbers stays a loop, which compiles sooner.
_MOST_UNROLLED = 64


@dataclass(frozen=True)
class Range(Compound):
    start: Value | int
    stop: Value | int
    step: Value | int


@dataclass(frozen=True)
class Zip(Compound):
    sources: tuple[Thing, ...]


@dataclass(frozen=True)
class Reversed(Compound):
    source: Thing


@dataclass(frozen=True)
class Counting(Compound):
    """The endless first column of ``enumerate``."""

    start: Value | int


@dataclass(frozen=True)
class Indices(Compound):
    """``np.ndindex``."""

    shape: tuple[Value | int, ...]


def make_indices(p: Builder, *shape: Thing) -> Indices:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    given = tuple(numbers.integer(p, n, "each extent of np.ndindex") for n in extents)
    return _iterator(p, Indices(given))


def _iterator(p: Builder, source: Thing) -> Thing:
    p.iterators.append((source, p.loop_depth))
    return source


def make_zip(p: Builder, *sources: Thing) -> Thing:
    return _iterator(p, Zip(tuple(iterable(p, source) for source in sources)))


def make_reversed(p: Builder, source: Thing) -> Thing:
    return _iterator(p, Reversed(iterable(p, source)))


def make_enumerate(p: Builder, source: Thing, start: Thing = 0) -> Thing:
    counting = Counting(numbers.integer(p, start, "the start of enumerate"))
    return _iterator(p, Zip((counting, iterable(p, source))))


def _index_count(shape: tuple[int, ...]) -> int:
    count = 1
    for extent in shape:
        count *= max(extent, 0)
    return count


def _index_at(shape: tuple[int, ...], position: int) -> tuple[int, ...]:
    index: tuple[int, ...] = ()
    for extent in reversed(shape):
        position, index = position // extent, (position % extent, *index)
    return index


def make_range(p: Builder, *bounds: Thing) -> Range:
    if not 1 <= len(bounds) <= 3:
        refuse(f"range takes 1 to 3 arguments, and got {len(bounds)}.")
    given = [numbers.integer(p, bound, "each argument of range") for bound in bounds]
    # A loop's counter is an int64 that is never wide, whatever its bounds are.
    signed = [n if isinstance(n, int) else numbers.cast(p, n, INTEGER) for n in given]
    start, stop, step = (0, *signed, 1) if len(signed) == 1 else (*signed, 1)[:3]
    p.require(p.call(operator.ne, step, 0), ValueError, "the step of a range is 0")
    return Range(start, stop, step)


def iterable(p: Builder, thing: Thing) -> Thing:
    thing = p.present(thing)
    if isinstance(thing, Listing):
        return tuple(thing.items)
    if isinstance(thing, range):
        return Range(thing.start, thing.stop, thing.step)
    if isinstance(thing, Zip | Reversed | Indices):
        # Python's iterators go on from where an earlier loop left them, and ours start again.
        unused = [pair for pair in p.iterators if pair[0] is thing and pair[1] == p.loop_depth]
        if not unused:
            refuse("an iterator can be looped over only once. Make it anew in each for statement.")
        p.iterators[:] = [pair for pair in p.iterators if pair[0] is not thing]
    is_set = isinstance(thing, HandleValue) and thing.description.role == "texture set"
    if not (
        is_set or is_array(thing) or isinstance(thing, tuple | Range | Zip | Reversed | Indices)
    ):
        refuse(f"a shader cannot loop over {described(thing)}, or unpack one.")
    return thing


def _range_length(start: int, stop: int, step: int) -> int:
    return max((stop - start + step - (1 if step > 0 else -1)) // step, 0)


def length(p: Builder, source: Thing) -> Thing:
    match source:
        case tuple():
            return len(source)
        case SmallArray(shape):
            return shape[0]
        case ArrayValue():
            return arrays.extent(p, source, 0)
        case Range(start, stop, step):
            return p.call(_range_length, start, stop, step)
        case Reversed(inner):
            return length(p, inner)
        case Indices(shape):
            return p.call(_index_count, shape)
        case Zip(sources):
            lengths = [length(p, s) for s in sources if not isinstance(s, Counting)]
            return p.call(min, tuple(lengths))
    return p.call(len, source)


def _advanced(p: Builder, start: Value | int, distance: Value | int) -> Value | int:
    if isinstance(start, int) and isinstance(distance, int):
        return start + distance
    return numbers.alike(p, "advance", [start, distance], INTEGER)


def item(p: Builder, source: Thing, position: Value | int) -> Thing:
    match source:
        case Range(start, _, step):
            return _advanced(p, start, p.call(operator.mul, position, step))
        case Indices(shape):
            return p.call(_index_at, shape, position)
        case Counting(start):
            return p.call(operator.add, start, position)
        case Zip(sources):
            return tuple(item(p, inner, position) for inner in sources)
        case Reversed(inner):
            last = p.call(operator.sub, length(p, inner), 1)
            return item(p, inner, p.call(operator.sub, last, position))
    return p.call(operator.getitem, source, position)


def _is_before(value: int, stop: int, step: int) -> bool:
    return value < stop if step > 0 else value > stop


def _has_item(p: Builder, source: Thing, position: Value | int) -> Thing:
    match source:
        case Range(_, stop, step):
            # Comparing the value itself tells the pass over bounds what the body can rely on.
            return p.call(_is_before, item(p, source, position), stop, step)
        case Counting():
            return True
        case Zip(sources):
            flags = [_has_item(p, inner, position) for inner in sources]
            if any(flag is False for flag in flags):
                return False
            return functools.reduce(functools.partial(p.call, operator.and_), flags)
    return p.call(operator.lt, position, length(p, source))


def _is_unrolled(source: Thing) -> bool:
    if isinstance(source, Zip):
        return any(map(_is_unrolled, source.sources))
    if isinstance(source, Reversed):
        return _is_unrolled(source.source)
    if not isinstance(source, tuple):
        return isinstance(source, SmallArray)
    return len(source) <= _MOST_UNROLLED or not all(map(is_number, source))


@dataclass(frozen=True)
class Iteration(Compound):
    source: Thing
    position: Value | int

    @property
    def is_unrolled(self) -> bool:
        """Each round is then read by itself, so a tuple's items may differ in type."""
        return _is_unrolled(self.source)

    def advanced(self, p: Builder) -> tuple["Iteration", Thing, "Iteration"]:
        """The iteration at its next item, whether it has one, and the iteration after that."""
        position = self.position
        if isinstance(position, Value):
            position = numbers.plain(p, "rounds", [position], INTEGER)
        following = Iteration(self.source, _advanced(p, position, 1))
        return Iteration(self.source, position), _has_item(p, self.source, position), following


@dataclass(frozen=True, eq=False)
class NextItem:
    """An item that has not been read yet, as it may not exist."""

    iteration: Iteration
    exists: Thing

    def read(self, p: Builder) -> Thing:
        return item(p, self.iteration.source, self.iteration.position)


def unpacked(p: Builder, thing: Thing, count: int | None = None) -> tuple[Thing, ...]:
    """All the items. ``count`` is the number of variables that take them, if that is known."""
    source = iterable(p, thing)
    size = length(p, source)
    if (known := known_integer(size)) is None and count is not None:
        problem = f"a sequence that is unpacked does not have {count} items"
        p.require(p.call(operator.eq, size, count), ValueError, problem)
        known = count
    if known is None and (known := extents.constant(p, size)) is not None and known > MOST_ELEMENTS:
        refuse(f"a view of {known} items is unpacked, and the most is {MOST_ELEMENTS}. Index it.")
    if known is None:
        refuse(f"the length of {described(source)} is not a constant. Index each item instead.")
    if count not in (None, known):
        refuse(f"{described(source)} has {known} items, and is unpacked into {count} variables.")
    return tuple(item(p, source, position) for position in range(known))
