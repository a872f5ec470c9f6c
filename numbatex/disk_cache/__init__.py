"""The one disk cache. It is best-effort: whatever goes wrong with it, the caller just compiles."""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar, cast

import llvmlite
import numba
import numba_cuda
import numpy as np

from numbatex.disk_cache import files
from numbatex.disk_cache.sources import code_version
from numbatex.internals.numba import cpu_features, dumps
from numbatex.internals.numba_cuda import toolkit_version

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
    made = None
    if stored := load(key):
        with suppress(Exception):  # It may name a module of the user's that has gone.
            made = pickle.loads(stored)
    if made is None:
        made = make()
        save(key, dumps(made))
    return cast(Made, made)


@cache
def toolchain(on_cpu: bool) -> object:
    """What a key for machine code must hold too. For a GPU, add its compute capability."""
    return cpu_features() if on_cpu else toolkit_version()
