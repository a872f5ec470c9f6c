"""A simulated block's shared memory."""

import math
import threading
from collections.abc import Hashable
from types import FrameType
from typing import Any

import numpy as np

from numbatex.errors import KernelMisuseError, OutOfBoundsError
from numbatex.rules.shared import require_static_total
from numbatex.sanitizer.shared_memory import SharedAccesses, unwrapped
from numbatex.spec.geometry import Shape
from numbatex.spec.limits import STATIC_SHARED_BYTES, WIDEST_ACCESS

#: Every float reads as NaN, and every integer as -1 or its largest value.
POISON = 0xFF


def call_site(frame: FrameType) -> Hashable:
    """A key that is the same in each iteration of a loop, and differs for two calls on one line.

    A device function's buffer belongs to its compiled copy, whoever calls it.
    """
    return id(frame.f_code), frame.f_lasti


def _poisoned(nbytes: int, alignment: int) -> np.ndarray:
    """Bytes with exactly that alignment, so that nothing wider works here by luck."""
    memory = np.full(nbytes + 2 * alignment, POISON, np.uint8)
    start = (alignment - memory.ctypes.data) % (2 * alignment)
    return memory[start : start + nbytes]


class _Records(np.recarray):
    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, unwrapped(value))


class SharedMemory:
    def __init__(
        self, dynamic_bytes: int, allowed_bytes: int, checks: SharedAccesses | None = None
    ) -> None:
        self.dynamic, self._checks = _poisoned(dynamic_bytes, WIDEST_ACCESS), checks
        self.allowed_bytes = allowed_bytes
        self._static: dict[Hashable, Any] = {}
        self._static_bytes = 0
        self._lock = threading.Lock()

    def _for_kernel(self, array: np.ndarray, name: str) -> Any:
        if self._checks is not None:
            return self._checks.watched(array, name)
        return array.view(_Records) if array.dtype.fields else array

    def static_array(self, frame: FrameType, dtype: np.dtype, shape: Shape, alignment: int) -> Any:
        key = call_site(frame), dtype, shape
        with self._lock:
            if key not in self._static:
                nbytes = dtype.itemsize * math.prod(shape)
                name = f"the shared array made at {frame.f_code.co_filename}:{frame.f_lineno}"
                array = np.ndarray(shape, dtype, _poisoned(nbytes, alignment))
                self._static[key] = self._for_kernel(array, name)
                self._static_bytes += nbytes
            return self._static[key]

    def require_static_fit(self) -> None:
        require_static_total(self._static_bytes)
        self.require_permission()

    def require_permission(self) -> None:
        allowed = max(self.allowed_bytes, STATIC_SHARED_BYTES - self._static_bytes)
        if len(self.dynamic) > allowed:
            raise KernelMisuseError(
                f"the launch asks for {len(self.dynamic)} bytes of dynamic shared memory, and a "
                f"GPU gives this kernel {allowed}. "
                f"Call nt.allow_dynamic_shared(kernel, {len(self.dynamic)}) first."
            )

    def dynamic_array(self, frame: FrameType, dtype: np.dtype, shape: Shape, offset: int) -> Any:
        end = offset + dtype.itemsize * math.prod(shape)
        if end > len(self.dynamic):
            raise OutOfBoundsError(
                f"dynamic shared view out of bounds: shape {shape} of {dtype} at offset {offset} "
                f"ends at byte {end}, past the launch's {len(self.dynamic)} bytes, in "
                f"{thread_at(frame)}. Launch with kernel[grid, block, stream, {end}]."
            )
        array = np.ndarray(shape, dtype, self.dynamic, offset)
        return self._for_kernel(array, "dynamic shared memory")


def thread_at(frame: FrameType) -> str:
    thread: Any = threading.current_thread()
    place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return f"block {thread.blockIdx}, thread {thread.threadIdx} at {place}"
