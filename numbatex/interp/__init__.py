"""Linear and cubic interpolation with exact weights, its gradients and its adjoints.

The functions for kernels read a texture or a plain array. ``prefilter`` is a host call.
"""

from numbatex.device.interp import (
    catmull_rom,
    catmull_rom_adjoint,
    cubic,
    cubic_adjoint,
    cubic_and_gradient,
    cubic_fast,
    linear,
    linear_adjoint,
    linear_and_gradient,
)
from numbatex.interp.splines import prefilter

__all__ = [
    "catmull_rom",
    "catmull_rom_adjoint",
    "cubic",
    "cubic_adjoint",
    "cubic_and_gradient",
    "cubic_fast",
    "linear",
    "linear_adjoint",
    "linear_and_gradient",
    "prefilter",
]
