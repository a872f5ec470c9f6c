"""One mip level from the one above, by a box filter. ``model.filters`` gives the same bits."""

import functools
import itertools
import operator
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda import types

from numbatex.compilers.numba_types import surface_type
from numbatex.ir.program import F64, I32, Program, Value
from numbatex.kernels import Source, memory
from numbatex.rules import surfaces
from numbatex.rules.operations import intrinsic
from numbatex.spec import srgb

#: What the kernel's ``table`` argument points to.
SRGB_TABLE = np.concatenate([srgb.DECODED, srgb.THRESHOLDS])

Tap = tuple[Value, Value | None]


def _taps(p: Program, j: Value, extent: Value, even: bool) -> tuple[list[Tap], Any]:
    """An odd extent spreads each texel over three, by the area that they share."""
    first = j * 2
    if even:
        return [(first, None), (first + 1, None)], 2.0
    half = p.compute("shr", extent, 1)
    odd = extent - half * 2
    choices = (half - j, 1), (half, 1), (j + 1, 0)
    indices = (p.compute("min", first + k, extent - 1) for k in range(3))
    weights = (p.where(odd, "gt", 0, *choice).to(F64) for choice in choices)
    return list(zip(indices, weights)), p.where(odd, "gt", 0, extent, 2).to(F64)


def _encoded(p: Program, table: Value, light: Value) -> Value:
    code = p.constant(0, I32)
    for bit in reversed(range(8)):
        higher = code + (1 << bit)
        threshold = memory.look_up(p, table, higher + len(srgb.DECODED), F64)
        code = p.where(threshold, "le", light, higher, code)
    return code


def _average(
    even: bool, colours: int, p: Program, source: Any, target: Any, at: Any, size: Any, table: Value
) -> None:
    axes, format = source.description.geometry.axes, surfaces.own_format(source)
    at = [index.to(I32) for index in at]
    taps, totals = zip(*(_taps(p, at[a], size[a].to(I32), even) for a in reversed(range(axes))))
    corners = list(itertools.product(*taps))
    places = ([index for index, _ in corner[::-1]] + at[axes:] for corner in corners)
    texels = [
        surfaces.load(p, source, memory.surface_position(source, *place), format, "trap")
        for place in places
    ]
    sums = [p.constant(0, F64)] * format[1]
    for corner, texel in zip(corners, texels):
        weight = None if even else functools.reduce(operator.mul, (w for _, w in corner))
        for c, stored in enumerate(texel):
            term = memory.look_up(p, table, stored, F64) if c < colours else stored.to(F64)
            sums[c] += term if weight is None else p.where(weight, "gt", 0, term * weight, 0)
    total = functools.reduce(operator.mul, totals)
    means = [value * (1 / total) if even else value / total for value in sums]
    if format[0].kind != "f":
        means = [
            _encoded(p, table, mean) if c < colours else p.compute("rint", mean)
            for c, mean in enumerate(means)
        ]
    position = memory.surface_position(target, *at)
    surfaces.store(p, target, position, [mean.to(format[0]) for mean in means], "trap")


def downsample(geometry: str, dtype: np.dtype, channels: int, even: bool, colours: int) -> Source:
    @intrinsic(_average, even, colours)
    def average(source: Any, target: Any, at: Any, size: Any, table: int) -> None: ...

    def level(source: Any, target: Any, size: Any, width: int, height: int, table: int) -> None:
        x, y, z = cuda.grid(3)
        if x < width and y < height:
            average(source, target, (x, y, z), size, table)

    surface = surface_type(geometry, dtype, channels=channels)
    return level, (surface, surface, types.UniTuple(types.int64, 3), *(types.int64,) * 3)
