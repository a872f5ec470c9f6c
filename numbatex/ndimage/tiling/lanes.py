"""Running tiles on a few threads, so that one's reading and writing overlap another's kernel."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from queue import Empty, SimpleQueue
from traceback import clear_frames
from typing import Any, TypeVar

from numbatex.runtime import threads
from numbatex.workspaces.cpu import Workspace

#: The seconds that a call runs before it shows its progress.
_PATIENCE = 2.0
#: The seconds between looks at whether to stop. On Windows, a wait with no limit ignores Ctrl-C.
_POLL = 0.05
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
#: On a lane's thread, its attribute ``lanes`` is the call's.
_this_thread = threading.local()


def on_callers_thread(errand: Callable[[], _Result]) -> _Result:
    """A store may be tied to the thread that made the call, or need a lock which that one holds."""
    lanes: Lanes | None = getattr(_this_thread, "lanes", None)
    return errand() if lanes is None else lanes.ask_caller(errand)


def may_use_threads() -> bool:
    """h5py calls back with its lock held, and a thread that merely frees its objects needs that."""
    lock = getattr(sys.modules.get("h5py._objects"), "phil", None)
    return not getattr(lock, "_is_owned", bool)()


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
        self._space, self._count = space, count if may_use_threads() else 1
        self._errors: list[BaseException] = []
        #: It stays set, as a second interrupt may end the wait for the threads.
        self._has_failed = False
        self._taking, self._computing = threading.Lock(), threading.Lock()
        #: Each comes with the queue for its result. None says that a lane has ended.
        self._errands: SimpleQueue[tuple[Callable[[], Any], SimpleQueue] | None] = SimpleQueue()

    def stop_if_failed(self) -> None:
        if self._has_failed:
            raise _Stopped

    def _fail(self, error: BaseException) -> None:
        self._errors.append(error)
        self._has_failed = True

    def ask_caller(self, errand: Callable[[], _Result]) -> _Result:
        reply: SimpleQueue[_Result] = SimpleQueue()
        self._errands.put((errand, reply))
        while True:
            self.stop_if_failed()
            with suppress(Empty):
                return reply.get(timeout=_POLL)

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
                _this_thread.lanes = self
                threads.limit_this_thread(cores)
                with self._space.lane(index) as space:
                    take_items(space)
            except BaseException as error:
                self._fail(error)
            self._errands.put(None)

        try:
            if self._count == 1:
                take_items(self._space)
            else:
                self._space.wait()  # The lanes' streams are in no order with this one.
                self._run_threads(lane)
        except BaseException as error:
            self._fail(error)
        if self._errors:
            for failure in self._errors:
                clear_frames(failure.__traceback__)  # They hold the tiles.
            del self._errors[1:]
            raise self._errors.pop()

    def _serve(self) -> bool:
        """It runs the next errand, if one comes soon, and says whether a lane has ended."""
        try:
            request = self._errands.get(timeout=_POLL)
        except Empty:
            return False
        if request is not None and not self._has_failed:
            errand, reply = request
            reply.put(errand())
        return request is None

    def _run_threads(self, lane: Callable[[int], None]) -> None:
        started: list[threading.Thread] = []
        try:
            for index in range(self._count):
                started.append(threading.Thread(target=lane, args=(index,), name="numbatex tiles"))
                started[-1].start()
            # An interrupt within Thread.join makes Python take a live thread for ended.
            running = self._count
            while running:
                running -= self._serve()
        except BaseException as error:
            self._fail(error)
        for thread in started:
            if thread.ident is not None:
                thread.join()
        self._errands = SimpleQueue()  # Those that were never run hold tiles.
