"""Checked calls of the CUDA driver."""

from collections.abc import Callable
from functools import cache
from typing import Any

from cuda.bindings import driver as cu

from numbatex.errors import DriverError, OutOfMemoryError

#: The driver's names for the default stream. The legacy one is always passed on as 0.
LEGACY, PER_THREAD = 1, 2
#: The errors that a kernel's fault leaves behind for every later call.
_FAULTS = (
    "ILLEGAL_ADDRESS",
    "LAUNCH_FAILED",
    "MISALIGNED_ADDRESS",
    "ILLEGAL_INSTRUCTION",
    "INVALID_ADDRESS_SPACE",
    "INVALID_PC",
    "HARDWARE_STACK_ERROR",
    "ASSERT",
)
_NOT_READY = cu.CUresult.CUDA_ERROR_NOT_READY
_NOT_CAPTURING = cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE
_DEVICE_MEMORY = int(cu.CUmemorytype.CU_MEMORYTYPE_DEVICE)
_RELAXED = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


def is_fault(status: Any) -> bool:
    return bool(status.name.endswith(_FAULTS))


def failure(function: Callable[..., Any], status: Any) -> DriverError:
    words = (cu.cuGetErrorString(status)[1] or b"unknown error").decode()
    message = f"{function.__name__} failed: {words} ({status.name})."
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        return OutOfMemoryError(message)
    if is_fault(status):
        message += (
            " An earlier kernel faulted, and the process must be restarted. A surface access "
            'outside its array does that under boundary="trap": find it with '
            "NUMBA_ENABLE_CUDASIM=1 and nt.sanitize()."
        )
    elif "CAPTURE" in status.name:
        message += (
            " While a graph is being captured, pass the capturing stream as stream=. Make arrays, "
            "and copy to or from the host, outside the capture."
        )
    return DriverError(message)


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    results = function(*arguments)
    if results[0]:
        raise failure(function, results[0])
    return results[1] if len(results) == 2 else results[1:]


def push_context(device: int) -> None:
    """The first ``with cuda.gpus[device]`` would drop the context that was current before it."""
    call(cu.cuCtxPushCurrent, call(cu.cuDevicePrimaryCtxRetain, device))


def pop_context(device: int) -> None:
    cu.cuCtxPopCurrent()
    cu.cuDevicePrimaryCtxRelease(device)


def new_event() -> Any:
    return call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)


def has_happened(event: Any) -> bool:
    (status,) = cu.cuEventQuery(event)
    if status and status != _NOT_READY:
        raise failure(cu.cuEventQuery, status)
    return not status


def make_wait(waiter: int, stream: int, spare: list[Any] | None = None) -> None:
    """Make later work on ``waiter`` wait for what is now queued on ``stream``.

    ``spare`` keeps this context's events for later calls, which saves a few microseconds.
    """
    try:
        event = (spare or []).pop()
    except IndexError:
        event = new_event()
    try:
        call(cu.cuEventRecord, event, stream)
        call(cu.cuStreamWaitEvent, waiter, event, 0)
    finally:
        (cu.cuEventDestroy if spare is None else spare.append)(event)


def is_capturing(stream: int) -> bool:
    status, state = cu.cuStreamIsCapturing(stream)
    return not status and state != _NOT_CAPTURING


class RelaxedCapture:
    """Within this ``with`` block, allocating, freeing and waiting spoil no graph's capture.

    Only waiting for the whole context still does, whichever thread is capturing.
    """

    __slots__ = ("_previous",)

    def __enter__(self) -> None:
        status, self._previous = cu.cuThreadExchangeStreamCaptureMode(_RELAXED)
        if status:
            raise failure(cu.cuThreadExchangeStreamCaptureMode, status)

    def __exit__(self, *error: object) -> None:
        cu.cuThreadExchangeStreamCaptureMode(self._previous)


def pointer_attribute(name: str, pointer: int) -> Any:
    """None for memory that the driver does not know, such as pageable host memory."""
    status, value = cu.cuPointerGetAttribute(_pointer_attribute(name), pointer)
    return None if status else value


@cache
def device_count() -> int:
    return int(call(cu.cuDeviceGetCount))


def device_of(pointer: int) -> int | None:
    """The GPU that holds some memory, or None if the current one can reach it wherever it is."""
    if device_count() == 1 or pointer_attribute("MEMORY_TYPE", pointer) != _DEVICE_MEMORY:
        return None
    if pointer_attribute("IS_MANAGED", pointer):
        return None
    return int(pointer_attribute("DEVICE_ORDINAL", pointer))


@cache
def _pointer_attribute(name: str) -> Any:
    return getattr(cu.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
