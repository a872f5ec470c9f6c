"""A basis applied along each axis, and the interface of what it is applied to."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from numbatex.ir.program import F32, Program, Symbol, Value
from numbatex.rules.interpolation.bases import Basis, Weights

#: Maps a tap's offsets, in the order x, y, z, to its channels.
Taps = dict[tuple[int, ...], list[Value]]


def read_taps(
    places: Sequence[dict[int, Value]], read: Callable[[list[Value]], list[Value]]
) -> Taps:
    """Read at each combination of places, one from each axis, with x changing fastest."""
    keys = (key[::-1] for key in itertools.product(*reversed(places)))
    return {key: read([place[k] for place, k in zip(places, key)]) for key in keys}


def _blend(p: Program, row: dict[int, Value], weights: Weights, is_slope: bool = False) -> Value:
    total = None if is_slope else row[0]
    for offset, weight in weights.items():
        step = row[offset] - row[0]
        total = step * weight if total is None else p.fma(step, weight, total)
    assert total is not None
    return total


def reduce_taps(
    p: Program, taps: Taps, channel: int, weights: list[Weights], slopes: list[Weights]
) -> list[Value]:
    """One channel's value, then its slope along each axis if there are ``slopes``."""

    def below(key: tuple[int, ...]) -> list[Value]:
        axis = len(weights) - len(key) - 1
        if axis < 0:
            return [taps[key][channel].to(F32)]
        rows = {k: below((k, *key)) for k in sorted({0, *weights[axis]})}
        parts = [{k: row[i] for k, row in rows.items()} for i in range(len(rows[0]))]
        sums = [_blend(p, part, weights[axis]) for part in parts]
        return sums + ([_blend(p, parts[0], slopes[axis], is_slope=True)] if slopes else [])

    return below(())


class Stencil:
    """Sums taps into a value, and with ``gradient`` into its slope along each axis too."""

    def __init__(
        self, p: Program, basis: Basis, fractions: list[Value], gradient: bool = False
    ) -> None:
        self.p, self.basis, self.fractions, self.gradient = p, basis, fractions, gradient
        self.offsets = basis.offsets

    def apply(self, taps: Taps) -> list[Value]:
        """For each channel in turn, its value and then its slopes."""
        p, basis = self.p, self.basis
        weights = [basis.weights(p, t) for t in self.fractions]
        slopes = [basis.slopes(p, t) for t in self.fractions if self.gradient and basis.slopes]
        channels = range(len(next(iter(taps.values()))))
        return [v for channel in channels for v in reduce_taps(p, taps, channel, weights, slopes)]


class Source(ABC):
    """Texels in one kind of storage, seen from one position."""

    #: How far the position is past the centre of tap 0, for x, y and z.
    fractions: list[Value]

    @abstractmethod
    def gather(self, stencil: Stencil) -> list[Value]:
        """Read the stencil's taps, and return what it makes of them."""

    @abstractmethod
    def per_coordinate(self, slope: Value, axis: int) -> Value:
        """A slope per texel as a slope per unit of the coordinate that was passed."""

    @abstractmethod
    def packed(self, channels: Sequence[Value]) -> Symbol:
        """The channels as the user receives them."""
