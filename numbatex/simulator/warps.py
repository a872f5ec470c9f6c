"""The functions through which a warp's threads meet, which Numba's simulator lacks."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from numbatex.errors import SanitizerError
from numbatex.sanitizer.access import current_access

SIZE = 32
_EVERY_LANE = 2**SIZE - 1


def _lanes(mask: int) -> set[int]:
    return {lane for lane in range(SIZE) if mask >> lane & 1}


class Warps:
    """One block's. A meeting is complete when each thread in its mask has come or has ended."""

    def __init__(self, threads: int) -> None:
        self._threads, self._lock = threads, threading.Lock()
        self._ended: set[int] = set()
        self._barriers: Counter[int] = Counter()
        #: By function, warp and mask, the values of the lanes that have come so far.
        self._open: dict[tuple[str, int, int], dict[int, Any]] = {}

    def end(self, thread: int) -> None:
        with self._lock:
            self._ended.add(thread)

    def enter_barrier(self, thread: int) -> None:
        with self._lock:
            self._barriers[thread] += 1

    def _missing(self, key: tuple[str, int, int]) -> set[int]:
        _, first, mask = key
        named = {first + lane for lane in _lanes(mask) - self._open[key].keys()}
        return {thread for thread in named - self._ended if thread < self._threads}

    def _is_stuck(self, thread: int, first: int) -> bool:
        """Whether every live thread of the warp waits for another, here or at a later barrier."""
        keys = [key for key in self._open if key[1] == first]
        waiting = {first + lane for key in keys for lane in self._open[key]}
        others = set(range(first, min(first + SIZE, self._threads))) - waiting - self._ended
        is_held = all(self._barriers[other] > self._barriers[thread] for other in others)
        return is_held and all(map(self._missing, keys))

    def meet(self, name: str, mask: int, value: Any) -> dict[int, Any]:
        """Every lane's value, once all have come."""
        thread: Any = threading.current_thread()
        mask, lane = int(mask) & _EVERY_LANE, thread.thread_id % SIZE
        key = name, thread.thread_id - lane, mask
        if not mask >> lane & 1:
            raise SanitizerError(
                f"{name} has the mask {mask:#010x}, without its own lane {lane}: "
                f"{current_access('calls')}. Name every lane that makes the call."
            )
        with self._lock:
            (values := self._open.setdefault(key, {}))[lane] = value
        while True:
            with self._lock:
                if self._open.get(key) is not values:
                    return values
                if not (missing := self._missing(key)):
                    return self._open.pop(key)
                if self._is_stuck(thread.thread_id, key[1]):
                    raise SanitizerError(
                        f"{name} waits for ever for lanes {sorted(t % SIZE for t in missing)} of "
                        f"the mask {mask:#010x}: {current_access('calls')}. Each lane in the mask "
                        "must make the same call with the same mask."
                    )
            thread.give_way()


def _meet(name: str, mask: int, value: Any) -> tuple[dict[int, Any], int]:
    thread: Any = threading.current_thread()
    return thread._manager.warps.meet(name, mask, value), thread.thread_id % SIZE


def syncwarp(module: object, mask: int = _EVERY_LANE) -> None:
    thread: Any = threading.current_thread()
    if (order := thread._manager.order) is None:
        _meet("syncwarp", mask, None)
        return
    for clock in _meet("syncwarp", mask, order.release(thread.thread_id))[0].values():
        order.acquire(thread.thread_id, clock)


def _shuffle(name: str, source: Callable[[int, int], int]) -> Callable[..., Any]:
    def shuffle(module: object, mask: int, value: Any, operand: int) -> Any:
        values, lane = _meet(name, mask, value)
        wanted = source(lane, int(operand) % SIZE)
        if wanted in values or not 0 <= wanted < SIZE:
            return values.get(wanted, value)
        # A GPU gives an undefined value, which a correct program does not use.
        return type(value)("nan") if isinstance(value, float | np.floating) else ~(value * 0)

    return shuffle


def _vote(name: str, count: Callable[[dict[int, Any], int], Any]) -> Callable[..., Any]:
    return lambda module, mask, value: count(*_meet(name, mask, value))


class Mask(np.int64):
    """An int32 that widens in arithmetic, as a compiled one does. NumPy's would overflow."""


def _bits(values: dict[int, Any], test: Callable[[Any], object]) -> Mask:
    return Mask(np.uint32(sum(1 << lane for lane in values if test(values[lane]))).view(np.int32))


def on_bits(original: Callable[..., int], module: object, value: Any) -> int:
    """Numba's simulator counts the digits of a negative number's magnitude, and not its bits."""
    width = 32 if isinstance(value, Mask) else 8 * getattr(value, "itemsize", 8)
    return original(module, int(value) % 2**width)


_SHUFFLES = {
    "shfl_sync": lambda lane, source: source,
    "shfl_up_sync": lambda lane, delta: lane - delta,
    "shfl_down_sync": lambda lane, delta: lane + delta,
    "shfl_xor_sync": lambda lane, bits: lane ^ bits,
}
_VOTES: dict[str, Callable[[dict[int, Any], int], Any]] = {
    "ballot_sync": lambda values, lane: _bits(values, bool),
    "all_sync": lambda values, lane: all(values.values()),
    "any_sync": lambda values, lane: any(values.values()),
    "eq_sync": lambda values, lane: len(set(map(bool, values.values()))) == 1,
    "match_any_sync": lambda values, lane: _bits(values, lambda other: other == values[lane]),
}
#: The methods to give to the simulator's ``cuda`` module.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "syncwarp": syncwarp,
    **{name: _shuffle(name, source) for name, source in _SHUFFLES.items()},
    **{name: _vote(name, count) for name, count in _VOTES.items()},
}
