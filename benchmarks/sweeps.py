"""What the sweeps share. Each draws its calls from a seed, so that nobody has tuned for them."""

import math
import multiprocessing
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import numba

from benchmarks.harness import Row

CALLS = 64
#: The manual reports this one. Tune on any other.
SEED = int(os.environ.get("NUMBATEX_SWEEP_SEED", "0"))
_Case = TypeVar("_Case")


def drawn(draw: Callable[[random.Random], _Case]) -> list[_Case]:
    rng = random.Random(SEED)
    return [draw(rng) for _ in range(CALLS)]


def between(rng: random.Random, low: float, high: float) -> int:
    """Each factor of two is as likely as any other."""
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def extents(rng: random.Random, count: int, rank: int) -> tuple[int, ...]:
    """Of about that many elements. A third of the shapes have round sizes."""
    factors = [2 ** rng.uniform(-0.6, 0.6) for _ in range(rank)]
    side, unit = (count / math.prod(factors)) ** (1 / rank), rng.choice((1, 1, 16))
    return tuple(max(round(side * factor / unit), 1) * unit for factor in factors)


def compile_all(run: Callable[[_Case], None], cases: Sequence[_Case]) -> None:
    """Other processes make each call once, and so fill the disk's caches of compiled code."""
    count, context = min(numba.config.NUMBA_NUM_THREADS, 16), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(count, context) as pool:
        list(pool.map(run, cases))


def quick_times(wait: Callable[[], object], *calls: Callable[[], object]) -> list[float]:
    """The median milliseconds of a call, in loops of about 5 ms. The calls take turns."""

    def timed(call: Callable[[], object], count: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return 1e3 * (time.perf_counter() - start) / count

    # The first few calls make plans. They would shorten the loops, whose ends would then count.
    counts = [min(math.ceil(5 / min(timed(call, 1) for _ in range(5))), 100) for call in calls]
    rounds = [list(map(timed, calls, counts)) for _ in range(5)]
    return list(map(statistics.median, zip(*rounds)))


class Scores:
    """Each call's times are printed, and only a summary goes into the table."""

    def __init__(self, title: str, peer: str) -> None:
        self._title, self._peer = title, peer
        self._rows: list[Row] = []

    def add(self, case: Any, ours: float, theirs: float) -> None:
        print(f"    {theirs / ours:5.2f} {ours:8.3f} ms  {self._title}: {case}", flush=True)
        self._rows.append(Row(f"{self._title}, the worst: {case}", ours, self._peer, theirs))

    def summary(self) -> Iterator[Row]:
        rows = self._rows
        ours, theirs = map(statistics.geometric_mean, zip(*((r.ours, r.theirs) for r in rows)))
        losses = sum(row.theirs < 0.9 * row.ours for row in rows)
        work = f"{self._title}, the geometric mean of {len(rows)} calls ({losses} are below 0.9)"
        yield Row(work, ours, self._peer, theirs)
        yield min(rows, key=lambda row: row.theirs / row.ours)
