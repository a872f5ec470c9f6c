"""Deferred freeing, within a bound on the memory that is held back.

Two kinds of memory wait here. A *retired* handle never learns on which streams it was used, so it
can be destroyed only after the whole device has caught up. The source or the target of a queued
copy is *in flight* until an event on the copy's stream has happened.

There is no way to ask whether the device is idle that spares a graph which another thread may be
capturing. So retired handles pile up until they hold too much, and then the host waits.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from cuda.bindings import driver as cu

from numbatex.errors import DriverError
from numbatex.host.gpu.waiting import DeviceWait
from numbatex.runtime import driver
from numbatex.runtime.driver import RelaxedCapture, call
from numbatex.runtime.views import Allocation

#: Beyond the newest allocations, which a loop needs to keep the device busy, what is held back may
#: be this share of the free memory.
_NEWEST, _SHARE_OF_FREE_MEMORY = 2, 1 / 8
#: Less than this is not worth the microseconds that it takes to ask how much memory is free.
_NEGLIGIBLE_BYTES = 1 << 20
#: The driver's descriptors take memory too, which no allocation shows.
_MOST_RETIRED = 2048
_FEW = 64
#: A shader's code holds some 100 KiB of the host's memory, and so counts as this many.
_MODULE_WEIGHT = 32
#: The function that destroys a handle, the handle, the memory that it keeps, and any array of
#: another library that it reads. It is a plain tuple because each new texture makes two.
_Retired = tuple[Callable[[Any], object], Any, Allocation | None, object]


class _InFlight(NamedTuple):
    event: Any
    owner: object
    allocation: Allocation
    stream: int


class _Ledger:
    """The bytes that are held back. An allocation counts once, however many views of it wait."""

    def __init__(self) -> None:
        #: How often each allocation is held, with the newest last.
        self._holds: dict[Allocation, int] = {}
        self.nbytes = 0

    def add(self, allocation: Allocation) -> None:
        count = self._holds.pop(allocation, 0)
        self._holds[allocation] = count + 1
        self.nbytes += 0 if count else allocation[1]

    def remove(self, allocation: Allocation) -> None:
        self._holds[allocation] -= 1
        if not self._holds[allocation]:
            del self._holds[allocation]
            self.nbytes -= allocation[1]

    def beyond_newest(self) -> int:
        newest = zip(reversed(self._holds), range(_NEWEST))
        return self.nbytes - sum(nbytes for (_, nbytes), _ in newest)


class Reaper:
    #: At exit, a finalizer may find this module's own names gone.
    _is_finalizing = staticmethod(sys.is_finalizing)

    def __init__(self, is_current: Callable[[], bool]) -> None:
        self._is_current = is_current
        #: Finalizers append here, as they can run on any thread and at any time.
        self.retired: deque[_Retired] = deque()
        self._unseen_bytes = 0
        #: Memory that is kept only because a later call may use it again.
        self._spare: deque[object] = deque(maxlen=1)
        self._waiting: list[_Retired] = []
        self._weight = 0
        self._in_flight: deque[_InFlight] = deque()
        self._spare_events: list[Any] = []
        self._ledger = _Ledger()
        self._bytes_at_last_check, self._next_sweep = 0, _FEW
        self._wait = DeviceWait()
        # Dropping an array below can run a finalizer or make Numba flush, and both call back here.
        self._lock, self._busy = threading.RLock(), False

    def retire(self, entry: _Retired) -> None:
        """Called by finalizers, so it raises nothing and never waits for another thread."""
        self.retired.append(entry)
        if not (allocation := entry[2]) or self._is_finalizing():
            return
        self._unseen_bytes += allocation[1]
        if (
            allocation[1] >= _NEGLIGIBLE_BYTES
            and self._is_current()
            and self._lock.acquire(blocking=False)
        ):
            try:
                # A kernel's fault lasts, so the next call that can raise will report it.
                with suppress(DriverError), RelaxedCapture():
                    self.keep_within_bound()
            finally:
                self._lock.release()

    def keep_until_done(self, owner: object, allocation: Allocation, stream: int) -> None:
        """Keep ``owner`` alive until the work now queued on ``stream`` has run."""
        with self._lock:
            last = self._in_flight[-1] if self._in_flight else None
            if last and last.owner is owner and last[2:] == (allocation, stream):
                call(cu.cuEventRecord, last.event, stream)  # A loop copies the same array again.
                return
            busy, self._busy = self._busy, True
            try:
                self._release_oldest_finished()
                event = self._spare_events.pop() if self._spare_events else driver.new_event()
                call(cu.cuEventRecord, event, stream)
                self._in_flight.append(_InFlight(event, owner, allocation, stream))
                self._ledger.add(allocation)
                # One slow stream can hide finished copies. Doubling keeps the search's cost flat.
                if len(self._in_flight) > self._next_sweep:
                    self._release_all_finished()
            finally:
                self._busy = busy
            if self._ledger.nbytes > self._bytes_at_last_check + _NEGLIGIBLE_BYTES:
                self.keep_within_bound()

    def keep_spare(self, spare: object, nbytes: int) -> None:
        """It replaces any other, and goes when memory is next freed."""
        with RelaxedCapture():
            if nbytes <= call(cu.cuMemGetInfo)[0] * _SHARE_OF_FREE_MEMORY:
                self._spare.append(spare)

    def take_spare(self) -> object:
        with suppress(IndexError):
            return self._spare.pop()
        return None

    def keep_within_bound(self) -> None:
        """Free what is held back if that is too much, and wait for the device if need be."""
        if self._in_flight or self._unseen_bytes >= _NEGLIGIBLE_BYTES or len(self.retired) > _FEW:
            self._unless_busy(self._trim)

    def free_all(self) -> None:
        self._unless_busy(self._free_all)

    def wait_for_device(self) -> None:
        with self._lock:
            self._wait()

    def _unless_busy(self, work: Callable[[], None]) -> None:
        with self._lock:
            if not self._busy:
                self._busy = True
                try:
                    work()
                finally:
                    self._busy = False
                    self._bytes_at_last_check = self._ledger.nbytes

    def _release(self, copy: _InFlight) -> None:
        self._spare_events.append(copy.event)
        self._ledger.remove(copy.allocation)
        self._bytes_at_last_check = min(self._bytes_at_last_check, self._ledger.nbytes)

    def _release_oldest_finished(self) -> None:
        while self._in_flight and driver.has_happened(self._in_flight[0].event):
            self._release(self._in_flight.popleft())

    def _release_all_finished(self) -> None:
        for _ in range(len(self._in_flight)):
            if driver.has_happened(self._in_flight[0].event):
                self._release(self._in_flight.popleft())
            else:
                self._in_flight.rotate(-1)
        self._next_sweep = 2 * len(self._in_flight) + _FEW

    def _take_retired(self) -> None:
        self._unseen_bytes = 0
        while self.retired:
            self._waiting.append(entry := self.retired.popleft())
            self._weight += _MODULE_WEIGHT if entry[0] is cu.cuModuleUnload else 1
            if allocation := entry[2]:
                self._ledger.add(allocation)

    def _holds_too_much(self) -> bool:
        held = self._ledger.beyond_newest() if self._ledger.nbytes > _NEGLIGIBLE_BYTES else 0
        return held > _NEGLIGIBLE_BYTES and held > call(cu.cuMemGetInfo)[0] * _SHARE_OF_FREE_MEMORY

    def _trim(self) -> None:
        self._release_oldest_finished()
        self._take_retired()
        while self._in_flight and self._holds_too_much():
            call(cu.cuEventSynchronize, self._in_flight[0].event)
            self._release_oldest_finished()
        if self._weight > _MOST_RETIRED or (self._waiting and self._holds_too_much()):
            self._free_all()

    def _free_all(self) -> None:
        self._spare.clear()
        # Letting go of a temporary retires it, so that takes a second round.
        for _ in range(2):
            self._take_retired()
            if not self._waiting and not self._in_flight:
                return
            self.wait_for_device()
            while self._in_flight:
                self._release(self._in_flight.popleft())
            while self._waiting:
                self._destroy(self._waiting.pop())
            self._weight = 0

    def _destroy(self, entry: _Retired) -> None:
        destroy, handle, allocation, _ = entry
        destroy(handle)
        if allocation:
            self._ledger.remove(allocation)


class Owned:
    """Retires a driver handle once nothing refers to its holder."""

    __slots__ = ("_entry", "_reaper", "handle")

    def __init__(
        self,
        reaper: Reaper,
        destroy: Callable[[Any], object],
        handle: Any,
        allocation: Allocation | None = None,
        borrowed: object = None,
    ) -> None:
        self.handle, self._reaper = handle, reaper
        self._entry = destroy, handle, allocation, borrowed

    def __del__(self) -> None:
        self._reaper.retire(self._entry)
