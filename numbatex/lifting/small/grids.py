"""Small arrays as *grids*, which are NumPy arrays of the shader's numbers.

NumPy itself then does the broadcasting, slicing and transposing, while the shader is read.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from numbatex.ir.program import I64, ArrayValue, ComplexValue, Value
from numbatex.lifting import arrays, extents, numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.numbers import FLAG, WEAK
from numbatex.lifting.results import Extent
from numbatex.lifting.symbols import (
    Identity,
    Listing,
    SmallArray,
    Thing,
    described,
    is_complex,
    is_number,
    refuse,
)
from numbatex.spec.geometry import Shape

Grid = np.ndarray
MOST_ELEMENTS = 64
_PYTHON_TYPES = {FLAG: bool, WEAK: float}


def is_array(thing: Thing) -> bool:
    return isinstance(thing, SmallArray) or (isinstance(thing, ArrayValue) and thing.kind.ndim > 0)


def is_array_like(thing: Thing) -> bool:
    return is_array(thing) or isinstance(thing, tuple | Listing)


def grid_from(items: Sequence[Thing], shape: Shape) -> Grid:
    return np.fromiter(items, object, len(items)).reshape(shape)


def require_small(shape: Shape, what: str, fix: str = "Use cuda.local.array and loops.") -> None:
    if len(shape) > 2 or math.prod(shape) > MOST_ELEMENTS:
        refuse(
            f"{what} has the shape {shape}, of {math.prod(shape)} elements, and a small array has "
            f"one or two axes and at most {MOST_ELEMENTS} elements. {fix}"
        )


def is_large(p: Builder, thing: Thing) -> bool:
    """Whether it is a view that could not be loaded as a small array. It relies on no extent."""
    if not isinstance(thing, ArrayValue) or thing.kind.dtype.kind == "V":
        return False
    sources = [length.source for length in extents.lengths(p, thing)]
    counts = [
        x.among(p.call_shapes) if isinstance(x, Extent) else x for x in sources if x is not None
    ]
    return len(counts) < len(sources) or len(counts) > 2 or math.prod(counts) > MOST_ELEMENTS


def cells(p: Builder, view: ArrayValue, expected: Shape | None = None) -> Grid:
    """A view of each element. ``expected`` stands in for extents that the shapes do not give."""
    if view.kind.dtype.kind == "V":
        refuse("records have no arithmetic. Use one of their fields.")
    lengths, shape = extents.lengths(p, view), list[int]()
    for axis, length in enumerate(lengths):
        if length.source is None and expected is not None and len(expected) == len(lengths):
            length = length._replace(source=expected[axis])
        if (count := extents.fixed(p, length, arrays.extent(p, view, axis))) is None:
            refuse(
                f"{described(view)} is used as a whole, and the length of its axis {axis} is known "
                "only as the shader runs. Slice it as a[2:5] or a[i : i + 3], or loop over it."
            )
        shape.append(count)
    fix = "Index more of its axes, or loop over it. view.sum() and its like take any size."
    require_small(tuple(shape), "a part of an array that is used as a whole", fix)
    views = [view]
    for length, count in zip(lengths, shape):
        take = arrays.take_inside if length.is_certain else arrays.view
        views = [take(p, outer, i) for outer in views for i in range(count)]
    return grid_from(views, tuple(shape))


def grid_of(p: Builder, thing: Thing, purpose: str) -> Grid:
    """What NumPy would make of it. A number has no axes, and a view is loaded."""
    thing = p.present(thing)
    if isinstance(thing, SmallArray):
        p.emit("small_use", [thing.identity], [])
        return grid_from(thing.items, thing.shape)
    if isinstance(thing, ArrayValue):
        views = cells(p, thing)
        return grid_from([arrays.load(p, cell) for cell in views.flat], views.shape)
    if isinstance(thing, tuple | Listing):
        items = thing.items if isinstance(thing, Listing) else thing
        rows = [grid_of(p, item, purpose) for item in items]
        shapes = list(dict.fromkeys(row.shape for row in rows))
        if len(shapes) > 1:
            refuse(f"{purpose} got items with the different shapes {shapes[0]} and {shapes[1]}.")
        return np.stack(rows) if rows else grid_from([], (0,))
    if not is_number(thing):
        refuse(f"{purpose} takes numbers and arrays of them, and got {described(thing)}.")
    return grid_from([thing], ())


def inherit_at(p: Builder, result: Thing, sources: Sequence[Thing]) -> Thing:
    """Note which of ``at``'s indices the result was computed from, element by element."""
    found = [p.from_at[x] for x in sources if isinstance(x, Value) and x in p.from_at]
    if found and isinstance(result, Value):
        p.from_at.setdefault(result, frozenset.union(*found))
    return result


def _of_one_type(p: Builder, items: list[Thing]) -> list[Thing]:
    if any(map(is_complex, items)):
        pairs = [(*numbers.parts(item), 0)[:2] for item in items]
        common = numbers.float_type(p, [part for pair in pairs for part in pair])
        return [ComplexValue(*(numbers.cast(p, part, common) for part in pair)) for pair in pairs]
    common = numbers.common_type(p, items)
    # Python's own floats stay constants, so that arithmetic on them folds. Integers must wrap.
    return [
        _PYTHON_TYPES[common](item)
        if common in _PYTHON_TYPES and not isinstance(item, Value) and abs(item) < 2**63
        else inherit_at(p, numbers.cast(p, item, common), [item])
        for item in items
    ]


def new_identity(p: Builder) -> Value:
    return p.record("small_new", [], Identity(p, I64))


def identity_of_memory(p: Builder, view: ArrayValue) -> Value:
    """For what is loaded from the view, where NumPy would have another view."""
    return p.record("small_load", [view.value], Identity(p, I64))


def array_of(p: Builder, grid: Grid, identity: Value | None = None) -> Thing:
    """A small array, or a number for no axes. It shares an identity with what it is a part of."""
    if not grid.ndim:
        return grid.item()
    require_small(grid.shape, "this array")
    items = tuple(_of_one_type(p, list(grid.flat)))
    return SmallArray(grid.shape, items, identity or new_identity(p))


def as_small(p: Builder, thing: Thing, purpose: str) -> SmallArray:
    """Of a tuple or a view. A view keeps the identity of memory, which is not ours to change."""
    if isinstance(thing, SmallArray):
        return thing
    identity = identity_of_memory(p, thing) if isinstance(thing, ArrayValue) else None
    small: SmallArray = array_of(p, grid_of(p, thing, purpose), identity)
    return small


def as_tuple(p: Builder, thing: Thing, purpose: str) -> Thing:
    """A vector's numbers. Whatever is not an array stays as it is."""
    if not is_array(thing):
        return thing
    grid = grid_of(p, thing, purpose)
    if grid.ndim != 1:
        refuse(f"{purpose} must be a vector, and is a matrix of shape {grid.shape}.")
    return tuple(grid)


def each(function: Callable[..., Thing], purpose: str, *grids: Grid) -> Grid:
    """The function of each group of elements that broadcasting puts together."""
    try:
        spread = np.broadcast_arrays(*grids)
    except ValueError:
        shapes = " and ".join(str(grid.shape) for grid in grids if grid.ndim)
        refuse(f"{purpose} got the shapes {shapes}, which do not broadcast together.")
    require_small(spread[0].shape, f"the result of {purpose}")
    groups = zip(*(grid.flat for grid in spread))
    return grid_from([function(*group) for group in groups], spread[0].shape)


def elementwise(
    p: Builder, function: Callable[..., Thing], purpose: str, *operands: Thing
) -> Thing:
    """An operand that is None is passed as it is, for a function such as ``np.clip``."""
    grids = [grid_from([x], ()) if x is None else grid_of(p, x, purpose) for x in operands]

    def of_group(*group: Thing) -> Thing:
        sources = [item for item, grid in zip(group, grids) if grid.ndim]
        return inherit_at(p, function(*group), sources)

    results = each(of_group, purpose, *grids)
    if results.size and isinstance(results.flat[0], tuple):  # As from np.modf.
        return tuple(array_of(p, grid_from(part, results.shape)) for part in zip(*results.flat))
    return array_of(p, results)


def spread_over(grid: Grid, shape: Shape, problem: str) -> Grid:
    """``problem`` has a place for the grid's shape, and then one for the other."""
    try:
        return np.broadcast_to(grid, shape)
    except ValueError:
        refuse(problem.format(grid.shape, shape))
