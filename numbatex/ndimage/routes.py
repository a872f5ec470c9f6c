"""Whether a call is made whole or in tiles."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from traceback import clear_frames
from typing import cast

import numpy as np

from numbatex.ndimage.outputs import Output
from numbatex.ndimage.tiling import aliases, mappings, regions, slabs, storage
from numbatex.ndimage.tiling.jobs import Job
from numbatex.ndimage.tiling.layouts import SMALL_BYTES
from numbatex.ndimage.tiling.regions import Box
from numbatex.ndimage.tiling.storage import Source, Stored
from numbatex.ndimage.tiling.tiler import Tiler
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.workspaces import memory
from numbatex.workspaces.cpu import Workspace

#: With fewer elements than this in the input and in the result, planning costs more than it saves.
_FEW = 1 << 21
#: Temporaries of this size are taken without asking whether there is room.
_FEW_BYTES = 1 << 20
#: From this size, a file is written a tile at a time, so that what it needs stays in the cache.
_LARGE_FILE_BYTES = 256 << 20


def _nbytes(array: Source) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


class Route:
    """``sources`` are what the job reads of the input. A prepared input may need none."""

    def __init__(
        self,
        space: Workspace,
        job: Job,
        sources: Sequence[Source],
        coordinates: Sequence[Source],
        output: Output,
        max_memory: int | None,
    ) -> None:
        self._space, self._job, self._output, self._max_memory = space, job, output, max_memory
        self._sources, self._coordinates, self._target = sources, coordinates, output.storage
        self._reads = [*sources, *coordinates]

    def fill(self, part: Box | None) -> bool:
        """It says whether the call was made whole. See ``Tiler`` for ``part``."""
        if self._max_memory is not None and self._target.shape:
            self._tiler().require_one_tile(self._max_memory)
        has_run_out = False
        if part is None and self._suits_whole():
            try:
                with self._reusing_whole():
                    self._fill_whole()
                return True
            except Exception as error:
                # Only a call that has written nothing over its input can begin again.
                if not _is_out_of_memory(error) or not self._may_begin_again():
                    raise
                clear_frames(error.__traceback__)  # They hold the temporaries.
            self._output.drop_target()
            self._space.wait()  # Only then are the temporaries free.
            has_run_out = True
        tiler = self._tiler(part)
        # For a small call, asking what is free would take a good part of the time.
        free = SMALL_BYTES if tiler.is_small() and not has_run_out else self._free_memory() // 2
        free = max(free, tiler.least_useful_budget())
        budget = min(free, self._max_memory or free)
        with self._space.reusing(budget):
            tiler.run(budget, self._output.is_new)
        return False

    def _free_memory(self) -> int:
        """On both sides. A new result takes the host's memory only as it is written."""
        on_host = memory.free_on_host()
        if self._output.is_new and isinstance(self._target, np.ndarray):
            on_host = max(on_host - self._target.nbytes, on_host // 8)
        return min(on_host, self._space.free_memory()) if self._space.on_gpu else on_host

    def _tiler(self, part: Box | None = None) -> Tiler:
        return Tiler(self._space, self._job, self._sources, self._coordinates, self._target, part)

    def _reusing_whole(self) -> AbstractContextManager[None]:
        """The copies of large host arrays serve the next call too, unless memory is short."""
        space, arrays = self._space, [self._target, *self._reads]
        on_host = (array.nbytes for array in arrays if isinstance(array, np.ndarray))
        if not space.on_gpu or sum(on_host) < SMALL_BYTES:
            return nullcontext()
        free = space.free_memory()
        return space.reusing(self._max_memory or free, min(self._max_memory or free, free // 8))

    def _fill_whole(self) -> None:
        arrays = self._sources, self._coordinates, self._target
        if (step := slabs.step_for(self._space, self._job, *arrays)) and not self._overlapping:
            slabs.fill(self._space, self._job, *arrays, step)
            return
        usable = self._space.usable
        coordinates = tuple(map(usable, cast(Sequence[View], self._coordinates)))
        blocks = list(map(usable, cast(Sequence[View], self._sources)))
        self._job.fill_whole(self._space, blocks, coordinates, self._output.target)

    def _may_begin_again(self) -> bool:
        has_tiles = bool(self._target.shape) and not self._space.is_capturing
        return has_tiles and not self._overlapping

    @cached_property
    def _overlapping(self) -> list[Source]:
        if self._output.is_new:
            return []
        target = self._target
        if not (mappings.is_private(target) or mappings.is_mmap(target)):
            # Asking the system about the driver's pinned memory would slow the quickest route.
            target = cast(np.ndarray, target)
            if self._space.is_pinned(target):
                return [
                    r for r in self._reads if isinstance(r, Stored) or views.may_overlap(target, r)
                ]
        return [read for read in self._reads if aliases.may_alias(target, read)]

    def _suits_whole(self) -> bool:
        space, job, target, reads = self._space, self._job, self._target, self._reads
        if not target.shape:
            return True
        if isinstance(target, Stored) or any(isinstance(read, Stored) for read in reads):
            return False
        is_large = not self._output.is_new and _nbytes(target) > _LARGE_FILE_BYTES
        if is_large and mappings.is_mmap(target):
            return False
        if self._max_memory is None:
            is_small = max(math.prod(job.given), math.prod(job.shape)) < _FEW
            if is_small or all(map(storage.is_on_gpu, [*reads, target])):
                return True
        needed = self._whole_memory()
        if needed > (self._max_memory or needed):
            return False
        if needed > _FEW_BYTES and needed > self._free_memory() * 3 // 4:
            return False
        on_host = [source for source in self._sources if isinstance(source, np.ndarray)]
        is_copied = any(not space.is_usable(s) or job.scratch(job.given) for s in on_host)
        return not (is_copied and self._needs_little())

    def _whole_memory(self) -> int:
        space, job, target = self._space, self._job, cast(View, self._target)
        copied = [read for read in self._reads if not space.is_usable(cast(View, read))]
        if not space.is_usable(target) or self._overlapping:
            copied.append(target)
        needed = sum(map(_nbytes, copied)) + job.scratch(job.given)
        if space.on_gpu and self._max_memory is not None:  # Otherwise it is made if there is room.
            needed += job.texture_memory()
        elif self._max_memory is not None:
            needed += job.table_memory(job.given, job.shape)
        return needed

    def _needs_little(self) -> bool:
        """Whether the result is taken from less than half of the input."""
        job = self._job
        if job.takes_points:  # With many points, finding out would take a good part of the call.
            return math.prod(job.shape) < math.prod(job.given) / 8
        region = job.region(tuple(slice(0, extent) for extent in job.shape))
        return region is None or math.prod(regions.shape_of(region)) < math.prod(job.given) / 2
