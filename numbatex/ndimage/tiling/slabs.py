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
from numbatex.ndimage.tiling.regions import Box, Region, Runs
from numbatex.ndimage.tiling.resampling import Resample
from numbatex.ndimage.tiling.storage import Source
from numbatex.runtime.views import View
from numbatex.workspaces.cpu import Workspace

if TYPE_CHECKING:
    from numbatex.workspaces.gpu import GpuWorkspace

_LEAST_SLAB_BYTES = 8 << 20
#: The first upload and the last download overlap nothing, so there must be several.
_FEWEST, _MOST = 4, 12
#: How many times over the slabs may filter the input, with their margins.
_MOST_FILTERINGS = 3
#: A plane of that many bytes goes up in bands. The bus would be slow with shorter runs.
_BANDS, _LEAST_BANDED = 4, 256 << 10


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


class _Upload:
    """The input's way into its copy. Each band of rows in each plane goes when it is first needed.

    A turned slab reads nearly half of the planes, but only a corner of many of them.
    """

    def __init__(self, space: "GpuWorkspace", job: Job, source: np.ndarray) -> None:
        self._space, self._job, self._source = space, job, source
        self.copy = space.temporary(job.given, source.dtype)
        self._bands: list[Box] = [()]
        self._first_readers = np.full((1, len(source)), -math.inf)
        has_bands = source.ndim > 1 and _LEAST_BANDED <= source.strides[0] < 2**31
        if has_bands and not job.scratch(job.given):
            self._find_bands()
        self._is_sent = np.zeros(self._first_readers.shape, bool)

    def _find_bands(self) -> None:
        planes, rows, *_ = given = self._job.given
        edges = np.unique(np.arange(_BANDS + 1) * rows // _BANDS)
        starts = np.zeros((len(edges) - 1, planes, len(given)))
        stops = starts + given
        starts[..., 0], stops[..., 0] = np.arange(planes), np.arange(planes) + 1
        starts[..., 1], stops[..., 1] = edges[:-1, None], edges[1:, None]
        if (readers := self._job.mapped_back(starts, stops)) is not None:
            self._bands = [(slice(*pair),) for pair in itertools.pairwise(edges.tolist())]
            self._first_readers = readers[..., 0]

    def send(self, planes: Runs, slab: Box) -> None:
        is_due, job = np.zeros_like(self._is_sent), self._job
        for run in planes:
            is_due[:, run.start : run.stop] = True
        if all(axis.stays_near(*pair) for axis, pair in zip(job.axes, job.bounds(slab))):
            is_due &= self._first_readers < slab[0].stop
        ends = np.argwhere(np.diff(is_due & ~self._is_sent, prepend=False, append=False))
        for band, start, _, stop in ends.reshape(-1, 4).tolist():
            part = slice(start, stop), *self._bands[band]
            self._space.queue_copy(self._source[part], self.copy[part])
        self._is_sent |= is_due


class _Slabs:
    """One thread queues everything. The input goes up on the call's own stream, with no pause."""

    def __init__(
        self, space: "GpuWorkspace", job: Job, sources: Sequence[Any], coordinates: Sequence[Any]
    ) -> None:
        self._space, self._job = space, job
        self._everything = tuple((range(extent),) for extent in job.given)
        if not job.takes_points:
            self._upload = _Upload(space, job, sources[0])
            self._blocks: list[View] = [self._upload.copy]
            return
        # A slab of one axis's coordinates is contiguous, and one of their stack is not.
        is_stacked = coordinates[0].ndim > len(job.shape)
        self._coordinates = coordinates[0] if is_stacked else coordinates
        self._blocks = [_uploaded(space, source) for source in sources]
        if job.scratch(job.given):
            self._job = cast(Resample, job).filtered_first(space, self._blocks.pop())

    def _sent(self, box: Box) -> Region:
        """The part of the input's copy that the slab is given, once its upload has been queued."""
        job, everything = self._job, self._everything
        if job.takes_points:
            return everything
        # If the slab is all the constant, any planes will do.
        planes = region[0] if (region := job.region(box)) else job.axes[0].runs(0, 0)
        self._upload.send(planes, box)
        return (planes, *everything[1:]) if job.scratch(job.given) else everything

    def _fill(self, lane: "GpuWorkspace", box: Box, region: Region, target: np.ndarray) -> None:
        lane.follow(self._space)
        where: Any = box
        if self._job.takes_points:
            blocks, where = self._blocks, tuple(_uploaded(lane, a[box]) for a in self._coordinates)
        else:
            blocks = [storage.gathered(lane, self._blocks[0], region)]
        slab = lane.temporary(regions.extents_of(box), self._job.result)
        self._job.fill_tile(lane, blocks, region, where, slab)
        lane.queue_copy(slab, target[box])

    def run(self, target: np.ndarray, boxes: Iterable[Box]) -> None:
        job, lanes = self._job, list["GpuWorkspace"]()
        with ExitStack() as stack:
            for index, box in enumerate(boxes):
                region = self._sent(box)  # The bus sets to work before anything else is made.
                if index < LANES:
                    lanes.append(stack.enter_context(self._space.lane(index)))
                elif job.takes_points or job.scratch(job.given):
                    lanes[index % LANES].wait()  # Its last slab's temporaries are then free.
                self._fill(lanes[index % LANES], box, region, target)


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
