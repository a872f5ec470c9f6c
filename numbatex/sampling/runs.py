"""The steps of ``grid_sample`` on the CPU, which takes a *run* of samples at a time.

Each step is one turn of a loop over the run. Only those that touch the image go an element at a
time. The others pass their numbers on in the rows of a *sheet*, so vector instructions do them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, mul
from typing import Any

from numbatex.ir.program import I32, ArrayValue, Program, Value
from numbatex.rules import arrays
from numbatex.sampling import grids
from numbatex.sampling.grids import Place, Sampling
from numbatex.sampling.positions import Values
from numbatex.sampling.sources import Source, unsigned
from numbatex.sampling.stencil import Key, Stencil, keys_of

RUN = 256
#: Rows that were a power of two apart would crowd into a few sets of the cache.
PITCH = RUN + 16
#: Channels that lie side by side are blended this many at a time, into a tile.
BLOCK = 32
TILE_PITCH, SHORT_RUN = BLOCK + 1, RUN // 4
#: The first rows of the sheet of floats. A row for each tap's weight follows them.
COORDINATES, _FRACTIONS, _SLOPES, _TOTALS, UPSTREAM, _WEIGHTS = 0, 3, 6, 9, 12, 13
#: Those of the sheet of integers. A row for each tap's offset in its plane follows them.
_IS_NUMBER, _ARE_INSIDE, _OFFSETS = 0, 1, 13


def _keys(plan: Sampling) -> list[Key]:
    return keys_of([range(len(plan.basis.offsets))] * plan.axes)


def sheet_sizes(plan: Sampling) -> tuple[int, int, int]:
    """Of the floats, the integers and the taps."""
    return (
        (_WEIGHTS + plan.taps) * PITCH,
        (_OFFSETS + plan.taps) * PITCH,
        max(plan.taps, TILE_PITCH) * PITCH,
    )


def _read(p: Program, sheet: ArrayValue, row: int, at: Value, count: int) -> Values:
    return tuple(arrays.load(p, sheet, [at], ((row + k) * PITCH,))[0] for k in range(count))


def _write(p: Program, sheet: ArrayValue, row: int, at: Value, values: Sequence[Value]) -> None:
    for k, value in enumerate(values):
        arrays.store(p, sheet, [at], [value], ((row + k) * PITCH,))


def copy(p: Program, source: ArrayValue, index: Value, floats: ArrayValue, at: Value) -> None:
    arrays.store(p, floats, [at], [grids.widened(p, arrays.load(p, source, [index])[0])])


def move(p: Program, source: ArrayValue, index: Value, target: ArrayValue, at: Value) -> None:
    arrays.store(p, target, [at], arrays.load(p, source, [index]))


def _located(
    plan: Sampling, p: Program, floats: ArrayValue, at: Value, form: ArrayValue, aligned: Value
) -> Place:
    return grids.place_of(plan, p, _read(p, floats, COORDINATES, at, plan.axes), form, aligned)


def _offsets(
    plan: Sampling, p: Program, indices: Sequence[Values], sizes: Values, strides: Values
) -> list[Value]:
    """A tap that is outside takes the offset of one that is inside."""
    terms = [
        [
            p.where(i, "below", size, i, p.where(i, "lt", 0, 0, size - 1)) * stride.to(I32)
            for i in row
        ]
        for row, size, stride in zip(indices, sizes, strides)
    ]
    return [reduce(add, (row[k] for row, k in zip(terms, key))) for key in _keys(plan)]


def locate(
    plan: Sampling,
    paired: bool,
    p: Program,
    sheets: Any,
    at: Value,
    form: ArrayValue,
    strides: Any,
    aligned: Any,
) -> None:
    """``form`` has the image's shape, and ``strides`` are in elements, with x first.

    Linear taps are ``paired`` if those along x lie side by side. One move then fetches both, and
    a pair that is partly outside is moved in.
    """
    (floats, integers, _), sizes = sheets, tuple(grids.sizes_of(plan, p, form))
    floors, fractions, slopes, is_number = _located(plan, p, floats, at, form, aligned)
    indices = [
        tuple(grids.taps_of(plan, p, *pair, aligned).values()) for pair in zip(floors, sizes)
    ]
    _write(p, floats, _FRACTIONS, at, fractions)
    _write(p, floats, _SLOPES, at, slopes)
    _write(p, integers, _IS_NUMBER, at, [is_number])
    flags = [p.all_hold([(i, "below", size)]) for row, size in zip(indices, sizes) for i in row]
    _write(p, integers, _ARE_INSIDE, at, flags)
    offsets = _offsets(plan, p, indices, (sizes[0] - int(paired), *sizes[1:]), strides)
    _write(p, integers, _OFFSETS, at, offsets[:: 1 + paired])


def _tap_places(plan: Sampling, paired: bool, at: Value) -> list[tuple[list[Value], tuple[int]]]:
    """Where each tap lies in its sheet, as an index and an offset. A pair stays together."""
    width = 1 + paired
    return [([at * width], (k // width * width * PITCH + k % width,)) for k in range(plan.taps)]


def fetch(
    plan: Sampling, paired: bool, p: Program, sheets: Any, at: Value, image: Any, plane: Value
) -> None:
    """``image`` is flat, and ``plane`` is where one channel starts in it."""
    (_, integers, taps), width = sheets, 1 + paired
    offsets = _read(p, integers, _OFFSETS, at, plan.taps // width)
    found = [
        arrays.load(p, image, [plane + unsigned(i)], (k,)) for i in offsets for k in range(width)
    ]
    for tap, (index, offset) in zip(found, _tap_places(plan, paired, at)):
        arrays.store(p, taps, index, tap, offset)


@dataclass(frozen=True)
class _Fetched(Source):
    """``flags`` say which of each axis's taps are inside."""

    plan: Sampling
    paired: bool
    flags: Values
    found: Sequence[Value]

    def sample(self, stencil: Stencil) -> list[Value]:
        p, width, taps = stencil.p, len(stencil.offsets), {}
        found = [grids.widened(p, tap) for tap in self.found]
        for k, key in enumerate(_keys(self.plan)):
            tap = found[k]
            if self.paired:  # If its partner is outside, it is at the other end of the pair.
                tap = p.where(self.flags[1 - key[0]], "ne", 0, tap, found[k ^ 1])
            tests = [(self.flags[axis * width + j], "ne", 0) for axis, j in enumerate(key)]
            value = p.where(p.all_hold(tests), "ne", 0, tap, 0)
            taps[tuple(stencil.offsets[j] for j in key)] = [value]
        return stencil.apply(taps)


def _flags(plan: Sampling, p: Program, sheets: Any, at: Value) -> Values:
    return _read(p, sheets[1], _ARE_INSIDE, at, len(plan.basis.offsets) * plan.axes)


def _fetched(plan: Sampling, paired: bool, p: Program, sheets: Any, at: Value) -> Source:
    found = [arrays.load(p, sheets[2], *place)[0] for place in _tap_places(plan, paired, at)]
    return _Fetched(plan, paired, _flags(plan, p, sheets, at), found)


def _place(plan: Sampling, p: Program, sheets: Any, at: Value) -> Place:
    fractions, slopes = (_read(p, sheets[0], row, at, plan.axes) for row in (_FRACTIONS, _SLOPES))
    return (), fractions, slopes, _read(p, sheets[1], _IS_NUMBER, at, 1)[0]


def blend(
    plan: Sampling, paired: bool, p: Program, sheets: Any, at: Value, out: Any, start: Value
) -> None:
    source, place = _fetched(plan, paired, p, sheets, at), _place(plan, p, sheets, at)
    arrays.store(p, out, [start + at], [grids.sample_of(plan, p, source, place)])


def recall(plan: Sampling, p: Program, sheets: Any, at: Value) -> Any:
    """All that a loop over channels needs to know of one sample."""
    offsets = _read(p, sheets[1], _OFFSETS, at, plan.taps)
    return offsets, _flags(plan, p, sheets, at), _place(plan, p, sheets, at)[1:]


def _channel(plan: Sampling, p: Program, sample: Any, image: Any, plane: Value) -> Any:
    """For channels that lie side by side, so that a loop over those needs no fetch of its own."""
    offsets, flags, place = sample
    found = [arrays.load(p, image, [plane + unsigned(offset)])[0] for offset in offsets]
    return _Fetched(plan, False, flags, found), ((), *place)


def blend_channel(
    plan: Sampling, p: Program, sample: Any, image: Any, plane: Value, tile: Any, at: Value
) -> None:
    arrays.store(
        p, tile, [at], [grids.sample_of(plan, p, *_channel(plan, p, sample, image, plane))]
    )


def note_slopes(
    plan: Sampling, p: Program, sample: Any, image: Any, plane: Value, tiles: Any, at: Value
) -> None:
    """Each axis has a tile for a short run."""
    start, channel = grids.no_slopes(plan, p), _channel(plan, p, sample, image, plane)
    for axis, slope in enumerate(grids.add_slopes_of(plan, p, start, start[0] + 1, *channel)):
        arrays.store(p, tiles, [at], [slope], (axis * SHORT_RUN * TILE_PITCH,))


def add_noted(plan: Sampling, p: Program, sheets: Any, at: Value, channel: Value) -> None:
    (floats, _, tiles), index = sheets, [at * TILE_PITCH + channel]
    totals, (factor,) = _read(p, floats, _TOTALS, at, plan.axes), _read(p, floats, UPSTREAM, at, 1)
    slopes = [arrays.load(p, tiles, index, (k * SHORT_RUN * TILE_PITCH,)) for k in range(plan.axes)]
    _write(p, floats, _TOTALS, at, [p.fma(a, factor, b) for (a,), b in zip(slopes, totals)])


def clear_slopes(plan: Sampling, p: Program, sheets: Any, at: Value) -> None:
    _write(p, sheets[0], _TOTALS, at, grids.no_slopes(plan, p))


def add_slopes(plan: Sampling, paired: bool, p: Program, sheets: Any, at: Value) -> None:
    floats, source = sheets[0], _fetched(plan, paired, p, sheets, at)
    totals, (factor,) = _read(p, floats, _TOTALS, at, plan.axes), _read(p, floats, UPSTREAM, at, 1)
    place = _place(plan, p, sheets, at)
    _write(p, floats, _TOTALS, at, grids.add_slopes_of(plan, p, totals, factor, source, place))


def finish_slopes(
    plan: Sampling, p: Program, sheets: Any, at: Value, out: ArrayValue, start: Value
) -> None:
    totals, place = _read(p, sheets[0], _TOTALS, at, plan.axes), _place(plan, p, sheets, at)
    for axis, slope in enumerate(grids.grid_gradient(plan, p, totals, place)):
        arrays.store(p, out, [(start + at) * plan.axes], [slope], (axis,))


def weigh(
    plan: Sampling, p: Program, sheets: Any, at: Value, form: ArrayValue, strides: Any, aligned: Any
) -> None:
    """It takes the place of :func:`locate`, for a pass that adds to the image."""
    (floats, integers, _), sizes = sheets, tuple(grids.sizes_of(plan, p, form))
    place = _located(plan, p, floats, at, form, aligned)
    indices, rows = zip(*grids.footprint(plan, p, form, place, aligned)[: plan.axes])
    weights = [
        reduce(mul, (row[k] for row, k in zip(rows[::-1], key[::-1]))) for key in _keys(plan)
    ]
    _write(p, floats, _WEIGHTS, at, weights)
    _write(p, integers, _OFFSETS, at, _offsets(plan, p, indices, sizes, strides))


def share(plan: Sampling, p: Program, sheets: Any, at: Value) -> None:
    """Each tap's part of the upstream gradient. One of no weight gets not even a NaN."""
    floats, _, parts = sheets
    (factor,), weights = (
        _read(p, floats, row, at, count) for row, count in ((UPSTREAM, 1), (_WEIGHTS, plan.taps))
    )
    _write(p, parts, 0, at, [p.where(weight, "eq", 0, 0, weight * factor) for weight in weights])


def deposit(
    plan: Sampling, p: Program, sheets: Any, at: Value, sums: ArrayValue, plane: Value
) -> None:
    count = plan.taps
    offsets, parts = _read(p, sheets[1], _OFFSETS, at, count), _read(p, sheets[2], 0, at, count)
    for offset, part in zip(offsets, parts):
        index = [plane + unsigned(offset)]
        arrays.store(p, sums, index, [arrays.load(p, sums, index)[0] + part])
