"""SciPy's resampling functions, for NumPy, CuPy, PyTorch, JAX and Numba arrays.

The arguments, their defaults and the results' dtypes are those of ``scipy.ndimage``. The result is
the same kind of array as the input. Each function also takes these keywords:

- ``device``: where an input in host memory is computed. By default that is the environment variable
  ``NUMBATEX_DEVICE`` if it is set, and else the GPU if there is one, and else the CPU.
- ``stream``: the stream to run on. By default it is the current one.
- ``max_memory``: the most bytes of temporaries, on the host and on the GPU. A call that would need
  more works in tiles. By default it is chosen from what is free.
- ``chunks``: those of the result, for a dask input. By default they are like the input's.

An input, the coordinates and ``output`` may also be anything with ``shape``, ``dtype`` and NumPy's
slicing, such as a zarr array or an h5py dataset. Only the part that is needed is read.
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
