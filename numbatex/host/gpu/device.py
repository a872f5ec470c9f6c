"""What one GPU offers to the rest of the back end: limits, memory, streams and kernels."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from numbatex.errors import OutOfMemoryError
from numbatex.host.gpu.launch import Kernels
from numbatex.host.gpu.reaper import Owned, Reaper
from numbatex.host.gpu.staging import TOTAL_BYTES, Staging
from numbatex.internals import numba_cuda
from numbatex.kernels.mipmaps import SRGB_TABLE
from numbatex.runtime import driver, views
from numbatex.runtime.adapters.base import wrong_device_error
from numbatex.runtime.driver import RelaxedCapture, call
from numbatex.runtime.views import Allocation, DeviceView, View
from numbatex.spec import limits

#: What the pool keeps between calls, and the most that it keeps after one on large host arrays.
_KEPT_SCRATCH_BYTES, _MOST_KEPT_BYTES = 64 << 20, 2 << 30


class _Attributes(dict[str, int]):
    def __init__(self, device: Any) -> None:
        self._device = device

    def __missing__(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(cu.cuDeviceGetAttribute, attribute, self._device))


def _limits(device: Any) -> limits.Limits:
    name = call(cu.cuDeviceGetName, 256, device).split(b"\0")[0].decode()
    narrowest = cu.CUarray_format.CU_AD_FORMAT_UNSIGNED_INT8, 1
    widest = cu.CUarray_format.CU_AD_FORMAT_FLOAT, 4
    most_texels, most_wide_texels = (
        int(call(cu.cuDeviceGetTexture1DLinearMaxWidth, *texel, device))
        for texel in (narrowest, widest)
    )
    return limits.from_attributes(name, _Attributes(device), most_texels, 16 * most_wide_texels)


def _new_pool(device: Any) -> Any:
    """A pool for temporaries. The default one would unmap them at each synchronisation."""
    properties = cu.CUmemPoolProps()
    properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = int(device)
    _keep_mapped(pool := call(cu.cuMemPoolCreate, properties), 0)
    return pool


def _keep_mapped(pool: Any, nbytes: int) -> None:
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    with RelaxedCapture():
        kept = cu.cuuint64_t(max(nbytes, _KEPT_SCRATCH_BYTES))
        call(cu.cuMemPoolSetAttribute, pool, threshold, kept)


def _new_stream() -> int:
    return int(call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING))


def allocation_of(view: View) -> Allocation:
    if not isinstance(view, DeviceView):
        return (views.address_of(view), view.nbytes)
    if view.allocation is not None:
        return view.allocation
    status, start, nbytes = cu.cuMemGetAddressRange(view.pointer)
    return (view.pointer, view.nbytes) if status else (int(start), nbytes)


class Gpu:
    """The device of the current context. Callers relax the capture mode around each use."""

    def __init__(self, identity: int) -> None:
        #: The driver's number for the context. In a forked child, which cannot use it, it is None.
        self.identity: int | None = identity
        self.context, device = call(cu.cuCtxGetCurrent), call(cu.cuCtxGetDevice)
        self.ordinal, self.limits = int(device), _limits(device)
        attributes = _Attributes(device)
        self.capability = tuple(attributes[f"COMPUTE_CAPABILITY_{n}"] for n in ("MAJOR", "MINOR"))
        # Memory pools are missing under Windows' TCC driver and on some virtual GPUs.
        self._pool = _new_pool(device) if attributes["MEMORY_POOLS_SUPPORTED"] else None
        self.reaper, self.kernels = Reaper(self.is_current), Kernels()
        #: For work that must neither wait for the user's kernels nor make them wait.
        self.own_stream = _new_stream()
        self.spare_events: list[Any] = []
        self._side_streams: dict[int, int] = {}
        self._rings: dict[bool, Staging] = {}
        self._making_staging = threading.Lock()

    def is_current(self) -> bool:
        return self.identity is not None and cu.cuCtxGetId(None) == (0, self.identity)

    def side_stream(self, index: int) -> int:
        """One of a few that overlap a call's copies. None ends, as temporaries refer to them."""
        return self._side_streams.get(index) or self._side_streams.setdefault(index, _new_stream())

    def free_if_current(self) -> None:
        if self.is_current():
            with RelaxedCapture():
                self._free_all()

    def _free_all(self) -> None:
        self.reaper.free_all()
        if self._pool is not None:
            _keep_mapped(self._pool, 0)
            call(cu.cuMemPoolTrimTo, self._pool, 0)

    def allocate(
        self, what: str, nbytes: int, function: Callable[..., Any], *arguments: Any
    ) -> Any:
        """Call an allocating function of the driver, and again after freeing all that we can."""
        try:
            return call(function, *arguments)
        except OutOfMemoryError:
            self._free_all()
            numba_cuda.flush()
        try:
            return call(function, *arguments)
        except OutOfMemoryError:
            free, total = call(cu.cuMemGetInfo)
            raise OutOfMemoryError(
                f"out of memory: {what} takes {nbytes} bytes, and device {self.ordinal} has {free} "
                f"of {total} free. Make it smaller, close others, or empty other libraries' pools."
            ) from None

    def _memory(self, what: str, nbytes: int) -> Owned:
        pointer = self.allocate(what, nbytes, cu.cuMemAlloc, nbytes)
        return Owned(self.reaper, cu.cuMemFree, pointer, (int(pointer), nbytes))

    @contextmanager
    def scratch(self, nbytes: int, stream: int) -> Iterator[int]:
        """Device memory for the work that is queued on ``stream`` within the block."""
        if self._pool is not None:
            request = cu.cuMemAllocFromPoolAsync, nbytes, self._pool, stream
            pointer = self.allocate("a temporary", nbytes, *request)
            try:
                yield int(pointer)
            finally:
                cu.cuMemFreeAsync(pointer, stream)
            return
        if driver.is_capturing(stream):
            raise ValueError(
                f"this call needs a temporary, which a CUDA graph cannot hold on {self.limits.name}"
                " as it has no memory pools. Capture copies of contiguous arrays that are in the "
                "array's own format."
            )
        owned = self._memory("a temporary", nbytes)
        yield int(owned.handle)

    @contextmanager
    def keeping_scratch(self, nbytes: int, afterwards: int) -> Iterator[None]:
        """The pool keeps that much, as mapping memory anew takes longer than filling it does."""
        if self._pool is None:
            yield
            return
        _keep_mapped(self._pool, nbytes)
        try:
            yield
        finally:
            _keep_mapped(self._pool, min(afterwards, _MOST_KEPT_BYTES))

    def constant_memory(self, data: np.ndarray) -> Owned:
        """A device copy of ``data`` that is visible on every stream."""
        owned = self._memory("a table", data.nbytes)
        call(cu.cuMemcpyHtoDAsync, owned.handle, data.ctypes.data, data.nbytes, self.own_stream)
        call(cu.cuStreamSynchronize, self.own_stream)
        return owned

    def keep_until_done(self, view: View, stream: int) -> None:
        owner = view.owner if isinstance(view, DeviceView) else view
        self.reaper.keep_until_done(owner, allocation_of(view), stream)

    def require_local(self, view: DeviceView) -> None:
        ordinal = view.device if view.device == self.ordinal else driver.device_of(view.pointer)
        if ordinal not in (None, self.ordinal):
            raise wrong_device_error(ordinal, self.ordinal)

    def staging(self, stream: int, uploads: bool) -> Staging:
        """Downloads on the side streams have a ring of their own, so that they overlap uploads."""
        is_second = not uploads and stream in list(self._side_streams.values())
        with self._making_staging:  # Pinned memory is never freed, so it must be made only once.
            if is_second not in self._rings:
                request = "pinned staging memory", TOTAL_BYTES, cu.cuMemAllocHost, TOTAL_BYTES
                self._rings[is_second] = Staging(int(self.allocate(*request)))
            return self._rings[is_second]

    @cached_property
    def srgb_table(self) -> Owned:
        return self.constant_memory(SRGB_TABLE)
