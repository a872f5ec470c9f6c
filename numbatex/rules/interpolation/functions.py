"""The rules of the functions in ``nt.interp``."""

from typing import Any

from numbatex.ir.kinds import Constant
from numbatex.ir.program import Program, Symbol, Value
from numbatex.rules import arguments
from numbatex.rules.interpolation.bases import B_SPLINE, Basis
from numbatex.rules.interpolation.stencil import Stencil, read_taps, reduce_taps
from numbatex.rules.interpolation.texture_source import TextureSource
from numbatex.spec.geometry import LINEAR


def _source(p: Program, tex: Symbol, given: dict[str, Symbol]) -> TextureSource:
    tex = arguments.handle(p, "tex", tex, "texture")
    geometry = tex.description.geometry
    if geometry.cubemap or geometry is LINEAR:
        fix = f"Use nt.tex{geometry.cuda_name}, or copy the data to a texture of those."
        p.refuse_argument("tex", tex, "a 1D, 2D, 3D or layered texture", fix)
    layer = given.pop("layer")
    values = [value for value in (*given.values(), layer) if value != Constant(None)]
    names = arguments.AXES[: geometry.axes] + ("layer",) * geometry.layered
    if len(values) != len(names) or (layer != Constant(None) and not geometry.layered):
        p.refuse(
            f"a {geometry.name} texture takes the coordinates ({', '.join(names)}), "
            f"got {len(values)}. Pass those that nt.tex{geometry.cuda_name} takes."
        )
    index = arguments.index(p, "layer", values.pop()) if geometry.layered else None
    coordinates = [arguments.coordinate(p, *pair) for pair in zip(names, values)]
    return TextureSource(p, tex, coordinates, index)


def interpolate(basis: Basis, gradient: bool, p: Program, tex: Symbol, **given: Symbol) -> Symbol:
    source = _source(p, tex, given)
    sums = source.gather(Stencil(p, basis, source.fractions, gradient))
    if not gradient:
        return source.packed(sums)
    count = 1 + len(source.fractions)
    value, *slopes = (sums[start::count] for start in range(count))
    slopes = [[source.per_coordinate(s, axis) for s in slope] for axis, slope in enumerate(slopes)]
    return tuple(map(source.packed, (value, *slopes)))


def _reciprocal_of_product(p: Program, product: Value) -> Value:
    """1 / x for x from 5/36 to 1/4, to 4e-6. A division's branch would hold up the fetches."""
    guess = p.fma(product, -27.63, 10.745)
    for _ in range(2):
        guess = p.fma(guess, p.fma(guess * -1, product, 1), guess)
    return guess


def spline_from_linear_fetches(p: Program, tex: Symbol, **given: Symbol) -> Symbol:
    """Each pair of taps is one linear fetch, placed so that it weighs them as the spline does."""
    source = _source(p, tex, given)
    texels, axes = source.texels, source.axes
    if texels.tex.description.filter != "linear":
        p.refuse(
            'tex has filter="point", and this function blends filtered fetches: make the texture '
            'with filter="linear", or use nt.interp.cubic, which takes any filter.'
        )
    places, blends = [], []
    for axis in axes:
        weights: Any = B_SPLINE.weights(p, axis.fraction)
        upper = weights[1] + weights[2]
        lower = 1 - upper
        inverse = _reciprocal_of_product(p, upper * lower)
        below = p.fma(weights[-1] * -1, upper * inverse, 0.5)
        above = p.fma(weights[2], lower * inverse, 1.5)
        places.append({0: axis.coordinate(below), 1: axis.coordinate(above)})
        blends.append({1: upper})
    taps = read_taps(places, texels.sampled)
    channels = range(texels.tex.description.channels)
    return source.packed([reduce_taps(p, taps, channel, blends, [])[0] for channel in channels])
