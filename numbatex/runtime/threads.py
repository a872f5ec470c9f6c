"""Sharing work among the CPU's threads.

Numba's own pool may be one that aborts the process when two threads use it at once, and it loses
exceptions. So only the count of threads is taken from Numba.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numba

#: With several pieces per thread, a part that is quick leaves no thread idle.
_PIECES_PER_THREAD = 8


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, "numbatex")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_pieces(work: Callable[[int, int], object], count: int, least: int = 1) -> None:
    """Call ``work(start, stop)`` over ``range(count)``, in pieces of ``least`` or more."""
    threads = min(numba.get_num_threads(), count // least)
    if threads < 2:
        work(0, count)
        return
    size = max(-(-count // (threads * _PIECES_PER_THREAD)), least)
    starts = iter(range(0, count, size))

    def take_pieces() -> None:
        try:
            for start in starts:
                work(start, min(start + size, count))
        finally:  # After an error or an interrupt, no thread begins another piece.
            for _ in starts:
                pass

    helpers = [_pool().submit(take_pieces) for _ in range(threads - 1)]
    try:
        take_pieces()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
