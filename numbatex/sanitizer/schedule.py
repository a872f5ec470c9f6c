"""Run a block's threads one at a time, in a fixed order, so that a verdict is reproducible."""

import dis
import sys
import threading
from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any

from numbatex.errors import SanitizerError
from numbatex.sanitizer import barriers
from numbatex.sanitizer.access import current_access, is_users

#: A thread lets the others run after this many reads, in case it is spinning on a flag.
_READS_PER_TURN = 256
#: A turn is idle if it reads no more than this many values, and the last one read the same.
_SPINNING_READS = 4
#: No thread is taken to be making progress after this many idle turns in a row.
_MOST_IDLE_TURNS = 1024


class Abandoned(BaseException):
    """Unwinds a thread after another has failed."""


def _is_in_while_loop(frame: FrameType | None) -> bool:
    """Whether the user's code is, at any depth. A ``for`` loop ends whatever it reads."""
    if frame is None or frame.f_globals.get("__name__") == "threading":
        return False
    if is_users(frame):
        steps = [s for s in dis.get_instructions(frame.f_code) if s.opname != "EXTENDED_ARG"]
        for jump in (s for s in steps if "JUMP_BACKWARD" in s.opname):
            head = next(s for s in steps if s.offset >= jump.argval)
            if head.opname != "FOR_ITER" and head.offset <= frame.f_lasti <= jump.offset:
                return True
    return _is_in_while_loop(frame.f_back)


class Turns:
    """Each thread runs until it ends, meets a barrier or gives way; then the next one does."""

    def __init__(self, on_barrier: Callable[[], None]) -> None:
        self._on_barrier = on_barrier
        self._handed_back = threading.Semaphore(0)
        self._go: dict[threading.Thread, threading.Semaphore] = {}
        self._state = ""
        self._error: BaseException | None = None
        self._reads = self._idle_turns = 0
        self._seen: set[Hashable] = set()
        self._seen_before: dict[threading.Thread, set[Hashable]] = {}

    def body(self, function: Callable[[], None]) -> None:
        """What each thread runs."""
        try:
            self._wait()
            function()
        except Abandoned:
            return
        except BaseException as error:
            self._error = error
        self._state = "ended"
        self._handed_back.release()

    def _wait(self) -> None:
        self._go[threading.current_thread()].acquire()
        if self._error is not None:
            raise Abandoned

    def pause(self, state: str) -> None:
        """``state`` is "barrier", or "ready" for a thread that only gives way."""
        self._state = state
        self._handed_back.release()
        self._wait()

    def note_read(self, what: Hashable) -> None:
        self._reads += 1
        self._seen.add(what)

    def note_progress(self) -> None:
        self._idle_turns = 0

    def give_way_if_due(self) -> None:
        if self._reads < _READS_PER_TURN:
            return
        thread, seen, self._seen, self._reads = threading.current_thread(), self._seen, set(), 0
        is_idle = len(seen) <= _SPINNING_READS and seen == self._seen_before.get(thread)
        self._seen_before[thread] = seen
        self._idle_turns = self._idle_turns + 1 if is_idle else 0
        if self._idle_turns > _MOST_IDLE_TURNS and _is_in_while_loop(sys._getframe()):
            raise SanitizerError(
                f"endless wait for a value that no thread of the block changes: "
                f"{current_access('reads')}. Blocks run in no set order, so one must not wait for "
                "another: use two launches."
            )
        self.pause("ready")

    def run(self, threads: list[Any]) -> None:
        self._go = {thread: threading.Semaphore(0) for thread in threads}
        ready, waiting = list(threads), list[Any]()
        ended: list[Any] = []
        try:
            while ready:
                thread = ready.pop(0)
                if thread.ident is None:
                    thread.start()
                self._go[thread].release()
                self._handed_back.acquire()
                if self._error is not None:
                    self._fail(self._error, thread)
                {"ready": ready, "barrier": waiting, "ended": ended}[self._state].append(thread)
                if self._state != "ready":
                    self._reads = self._idle_turns = 0
                    self._seen = set()
                if not ready:
                    if waiting:
                        barriers.require_agreement(waiting, ended)
                    self._on_barrier()
                    ready, waiting, ended = sorted(waiting, key=threads.index), [], []
        except BaseException as error:
            self._error = error
            for go in self._go.values():
                go.release()
            raise

    def _fail(self, error: BaseException, thread: Any) -> None:
        if not isinstance(error, SanitizerError):
            self._on_barrier()  # An uninitialised read is the likelier cause.
            error.add_note(f"In thread {thread.threadIdx} of block {thread.blockIdx}.")
        raise error
