"""Finding the current CUDA context, and naming the cause when there is no usable one."""

import os
import threading
from typing import Any

from cuda.bindings import driver as cu
from numba import cuda

from numbatex.errors import ClosedError, DriverError, ForkedError
from numbatex.host.gpu.device import Gpu
from numbatex.internals import numba_cuda
from numbatex.runtime import driver
from numbatex.runtime.driver import RelaxedCapture

_gpus: dict[int | None, Gpu] = {}
_creating = threading.Lock()


def identity_of(context: Any) -> int | None:
    """Of a context, or with None of the current one. A destroyed one has none.

    Unlike a context's address, this is never used again after ``cuda.close()``.
    """
    status, identity = cu.cuCtxGetId(context)
    if status and driver.is_fault(status):
        raise driver.failure(cu.cuCtxGetId, status)
    return None if status else int(identity)


def _reason(error: Exception) -> DriverError:
    """Why Numba could not start or use CUDA."""
    said = " ".join(str(error).split())
    if "non-primary" in said:
        return DriverError(
            "the current CUDA context is not the device's primary one, which Numba, CuPy and "
            "PyTorch share. Pop the context that was made by cuCtxCreate or PyCUDA's "
            "make_context, or use retain_primary_context in its place."
        )
    if "before forking" in said or "NOT_INITIALIZED" in said:
        return ForkedError()
    if fault := next((s for s in cu.CUresult if driver.is_fault(s) and s.name in said), None):
        return driver.failure(cu.cuCtxGetId, fault)
    if _gpus:
        return DriverError(
            "Numba cannot start CUDA again after cuda.close(): leave that call out, or use "
            f"a new process. CUDA said: {said}"
        )
    return DriverError(
        "numbatex found no usable GPU. Either run on a machine with an NVIDIA GPU and its "
        "driver, or set NUMBATEX_DEVICE=cpu to run shaders and numba.njit functions on the CPU, or "
        "set NUMBA_ENABLE_CUDASIM=1 before Python starts to simulate @cuda.jit kernels. "
        f"CUDA said: {said}"
    )


def _is_forked() -> bool:
    return bool(_gpus) and next(iter(_gpus.values())).identity is None


def is_usable() -> bool:
    """After any library has started CUDA, a forked child's ``cuInit`` fails."""
    if _is_forked():
        return False
    try:
        return not cu.cuInit(0)[0] and bool(cuda.is_available())
    except RuntimeError:  # There is no driver.
        return False


def is_absent() -> bool:
    """Whether there is no driver or no GPU. One that fails to start is not absent."""
    try:
        return not _gpus and cu.cuInit(0)[0] == cu.CUresult.CUDA_ERROR_NO_DEVICE
    except RuntimeError:
        return True


def current_ordinal() -> int:
    """A thread with no context would get that of the first GPU. This makes none."""
    if _is_forked():
        raise ForkedError
    if _gpus and (gpu := _gpus.get(identity_of(None))) is not None:
        return gpu.ordinal
    try:
        device = cuda.gpus.current
    except Exception as error:
        raise _reason(error) from None
    return 0 if device is None else int(device.id)


def current_gpu() -> Gpu:
    if _gpus:
        if next(iter(_gpus.values())).identity is None:
            raise ForkedError
        if (gpu := _gpus.get(identity_of(None))) is not None:
            return gpu
    try:
        numba_context = cuda.current_context()
    except Exception as error:
        raise _reason(error) from None
    identity = identity_of(None)
    if identity is None:
        raise _reason(DriverError("no context is current"))
    with _creating, RelaxedCapture():
        if identity not in _gpus:
            gpu = _gpus[identity] = Gpu(identity)
            numba_cuda.before_each_flush(numba_context, gpu.free_if_current)
        return _gpus[identity]


def require_current(gpu: Gpu) -> None:
    """Make the context of ``gpu`` current on a thread that has none, or say why it is not."""
    if gpu.identity is None:
        raise ForkedError
    if identity_of(gpu.context) != gpu.identity:
        raise ClosedError(
            "this object's CUDA context was destroyed, by cuda.close() or a reset, and its "
            "memory with it. Keep the context open, or pickle the object beforehand."
        )
    if (now := current_ordinal()) != gpu.ordinal:
        raise ValueError(
            f"this object is on device {gpu.ordinal}, and the current device is {now}. "
            f"Use it within `with cuda.gpus[{gpu.ordinal}]:`, or make one on each device."
        )
    current_gpu()


def _abandon_contexts() -> None:
    for gpu in _gpus.values():
        gpu.identity = None
    if _gpus:
        # Numba would raise an error of its own, which does not say what to do.
        numba_cuda.on_use_after_fork(_refuse_fork)


def _refuse_fork() -> None:
    raise ForkedError


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_contexts)
