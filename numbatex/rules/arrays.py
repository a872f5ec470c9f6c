"""The steps that reach an ordinary array. Indices are in NumPy order, and must be inside it."""

from collections.abc import Callable, Sequence

import numpy as np

from numbatex.ir.program import F32, I64, U8, U32, ArrayValue, Comparison, Program, Value
from numbatex.spec.formats import part_dtype

Offsets = tuple[int, ...]
_VECTOR_BYTES = 16


def part_dtypes(array: ArrayValue) -> list[np.dtype]:
    """An element is one value, or the two parts of a complex number."""
    dtype = array.kind.dtype
    if dtype.kind == "c":
        return [part_dtype(dtype)] * 2
    return [U8 if dtype.kind == "b" else dtype]


def extent(p: Program, array: ArrayValue, axis: int) -> Value:
    return p.emit("array_extent", [array.value], [I64], axis)[0]


def load(
    p: Program, array: ArrayValue, index: Sequence[Value], offsets: Offsets = ()
) -> list[Value]:
    offsets = offsets or (0,) * len(index)
    return list(p.emit("array_load", [array.value, *index], part_dtypes(array), offsets))


def load_once(p: Program, array: ArrayValue, index: Sequence[Value], offsets: Offsets) -> Value:
    """On a GPU, for a real element that nothing reads again soon."""
    return p.emit("array_load_once", [array.value, *index], part_dtypes(array), offsets)[0]


def stride(p: Program, array: ArrayValue, axis: int) -> Value:
    """In bytes."""
    return p.emit("array_stride", [array.value], [I64], axis)[0]


def has_aligned_rows(p: Program, array: ArrayValue) -> list[Comparison]:
    """Whether the last axis has no gaps, and always starts at a multiple of 16 bytes."""
    last = array.kind.ndim - 1
    bits = address(p, array, [Value(p, I64, 0)] * array.kind.ndim)
    for axis in range(last):
        bits = p.compute("or", bits, stride(p, array, axis))
    return [
        (stride(p, array, last), "eq", array.kind.dtype.itemsize),
        (p.compute("and", bits, _VECTOR_BYTES - 1), "eq", 0),
    ]


def load_run(
    p: Program,
    array: ArrayValue,
    index: Sequence[Value],
    offsets: Offsets,
    count: int,
    is_packed: Value,
) -> list[Value]:
    """Whole fours of float32 along the last axis. ``is_packed`` is :func:`has_aligned_rows`."""
    inputs = array.value, *index

    def loads(opcode: str, width: int) -> list[Value]:
        places = ((*offsets[:-1], offsets[-1] + k) for k in range(0, count, width))
        return [x for place in places for x in p.emit(opcode, inputs, [F32] * width, place)]

    if p.known.has_aligned_rows:
        return loads("array_load_four", 4)
    return p.branch(is_packed, lambda: loads("array_load_four", 4), lambda: loads("array_load", 1))


def _longest_vector(array: ArrayValue) -> int:
    return min(_VECTOR_BYTES // array.kind.dtype.itemsize, 4)


def load_if(
    p: Program,
    array: ArrayValue,
    index: Sequence[Value],
    flag: Value,
    offsets: Offsets,
    count: int = 1,
) -> list[Value]:
    """Zeros unless ``flag`` is set, and then the index may be outside. See the opcode's limits."""
    inputs, most = [array.value, *index, flag], _longest_vector(array)
    places = ((*offsets[:-1], offsets[-1] + k) for k in range(0, count, most))
    dtypes = part_dtypes(array) * min(count, most)
    return [x for place in places for x in p.emit("array_load_if", inputs, dtypes, place)]


def prefetch(p: Program, array: ArrayValue, index: Sequence[Value], offsets: Offsets = ()) -> None:
    p.emit("array_prefetch", [array.value, *index], [], offsets or (0,) * len(index))


def store(
    p: Program,
    array: ArrayValue,
    index: Sequence[Value],
    parts: Sequence[Value],
    offsets: Offsets = (),
) -> None:
    stored = [part.to(dtype) for part, dtype in zip(parts, part_dtypes(array), strict=True)]
    p.emit("array_store", [array.value, *index, *stored], [], offsets or (0,) * len(index))


def store_vector(
    p: Program, array: ArrayValue, index: Sequence[Value], values: Sequence[Value]
) -> None:
    """Consecutive elements of global memory, which are aligned to their total size."""
    start, size = address(p, array, index), array.kind.dtype.itemsize
    for k in range(0, len(values), most := _longest_vector(array)):
        p.emit("store", [start + k * size, *values[k : k + most]], [])


def address(p: Program, array: ArrayValue, index: Sequence[Value]) -> Value:
    """Of an element in global memory, for the steps that move several elements at once."""
    return p.emit("array_address", [array.value, *index], [I64], (0,) * len(index))[0]


def atomic_add(
    p: Program, array: ArrayValue, index: Sequence[Value], flag: Value, parts: Sequence[Value]
) -> None:
    """Add into an element if ``flag`` is set. Otherwise the index may be outside."""
    stored = [part.to(dtype) for part, dtype in zip(parts, part_dtypes(array))]
    inputs = [array.value, *index, flag, *stored]
    p.emit("array_atomic_add", inputs, [], (0,) * len(index), p.known.is_global)


def takes_runs(p: Program, array: ArrayValue) -> list[Comparison]:
    """What :func:`atomic_add_run` needs of the GPU and of the array, apart from its type."""
    step = stride(p, array, array.kind.ndim - 1)
    return [
        (p.emit("has_vector_atomics", [], [U32])[0], "ne", 0),
        (p.emit("array_is_global", [array.value], [U32], ())[0], "ne", 0),
        (step, "eq", array.kind.dtype.itemsize),
    ]


def atomic_add_run(
    p: Program, array: ArrayValue, index: Sequence[Value], offsets: Offsets, floats: list[Value]
) -> None:
    parts = len(part_dtypes(array))
    p.emit("array_atomic_add_run", [array.value, *index, *floats], [], offsets, parts)


def atomic_add_fours(
    p: Program,
    array: ArrayValue,
    index: Sequence[Value],
    offsets: Offsets,
    flag: Value,
    floats: list[Value],
) -> None:
    """A run of whole fours that starts at a multiple of 16 bytes. It touches nothing else."""
    p.emit("array_atomic_add_fours", [array.value, *index, flag, *floats], [], offsets)


def joined_terms(
    p: Program, array: ArrayValue, index: Sequence[Value], axes: Sequence[int], floats: list[Value]
) -> tuple[Value, list[Value]]:
    """For the taps along ``axes`` from one element: whether this thread adds to them, and what.

    A GPU's atomics on one address take turns, and cost far more than a shuffle.
    """
    # Two views may start at one element, and go on differently.
    strides = [stride(p, array, axis) for axis in axes]
    inputs, dtypes = [array.value, *index, *strides, *floats], [U32, *[F32] * len(floats)]
    is_first, *sums = p.emit("array_join_terms", inputs, dtypes, (0,) * len(index))
    return is_first, sums


def fetch_add(
    p: Program,
    array: ArrayValue,
    index: Sequence[Value],
    flag: Value,
    floats: Sequence[Value],
    offsets: Offsets = (),
) -> tuple[Value, ...]:
    """Adds into elements along a row, and returns their old values. See the opcode's limits."""
    inputs, dtypes = [array.value, *index, flag.to(U32), *floats], [x.dtype for x in floats]
    return p.emit("array_fetch_add", inputs, dtypes, offsets or (0,) * len(index))


def with_vector_atomics(
    p: Program,
    body: Callable[[], Sequence[Value] | None],
    otherwise: Callable[[], Sequence[Value] | None] = tuple,
) -> list[Value]:
    """Leave the body out of the code for a GPU that lacks them, whose assembler would refuse it."""
    return p.branch(p.emit("has_vector_atomics", [], [U32])[0], body, otherwise)
