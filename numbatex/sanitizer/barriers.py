"""The check that a block's live threads all wait at the same barrier."""

import dis
import sys
from types import FrameType
from typing import Any

from numbatex.errors import SanitizerError
from numbatex.sanitizer.access import is_users

#: The file and the line of each of the user's calls, from the kernel's own inwards.
Site = tuple[tuple[str, int], ...]
_ONLY_RETURNING = {"LOAD_CONST", "RETURN_CONST", "RETURN_VALUE", "NOP", "POP_TOP"}
_FIX = "Every thread that has not returned must reach the same barrier: move it out of the branch."


def current_site(kernel: FrameType) -> Site:
    frame, site = sys._getframe(1), list[tuple[str, int]]()
    while frame is not kernel and frame.f_back:
        if is_users(frame):
            site.insert(0, (frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno), *site


def _worked_past(frame: FrameType, line: int) -> bool:
    """Whether a kernel's last statement lay beyond that line, and was more than a ``return``."""
    last = frame.f_lineno
    steps = (
        s for s in dis.get_instructions(frame.f_code) if s.positions and s.positions.lineno == last
    )
    return last > line and not {step.opname for step in steps} <= _ONLY_RETURNING


def require_agreement(waiting: list[Any], ended: list[Any]) -> None:
    """``ended`` are the threads that have ended since the last barrier."""
    first = waiting[0]
    file, line = first.site[-1]
    who = f"thread {first.threadIdx} of block {first.blockIdx}"
    start = f"divergent barrier: {who} waits at {file}:{line}"
    for other in waiting:
        if other.site != first.site:
            file, line = next((b for a, b in zip(first.site, other.site) if a != b), other.site[-1])
            raise SanitizerError(f"{start}, and thread {other.threadIdx} at {file}:{line}. {_FIX}")
    for other in ended:
        if _worked_past(other.frame, first.site[0][1]):
            raise SanitizerError(
                f"{start}, and thread {other.threadIdx} went past it to line "
                f"{other.frame.f_lineno}. {_FIX}"
            )
