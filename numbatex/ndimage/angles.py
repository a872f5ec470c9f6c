"""The cosine and the sine of an angle in degrees, to the same last bit as SciPy's.

A rotation by 45 degrees puts many positions halfway between two elements, and that bit decides
which one order 0 takes. The polynomials are those of S. L. Moshier's Cephes, which SciPy uses.
"""

import math

import numpy as np

_SINE = (
    1.58962301572218447952e-10,
    -2.50507477628503540135e-8,
    2.75573136213856773549e-6,
    -1.98412698295895384658e-4,
    8.33333333332211858862e-3,
    -1.66666666666666307295e-1,
)
_COSINE = (
    1.13678171382044553091e-11,
    -2.08758833757683644217e-9,
    2.75573155429816611547e-7,
    -2.48015872936186303776e-5,
    1.38888888888806666760e-3,
    -4.16666666666666348141e-2,
    4.99999999999999999798e-1,
)


def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


def cosine_and_sine(degrees: float) -> tuple[float, float]:
    """They are exact at multiples of 90 degrees, and rounded to float32 if the angle is one."""
    size = abs(float(degrees)) % 360
    quarters = (math.floor(size / 45) + 1) // 2
    rest = math.radians(size - 90 * quarters)
    square = rest * rest
    cos = 1 - square * _polynomial(_COSINE, square)
    sin = rest + rest * (square * _polynomial(_SINE, square))
    cos, sin = ((cos, sin), (-sin, cos), (-cos, -sin), (sin, -cos))[quarters % 4]
    if isinstance(degrees, np.float32):
        cos, sin = float(np.float32(cos)), float(np.float32(sin))
    return cos, -sin if degrees < 0 else sin
