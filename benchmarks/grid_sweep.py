"""`grid_sample` against PyTorch's on a GPU, over calls that are drawn at random."""

from collections.abc import Iterator
from functools import partial

from benchmarks import grid_cases, sweeps
from benchmarks.grid_cases import torch
from benchmarks.grid_sample import as_graph
from benchmarks.harness import Row


def run() -> Iterator[Row]:
    cases = sweeps.drawn(partial(grid_cases.draw, "cuda"))
    sweeps.compile_all(grid_cases.run_once, cases)
    eager, graphed = (
        sweeps.Scores(f"`grid_sample` in {how}", "PyTorch") for how in ("eager mode", "CUDA graphs")
    )
    for case in cases:
        calls = grid_cases.both_sides(case)
        eager.add(case, *sweeps.quick_times(torch.cuda.synchronize, *calls))
        graphed.add(case, *sweeps.quick_times(torch.cuda.synchronize, *map(as_graph, calls)))
    yield from eager.summary()
    yield from graphed.summary()
