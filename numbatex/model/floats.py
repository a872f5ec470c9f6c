"""Rounding at a chosen bit. The model holds every narrower number exactly, in a float64."""

from numbatex.internals.numba import scalar

from .primitives import exponent_of, inverse, power_of_two, trunc

SMALLEST_HALF = 2.0**-24
SMALLEST_NORMAL = 2.0**-126  # of float32


@scalar
def flush(value: float) -> float:
    """`value`, or a zero of its sign if float32 would hold it as a subnormal."""
    return value * 0.0 if abs(value) < SMALLEST_NORMAL else value


@scalar
def last_place(value: float, bits: int) -> float:
    """The worth of the last of `value`'s first `bits` significant bits."""
    return power_of_two(exponent_of(value) - bits)


@scalar
def truncate(value: float, step: float) -> float:
    """`value`, cut toward zero to a multiple of `step`, which is a power of two."""
    return trunc(value * inverse(step)) * step
