"""The steps of ``grid_sample``'s shaders, under PyTorch's conventions.

An image is (n, c, z, y, x) and a grid (n, z, y, x, axes), with one z for a 2D one. Lists are in the
order x, y, z. ``aligned`` is ``align_corners`` as an integer.
"""

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from numbatex.ir.program import F32, I32, I64, U32, ArrayValue, Comparison, Program, Value
from numbatex.rules import addressing, arrays
from numbatex.sampling import boundaries
from numbatex.sampling.bases import Basis, Nearest, Row, SharpCubic, Tent
from numbatex.sampling.positions import Values, floor_and_fraction
from numbatex.sampling.precision import working_precision
from numbatex.sampling.sources import Bounded, Elements, Guarded, Landing, Source, unsigned
from numbatex.sampling.stencil import Orders, Stencil, slope_orders

#: An array of this dtype holds bfloat16, which NumPy lacks.
BFLOAT16 = np.dtype(np.uint16)
_BASES: dict[str, type[Basis]] = {"nearest": Nearest, "bilinear": Tent, "bicubic": SharpCubic}
#: For each axis: the floor, the fraction, and the position's derivative by the grid's value. Then
#: comes a flag that is set unless the position is NaN.
Place = tuple[Values, Values, Values, Value]


class Sampling(NamedTuple):
    """All that a shader is compiled for, beside the types of its arguments."""

    mode: str
    padding_mode: str
    axes: int
    #: Of the grid.
    dtype: np.dtype
    #: Every index fits in 31 bits.
    narrow: bool
    #: Of the samples, if that is not the grid's.
    result: np.dtype | None = None
    #: If it has any, what is sampled is that derivative of the interpolant. Its unit is one texel,
    #: in the direction in which the grid's number grows.
    orders: Orders = ()

    @property
    def work(self) -> np.dtype:
        return working_precision(self.dtype)

    @property
    def basis(self) -> type[Basis]:
        return _BASES[self.mode]

    @property
    def taps(self) -> int:
        return int(len(self.basis.offsets) ** self.axes)


def degree_of(mode: str) -> int:
    """A higher derivative along one axis is zero."""
    return len(_BASES[mode].offsets) - 1


def widened(p: Program, value: Value) -> Value:
    """Integers are only ever copied."""
    if value.dtype == BFLOAT16:
        return p.compute("shl", value.to(U32), 16).bits_as(F32)
    return value.to(np.result_type(value.dtype, F32)) if value.dtype.kind == "f" else value


def _number(p: Program, array: ArrayValue, index: Values, offsets: tuple[int, ...] = ()) -> Value:
    return widened(p, arrays.load(p, array, index, offsets)[0])


def stored(dtype: np.dtype, p: Program, value: Value) -> Value:
    """A number as it is stored into a tensor. bfloat16 rounds to nearest, with ties to even."""
    if dtype != BFLOAT16:
        return value
    bits = value.bits_as(U32)
    is_odd = p.compute("shr", p.compute("shl", bits, 15), 31)
    rounded = p.compute("shr", bits + is_odd + 0x7FFF, 16)
    return p.where(value, "eq", value, rounded, 0x7FC0).to(BFLOAT16)


def sizes_of(plan: Sampling, p: Program, image: ArrayValue) -> list[Value]:
    extents = (arrays.extent(p, image, image.kind.ndim - 1 - axis) for axis in range(plan.axes))
    return [extent.to(I32 if plan.narrow else I64) for extent in extents]


def _padded(
    plan: Sampling, p: Program, x: Value, slope: Value, span: Value, size: Value
) -> tuple[Value, Value]:
    """The position brought inside, and its derivative. The grid's -1 and 1 are ``span`` apart."""
    last = size - 1
    if plan.padding_mode == "reflection":
        low = (last - span) * 0.5
        slope = p.where(x, "lt", low, p.compute("neg", slope), slope)
        distance = p.compute("abs", x - low)
        rest = p.fma(p.compute("floor_fma", distance / span, 0.5, 0), span * -2, distance)
        slope = p.where(rest, "lt", span, slope, p.compute("neg", slope))
        x = p.where(rest, "lt", span, rest, span * 2 - rest) + low
    is_inside = p.all_hold([(x, "gt", 0), (x, "lt", last)])
    return p.compute("min", p.compute("max", x, 0), last), p.where(is_inside, "ne", 0, slope, 0)


def coordinates(plan: Sampling, p: Program, at: Values, grid: ArrayValue) -> Values:
    index = *at, p.constant(0, I64)
    return tuple(_number(p, grid, index, (0, 0, 0, 0, k)) for k in range(plan.axes))


def locate(
    plan: Sampling, p: Program, at: Values, image: ArrayValue, grid: ArrayValue, aligned: Value
) -> Place:
    return place_of(plan, p, coordinates(plan, p, at, grid), image, aligned)


def place_of(plan: Sampling, p: Program, given: Values, image: ArrayValue, aligned: Value) -> Place:
    """``given`` are the grid's numbers. Any beyond the plan's axes are left out."""
    return place_within(plan, p, given[: plan.axes], sizes_of(plan, p, image), aligned)


def place_within(
    plan: Sampling, p: Program, given: Values, sizes: Sequence[Value], aligned: Value
) -> Place:
    inset, axes = aligned.to(U32).to(plan.work), []
    for value, extent in zip(given, sizes):
        size = extent.to(plan.work)
        slope = (size - inset) * 0.5
        x = p.fma(value + 1, slope, p.fma(inset, 0.5, -0.5))
        if plan.padding_mode != "zeros" and plan.mode != "bicubic":  # That pads its taps instead.
            x, slope = _padded(plan, p, x, slope, size - inset, size)
        x = p.compute("rint", x) if plan.mode == "nearest" else x
        axes.append((*floor_and_fraction(p, x, plan.narrow, plan.work), slope))
    floors, fractions, slopes = zip(*axes)
    return floors, fractions, slopes, p.all_hold([(value, "eq", value) for value in given])


def prefetch_grid(p: Program, grid: ArrayValue, at: Values) -> None:
    arrays.prefetch(p, grid, (*at, p.constant(0, I64)))


def prefetch_upstream(p: Program, gradient: ArrayValue, at: Values) -> None:
    """Prefetch the upstream gradient of the sample, for its first channel only."""
    arrays.prefetch(p, gradient, (at[0], p.constant(0, I64), *at[1:]))


def moves_taps(plan: Sampling) -> bool:
    """Whether taps are brought inside. Otherwise those outside are zero, or have no weight."""
    return plan.mode == "bicubic" and plan.padding_mode != "zeros"


def taps_of(
    plan: Sampling, p: Program, floor: Value, size: Value, aligned: Value
) -> dict[int, Value]:
    """Each offset's index."""
    offsets = plan.basis.offsets
    if plan.mode == "bicubic" and plan.padding_mode == "reflection":
        boundary = boundaries.mirrored(p, aligned)
        run = boundaries.repeated(p, boundary, floor.to(I64) - 1, len(offsets), size.to(I64))
        return {k: index.to(size.dtype) for k, index in zip(offsets, run)}
    mode = "clamp" if moves_taps(plan) else "border"
    return {k: addressing.resolve(p, mode, floor + k, size) for k in offsets}


def _source(
    plan: Sampling, p: Program, image: ArrayValue, plane: Values, floors: Values, aligned: Value
) -> Source:
    sizes, axes = sizes_of(plan, p, image), (4, 3, 2)[: plan.axes]
    elements = Elements(p, image, axes, partial(widened, p))
    index = elements.placed(floors, [*plane, *[p.constant(0, I64)] * 3])
    if not moves_taps(plan):
        return Guarded(elements, index, sizes)
    landings = [
        {k: Landing(i) for k, i in taps_of(plan, p, floor, size, aligned).items()}
        for floor, size in zip(floors, sizes)
    ]
    return Bounded(elements, list(map(Landing, index)), landings)


def _directed(plan: Sampling, p: Program, value: Value, slopes: Values) -> Value:
    """A derivative by the position. That may run against the grid, or be held at an edge."""
    for order, slope in zip(plan.orders, slopes):
        if order % 2:
            value = p.where(slope, "lt", 0, p.compute("neg", value), value)
        if order:
            value = p.where(slope, "eq", 0, 0, value)
    return value


def sample(
    plan: Sampling, p: Program, image: ArrayValue, plane: Values, place: Place, aligned: Value
) -> Value:
    """``plane`` is the index in the batch and the channel."""
    return sample_of(plan, p, _source(plan, p, image, plane, place[0], aligned), place)


def sample_of(plan: Sampling, p: Program, source: Source, place: Place) -> Value:
    _, fractions, slopes, is_number = place
    (value,) = source.sample(Stencil(p, plan.basis, fractions, [plan.orders] * any(plan.orders)))
    missing = math.nan if value.dtype.kind == "f" else 0
    value = p.where(is_number, "ne", 0, _directed(plan, p, value, slopes), missing)
    return stored(plan.dtype if plan.result is None else plan.result, p, value)


def upstream(p: Program, gradient: ArrayValue, at: Values, channel: Value) -> Value:
    return _number(p, gradient, (at[0], channel, *at[1:]))


def no_slopes(plan: Sampling, p: Program) -> Values:
    return (p.constant(0, plan.work),) * plan.axes


def add_slopes(
    plan: Sampling,
    p: Program,
    totals: Values,
    factor: Value,
    image: ArrayValue,
    plane: Values,
    place: Place,
    aligned: Value,
) -> Values:
    source = _source(plan, p, image, plane, place[0], aligned)
    return add_slopes_of(plan, p, totals, factor, source, place)


def add_slopes_of(
    plan: Sampling, p: Program, totals: Values, factor: Value, source: Source, place: Place
) -> Values:
    own, sums = plan.orders or (0,) * plan.axes, list(totals)
    raised = {
        axis: tuple(map(operator.add, own, step))
        for axis, step in enumerate(slope_orders(plan.axes))
        if own[axis] < degree_of(plan.mode)
    }
    if raised:
        stencil = Stencil(p, plan.basis, place[1], list(raised.values()))
        for axis, slope in zip(raised, source.sample(stencil)):
            sums[axis] = p.fma(_directed(plan, p, slope, place[2]), factor, sums[axis])
    return tuple(sums)


def grid_gradient(plan: Sampling, p: Program, totals: Values, place: Place) -> Values:
    """Where nothing depends on the position, not even a NaN gradient reaches the grid."""
    _, _, slopes, is_number = place
    products = (p.where(slope, "eq", 0, 0, total * slope) for total, slope in zip(totals, slopes))
    return tuple(
        stored(plan.dtype, p, p.where(is_number, "ne", 0, each, math.nan)) for each in products
    )


def weights_of(plan: Sampling, p: Program, place: Place) -> list[Row]:
    """Along each axis."""
    (_, fractions, slopes, _), orders = place, plan.orders or (0,) * plan.axes
    first, *others = (plan.basis(p, t).derivative_weights(n) for t, n in zip(fractions, orders))
    return [{k: _directed(plan, p, weight, slopes) for k, weight in first.items()}, *others]


def footprint(
    plan: Sampling, p: Program, image: ArrayValue, place: Place, aligned: Value
) -> tuple[tuple[Values, Values], ...]:
    """For x, y and z: the taps' indices and their weights, which are 0 outside the image."""
    (floors, _, _, is_number), result = place, list[tuple[Values, Values]]()
    for floor, size, row in zip(floors, sizes_of(plan, p, image), weights_of(plan, p, place)):
        indices, weights = taps_of(plan, p, floor, size, aligned), []
        for k, weight in row.items():
            counts = p.all_hold([(indices[k], "below", size), (is_number, "ne", 0)])
            weights.append(p.where(counts, "ne", 0, weight, 0))
        result.append((tuple(indices.values()), tuple(weights)))
    if plan.axes == 2:
        result.append(((p.constant(0, I64),), (p.constant(1, plan.work),)))
    return tuple(result)


def first_tap(
    plan: Sampling, p: Program, image: ArrayValue, place: Place, aligned: Value
) -> tuple[Values, Value]:
    """The lowest z, y and x of the taps inside the image, and a flag that is set if any is."""
    (floors, _, _, is_number), lows, tests = place, [], list[Comparison]()
    for floor, size in zip(floors, sizes_of(plan, p, image)):
        indices = taps_of(plan, p, floor, size, aligned).values()
        low, high = (reduce(partial(p.compute, end), indices) for end in ("min", "max"))
        tests += [(low, "lt", size), (high, "ge", 0)]
        lows.append(unsigned(p.compute("max", low, 0)))
    if plan.axes == 2:
        lows.append(p.constant(0, I64))
    return tuple(reversed(lows)), p.all_hold([*tests, (is_number, "ne", 0)])


def nearest_int32(p: Program, value: Value) -> Value:
    return p.compute("rint", value).to(I32)


def lesser_int32(p: Program, first: Value, second: Value) -> Value:
    return p.compute("min", first.to(I32), second.to(I32))
