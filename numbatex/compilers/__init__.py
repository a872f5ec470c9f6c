"""Registration with the compilers that a user has imported."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from numba.core.registry import cpu_target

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
    """Called on import."""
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


@cache
def register_njit() -> None:
    """Numba calls this before its first compile, through the ``numba_extensions`` entry point.

    That may be a compile for the GPU, so the work waits until the CPU's target loads its own parts.
    It must also follow those, as Numba puts every ``@intrinsic`` in the first registry installed.
    """
    context = cpu_target.target_context
    load_own = context.load_additional_registries

    def load_with_ours() -> None:
        load_own()
        importlib.import_module("numbatex.compilers.njit.backend")

    context.load_additional_registries = load_with_ours
    if context._registries:
        importlib.import_module("numbatex.compilers.njit.backend")
