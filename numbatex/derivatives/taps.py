"""The ports of an interpolation, and the calls that read their changes or add to them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

from numbatex.derivatives import texels
from numbatex.derivatives.request import slope_dtype
from numbatex.derivatives.steps import cast, plain
from numbatex.derivatives.terms import InMemory, real_part
from numbatex.ir.kinds import Constant, Omitted
from numbatex.ir.program import (
    F32,
    I64,
    ArrayValue,
    ComplexValue,
    HandleValue,
    Value,
    kind_of,
)
from numbatex.lifting import arrays, intrinsics, numbers
from numbatex.lifting.builder import Builder
from numbatex.rules.arguments import AXES
from numbatex.rules.operations import operation_of
from numbatex.sampling import functions
from numbatex.sampling.bases import Basis
from numbatex.sampling.stencil import Orders
from numbatex.spec.formats import part_dtype

Arguments = dict[str, Any]
_ABSENT, OMITTED = Constant(None), Constant(Omitted())  # type: ignore[arg-type]
#: One call for all the channels is the quicker, unless at most one in this many is needed.
_SPARSE = 4


def call_rule(
    p: Builder, rule: Callable[..., Any], options: Sequence[Any], given: Arguments
) -> Any:
    operation = operation_of(rule, *options)
    symbols = [given.get(name, _ABSENT) for name in operation.parameters]
    return intrinsics.called(p, operation.trace(tuple(map(kind_of, symbols))), symbols)


class Position(NamedTuple):
    basis: type[Basis]
    #: As the call has them, with its source under the name "tex".
    given: Arguments
    coordinates: Sequence[Value]
    layer: Value | None

    def is_flat(self, orders: Orders) -> bool:
        return max(orders) >= len(self.basis.offsets)


def position_of(basis: type[Basis], given: Arguments) -> Position:
    values = [x for name in (*AXES, "layer") if isinstance(x := given.get(name), Value)]
    is_layered = isinstance(tex := given["tex"], HandleValue) and tex.description.geometry.layered
    layer = values.pop() if is_layered else None
    return Position(basis, given, values, layer)


@dataclass(frozen=True, eq=False)
class Taps(InMemory):
    """One derivative of the interpolant of one real channel."""

    position: Position
    orders: Orders
    channel: int

    def _arguments(self, p: Builder, shadow: ArrayValue) -> tuple[Arguments, list[Value]]:
        """Those of a call for a plain array, and what turns slopes per texel into the source's."""
        _, given, coordinates, layer = self.position
        source, factors = given["tex"], []
        if isinstance(source, ArrayValue):
            plane, address = plane_of(p, shadow, given, self.channel), given["address"]
        else:
            plane = texels.plane_of(p, shadow, source, layer, self.channel)
            address = tuple(map(Constant, source.description.address))
            coordinates = [cast(p, x, F32) for x in coordinates]
            if source.description.normalized_coords:
                sizes = [
                    p.emit("array_extent", [plane.value], [I64], axis)[0]
                    for axis in reversed(range(len(coordinates)))
                ]
                factors = [size for size, order in zip(sizes, self.orders) for _ in range(order)]
                # The product is exact in float64, so the position falls between the same texels.
                pairs = zip(coordinates, sizes)
                coordinates = [numbers.alike(p, "mul", pair, numbers.DOUBLE) for pair in pairs]
        named = {"tex": plane, "array": plane, "address": address, "border_color": OMITTED}
        return named | dict(zip(AXES, coordinates)), factors

    def read(self, p: Builder, shadow: ArrayValue) -> Value:
        given, factors = self._arguments(p, shadow)
        options = self.position.basis, (self.orders,), False
        (total,) = call_rule(p, functions.derivatives, options, given)
        return _times(p, total, factors)

    def add(self, p: Builder, shadow: ArrayValue, change: Value) -> None:
        def scatter() -> None:
            given, factors = self._arguments(p, shadow)
            options = self.position.basis, (self.orders,)
            call_rule(
                p, functions.adjoint, options, given | {"value": (_times(p, change, factors),)}
            )

        p.branch(numbers.compare(p, "ne", change, 0), scatter)

    @property
    def group(self) -> Hashable:
        return id(self.position)

    def _channels(self, shadow: ArrayValue) -> int:
        """How many real ones there are."""
        channels = self.position.given["channel_axis"].value
        return (channels.count if channels else 1) * (2 if shadow.kind.dtype.kind == "c" else 1)

    def _are_dense(self, shadow: ArrayValue, ports: Sequence["Taps"]) -> bool:
        if len(ports) == 1 or not isinstance(self.position.given["tex"], ArrayValue):
            return False
        return _SPARSE * len({port.channel for port in ports}) > self._channels(shadow)

    def _on_whole(self, shadow: ArrayValue) -> Arguments:
        return self.position.given | {"tex": shadow, "array": shadow, "border_color": OMITTED}

    def read_all(self, p: Builder, shadow: ArrayValue, ports: Sequence["Taps"]) -> list[Value]:
        if not self._are_dense(shadow, ports):
            return super().read_all(p, shadow, ports)
        all_orders, count = tuple(sorted({port.orders for port in ports})), self._channels(shadow)
        options = self.position.basis, all_orders, False
        found = call_rule(p, functions.derivatives, options, self._on_whole(shadow))
        return [found[all_orders.index(port.orders) * count + port.channel] for port in ports]

    def add_all(
        self, p: Builder, shadow: ArrayValue, changes: Sequence[tuple["Taps", Value]]
    ) -> None:
        if not self._are_dense(shadow, [port for port, _ in changes]):
            return super().add_all(p, shadow, changes)
        dtype, totals = part_dtype(shadow.kind.dtype), dict[tuple[Orders, int], Value]()
        for port, change in changes:
            key, term = (port.orders, port.channel), cast(p, change, slope_dtype(dtype))
            totals[key] = plain(p, "add", totals[key], term) if key in totals else term
        all_orders, zero = tuple(sorted({o for o, _ in totals})), cast(p, 0.0, slope_dtype(dtype))

        def value_for(orders: Orders) -> Any:
            items: list[Any] = [
                totals.get((orders, c), zero) for c in range(self._channels(shadow))
            ]
            if shadow.kind.dtype.kind == "c":
                items = list(map(ComplexValue, items[::2], items[1::2]))
            return tuple(items) if self.position.given["channel_axis"].value else items[0]

        def scatter() -> None:
            given = self._on_whole(shadow) | {"value": tuple(map(value_for, all_orders))}
            call_rule(p, functions.adjoint, (self.position.basis, all_orders), given)

        tests = (numbers.compare(p, "ne", total, 0) for total in totals.values())
        p.branch(reduce(partial(plain, p, "or"), tests), scatter)


def plane_of(p: Builder, shadow: ArrayValue, given: Arguments, channel: int) -> ArrayValue:
    parts = 2 if shadow.kind.dtype.kind == "c" else 1
    if (channels := given["channel_axis"].value) is not None:
        shadow = arrays.take_inside(p, shadow, channel // parts, channels.axis)
    return real_part(p, shadow, channel % parts)


def _times(p: Builder, total: Value, factors: Sequence[Value]) -> Value:
    for factor in factors:
        total = numbers.alike(p, "mul", [total, factor], numbers.type_of(total))
    return total
