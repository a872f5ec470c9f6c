"""Importing Numba's CUDA target, and saying what to install if CUDA's libraries are missing."""

import importlib

ADVICE = (
    'Install them through one of numbatex\'s extras: pip install ".[cu13]" in a checkout, or '
    '".[cu12]" with a driver older than CUDA 13. To run on the CPU alone, ".[cpu]" is enough.'
)


def is_missing_library(error: BaseException) -> bool:
    """Whether an error from cuda-bindings or Numba means that part of the toolkit is absent."""
    names = "libcudart", "cudart64", "nvrtc", "nvvm", "nvjitlink"
    return any(name in str(error).lower() for name in names) and not isinstance(error, TypeError)


try:
    importlib.import_module("numba.cuda")
except Exception as error:
    if not is_missing_library(error):
        raise
    raise ImportError(f"numbatex needs CUDA's libraries, and found none. {ADVICE}") from error
