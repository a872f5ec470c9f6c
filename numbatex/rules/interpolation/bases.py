"""The weights that each order of interpolation gives its taps, from the fraction ``t``."""

from collections.abc import Callable
from dataclasses import dataclass

from numbatex.ir.program import Operand, Program, Value

#: Maps a tap's offset to its weight. Offset 0 is left out: its weight is 1 minus the others.
Weights = dict[int, Operand]


@dataclass(frozen=True)
class Basis:
    #: Of the taps, counted from the texel whose centre is at or below the position.
    offsets: range
    weights: Callable[[Program, Value], Weights]
    #: The weights' derivatives by ``t``.
    slopes: Callable[[Program, Value], Weights] | None = None


def _spline_weights(p: Program, t: Value) -> Weights:
    s = 1 - t
    upper = p.fma(p.fma(p.fma(t, -0.5, 0.5), t, 0.5), t, 1 / 6)
    return {-1: s * s * (s * (1 / 6)), 1: upper, 2: t * t * (t * (1 / 6))}


def _spline_slopes(p: Program, t: Value) -> Weights:
    s = 1 - t
    return {-1: s * (s * -0.5), 1: p.fma(p.fma(t, -1.5, 1), t, 0.5), 2: t * (t * 0.5)}


def _catmull_rom_weights(p: Program, t: Value) -> Weights:
    s = 1 - t
    lobe = t * s * -0.5
    return {-1: lobe * s, 1: p.fma(p.fma(t, -1.5, 2), t, 0.5) * t, 2: lobe * t}


TENT = Basis(range(2), lambda p, t: {1: t}, lambda p, t: {1: 1.0})
B_SPLINE = Basis(range(-1, 3), _spline_weights, _spline_slopes)
CATMULL_ROM = Basis(range(-1, 3), _catmull_rom_weights)
