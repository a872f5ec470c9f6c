"""The CPU's passes of ``grid_sample``, run on PyTorch's own threads.

Those spin for a while after each operator, so any others would have to fight them for the cores.
"""

import ctypes
import math
import mmap
import multiprocessing
import os
from array import array
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from numbatex.runtime import threads
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.scatter import run_passes
from numbatex.scatter.grid_passes import Options
from numbatex.scatter.run_passes import Job, Jobs
from numbatex.spec.geometry import Shape
from numbatex.torch.spaces import OnCpu, torch_dtype

_JOBS = {
    "sample": Jobs.samples,
    "for_grid": Jobs.slopes,
    "for_image": Jobs.sums,
    "for_image_repeatably": Jobs.sums,
}
_Loop = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
#: Fresh memory of this size costs as much in page faults as the sampling does.
_HUGE_BYTES = 4 << 20
_address_of = Tensor.data_ptr


class _Threads:
    """GNU's OpenMP hangs in a child if its parent has used it, so a child has our own threads."""

    def __init__(self) -> None:
        # It is part of PyTorch's stable C interface. A module's handle reaches its libraries too.
        library = ctypes.CDLL("torch_cpu.dll" if os.name == "nt" else torch._C.__file__)
        self._parallel_for: Any = getattr(library, "torch_parallel_for", None)
        if self._parallel_for:
            self._parallel_for.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 2
        if multiprocessing.parent_process():
            self.avoid_openmp()

    def avoid_openmp(self) -> None:
        self._parallel_for = None

    def run(self, workers: int, loop: int, words: int) -> None:
        """``loop`` and ``words`` are addresses; see ``Kernel``."""
        if not self._parallel_for:
            threads.in_pieces(lambda first, end: _Loop(loop)(first, end, words), workers)
        elif self._parallel_for(0, workers, 1, loop, words):
            raise RuntimeError("grid_sample(): PyTorch could not start its threads.")


_threads = _Threads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.avoid_openmp)


@cache
def _madvise() -> Any:
    function = ctypes.CDLL(None).madvise
    function.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
    return function


def _empty_in_huge_pages(shape: Shape, strides: Shape, dtype: torch.dtype) -> Tensor:
    """NumPy asks the same for its large arrays. The system is free to refuse."""
    tensor: Tensor = internals.empty_on_cpu(shape, strides, dtype)
    skipped = -tensor.data_ptr() % mmap.PAGESIZE
    _madvise()(tensor.data_ptr() + skipped, tensor.nbytes - skipped, mmap.MADV_HUGEPAGE)
    return tensor


def _allocator(nbytes: int) -> Any:
    is_huge = nbytes >= _HUGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE")
    return _empty_in_huge_pages if is_huge else internals.empty_on_cpu


def can_run(image: Tensor, grid: Tensor) -> bool:
    return run_passes.can_run(image.shape, image.stride(), grid.shape)


def _has_even_samples(tensor: Tensor, axes: slice) -> bool:
    pairs = [pair for pair in zip(tensor.shape[axes], tensor.stride()[axes]) if pair[0] > 1]
    return all(outer == n * inner for (_, outer), (n, inner) in pairwise(pairs))


def _player(job: Job, given: int) -> Callable[..., Tensor | None]:
    """Its function gives None if the loop has set its flag."""
    shape, dtype, sizes = job.shape, torch_dtype(job.dtype), job.sizes
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    rest = array("q", (*[0] * (3 - given), *job.strides, *sizes))
    workers, code = sizes.workers, job.code
    scratch_shape, is_zeroed = (sizes.scratch * workers,), sizes.is_zeroed
    empty, empty_scratch = map(_allocator, (math.prod(shape) * dtype.itemsize, *scratch_shape))

    def play(*tensors: Tensor) -> Tensor | None:
        out: Tensor = empty(shape, strides, dtype)
        scratch = empty_scratch(scratch_shape, (1,), torch.uint8) if sizes.scratch else out
        if is_zeroed:
            out.zero_()
        words = (
            array("q", (0, out.data_ptr(), scratch.data_ptr(), *map(_address_of, tensors))) + rest
        )
        _threads.run(workers, code.address, words.buffer_info()[0])
        return None if words[0] else out

    return play


def routine(
    methods: Sequence[str], options: Options, given: Sequence[Tensor]
) -> Callable[..., list[Tensor]]:
    """For tensors of the same form as those."""
    makers, players = [_JOBS[method] for method in methods], dict[object, Any]()
    sample_axes = slice(0), slice(1, -1), slice(2, None)
    are_even = list(map(_has_even_samples, given, sample_axes))
    is_half = given[0].itemsize == 2

    def result(make: Callable[[Jobs], Job], tensors: Sequence[Tensor]) -> Tensor:
        if (play := players.get(key := (make, torch.get_num_threads()))) is None:
            play = players[key] = _player(
                make(Jobs(OnCpu(*tensors), options, key[1])), len(tensors)
            )
        out: Tensor | None = play(*tensors)
        return result(Jobs.wide_sums, tensors) if out is None else out

    def finished(make: Callable[[Jobs], Job], tensors: Sequence[Tensor]) -> Tensor:
        if make is Jobs.slopes and options.mode == "nearest":
            return tensors[1].new_zeros(tensors[1].shape)
        out = result(make, tensors)
        return out.to(tensors[0].dtype) if is_half and make is Jobs.sums else out

    def run(*tensors: Tensor) -> list[Tensor]:
        return [finished(make, tensors) for make in makers]

    def on_copies(*tensors: Tensor) -> list[Tensor]:
        return run(*(t if is_even else t.contiguous() for t, is_even in zip(tensors, are_even)))

    return run if all(are_even) else on_copies
