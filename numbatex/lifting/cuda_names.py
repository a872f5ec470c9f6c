"""What a shader may use of ``numba.cuda``. It goes by name, as the simulator lacks most of them."""

import functools
import re
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import NoReturn

import numpy as np
from numba import cuda

from numbatex.ir.kinds import Array
from numbatex.ir.program import I32, U64, WHOLE_ARRAY, ArrayValue, Value, kind_of
from numbatex.ir.texel import packed
from numbatex.lifting import arrays, atomics, intrinsics, numbers, unseen
from numbatex.lifting.builder import Builder
from numbatex.lifting.library import primitives
from numbatex.lifting.numbers import INTEGER, SINGLE, NumberType
from numbatex.lifting.symbols import Builtin, FinalRefusal, Thing, refuse
from numbatex.rules.shared import static_layout

#: These speak of threads and blocks, which are the library's to arrange.
FOR_KERNELS = {
    *("threadIdx", "blockIdx", "blockDim", "gridDim", "grid", "gridsize", "laneid", "shared", "cg"),
    *("activemask", "lanemask_lt", "syncwarp"),
    *(f"syncthreads{vote}" for vote in ("", "_count", "_and", "_or")),
    *(f"{name}_sync" for name in ("shfl", "shfl_up", "shfl_down", "shfl_xor", "ballot")),
    *(f"{name}_sync" for name in ("all", "any", "eq", "match_any", "match_all")),
}


class KernelFeatureError(FinalRefusal):
    """The shader uses what only a kernel has."""


def refuse_kernel_feature(name: str) -> NoReturn:
    raise KernelFeatureError(
        f"a shader cannot use {name}, as the library arranges its threads. Use `at` for the "
        "element's index, or write a @cuda.jit kernel if you need barriers, shared memory or "
        "thread indices."
    )


@dataclass(frozen=True)
class Group:
    """A name that only holds others, such as ``cuda.atomic``."""

    path: str


def _count_ones(p: Builder, x: Thing) -> Value:
    value = numbers.as_value(p, numbers.integer(p, x, "the argument of cuda.popc"))
    unsigned = numbers.cast(p, value, NumberType(Value, np.dtype(f"u{value.dtype.itemsize}")))
    count = numbers.alike(p, "count_ones", [unsigned], NumberType(Value, U64))
    return numbers.cast(p, count, INTEGER)


def _vector(dtype: np.dtype, count: int, p: Builder, *given: Thing) -> Thing:
    """One of Numba's vectors, such as ``cuda.float32x4``, as a texel."""
    channels = [numbers.real(p, item, "a vector") for item in intrinsics.flattened(given)]
    if len(channels) != count:
        refuse(f"cuda.{dtype}x{count} takes {count} numbers, and got {len(channels)}.")
    return packed([numbers.cast(p, c, numbers.converted_type(c, dtype)) for c in channels])


def _past_the_cache(p: Builder, array: Thing, i: Thing) -> Value:
    cell = atomics.cell_of(p, "ldcg", array, i)
    root = p.roots.get(cell.value)
    return atomics.load_fresh(p, cell, is_global=root is not None and root not in p.shapes)


def _shuffle(p: Builder, mask: Thing, value: Thing, lane_mask: Thing) -> Value:
    own = numbers.cast(p, value, NumberType(Value, numbers.type_of(value).dtype))
    inputs = [own, numbers.cast(p, lane_mask, NumberType(Value, I32))]
    return p.emit("shuffle", inputs, [own.dtype])[0]


def shared_array(p: Builder, dtype: Thing, shape: Thing, alignment: Thing = None) -> ArrayValue:
    if not p.options.is_own:
        refuse_kernel_feature("shared_array")
    given = intrinsics.as_symbol(p, (dtype, shape, alignment), SINGLE, SINGLE, constant=True)
    layout = static_layout(*map(kind_of, given))
    value = p.record("shared_array", [], Value(p, WHOLE_ARRAY), len(p.shapes), layout)
    p.shapes[value] = tuple(extent or 0 for extent in layout.shape)
    return ArrayValue(Array(layout.dtype, len(layout.shape)), value)


_MODULES = "numba.cuda", "numba.cuda.simulator", "numba_cuda_mlir.cuda"
_GROUPS = "atomic", "local", "const"
FUNCTIONS: dict[str, Thing] = {
    **{f"atomic.{n}": Builtin(partial(atomics.explicit, n)) for n in atomics.COMBINATIONS},
    "atomic.cas": Builtin(atomics.compare_and_swap),
    "atomic.compare_and_swap": Builtin(
        lambda p, ary, old, val: atomics.compare_and_swap(p, ary, 0, old, val)
    ),
    "local.array": Builtin(arrays.local),
    "const.array_like": Builtin(lambda p, ndarray: ndarray),
    "ldcg": Builtin(_past_the_cache),
    "fma": primitives.fma,
    "cbrt": np.cbrt,
    "selp": np.where,
    "popc": Builtin(_count_ones),
}
_OWN_FUNCTIONS = {
    "syncthreads": Builtin(lambda p: p.emit("barrier", [], []) or None),
    "shfl_xor_sync": Builtin(_shuffle),
}


def path_of(thing: Thing) -> str | None:
    """What comes before a member's name, if the thing is ``numba.cuda`` or one of its groups."""
    if isinstance(thing, Group):
        return f"{thing.path}."
    is_module = isinstance(thing, ModuleType)
    return "" if is_module and thing.__name__ in _MODULES else None


def member(p: Builder, path: str, name: str) -> Thing:
    full = path + name
    if name in FOR_KERNELS and not p.options.is_own:
        refuse_kernel_feature(name)
    if path in ("threadIdx.", "blockIdx."):
        return p.emit("thread_index", [], [I32], path[:-1], name)[0]
    if full in (*_GROUPS, "threadIdx", "blockIdx"):
        return Group(full)
    if (found := FUNCTIONS.get(full) or _OWN_FUNCTIONS.get(full)) is not None:
        return found
    if path or not hasattr(cuda, name):
        refuse(f"cuda.{full} is not in the language of shaders, which the manual lists.")
    found = getattr(cuda, name)
    if vector := re.fullmatch(r"([a-z]+\d+)x([234])", getattr(found, "__name__", "")):
        return Builtin(partial(_vector, np.dtype(vector[1]), int(vector[2])))
    if name == "fp16":
        return Group(name)
    if isinstance(found, type) and found.__module__.endswith("stubs"):
        return Builtin(lambda p, *given: unseen.call(p, f"cuda.{name}", given, {}))
    return found


@functools.cache
def _paths() -> dict[int, str]:
    paths = {}
    for path in (*_GROUPS, *FUNCTIONS, *FOR_KERNELS):
        if (
            found := functools.reduce(lambda x, n: getattr(x, n, None), path.split("."), cuda)
        ) is not None:
            paths[id(found)] = path
    return paths


def recognised(p: Builder, value: object) -> Thing:
    """The same, for one of these that was imported or given another name."""
    path = _paths().get(id(value))
    if path is None:
        return value
    group, dot, name = path.rpartition(".")
    return member(p, group + dot, name)
