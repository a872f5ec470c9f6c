"""The one tiler, for the CPU and the GPU. Each tile goes through the job's own resampler."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbatex.ndimage.tiling import aliases, lanes, regions, storage
from numbatex.ndimage.tiling.jobs import Job
from numbatex.ndimage.tiling.lanes import Lanes
from numbatex.ndimage.tiling.layouts import LANES, SMALL_BYTES, Costs, require_one_tile
from numbatex.ndimage.tiling.points import Group, Points
from numbatex.ndimage.tiling.regions import Box, Region
from numbatex.ndimage.tiling.spool import Spool
from numbatex.ndimage.tiling.storage import Source
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.workspaces.cpu import Workspace

#: A group that moves less than this for each of its points is not worth trying to split.
_DENSE_BYTES = 64
#: Unless it is asked to, a call is cut into no more than about this many tiles that are small.
_MOST_SMALL_TILES = 16
_WHY_WAIT = (
    "output may share its storage with what the call reads. "
    "Pass NumPy, zarr or h5py arrays that are separate"
)


class Tiler:
    """It fills ``target``, which is the whole result or else the box ``part`` of it.

    The coordinates, if there are any, have the target's shape. A part is one task of dask's, which
    has threads and progress bars of its own.
    """

    def __init__(
        self,
        space: Workspace,
        job: Job,
        sources: Sequence[Source],
        coordinates: Sequence[Source],
        target: Source,
        part: Box | None = None,
    ) -> None:
        self._space, self._job, self._part = space, job, part
        self._sources, self._coordinates, self._target = sources, coordinates, target
        self._costs = Costs(job, sources, coordinates, target, space.on_gpu)

    def require_one_tile(self, max_memory: int) -> None:
        require_one_tile(self._costs, max_memory)

    def least_memory(self) -> int:
        return self._costs.least_memory()

    def is_small(self) -> bool:
        return self._costs.is_small(SMALL_BYTES)

    def least_useful_budget(self) -> int:
        """With less, the tiles are so many that running out of memory is the better outcome."""
        return min(SMALL_BYTES, self._costs.memory(self._target.shape) // _MOST_SMALL_TILES)

    def run(self, budget: int, is_new: bool) -> None:
        """A budget is raised to what one tile takes. A new target shares no storage."""
        space, target, costs = self._space, self._target, self._costs
        budget = max(budget, costs.least_memory())
        if space.is_capturing:
            raise ValueError(
                "a CUDA graph cannot capture a call that works in tiles: capture calls on arrays "
                "that are on the GPU, and leave out max_memory."
            )
        reads = [*self._sources, *self._coordinates]
        are_on_gpu = [storage.is_on_gpu(array) for array in (*reads, target)]
        if not all(are_on_gpu):
            space.wait()  # The host touches the others, and the stream may be using pinned ones.
        # Arrays on a GPU belong to the caller's stream.
        is_alone = self._part is not None or any(are_on_gpu)
        most_lanes = 1 if is_alone else LANES
        layout = costs.layout(budget, most_lanes)
        is_one = costs.count(layout.tile) == 1
        must_wait = not (is_new or is_one) and any(aliases.may_alias(target, r) for r in reads)
        nbytes = math.prod(target.shape) * target.dtype.itemsize
        if waits_in_memory := must_wait and nbytes <= min(
            budget // 2, budget - costs.least_memory()
        ):
            layout = costs.layout(budget - nbytes, most_lanes)
        self._lanes, self._room = Lanes(space, layout.lanes), layout.room
        self._turn = threading.Lock() if layout.takes_turns else None
        boxes, count = regions.tiles_of(target.shape, layout.tile), costs.count(layout.tile)
        with lanes.progress(count * (1 + must_wait), self._part is None) as advance:
            if not must_wait:
                self._lanes.run(self._fill, boxes, advance)
                return
            with Spool(nbytes, self._job.result, waits_in_memory, _WHY_WAIT) as self._spool:
                self._lanes.run(self._set_aside, boxes, advance)
                self._lanes.run(self._fill_from_spool, self._spool.entries, advance)

    def _fill(self, space: Workspace, box: Box) -> None:
        tile = self._computed(space, box)
        self._lanes.stop_if_failed()
        storage.write(space, tile, self._target, box)

    def _set_aside(self, space: Workspace, box: Box) -> None:
        self._spool.keep(box, storage.on_host(space, self._computed(space, box)))

    def _fill_from_spool(self, space: Workspace, entry: tuple[Box, Any]) -> None:
        storage.write(space, self._spool.tile_of(*entry), self._target, entry[0])

    def _computed(self, space: Workspace, box: Box) -> View:
        shape = regions.extents_of(box)
        if self._job.takes_points:
            return views.reshaped(self._at_points(space, box), shape)
        if self._part is not None:
            box = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(self._part, box))
        if self._turn is None:
            return self._from_region(space, self._job.region(box), box, shape)
        with self._turn:
            self._lanes.stop_if_failed()
            tile = self._from_region(space, self._job.region(box), box, shape)
            space.wait()  # Only then is the block's memory free for the other lane.
        return tile

    def _from_region(
        self, space: Workspace, region: Region | None, where: Any, shape: tuple[int, ...]
    ) -> View:
        job = self._job
        if region is None:  # Whatever the block holds, the result is the constant.
            region = tuple(
                (range(min(axis.below + axis.above + 1, axis.extent)),) for axis in job.axes
            )
            size = regions.shape_of(region)
            blocks = [storage.ready(space, np.zeros(size, s.dtype)) for s in self._sources]
        else:
            blocks = [
                storage.ready(space, storage.gathered(space, s, region)) for s in self._sources
            ]
        tile = space.temporary(shape, job.result)
        with self._lanes.turn():
            job.fill_tile(space, blocks, region, where, tile)
        return tile

    def _at_points(self, space: Workspace, box: Box) -> View:
        coordinates = storage.coordinates_in(space, self._coordinates, box)

        def values_of(group: Group) -> View:
            where = tuple(storage.ready(space, row[group.members]) for row in coordinates)
            return self._from_region(space, group.region, where, (group.size,))

        count = len(coordinates[0])
        if not self._sources or 0 in self._job.given:
            return values_of(Group(slice(None), count, [], None))
        chunks = storage.chunks_of(self._sources[0]) or (1,) * len(coordinates)
        points, result = Points(self._job.axes, coordinates, chunks), None
        for group in points.groups(lambda group: self._split(points, group)):
            if group.size == count:
                return values_of(group)
            result = np.empty(count, self._job.result) if result is None else result
            result[group.members] = storage.on_host(space, values_of(group))
        assert result is not None
        return result

    def _cost(self, group: Group) -> float:
        return self._costs.read_cost(regions.shape_of(group.region)) if group.region else 0

    def _split(self, points: Points, group: Group) -> list[Group]:
        """Its halves, if it does not fit or they would read much less."""
        if group.region is None:
            return []
        cost, alone = self._cost(group), self._costs.read_cost(self._job.most_read(()))
        is_too_large = self._costs.block_memory(regions.shape_of(group.region)) > self._room
        if is_too_large or cost > group.size * alone:
            return points.halves(group)
        if cost < max(group.size * _DENSE_BYTES, 2 * alone):
            return []
        halves = points.halves(group)
        return halves if sum(map(self._cost, halves)) < 0.75 * cost else []
