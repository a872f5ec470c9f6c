"""The steps that reach an ordinary array. Indices are in NumPy order, and must be inside it."""

from collections.abc import Sequence

import numpy as np

from numbatex.ir.kinds import part_dtype
from numbatex.ir.program import I64, U8, ArrayValue, Program, Value

Offsets = tuple[int, ...]


def part_dtypes(array: ArrayValue) -> list[np.dtype]:
    """An element is one value, or the two parts of a complex number."""
    dtype = array.kind.dtype
    return [U8] if dtype.kind == "b" else [part_dtype(dtype)] * (1 + (dtype.kind == "c"))


def extent(p: Program, array: ArrayValue, axis: int) -> Value:
    return p.emit("array_extent", [array.value], [I64], axis)[0]


def load(
    p: Program, array: ArrayValue, index: Sequence[Value], offsets: Offsets = ()
) -> list[Value]:
    offsets = offsets or (0,) * len(index)
    return list(p.emit("array_load", [array.value, *index], part_dtypes(array), offsets))


def store(p: Program, array: ArrayValue, index: Sequence[Value], parts: Sequence[Value]) -> None:
    stored = [part.to(dtype) for part, dtype in zip(parts, part_dtypes(array), strict=True)]
    p.emit("array_store", [array.value, *index, *stored], [], (0,) * len(index))


def atomic_add(
    p: Program, array: ArrayValue, index: Sequence[Value], flag: Value, parts: Sequence[Value]
) -> None:
    """Add into an element if ``flag`` is set. Otherwise the index may be outside."""
    stored = [part.to(dtype) for part, dtype in zip(parts, part_dtypes(array))]
    p.emit("array_atomic_add", [array.value, *index, flag, *stored], [], (0,) * len(index))
