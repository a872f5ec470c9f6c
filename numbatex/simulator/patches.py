"""Every change that numbatex makes to Numba's simulator, which has no hooks."""

import sys
import threading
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
from numbatex.sanitizer import switch
from numbatex.sanitizer.access import ATOMIC_FLAG, in_kernel
from numbatex.sanitizer.coherence import Coherence
from numbatex.sanitizer.schedule import Turns
from numbatex.sanitizer.shared_memory import SharedAccesses, plain
from numbatex.simulator.shared import BlockMemory

#: A thread that spins on an atomic lets the others run after this many.
_ATOMICS_PER_TURN = 256
_POLLING_SECONDS = 1e-5


class _Launch:
    """The launch in progress. The simulator runs one at a time."""

    dynamic_bytes = 0
    allowed_bytes = 0
    coherence: Coherence | None = None


class _FreeThread(kernel.BlockThread):
    def is_alive(self) -> bool:
        """The simulator asks in a busy loop, which would take half of the interpreter's time."""
        if not self.syncthreads_blocked:
            self.join(_POLLING_SECONDS)
        return super().is_alive()


class _OrderedThread(kernel.BlockThread):
    atomics = 0

    def syncthreads(self) -> None:
        self._manager.turns.pause("barrier")


class _BlockManager(kernel.BlockManager):
    def run(self, grid_point: tuple[int, ...], *arguments: Any) -> None:
        sizes = _Launch.dynamic_bytes, _Launch.allowed_bytes
        if _Launch.coherence is None:
            self.shared_memory = BlockMemory(*sizes)
            super().run(grid_point, *arguments)
            return
        accesses = SharedAccesses()
        self.shared_memory = BlockMemory(*sizes, accesses)
        self.turns = Turns(accesses.barrier)
        body = partial(self.turns.body, lambda: self._f(*arguments))
        points = (point[::-1] for point in np.ndindex(*self._block_dim[::-1]))
        self.turns.run([_OrderedThread(body, self, grid_point, p, self._debug) for p in points])


def _resources(arguments: tuple[Any, ...]) -> Iterator[Any]:
    for handle in closables_in(arguments):
        if not isinstance(handle, Handle):
            raise TypeError(not_an_argument(handle))
        _ = handle.value  # This refuses a handle that is on the CPU.
        yield from getattr(handle._resource, "members", [handle._resource])


def _launch(original: Callable[..., Any], self: Any, *arguments: Any) -> Any:
    if self._device or kernel._kernel_context:
        return original(self, *arguments)
    resources = list(_resources(arguments))  # A closed handle raises here, as on a GPU.
    _Launch.dynamic_bytes = self.dynshared_size
    _Launch.allowed_bytes = getattr(self, "_numbatex_dynamic_shared", 0)
    if not switch.enabled():
        return original(self, *arguments)
    coherence = _Launch.coherence = Coherence(resources)
    try:
        original(self, *arguments)
        coherence.verify()
    finally:
        _Launch.coherence = None
        coherence.restore()


def _configure(original: Callable[..., Any], self: Any, configuration: Any) -> Any:
    self.dynshared_size = 0  # The simulator would keep the previous launch's.
    return original(self, configuration)


def _assign(original: Callable[..., Any], self: Any, index: Any, value: Any) -> None:
    original(self, index, plain(value))
    if _Launch.coherence is not None and in_kernel():
        _Launch.coherence.note_assignment(self._ary, index)


def _atomic(name: str, original: Callable[..., Any], *arguments: Any) -> Any:
    if isinstance(target := arguments[1], Handle):
        raise KernelMisuseError(target._description.no_atomics())
    thread = threading.current_thread()
    if not isinstance(thread, _OrderedThread):
        return original(*arguments)
    thread.atomics += 1
    if thread.atomics % _ATOMICS_PER_TURN == 0:
        thread._manager.turns.pause("ready")
    setattr(thread, ATOMIC_FLAG, name)
    try:
        return original(*arguments)
    finally:
        setattr(thread, ATOMIC_FLAG, "")


def _numba_shared_array(self: Any, shape: Any, dtype: Any, alignment: Any = None) -> Any:
    """``cuda.shared.array``, in the same memory as ours so that both are checked and alias."""
    block, frame = current_block("cuda.shared.array"), sys._getframe(1)
    element = np.dtype(getattr(kind_of(dtype), "value", dtype))
    extents = tuple(map(int, np.atleast_1d(shape)))
    if extents == (0,):
        return block.dynamic_array(frame, element, (len(block.dynamic) // element.itemsize,), 0)
    return block.static_array(frame, element, extents)


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(
        owner, name, lambda *arguments, **named: wrapper(partial(original, **named), *arguments)
    )


def allow_dynamic_shared(simulated: Any, nbytes: int) -> None:
    simulated._numbatex_dynamic_shared = nbytes


def install() -> None:
    kernel.BlockManager, kernel.BlockThread = _BlockManager, _FreeThread
    kernelapi.FakeCUDAShared.array = _numba_shared_array
    _wrap(kernel.FakeCUDAKernel, "__call__", _launch)
    _wrap(kernel.FakeCUDAKernel, "__getitem__", _configure)
    _wrap(FakeCUDAArray, "__setitem__", _assign)
    for name in vars(kernelapi.FakeCUDAAtomic).copy():
        if not name.startswith("_"):
            _wrap(kernelapi.FakeCUDAAtomic, name, partial(_atomic, name))
