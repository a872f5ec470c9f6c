"""The taps around one position, and the ways to reach them.

An ``index`` has an entry for each axis of the storage, in NumPy order. ``axes`` names those along
which the taps lie, in the stencil's order, which is x first.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from numbatex.ir.program import (
    F32,
    I32,
    I64,
    U32,
    ArrayValue,
    Comparison,
    HandleValue,
    Program,
    Value,
)
from numbatex.rules import arrays, textures
from numbatex.sampling.stencil import Key, Stencil, Taps, keys_of, read_taps
from numbatex.spec.description import Description

#: A texture here is a 2D or a sliced one, whose sampler plays no part.
Storage = ArrayValue | HandleValue
_Item = TypeVar("_Item")
#: How many of a scatter's terms a thread holds at once, to sum them with its neighbours'.
MOST_JOINED = 16


def extents(p: Program, storage: Storage) -> list[Value]:
    """As int64, in NumPy order."""
    if isinstance(storage, ArrayValue):
        return [arrays.extent(p, storage, axis) for axis in range(storage.kind.ndim)]
    axes = reversed(range(storage.description.geometry.axes))
    return [textures.extent(p, storage, axis).to(I64) for axis in axes]


def unsigned(index: Value) -> Value:
    """An index that is known to be inside, whose upper half then needs no multiply."""
    return (index.to(U32) if index.dtype == I32 else index).to(I64)


def gathers_well(description: Description) -> bool:
    """Whether gathers give exact texels, and in fewer instructions than single fetches do."""
    # A gather rounds normalized int8 to steps of 1/32767, as the linear filter does.
    rounds = description.dtype_name == "int8" and description.read == "normalized"
    return description.may_gather and description.channels < 4 and not rounds


def gathered(
    p: Program, tex: HandleValue, layer: list[Value], corners: list[dict[int, Value]]
) -> Taps:
    """Each gather returns one channel of the 2 x 2 texels around a corner."""
    taps: Taps = {}
    for (i, x), (j, y) in itertools.product(*(corner.items() for corner in corners)):
        for channel in range(tex.description.channels):
            four = textures.gather_footprint(p, textures.layers_of(tex), [*layer, x, y], channel)
            for key, value in zip(((i, j + 1), (i + 1, j + 1), (i + 1, j), (i, j)), four):
                taps.setdefault(key, []).append(value)
    return taps


def converted(taps: Taps, convert: Callable[[Value], Value]) -> Taps:
    return {key: list(map(convert, channels)) for key, channels in taps.items()}


class Source(ABC):
    @abstractmethod
    def sample(self, stencil: Stencil) -> list[Value]:
        """Read the stencil's taps, and return what it makes of them."""

    def scatter(self, stencil: Stencil, value: Sequence[Value]) -> None:
        """The transpose of :meth:`sample`: add the value, times each weight, to the taps."""
        stencil.p.refuse(f"nothing can be added to the taps of a {type(self).__name__}.")


@dataclass(frozen=True)
class Elements:
    """Storage that is reached by integer indices."""

    p: Program
    storage: Storage
    axes: Sequence[int]
    #: Gives a number that has been read in the type that the stencil sums.
    convert: Callable[[Value], Value]
    #: How many elements along an array's last axis make one tap. It is 1 or a multiple of four.
    run: int = 1
    #: For a longer run, the flag of ``arrays.has_aligned_rows``.
    is_packed: Value | None = None

    def placed(self, entries: Sequence[_Item], index: Sequence[_Item]) -> list[_Item]:
        """The index, with those entries for the axes of the taps."""
        given = dict(zip(self.axes, entries))
        return [given.get(axis, entry) for axis, entry in enumerate(index)]

    def offsets(self, key: Key, rank: int) -> tuple[int, ...]:
        return tuple(self.placed(key, [0] * rank))

    def read(self, index: Sequence[Value], key: Key = ()) -> list[Value]:
        p, storage, offsets = self.p, self.storage, self.offsets(key, len(index))
        if self.is_packed is not None:
            place = list(map(unsigned, index)), offsets
            channels = arrays.load_run(p, self.array, *place, self.run, self.is_packed)
        elif isinstance(storage, ArrayValue):
            channels = arrays.load(p, storage, list(map(unsigned, index)), offsets)
        else:
            *layer, y, x = (i.to(I32) + k if k else i.to(I32) for i, k in zip(index, offsets))
            channels = textures.fetch_by_index(p, textures.layers_of(storage), [*layer, x, y])
        return list(map(self.convert, channels))

    @property
    def array(self) -> ArrayValue:
        assert isinstance(self.storage, ArrayValue)
        return self.storage


@dataclass(frozen=True)
class Interior(Source):
    """Every tap is inside, so they share one address, and a texture's can be gathered."""

    elements: Elements
    #: Of tap 0.
    index: Sequence[Value]

    def sample(self, stencil: Stencil) -> list[Value]:
        elements, offsets, last = self.elements, stencil.offsets, len(self.index) - 1
        storage, has_squares = elements.storage, len(offsets) > 1
        is_in_plane = list(elements.axes[:2]) == [last, last - 1]
        can_gather = isinstance(storage, HandleValue) and gathers_well(storage.description)
        if can_gather and is_in_plane and has_squares:
            return stencil.apply(converted(self._gathered(offsets), elements.convert))
        keys = keys_of([offsets] * len(elements.axes))
        index = list(map(unsigned, self.index))
        return stencil.apply({key: elements.read(index, key) for key in keys})

    def _gathered(self, offsets: range) -> Taps:
        p, tex = self.elements.p, self.elements.storage
        assert isinstance(tex, HandleValue)
        *layer, y, x = (i.to(I32) for i in self.index)
        corners = [{k: i.to(F32) + (k + 1) for k in offsets[::2]} for i in (x, y)]
        if len(self.elements.axes) == 2:
            return gathered(p, tex, layer, corners)
        planes = ((k, gathered(p, tex, [layer[0] + k], corners)) for k in offsets)
        return {(*key, k): tap for k, plane in planes for key, tap in plane.items()}

    def scatter(self, stencil: Stencil, value: Sequence[Value]) -> None:
        """It adds a row at a time; see ``arrays.takes_runs`` for what that needs."""
        elements, p = self.elements, stencil.p
        taps, width = list(stencil.weights().items()), len(stencil.offsets)
        floats = len(value) // len(stencil.derivatives)

        def add(keys: Sequence[Key], sums: list[Value]) -> None:
            for first in range(0, len(keys), width):
                row = sums[first * floats : (first + width) * floats]
                offsets = elements.offsets(keys[first], len(self.index))
                arrays.atomic_add_run(p, elements.array, self.index, offsets, row)

        together = width * max(MOST_JOINED // (width * floats), 1)
        for start in range(0, len(taps), together):
            keys, weights = zip(*taps[start : start + together])
            terms = [term for each in weights for term in stencil.terms(each, value)]
            flag, sums = arrays.joined_terms(
                p, elements.array, self.index, elements.axes[1:], terms
            )
            p.branch(flag, partial(add, keys, sums))


@dataclass(frozen=True)
class Guarded(Source):
    """Taps outside an array are zero. They share one address, and each load has a predicate."""

    elements: Elements
    #: Of tap 0, which may be outside.
    index: Sequence[Value]
    #: Along each of the axes.
    sizes: Sequence[Value]

    def sample(self, stencil: Stencil) -> list[Value]:
        elements, p, reach = self.elements, stencil.p, stencil.offsets[-1]
        floors = [self.index[axis] for axis in elements.axes]
        # Where any tap is inside, the last one's index has no sign.
        last = elements.placed([unsigned(floor + reach) for floor in floors], self.index)
        indices = [{k: floor + k for k in stencil.offsets} for floor in floors]
        taps: Taps = {}
        for key in keys_of([stencil.offsets] * len(floors)):
            tests = [(row[k], "below", size) for row, k, size in zip(indices, key, self.sizes)]
            offsets = elements.offsets(tuple(k - reach for k in key), len(last))
            (tap,) = arrays.load_if(p, elements.array, last, p.all_hold(tests[::-1]), offsets)
            taps[key] = [elements.convert(tap)]
        return stencil.apply(taps)


@dataclass(frozen=True)
class Landing:
    """Where a boundary's rule puts one tap along one axis."""

    #: It is inside, even if the tap is not.
    index: Value
    #: Unless these hold, the constant stands in the tap's place.
    tests: Sequence[Comparison] = ()


@dataclass(frozen=True)
class Bounded(Source):
    """Each tap has an index of its own, so this serves any position under any boundary."""

    elements: Elements
    #: Only its entries for the other axes are used.
    index: Sequence[Landing]
    #: For each of the axes, by offset.
    landings: Sequence[dict[int, Landing]]
    constant: Sequence[Value] = ()

    def _located(self, landings: Sequence[Landing]) -> tuple[list[Value], list[Comparison]]:
        whole = self.elements.placed(landings, self.index)
        return [each.index for each in whole], [test for each in whole for test in each.tests]

    def sample(self, stencil: Stencil) -> list[Value]:
        p = stencil.p

        def read(landings: list[Landing]) -> list[Value]:
            index, tests = self._located(landings)
            channels = self.elements.read(index)
            if not tests:
                return channels
            flag = p.all_hold(tests)
            return [p.where(flag, "ne", 0, *pair) for pair in zip(channels, self.constant)]

        return stencil.apply(read_taps(self.landings, read))

    def targets(self, stencil: Stencil) -> Iterator[tuple[list[Value], Value, list[Value]]]:
        """Each tap's index, a flag for whether a scatter adds to it, and its weights."""
        for key, weights in stencil.weights().items():
            index, tests = self._located([row[k] for row, k in zip(self.landings, key)])
            size = weights[0]
            for weight in weights[1:]:
                size = stencil.p.compute("abs", size) + stencil.p.compute("abs", weight)
            yield index, stencil.p.all_hold([(size, "ne", 0), *tests]), weights

    def scatter(self, stencil: Stencil, value: Sequence[Value]) -> None:
        for index, flag, weights in self.targets(stencil):
            is_single = len(weights) == 1  # Then the flag has dealt with a weight of zero.
            terms = [v * weights[0] for v in value] if is_single else stencil.terms(weights, value)
            arrays.atomic_add(stencil.p, self.elements.array, index, flag, terms)
