"""The shaders behind ``nt.ndimage``."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numbatex.rules.operations import intrinsic_of
from numbatex.sampling import resampling
from numbatex.sampling.resampling import DOUBLE, GIVEN, Resampling
from numbatex.shaders.own import OwnShader
from numbatex.spec.spline import Window


def _interpolating(plan: Resampling) -> Callable[..., Any]:
    locate, bound, constant, finish = (
        intrinsic_of(rule, plan)
        for rule in (resampling.locate, resampling.bound, resampling.constant, resampling.finish)
    )
    add_inside, add_at_edge = (intrinsic_of(resampling.add_part, plan, e) for e in (False, True))
    inner_parts, edge_parts = plan.parts(False), plan.parts(True)

    def interpolate(at: Any, source: Any, coordinates: Any, numbers: Any) -> Any:
        index, fractions, is_interior, total = locate(at, source, coordinates, numbers)
        if is_interior:
            for part in range(inner_parts):
                total = add_inside(total, source, index, fractions, numbers, part)
        else:
            floors, is_cut = bound(source, index, fractions, numbers)
            if is_cut:
                total = constant(numbers)
            else:
                for part in range(edge_parts):
                    total = add_at_edge(total, source, floors, fractions, numbers, part)
        return finish(total)

    return interpolate


def _calling(rule: Callable[..., Any], plan: Resampling) -> Callable[..., Any]:
    whole = intrinsic_of(rule, plan)

    def pick(at: Any, source: Any, coordinates: Any, numbers: Any) -> Any:
        return whole(at, source, coordinates, numbers)

    return pick


def _paired(part: Callable[..., Any]) -> Callable[..., Any]:
    def both(at: Any, sources: Any, coordinates: Any, numbers: Any) -> Any:
        real = part(at, sources[0], coordinates, numbers[0])
        return real, part(at, sources[1], coordinates, numbers[1])

    return both


def _paired_shortcut(part: Callable[..., Any]) -> Callable[..., Any]:
    def both(at: Any, sources: Any, coordinates: Any, numbers: Any) -> Any:
        real, is_done = part(at, sources[0], coordinates, numbers[0])
        return (real, part(at, sources[1], coordinates, numbers[1])[0]), is_done

    return both


@cache
def resampler(
    plan: Resampling, from_texture: bool, has_interior: bool, is_paired: bool = False
) -> OwnShader:
    """It takes the source, any coordinates, and the numbers.

    For both parts of complex data at once, it takes a pair of sources and a pair of numbers.
    """
    # A gather reads four taps, and a load costs about half as much as one.
    reads = max((plan.order + 1) ** sum(plan.moving) // (4 if from_texture else 2), 2)
    is_short = has_interior and plan.order <= 1 and 0 < sum(plan.moving) <= 3
    function = _interpolating(plan) if plan.order else _calling(resampling.nearest, plan)
    shortcut = _calling(resampling.shortcut, plan) if is_short else None
    if is_paired:
        function, shortcut, reads = _paired(function), shortcut and _paired_shortcut(shortcut), 8
    double = plan.work == np.float64 or plan.positions == DOUBLE
    # Four elements need more registers than they would otherwise be allowed.
    needs_more = plan.positions == GIVEN or from_texture
    resident = (5 if is_short and plan.positions != GIVEN else 4) * (
        needs_more and reads <= 4 and not double
    )
    tuning = {"shortcut": shortcut, "resident_blocks": resident}
    # These wait for their coordinates, and then for their taps. Prefetching hides the first wait.
    if reads <= 4 and plan.positions == GIVEN:
        tuning |= {"prefetch": _calling(resampling.prefetch, plan), "in_rows": True}
    return OwnShader(function, reads, double, **tuning)


@cache
def prefilter(order: int, window: Window) -> OwnShader:
    filter_run = intrinsic_of(resampling.filter_run, order, window)

    def filter_axis(at: Any, source: Any, target: Any, numbers: Any) -> None:
        filter_run(at, source, target, numbers)

    return OwnShader(filter_axis, window.run)


def _copy(at: Any, source: Any) -> Any:
    return source[at]


copy = OwnShader(_copy, 1)
