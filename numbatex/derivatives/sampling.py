"""The terms of the calls that read textures, interpolate, or add through an interpolation.

Such a call stays one step, because the slopes of its own steps are wrong at a texel's centre. The
slope of a sample is a sample of a higher order, and its transpose is a scatter. So these calls
are closed under differentiation.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from numbatex.derivatives import texels
from numbatex.derivatives.memory import Memory
from numbatex.derivatives.request import LONGEST_KNOWN_SIDE, Oddity, slope_dtype
from numbatex.derivatives.steps import cast, mapped
from numbatex.derivatives.taps import (
    OMITTED,
    Arguments,
    Position,
    Taps,
    call_rule,
    plane_of,
    position_of,
)
from numbatex.derivatives.terms import Linear, Term
from numbatex.derivatives.texels import Texel
from numbatex.ir.program import (
    ArrayValue,
    HandleValue,
    Step,
    Value,
    leaves,
)
from numbatex.lifting import numbers
from numbatex.lifting.builder import Builder
from numbatex.rules import subscripts, textures
from numbatex.rules.operations import operation_of
from numbatex.sampling import functions
from numbatex.sampling.bases import BSpline, Tent
from numbatex.sampling.stencil import Orders, slope_orders

_GATHERED = (0, 1), (1, 1), (1, 0), (0, 0)
_USE_INTERP = "Read it with nt.interp.linear or a subscript."
Oddities = Mapping[Value, Oddity]


def _raised(orders: Orders, axis: int) -> Orders:
    return tuple(order + (i == axis) for i, order in enumerate(orders))


def _by_orders(values: Sequence[Value], all_orders: Sequence[Orders]) -> dict[Orders, list[Value]]:
    count = len(values) // len(all_orders)
    return {
        orders: list(values[i * count : (i + 1) * count]) for i, orders in enumerate(all_orders)
    }


def _of_sample(
    step: Step,
    position: Position,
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
        plane = plane_of(p, given["tex"], given, 0)  # It is the same in every channel.
        alone = {k: v for k, v in given.items() if k != "channel_axis"}
        alone |= {"tex": plane, "border_color": OMITTED}
        weight: Value = call_rule(p, functions.derivatives, (basis, (orders,), True), alone)[0]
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
        exact = {"address": OMITTED, "border_color": OMITTED} | given
        values = call_rule(p, functions.derivatives, (basis, tuple(wanted), of_border), exact)
        slopes.update(_by_orders(values, list(wanted)))
        if is_exact:
            others = values[len(step.outputs) :]
            p.steps[-1] = replace(p.steps[-1], outputs=(*step.outputs, *others))
            slopes.update(results)
        else:
            p.steps.append(step)

    return Linear(terms, with_slopes=with_slopes)


def _of_scatter(position: Position, values: Mapping[Orders, Any]) -> Linear:
    array, terms = position.given["tex"], []
    parts = 2 if array.kind.dtype.kind == "c" else 1
    for orders, items in values.items():
        each = enumerate(items if isinstance(items, tuple) else (items,))
        for channel, value in (x for k, item in each for x in enumerate(leaves(item), k * parts)):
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
    position: Position, shift: float, offsets: Sequence[int], p: Builder
) -> list[Value]:
    operation = operation_of(texels.first_texel, shift)
    first = p.call(operation, position.given["tex"], tuple(position.coordinates))
    return [numbers.alike(p, "add", pair, numbers.INTEGER) for pair in zip(first, offsets)]


def _of_gather(step: Step, given: Arguments) -> Linear:
    tex, position, terms = given["tex"], position_of(Tent, given), []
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
    position = position_of(BSpline if is_spline else Tent, given)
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
            axes = len((position := position_of(basis, given)).coordinates)
            return _of_sample(step, position, [(0,) * axes, *slope_orders(axes) * gradient], True)
        case basis, all_orders, of_border if rule.func is functions.derivatives:
            return _of_sample(step, position_of(basis, given), all_orders, True, of_border)
        case basis, () if rule.func is functions.adjoint:
            position = position_of(basis, given)
            return _of_scatter(position, {(0,) * len(position.coordinates): given["value"]})
        case basis, all_orders if rule.func is functions.adjoint:
            return _of_scatter(position_of(basis, given), dict(zip(all_orders, given["value"])))
    if rule.func in (subscripts.get, textures.fetch_linear):
        return _of_subscript(step, source, given.get("index", given.get("i")))
    is_plain_fetch = rule.func is textures.sample and not rule.args[1]
    if is_plain_fetch or rule.func in (textures.gather, functions.spline_from_linear_fetches):
        found = [oddities.get(root, Oddity()) for root in memory.roots(source.value)]
        return _of_fetch(step, rule, given, Oddity(*map(any, zip(*found))))
    return None
