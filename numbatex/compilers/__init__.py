"""Registration with the compilers that a user has imported."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from numbatex.compilers.import_hooks import around_import
from numbatex.handle import SIMULATED

_MLIR = "numba_cuda_mlir.cuda"


@contextmanager
def _with_row_stack() -> Iterator[None]:
    """numba-cuda 0.30 overloads ``np.row_stack`` at its first compile; NumPy 2.5 removed it."""
    missing = "row_stack" not in vars(np)
    if missing:
        vars(np)["row_stack"] = lambda tup: np.vstack(tup)
    try:
        yield
    finally:
        if missing:
            del vars(np)["row_stack"]


@contextmanager
def _then_register_mlir() -> Iterator[None]:
    yield
    importlib.import_module("numbatex.compilers.mlir")


@cache
def register() -> None:
    """Called on import, and by Numba through the ``numba_extensions`` entry point."""
    around_import("numba.cuda.np.arrayobj", _with_row_stack)
    importlib.import_module("numbatex.compilers.numba_types")
    if SIMULATED:
        importlib.import_module("numbatex.simulator.patches").install()
    else:
        importlib.import_module("numbatex.compilers.numba_cuda")
    if _MLIR in sys.modules:
        importlib.import_module("numbatex.compilers.mlir")
    else:
        around_import(_MLIR, _then_register_mlir)
