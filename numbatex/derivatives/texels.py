"""Subscripts, point fetches and gathers, in which each number comes from one texel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from numbatex.derivatives.request import LONGEST_KNOWN_SIDE
from numbatex.derivatives.terms import InMemory, add_to_cell, read_cell, real_part
from numbatex.ir.program import F32, I32, I64, ArrayValue, HandleValue, Program, Value
from numbatex.lifting import arrays, numbers
from numbatex.lifting.builder import Builder
from numbatex.rules import addressing, textures
from numbatex.rules.operations import operation_of
from numbatex.spec.geometry import LINEAR

#: A gather rounds its position to 256ths of a texel, and starts half a texel below that.
GATHER_SHIFT = -127.5 / 256
_FAR = 2.0**30


def _fraction_bits(p: Program, sizes: Sequence[Value], axis: int) -> Value:
    """How many the hardware keeps of a normalized coordinate."""
    bits = p.constant(21, I64)
    if len(sizes) == 3:
        bits = p.where(sizes[2], "ge", 2304, 22, bits)
    if axis == 2:
        return bits
    side = p.compute("max", sizes[0], sizes[:2][-1])
    return p.where(side, "gt", LONGEST_KNOWN_SIDE, 23, p.where(side, "gt", 8192, 22, bits))


def first_texel(
    shift: float, p: Program, tex: HandleValue, coordinates: tuple[Value, ...]
) -> tuple[Value, ...]:
    """The hardware's own choice along each axis, before the address mode applies."""
    texels, found = addressing.Texels(p, tex, None), []
    for axis, given in enumerate(coordinates):
        x = given.to(F32)
        x = p.where(p.compute("abs", x), "ge", float(np.finfo(F32).smallest_normal), x, 0)
        x = p.compute("min", p.compute("max", x, -_FAR), _FAR)
        if not texels.normalized:
            found.append(p.compute("floor_fma", x, 1, shift).to(I64))
            continue
        sizes = [size.to(I64) for size in texels.sizes]
        unit = p.compute("shift_left", 1, bits := _fraction_bits(p, sizes, axis))
        fixed = p.compute("floor_fma", x, unit.to(F32), 0).to(I64)
        if texels.modes[axis] in addressing.REPEATING:
            fixed = p.compute("modulo", fixed, unit * 2)
        else:
            fixed = p.compute("min", p.compute("max", fixed, unit * -2), unit * 2)
        start = fixed * sizes[axis] + (unit.to(F32) * shift).to(I64)
        found.append(p.compute("shift_right", start, bits))
    return tuple(found)


def landing(p: Program, tex: HandleValue, indices: tuple[Value, ...]) -> tuple[Value, ...]:
    """A flag that is 0 in the border, and then indices that are inside, x first."""
    is_linear = tex.description.geometry is LINEAR
    modes = ("border",) if is_linear else tex.description.address[::-1]
    sizes = [textures.extent(p, tex, axis).to(I64) for axis in range(len(modes))]
    landed = [addressing.resolve(p, *axis) for axis in zip(modes, indices, sizes)]
    flag = p.all_hold([(index, "below", size) for index, size in zip(landed, sizes)])
    return flag, *(addressing.resolve(p, "clamp", *axis) for axis in zip(landed, sizes))


def _saturated_layer(p: Program, tex: HandleValue, layer: Value) -> Value:
    return addressing.Texels(p, tex, layer.saturated(I32)).saturated_layer[0].to(I64)


def plane_of(
    p: Builder, shadow: ArrayValue, tex: HandleValue, layer: Value | None, channel: int
) -> ArrayValue:
    """One real channel of one layer. ``channel`` counts the hardware's channels."""
    if layer is not None:
        shadow = arrays.take_inside(p, shadow, p.call(operation_of(_saturated_layer), tex, layer))
    if shadow.kind.ndim > tex.description.geometry.axes:
        return arrays.take_inside(p, shadow, channel, shadow.kind.ndim - 1)
    return real_part(p, shadow, channel)


@dataclass(frozen=True, eq=False)
class Texel(InMemory):
    tex: HandleValue
    #: Records its indices, x first, which may be outside.
    indices: Callable[[Builder], Sequence[Value]]
    layer: Value | None
    channel: int

    def _cell(self, p: Builder, shadow: ArrayValue) -> tuple[Value, ArrayValue]:
        flag, *indices = p.call(operation_of(landing), self.tex, tuple(self.indices(p)))
        cell = plane_of(p, shadow, self.tex, self.layer, self.channel)
        for index in reversed(indices):
            cell = arrays.take_inside(p, cell, index)
        return numbers.compare(p, "ne", flag, 0), cell

    def read(self, p: Builder, shadow: ArrayValue) -> Value:
        is_inside, cell = self._cell(p, shadow)
        return numbers.choose(p, is_inside, read_cell(p, cell), 0.0)

    def add(self, p: Builder, shadow: ArrayValue, change: Value) -> None:
        is_inside, cell = self._cell(p, shadow)
        p.branch(is_inside, lambda: add_to_cell(p, cell, change))
