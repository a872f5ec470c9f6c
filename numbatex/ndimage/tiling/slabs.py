"""Host arrays that fit on the GPU, with the upload, the kernels and the download overlapped.

Tiles would send much of the input several times. Here it goes up once, into one array, and each
slab of the result is made as soon as the planes under it have arrived. Where points lie is not
known, so for those the input goes first, and it is the coordinates that go a slab at a time.
"""

import math
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from numbatex.ndimage.tiling import regions, storage
from numbatex.ndimage.tiling.jobs import Job
from numbatex.ndimage.tiling.lanes import Lanes
from numbatex.ndimage.tiling.layouts import LANES
from numbatex.ndimage.tiling.regions import Box, Region, Runs
from numbatex.ndimage.tiling.resampling import Resample
from numbatex.ndimage.tiling.storage import Source
from numbatex.runtime.views import View
from numbatex.workspaces.cpu import Workspace

#: The least that a slab holds. A pageable one must keep all the staging threads busy.
_PINNED_BYTES, _PAGEABLE_BYTES = 8 << 20, 64 << 20
#: The first upload and the last download overlap nothing, so there must be several.
_FEWEST, _MOST = 4, 32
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
    if target.nbytes < _FEWEST * _PINNED_BYTES or 0 in job.given or not (sources or coordinates):
        return 0
    arrays = [target, *sources, *coordinates]
    if not all(isinstance(a, np.ndarray) and a.flags.c_contiguous for a in arrays):
        return 0
    is_pinned = all(map(space.is_pinned, cast(list[np.ndarray], arrays)))
    least = _PINNED_BYTES if is_pinned else _PAGEABLE_BYTES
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


class _Upload:
    """A copy on the GPU, whose planes arrive when they are first needed."""

    def __init__(self, space: Workspace, source: np.ndarray) -> None:
        self._source, self._lock = source, threading.Lock()
        self.view = space.temporary(source.shape, source.dtype.newbyteorder("="))
        self._has_arrived = np.zeros(len(source), bool)

    def require(self, space: Workspace, runs: Runs) -> None:
        """Those planes are then there for every stream."""
        for run in runs:
            has_arrived = self._has_arrived[run.start : run.stop]
            if has_arrived.all():  # It need not wait for another lane's upload.
                continue
            with self._lock:
                ends = np.flatnonzero(np.diff(has_arrived, prepend=True, append=True)) + run.start
                for start, stop in ends.reshape(-1, 2).tolist():
                    space.copy_unusable(self._source[start:stop], self.view[start:stop,])
                space.wait()
                has_arrived[:] = True


class _Slabs:
    def __init__(
        self, space: Workspace, job: Job, sources: Sequence[Source], coordinates: Sequence[Source]
    ) -> None:
        self._job, self.lanes = job, Lanes(space, LANES)
        self._everything = tuple((range(extent),) for extent in job.given)
        if not job.takes_points:
            self._upload = _Upload(space, cast(np.ndarray, sources[0]))
            return
        given = cast(Sequence[np.ndarray], coordinates)
        # A slab of one axis's coordinates is contiguous, and so pinned ones go up as they are.
        self._coordinates = given[0] if given[0].ndim > len(job.shape) else given
        self._blocks = [space.usable(cast(View, source)) for source in sources]
        if job.scratch(job.given):
            self._job = cast(Resample, job).filtered_first(space, self._blocks.pop())

    def _arguments(self, lane: Workspace, box: Box) -> tuple[list[View], Region, Any]:
        job, everything = self._job, self._everything
        if job.takes_points:
            return self._blocks, everything, tuple(lane.usable(a[box]) for a in self._coordinates)
        # If the slab is all the constant, any planes will do.
        planes = region[0] if (region := job.region(box)) else job.axes[0].runs(0, 0)
        self._upload.require(lane, planes)
        region = (planes, *everything[1:]) if job.scratch(job.given) else everything
        return [storage.gathered(lane, self._upload.view, region)], region, box

    def fill(self, target: Source, lane: Workspace, box: Box) -> None:
        arguments = self._arguments(lane, box)
        slab = lane.temporary(regions.extents_of(box), self._job.result)
        with self.lanes.turn():
            self._job.fill_tile(lane, *arguments, slab)
        storage.write(lane, slab, target, box)


def fill(
    space: Workspace,
    job: Job,
    sources: Sequence[Source],
    coordinates: Sequence[Source],
    target: Source,
    step: int,
) -> None:
    """The target overlaps nothing that is read."""
    slabs = _Slabs(space, job, sources, coordinates)
    boxes = regions.tiles_of(job.shape, (step, *job.shape[1:]))
    try:
        slabs.lanes.run(partial(slabs.fill, target), boxes, lambda: None)
    finally:
        vars(slabs).clear()  # An error's traceback would keep the input's copy.
