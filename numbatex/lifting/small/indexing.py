"""Subscripts of small arrays, and storing them in views."""

from collections.abc import Callable

import numpy as np

from numbatex.ir.program import ArrayValue, Value
from numbatex.lifting import arrays, numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.small import grids
from numbatex.lifting.small.grids import Grid
from numbatex.lifting.small.making import constant
from numbatex.lifting.symbols import Slice, Thing, described, known_integer, refuse


def _slice(p: Builder, chosen: Slice) -> slice:
    purpose, given = "each bound of a small array's slice", (chosen.start, chosen.stop, chosen.step)
    bounds = [None if bound is None else constant(p, bound, purpose) for bound in given]
    if bounds[2] == 0:
        refuse("the step of a slice cannot be 0.")
    return slice(*bounds)


def _taken(p: Builder, grid: Grid, axis: int, index: Thing, what: str) -> Grid:
    arrays.require_no_mask(index)
    choices = np.moveaxis(grid, axis, 0)
    position = known_integer(numbers.integer(p, index, "an index"))
    if position is not None and -len(choices) <= position < len(choices):
        return choices[position, ...]
    if position is not None or not len(choices):
        p.fail(IndexError, f"the index {described(index)} is outside {what}")
    inside = arrays.checked_index(p, index, len(choices), what)

    def picked(*items: Thing) -> Thing:
        if len(numbers.parts(items[0])) == 2:
            return numbers.make_complex(p, *map(picked, *map(numbers.parts, items)))
        common = numbers.common_type(p, items)
        values = [numbers.cast(p, item, common) for item in items]
        return p.record("pick", [inside, *values], common.grade(p, common.dtype))

    return grids.each(picked, what, *(choices[i, ...] for i in range(len(choices))))


def part(p: Builder, grid: Grid, index: Thing, identity: Value) -> Thing:
    what = f"a small array of shape {grid.shape}"
    items = list(index) if isinstance(index, tuple) else [index]
    spare = grid.ndim - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0:
        refuse(f"{what} is given {grid.ndim - spare} indices.")
    axis = 0
    for item in items:
        if item is Ellipsis:
            axis, spare = axis + spare, 0
        elif item is None or isinstance(item, Slice):
            chosen = None if item is None else _slice(p, item)
            grid, axis = grid[(*[slice(None)] * axis, chosen)], axis + 1
        else:
            grid = _taken(p, grid, axis, item, what)
    return grids.array_of(p, grid, identity)


def store(
    p: Builder, view: ArrayValue, value: Thing, put: Callable[[ArrayValue, Thing], None]
) -> None:
    """``put`` takes each element of the view with its number. All are read before any is put."""
    grid = grids.grid_of(p, value, "an assignment")
    cells = grids.cells(p, view, grid.shape)
    problem = "an array of shape {} cannot be stored in a view of shape {}."
    for cell, number in zip(cells.flat, grids.spread_over(grid, cells.shape, problem).flat):
        put(cell, number)
