"""A basis applied along each axis. Axes are in the order x, y, z."""

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TypeVar

from numbatex.ir.program import F32, Operand, Program, Value
from numbatex.sampling.bases import Basis

#: A tap's offset along each axis.
Key = tuple[int, ...]
#: Each tap's channels.
Taps = dict[Key, list[Value]]
#: How many times a sum is differentiated along each axis.
Orders = tuple[int, ...]
_Place = TypeVar("_Place")


def split(p: Program, coordinate: Value, scale: Operand = 1.0) -> tuple[Value, Value]:
    """The texel whose centre is at or below ``coordinate * scale``, and the distance from it.

    The first is still a float. A NaN or huge coordinate gets a harmless distance from 0 to 1.
    """
    floor = p.compute("floor_fma", coordinate, scale, -0.5)
    if coordinate.dtype == F32:
        return floor, p.compute("fma_unit", coordinate, scale, -0.5 - floor)
    distance = p.fma(coordinate, scale, -0.5 - floor)  # PTX saturates only float32.
    return floor, p.compute("min", p.compute("max", distance, 0), 1)


def chosen(p: Program, digit: Value, choices: Sequence[Value]) -> Value:
    """``choices[digit]``, for a digit that is known only at run time."""
    result = choices[0]
    for k in range(1, len(choices)):
        result = p.where(digit, "eq", k, choices[k], result)
    return result


def keys_of(offsets: Sequence[Sequence[int]]) -> list[Key]:
    """Each combination of offsets, one from each axis, with x changing fastest."""
    return [key[::-1] for key in itertools.product(*reversed(offsets))]


def read_taps(
    places: Sequence[Mapping[int, _Place]], read: Callable[[list[_Place]], list[Value]]
) -> Taps:
    """Read at each combination of places, one from each axis."""
    keys = keys_of([list(place) for place in places])
    return {key: read([place[k] for place, k in zip(places, key)]) for key in keys}


def slope_orders(axes: int) -> list[Orders]:
    """The first derivative along each axis in turn."""
    return [tuple(int(axis == along) for axis in range(axes)) for along in range(axes)]


class Stencil:
    """Sums taps into the given derivatives of their interpolant, or by default into its value.

    Its methods emit their own steps, so each side of a branch can call them.
    """

    def __init__(
        self,
        p: Program,
        basis: type[Basis],
        fractions: Sequence[Value],
        derivatives: Sequence[Orders] = (),
    ) -> None:
        self.p, self.basis, self.fractions, self.offsets = p, basis, fractions, basis.offsets
        self.derivatives = derivatives or [(0,) * len(fractions)]

    def shared(self) -> "Stencil":
        """A copy whose uses all have one set of weights. They must be on one side of any branch."""
        shared = copy.copy(self)
        vars(shared).update(basis=cache(self.basis), weights=cache(shared.weights))
        return shared

    def apply(self, taps: Taps) -> list[Value]:
        """For each channel in turn, each of the derivatives."""
        return summed(taps, [self.basis(self.p, t) for t in self.fractions], self.derivatives)

    def apply_to_constant(self, channels: Sequence[Value]) -> list[Value]:
        """The same, where every tap has those channels."""
        return [
            self.p.constant(0, channel.dtype) if any(orders) else channel
            for channel in channels
            for orders in self.derivatives
        ]

    def _weights_in(self, orders: Orders) -> dict[Key, Value]:
        axes = reversed(list(zip(self.fractions, orders)))
        rows = [self.basis(self.p, t).derivative_weights(order) for t, order in axes]
        products: dict[Key, Value] = {(k,): weight for k, weight in rows[0].items()}
        for row in rows[1:]:
            products = {(k, *key): a * b for key, a in products.items() for k, b in row.items()}
        return products

    def weights(self) -> dict[Key, list[Value]]:
        """Each tap's weight in each of the derivatives, with x changing fastest."""
        each = list(map(self._weights_in, self.derivatives))
        return {key: [weights[key] for weights in each] for key in each[0]}

    def terms(self, weights: Sequence[Value], numbers: Sequence[Value]) -> list[Value]:
        """What a tap gets in each channel, from numbers in the order that :meth:`apply` gives.

        A weight of zero gives nothing, even from a number that is not finite.
        """
        p, totals = self.p, []
        for first in range(0, len(numbers), len(weights)):
            total = p.where(weights[0], "eq", 0, -0.0, numbers[first] * weights[0])
            for weight, number in zip(weights[1:], numbers[first + 1 :]):
                total = p.where(weight, "eq", 0, total, p.fma(number, weight, total))
            totals.append(total)
        return totals


def summed(taps: Taps, bases: Sequence[Basis], derivatives: Sequence[Orders]) -> list[Value]:
    """Sum along x first, then y, then z. Derivatives share the sums that they have in common."""

    @cache
    def along(orders: Orders, outer: Key, channel: int) -> Value:
        if not orders:
            return taps[outer][channel]
        basis = bases[len(orders) - 1]
        row = {k: along(orders[:-1], (k, *outer), channel) for k in basis.offsets}
        return basis.derivative(row, orders[-1])

    channels = range(len(next(iter(taps.values()))))
    return [along(orders, (), channel) for channel in channels for orders in derivatives]
