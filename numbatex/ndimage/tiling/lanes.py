"""Running tiles on a few threads, so that one's reading and writing overlap another's kernel."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from traceback import clear_frames
from typing import Any, TypeVar

from numbatex.runtime import threads
from numbatex.workspaces.cpu import Workspace

#: The seconds that a call runs before it shows its progress.
_PATIENCE = 2.0
_Item = TypeVar("_Item")


@cache
def _bar_class() -> Any:
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # The monitor is a thread that would outlive the call.

    # Its own lock is one of multiprocessing's, and making that fixes the start method.
    Bar.set_lock(threading.RLock())
    return Bar


@contextmanager
def progress(total: int, is_wanted: bool) -> Iterator[Callable[[], object]]:
    """It gives a function to call after each tile."""
    if not (is_wanted and total > 1 and getattr(sys.stderr, "isatty", bool)()):
        yield lambda: None
        return
    options = {"unit": "tile", "delay": _PATIENCE, "leave": False, "miniters": 1}
    with _bar_class()(total=total, desc="nt.ndimage", **options) as bar:
        yield bar.update


class _Stopped(Exception):
    """Another lane has failed, or the call has been interrupted."""


class Lanes:
    """With a count of 1, everything runs on the caller's own thread and in its workspace."""

    def __init__(self, space: Workspace, count: int) -> None:
        self._space, self._count = space, count
        self._errors: list[BaseException] = []
        #: It stays set, as a second interrupt may end the wait for the threads.
        self._has_failed = False
        self._taking, self._computing = threading.Lock(), threading.Lock()

    def stop_if_failed(self) -> None:
        if self._has_failed:
            raise _Stopped

    def _fail(self, error: BaseException) -> None:
        self._errors.append(error)
        self._has_failed = True

    @contextmanager
    def turn(self) -> Iterator[None]:
        """On the CPU one kernel has every core already. On a GPU this covers only its launch."""
        with self._computing:
            self.stop_if_failed()
            yield

    def run(
        self,
        work: Callable[[Workspace, _Item], None],
        items: Iterable[_Item],
        advance: Callable[[], object],
    ) -> None:
        """The first error is raised once every thread has ended."""
        remaining, cores = iter(items), threads.thread_count()

        def take_items(space: Workspace) -> None:
            while not self._has_failed:
                with self._taking:
                    item = next(remaining, None)
                if item is None:
                    return
                work(space, item)
                with self._taking:
                    advance()

        def lane(index: int) -> None:
            try:
                threads.limit_this_thread(cores)
                with self._space.lane(index) as space:
                    take_items(space)
            except BaseException as error:
                self._fail(error)

        try:
            if self._count == 1:
                take_items(self._space)
            else:
                self._space.wait()  # The stream may still be filling pinned memory.
                self._run_threads(lane)
        except BaseException as error:
            self._fail(error)
        if self._errors:
            for failure in self._errors:
                clear_frames(failure.__traceback__)  # They hold the tiles.
            del self._errors[1:]
            raise self._errors.pop()

    def _run_threads(self, lane: Callable[[int], None]) -> None:
        # An interrupt within Thread.join makes Python take a live thread for ended, hence these.
        started: list[tuple[threading.Thread, threading.Event]] = []

        def run(index: int, ended: threading.Event) -> None:
            lane(index)
            ended.set()

        try:
            for index in range(self._count):
                arguments = index, (ended := threading.Event())
                thread = threading.Thread(target=run, args=arguments, name="numbatex tiles")
                started.append((thread, ended))
                thread.start()
            for _, ended in started:
                while not ended.wait(0.1):  # On Windows, a wait with no limit ignores Ctrl-C.
                    pass
        except BaseException as error:
            self._fail(error)
        for thread, _ in started:
            if thread.ident is not None:
                thread.join()
