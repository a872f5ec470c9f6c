"""Where the examples run, how their kernels are laid out, and their timing."""

import math
import os
import time
import warnings
from collections.abc import Callable
from typing import Any

from numba import config, cuda

import numbatex as nt

SIMULATED = bool(config.ENABLE_CUDASIM)
ON_CPU = not SIMULATED and os.environ.get("NUMBATEX_DEVICE") == "cpu"

# Checks and small inputs launch small grids. This is set on import so that dask's workers have it.
warnings.filterwarnings("ignore", ".*Grid size")


@cuda.jit(device=True)
def in_quads(position):
    """Move a thread so that each four neighbours cover a 2 × 2 square, and not a row.

    The texture unit serves four threads at a time, and a square shares more texels than a row.
    The block's sides must be multiples of 4 and 2.
    """
    x, y = position
    swap = ((x >> 1) ^ y) & 1
    return x ^ (swap << 1), y ^ swap


def covering(height: float, width: float, depth: float = 1) -> tuple[tuple[int, ...], ...]:
    """The grid and block with a thread for each item, or few threads where they are slow."""
    if SIMULATED:
        return (1, 1, 1), (4, 2)
    return (math.ceil(width / 16), math.ceil(height / 8), math.ceil(depth)), (16, 8)


def by_device(gpu: Any, cpu: Any, simulator: Any) -> Any:
    """The size that suits where this runs."""
    return simulator if SIMULATED else cpu if ON_CPU else gpu


def timed(work: Callable[[], object]) -> float:
    """The seconds that ``work`` takes. Unless it is simulated, a first run compiles it."""
    wait = (lambda: None) if ON_CPU else cuda.synchronize
    if not SIMULATED:
        work()
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def device_name() -> str:
    return "the simulator" if SIMULATED else "the CPU" if ON_CPU else nt.limits().name
