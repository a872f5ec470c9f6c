"""The prefilter along both of the last axes of packed (planes, rows, columns) arrays, on a GPU.

A block makes a tile that is one run high. Each thread filters down one column of it or of its
margins, and then along a part of one row. The runs are those of two passes, and so are the bits.
"""

from functools import partial
from itertools import accumulate
from typing import Generic, NamedTuple

from numbatex.ir.program import I64, U32, ArrayValue, Program, Value
from numbatex.rules import arrays
from numbatex.sampling import prefilter
from numbatex.sampling.boundaries import Number
from numbatex.sampling.positions import Values
from numbatex.sampling.precision import from_bits
from numbatex.sampling.prefilter import Filtering
from numbatex.spec.spline import coefficients


class Tiles(NamedTuple, Generic[Number]):
    #: The source's index for the target's first row, and for its first column.
    top: Number
    left: Number
    #: The columns of one tile, which are a multiple of its rows.
    width: Number
    across: Number
    down: Number


def corner_of(height: int, p: Program, block: Value, numbers: Values) -> Values:
    """The target's index for the first element of a block's tile."""
    tiles = Tiles(*(number.to(U32) for number in numbers))
    rest, x = prefilter.divided(p, block.to(U32), tiles.across)
    plane, y = prefilter.divided(p, rest, tiles.down)
    return tuple(index.to(I64) for index in (plane, y * height, x * tiles.width))


def _loaded(p: Program, source: ArrayValue, first: Values, count: int) -> list[Value]:
    """By address, or the compiler would share the edges' loads, and keep every address for them."""
    steps = [arrays.stride(p, source, 1)] * (count - 1)
    addresses = accumulate(steps, initial=arrays.address(p, source, first))
    return [p.emit("load", [address], [source.kind.dtype])[0] for address in addresses]


def filter_column(
    plans: tuple[Filtering, Filtering],
    p: Program,
    thread: Value,
    corner: Values,
    source: ArrayValue,
    tile: ArrayValue,
    numbers: Values,
    beyond: tuple[Values, Values],
    constants: Values,
) -> None:
    (down, along), (plane, y, x), tiles = plans, corner, Tiles(*numbers)
    (run, margin), constant = down.window, from_bits(constants[0], down.dtype)
    first, height, width = y + tiles.top, *(arrays.extent(p, source, axis) for axis in (1, 2))

    def filtered(column: Value) -> list[Value]:
        read = plane, first, column
        samples = p.branch(
            p.all_hold([(first, "ge", margin), (first + (run + margin), "le", height)]),
            partial(_loaded, p, source, (plane, first - margin, column), run + 2 * margin),
            partial(prefilter.extended, down, p, source, read, beyond[0], constant),
        )
        return coefficients(samples, margin, down.order)

    column = x + tiles.left + thread - along.window.margin
    (values,) = prefilter.continued(along, p, filtered, width, beyond[1], constant, column, 1)
    for row, value in enumerate(values):
        arrays.store(p, tile, [p.constant(0, I64), thread], [value], (row, 0))


def filter_row(
    plan: Filtering, count: int, p: Program, row: Value, first: Value, tile: ArrayValue
) -> Values:
    """That many coefficients, from the tile's column ``first`` on. The margin is not counted."""
    run, margin = plan.window
    samples = [arrays.load(p, tile, [row, first], (0, k))[0] for k in range(count + 2 * margin)]
    windows = (samples[k : k + run + 2 * margin] for k in range(0, count, run))
    return tuple(value for each in windows for value in coefficients(each, margin, plan.order))


def keep_row(p: Program, row: Value, first: Value, tile: ArrayValue, values: Values) -> None:
    for k, value in enumerate(values):
        arrays.store(p, tile, [row, first], [value], (0, k))


def store_column(
    count: int, p: Program, thread: Value, corner: Values, tile: ArrayValue, target: ArrayValue
) -> None:
    """Of a tile that has all of its rows."""
    for row in range(count):
        value = arrays.load(p, tile, [p.constant(0, I64), thread], (row, 0))
        arrays.store(p, target, [*corner[:2], corner[2] + thread], value, (0, row, 0))
