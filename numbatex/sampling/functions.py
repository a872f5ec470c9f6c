"""The rules of the functions in ``nt.interp``."""

import functools
from typing import Any

from numbatex.ir.kinds import Channels, Constant, Omitted
from numbatex.ir.program import ArrayValue, HandleValue, Program, Symbol, Value
from numbatex.rules import arguments
from numbatex.sampling.array_source import ArraySource, precision_of
from numbatex.sampling.bases import Basis, BSpline, Tent
from numbatex.sampling.sources import gathers_well
from numbatex.sampling.stencil import Orders, Stencil, slope_orders, summed
from numbatex.sampling.texture_source import TextureSource
from numbatex.spec import checks
from numbatex.spec.geometry import LINEAR
from numbatex.spec.sampler import ADDRESS_MODES

_ABSENT = Constant(None)
_MOST_CHANNELS = 64
_USE_SLICES = (
    "nt.interp is reading a 3D texture one texel at a time. It is about twice as fast on "
    "nt.Texture(volume, sliced=True), which can have up to 2,048 slices and no mipmaps."
)


def _is_omitted(argument: Symbol) -> bool:
    return isinstance(argument, Constant) and isinstance(argument.value, Omitted)


def _texture_source(p: Program, tex: Symbol, given: dict[str, Symbol]) -> TextureSource:
    tex = arguments.handle(p, "tex", tex, "texture")
    geometry = tex.description.geometry
    if geometry.cubemap or geometry is LINEAR:
        fix = f"Use nt.tex{geometry.cuda_name}, or copy the data to a texture of those."
        p.refuse_argument("tex", tex, "a 1D, 2D, 3D or layered texture", fix)
    layer = given.pop("layer")
    values = [value for value in (*given.values(), layer) if value != _ABSENT]
    names = arguments.AXES[: geometry.axes] + (("layer",) if geometry.layered else ())
    if len(values) != len(names) or (layer != _ABSENT and not geometry.layered):
        p.refuse(
            f"a {geometry.name} texture takes the coordinates ({', '.join(names)}), "
            f"got {len(values)}. Pass those that nt.tex{geometry.cuda_name} takes."
        )
    index = arguments.index(p, "layer", values.pop()) if geometry.layered else None
    coordinates = [arguments.coordinate(p, *pair) for pair in zip(names, values)]
    return TextureSource(p, tex, coordinates, index)


def _modes(p: Program, address: Symbol, axes: int) -> list[str]:
    """For x, y and z."""
    items = address if isinstance(address, tuple) else (address,) * axes
    modes = [i.value for i in items if isinstance(i, Constant) and isinstance(i.value, str)]
    if len(modes) != len(items):
        wanted = f"a constant: {checks.listing(ADDRESS_MODES)}, or a tuple of those"
        p.refuse_argument("address", address, wanted, "Write it as a literal or a global.")
    if len(modes) != axes:
        p.refuse(f"address has {len(modes)} modes: pass one, or {axes} in NumPy order.")
    for mode in modes:
        if mode not in ADDRESS_MODES:
            p.refuse(checks.not_a_choice("address", mode, ADDRESS_MODES))
    return [str(mode) for mode in reversed(modes)]


def _channels(p: Program, channel_axis: Symbol) -> Channels | None:
    """A shader turns the axis into ``Channels``, as only it can be compiled for their count."""
    if channel_axis == _ABSENT:
        return None
    if not isinstance(channel_axis, Constant) or not isinstance(channel_axis.value, Channels):
        p.refuse("channel_axis= is for shaders. In a kernel, pass a view such as a[:, :, c].")
    if not 1 <= (count := channel_axis.value.count) <= _MOST_CHANNELS:
        p.refuse(
            f"the array has {count} channels, and a vector holds 1 to {_MOST_CHANNELS}. Check "
            "channel_axis, or pass a slice of the channels."
        )
    return channel_axis.value


def _each_channel(
    p: Program, name: str, argument: Symbol, array: ArrayValue, channels: Channels | None
) -> list[Value]:
    items = argument if channels and isinstance(argument, tuple) else (argument,)
    if channels and name == "border_color" and not isinstance(argument, tuple):
        items *= channels.count
    if channels and len(items) != channels.count:
        shape = (len(items),) if isinstance(argument, tuple) else ()
        p.refuse(f"{name} has the shape {shape}, and the array's channels ({channels.count},).")
    is_complex = array.kind.dtype.kind == "c"
    return [part for item in items for part in arguments.parts(p, name, item, is_complex)]


def _array_coordinates(
    p: Program, array: ArrayValue, channels: Channels | None, given: dict[str, Symbol]
) -> list[Value]:
    named = [name for name, value in given.items() if value != _ABSENT]
    axes = array.kind.ndim - (channels is not None)
    if named != list(arguments.AXES[: len(named)]) or len(named) != axes or not axes:
        p.refuse(
            f"an array takes one coordinate for each axis{' but channel_axis' if channels else ''}"
            f", up to (x, y, z). This one has ndim={array.kind.ndim}, and got {len(named)}: "
            f"({', '.join(named)}). For a batch or a channel, pass a view such as a[n] or "
            "a[:, :, c], or in a shader give channel_axis=."
        )
    return [arguments.number(p, name, given[name]) for name in named]


def _require_own_modes(p: Program, address: Symbol, own: tuple[str, ...]) -> None:
    if (named := tuple(reversed(_modes(p, address, len(own))))) != own:
        p.refuse(
            f"address= names the modes {named}, and the texture has {own}. A texture keeps its "
            "own: give these to nt.Texture, or leave address= out."
        )


def _source(
    p: Program, tex: Symbol, address: Symbol, border: Symbol, channel_axis: Symbol, **given: Symbol
) -> ArraySource | TextureSource:
    channels = _channels(p, channel_axis)
    if isinstance(tex, ArrayValue):
        coordinates, dtype = _array_coordinates(p, tex, channels, given), tex.kind.dtype
        colour = p.constant(0, precision_of(dtype)) if _is_omitted(border) else border
        parts = _each_channel(p, "border_color", colour, tex, channels)
        modes = _modes(p, address, len(coordinates))
        return ArraySource(p, tex, coordinates, modes, parts, channels)
    if not isinstance(tex, HandleValue):
        p.refuse_argument("tex", tex, "a texture or an array of numbers")
    if not _is_omitted(border):
        p.refuse("border_color= is for plain arrays. A texture has its own: give it to nt.Texture.")
    source, kind = _texture_source(p, tex, given), tex.description
    if not _is_omitted(address):
        _require_own_modes(p, address, kind.address)
    if kind.geometry.axes == 3 and not kind.sliced and kind.channels <= 2 and gathers_well(kind):
        p.advice = _USE_SLICES
    return source


def interpolate(
    basis: type[Basis],
    gradient: bool,
    p: Program,
    tex: Symbol,
    address: Symbol,
    border_color: Symbol,
    channel_axis: Symbol,
    **given: Symbol,
) -> Symbol:
    source = _source(p, tex, address, border_color, channel_axis, **given)
    if not gradient:
        return source.packed(source.sample(Stencil(p, basis, source.fractions)))
    axes = len(source.fractions)
    sums = source.sample(Stencil(p, basis, source.fractions, [(0,) * axes, *slope_orders(axes)]))
    value, *slopes = (sums[start :: 1 + axes] for start in range(1 + axes))
    slopes = [[source.per_coordinate(s, axis) for s in slope] for axis, slope in enumerate(slopes)]
    return tuple(map(source.packed, (value, *slopes)))


def derivatives(
    basis: type[Basis],
    all_orders: tuple[Orders, ...],
    of_border: bool,
    p: Program,
    tex: Symbol,
    x: Symbol,
    y: Symbol,
    z: Symbol,
    layer: Symbol,
    address: Symbol,
    border_color: Symbol,
    channel_axis: Symbol,
) -> tuple[Value, ...]:
    """For each of the orders in turn, every real channel's derivative.

    With ``of_border``, it is that of the weight which the border's colour has.
    """
    source = _source(p, tex, address, border_color, channel_axis, x=x, y=y, z=z, layer=layer)
    if of_border:
        assert isinstance(source, ArraySource)
        source.keep_only_border()
    sums, found = source.sample(Stencil(p, basis, source.fractions, all_orders)), []
    for start, orders in enumerate(all_orders):
        axes = [axis for axis, order in enumerate(orders) for _ in range(order)]
        totals = sums[start :: len(all_orders)]
        found += [functools.reduce(source.per_coordinate, axes, total) for total in totals]
    return tuple(found)


def adjoint(
    basis: type[Basis],
    all_orders: tuple[Orders, ...],
    p: Program,
    array: Symbol,
    value: Symbol,
    x: Symbol,
    y: Symbol,
    z: Symbol,
    address: Symbol,
    channel_axis: Symbol,
) -> None:
    """The transpose of the value, or else of :func:`derivatives`, with a value for each order."""
    source, parts = _target(p, all_orders, array, value, address, channel_axis, x=x, y=y, z=z)
    source.scatter(Stencil(p, basis, source.fractions, all_orders), parts)


def holding_adjoint(
    basis: type[Basis], all_orders: tuple[Orders, ...], p: Program, held: Any, **given: Symbol
) -> Symbol:
    """The same, by way of ``held_rows``."""
    source, parts = _target(p, all_orders, **given)
    stencil = Stencil(p, basis, source.fractions, all_orders)
    return tuple(source.scatter_holding(stencil, parts, held))


def _target(
    p: Program,
    all_orders: tuple[Orders, ...],
    array: Symbol,
    value: Symbol,
    address: Symbol,
    channel_axis: Symbol,
    **given: Symbol,
) -> tuple[ArraySource, list[Value]]:
    if not isinstance(array, ArrayValue) or array.kind.dtype.kind not in "fc":
        fix = "Add into a float32 device array, and convert or copy that afterwards."
        p.refuse_argument("array", array, "a float or complex array", fix)
    if not array.kind.writable:
        p.refuse("array is read-only: pass an array that the kernel can write to.")
    channels = _channels(p, channel_axis)
    values = value if all_orders and isinstance(value, tuple) else (value,)
    each = (_each_channel(p, "value", one, array, channels) for one in values)
    parts = [number for numbers in zip(*each) for number in numbers]
    coordinates = _array_coordinates(p, array, channels, given)
    source = ArraySource(p, array, coordinates, _modes(p, address, len(coordinates)), (), channels)
    return source, parts


def _reciprocal_of_product(p: Program, product: Value) -> Value:
    """1 / x for x from 5/36 to 1/4, to 4e-6. A division's branch would hold up the fetches."""
    guess = p.fma(product, -27.63, 10.745)
    for _ in range(2):
        guess = p.fma(guess, p.fma(guess * -1, product, 1), guess)
    return guess


def spline_from_linear_fetches(p: Program, tex: Symbol, **given: Symbol) -> Symbol:
    """Each pair of taps is one linear fetch, placed so that it weighs them as the spline does.

    C. Sigg and M. Hadwiger, "Fast Third-Order Texture Filtering", GPU Gems 2, chapter 20, 2005.
    """
    if isinstance(tex, ArrayValue):
        p.refuse_argument("tex", tex, "a texture", "Use nt.interp.cubic for a plain array.")
    source = _texture_source(p, tex, given)
    if source.tex.description.filter != "linear":
        p.refuse(
            'tex has filter="point", and this function blends filtered fetches: make the texture '
            'with filter="linear", or use nt.interp.cubic, which takes any filter.'
        )
    if not source.sampler_addresses:
        return source.packed(source.sample(Stencil(p, BSpline, source.fractions)))
    places, bases = [], list[Basis]()
    # The hardware cannot filter between slices, so their weights are the spline's own.
    filtered = 2 if source.tex.description.sliced else 3
    for axis in source.axes[:filtered]:
        weights = BSpline(p, axis.fraction).outer_weights
        upper = weights[1] + weights[2]
        lower = 1 - upper
        inverse = _reciprocal_of_product(p, upper * lower)
        below = p.fma(weights[-1] * -1, upper * inverse, 0.5)
        above = p.fma(weights[2], lower * inverse, 1.5)
        places.append({0: axis.coordinate(below), 1: axis.coordinate(above)})
        bases.append(Tent(p, upper))
    bases += [BSpline(p, t) for t in source.fractions[filtered:]]
    taps = source.by_plane(source.filtered, places, BSpline.offsets)
    return source.packed(summed(taps, bases, [(0,) * len(bases)]))
