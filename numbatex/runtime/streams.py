"""What ``stream=`` means: the stream that it names, or with None the current one."""

import ctypes
import os
import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbatex.handle import SIMULATED
from numbatex.runtime import driver

#: The driver's names for the default stream. The legacy one is always passed on as 0.
LEGACY, PER_THREAD = 1, 2
_modules = sys.modules


class Stream(NamedTuple):
    """The stream that one call runs on."""

    handle: int
    #: The caller named no stream, so this is the current one.
    implicit: bool = False
    capturing: bool = False

    @property
    def is_default(self) -> bool:
        """Whether the caller named no stream, or the default one in any spelling."""
        return self.implicit or self.handle <= PER_THREAD


DEFAULT, _IMPLICIT_DEFAULT = Stream(0), Stream(0, implicit=True)


@lru_cache(1024)
def _is_readable(address: int) -> bool:
    """The system checks an address that is written to a pipe, where reading it could crash."""
    reader, writer = os.pipe()
    try:
        return os.write(writer, (ctypes.c_char * 8).from_address(address)) == 8
    except OSError:
        return False
    finally:
        os.close(reader)
        os.close(writer)


def is_pointer(address: int) -> bool:
    """Whether the driver could follow a number as one of its handles, and not crash."""
    return 0 < address < 2**64 and address % 8 == 0 and _is_readable(address)


def _checked_address(address: int) -> int:
    if not 0 <= address <= PER_THREAD and not is_pointer(address):
        raise ValueError(
            f"stream={address} is not a stream's address, and streams have no numbers: pass the "
            "stream object itself, None for the current stream, or 0 for the default one."
        )
    return address


def _address_of(stream: Any) -> int:
    if type(stream) is int or isinstance(stream, np.integer):
        return _checked_address(int(stream))
    if SIMULATED and isinstance(stream, cuda.stream):
        return 0
    protocol = getattr(stream, "__cuda_stream__", None)
    if protocol is not None:
        return _checked_address(int((protocol() if callable(protocol) else protocol)[1]))
    for name in ("cuda_stream", "ptr"):  # PyTorch and CuPy have these from before that protocol.
        if hasattr(stream, name) and hasattr(stream, "synchronize"):
            return _checked_address(int(getattr(stream, name)))
    if type(stream).__name__ in ("CUstream", "cudaStream_t"):
        return _checked_address(int(stream))
    if hasattr(stream, "stream_id") and stream.device.type == "cuda":  # It is a torch.Stream.
        fields = {key: getattr(stream, key) for key in ("stream_id", "device_index", "device_type")}
        return int(sys.modules["torch"].cuda.Stream(**fields).cuda_stream)
    raise TypeError(
        f"stream={stream!r} is not a CUDA stream: pass one from Numba, CuPy or PyTorch, an object "
        "with __cuda_stream__, a stream's address as an integer, or None for the current stream."
    )


def handle_of(stream: object) -> int:
    """The driver's handle for a stream of any library."""
    address = _address_of(stream)
    return 0 if address == LEGACY else address


def library_of(array: object) -> str:
    """``"torch"`` or ``"cupy"`` for an array of one of those libraries, and otherwise nothing."""
    kind: Any = type(array)
    return library_of_type(kind)


@lru_cache(1024)
def library_of_type(kind: type) -> str:
    for name, array in (("torch", "Tensor"), ("cupy", "ndarray")):
        if issubclass(kind, getattr(sys.modules.get(name), array, ())):
            return name
    return ""


def _pytorchs() -> int:
    torch = _modules.get("torch")
    try:
        if torch is None or not torch.cuda.is_initialized():
            return 0
    except AttributeError:  # It is still being imported.
        return 0
    # The public torch.cuda.current_stream() takes as long as a whole launch.
    handle: int = torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice())
    return handle


def _cupys() -> int:
    cupy = _modules.get("cupy")
    try:
        address: int = 0 if cupy is None else cupy.cuda.get_current_stream().ptr
    except (AttributeError, RuntimeError):  # The caller reports a missing GPU in its own words.
        return 0
    return 0 if address == LEGACY else address


def current_of(library: str) -> int:
    """The current stream of PyTorch or CuPy, or 0 if that library is not using a GPU."""
    return _pytorchs() if library == "torch" else _cupys()


def current(library: str = "") -> int:
    """The current stream of ``library``, or with none named the first that has one set."""
    torch, cupy = _pytorchs(), _cupys()
    if torch == cupy:
        return torch
    chosen = cupy if library == "cupy" else torch if library or torch else cupy
    other = cupy if chosen == torch else torch
    # Work on any stream but the capturing one would miss the graph.
    if other and driver.is_capturing(other) and not (chosen and driver.is_capturing(chosen)):
        return other
    return chosen


def owner_of(stream: object) -> object:
    """What keeps the stream of ``stream=`` alive. PyTorch's own streams are never destroyed."""
    if stream is None and current_of("cupy"):
        return sys.modules["cupy"].cuda.get_current_stream()
    return stream


def resolve(stream: object = None, arrays: Sequence[object] = ()) -> Stream:
    """The stream for a call that is given ``stream=`` and ``arrays``, with ``out`` first."""
    if stream is not None:
        handle = handle_of(stream)
        return Stream(handle, False, bool(handle) and not SIMULATED and driver.is_capturing(handle))
    if SIMULATED:
        return _IMPLICIT_DEFAULT
    handle = _pytorchs()
    if handle or _cupys():
        handle = current(next(filter(None, map(library_of, arrays)), ""))
    return Stream(handle, True, driver.is_capturing(handle)) if handle else _IMPLICIT_DEFAULT
