"""What ``stream=`` means: the stream that it names, or with None the current one."""

import ctypes
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbatex.handle import SIMULATED
from numbatex.runtime import driver
from numbatex.runtime.adapters import BY_TYPE, CUPY, OTHER, TORCH, Adapter
from numbatex.runtime.driver import LEGACY, PER_THREAD

_pytorchs, _cupys = TORCH.current_stream, CUPY.current_stream


class Stream(NamedTuple):
    """The stream that one call runs on."""

    handle: int
    #: The caller named no stream, so this is the current one.
    implicit: bool = False
    capturing: bool = False
    #: What keeps a named stream alive.
    owner: object = None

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
        return int(TORCH.module.cuda.Stream(**fields).cuda_stream)
    raise TypeError(
        f"stream={stream!r} is not a CUDA stream: pass one from Numba, CuPy or PyTorch, an object "
        "with __cuda_stream__, a stream's address as an integer, or None for the current stream."
    )


def handle_of(stream: object) -> int:
    """The driver's handle for a stream of any library."""
    address = _address_of(stream)
    return 0 if address == LEGACY else address


def current(library: Adapter = OTHER, device: int | None = None) -> int:
    """The current stream of ``library``, or if it has no streams the first that has one set."""
    torch, cupy = _pytorchs(device), _cupys()
    if torch == cupy:
        return torch
    prefers_torch = library is TORCH or (library is not CUPY and torch != 0)
    chosen, other = (torch, cupy) if prefers_torch else (cupy, torch)
    # Work on any stream but the capturing one would miss the graph.
    if other and driver.is_capturing(other) and not (chosen and driver.is_capturing(chosen)):
        return other
    return chosen


def exactly(stream: object, library: Adapter, device: int | None = None) -> Stream:
    """For work that simply runs on the named or the current stream, as a launch does."""
    handle = current(library, device) if stream is None else handle_of(stream)
    if not handle:
        return DEFAULT
    # PyTorch's own streams are never destroyed.
    owner = CUPY.stream_owner() if stream is None else stream
    return Stream(handle, False, driver.is_capturing(handle), owner)


def resolve(stream: object = None, arrays: Sequence[object] = ()) -> Stream:
    """The stream for a copy that is given ``stream=`` and ``arrays``, with ``out`` first."""
    if stream is not None:
        handle = handle_of(stream)
        capturing = bool(handle) and not SIMULATED and driver.is_capturing(handle)
        return Stream(handle, False, capturing, stream)
    if SIMULATED or not (_pytorchs() or _cupys()):
        return _IMPLICIT_DEFAULT
    libraries = (BY_TYPE[type(array)] for array in arrays)
    handle = current(next((library for library in libraries if library.has_streams), OTHER))
    return Stream(handle, True, driver.is_capturing(handle)) if handle else _IMPLICIT_DEFAULT
