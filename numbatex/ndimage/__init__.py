"""SciPy's resampling functions, for NumPy, CuPy, PyTorch, JAX and Numba arrays.

The arguments, their defaults and the results' dtypes are those of ``scipy.ndimage``. The result is
the same kind of array as the input. Each function also takes two keywords:

- ``device``: where an input in host memory is computed. By default that is the environment variable
  ``NUMBATEX_DEVICE`` if it is set, and else the GPU if there is one, and else the CPU.
- ``stream``: the stream to run on. By default it is the current one.
"""

from numbatex.ndimage.functions import affine_transform, map_coordinates, rotate, shift, zoom
from numbatex.ndimage.prepared import prepare
from numbatex.ndimage.splines import spline_filter, spline_filter1d

__all__ = [
    "affine_transform",
    "map_coordinates",
    "prepare",
    "rotate",
    "shift",
    "spline_filter",
    "spline_filter1d",
    "zoom",
]
