"""`grid_sample` against PyTorch's on the CPU, over calls that are drawn at random."""

from collections.abc import Iterator
from functools import partial

import numba

from benchmarks import grid_cases, sweeps
from benchmarks.harness import Row


def run() -> Iterator[Row]:
    cases = sweeps.drawn(partial(grid_cases.draw, "cpu"))
    sweeps.compile_all(grid_cases.run_once, cases)
    grid_cases.torch.set_num_threads(numba.config.NUMBA_NUM_THREADS)
    scores = sweeps.Scores("`grid_sample` on the CPU", "PyTorch")
    for case in cases:
        scores.add(case, *sweeps.quick_times(lambda: None, *grid_cases.both_sides(case)))
    yield from scores.summary()
