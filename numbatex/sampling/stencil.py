"""A basis applied along each axis, and the interface of what it is applied to."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from numbatex.ir.program import F32, Operand, Program, Symbol, Value
from numbatex.sampling.bases import Basis

#: Maps a tap's offsets, in the order x, y, z, to its channels.
Taps = dict[tuple[int, ...], list[Value]]


def split(p: Program, coordinate: Value, scale: Operand = 1.0) -> tuple[Value, Value]:
    """The texel whose centre is at or below ``coordinate * scale``, and the distance from it.

    The first is still a float. A NaN or huge coordinate gets a harmless distance from 0 to 1.
    """
    floor = p.compute("floor_fma", coordinate, scale, -0.5)
    if coordinate.dtype == F32:
        return floor, p.compute("fma_unit", coordinate, scale, -0.5 - floor)
    distance = p.fma(coordinate, scale, -0.5 - floor)  # PTX saturates only float32.
    return floor, p.compute("min", p.compute("max", distance, 0), 1)


def read_taps(
    places: Sequence[dict[int, Value]], read: Callable[[list[Value]], list[Value]]
) -> Taps:
    """Read at each combination of places, one from each axis, with x changing fastest."""
    keys = (key[::-1] for key in itertools.product(*reversed(places)))
    return {key: read([place[k] for place, k in zip(places, key)]) for key in keys}


class Stencil:
    """Sums taps into a value, and with ``gradient`` into its slope along each axis too.

    Its methods emit their own steps, so each side of a branch can call them.
    """

    def __init__(
        self, p: Program, basis: type[Basis], fractions: list[Value], gradient: bool = False
    ) -> None:
        self.p, self.basis, self.fractions, self.gradient = p, basis, fractions, gradient
        self.offsets, self.dtype = basis.offsets, fractions[0].dtype

    def apply(self, taps: Taps) -> list[Value]:
        """For each channel in turn, its value and then its slopes."""
        return summed(taps, [self.basis(self.p, t) for t in self.fractions], self.gradient)

    def apply_to_constant(self, channels: Sequence[Value]) -> list[Value]:
        """The same, where every tap has those channels."""
        slopes = [self.p.constant(0, self.dtype)] * (len(self.fractions) * self.gradient)
        return [value for channel in channels for value in (channel, *slopes)]

    def weights(self) -> dict[tuple[int, ...], Value]:
        """Each tap's weight in the value, with x changing fastest."""
        rows = [self.basis(self.p, t).weights() for t in reversed(self.fractions)]
        products: dict[tuple[int, ...], Value] = {(k,): weight for k, weight in rows[0].items()}
        for row in rows[1:]:
            products = {(k, *key): a * b for key, a in products.items() for k, b in row.items()}
        return products


def summed(taps: Taps, bases: Sequence[Basis], gradient: bool = False) -> list[Value]:
    """Sum along x first, then y, then z."""

    def along(axis: int, outer: tuple[int, ...], channel: int) -> list[Value]:
        if axis < 0:
            return [taps[outer][channel].to(bases[0].t.dtype)]
        basis = bases[axis]
        below = {k: along(axis - 1, (k, *outer), channel) for k in basis.offsets}
        rows = [{k: sums[i] for k, sums in below.items()} for i in range(len(below[0]))]
        return [*map(basis.value, rows), *([basis.slope(rows[0])] if gradient else [])]

    channels = range(len(next(iter(taps.values()))))
    return [value for channel in channels for value in along(len(bases) - 1, (), channel)]


class Source(ABC):
    """Texels in one kind of storage, seen from one position."""

    #: How far the position is past the centre of tap 0, for x, y and z. Sums take their type.
    fractions: list[Value]

    @abstractmethod
    def gather(self, stencil: Stencil) -> list[Value]:
        """Read the stencil's taps, and return what it makes of them."""

    def per_coordinate(self, slope: Value, axis: int) -> Value:
        """A slope per texel as a slope per unit of the coordinate that was passed."""
        return slope

    @abstractmethod
    def packed(self, channels: Sequence[Value]) -> Symbol:
        """The channels as the user receives them."""
