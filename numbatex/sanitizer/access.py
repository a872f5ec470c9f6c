"""Who touched memory, and from which line of the user's code."""

import sys
import threading
from types import FrameType
from typing import Any, NamedTuple

#: On a simulated thread, the name of the function of ``cuda.atomic`` that it is inside.
ATOMIC_FLAG = "numbatex_in_atomic"
LIBRARIES = ("numbatex", "numba", "numpy")


class Access(NamedTuple):
    block: tuple[int, ...]
    thread: tuple[int, ...]
    file: str
    line: int
    #: "reads", "writes" or "atomically updates".
    verb: str

    def __str__(self) -> str:
        return (
            f"thread {self.thread} of block {self.block} {self.verb} it at {self.file}:{self.line}"
        )


ATOMIC = "atomically updates"


def is_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in LIBRARIES


def current_atomic() -> str:
    return getattr(threading.current_thread(), ATOMIC_FLAG, "")


def current_access(verb: str) -> Access:
    thread: Any = threading.current_thread()
    frame: FrameType = sys._getframe(1)
    while frame.f_back and not is_users(frame):
        frame = frame.f_back
    if current_atomic():
        verb = ATOMIC
    place = frame.f_code.co_filename, frame.f_lineno
    return Access(tuple(thread.blockIdx), tuple(thread.threadIdx), *place, verb)
