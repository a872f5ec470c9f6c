"""The Python of the steps that index, view and atomically change NumPy arrays."""

import operator
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

_lock = threading.Lock()
_COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "xchg": lambda old, new: new,
}


def inside(index: int, extent: int, message: str | None) -> int:
    """Python checks even what a device would not, as it has no other memory to read."""
    if not -extent <= index < extent:
        raise IndexError(f"{message or 'an index is outside'} It is {index}, of {extent}.")
    return index + extent if index < 0 else index


def sliced(array: np.ndarray, axis: int, start: int, count: int, step: int) -> np.ndarray:
    stop = start + count * step
    chosen = slice(start, None if stop < 0 else stop, step) if count else slice(0)
    return array[(*[slice(None)] * axis, chosen)]


def of_rows(array: np.ndarray, length: int, itemsize: int, alignment: int) -> np.ndarray:
    assert not array.size or (array.shape[-1], array.itemsize) == (length, itemsize)
    assert not array.size or array.strides[-2:] == (length * itemsize, itemsize)
    assert not any(number % alignment for number in (array.ctypes.data, *array.strides[:-1]))
    return array


def atomically(operation: str, cell: np.ndarray, operand: Any) -> Any:
    with _lock, np.errstate(all="ignore"):
        before = cell[()]
        cell[()] = _COMBINE[operation](before, cell.dtype.type(operand))
    return before


def add_into(cell: np.ndarray, term: Any) -> None:
    with _lock, np.errstate(all="ignore"):
        cell[()] += np.float64(term) if cell.dtype.kind == "f" else cell.dtype.type(term)


def swap(cell: np.ndarray, expected: Any, new: Any) -> tuple[Any, bool]:
    with _lock:
        before = cell[()]
        is_expected = before.tobytes() == cell.dtype.type(expected).tobytes()
        if is_expected:
            cell[()] = new
    return before, is_expected
