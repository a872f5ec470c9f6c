"""The resampler as an ordinary shader, which a framework can differentiate, map and compile.

Its values are those of ``map_shaders``. Its slopes are those of a stand-in, which reads the same
taps one at a time, and weighs them by polynomials of the position.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from numbatex.derivatives import stand_ins
from numbatex.derivatives.constants import stop_gradient
from numbatex.derivatives.slopes import scale
from numbatex.lifting.library.primitives import choose, floating
from numbatex.lifting.symbols import Builtin
from numbatex.resamplers import live_maps, map_shaders
from numbatex.rules.operations import operation_of
from numbatex.sampling import far, map_taps, maps
from numbatex.sampling.map_taps import OUTSIDE
from numbatex.sampling.maps import Resampling
from numbatex.sampling.positions import GIVEN
from numbatex.shaders.shader import Shader, shader

#: It gives its first operand, and changes as its second does.
_like = Builtin(partial(floating, "like"))
#: Code for more taps than these would compile too slowly, so a loop covers the other axes.
_MOST_UNROLLED, _MOST_UNROLLED_AT_EDGE = 16, 6


def _reading(plan: Resampling, from_texture: bool, at_edge: bool) -> Callable[..., Any]:
    texel, outside = operation_of(map_taps.texel, plan), operation_of(map_taps.outside, plan)
    work = plan.work.type

    def read(source: Any, edges: Any, index: Any) -> Any:
        inside: tuple[Any, ...] = ()
        is_outside = False
        for i in index:
            inside += (np.uint64(max(i, 0) if at_edge else i),)
            is_outside |= at_edge and i == OUTSIDE
        tap = texel(source, inside) if from_texture else work(source[inside])
        return choose(is_outside, outside(edges), tap) if at_edge else tap

    return read


def _weighing(plan: Resampling) -> Callable[..., Any]:
    weigh, work = operation_of(map_taps.weights, plan.order), plan.work.type
    order, moving = plan.order, plan.moving

    def weights_of(past: Any, positions: Any, is_reversed: Any) -> Any:
        weights: tuple[Any, ...] = ()
        for t, x, moves, flips in zip(past, positions, moving, is_reversed):
            if moves and order:
                weights += (weigh(_like(t, choose(flips, -x, x) if order == 1 else x)),)
            else:  # The slope is 0 on purpose, so it deserves no warning that one was lost.
                weights += ((_like(work(1), scale(work(0), x)),),)
        return weights

    return weights_of


def _summing(plan: Resampling, from_texture: bool, at_edge: bool) -> Callable[..., Any]:
    """The sum of the taps. Each axis has a row of indices and a row of weights."""
    taps, looped = plan.order + 1, plan.axes
    most = _MOST_UNROLLED_AT_EDGE if at_edge else _MOST_UNROLLED
    while looped and taps ** (len(plan.axes) - len(looped) + 1) <= most:
        looped.pop()
    parts, outer = taps ** len(looped), tuple(range(max(looped, default=-1) + 1))
    read, work, moving = _reading(plan, from_texture, at_edge), plan.work.type, plan.moving

    def unrolled(source: Any, edges: Any, index: Any, indices: Any, weights: Any) -> Any:
        axis = len(index)
        if axis == len(moving):
            return read(source, edges, index)
        total = work(0)
        for i, weight in zip(indices[axis], weights[axis]):
            total += scale(weight, unrolled(source, edges, (*index, i), indices, weights))
        return total

    def summed(source: Any, edges: Any, indices: Any, weights: Any) -> Any:
        if parts == 1:
            return unrolled(source, edges, (), indices, weights)
        total = work(0)
        for part in range(parts):
            index: tuple[Any, ...] = ()
            weight, rest = work(1), np.uint32(part)
            for axis in outer:
                digit, rest = (rest % taps, rest // taps) if moving[axis] else (0, rest)
                index, weight = (*index, indices[axis][digit]), weight * weights[axis][digit]
            total += scale(weight, unrolled(source, edges, index, indices, weights))
        return total

    return summed


def _smooth(plan: Resampling, from_texture: bool) -> Callable[..., Any]:
    """It takes what the exact function does, and the positions whose changes it should follow."""
    rules = maps.locate, far.unclamped, far.doubled, maps.bound, map_taps.looks_back
    locate, unclamped, doubled, bound, looks_back = (operation_of(r, plan) for r in rules)
    inside, at_edge = (operation_of(map_taps.placed, plan, e) for e in (False, True))
    sum_inside, sum_at_edge = (_summing(plan, from_texture, e) for e in (False, True))
    weights_of, work, may_be_far = _weighing(plan), plan.work.type, plan.may_be_far
    forwards = (False,) * len(plan.moving)

    def smooth(at: Any, source: Any, where: Any, edges: Any, positions: Any) -> Any:
        fixed = stop_gradient(source)
        index, fractions, is_interior, _ = locate(at, fixed, where, edges)
        if is_interior:
            indices, past = inside(fixed, edges, index, fractions)
            return sum_inside(source, edges, indices, weights_of(past, positions, forwards))
        floors, lacking, most, is_undefined = unclamped(at, where, edges, index)
        while may_be_far and most:
            floors, lacking, most = doubled(fixed, edges, floors, lacking)
        floors, is_cut = bound(fixed, edges, floors, fractions)
        if is_cut or is_undefined:
            return work(0)
        indices, past = at_edge(fixed, edges, floors, fractions)
        weights = weights_of(past, positions, looks_back(fixed, edges, floors))
        return sum_at_edge(source, edges, indices, weights)

    return smooth


def _unravelled(at: Any, shape: Any) -> Any:
    """The first of ``at`` counts all the leading axes, if the result has too many for a launch."""
    first, index = at[0], at[1:]
    for extent in shape[1 : len(shape) - len(index)][::-1]:
        first, index = first // extent, (first % extent, *index)
    return (first, *index)


@cache
def resampler(plan: Resampling, from_texture: bool, layout: int | None) -> Shader:
    """It takes the source, ``where``, ``edges`` and the result's shape.

    With the ``layout`` of a live map, ``where`` is that map's matrix and offset.
    """
    exact, smooth = map_shaders.resampling(plan, from_texture), _smooth(plan, from_texture)
    axes, work, is_given = tuple(range(len(plan.moving))), plan.work.type, plan.positions == GIVEN

    def encoded(where: Any, shape: Any) -> Any:
        return where if layout is None else live_maps.encoded(layout, where, shape, axes)

    def position(index: Any, where: Any, axis: int) -> Any:
        if not is_given:
            return (
                work(0) if layout is None else live_maps.position(layout, where, index, axis, work)
            )
        is_stacked = where[0].ndim > len(index)
        return work(where[0][(axis, *index)] if is_stacked else where[axis][index])

    def value(index: Any, source: Any, where: Any, edges: Any, shape: Any) -> Any:
        return exact(index, source, encoded(where, shape), edges)

    def stand_in(index: Any, source: Any, where: Any, edges: Any, shape: Any) -> Any:
        positions: tuple[Any, ...] = ()
        for axis in axes:
            positions += (position(index, where, axis),)
        return smooth(index, source, encoded(stop_gradient(where), shape), edges, positions)

    def resample(at: Any, input: Any, coordinates: Any, edges: Any, shape: Any) -> Any:
        return value(_unravelled(at, shape), input, coordinates, edges, shape)

    if plan.result.kind == "f":
        stand_ins.register(value, stand_in)
    return shader(resample, precision=plan.work, cache=True, boundscheck=False)


@shader(cache=True)
def converted(at: Any, source: Any) -> Any:
    return source[at]
