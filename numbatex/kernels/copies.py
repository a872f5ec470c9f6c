"""The copy between any two arrays in ordinary memory, which the driver cannot make."""

from typing import Any

import numpy as np
from numba import cuda
from numba.cuda import types

from numbatex.ir.program import F64, U32, Program, Value
from numbatex.kernels import Source, memory
from numbatex.kernels.memory import Element
from numbatex.rules.operations import intrinsic
from numbatex.spec.formats import open_range

#: Layers, faces, rows, columns and channels; or a volume, its channels and their complex parts.
RANK = 5


def _load(source: Element, p: Program, address: Value) -> Value:
    value = memory.load(source, p, address)
    return value.to(F64) if value.dtype == np.float16 else value


def strided(source: Element, target: Element, holder: np.dtype | None) -> Source:
    """Copy and convert fewer than 2**32 elements, between any strides.

    With a ``holder``, only values that this integer type cannot hold are copied.
    """

    @intrinsic(_load, source)
    def load(address: int) -> Any: ...

    @intrinsic(memory.store, target)
    def store(address: int, value: Any) -> None: ...

    every = holder is None
    low, high = map(float, open_range(holder or U32))

    def copy(start: int, end: int, count: int, shape: Any, reads: Any, writes: Any) -> None:
        rest = np.uint32(cuda.grid(1))
        if rest < count:
            for axis in range(RANK - 1, -1, -1):
                extent = np.uint32(shape[axis])
                index, rest = np.int64(rest % extent), np.uint32(rest // extent)
                start += index * reads[axis]
                end += index * writes[axis]
            value = load(start)
            if every or not low < np.float64(value) < high:
                store(end, value)

    return copy, (types.int64,) * 3 + (types.UniTuple(types.int64, RANK),) * 3
