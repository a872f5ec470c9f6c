"""The model's compiled entry points. A texture pays for compiling only those that it needs."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
from numba import types

from .gradients import pixel_footprint
from .primitives import new_work, state_at
from .sampling import fetch, gather, sample, sample_plain
from .state import FETCH, GATHER, Vector

Result = tuple[float, float, float, float]

_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
_ADDRESS, _REAL, _INTEGER = types.uint64, types.float64, types.int64
FETCH_SIGNATURE = types.UniTuple(_REAL, 4)(
    _ADDRESS, _INTEGER, *[_REAL] * 3, _INTEGER, _REAL, *[_INTEGER] * 3
)
GRADIENT_SIGNATURE = types.Tuple([_REAL, *[_INTEGER] * 3])(
    _ADDRESS, *[types.UniTuple(_REAL, 3)] * 3
)


def _source_digest() -> int:
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    return int.from_bytes(hashlib.sha256(sources).digest()[:7], "little")


# Numba's cache watches only this file, but its key includes a closure's variables. So each
# function below closes over a digest of the whole model, as it was when it was imported.
_DIGEST = _source_digest()
#: Dropping one would free machine code whose address has been given out.
_dispatchers: list[Any] = []


class Entry(NamedTuple):
    call: Callable[..., Any]
    #: Of the machine code, which has Numba's own calling convention.
    address: int


def _compile(function: Callable[..., Any], signature: Any) -> Entry:
    if numba.config.DISABLE_JIT:
        return Entry(function, 0)
    try:
        dispatcher = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no directory can hold the cache
        dispatcher = numba.njit(**_OPTIONS)(function)
    # Calling the overload itself saves typing the arguments, which costs more than a fetch.
    call, compiled = dispatcher.compile(signature), dispatcher.overloads[signature.args]
    _dispatchers.append(dispatcher)
    return Entry(call, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@functools.cache
def fetch_entry(is_plain: bool, is_float32: bool) -> Entry:
    """A plain texture has no faces, no mipmaps and no anisotropy.

    Where a texel is known to be one float32, the compiler drops the code for all others.
    """
    digest = _DIGEST

    def run(
        address: int,
        op: int,
        x: float,
        y: float,
        z: float,
        layer: int,
        lod: float,
        log_ratio: int,
        du: int,
        dv: int,
    ) -> Result:
        _ = digest
        unit, work = state_at(address), new_work()
        work.is_float32, work.channels = is_float32, 1 if is_float32 else unit.channels
        result = work.result
        result[0] = result[1] = result[2] = result[3] = 0.0
        if op == FETCH:
            fetch(unit, work, int(x), int(y), int(z) if unit.axes == 3 else layer)
        elif op == GATHER:
            gather(unit, work, x, y, layer, int(z))
        elif is_plain:
            sample_plain(unit, work, (x, y, z), layer)
        else:
            sample(unit, work, (x, y, z), layer, lod, log_ratio, du, dv)
        return result[0], result[1], result[2], result[3]

    return _compile(run, FETCH_SIGNATURE)


@functools.cache
def gradient_entry() -> Entry:
    digest = _DIGEST

    def run(address: int, at: Vector, dx: Vector, dy: Vector) -> tuple[float, int, int, int]:
        _ = digest
        return pixel_footprint(state_at(address), at, dx, dy)

    return _compile(run, GRADIENT_SIGNATURE)
