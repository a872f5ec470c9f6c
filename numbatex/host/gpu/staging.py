"""Large copies between pageable host memory and a GPU.

The driver moves pageable memory through one pinned buffer on one thread, at a tenth of the bus's
speed. Here several threads fill or drain a ring of pinned buffers while the bus moves the others.
"""

import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from numbatex.runtime import driver, threads, views
from numbatex.runtime.driver import call
from numbatex.spec.layout import slabs

BUFFER_BYTES = 8 << 20
#: Buffers in the threads' hands; as many again are on the bus.
_AHEAD = min(os.cpu_count() or 1, 8) + 2
TOTAL_BYTES = 2 * _AHEAD * BUFFER_BYTES

Slab = tuple[slice, ...]
#: Queues the copy between one slab of the box and a pinned buffer.
Move = Callable[[Slab, np.ndarray], None]


class Staging:
    def __init__(self, pinned_address: int) -> None:
        memory = views.host_bytes(pinned_address, TOTAL_BYTES)
        buffers = memory.reshape(-1, BUFFER_BYTES)
        self._ring = itertools.cycle([(buffer, driver.new_event()) for buffer in buffers])
        self._lock = threading.Lock()

    @contextmanager
    def _using_ring(self, jobs: deque[Future[object]]) -> Iterator[None]:
        """Even after an error, the ring passes on only when no thread is still at work in it."""
        with self._lock:
            try:
                yield
            finally:
                wait(jobs)

    def _buffers(
        self, host: np.ndarray, dtype: np.dtype, channels: int
    ) -> Iterator[tuple[Slab, np.ndarray, Any]]:
        # Whole buffers of a copy that fills only a few would leave most of the threads idle.
        share = math.prod(host.shape[:-1]) * channels * dtype.itemsize // _AHEAD
        piece = min(max(share, BUFFER_BYTES // 4), BUFFER_BYTES)
        for slab in slabs(host.shape[:-1], channels * dtype.itemsize, piece):
            buffer, event = next(self._ring)
            call(cu.cuEventSynchronize, event)
            shape = (*host[slab].shape[:-1], channels)
            yield slab, buffer.view(dtype)[: math.prod(shape)].reshape(shape), event

    def upload(
        self, source: np.ndarray, dtype: np.dtype, channels: int, move: Move, stream: int
    ) -> None:
        """``dtype`` and ``channels`` are the format on the device."""
        filling: deque[Future[object]] = deque()
        unsent: deque[tuple[Slab, np.ndarray, Any]] = deque()

        def send_oldest() -> None:
            filling.popleft().result()
            slab, buffer, event = unsent.popleft()
            move(slab, buffer)
            call(cu.cuEventRecord, event, stream)

        with self._using_ring(filling):
            for slab, buffer, event in self._buffers(source, dtype, channels):
                filling.append(threads.submit(views.convert, source[slab], buffer))
                unsent.append((slab, buffer, event))
                if len(filling) == _AHEAD:
                    send_oldest()
            while filling:
                send_oldest()

    def download(
        self, target: np.ndarray, dtype: np.dtype, channels: int, move: Move, stream: int
    ) -> None:
        def drain(buffer: np.ndarray, event: Any, part: np.ndarray) -> None:
            with driver.RelaxedCapture():  # Each thread has a capture mode of its own.
                call(cu.cuEventSynchronize, event)
            views.convert(buffer, part)

        draining: deque[Future[object]] = deque()
        with self._using_ring(draining):
            for slab, buffer, event in self._buffers(target, dtype, channels):
                move(slab, buffer)
                call(cu.cuEventRecord, event, stream)
                draining.append(threads.submit(drain, buffer, event, target[slab]))
                if len(draining) == 2 * _AHEAD:
                    draining.popleft().result()
            for drained in draining:
                drained.result()
