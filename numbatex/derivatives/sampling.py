"""The terms of the calls that read textures, interpolate, or add through an interpolation.

Such a call stays one step, because the slopes of its own steps are wrong at a texel's centre. The
slope of a sample is a sample of a higher order, and its transpose is a scatter. So these calls
are closed under differentiation.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from numbatex.derivatives import texels
from numbatex.derivatives.memory import Memory
from numbatex.derivatives.request import LONGEST_KNOWN_SIDE, Oddity, slope_dtype
from numbatex.derivatives.steps import cast, mapped
from numbatex.derivatives.terms import InMemory, Linear, Term, real_part
from numbatex.derivatives.texels import Texel
from numbatex.ir.kinds import Constant, Omitted
from numbatex.ir.program import (
    F32,
    I64,
    ArrayValue,
    HandleValue,
    Step,
    Value,
    kind_of,
    leaves,
)
from numbatex.lifting import arrays, intrinsics, numbers
from numbatex.lifting.builder import Builder
from numbatex.rules import subscripts, textures
from numbatex.rules.arguments import AXES
from numbatex.rules.operations import operation_of
from numbatex.sampling import functions
from numbatex.sampling.bases import Basis, BSpline, Tent
from numbatex.sampling.stencil import Orders, slope_orders

Arguments = dict[str, Any]
_ABSENT, _OMITTED = Constant(None), Constant(Omitted())  # type: ignore[arg-type]
_GATHERED = (0, 1), (1, 1), (1, 0), (0, 0)
_USE_INTERP = "Read it with nt.interp.linear or a subscript."
Oddities = Mapping[Value, Oddity]


def _call(p: Builder, rule: Callable[..., Any], options: Sequence[Any], given: Arguments) -> Any:
    operation = operation_of(rule, *options)
    symbols = [given.get(name, _ABSENT) for name in operation.parameters]
    return intrinsics.called(p, operation.trace(tuple(map(kind_of, symbols))), symbols)


def _raised(orders: Orders, axis: int) -> Orders:
    return tuple(order + (i == axis) for i, order in enumerate(orders))


class _Position(NamedTuple):
    basis: type[Basis]
    #: As the call has them, with its source under the name "tex".
    given: Arguments
    coordinates: Sequence[Value]
    layer: Value | None

    def is_flat(self, orders: Orders) -> bool:
        return max(orders) >= len(self.basis.offsets)


def _position(basis: type[Basis], given: Arguments) -> _Position:
    values = [x for name in (*AXES, "layer") if isinstance(x := given.get(name), Value)]
    is_layered = isinstance(tex := given["tex"], HandleValue) and tex.description.geometry.layered
    layer = values.pop() if is_layered else None
    return _Position(basis, given, values, layer)


@dataclass(frozen=True, eq=False)
class Taps(InMemory):
    """One derivative of the interpolant of one real channel."""

    position: _Position
    orders: Orders
    channel: int

    def _arguments(self, p: Builder, shadow: ArrayValue) -> tuple[Arguments, list[Value]]:
        """Those of a call for a plain array, and what turns slopes per texel into the source's."""
        _, given, coordinates, layer = self.position
        source, factors = given["tex"], []
        if isinstance(source, ArrayValue):
            plane, address = _plane_of(p, shadow, given, self.channel), given["address"]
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
        named = {"tex": plane, "array": plane, "address": address, "border_color": _OMITTED}
        return named | dict(zip(AXES, coordinates)), factors

    def read(self, p: Builder, shadow: ArrayValue) -> Value:
        given, factors = self._arguments(p, shadow)
        options = self.position.basis, (self.orders,), False
        (total,) = _call(p, functions.derivatives, options, given)
        return _times(p, total, factors)

    def add(self, p: Builder, shadow: ArrayValue, change: Value) -> None:
        def scatter() -> None:
            given, factors = self._arguments(p, shadow)
            options = self.position.basis, self.orders
            _call(p, functions.adjoint, options, given | {"value": _times(p, change, factors)})

        p.branch(numbers.compare(p, "ne", change, 0), scatter)


def _plane_of(p: Builder, shadow: ArrayValue, given: Arguments, channel: int) -> ArrayValue:
    parts = 2 if shadow.kind.dtype.kind == "c" else 1
    if (channels := given["channel_axis"].value) is not None:
        shadow = arrays.take_inside(p, shadow, channel // parts, channels.axis)
    return real_part(p, shadow, channel % parts)


def _times(p: Builder, total: Value, factors: Sequence[Value]) -> Value:
    for factor in factors:
        total = numbers.alike(p, "mul", [total, factor], numbers.type_of(total))
    return total


def _by_orders(values: Sequence[Value], all_orders: Sequence[Orders]) -> dict[Orders, list[Value]]:
    count = len(values) // len(all_orders)
    return {
        orders: list(values[i * count : (i + 1) * count]) for i, orders in enumerate(all_orders)
    }


def _of_sample(
    step: Step,
    position: _Position,
    all_orders: Sequence[Orders],
    is_exact: bool,
    of_border: bool = False,
) -> Linear:
    """Unless it ``is_exact``, the step's own results differ a little from those of the basis."""
    basis, given, coordinates, _ = position
    results, slopes, terms = _by_orders(step.outputs, all_orders), dict[Orders, list[Value]](), []
    colour = given.get("border_color")
    colours = [list(leaves(item)) for item in (colour if isinstance(colour, tuple) else [colour])]
    parts = 2 if isinstance(tex := given["tex"], ArrayValue) and tex.kind.dtype.kind == "c" else 1

    def slope(orders: Orders, channel: int, p: Builder) -> Value:
        return slopes[orders][channel]

    def border_weight(orders: Orders, p: Builder) -> Value:
        weight: Value = _call(p, functions.derivatives, (basis, (orders,), True), given)[0]
        return weight

    wanted = dict.fromkeys(all_orders)
    for orders, channel, result in ((o, *x) for o in all_orders for x in enumerate(results[o])):
        for axis, coordinate in enumerate(coordinates):
            if not position.is_flat(higher := _raised(orders, axis)):
                wanted[higher] = None
                terms.append(Term(coordinate, result, partial(slope, higher, channel)))
        if not of_border:
            terms.append(Term(Taps(tex.value, position, orders, channel), result))
            border = colours[channel // parts % len(colours)]
            if channel % parts < len(border):
                terms.append(Term(border[channel % parts], result, partial(border_weight, orders)))

    def with_slopes(p: Builder) -> None:
        exact = {"address": _OMITTED, "border_color": _OMITTED} | given
        values = _call(p, functions.derivatives, (basis, tuple(wanted), of_border), exact)
        slopes.update(_by_orders(values, list(wanted)))
        if is_exact:
            others = values[len(step.outputs) :]
            p.steps[-1] = replace(p.steps[-1], outputs=(*step.outputs, *others))
            slopes.update(results)
        else:
            p.steps.append(step)

    return Linear(terms, with_slopes=with_slopes)


def _of_scatter(position: _Position, orders: Orders) -> Linear:
    array, terms = position.given["tex"], []
    parts, items = 2 if array.kind.dtype.kind == "c" else 1, position.given["value"]
    for k, item in enumerate(items if isinstance(items, tuple) else (items,)):
        for channel, value in enumerate(leaves(item), k * parts):
            terms.append(Term(value, Taps(array.value, position, orders, channel)))
            for axis, coordinate in enumerate(position.coordinates):
                if not position.is_flat(higher := _raised(orders, axis)):
                    target = Taps(array.value, position, higher, channel)
                    terms.append(Term(coordinate, target, partial(_itself, value)))
    return Linear(terms)


def _itself(value: Value, p: Builder) -> Value:
    return cast(p, value, slope_dtype(value.dtype))


def _of_texel(
    step: Step, tex: HandleValue, indices: Callable[[Builder], Sequence[Value]], layer: Value | None
) -> Linear:
    sources = (Texel(tex.value, tex, indices, layer, c) for c in range(len(step.outputs)))
    return Linear(list(map(Term, sources, step.outputs)))


def _first_texel(
    position: _Position, shift: float, offsets: Sequence[int], p: Builder
) -> list[Value]:
    operation = operation_of(texels.first_texel, shift)
    first = p.call(operation, position.given["tex"], tuple(position.coordinates))
    return [numbers.alike(p, "add", pair, numbers.INTEGER) for pair in zip(first, offsets)]


def _of_gather(step: Step, given: Arguments) -> Linear:
    tex, position, terms = given["tex"], _position(Tent, given), []
    channels = (0, 1) if tex.description.is_complex else (given["comp"].value,)
    places = [(offsets, channel) for offsets in _GATHERED for channel in channels]
    for (offsets, channel), result in zip(places, step.outputs, strict=True):
        indices = partial(_first_texel, position, texels.GATHER_SHIFT, offsets)
        terms.append(Term(Texel(tex.value, tex, indices, None, channel), result))
    return Linear(terms)


def _of_fetch(step: Step, rule: Any, given: Arguments, oddity: Oddity) -> Linear:
    """A read by the hardware, at coordinates."""
    tex = given["tex"]
    is_spline = rule.func is functions.spline_from_linear_fetches
    position = _position(BSpline if is_spline else Tent, given)
    zeros, problem = (0,) * len(position.coordinates), ""
    if rule.func is not textures.gather and tex.description.filter == "linear":
        form = _of_sample(step, position, [zeros], is_exact=False)
    else:
        indices = partial(_first_texel, position, 0.0, zeros)
        is_gather = rule.func is textures.gather
        form = (
            _of_gather(step, given) if is_gather else _of_texel(step, tex, indices, position.layer)
        )
        if oddity.is_very_long and tex.description.normalized_coords:
            problem = (
                "which texel a normalized coordinate picks is not known on a side of over "
                f"{LONGEST_KNOWN_SIDE}, so this has no derivative. {_USE_INTERP}"
            )
    if oddity.may_read_mipmaps:
        problem = f"this fetch may read a mipmap, and so has no derivative. {_USE_INTERP}"
    return form._replace(problem=problem)


def _of_subscript(step: Step, tex: HandleValue, index: Any) -> Linear:
    indices = list(leaves(index))
    layer = indices.pop(0) if tex.description.geometry.layered else None
    return _of_texel(step, tex, lambda p: indices[::-1], layer)


def linear_form(step: Step, memory: Memory, oddities: Oddities) -> Linear | None:
    """None if the call is of no rule that is known here."""
    program = step.options[0]
    rule = program.rule if isinstance(program.rule, partial) else partial(program.rule)
    passed = dict(zip(leaves(tuple(program.arguments.values())), step.inputs))
    given = {name: mapped(symbol, passed.__getitem__) for name, symbol in program.arguments.items()}
    source: Any = given.get("tex", given.get("array", given.get("handle")))
    given["tex"] = source
    if isinstance(source, HandleValue):
        kinds = [memory.kinds[root] for root in memory.roots(source.value)]
        if source.description.geometry.cubemap or any(k.role != "texture" for k in kinds):  # type: ignore[union-attr]
            return None
    match rule.args:
        case basis, gradient if rule.func is functions.interpolate:
            axes = len((position := _position(basis, given)).coordinates)
            return _of_sample(step, position, [(0,) * axes, *slope_orders(axes) * gradient], True)
        case basis, all_orders, of_border if rule.func is functions.derivatives:
            return _of_sample(step, _position(basis, given), all_orders, True, of_border)
        case basis, orders if rule.func is functions.adjoint:
            position = _position(basis, given)
            return _of_scatter(position, orders or (0,) * len(position.coordinates))
    if rule.func in (subscripts.get, textures.fetch_linear):
        return _of_subscript(step, source, given.get("index", given.get("i")))
    is_plain_fetch = rule.func is textures.sample and not rule.args[1]
    if is_plain_fetch or rule.func in (textures.gather, functions.spline_from_linear_fetches):
        found = [oddities.get(root, Oddity()) for root in memory.roots(source.value)]
        return _of_fetch(step, rule, given, Oddity(*map(any, zip(*found))))
    return None
