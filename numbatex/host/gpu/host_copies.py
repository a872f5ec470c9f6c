"""The one way between host memory and a GPU, whether the other side is a CUDA array or not."""

from abc import ABC, abstractmethod

import numpy as np
from cuda.bindings import driver as cu

from numbatex.host.gpu import staging
from numbatex.host.gpu.device import Gpu
from numbatex.runtime import driver, views
from numbatex.runtime.driver import call
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import View
from numbatex.spec.geometry import Shape
from numbatex.spec.layout import shifted

_SMALL_BYTES = 64 << 10


def is_pinned(view: np.ndarray) -> bool:
    start = driver.pointer_attribute("RANGE_START_ADDR", views.address_of(view))
    if start is None:
        return False
    low, high = np.lib.array_utils.byte_bounds(view)
    end = driver.pointer_attribute("RANGE_START_ADDR", high - 1)
    return end is not None and int(end) == int(start) <= low


def is_pageable(view: np.ndarray) -> bool:
    """A small array in NumPy's own memory is taken to be, as asking costs as much as copying it."""
    owner = view if view.base is None else view.base
    is_numpys = type(owner) is np.ndarray and owner.flags.owndata
    return (is_numpys and view.nbytes <= _SMALL_BYTES) or not is_pinned(view)


def refuse_capture(stream: Stream) -> None:
    if stream.capturing:
        raise ValueError(
            "a CUDA graph cannot capture this copy, which needs the host: capture copies of "
            "device arrays, or uploads of pinned memory that is in the array's own format."
        )


class HostCopy(ABC):
    """Copies to the device if ``writes``, and else from it. Views have their channels last.

    With ``caller_waits``, the caller keeps a host view unchanged until the stream has caught up.
    """

    gpu: Gpu
    queue: Stream
    writes: bool
    caller_waits: bool
    #: The format on the device.
    dtype: np.dtype
    channels: int

    @abstractmethod
    def fits(self, origin: Shape, view: View) -> bool:
        """Whether the driver can copy the view as it is."""

    @abstractmethod
    def direct(self, origin: Shape, view: View) -> bool:
        """Queue the copy if the view fits, and say whether it did."""

    def with_host(self, origin: Shape, view: np.ndarray) -> None:
        stream = self.queue.handle
        # The library's own stream is given only memory that is known to be pageable.
        pinned = stream != self.gpu.own_stream and is_pinned(view)
        as_it_is = pinned and self.fits(origin, view)
        if not (self.writes and as_it_is):
            refuse_capture(self.queue)
        if as_it_is:
            self.direct(origin, view)
            if not self.caller_waits and not self.queue.capturing:
                self.gpu.keep_until_done(view, stream)
            return
        if pinned:  # The host is about to touch memory that the stream may still be using.
            call(cu.cuStreamSynchronize, stream)
        elements = view.size // view.shape[-1] * self.channels
        if elements * self.dtype.itemsize > staging.BUFFER_BYTES:
            self._staged(origin, view)
        # The driver may read pageable memory after it has returned, as it does on Grace.
        elif not (self.caller_waits and self.direct(origin, view)):
            self._through_own_copy(origin, view)

    def _through_own_copy(self, origin: Shape, view: np.ndarray) -> None:
        packed = np.empty((*view.shape[:-1], self.channels), self.dtype)
        if self.writes:
            views.convert(view, packed)
        self.direct(origin, packed)
        if self.caller_waits:
            call(cu.cuStreamSynchronize, self.queue.handle)
        else:
            self.gpu.keep_until_done(packed, self.queue.handle)
        if not self.writes:
            views.convert(packed, view)

    def _staged(self, origin: Shape, view: np.ndarray) -> None:
        def move(slab: staging.Slab, buffer: np.ndarray) -> None:
            self.direct(shifted(origin, slab), buffer)

        ring = self.gpu.staging(self.queue.handle, self.writes)
        run = ring.upload if self.writes else ring.download
        run(view, self.dtype, self.channels, move, self.queue.handle)
