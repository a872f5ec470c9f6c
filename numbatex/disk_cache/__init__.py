"""The one disk cache. It is best-effort: whatever goes wrong with it, the caller just compiles."""

import pickle
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numba_cuda
import numpy as np
from numba.core import compiler, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from numbatex.disk_cache import files
from numbatex.disk_cache.sources import code_version

Made = TypeVar("Made")


def _in_full(key: str) -> str:
    libraries = [module.__version__ for module in (np, numba, numba_cuda, llvmlite)]
    settings = numba.config.OPT, numba.config.BOUNDSCHECK, numba.config.DEBUGINFO_DEFAULT
    return repr((code_version(), sys.version, libraries, settings, key))


def load(key: str) -> bytes | None:
    """What was saved under this key, by the same code of ours and the same libraries."""
    return files.read(_in_full(key))


def save(key: str, data: bytes) -> None:
    files.write(_in_full(key), data)


def kept(key: str, make: Callable[[], Made]) -> Made:
    """What ``make()`` gives, from an earlier process if one has pickled it. None is never kept."""
    stored = load(key)
    made = None if stored is None else pickle.loads(stored)
    if made is None:
        made = make()
        save(key, serialize.dumps(made))
    return cast(Made, made)


@cache
def toolchain(on_cpu: bool) -> object:
    """What a key for machine code must hold too. For a GPU, add its compute capability."""
    if on_cpu:
        return cpu_target.target_context.codegen().magic_tuple()
    return numba.cuda.cudadrv.runtime.get_version()


class CpuCode:
    """One overload of a ``numba.njit`` function, in a form that pickles.

    Functions that differ must differ in name, as Numba's symbols are unique only in one process.
    """

    def __init__(self, compiled: Any) -> None:
        self.compiled, self.entry = compiled, compiled.entry_point

    def __reduce__(self) -> tuple[Any, ...]:
        # Code that holds an address, as it does for a large global array, comes back as None.
        is_portable = not self.compiled.library.has_dynamic_globals
        return _restored, (self.compiled._reduce() if is_portable else None,)


@global_compiler_lock
def _restored(stored: Any) -> CpuCode | None:
    if stored is None:
        return None
    context = cpu_target.target_context
    context.refresh()
    return CpuCode(compiler.CompileResult._rebuild(context, *stored))
