"""Shared memory that remembers, byte by byte, who touched it since the last barrier."""

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.mixins import NDArrayOperatorsMixin

from numbatex.errors import OutOfBoundsError, SanitizerError
from numbatex.sanitizer.access import ATOMIC, Access, current_access, current_atomic
from numbatex.sanitizer.order import Order

_CONFLICTS = {
    "reads": ("writes", ATOMIC),
    "writes": ("writes", ATOMIC, "reads"),
    ATOMIC: ("writes", "reads"),
}


def unwrapped(value: Any) -> Any:
    """NumPy's own record or array, from the wrapper that a simulated device array gives."""
    return getattr(getattr(value, "_item", None), "_ary", value)


class SharedAccesses:
    """The accesses of one block's threads to its shared memory."""

    def __init__(self) -> None:
        #: By verb, byte address and thread: the last such access, and the thread's time then.
        self._accesses: dict[str, dict[int, dict[int, tuple[Access, int]]]]
        self._accesses, self.order = {verb: {} for verb in _CONFLICTS}, Order()
        self._written: set[int] = set()
        self._unwritten_read: SanitizerError | None = None

    def watched(self, array: np.ndarray, name: str) -> "CheckedArray":
        return CheckedArray(array, Origin(self, array, name))

    def touch(self, origin: "Origin", addresses: list[int], verb: str) -> None:
        thread: Any = threading.current_thread()
        access, own = current_access(verb), thread.thread_id
        record = access, self.order.now(own)
        for address in addresses:
            for other_verb in _CONFLICTS[access.verb]:
                for number, (other, time) in self._accesses[other_verb].get(address, {}).items():
                    if not self.order.precedes(number, time, own):
                        raise SanitizerError(
                            f"data race on {origin.element(address)}: {other}, and {access}, with "
                            "no barrier between. Put cuda.syncthreads() there, or use cuda.atomic."
                        )
            self._accesses[access.verb].setdefault(address, {})[own] = record
            if verb == "writes" or current_atomic() == "exch":  # It is also the atomic store.
                self._written.add(address)
            elif address not in self._written and self._unwritten_read is None:
                # Held until the barrier: if another thread writes it first, the fault is a race.
                self._unwritten_read = SanitizerError(
                    f"uninitialised read of {origin.element(address)}: {access}, and no thread of "
                    "this block has written it. Write it, then call cuda.syncthreads()."
                )

    def barrier(self) -> None:
        if self._unwritten_read is not None:
            raise self._unwritten_read
        for accesses in self._accesses.values():
            accesses.clear()
        self.order.barrier()


class Origin:
    """The array as the kernel declared it, which is how messages name an element."""

    def __init__(self, memory: SharedAccesses, array: np.ndarray, name: str) -> None:
        self.memory, self.array, self.name = memory, array, name

    def element(self, address: int) -> str:
        flat = (address - byte_bounds(self.array)[0]) // self.array.itemsize
        return f"element {list(map(int, np.unravel_index(flat, self.array.shape)))} of {self.name}"


def _data_bytes(dtype: np.dtype, start: int = 0) -> Iterator[int]:
    """The offsets in an element that are not padding."""
    if dtype.subdtype:
        for offset in range(0, dtype.itemsize, dtype.base.itemsize):
            yield from _data_bytes(dtype.base, start + offset)
    elif dtype.fields:
        for field in dtype.fields.values():
            yield from _data_bytes(field[0], start + field[1])
    else:
        yield from range(start, start + dtype.itemsize)


def addresses_of(array: np.ndarray, index: Any = ...) -> np.ndarray:
    """Where each element of ``array[index]`` starts."""
    total = np.asarray(array.ctypes.data)
    if not array.ndim:
        return total
    grid: Any = np.indices(array.shape, sparse=True)
    for steps, stride in zip(grid, array.strides):
        total = total + np.broadcast_to(steps, array.shape)[index] * stride
    return total


def plain(value: Any) -> Any:
    """A value as NumPy can store it. That counts as a read of any shared memory in it."""
    if type(value) in (tuple, list):
        return type(value)(map(plain, value))
    return value._whole("reads") if isinstance(value, CheckedArray) else unwrapped(value)


class CheckedArray(NDArrayOperatorsMixin):
    """A shared array, a view of one, or one of its records."""

    _METADATA = frozenset(
        ["shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes", "flags"]
    )
    _VIEWS = frozenset({"reshape", "ravel", "view", "transpose"})
    _array: np.ndarray
    _origin: Origin

    def __init__(self, array: np.ndarray, origin: Origin) -> None:
        vars(self).update(_array=array, _origin=origin)

    def _whole(self, verb: str, index: Any = ...) -> np.ndarray:
        array = self._array
        items = index if isinstance(index, tuple) else (index,)
        if len(items) == array.ndim and all(isinstance(i, int | np.integer) for i in items):
            starts = [array.ctypes.data + sum(int(i) * s for i, s in zip(items, array.strides))]
        else:
            starts = addresses_of(array, index).ravel().tolist()
        offsets = list(_data_bytes(array.dtype))
        self._origin.memory.touch(self._origin, [a + b for a in starts for b in offsets], verb)
        return array

    def _require_inside(self, index: Any, verb: str) -> tuple[Any, ...]:
        items = index if isinstance(index, tuple) else (index,)
        shape = self._array.shape
        spanned = len(shape) - sum(item is not None and item is not ... for item in items)
        extents = iter(shape)
        for item in items:
            for _ in range(spanned if item is ... else item is not None):
                extent = next(extents, 0)
            if isinstance(item, int | np.integer) and not 0 <= item < extent:
                named = [int(i) if isinstance(i, np.integer) else i for i in items]
                raise OutOfBoundsError(
                    f"shared index out of bounds: element {named} is outside shape {shape} in "
                    f"{self._origin.name}: {current_access(verb)}. A negative index is outside."
                )
        return items

    def _part(self, index: Any, verb: str) -> "CheckedArray | None":
        """The view that a subscript selects, unless it selects plain numbers."""
        array = self._array
        if not array.ndim and array.dtype.names and isinstance(index, int):
            index = array.dtype.names[index]
        if isinstance(index, str):
            return CheckedArray(array[index], self._origin)
        items = self._require_inside(index, verb)
        part = array[items if any(item is ... for item in items) else (*items, ...)]
        is_view = np.may_share_memory(part, array) or not part.size
        return CheckedArray(part, self._origin) if is_view else None

    def __getitem__(self, index: Any) -> Any:
        part = self._part(index, "reads")
        if part is None:
            return self._whole("reads", index)[index]
        if part._array.ndim or part._array.dtype.names:
            return part
        thread: Any = threading.current_thread()
        return thread.has_read(part._array.ctypes.data, part._whole("reads", ())[()])

    def __setitem__(self, index: Any, value: Any) -> None:
        value, part = plain(value), self._part(index, "writes")
        if part is None:
            self._whole("writes", index)[index] = value
        elif part._array.ndim:
            part._whole("writes")[...] = value
        else:
            part._whole("writes", ())[()] = value

    def __getattr__(self, name: str) -> Any:
        if name in (self._array.dtype.names or ()):
            return self[name]
        if name in self._METADATA:
            return getattr(self._array, name)
        if name in ("T", "real", "imag"):
            return CheckedArray(getattr(self._array, name), self._origin)
        if name == "flat":
            return _Flat(self)
        if name in self._VIEWS:
            return lambda *args, **named: self._wrapped(getattr(self._array, name)(*args, **named))
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._whole("writes" if name == "fill" else "reads"), name)

    def _wrapped(self, result: np.ndarray) -> Any:
        if np.may_share_memory(result, self._array):
            if not result.flags.aligned:
                raise SanitizerError(
                    f"misaligned view of {self._origin.name} as {result.dtype}, whose address must "
                    f"be a multiple of {result.dtype.alignment}: {current_access('views')}. Start "
                    "the slice at such a multiple, and give shared_array that alignment=."
                )
            return CheckedArray(result, self._origin)
        self._whole("reads")
        return result

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._whole("reads"), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        operands = [plain(value) for value in inputs[: ufunc.nin]]
        outputs = options.pop("out", inputs[ufunc.nin :])
        if not outputs:
            return getattr(ufunc, method)(*operands, **options)
        outputs[0][...] = getattr(ufunc, method)(*operands, **options)
        return outputs[0]

    def __repr__(self) -> str:
        return repr(self._array)


class _Flat:
    """``array.flat``. ``ravel`` would copy a strided view, and lose what is written to it."""

    def __init__(self, array: CheckedArray) -> None:
        self._array = array

    def _index(self, flat: int) -> tuple[int, ...]:
        first, rest = divmod(flat, self._array.size // len(self._array))
        return first, *map(int, np.unravel_index(rest, self._array.shape[1:]))

    def __getitem__(self, flat: int) -> Any:
        return self._array[self._index(flat)]

    def __setitem__(self, flat: int, value: Any) -> None:
        self._array[self._index(flat)] = value

    def __len__(self) -> int:
        return self._array.size

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))
