"""Timing of work that involves the host, and of programs in a fresh interpreter."""

import os
import statistics
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable
from pathlib import Path

from numba import cuda


def wall_times(*functions: Callable[[], object], rounds: int = 9) -> list[float]:
    """The median milliseconds until the device is idle again. The functions take turns."""
    samples: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds + 1):
        for function, times in zip(functions, samples):
            cuda.synchronize()
            start = time.perf_counter()
            function()
            cuda.synchronize()
            times.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(times[1:]) for times in samples]


def loop_times(*calls: Callable[[], object], count: int = 10) -> list[float]:
    """The milliseconds per call in a loop, where the host queues one while the GPU runs another."""

    def loop(call: Callable[[], object]) -> Callable[[], None]:
        def repeat() -> None:
            for _ in range(count):
                call()

        return repeat

    return [total / count for total in wall_times(*map(loop, calls), rounds=5)]


def printed_numbers(source: str, **environment: str) -> list[float]:
    """Run a program in a fresh interpreter, and read what it prints."""
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", textwrap.dedent(source)],
        cwd=Path(__file__).parent.parent,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        check=True,
    )
    return [float(word) for word in done.stdout.split()]
