"""Unfiltered texels under a texture's address modes, for subscripts and interpolation.

Integer coordinates fetch one texel of level 0 whatever the sampler says, at full speed, but give
zero outside. So the address modes are applied here, and the border colour is fetched apart.
"""

from collections.abc import Sequence
from functools import cached_property

from numbatex.ir.program import F32, I32, I64, U32, HandleValue, Program, Value
from numbatex.rules import textures

REPEATING = ("wrap", "mirror")


def period(mode: str, size: Value) -> Value:
    return size * 2 if mode == "mirror" else size


def folded(p: Program, mode: str, index: Value, size: Value) -> Value:
    """An index within one period as an index within the array."""
    return p.compute("min", index, size * 2 - 1 - index) if mode == "mirror" else index


def resolve(p: Program, mode: str, index: Value, size: Value) -> Value:
    """Where any integer index lands. Under "border" it may stay outside."""
    if mode in REPEATING:
        wrapped = p.compute("modulo", index.saturated(I64), period(mode, size).to(I64))
        return folded(p, mode, wrapped.to(size.dtype), size)
    index = index.saturated(size.dtype)
    return index if mode == "border" else p.compute("min", p.compute("max", index, 0), size - 1)


def repeating_run(p: Program, mode: str, first: Value, count: int, size: Value) -> list[Value]:
    """Where consecutive indices land under wrap or mirror, from one within the first period."""
    run, length = [first], period(mode, size)
    for _ in range(count - 1):
        following = run[-1] + 1
        run.append(p.where(following, "lt", length, following, 0))
    return [folded(p, mode, index, size) for index in run]


def resolve_run(p: Program, mode: str, first: Value, count: int, size: Value) -> list[Value]:
    """:func:`resolve` for consecutive indices, with at most one division."""
    if mode in REPEATING:
        return repeating_run(p, mode, p.compute("modulo", first, period(mode, size)), count, size)
    return [resolve(p, mode, first + k, size) for k in range(count)]


class Texels:
    """A texture, or one layer of a layered one. Axes are in CUDA order."""

    def __init__(self, p: Program, tex: HandleValue, layer: Value | None) -> None:
        self.p, self.tex = p, tex
        self.layer = [] if layer is None else [layer]
        description = tex.description
        self.modes = description.address[::-1]
        self.normalized = description.normalized_coords
        #: The sampler itself returns one texel of level 0, which saves asking for the extents.
        self.sampler_is_exact = (
            description.filter == "point" and not self.normalized and not description.sliced
        )

    @cached_property
    def sizes(self) -> list[Value]:
        return [textures.extent(self.p, self.tex, axis) for axis in range(len(self.modes))]

    @cached_property
    def saturated_layer(self) -> list[Value]:
        if not self.layer:
            return []
        last = (textures.extent(self.p, self.tex, 2) - 1).to(U32)
        return [self.p.compute("min", self.layer[0].to(U32), last).to(I32)]

    @cached_property
    def _border(self) -> list[Value]:
        return self.fetch_border()

    def fetch_border(self) -> list[Value]:
        outside = [self.p.constant(-8, F32)] * len(self.modes)
        if not self.tex.description.sliced:
            return self.sampled(outside)
        first_layer = self.p.constant(0, I32)
        return textures.fetch(self.p, textures.layers_of(self.tex), [first_layer, *outside[:2]])

    def sampled(self, coordinates: Sequence[Value]) -> list[Value]:
        return textures.fetch(self.p, self.tex, [*self.layer, *coordinates])

    def at(self, indices: Sequence[Value]) -> list[Value]:
        """The channels at indices that :func:`resolve` would leave as they are."""
        # The instruction takes a layer first, and that is what a sliced texture's z is.
        sliced = self.tex.description.sliced
        where = [indices[2], *indices[:2]] if sliced else [*self.saturated_layer, *indices]
        channels = textures.fetch_by_index(self.p, textures.layers_of(self.tex), where)
        for mode, index, size in zip(self.modes, indices, self.sizes):
            if mode == "border":
                pairs = zip(channels, self._border)
                channels = [self.p.where(index, "below", size, *pair) for pair in pairs]
        return channels
