"""The steps that resample a row at a time, under a map that moves each axis on its own.

Each axis has a *table*, whose column for an index of the result holds where its taps land, and a
*fraction* for each column. A tap that stands for the constant lands at -1. The rows of the source
under one row of the result are first blended into a *line*, with no gather, so that vector
instructions do it. The line is then sampled along its length.
"""

from typing import Any, NamedTuple

import numpy as np

from numbatex.ir.program import I32, I64, ArrayValue, Program, Value
from numbatex.rules import arrays
from numbatex.sampling import maps
from numbatex.sampling.bases import SPLINES
from numbatex.sampling.maps import Resampling
from numbatex.sampling.positions import Values
from numbatex.sampling.precision import from_bits
from numbatex.sampling.sources import unsigned
from numbatex.sampling.stencil import Stencil, Taps, keys_of


def tabulate(
    plan: Resampling,
    p: Program,
    at: Values,
    source: ArrayValue,
    where: Any,
    edges: Values,
    table: ArrayValue,
    fractions: ArrayValue,
) -> None:
    """One column, for a plan with one axis. Only the source's extent is used."""
    floors, exact, *_ = maps.locate(plan, p, at, source, where, edges)
    floors, is_cut = maps.bound(plan, p, source, edges, (floors[0].to(I64),), exact)
    _, (past,), landings = maps.taps_of(plan, True, p, source, edges, floors, exact)
    arrays.store(p, fractions, at, [p.where(is_cut, "ne", 0, 0, past)])
    for tap, landing in enumerate(landings[0].values()):
        is_read = p.all_hold([(is_cut, "eq", 0), *landing.tests])
        index = p.where(is_read, "ne", 0, landing.index, -1)
        arrays.store(p, table, [p.constant(tap, I64), *at], [index])


class _Column(NamedTuple):
    #: By the taps' offsets.
    places: dict[int, Value]
    fraction: Value


def _column(p: Program, order: int, table: ArrayValue, fractions: ArrayValue, at: Value) -> _Column:
    index, offsets = unsigned(at), SPLINES[order].offsets
    places = [arrays.load(p, table, [p.constant(k, I64), index])[0] for k in range(len(offsets))]
    return _Column(dict(zip(offsets, places)), arrays.load(p, fractions, [index])[0])


def outer_taps(plan: Resampling, p: Program, index: Values, tables: Any, fractions: Any) -> Values:
    """For each axis but the row's own: its fraction, and then its taps."""
    found: list[Value] = []
    for at, moves, table, own in zip(index, plan.moving, tables, fractions):
        column = _column(p, plan.order if moves else 0, table, own, at)
        found += column.fraction, *column.places.values()
    return tuple(found)


def blended(
    plan: Resampling, p: Program, source: ArrayValue, taps: Values, constant: Value, at: Value
) -> Value:
    """One element of the line. ``constant`` is the constant's bits."""
    outside, numbers, columns = fill_value(plan, p, constant), iter(taps), []
    for moves in plan.moving[:-1]:
        fraction, offsets = next(numbers), SPLINES[plan.order if moves else 0].offsets
        columns.append(_Column({k: next(numbers) for k in offsets}, fraction))
    axes = [axis for axis in reversed(plan.axes) if axis < len(columns)]
    read = {}
    for key in keys_of([list(columns[axis].places) for axis in axes]):
        offsets_by_axis = dict(zip(axes, key))
        places = [c.places[offsets_by_axis.get(axis, 0)] for axis, c in enumerate(columns)]
        index = [unsigned(p.compute("max", place, 0)) for place in places]
        tap = maps.carried(plan, p, arrays.load(p, source, [*index, unsigned(at)])[0])
        is_read = p.all_hold([(place, "ge", 0) for place in places])
        read[key] = [p.where(is_read, "ne", 0, tap, outside)]
    stencil = Stencil(p, SPLINES[plan.order], [columns[axis].fraction for axis in axes])
    return stencil.apply(read)[0]


def fill_value(plan: Resampling, p: Program, constant: Value) -> Value:
    return maps.carried(plan, p, from_bits(constant, plan.work))


def sampled(
    plan: Resampling,
    p: Program,
    line: ArrayValue,
    table: ArrayValue,
    fractions: ArrayValue,
    at: Value,
) -> Value:
    """One element of the result. Here the table's constant lands on the line's own copy of it."""
    column = _column(p, plan.order, table, fractions, at)
    taps: Taps = {
        (k,): arrays.load(p, line, [unsigned(place)]) for k, place in column.places.items()
    }
    return Stencil(p, SPLINES[plan.order], [column.fraction]).apply(taps)[0]


def line_dtype(plan: Resampling) -> np.dtype:
    """That of what ``maps.carried`` gives."""
    return maps.carried(plan, p := Program("line"), p.constant(0, I32)).dtype
