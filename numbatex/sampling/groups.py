"""The steps of ``grid_sample``'s shaders that take a group of channels at once.

A *tensor* here is its memory as one flat array, its shape, and its steps in elements. Its axes are
the batch, the channels and then the others. A grid's channels are its coordinates. Flat offsets
take half the instructions of an array's own indices, as they usually have only 32 bits.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from numbatex.ir.program import I32, I64, ArrayValue, Comparison, Program, Value
from numbatex.rules import arrays
from numbatex.sampling import grids
from numbatex.sampling.grids import Place, Sampling
from numbatex.sampling.positions import Values
from numbatex.sampling.sources import Source
from numbatex.sampling.stencil import Key, Stencil, Taps, chosen, keys_of

Tensor = tuple[ArrayValue, Values, Values]


class Layout(NamedTuple):
    """What a shader is compiled to know of one tensor."""

    #: The channels in a group.
    width: int
    #: Whether the last group has them all.
    is_whole: bool
    #: What has a step of 1: "x", "channel", nothing, or "vector" for groups that are aligned too.
    unit: str
    #: Their type.
    offsets: np.dtype


class Spot(NamedTuple):
    offset: Value
    #: A constant that is added to the offset. An instruction does that for nothing.
    further: int = 0
    #: Unless these hold, the element is not there.
    tests: tuple[Comparison, ...] = ()

    def moved(self, by: "Spot") -> "Spot":
        return Spot(self.offset + by.offset, self.further + by.further, self.tests + by.tests)

    def flag(self, p: Program) -> Value:
        return p.all_hold(self.tests or [(self.offset, "eq", self.offset)])


def pieces(layout: Layout, tensor: Tensor, spot: Spot, c: Value) -> list[tuple[Spot, int]]:
    """The accesses that reach the group from channel ``c`` on, each with its count of channels."""
    (_, shape, steps), first = tensor, c.to(layout.offsets)
    if layout.unit == "vector":
        return [(spot.moved(Spot(first)), layout.width)]
    found, step, count = [], steps[1].to(layout.offsets), shape[1].to(layout.offsets)
    for k in range(layout.width):
        by = Spot(first, k) if layout.unit == "channel" else Spot((first + k) * step)
        tests = () if layout.is_whole or not k else ((first + k, "lt", count),)
        found.append((spot.moved(by._replace(tests=tests)), 1))
    return found


def _load(p: Program, tensor: Tensor, spot: Spot, count: int) -> list[Value]:
    return arrays.load_if(p, tensor[0], [spot.offset], spot.flag(p), (spot.further,), count)


def _read(layout: Layout, p: Program, tensor: Tensor, spot: Spot, c: Value) -> list[Value]:
    return [x for piece in pieces(layout, tensor, spot, c) for x in _load(p, tensor, *piece)]


def _write(
    layout: Layout, p: Program, tensor: Tensor, spot: Spot, c: Value, values: Sequence[Value]
) -> None:
    memory, dtype = tensor[0], tensor[0].kind.dtype
    stored = [x if x.dtype == dtype else grids.stored(dtype, p, x).to(dtype) for x in values]
    for k, (at, count) in enumerate(pieces(layout, tensor, spot, c)):
        store = arrays.store_vector if count > 1 else arrays.store
        index = [at.offset + at.further]
        p.branch(at.flag(p), partial(store, p, memory, index, stored[k : k + count]))


def _spot(layout: Layout, tensor: Tensor, at: Values) -> Spot:
    batch, _, *others = (step.to(layout.offsets) for step in tensor[2])
    return Spot(
        reduce(operator.add, (i.to(layout.offsets) * s for i, s in zip(at, [batch, *others])))
    )


def read(layout: Layout, p: Program, tensor: Tensor, at: Values, c: Value) -> Values:
    """``at`` has every index but the channel's. Channels past the last are 0."""
    return tuple(_read(layout, p, tensor, _spot(layout, tensor, at), c))


def numbers(layout: Layout, p: Program, tensor: Tensor, at: Values, c: Value) -> Values:
    return tuple(grids.widened(p, value) for value in read(layout, p, tensor, at, c))


def numbers_if_any(layout: Layout, p: Program, tensor: Tensor, at: Values, c: Value) -> Values:
    """The whole group may be past the last channel."""
    first, count = (x.to(layout.offsets) for x in (c, tensor[1][1]))
    spot = _spot(layout, tensor, at)._replace(tests=((first, "lt", count),))
    return tuple(grids.widened(p, value) for value in _read(layout, p, tensor, spot, c))


def write(layout: Layout, p: Program, tensor: Tensor, at: Values, c: Value, values: Values) -> None:
    _write(layout, p, tensor, _spot(layout, tensor, at), c, values)


def _sizes(plan: Sampling, image: Tensor) -> list[Value]:
    return [extent.to(I32 if plan.narrow else I64) for extent in image[1][:1:-1]]


def place_of(plan: Sampling, p: Program, given: Values, image: Tensor, aligned: Value) -> Place:
    return grids.place_within(plan, p, given, _sizes(plan, image), aligned)


class Sample(NamedTuple):
    n: Value
    place: Place
    aligned: Value


def taps(
    plan: Sampling, layout: Layout, p: Program, image: Tensor, sample: Sample, which: Values = ()
) -> dict[Key, Spot]:
    """Where a sample's taps are. Along the first axes, ``which`` may choose one by its rank."""
    (n, (floors, *_), aligned), is_moved = sample, grids.moves_taps(plan)
    steps, rows = [step.to(layout.offsets) for step in image[2]], []
    for axis, (floor, size) in enumerate(zip(floors, _sizes(plan, image))):
        indices = grids.taps_of(plan, p, floor, size, aligned)
        if axis < len(which):
            indices = {0: chosen(p, which[axis], list(indices.values()))}
        row = {}
        for k, index in indices.items():
            tests = () if is_moved else ((index, "below", size),)
            if axis == 0 and layout.unit == "x" and not is_moved and not which:
                row[k] = Spot(floor.to(layout.offsets), k, tests)
            else:
                row[k] = Spot(index.to(layout.offsets) * steps[-1 - axis], 0, tests)
        rows.append(row)
    start = Spot(n.to(layout.offsets) * steps[0])
    return {
        key: reduce(Spot.moved, reversed([row[k] for row, k in zip(rows, key)]), start)
        for key in keys_of([list(row) for row in rows])
    }


def unmoved(plan: Sampling, image: Tensor, sample: Sample) -> tuple[Comparison, ...]:
    """These hold if none of the sample's taps has been brought inside."""
    ends = (plan.basis.offsets[0], plan.basis.offsets[-1]) if grids.moves_taps(plan) else ()
    axes = zip(sample[1][0], _sizes(plan, image))
    return tuple((floor + k, "below", size) for floor, size in axes for k in ends)


@dataclass(frozen=True)
class _Loaded(Source):
    taps: Taps

    def sample(self, stencil: Stencil) -> list[Value]:
        return stencil.apply(self.taps)


def _sources(
    plan: Sampling, layout: Layout, p: Program, image: Tensor, sample: Sample, c: Value
) -> list[Source]:
    spots = taps(plan, layout, p, image, sample)
    found: list[Taps] = [{} for _ in range(layout.width)]
    # Taps that share a line of the cache are read in turn, before other reads can evict it.
    for k, each in enumerate(zip(*(pieces(layout, image, spot, c) for spot in spots.values()))):
        for key, piece in zip(spots, each):
            for channel, value in zip(found[k:], _load(p, image, *piece)):
                channel[key] = [grids.widened(p, value)]
    return list(map(_Loaded, found))


def sampled(
    plan: Sampling, layout: Layout, p: Program, image: Tensor, sample: Sample, c: Value
) -> Values:
    sources = _sources(plan, layout, p, image, sample, c)
    return tuple(grids.sample_of(plan, p, source, sample[1]) for source in sources)


def add_slopes(
    plan: Sampling,
    layout: Layout,
    p: Program,
    totals: Values,
    factors: Values,
    image: Tensor,
    sample: Sample,
    c: Value,
) -> Values:
    for factor, source in zip(factors, _sources(plan, layout, p, image, sample, c)):
        totals = grids.add_slopes_of(plan, p, totals, factor, source, sample[1])
    return totals


def clear_taps(
    plan: Sampling, layout: Layout, p: Program, image: Tensor, sample: Sample, c: Value
) -> None:
    zeros = [p.constant(0, image[0].kind.dtype)] * layout.width
    for spot in taps(plan, layout, p, image, sample).values():
        _write(layout, p, image, spot, c, zeros)


def copy_taps(
    plan: Sampling,
    layouts: tuple[Layout, Layout],
    p: Program,
    source: Tensor,
    target: Tensor,
    sample: Sample,
    c: Value,
) -> None:
    spots = taps(plan, layouts[0], p, source, sample).values()
    found = [_read(layouts[0], p, source, spot, c) for spot in spots]
    for spot, values in zip(taps(plan, layouts[1], p, target, sample).values(), found):
        _write(layouts[1], p, target, spot, c, values)


def cell_of(plan: Sampling, p: Program, image: Tensor, sample: Sample) -> Value:
    """A number that samples share if they have the same taps, or 0 if none of those is inside."""
    (cell, (floors, *_), _), tests = sample, list[Comparison]()
    for floor, size in reversed(list(zip(floors, _sizes(plan, image)))):
        before, count = floor + plan.basis.offsets[-1], size + len(plan.basis.offsets) - 1
        cell = cell * count.to(I64) + before.to(I64)
        tests.append((before, "below", count))
    return p.where(p.all_hold(tests), "ne", 0, cell + 1, 0)
