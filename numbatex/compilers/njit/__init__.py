"""The back end for ``numba.njit``, which also compiles shaders for the CPU."""
