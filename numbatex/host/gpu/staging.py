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
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from numbatex.runtime import driver, views
from numbatex.runtime.driver import call
from numbatex.spec.layout import slabs

BUFFER_BYTES = 8 << 20
_THREADS = min(os.cpu_count() or 1, 8)
#: Buffers in the threads' hands; as many again are on the bus.
_AHEAD = _THREADS + 2
TOTAL_BYTES = 2 * _AHEAD * BUFFER_BYTES

Slab = tuple[slice, ...]
#: Queues the copy between one slab of the box and a pinned buffer.
Move = Callable[[Slab, np.ndarray], None]


def _start(pool: ThreadPoolExecutor, work: Callable[..., None], *arguments: Any) -> Future[None]:
    try:
        return pool.submit(work, *arguments)
    except RuntimeError:  # Pools take no work once the main thread has ended.
        work(*arguments)
        done: Future[None] = Future()
        done.set_result(None)
        return done


class Staging:
    def __init__(self, pinned_address: int) -> None:
        memory = views.host_bytes(pinned_address, TOTAL_BYTES)
        buffers = memory.reshape(-1, BUFFER_BYTES)
        self._ring = itertools.cycle([(buffer, driver.new_event()) for buffer in buffers])
        self._lock = threading.Lock()

    def _buffers(
        self, host: np.ndarray, dtype: np.dtype, channels: int
    ) -> Iterator[tuple[Slab, np.ndarray, Any]]:
        for slab in slabs(host.shape[:-1], channels * dtype.itemsize, BUFFER_BYTES):
            buffer, event = next(self._ring)
            call(cu.cuEventSynchronize, event)
            shape = (*host[slab].shape[:-1], channels)
            yield slab, buffer.view(dtype)[: math.prod(shape)].reshape(shape), event

    def upload(
        self, source: np.ndarray, dtype: np.dtype, channels: int, move: Move, stream: int
    ) -> None:
        """``dtype`` and ``channels`` are the format on the device."""
        filling: deque[tuple[Future[None], Slab, np.ndarray, Any]] = deque()

        def send_oldest() -> None:
            filled, slab, buffer, event = filling.popleft()
            filled.result()
            move(slab, buffer)
            call(cu.cuEventRecord, event, stream)

        with self._lock, ThreadPoolExecutor(_THREADS) as pool:
            for slab, buffer, event in self._buffers(source, dtype, channels):
                filling.append(
                    (_start(pool, views.convert, source[slab], buffer), slab, buffer, event)
                )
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

        draining: deque[Future[None]] = deque()
        with self._lock, ThreadPoolExecutor(_THREADS) as pool:
            for slab, buffer, event in self._buffers(target, dtype, channels):
                move(slab, buffer)
                call(cu.cuEventRecord, event, stream)
                draining.append(_start(pool, drain, buffer, event, target[slab]))
                if len(draining) == 2 * _AHEAD:
                    draining.popleft().result()
            for drained in draining:
                drained.result()
