"""The steps of ``grid_sample``'s shaders, under PyTorch's conventions.

An image is (n, c, z, y, x) and a grid (n, z, y, x, axes), with one z for a 2D one. Lists are in the
order x, y, z. ``aligned`` is ``align_corners`` as an integer.
"""

import itertools
import math
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from numbatex.ir.program import F32, I64, U32, ArrayValue, Comparison, Program, Value
from numbatex.rules import addressing, arrays
from numbatex.sampling import boundaries
from numbatex.sampling.bases import Basis, SharpCubic, Tent
from numbatex.sampling.resampling import Values, floor_and_fraction, unsigned
from numbatex.sampling.stencil import Taps, summed

#: An array of this dtype holds bfloat16, which NumPy lacks.
BFLOAT16 = np.dtype(np.uint16)
_BASES: dict[str, type[Basis]] = {"bilinear": Tent, "bicubic": SharpCubic}
#: For each axis: the floor, the fraction, and the position's derivative by the grid's value. Then
#: comes a flag that is set unless the position is NaN.
Place = tuple[Values, Values, Values, Value]


class Sampling(NamedTuple):
    """All that a shader is compiled for, beside the types of its arguments."""

    mode: str
    padding_mode: str
    axes: int
    #: Of the tensors.
    dtype: np.dtype
    #: Every index fits in 31 bits.
    narrow: bool

    @property
    def work(self) -> np.dtype:
        return self.dtype if self.dtype.itemsize == 8 else F32


def _widened(p: Program, value: Value) -> Value:
    if value.dtype == BFLOAT16:
        return p.compute("shl", value.to(U32), 16).bits_as(F32)
    return value.to(np.result_type(value.dtype, F32))


def _number(p: Program, array: ArrayValue, index: Values, offsets: tuple[int, ...] = ()) -> Value:
    return _widened(p, arrays.load(p, array, index, offsets)[0])


def stored(plan: Sampling, p: Program, value: Value) -> Value:
    """A number as it is stored into a tensor. bfloat16 rounds to nearest, with ties to even."""
    if plan.dtype != BFLOAT16:
        return value
    bits = value.bits_as(U32)
    is_odd = p.compute("shr", p.compute("shl", bits, 15), 31)
    return p.where(value, "eq", value, p.compute("shr", bits + is_odd + 0x7FFF, 16), 0x7FC0).to(
        BFLOAT16
    )


def _sizes(plan: Sampling, p: Program, image: ArrayValue) -> list[Value]:
    extents = (arrays.extent(p, image, image.kind.ndim - 1 - axis) for axis in range(plan.axes))
    return [extent.to(np.dtype("i4") if plan.narrow else I64) for extent in extents]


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
    given = given[: plan.axes]
    inset, axes = aligned.to(U32).to(plan.work), []
    for value, extent in zip(given, _sizes(plan, p, image)):
        size = extent.to(plan.work)
        slope = (size - inset) * 0.5
        x = p.fma(value + 1, slope, p.fma(inset, 0.5, -0.5))
        if plan.padding_mode != "zeros" and plan.mode != "bicubic":  # That pads its taps instead.
            x, slope = _padded(plan, p, x, slope, size - inset, size)
        floor, fraction = floor_and_fraction(
            p, p.compute("rint", x) if plan.mode == "nearest" else x, plan.narrow
        )
        axes.append((floor, fraction.to(plan.work), slope))
    floors, fractions, slopes = zip(*axes)
    return floors, fractions, slopes, p.all_hold([(value, "eq", value) for value in given])


def prefetch_grid(p: Program, grid: ArrayValue, at: Values) -> None:
    arrays.prefetch(p, grid, (*at, p.constant(0, I64)))


def prefetch_upstream(p: Program, gradient: ArrayValue, at: Values) -> None:
    """Prefetch the upstream gradient of the sample, for its first channel only."""
    arrays.prefetch(p, gradient, (at[0], p.constant(0, I64), *at[1:]))


def _moves_taps(plan: Sampling) -> bool:
    """Whether taps are brought inside. Otherwise those outside are zero, or have no weight."""
    return plan.mode == "bicubic" and plan.padding_mode != "zeros"


def _taps(
    plan: Sampling, p: Program, floor: Value, size: Value, aligned: Value
) -> dict[int, Value]:
    """Each offset's index."""
    offsets = _BASES[plan.mode].offsets if plan.mode in _BASES else range(1)
    if plan.mode == "bicubic" and plan.padding_mode == "reflection":
        boundary = boundaries.MODES["reflect"]._replace(shortfall=aligned * 2)
        run = boundaries.repeated(p, boundary, floor.to(I64) - 1, len(offsets), size.to(I64))
        return {k: index.to(size.dtype) for k, index in zip(offsets, run)}
    mode = "clamp" if _moves_taps(plan) else "border"
    return {k: addressing.resolve(p, mode, floor + k, size) for k in offsets}


def _sums(
    plan: Sampling,
    p: Program,
    image: ArrayValue,
    plane: Values,
    place: Place,
    aligned: Value,
    gradient: bool,
) -> list[Value]:
    sizes, taps, no_z = _sizes(plan, p, image), Taps(), p.constant(0, I64)
    axes = [_taps(plan, p, floor, size, aligned) for floor, size in zip(place[0], sizes)]
    # Where any tap is inside, the last one's index has no sign.
    reach = max(axes[0])
    last = [*(unsigned(floor + reach) for floor in place[0]), no_z][2::-1]
    for key in (key[::-1] for key in itertools.product(*reversed(axes))):
        index = [axis[k] for axis, k in zip(axes, key)]
        if _moves_taps(plan):
            value = _number(p, image, (*plane, *[*map(unsigned, index), no_z][2::-1]))
        else:
            flag = p.all_hold([(i, "below", size) for i, size in zip(index, sizes)][::-1])
            offsets = 0, 0, *[*(k - reach for k in key), 0][2::-1]
            value = _widened(p, arrays.load_if(p, image, (*plane, *last), flag, offsets))
        taps[key] = [value]
    if plan.mode == "nearest":
        return [value, *[p.constant(0, plan.work)] * plan.axes]
    return summed(taps, [_BASES[plan.mode](p, t) for t in place[1]], gradient)


def sample(
    plan: Sampling, p: Program, image: ArrayValue, plane: Values, place: Place, aligned: Value
) -> Value:
    """``plane`` is the index in the batch and the channel."""
    value = _sums(plan, p, image, plane, place, aligned, False)[0]
    return stored(plan, p, p.where(place[3], "ne", 0, value, math.nan))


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
    slopes = _sums(plan, p, image, plane, place, aligned, True)[1:]
    return tuple(p.fma(slope, factor, total) for slope, total in zip(slopes, totals))


def grid_gradient(plan: Sampling, p: Program, totals: Values, place: Place) -> Values:
    """Where nothing depends on the position, not even a NaN gradient reaches the grid."""
    products = (p.where(slope, "eq", 0, 0, total * slope) for total, slope in zip(totals, place[2]))
    return tuple(stored(plan, p, p.where(place[3], "ne", 0, value, math.nan)) for value in products)


def footprint(
    plan: Sampling, p: Program, image: ArrayValue, place: Place, aligned: Value
) -> tuple[tuple[Values, Values], ...]:
    """For x, y and z: the taps' indices and their weights, which are 0 outside the image."""
    one, result = p.constant(1, plan.work), []
    for floor, t, size in zip(*place[:2], _sizes(plan, p, image)):
        indices = _taps(plan, p, floor, size, aligned)
        weights = _BASES[plan.mode](p, t).weights() if plan.mode in _BASES else {0: one}
        flags = {
            k: p.all_hold([(i, "below", size), (place[3], "ne", 0)]) for k, i in indices.items()
        }
        result.append(
            (
                tuple(indices.values()),
                tuple(p.where(flags[k], "ne", 0, weights[k], 0) for k in indices),
            )
        )
    return (*result, ((p.constant(0, I64),), (one,)))[:3]


def first_tap(
    plan: Sampling, p: Program, image: ArrayValue, place: Place, aligned: Value
) -> tuple[Values, Value]:
    """The lowest z, y and x of the taps inside the image, and a flag that is set if any is."""
    lows, tests = [], list[Comparison]()
    for floor, size in zip(place[0], _sizes(plan, p, image)):
        indices = _taps(plan, p, floor, size, aligned).values()
        low, high = (reduce(partial(p.compute, end), indices) for end in ("min", "max"))
        tests += [(low, "lt", size), (high, "ge", 0)]
        lows.append(unsigned(p.compute("max", low, 0)))
    return (*lows, p.constant(0, I64))[2::-1], p.all_hold([*tests, (place[3], "ne", 0)])


def nearest_int32(p: Program, value: Value) -> Value:
    return p.compute("rint", value).to(np.dtype("i4"))


def lesser_int32(p: Program, first: Value, second: Value) -> Value:
    return p.compute("min", first.to(np.dtype("i4")), second.to(np.dtype("i4")))
