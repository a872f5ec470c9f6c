"""Choosing the CPU or the simulator where there is no GPU. Nothing here may import Numba."""

import os
import sys

#: These are made of ``@cuda.jit`` kernels, which only the simulator can run without a GPU.
KERNEL_EXAMPLES = ("tiles",)
SIMULATING = {"NUMBA_ENABLE_CUDASIM": "1", "NUMBATEX_DEVICE": "cuda"}


def has_gpu() -> bool:
    from cuda.bindings import driver

    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):  # No driver is installed.
        return False
    return status == driver.CUresult.CUDA_SUCCESS


def choose_if_no_gpu() -> bool:
    """Whether this call chose for want of a GPU. It is too late once Numba is imported."""
    if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1" or "numba" in sys.modules:
        return False
    is_asked = os.environ.get("NUMBATEX_DEVICE") == "cpu"
    if not is_asked and has_gpu():
        return False
    if any(f"examples.{name}" in sys.orig_argv for name in KERNEL_EXAMPLES):
        os.environ.update(SIMULATING)
    else:
        os.environ["NUMBATEX_DEVICE"] = "cpu"
    return not is_asked
