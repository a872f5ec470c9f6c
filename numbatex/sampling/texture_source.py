"""The taps at a coordinate of a 1D, 2D, 3D, layered or sliced texture."""

from collections.abc import Callable, Sequence
from functools import partial

from numbatex.ir.program import F32, I32, Comparison, HandleValue, Operand, Program, Symbol, Value
from numbatex.rules import addressing, textures
from numbatex.rules.addressing import REPEATING, Texels
from numbatex.sampling.sources import Source, converted, gathered, gathers_well
from numbatex.sampling.stencil import Stencil, Taps, read_taps, split

#: A coordinate that is outside every texture, normalized or not.
_OUTSIDE = -8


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
        self.floor, self.fraction = split(p, coordinate, self.scale)

    def coordinate(self, offset: Operand) -> Value:
        """The sampler's coordinate for a point ``offset`` texels past the floor's lower edge."""
        position = self.floor + offset
        return position * (1 / self.scale) if self.texels.normalized else position

    def indices(self, offsets: range) -> dict[int, Value]:
        p, size = self.p, self.texels.sizes[self.number]
        first = p.compute("min", p.compute("max", self.floor, -(2**24)), 2**24).to(I32)
        if self.mode not in REPEATING:
            return {k: addressing.resolve(p, self.mode, first + k, size) for k in offsets}
        period, index = addressing.period(self.mode, size), first + offsets[0]
        for _ in range(1 - offsets[0]):  # The first tap is at most that many periods below zero.
            index = p.where(index, "lt", 0, index + period, index)
        return dict(zip(offsets, addressing.repeating_run(p, self.mode, index, len(offsets), size)))


#: Reads one plane at the sampler's coordinates for x and for y, given its layer if it has one.
PlaneReader = Callable[[list[Value], list[dict[int, Value]]], Taps]


class TextureSource(Source):
    def __init__(
        self, p: Program, tex: HandleValue, coordinates: list[Value], layer: Value | None
    ) -> None:
        self.p, self.tex, self.texels = p, tex, Texels(p, tex, layer)
        self.axes = [Axis(self.texels, *pair) for pair in enumerate(coordinates)]
        self.fractions = [axis.fraction for axis in self.axes]
        description, self._hardware = tex.description, textures.layers_of(tex)
        #: The sampler applies the address modes within a plane; see ``sampler.layer_modes``.
        self.sampler_addresses = self._hardware.description.address[-2:] == description.address[-2:]

    def sample(self, stencil: Stencil) -> list[Value]:
        p, offsets = self.p, stencil.offsets
        # A fetch in the border costs as much as any other, so skipping several is worth a branch.
        if not (self.tex.description.sliced and "border" in self.texels.modes):
            return self._from_taps(stencil)
        reached: list[Comparison] = []
        for axis, size in zip(self.axes, self.texels.sizes):
            if axis.mode == "border":
                end = (size - offsets[0]).to(F32)
                reached += [(axis.floor, "ge", -offsets[-1]), (axis.floor, "lt", end)]
        return p.branch(
            p.all_hold(reached),
            lambda: self._from_taps(stencil),
            lambda: stencil.apply_to_constant([c.to(F32) for c in self.texels.fetch_border()]),
        )

    def _from_taps(self, stencil: Stencil) -> list[Value]:
        texels, offsets, description = self.texels, stencil.offsets, self.tex.description
        has_planes = description.geometry.axes == 2 or description.sliced
        if has_planes and self.sampler_addresses and gathers_well(description):
            corners = [{k: a.coordinate(k + 1) for k in offsets[::2]} for a in self.axes[:2]]
            taps = self.by_plane(partial(gathered, self.p, self.tex), corners, offsets)
        elif texels.sampler_is_exact:
            centres = [{k: axis.coordinate(k + 0.5) for k in offsets} for axis in self.axes]
            taps = read_taps(centres, texels.sampled)
        else:
            taps = read_taps([axis.indices(offsets) for axis in self.axes], texels.at)
        return stencil.apply(converted(taps, lambda channel: channel.to(F32)))

    def filtered(self, layer: list[Value], places: list[dict[int, Value]]) -> Taps:
        return read_taps(places, lambda at: textures.fetch(self.p, self._hardware, [*layer, *at]))

    def by_plane(self, read: PlaneReader, places: list[dict[int, Value]], offsets: range) -> Taps:
        """Read once, or in a sliced texture once from the slice at each of the offsets."""
        if not self.tex.description.sliced:
            return read(self.texels.layer, places)
        p, z = self.p, self.axes[2]
        taps: Taps = {}
        for k, layer in z.indices(offsets).items():
            moved = list(places)
            if z.mode == "border":
                # Layers have no border, so a slice outside is read beside a layer instead.
                axis, depth = self.texels.modes.index("border"), self.texels.sizes[2]
                moved[axis] = {
                    i: p.where(layer, "below", depth, place, _OUTSIDE)
                    for i, place in places[axis].items()
                }
            taps |= {(*key, k): channels for key, channels in read([layer], moved).items()}
        return taps

    def per_coordinate(self, slope: Value, axis: int) -> Value:
        """A slope per texel as a slope per unit of the coordinate that was passed."""
        return slope * self.axes[axis].scale if self.texels.normalized else slope

    def packed(self, channels: Sequence[Value]) -> Symbol:
        return textures.as_texel(self.tex, channels)
