"""On the CPU, a zoom or a shift is made a row at a time, from tables; see ``sampling.rows``."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda
from numpy.lib.stride_tricks import as_strided

from numbatex.launch.arguments import Int64s
from numbatex.rules.operations import operation_of
from numbatex.runtime import threads
from numbatex.sampling import maps, positions, rows
from numbatex.sampling.maps import Resampling
from numbatex.sampling.windows import Window
from numbatex.shaders.own import OwnShader
from numbatex.spec.geometry import Shape

#: A last axis that stays in place and has no more than this is part of the row before it.
_MOST_CHANNELS = 16
#: With fewer rows, making the tables takes longer than they save.
_FEWEST_ROWS = 16
#: With a longer step along a row, most of the line would be blended for nothing.
_LONGEST_STEP = 6
#: Handing work to another thread costs about as much as making this many elements.
_ELEMENTS_PER_PIECE = 1 << 17
_ROUNDED_AT_ONCE = 256
_WHOLE_AXIS = Window(0, 0, 0, 0)


def row_axis(moving: Sequence[bool], given: Shape, shape: Shape, steps: Sequence[float]) -> int:
    """The first of the axes that make up a row, or 0 if the call does not suit rows."""
    axis = len(shape) - 1
    if axis and not moving[axis] and given[axis] <= _MOST_CHANNELS:
        axis -= 1
    is_worthwhile = math.prod(shape[:axis]) >= _FEWEST_ROWS and abs(steps[axis]) <= _LONGEST_STEP
    # Every tap of the other axes has its own code.
    is_small = sum(moving[:axis]) <= 2 and math.prod(given[axis:]) < 2**31 - 1
    return axis if is_worthwhile and is_small else 0


def _pieces(shape: Shape) -> int:
    """Each has a line of its own, so there are only enough to make up for a slow thread."""
    return max(min(2 * threads.thread_count(), math.prod(shape) // _ELEMENTS_PER_PIECE), 1)


def memory_for(axis: int, block: Shape, tile: Shape, order: int) -> int:
    """A bound on the bytes of the tables and the lines."""
    columns = sum(tile[:axis]) + 2 * math.prod(tile[axis:])
    return 8 * _pieces(tile) * math.prod(block[axis:]) + columns * (4 * order + 12)


@cache
def _tabulating(plan: Resampling) -> OwnShader:
    column = operation_of(rows.tabulate, plan)

    def tabulate(at: Any, source: Any, where: Any, edges: Any, table: Any, fractions: Any) -> None:
        column(at, source, where, edges, table, fractions)

    return OwnShader(tabulate, 8, double=True)


@cache
def _by_rows(plan: Resampling) -> OwnShader:
    steps = rows.outer_taps, rows.blended, rows.fill_value, rows.sampled, maps.finish
    outer_taps, blended, fill_value, sampled, finish = (operation_of(s, plan) for s in steps)
    outer_axes, moves_along_row = tuple(range(len(plan.moving) - 1))[::-1], plan.moving[-1]
    dtype, is_rounded = rows.line_dtype(plan), plan.order > 0 and plan.result.kind != "f"

    def sample_line(line: Any, table: Any, fractions: Any, row: Any) -> None:
        if is_rounded:
            # Rounding is slow unless vectors do it, which takes a loop that cannot store to `line`.
            sums = cuda.local.array(_ROUNDED_AT_ONCE, dtype)
            for first in range(0, len(row), _ROUNDED_AT_ONCE):
                count = min(len(row) - first, _ROUNDED_AT_ONCE)
                for x in range(count):
                    sums[x] = sampled(line, table, fractions, first + x)
                for x in range(count):
                    row[np.uint64(first + x)] = finish(sums[x])
        else:
            for x in range(len(row)):
                row[x] = finish(sampled(line, table, fractions, x))

    def resample_row(
        number: Any, line: Any, source: Any, tables: Any, fractions: Any, out: Any, numbers: Any
    ) -> None:
        start, constant = numbers
        rest = np.uint64(number)
        index: tuple[Any, ...] = ()
        for axis in outer_axes:
            rest, index = rest // out.shape[axis], (rest % out.shape[axis], *index)
        taps, row = outer_taps(index, tables, fractions), out[index]
        if moves_along_row:
            line[0] = fill_value(constant)
            for x in range(len(line) - 1):
                line[x + 1] = blended(source, taps, constant, start + x)
            sample_line(line, tables[-1], fractions[-1], row)
        else:
            for x in range(len(row)):
                row[x] = finish(blended(source, taps, constant, start + x))

    def resample_rows(at: Any, count: Any, lines: Any, given: Any) -> None:
        piece, pieces = at[0], len(lines)
        for number in range(count * piece // pieces, count * (piece + 1) // pieces):
            resample_row(number, lines[piece], *given)

    return OwnShader(resample_rows, _ELEMENTS_PER_PIECE, double=plan.work == np.float64)


class _Table(NamedTuple):
    places: np.ndarray
    fractions: np.ndarray


def _joined(array: np.ndarray, axis: int) -> np.ndarray | None:
    """With the axes from that one on as one, if their strides allow it."""
    if axis == array.ndim - 1:
        return array
    (count, channels), (stride, step) = array.shape[axis:], array.strides[axis:]
    if stride != channels * step and count > 1 and channels > 1:
        return None
    return array.reshape(*array.shape[:axis], count * channels)


class Rows:
    """One launch's map, for a target that is a tile at ``corner`` or else the whole result."""

    def __init__(
        self,
        plan: Resampling,
        numbers: Sequence[int],
        edges: Sequence[int],
        corner: Shape,
        windows: Sequence[Window[int]],
    ) -> None:
        rank = len(plan.moving)
        self._plan, self._numbers, self._edges = plan, numbers, edges
        self._corner, self._windows = corner or (0,) * rank, windows or (_WHOLE_AXIS,) * rank

    def _table(self, axis: int, extent: int, count: int) -> _Table:
        plan, corner, window = self._plan, self._corner[axis], self._windows[axis]
        fractions = np.zeros(count, plan.work)
        if not plan.moving[axis]:
            return _Table(
                np.arange(count, dtype=np.int32)[None] + (corner - window.start), fractions
            )
        places = np.empty((plan.order + 1, count), np.int32)
        where = *positions.along(plan.positions, self._numbers, axis, len(plan.moving)), corner
        own = plan._replace(moving=(True,), result=plan.work, leading=0, has_corner=True)
        source = as_strided(np.empty(1, np.uint8), (extent,), (0,))
        given = source, Int64s(where), Int64s((*self._edges, *window)), places, fractions
        _tabulating(own).run(None, given, None, (count,))
        return _Table(places, fractions)

    def fill(self, source: np.ndarray, out: np.ndarray, axis: int) -> bool:
        """``axis`` is the row's first. It says whether the arrays' strides allowed it."""
        flat_source, flat_out = _joined(source, axis), _joined(out, axis)
        if flat_source is None or flat_out is None:
            return False
        plan = self._plan._replace(leading=0, has_corner=False, positions="")
        tables = list(map(self._table, range(out.ndim), source.shape, out.shape))
        along, moves = tables[axis], plan.moving[axis]
        if axis < out.ndim - 1:
            along = _with_channels(along, tables[-1].places[0], source.shape[-1])
            # Leaving out some of the channels takes a gather too.
            if not moves and source.shape[-1] != out.shape[-1]:
                return False
        start, length = _rebased(along.places)
        places, fractions = zip(*tables[:axis], along)
        plan = plan._replace(moving=(*plan.moving[:axis], moves))
        lines = np.empty((_pieces(out.shape), 1 + length * moves), rows.line_dtype(plan))
        given = flat_source, places, fractions, flat_out, Int64s((start, self._edges[-2]))
        _by_rows(plan).run(None, (math.prod(out.shape[:axis]), lines, given), None, (len(lines),))
        return True


def _with_channels(table: _Table, channels: np.ndarray, count: int) -> _Table:
    """A column for each channel of each element. The constant's places stay below zero."""
    places = table.places[:, :, None] * np.int32(count) + channels
    return _Table(places.reshape(len(places), -1), table.fractions.repeat(len(channels)))


def _rebased(places: np.ndarray) -> tuple[int, int]:
    """Move them into a line that starts with the constant. It gives the row's part in that line."""
    last = int(places.max())
    start = int(places.min(initial=max(last, 0), where=places >= 0))
    np.maximum(places - np.int32(start - 1), 0, out=places)
    return start, max(last + 1 - start, 0)
