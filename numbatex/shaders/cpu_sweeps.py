"""Running a sweep on the CPU: its temporaries, its workers and its last passes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from numbatex.runtime import threads
from numbatex.shaders import reductions, sums, sweeps
from numbatex.shaders.cpu_kernels import READS_PER_PIECE, CpuKernels
from numbatex.shaders.new_arrays import replaced
from numbatex.shaders.outlines import Outline
from numbatex.shaders.outputs import flattened
from numbatex.spec.formats import BFLOAT16

#: Clearing a worker's totals and adding them up is worth it for this many terms to each entry.
_TERMS_PER_ENTRY = 4
_MOST_ROWS, _MOST_ENTRIES = 64, 1 << 24
#: No two workers' totals share a line of the cache.
_PADDING = 16
#: It takes the work on a range of boxes, their count, and the most threads that may share them.
Sharer = Callable[[Callable[[int, int], object], int, int], None]


class CpuSweep:
    """What the calls of one form have in common. ``outs`` has the type of any ``out``."""

    def __init__(
        self, kernels: CpuKernels, call: Outline, outs: tuple[Any, ...], is_deterministic: bool
    ) -> None:
        self._call, self._is_deterministic, self._rows = call, is_deterministic, 0
        if not call.has_work:
            return
        element, count = call.element, math.prod(call.shape)
        boxes = count * max(element.reads, call.sums.terms if call.sums else 1) // READS_PER_PIECE
        if call.sums:
            entries = max(call.sums.entries, 1)
            worth = count * call.sums.terms // (_TERMS_PER_ENTRY * entries)
            self._rows = max(min(worth, boxes, _MOST_ROWS, _MOST_ENTRIES // entries), 1)
            boxes = self._rows if is_deterministic else boxes
        adding = call.sums.adding if call.sums else None
        sweep, self._sizes = sweeps.on_cpu(call.shape, element.reads, call.reduction, adding, boxes)
        array_type = partial(kernels.array_type, layout="C")
        if call.reduction:
            outs = (array_type(call.reduction.dtype, 1 + len(call.reduction.row)),)
        if call.sums:
            outs += (array_type(np.dtype(np.float64), 2),)
        if call.sums and call.sums.carried:
            twins = (array_type(array.dtype, len(array.shape)) for array in call.sums.carried)
            outs += (array_type(np.dtype(np.float64), 1), *twins)
        self._loop = kernels.sweep(element, call.verdicts, sweep, outs)

    def run(
        self,
        given: tuple[Any, ...],
        out: Any,
        share: Sharer,
        finish: Callable[[tuple[Any, ...], int], None],
    ) -> None:
        """``out`` has any channels last. ``finish`` runs a last pass over that many entries."""
        call = self._call
        outs: tuple[Any, ...] = () if out is None else (out,)
        if reduction := call.reduction:
            pieces = sweeps.pieces(self._sizes, reduction) if call.has_work else 0
            nothing = reductions.identity(reduction.operation, reduction.dtype)
            outs = (np.full((pieces, *reduction.row), nothing),)
        if call.sums:
            self._with_sums(call.sums, given, outs, share, finish)
        elif call.has_work:
            everything = *outs, *given

            def work(start: int, stop: int) -> None:
                self._loop((call.shape, self._sizes, (start, stop, 0), *everything))

            share(work, boxes := math.prod(self._sizes.counts), boxes)
        if reduction and 0 not in reduction.row:
            is_narrow = out.dtype == BFLOAT16
            target = np.empty(out.shape, np.float32) if is_narrow else out
            reductions.finish_on_host(reduction, outs[0], target)
            if is_narrow:  # NumPy cannot round to it, and the last pass of a sum can.
                out[...] = 0
                finish((out, target.reshape(1, -1).astype(np.float64)), out.size)

    def _with_sums(
        self,
        found: sums.Sums,
        given: tuple[Any, ...],
        outs: tuple[Any, ...],
        share: Sharer,
        finish: Callable[[tuple[Any, ...], int], None],
    ) -> None:
        shape, sizes, boxes = self._call.shape, self._sizes, math.prod(self._sizes.counts)
        rows = boxes if self._is_deterministic else min(self._rows, threads.thread_count())
        totals, free = np.zeros((rows, found.entries + _PADDING)), list(range(rows))
        phantoms = {array.place: sums.phantom(array, totals) for array in found.arrays}
        outs += (totals,)
        if found.carried:
            remainders = np.zeros(found.remainders)
            outs += (remainders, *sums.twins(found, remainders))
        everything = *outs, *replaced(given, phantoms)

        def in_any_row(start: int, stop: int) -> None:
            row = free.pop()
            try:
                self._loop((shape, sizes, (start, stop, row), *everything))
            finally:
                free.append(row)

        def each_in_its_own(start: int, stop: int) -> None:
            for box in range(start, stop):
                self._loop((shape, sizes, (box, box + 1, box), *everything))

        if self._is_deterministic:
            share(each_in_its_own, boxes, boxes)
        else:
            share(in_any_row, boxes, rows)
        leaves = tuple(flattened(given))
        for array in found.arrays:
            for arguments in sums.last_passes(array, leaves[array.place], totals):
                finish(arguments, math.prod(array.shape))
