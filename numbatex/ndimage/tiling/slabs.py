"""Pinned arrays that fit on the GPU, with the upload, the kernels and the download overlapped.

Tiles would send much of the input several times. Here it goes up once, into one array, and each
slab of the result is made as soon as the planes under it have arrived. Where points lie is not
known, so for those the input goes first, and it is the coordinates that go a slab at a time.

Pageable arrays are quicker whole, since the host's own copies take longer than the bus does.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from traceback import clear_frames
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from numbatex.ndimage.tiling import regions, storage
from numbatex.ndimage.tiling.jobs import Job
from numbatex.ndimage.tiling.layouts import LANES
from numbatex.ndimage.tiling.regions import Box, Region
from numbatex.ndimage.tiling.resampling import Resample
from numbatex.ndimage.tiling.storage import Source
from numbatex.runtime.views import View
from numbatex.workspaces.cpu import Workspace

if TYPE_CHECKING:
    from numbatex.workspaces.gpu import GpuWorkspace

_LEAST_SLAB_BYTES = 8 << 20
#: The first upload and the last download overlap nothing, so there must be several.
_FEWEST, _MOST = 4, 16
#: How many times over the slabs may filter the input, with their margins.
_MOST_FILTERINGS = 3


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
    if (
        target.nbytes < _FEWEST * _LEAST_SLAB_BYTES
        or 0 in job.given
        or not (sources or coordinates)
    ):
        return 0
    arrays = [target, *sources, *coordinates]
    if not all(isinstance(a, np.ndarray) and _goes_as_it_is(space, a) for a in arrays):
        return 0
    for count in range(
        min(target.nbytes // _LEAST_SLAB_BYTES, len(target), _MOST), _FEWEST - 1, -1
    ):
        if _suits_prefilter(job, step := -(-len(target) // count)):
            return step
    return 0


def _goes_as_it_is(space: Workspace, array: np.ndarray) -> bool:
    return array.flags.c_contiguous and array.dtype.isnative and space.is_pinned(array)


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


def _uploaded(lane: "GpuWorkspace", array: np.ndarray) -> View:
    lane.queue_copy(array, copy := lane.temporary(array.shape, array.dtype))
    return copy


class _Slabs:
    """One thread queues everything. The input goes up on the call's own stream, with no pause."""

    def __init__(
        self, space: "GpuWorkspace", job: Job, sources: Sequence[Any], coordinates: Sequence[Any]
    ) -> None:
        self._space, self._job = space, job
        self._everything = tuple((range(extent),) for extent in job.given)
        if not job.takes_points:
            self._source, self._is_sent = sources[0], np.zeros(job.given[0], bool)
            self._blocks: list[View] = [space.temporary(job.given, self._source.dtype)]
            return
        # A slab of one axis's coordinates is contiguous, and one of their stack is not.
        is_stacked = coordinates[0].ndim > len(job.shape)
        self._coordinates = coordinates[0] if is_stacked else coordinates
        self._blocks = [_uploaded(space, source) for source in sources]
        if job.scratch(job.given):
            self._job = cast(Resample, job).filtered_first(space, self._blocks.pop())

    def _send(self, run: range) -> None:
        """Those of the planes that have not gone up yet."""
        is_sent = self._is_sent[run.start : run.stop]
        ends = np.flatnonzero(np.diff(is_sent, prepend=True, append=True)) + run.start
        for start, stop in ends.reshape(-1, 2).tolist():
            self._space.queue_copy(self._source[start:stop], self._blocks[0][start:stop,])
        is_sent[:] = True

    def _arguments(self, lane: "GpuWorkspace", box: Box) -> tuple[list[View], Region, Any]:
        job, everything = self._job, self._everything
        if job.takes_points:
            lane.follow(self._space)
            where = tuple(_uploaded(lane, array[box]) for array in self._coordinates)
            return self._blocks, everything, where
        # If the slab is all the constant, any planes will do.
        planes = region[0] if (region := job.region(box)) else job.axes[0].runs(0, 0)
        for run in planes:
            self._send(run)
        lane.follow(self._space)
        region = (planes, *everything[1:]) if job.scratch(job.given) else everything
        return [storage.gathered(lane, self._blocks[0], region)], region, box

    def _fill(self, lane: "GpuWorkspace", box: Box, target: np.ndarray) -> None:
        arguments = self._arguments(lane, box)
        slab = lane.temporary(regions.extents_of(box), self._job.result)
        self._job.fill_tile(lane, *arguments, slab)
        lane.queue_copy(slab, target[box])

    def run(self, target: np.ndarray, boxes: Iterable[Box]) -> None:
        with ExitStack() as stack:
            lanes = [stack.enter_context(self._space.lane(index)) for index in range(LANES)]
            for lane, box in zip(itertools.cycle(lanes), boxes):
                lane.wait()  # Its last slab's memory is then free.
                self._fill(lane, box, target)


def fill(
    space: Workspace,
    job: Job,
    sources: Sequence[Source],
    coordinates: Sequence[Source],
    target: Source,
    step: int,
) -> None:
    """The target overlaps nothing that is read."""
    boxes = regions.tiles_of(job.shape, (step, *job.shape[1:]))
    try:
        _Slabs(cast("GpuWorkspace", space), job, sources, coordinates).run(
            cast(np.ndarray, target), boxes
        )
    except BaseException as error:
        clear_frames(error.__traceback__)  # They hold the input's copy.
        raise
    finally:
        space.wait()  # Even after an error, nothing may still be reading the caller's arrays.
