"""Host arrays that fit on the GPU, with the upload, the kernels and the download overlapped.

Tiles would send much of the input several times. Here it goes up once, into one array, and each
slab of the result is made as soon as the planes under it have arrived. Where points lie is not
known, so for those the input goes first, and it is the coordinates that go a slab at a time.
"""

import itertools
import math
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from numbatex.ndimage.tiling import regions, storage
from numbatex.ndimage.tiling.jobs import Job
from numbatex.ndimage.tiling.lanes import Lanes
from numbatex.ndimage.tiling.layouts import LANES
from numbatex.ndimage.tiling.regions import Box, Region
from numbatex.ndimage.tiling.resampling import Resample
from numbatex.ndimage.tiling.storage import Source
from numbatex.runtime.views import View
from numbatex.workspaces.cpu import Workspace

if TYPE_CHECKING:
    from numbatex.workspaces.gpu import GpuWorkspace

#: The least that a slab holds. A pageable one must keep all the staging threads busy.
_PINNED_BYTES, _PAGEABLE_BYTES = 8 << 20, 64 << 20
#: The first upload and the last download overlap nothing, so there must be several.
_FEWEST, _MOST = 4, 16
#: How many times over the slabs may filter the input, with their margins.
_MOST_FILTERINGS = 3


def _are_pinned(space: Workspace, arrays: Sequence[Any]) -> bool:
    return all(array.dtype.isnative and space.is_pinned(array) for array in arrays)


def step_for(
    space: Workspace,
    job: Job,
    sources: Sequence[Source],
    coordinates: Sequence[Source],
    target: Source,
) -> int:
    """The planes in a slab, or 0 if the call is better made in one piece."""
    if not (space.on_gpu and isinstance(target, np.ndarray)) or space.is_capturing:
        return 0
    if target.nbytes < _FEWEST * _PINNED_BYTES or 0 in job.given or not (sources or coordinates):
        return 0
    arrays = [target, *sources, *coordinates]
    if not all(isinstance(a, np.ndarray) and a.flags.c_contiguous for a in arrays):
        return 0
    least = _PINNED_BYTES if _are_pinned(space, arrays) else _PAGEABLE_BYTES
    for count in range(min(target.nbytes // least, len(target), _MOST), _FEWEST - 1, -1):
        if _suits_prefilter(job, step := -(-len(target) // count)):
            return step
    return 0


def _suits_prefilter(job: Job, step: int) -> bool:
    """A slab filters the planes under it, which must not cost much more time or memory."""
    if not (whole := job.scratch(job.given)):
        return True
    if job.takes_points:
        return cast(Resample, job).may_filter_first
    slab = (step, *job.shape[1:])
    block = (job.most_read(slab)[0], *job.given[1:])
    # The two ends of an axis that wraps round are first copied side by side.
    held = job.scratch(block) + math.prod(block) * job.dtype.itemsize * job.axes[0].may_split
    held += math.prod(slab) * job.result.itemsize
    fits = LANES * held <= whole + math.prod(job.shape) * job.result.itemsize
    return fits and block[0] * job.shape[0] <= _MOST_FILTERINGS * step * job.given[0]


class _Slabs:
    """For pageable memory. Its copies keep the host busy, so each lane is a thread."""

    def __init__(
        self, space: "GpuWorkspace", job: Job, sources: Sequence[Any], coordinates: Sequence[Any]
    ) -> None:
        self._space, self._job, self._lanes = space, job, Lanes(space, LANES)
        self._everything = tuple((range(extent),) for extent in job.given)
        if not job.takes_points:
            self._source, self._sending = sources[0], threading.Lock()
            self._blocks: list[View] = [self._like(space, self._source)]
            self._is_sent = np.zeros(job.given[0], bool)
            return
        # A slab of one axis's coordinates is contiguous, and so pinned ones go up as they are.
        is_stacked = coordinates[0].ndim > len(job.shape)
        self._coordinates = coordinates[0] if is_stacked else coordinates
        self._blocks = [self._uploaded(space, source) for source in sources]
        if job.scratch(job.given):
            self._job = cast(Resample, job).filtered_first(space, self._blocks.pop())

    @staticmethod
    def _like(lane: Workspace, array: np.ndarray) -> View:
        return lane.temporary(array.shape, array.dtype.newbyteorder("="))

    def _copy(self, lane: "GpuWorkspace", source: View, target: View) -> None:
        lane.copy_unusable(source, target)

    def _uploaded(self, lane: "GpuWorkspace", array: np.ndarray) -> View:
        self._copy(lane, array, copy := self._like(lane, array))
        return copy

    def _send(self, lane: "GpuWorkspace", run: range) -> None:
        """Those of the planes that have not gone up yet."""
        is_sent = self._is_sent[run.start : run.stop]
        ends = np.flatnonzero(np.diff(is_sent, prepend=True, append=True)) + run.start
        for start, stop in ends.reshape(-1, 2).tolist():
            self._copy(lane, self._source[start:stop], self._blocks[0][start:stop,])

    def _require(self, lane: "GpuWorkspace", run: range) -> None:
        if self._is_sent[run.start : run.stop].all():  # It need not wait for another lane.
            return
        with self._sending:
            self._send(lane, run)
            lane.wait()
            self._is_sent[run.start : run.stop] = True

    def _arguments(self, lane: "GpuWorkspace", box: Box) -> tuple[list[View], Region, Any]:
        job, everything = self._job, self._everything
        if job.takes_points:
            where = tuple(self._uploaded(lane, array[box]) for array in self._coordinates)
            return self._blocks, everything, where
        # If the slab is all the constant, any planes will do.
        planes = region[0] if (region := job.region(box)) else job.axes[0].runs(0, 0)
        for run in planes:
            self._require(lane, run)
        region = (planes, *everything[1:]) if job.scratch(job.given) else everything
        return [storage.gathered(lane, self._blocks[0], region)], region, box

    def _fill(self, target: np.ndarray, lane: Any, box: Box) -> None:
        arguments = self._arguments(lane, box)
        slab = lane.temporary(regions.extents_of(box), self._job.result)
        with self._lanes.turn():
            self._job.fill_tile(lane, *arguments, slab)
        self._copy(lane, slab, target[box])

    def run(self, target: np.ndarray, boxes: Iterable[Box]) -> None:
        self._lanes.run(partial(self._fill, target), boxes, lambda: None)


class _PinnedSlabs(_Slabs):
    """One thread queues everything. The input goes up on the call's own stream, with no pause."""

    def _copy(self, lane: "GpuWorkspace", source: View, target: View) -> None:
        lane.queue_copy(source, target)

    def _require(self, lane: "GpuWorkspace", run: range) -> None:
        self._send(self._space, run)
        self._is_sent[run.start : run.stop] = True
        lane.follow(self._space)

    def run(self, target: np.ndarray, boxes: Iterable[Box]) -> None:
        with ExitStack() as stack:
            lanes = [stack.enter_context(self._space.lane(index)) for index in range(LANES)]
            for lane in lanes:
                lane.follow(self._space)
            for lane, box in zip(itertools.cycle(lanes), boxes):
                lane.wait()  # Its last slab's memory is then free.
                self._fill(target, lane, box)


def fill(
    space: Workspace,
    job: Job,
    sources: Sequence[Source],
    coordinates: Sequence[Source],
    target: Source,
    step: int,
) -> None:
    """The target overlaps nothing that is read."""
    kind = _PinnedSlabs if _are_pinned(space, [*sources, *coordinates, target]) else _Slabs
    try:
        slabs = kind(cast("GpuWorkspace", space), job, sources, coordinates)
        try:
            slabs.run(cast(np.ndarray, target), regions.tiles_of(job.shape, (step, *job.shape[1:])))
        finally:
            vars(slabs).clear()  # An error's traceback would keep the input's copy.
    finally:
        space.wait()  # Even after an error, nothing may still be reading the caller's arrays.
