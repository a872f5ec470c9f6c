"""The functions of ``numbatex.interp`` that kernels call."""

from typing import Any, SupportsFloat, SupportsIndex

from numbatex.device.evaluate import simulate
from numbatex.handle import AnyTexture
from numbatex.rules.interpolation.bases import B_SPLINE, CATMULL_ROM, TENT
from numbatex.rules.interpolation.functions import interpolate, spline_from_linear_fetches
from numbatex.rules.operations import intrinsic

Real = SupportsFloat | None
Layer = SupportsIndex | None


@intrinsic(interpolate, TENT, False)
def linear(tex: AnyTexture, x: Real, y: Real = None, z: Real = None, layer: Layer = None) -> Any:
    """Linear interpolation with float32 weights, whatever the texture's filter."""
    return simulate(linear, tex, x, y, z, layer)


@intrinsic(interpolate, B_SPLINE, False)
def cubic(tex: AnyTexture, x: Real, y: Real = None, z: Real = None, layer: Layer = None) -> Any:
    """The cubic B-spline of the texels. It passes through data after :func:`prefilter`."""
    return simulate(cubic, tex, x, y, z, layer)


@intrinsic(spline_from_linear_fetches)
def cubic_fast(
    tex: AnyTexture, x: Real, y: Real = None, z: Real = None, layer: Layer = None
) -> Any:
    """:func:`cubic` from 2, 4 or 8 filtered fetches. It needs ``filter="linear"``."""
    return simulate(cubic_fast, tex, x, y, z, layer)


@intrinsic(interpolate, CATMULL_ROM, False)
def catmull_rom(
    tex: AnyTexture, x: Real, y: Real = None, z: Real = None, layer: Layer = None
) -> Any:
    """A cubic that passes through the texels with no prefilter."""
    return simulate(catmull_rom, tex, x, y, z, layer)


@intrinsic(interpolate, TENT, True)
def linear_and_gradient(
    tex: AnyTexture, x: Real, y: Real = None, z: Real = None, layer: Layer = None
) -> Any:
    """:func:`linear`, then its derivative by each coordinate as it was passed."""
    return simulate(linear_and_gradient, tex, x, y, z, layer)


@intrinsic(interpolate, B_SPLINE, True)
def cubic_and_gradient(
    tex: AnyTexture, x: Real, y: Real = None, z: Real = None, layer: Layer = None
) -> Any:
    """:func:`cubic`, then its derivative by each coordinate as it was passed."""
    return simulate(cubic_and_gradient, tex, x, y, z, layer)
