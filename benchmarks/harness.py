"""What every benchmark shares: a row of the table, and the timing of GPU work."""

import math
import statistics
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

from numba import cuda

ROUNDS = 9
BATCH_MS = 5.0
#: For each call in a batch. It is more than Python needs to queue a copy and a launch.
HEAD_START_NS = 500_000


@dataclass
class Row:
    """One line of the table. `met` is None where there is no target."""

    work: str
    figure: str
    target: str = ""
    met: bool | None = None
    #: Milliseconds by contender. A row that has them is also drawn in the plot.
    bars: dict[str, float] = field(default_factory=dict)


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


def versus(
    work: str,
    alone: float,
    copied: float | None,
    peer: str,
    theirs: float,
    target: float | None = None,
) -> Row:
    """Our milliseconds, without and with any copy into a CUDA array, against a peer's."""
    figure = f"{alone:.3g} ms, **{theirs / alone:.2f} ×** {peer} ({theirs:.3g} ms)"
    bars = {"numbatex": alone}
    if copied is not None:
        figure += f"; with the copy {copied:.3g} ms, {theirs / copied:.2f} ×"
        bars["numbatex, with the copy"] = copied
    verdict = ("", None) if target is None else (f"≥ {target} ×", theirs / alone >= target)
    return Row(work, figure, *verdict, bars | {peer: theirs})


def ratio(work: str, ours: float, peer: str, theirs: float, most: float, unit: str = "ms") -> Row:
    """Our time as a multiple of one that we can at best approach."""
    times = [f"{time:.3g} {unit}" for time in (ours, theirs)]
    figure = f"{times[0]}, **{ours / theirs:.2f} ×** the time of {peer} ({times[1]})"
    return Row(work, figure, f"≤ {most} ×", ours / theirs <= most)
