"""Each order of interpolation: the weights of its taps along one axis, and how they are summed.

Every sum gives constant data back unchanged. A tap of zero weight contributes nothing, even if it
is NaN or infinite.
"""

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from numbatex.ir.program import Program, Value

#: Maps a tap's offset to its value or to its weight.
Row = dict[int, Value]


class Basis(ABC):
    """The taps around a position that is ``t`` texels past the centre of tap 0."""

    offsets: ClassVar[range]
    #: Each tap's weight as a polynomial in ``t``, lowest power first, if it has derivatives.
    polynomials: ClassVar[Sequence[Sequence[float]]] = ()

    def __init__(self, p: Program, t: Value) -> None:
        self.p, self.t = p, t

    @abstractmethod
    def weights(self) -> Row: ...

    @abstractmethod
    def value(self, row: Row) -> Value: ...

    def slope(self, row: Row) -> Value:
        """The value's derivative by ``t``."""
        return self._from_weights(row, 1)

    def derivative(self, row: Row, order: int) -> Value:
        if order > 1:
            return self._from_weights(row, order)
        return self.slope(row) if order else self.value(row)

    def derivative_weights(self, order: int) -> Row:
        if not order:
            return self.weights()
        if not self.polynomials:
            self.p.refuse(f"{type(self).__name__} has no derivative of order {order}.")
        row = {}
        for offset, polynomial in zip(self.offsets, self.polynomials):
            highest, *rest = np.polyder(polynomial[::-1], order).tolist()
            row[offset] = self.p.constant(highest, self.t.dtype)
            for coefficient in rest:
                row[offset] = self.p.fma(row[offset], self.t, coefficient)
        return row

    def _from_weights(self, row: Row, order: int) -> Value:
        """A derivative's weights total 0, so differences from tap 0 serve, and lose no bits."""
        total = self.p.constant(0, self.t.dtype)
        for offset, weight in self.derivative_weights(order).items():
            if offset:
                more = self.p.fma(row[offset] - row[0], weight, total)
                total = self.p.where(weight, "eq", 0, total, more)
        return total

    def _unless_at_centre(self, total: Value, before: Value | float) -> Value:
        return self.p.where(self.t, "eq", 0, before, total)


class Nearest(Basis):
    """Tap 0 is the nearest texel. Its value passes through no arithmetic, so it may be any type."""

    offsets = range(1)

    def weights(self) -> Row:
        return {0: self.p.constant(1, self.t.dtype)}

    def value(self, row: Row) -> Value:
        return row[0]

    def slope(self, row: Row) -> Value:
        return self.p.constant(0, self.t.dtype)


class Tent(Basis):
    offsets = range(2)
    polynomials = (1, -1), (0, 1)

    def __init__(self, p: Program, t: Value) -> None:
        # The weights total exactly 1, and the first is never 0.
        self._rest = p.compute("max", 1 - t, float(np.finfo(t.dtype).epsneg))
        super().__init__(p, 1 - self._rest)

    def weights(self) -> Row:
        return {0: self._rest, 1: self.t}

    def value(self, row: Row) -> Value:
        first = row[0] * self._rest
        return self._unless_at_centre(self.p.fma(row[1], self.t, first), first)

    def slope(self, row: Row) -> Value:
        return row[1] - row[0]


class _Wide(Basis):
    """Sums run over differences from tap 0, so a slope loses no bits to the data's offset."""

    offsets = range(-1, 3)
    #: The taps whose weight is 0 when ``t`` is.
    zero_at_centre: ClassVar[tuple[int, ...]]

    @property
    @abstractmethod
    def outer_weights(self) -> Row:
        """Offset 0 is left out: its weight is 1 minus the others."""

    def weights(self) -> Row:
        outer = self.outer_weights
        return dict(
            sorted({0: 1 - functools.reduce(operator.add, outer.values()), **outer}.items())
        )

    def _origin(self, row: Row) -> Value:
        """Differences from an infinite tap would all be NaN."""
        return self.p.where(self.p.compute("abs", row[0]), "lt", math.inf, row[0], 0)

    def _sum(self, total: Value, row: Row, origin: Value, weights: Row) -> Value:
        for offset, weight in weights.items():
            more = self.p.fma(row[offset] - origin, weight, total)
            total = self._unless_at_centre(more, total) if offset in self.zero_at_centre else more
        return total

    def value(self, row: Row) -> Value:
        return self._sum(row[0], row, self._origin(row), self.outer_weights)


class BSpline(_Wide):
    """The uniform cubic B-spline."""

    zero_at_centre = (2,)
    polynomials = (
        (1 / 6, -0.5, 0.5, -1 / 6),
        (2 / 3, 0, -1, 0.5),
        (1 / 6, 0.5, 0.5, -0.5),
        (0, 0, 0, 1 / 6),
    )

    @cached_property
    def outer_weights(self) -> Row:
        p, t, s = self.p, self.t, 1 - self.t
        upper = p.fma(p.fma(p.fma(t, -0.5, 0.5), t, 0.5), t, 1 / 6)
        return {-1: s * s * (s * (1 / 6)), 1: upper, 2: t * t * (t * (1 / 6))}

    @cached_property
    def _outer_slopes(self) -> Row:
        p, t, s = self.p, self.t, 1 - self.t
        return {-1: s * (s * -0.5), 1: p.fma(p.fma(t, -1.5, 1), t, 0.5), 2: t * (t * 0.5)}

    def slope(self, row: Row) -> Value:
        origin = self._origin(row)
        # This is 0 unless tap 0 is NaN or infinite. Its own slope is negative, or 0 at the centre.
        start = self._unless_at_centre(origin - row[0], 0)
        return self._sum(start, row, origin, self._outer_slopes)


class CatmullRom(_Wide):
    """Cubic convolution with a = -0.5.

    R. Keys, "Cubic convolution interpolation for digital image processing", IEEE Transactions on
    Acoustics, Speech, and Signal Processing 29 (6), 1981.
    """

    zero_at_centre = (-1, 1, 2)
    polynomials = (0, -0.5, 1, -0.5), (1, 0, -2.5, 1.5), (0, 0.5, 2, -1.5), (0, 0, -0.5, 0.5)

    @cached_property
    def outer_weights(self) -> Row:
        p, t, s = self.p, self.t, 1 - self.t
        lobe = t * s * -0.5
        return {-1: lobe * s, 1: p.fma(p.fma(t, -1.5, 2), t, 0.5) * t, 2: lobe * t}


class SharpCubic(_Wide):
    """Cubic convolution with a = -0.75, which is PyTorch's and OpenCV's bicubic."""

    zero_at_centre = (-1, 1, 2)
    polynomials = (
        (0, -0.75, 1.5, -0.75),
        (1, 0, -2.25, 1.25),
        (0, 0.75, 1.5, -1.25),
        (0, 0, -0.75, 0.75),
    )

    @cached_property
    def outer_weights(self) -> Row:
        p, t, s = self.p, self.t, 1 - self.t
        lobe = t * s * -0.75
        return {-1: lobe * s, 1: p.fma(p.fma(t, -1.25, 1.5), t, 0.75) * t, 2: lobe * t}

    def slope(self, row: Row) -> Value:
        p, t = self.p, self.t
        total = (row[1] - row[0]) * p.fma(p.fma(t, -3.75, 3), t, 0.75)
        total = p.fma(row[-1] - row[0], (1 - t) * p.fma(t, 2.25, -0.75), total)
        return p.fma(row[2] - row[0], t * p.fma(t, 2.25, -1.5), total)


class _Spline(_Wide):
    """The uniform B-spline of any order.

    An even order has its knots halfway between texels. For it, tap 0 is the nearest texel, and
    ``t`` counts from that texel's lower edge.
    """

    @cached_property
    def outer_weights(self) -> Row:
        order = len(self.offsets) - 1
        return {k: self._polynomial(order, order - tap) for tap, k in enumerate(self.offsets) if k}

    def _polynomial(self, order: int, piece: int) -> Value:
        """One piece of the spline, from its form as a sum of truncated powers."""
        highest, *rest = (
            math.comb(order, power)
            * sum(
                (-1) ** j * math.comb(order + 1, j) * (piece - j) ** (order - power)
                for j in range(piece + 1)
            )
            / math.factorial(order)
            for power in reversed(range(order + 1))
        )
        total = self.p.fma(self.t, highest, rest[0])
        for coefficient in rest[1:]:
            total = self.p.fma(total, self.t, coefficient)
        return total


def _spline(order: int) -> type[Basis]:
    offsets = range(-(order // 2), order - order // 2 + 1)
    return type(
        f"Spline{order}", (_Spline,), {"offsets": offsets, "zero_at_centre": (offsets[-1],)}
    )


#: By order.
SPLINES: list[type[Basis]] = [Nearest, Tent, _spline(2), BSpline, _spline(4), _spline(5)]
