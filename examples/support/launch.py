"""Where the examples run, and their timing."""

import os
import time
import warnings
from collections.abc import Callable
from typing import Any

from numba import config, cuda

import numbatex as nt
from examples.support.result import UnavailableError

SIMULATED = bool(config.ENABLE_CUDASIM)
ON_CPU = not SIMULATED and os.environ.get("NUMBATEX_DEVICE") == "cpu"
#: A call that names this takes NumPy arrays, and uploads them if it runs on a GPU.
DEVICE = "cpu" if ON_CPU else "cuda"

# Checks and small inputs launch small grids.
warnings.filterwarnings("ignore", ".*Grid size")


def refuse_simulator() -> None:
    if SIMULATED:
        raise UnavailableError("this is too long to simulate: unset NUMBA_ENABLE_CUDASIM")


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
