"""Host arrays that fit on the GPU, with the upload, the kernels and the download overlapped.

Tiles would send much of the input several times. Here it goes up once, into one array, and each
slab of the result is made as soon as the planes under it have arrived.
"""

import threading
from collections.abc import Sequence
from typing import cast

import numpy as np

from numbatex.ndimage.tiling import regions, storage
from numbatex.ndimage.tiling.jobs import Job
from numbatex.ndimage.tiling.lanes import Lanes
from numbatex.ndimage.tiling.layouts import LANES
from numbatex.ndimage.tiling.regions import Box, Runs
from numbatex.ndimage.tiling.storage import Source
from numbatex.workspaces.cpu import Workspace

#: The least that a slab holds. A pageable one must keep all the staging threads busy.
_PINNED_BYTES, _PAGEABLE_BYTES = 8 << 20, 64 << 20
#: The first upload and the last download overlap nothing, so there must be several.
_FEWEST, _MOST = 4, 32


def step_for(space: Workspace, job: Job, sources: Sequence[Source], target: Source) -> int:
    """The planes in a slab, or 0 if the call is better made in one piece."""
    if not (space.on_gpu and isinstance(target, np.ndarray) and len(sources) == 1):
        return 0
    (source,) = sources
    if not isinstance(source, np.ndarray) or target.nbytes < _FEWEST * _PINNED_BYTES:
        return 0
    # A prefilter needs all of the input first, and where points lie is not known.
    if job.takes_points or job.scratch(job.given) or space.is_capturing or not source.size:
        return 0
    if not (source.flags.c_contiguous and target.flags.c_contiguous):
        return 0
    least = (
        _PINNED_BYTES if space.is_pinned(source) and space.is_pinned(target) else _PAGEABLE_BYTES
    )
    count = min(target.nbytes // least, len(target), _MOST)
    return -(-len(target) // count) if count >= _FEWEST else 0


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


def fill(space: Workspace, job: Job, sources: Sequence[Source], target: Source, step: int) -> None:
    """The target does not overlap the source."""
    upload, lanes = _Upload(space, cast(np.ndarray, sources[0])), Lanes(space, LANES)
    everything = tuple((range(extent),) for extent in job.given)

    def fill_slab(lane: Workspace, box: Box) -> None:
        if region := job.region(box):
            upload.require(lane, region[0])
        slab = lane.temporary(regions.extents_of(box), job.result)
        with lanes.turn():
            job.fill_tile(lane, [upload.view], everything, box, slab)
        storage.write(lane, slab, target, box)

    try:
        lanes.run(fill_slab, regions.tiles_of(job.shape, (step, *job.shape[1:])), lambda: None)
    finally:
        del upload.view  # An error's traceback would keep it.
