"""Every change that numbatex makes to Numba's simulator, which has no hooks."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numba.cuda.simulator import kernel, kernelapi
from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray

from numbatex.device.kinds import kind_of
from numbatex.device.shared import current_block
from numbatex.errors import KernelMisuseError
from numbatex.handle import Handle, closables_in, not_an_argument
from numbatex.ir.texel import is_texel, row_mismatch
from numbatex.sanitizer import switch
from numbatex.sanitizer.access import ATOMIC_FLAG, current_atomic
from numbatex.sanitizer.coherence import Coherence
from numbatex.sanitizer.shared_memory import CheckedArray, plain, unwrapped
from numbatex.simulator import builtins, warps
from numbatex.simulator.threads import (
    BlockManager,
    CurrentLaunch,
    FreeThread,
    OrderedThread,
    current,
)
from numbatex.spec.limits import WIDEST_ACCESS


def _resources(arguments: tuple[Any, ...]) -> Iterator[Any]:
    for handle in closables_in(arguments):
        if not isinstance(handle, Handle):
            raise TypeError(not_an_argument(handle))
        _ = handle.value  # This refuses a handle that is on the CPU.
        yield from getattr(handle._resource, "members", [handle._resource])


def _launch(original: Callable[..., Any], self: Any, *arguments: Any) -> Any:
    self.fn = builtins.for_kernel(self.fn)
    if self._device or kernel._kernel_context:
        return original(self, *arguments)
    resources = list(_resources(arguments))  # A closed handle raises here, as on a GPU.
    CurrentLaunch.dynamic_bytes = self.dynshared_size
    CurrentLaunch.allowed_bytes = getattr(self, "_numbatex_dynamic_shared", 0)
    if not switch.enabled():
        return original(self, *arguments)
    coherence = CurrentLaunch.coherence = Coherence(resources)
    try:
        original(self, *arguments)
        coherence.verify()
    finally:
        CurrentLaunch.coherence = None
        coherence.restore()


def _configure(original: Callable[..., Any], self: Any, configuration: Any) -> Any:
    self.dynshared_size = 0  # The simulator would keep the previous launch's.
    return original(self, configuration)


def _place(array: Any, index: Any) -> Any:
    """An element's address, however the array was sliced or wrapped."""
    memory = array._array if isinstance(array, CheckedArray) else unwrapped(array)
    items = index if isinstance(index, tuple) else (index,)
    steps = (int(i) % n * stride for i, n, stride in zip(items, memory.shape, memory.strides))
    return memory.ctypes.data + sum(steps)


def _read(original: Callable[..., Any], self: Any, index: Any) -> Any:
    value = original(self, index)
    if isinstance(value, np.number | np.bool_) and isinstance(thread := current(), OrderedThread):
        return thread.has_read(str(index), value)
    return value


def _assign(original: Callable[..., Any], self: Any, index: Any, value: Any) -> None:
    if is_texel(value) and (shape := np.shape(self._ary[index]))[-1:] not in ((), (len(value),)):
        raise ValueError(row_mismatch(len(value), shape[-1]))
    original(self, index, plain(value))
    if CurrentLaunch.coherence is not None and isinstance(thread := current(), OrderedThread):
        CurrentLaunch.coherence.note_assignment(self._ary, index)
        if not current_atomic():
            thread._manager.turns.note_progress()


def _atomic(name: str, original: Callable[..., Any], *arguments: Any) -> Any:
    if isinstance(target := arguments[1], Handle):
        raise KernelMisuseError(target._description.no_atomics())
    if not isinstance(thread := current(), OrderedThread):
        return original(*arguments)
    thread._manager.turns.give_way_if_due()
    setattr(thread, ATOMIC_FLAG, name)
    try:
        before = original(*arguments)
    finally:
        setattr(thread, ATOMIC_FLAG, "")
    if len(arguments) > 3:  # Otherwise some were passed by keyword.
        swaps = name == "exch" or (name in ("cas", "compare_and_swap") and before == arguments[-2])
        place = _place(target, () if name == "compare_and_swap" else arguments[2])
        thread._manager.order.atomic(thread.thread_id, place, swaps)
    return before


def _fence(module: object) -> None:
    if isinstance(thread := current(), OrderedThread):
        thread._manager.order.fence(thread.thread_id)


def _numba_shared_array(self: Any, shape: Any, dtype: Any, alignment: Any = None) -> Any:
    """``cuda.shared.array``, in the same memory as ours so that both are checked and alias."""
    block, frame = current_block("cuda.shared.array"), sys._getframe(1)
    element = np.dtype(getattr(kind_of(dtype), "value", dtype))
    extents = tuple(map(int, np.atleast_1d(shape)))
    if extents == (0,):
        return block.dynamic_array(frame, element, (len(block.dynamic) // element.itemsize,), 0)
    return block.static_array(frame, element, extents, max(alignment or 0, WIDEST_ACCESS))


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(
        owner, name, lambda *arguments, **named: wrapper(partial(original, **named), *arguments)
    )


def allow_dynamic_shared(simulated: Any, nbytes: int) -> None:
    simulated._numbatex_dynamic_shared = nbytes


def install() -> None:
    kernel.BlockManager, kernel.BlockThread = BlockManager, FreeThread
    kernelapi.FakeCUDAShared.array = _numba_shared_array
    _wrap(kernel.FakeCUDAKernel, "__call__", _launch)
    _wrap(kernel.FakeCUDAKernel, "__getitem__", _configure)
    _wrap(FakeCUDAArray, "__getitem__", _read)
    _wrap(FakeCUDAArray, "__setitem__", _assign)
    fences = dict.fromkeys(("threadfence", "threadfence_block", "threadfence_system"), _fence)
    for name, function in (warps.FUNCTIONS | fences).items():
        setattr(kernelapi.FakeCUDAModule, name, function)
    for name in ("popc", "clz", "brev"):
        _wrap(kernelapi.FakeCUDAModule, name, warps.on_bits)
    for name in vars(kernelapi.FakeCUDAAtomic).copy():
        if not name.startswith("_"):
            _wrap(kernelapi.FakeCUDAAtomic, name, partial(_atomic, name))
