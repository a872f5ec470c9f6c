"""The operations that a shader's compiled code calls in place of others, or around the user's."""

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numbatex.device.evaluate import simulate
from numbatex.rules import shading, trigonometry
from numbatex.rules.operations import Rule, intrinsic


@intrinsic(shading.store)
def store(out: Any, at: tuple[int, ...], value: object) -> None:
    simulate(store, out, at, value)


@intrinsic(shading.extents)
def extents_of(handle: Any) -> Any:
    return simulate(extents_of, handle)


def _of_one_number(rule: Rule, *options: object) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        return simulate(function, x)

    return intrinsic(rule, *options)(function)


def _sum(items: Any, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def _complex_exp(z: Any) -> Any:
    return math.exp(z.real) * complex(math.cos(z.imag), math.sin(z.imag))


def _calling(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: function(x)


#: With one argument these give an integer, or keep its precision. Numba's own versions do not.
ALWAYS: dict[object, Callable[..., Any]] = {
    float: _of_one_number(shading.unchanged),
    **{f: _of_one_number(shading.whole, f.__name__) for f in (math.floor, math.ceil, math.trunc)},
    round: _of_one_number(shading.whole, "round"),
}
# numba-cuda lacks these three common ufuncs.
ALWAYS |= {np.sqrt: _calling(math.sqrt), np.exp: _calling(math.exp), np.abs: _calling(abs)}
#: CUDA's own versions of these hold float64 instructions, even for a float32 argument.
IN_SINGLE_PRECISION: dict[object, Callable[..., Any]] = {
    getattr(module, name): _of_one_number(rule)
    for name, rule in (
        ("sin", trigonometry.sine),
        ("cos", trigonometry.cosine),
        ("tan", trigonometry.tangent),
    )
    for module in (math, np)
}
IN_SINGLE_PRECISION[cmath.exp] = _complex_exp
#: Written in Python, so that they follow a shader's rules as the user's own functions do.
ON_TUPLES: dict[object, Callable[..., Any]] = {sum: _sum}
