"""Sharing work among the CPU's threads.

Numba's own pool may abort the process when two threads use it at once, and it loses exceptions.
Merely starting it fixes the start method of ``multiprocessing``, and kills a forked worker that
uses it later. Python's ``ThreadPoolExecutor`` takes no work once the main thread has ended.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

import numba

#: With several pieces per thread, a part that is quick leaves no thread idle.
_PIECES_PER_THREAD = 8


def _run(future: Future[object], work: Callable[[], object]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


class _Pool:
    """Its threads are daemons, so they serve for as long as any other thread lives."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[object], Callable[[], object]]] = SimpleQueue()
        self._idle, self._count = threading.Semaphore(0), 0
        #: The work of each call of ``in_pieces`` that is under way.
        self.under_way: set[object] = set()

    def _serve(self) -> None:
        while True:
            _run(*self._jobs.get())
            self._idle.release()

    def submit(self, work: Callable[[], object]) -> Future[object]:
        if not self._idle.acquire(blocking=False) and self._count < numba.config.NUMBA_NUM_THREADS:
            with suppress(RuntimeError):  # The system has no more threads, or Python is exiting.
                threading.Thread(target=self._serve, name="numbatex", daemon=True).start()
                self._count += 1
        future: Future[object] = Future()
        if self._count:
            self._jobs.put((future, work))
        else:
            _run(future, work)
        return future


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=partial(_Pool.__init__, _pool))


def submit(work: Callable[..., object], *arguments: object) -> Future[object]:
    """Start ``work(*arguments)`` on another thread. It must not wait for other such work."""
    return _pool.submit(partial(work, *arguments))


def thread_count() -> int:
    """What ``numba.get_num_threads()`` gives, without starting Numba's pool as that does."""
    try:
        numba.threading_layer()
    except ValueError:
        return int(numba.config.NUMBA_NUM_THREADS)
    return int(numba.get_num_threads())


def limit_this_thread(count: int) -> None:
    """Numba's count of threads is each thread's own, so a new one would not heed the user's."""
    if count != thread_count():
        numba.set_num_threads(count)


def in_pieces(
    work: Callable[[int, int], object], count: int, least: int = 1, most_threads: int | None = None
) -> None:
    """Call ``work(start, stop)`` over ``range(count)``, in pieces of ``least`` or more."""
    if count < 2 * least:
        work(0, count)
        return
    available, under_way, each = thread_count(), _pool.under_way, _PIECES_PER_THREAD
    if least > 1 and count <= least * available * each:
        # Each piece takes Python's lock, so short work has few. Dask makes many such calls at once.
        available, each = available // (len(under_way) + 1), 1
    threads = min(available, count // least, most_threads or count)
    try:
        under_way.add(work)
        if threads < 2:
            work(0, count)
        else:
            _share(work, count, max(-(-count // (threads * each)), least), threads)
    finally:
        under_way.discard(work)


def _share(work: Callable[[int, int], object], count: int, size: int, threads: int) -> None:
    starts, held = iter(range(0, count, size)), [work]

    def take_pieces() -> None:
        try:
            for start in starts:
                held[0](start, min(start + size, count))
        finally:  # After an error or an interrupt, no thread begins another piece.
            for _ in starts:
                pass

    helpers = [submit(take_pieces) for _ in range(threads - 1)]
    try:
        take_pieces()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
        held.clear()  # A cancelled helper stays in the queue, where it must keep no arrays alive.
    for helper in started:
        helper.result()
