"""What every benchmark shares: a row of the table, and the timing of GPU work."""

import math
import statistics
import warnings
from collections.abc import Callable
from dataclasses import dataclass

from numba import cuda

ROUNDS = 9
BATCH_MS = 5.0
#: For each call in a batch. It is more than Python needs to queue a copy and a launch.
HEAD_START_NS = 500_000


@dataclass
class Row:
    """One line of a table: our figure, and a peer's if there is one."""

    work: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    #: Both figures are costs in this unit, so the smaller one is the better.
    unit: str = "ms"


class Skipped(Exception):
    """A group cannot run here; the message says what it lacks."""


def gpu_times(*functions: Callable[[], object]) -> list[float]:
    """The median milliseconds of each function, by CUDA events on the default stream.

    The functions take turns, so that a drifting clock treats them alike. Short ones are
    timed in batches. The GPU waits while the calls are queued, so their host time is left out.
    """
    for function in functions:
        function()
    cuda.synchronize()
    batches = [min(20, math.ceil(BATCH_MS / max(_elapsed(f, 1), 1e-3))) for f in functions]
    samples: list[list[float]] = [[] for _ in functions]
    for _ in range(ROUNDS):
        for function, batch, times in zip(functions, batches, samples):
            times.append(_elapsed(function, batch))
    return [statistics.median(times) for times in samples]


@cuda.jit
def _wait(calls):
    for _ in range(calls):
        cuda.nanosleep(HEAD_START_NS)


def _elapsed(function: Callable[[], object], calls: int) -> float:
    start, end = cuda.event(), cuda.event()
    with warnings.catch_warnings(action="ignore"):  # That one thread leaves the GPU idle.
        _wait[1, 1](calls)
    start.record()
    for _ in range(calls):
        function()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / calls


def with_and_without_copy(
    work: str, alone: float, copied: float, peer: str, theirs: float
) -> list[Row]:
    """The copy is that of a device array into the CUDA array under the texture."""
    return [Row(work, alone, peer, theirs), Row(f"{work}, with the copy", copied, peer, theirs)]
