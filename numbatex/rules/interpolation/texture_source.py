"""Reading taps from a 1D, 2D, 3D or layered texture."""

import itertools
from collections.abc import Sequence

from numbatex.ir.program import F32, I32, HandleValue, Operand, Program, Symbol, Value
from numbatex.ir.texel import packed
from numbatex.rules import addressing, textures
from numbatex.rules.addressing import REPEATING, Texels
from numbatex.rules.interpolation.stencil import Source, Stencil, Taps, read_taps


class Axis:
    """One coordinate, split into the texel whose centre is at or below it and a fraction."""

    def __init__(self, texels: Texels, number: int, coordinate: Value) -> None:
        p = self.p = texels.p
        self.texels, self.number, self.mode = texels, number, texels.modes[number]
        self.scale: Operand = texels.sizes[number].to(F32) if texels.normalized else 1.0
        if self.mode in REPEATING:
            # Taking off the nearest whole period is exact, where taking off the floor is not.
            period = 2 if self.mode == "mirror" else 1
            whole = p.compute("rint", coordinate * (1 / period))
            coordinate = p.fma(whole, -period, coordinate)
        self.floor = p.compute("floor_fma", coordinate, self.scale, -0.5)
        # Saturation gives NaN and huge coordinates a harmless fraction.
        self.fraction = p.compute("fma_unit", coordinate, self.scale, -0.5 - self.floor)

    def coordinate(self, offset: Operand) -> Value:
        """The sampler's coordinate for a point ``offset`` texels past the floor's lower edge."""
        position = self.floor + offset
        return position * (1 / self.scale) if self.texels.normalized else position

    def indices(self, offsets: range) -> dict[int, Value]:
        p, size = self.p, self.texels.sizes[self.number]
        first = p.compute("min", p.compute("max", self.floor, -(2**24)), 2**24).to(I32)
        if self.mode not in REPEATING:
            return {k: addressing.resolve(p, self.mode, first + k, size) for k in offsets}
        period = addressing.period(self.mode, size)
        index = first + offsets[0]
        for _ in range(1 - offsets[0]):  # The first tap is at most that many periods below zero.
            index = p.where(index, "lt", 0, index + period, index)
        run = [index]
        for _ in offsets[1:]:
            following = run[-1] + 1
            run.append(p.where(following, "lt", period, following, 0))
        return {k: addressing.folded(p, self.mode, i, size) for k, i in zip(offsets, run)}


def _gathered(texels: Texels, axes: list[Axis], offsets: range) -> Taps:
    taps: Taps = {}
    corners = [{k: axis.coordinate(k + 1) for k in offsets[::2]} for axis in axes]
    for (i, x), (j, y) in itertools.product(*(corner.items() for corner in corners)):
        for channel in range(texels.tex.description.channels):
            footprint = textures.gather_footprint(
                texels.p, texels.tex, [*texels.layer, x, y], channel
            )
            for key, value in zip(((i, j + 1), (i + 1, j + 1), (i + 1, j), (i, j)), footprint):
                taps.setdefault(key, []).append(value)
    return taps


def _taps(texels: Texels, axes: list[Axis], offsets: range) -> Taps:
    description = texels.tex.description
    # A gather rounds normalized int8 to steps of 1/32767, as the linear filter does.
    rounds = description.dtype_name == "int8" and description.read == "normalized"
    if description.geometry.axes == 2 and description.channels < 4 and not rounds:
        return _gathered(texels, axes, offsets)
    if texels.sampler_is_exact:
        return read_taps(
            [{k: a.coordinate(k + 0.5) for k in offsets} for a in axes], texels.sampled
        )
    return read_taps([axis.indices(offsets) for axis in axes], texels.at)


class TextureSource(Source):
    def __init__(
        self, p: Program, tex: HandleValue, coordinates: list[Value], layer: Value | None
    ) -> None:
        self.texels = Texels(p, tex, layer)
        self.axes = [Axis(self.texels, *pair) for pair in enumerate(coordinates)]
        self.fractions = [axis.fraction for axis in self.axes]

    def gather(self, stencil: Stencil) -> list[Value]:
        return stencil.apply(_taps(self.texels, self.axes, stencil.offsets))

    def per_coordinate(self, slope: Value, axis: int) -> Value:
        return slope * self.axes[axis].scale if self.texels.normalized else slope

    def packed(self, channels: Sequence[Value]) -> Symbol:
        return packed(channels)
