"""Waiting for the whole device, if possible without spoiling another thread's graph capture.

``cuCtxSynchronize`` spoils every capture. ``cuMemFree`` spares them, but CUDA says only that it
"may" wait. So the first wait is a trial of that, and where it fails the context is synchronised.
"""

from contextlib import ExitStack, suppress
from typing import Any

from cuda.bindings import driver as cu

from numbatex.errors import DriverError, OutOfMemoryError
from numbatex.runtime import driver
from numbatex.runtime.driver import call

#: It runs for 10 ms. A finalizer may start the trial, so Numba must not be asked to compile this.
_SLOW_KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry linger() {
    .reg .u64 now, end;
    .reg .pred early;
    mov.u64 end, %globaltimer;
    add.u64 end, end, 10000000;
again:
    mov.u64 now, %globaltimer;
    setp.lt.u64 early, now, end;
    @early bra again;
    ret;
}
\0"""


class DeviceWait:
    """Callers hold a lock, and relax the capture mode."""

    def __init__(self) -> None:
        self._fence: Any = call(cu.cuMemAlloc, 1)
        self._freeing_waits: bool | None = None

    def __call__(self) -> None:
        if self._freeing_waits:
            self._free_fence()
            return
        if self._freeing_waits is None:
            with suppress(DriverError):  # With no memory for the trial, the next wait tries again.
                self._freeing_waits = self._freeing_outlasts_a_kernel()
        if not self._freeing_waits:
            call(cu.cuCtxSynchronize)

    def _free_fence(self) -> None:
        fence, self._fence = self._fence, None
        call(cu.cuMemFree, fence or call(cu.cuMemAlloc, 1))
        # The next one is made now, because it is needed most when memory has run out.
        with suppress(OutOfMemoryError):
            self._fence = call(cu.cuMemAlloc, 1)

    def _freeing_outlasts_a_kernel(self) -> bool:
        with ExitStack() as cleanup:
            module = call(cu.cuModuleLoadData, _SLOW_KERNEL)
            cleanup.callback(cu.cuModuleUnload, module)
            stream = call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
            cleanup.callback(cu.cuStreamDestroy, stream)
            cleanup.callback(cu.cuStreamSynchronize, stream)
            cleanup.callback(cu.cuEventDestroy, ended := driver.new_event())
            kernel = call(cu.cuModuleGetFunction, module, b"linger")
            call(cu.cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, stream, 0, 0)
            call(cu.cuEventRecord, ended, stream)
            self._free_fence()
            return driver.has_happened(ended)
