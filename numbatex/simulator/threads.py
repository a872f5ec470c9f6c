"""The simulator's threads and blocks, which run freely or, under the sanitizer, in turns."""

import math
import sys
import threading
import time
from collections.abc import Callable, Hashable
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
from numba.cuda.simulator import kernel

from numbatex.sanitizer import barriers
from numbatex.sanitizer.access import current_atomic
from numbatex.sanitizer.coherence import Coherence
from numbatex.sanitizer.order import Order
from numbatex.sanitizer.schedule import Turns
from numbatex.sanitizer.shared_memory import SharedAccesses
from numbatex.simulator.shared import SharedMemory
from numbatex.simulator.warps import Warps

_POLLING_SECONDS = 1e-5
#: Each of a warp's waiting threads wakes this often, and needs the interpreter to do so.
_WARP_POLLING_SECONDS = 5e-4


def current() -> Any:
    return threading.current_thread()


class CurrentLaunch:
    """The launch in progress. The simulator runs one at a time."""

    dynamic_bytes = 0
    allowed_bytes = 0
    coherence: Coherence | None = None


class FreeThread(kernel.BlockThread):
    def run(self) -> None:
        try:
            super().run()
        finally:
            self._manager.warps.end(self.thread_id)

    def is_alive(self) -> bool:
        """The simulator asks in a busy loop, which would take half of the interpreter's time."""
        if not self.syncthreads_blocked:
            self.join(_POLLING_SECONDS)
        return super().is_alive()

    def syncthreads(self) -> None:
        self._manager.warps.enter_barrier(self.thread_id)
        super().syncthreads()

    def give_way(self) -> None:
        if self.abort:
            raise RuntimeError("another thread has failed.")
        time.sleep(_WARP_POLLING_SECONDS)


class OrderedThread(kernel.BlockThread):
    #: The kernel's own, which still says where the thread ended after it has.
    frame: FrameType

    def _keep_frame(self, frame: FrameType, event: str, argument: object) -> None:
        if event == "call":
            self.frame = frame
            sys.setprofile(None)

    def call(self, function: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        sys.setprofile(self._keep_frame)
        function(*arguments)
        self._manager.warps.end(self.thread_id)

    def syncthreads(self) -> None:
        self._manager.warps.enter_barrier(self.thread_id)
        self.site = barriers.current_site(self.frame)
        self._manager.turns.pause("barrier")

    def give_way(self) -> None:
        self._manager.turns.pause("ready")

    def has_read(self, place: Hashable, value: Any) -> Any:
        """Returns the value, perhaps after the other threads have had a turn."""
        self._manager.turns.note_read((place, value == value and value))  # NaN equals nothing.
        if not current_atomic():  # Within one, the simulator's lock is held.
            self._manager.turns.give_way_if_due()
        return value


class BlockManager(kernel.BlockManager):
    order: Order | None = None

    def run(self, grid_point: tuple[int, ...], *arguments: Any) -> None:
        sizes = CurrentLaunch.dynamic_bytes, CurrentLaunch.allowed_bytes
        self.warps = Warps(math.prod(self._block_dim))
        if CurrentLaunch.coherence is None:
            self.shared_memory = SharedMemory(*sizes)
            super().run(grid_point, *arguments)
            return
        accesses = SharedAccesses()
        self.shared_memory, self.order = SharedMemory(*sizes, accesses), accesses.order
        self.turns = Turns(accesses.barrier)
        body = partial(self.turns.body, lambda: current().call(self._f, arguments))
        points = (point[::-1] for point in np.ndindex(*self._block_dim[::-1]))
        self.turns.run([OrderedThread(body, self, grid_point, p, self._debug) for p in points])
