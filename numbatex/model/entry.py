"""The model's compiled entry points. A texture pays for compiling only those that it needs."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from numba import types

from numbatex import disk_cache
from numbatex.internals.numba import CpuCode, global_compiler_lock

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


class Entry(NamedTuple):
    call: Callable[..., Any]
    #: Of the machine code, which has Numba's own calling convention.
    address: int
    #: Dropping it would free that machine code.
    code: CpuCode | None


#: Textures hold only the addresses. So each entry is made once, even if threads ask together.
_entries: dict[str, Entry] = {}


def _compile(name: str, function: Callable[..., Any], signature: Any) -> Entry:
    if numba.config.DISABLE_JIT:
        return Entry(function, 0, None)

    def make() -> CpuCode:
        function.__qualname__ = name
        dispatcher = numba.njit(signature, **_OPTIONS)(function)
        return CpuCode(dispatcher.overloads[signature.args])

    with global_compiler_lock:
        if name not in _entries:
            code = disk_cache.kept(f"model {name} {disk_cache.toolchain(on_cpu=True)}", make)
            # Calling the overload itself saves typing the arguments, which costs more than a fetch.
            _entries[name] = Entry(code.entry, code.address, code)
        return _entries[name]


@functools.cache
def fetch_entry(is_plain: bool, is_float32: bool) -> Entry:
    """A plain texture has no faces, no mipmaps and no anisotropy.

    Where a texel is known to be one float32, the compiler drops the code for all others.
    """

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

    return _compile(f"fetch_{is_plain}_{is_float32}", run, FETCH_SIGNATURE)


@functools.cache
def gradient_entry() -> Entry:

    def run(address: int, at: Vector, dx: Vector, dy: Vector) -> tuple[float, int, int, int]:
        return pixel_footprint(state_at(address), at, dx, dy)

    return _compile("gradient", run, GRADIENT_SIGNATURE)
