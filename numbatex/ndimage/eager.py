"""Calls that take dask arrays and give no lazy result.

The chunks that the call needs are computed first, each just once, and wait in memory or in a file.
The call then goes on as it would with any store, and its output may be what they were made from.
"""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import dask
import dask.array as da
import dask.threaded
import numpy as np
from dask.base import get_scheduler
from dask.optimization import cull
from dask.system import CPU_COUNT

from numbatex.handle import Device
from numbatex.ndimage import graphs, lazy
from numbatex.ndimage.calls import Call
from numbatex.ndimage.outputs import Output
from numbatex.ndimage.routes import Route
from numbatex.ndimage.tiling import lanes, regions, storage
from numbatex.ndimage.tiling.filtering import Filter
from numbatex.ndimage.tiling.jobs import Job
from numbatex.ndimage.tiling.mosaics import Grid, Index, Mosaic
from numbatex.ndimage.tiling.regions import Box
from numbatex.ndimage.tiling.spool import Spool
from numbatex.ndimage.tiling.storage import Source
from numbatex.ndimage.tiling.tiler import Tiler
from numbatex.runtime import adapters
from numbatex.spec.geometry import Shape
from numbatex.workspaces import memory

_WHY_WAIT = "a dask array's chunks are computed first. Leave out the output array for a lazy result"
#: The chunks that points reach are found for at most this many at a time.
_MANY_POINTS = 1 << 20
#: What finding them takes, at most, for each coordinate.
_SORTING_BYTES = 128


def _compute(
    array: da.Array, indices: Sequence[Index], keep: Callable[[Index, Any], None], is_alone: bool
) -> None:
    """Each chunk is dropped once it has been kept. Only a cluster's threads outlive this."""
    scheduler = get_scheduler()
    if hasattr(client := getattr(scheduler, "__self__", None), "gather"):
        return _compute_on_cluster(client, array, indices, keep)
    (array,) = dask.optimize(array)
    tasks = {("keep-" + array.name, *i): (partial(keep, i), (array.name, *i)) for i in indices}
    graph, _ = cull({**array.__dask_graph__(), **tasks}, list(tasks))
    if is_alone or scheduler is dask.get or not lanes.may_use_threads():
        dask.get(graph, list(tasks))
        return None
    with ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
        dask.threaded.get(graph, list(tasks), pool=pool)
    return None


def _compute_on_cluster(
    client: Any, array: da.Array, indices: Sequence[Index], keep: Callable[[Index, Any], None]
) -> None:
    from distributed import as_completed, get_worker, worker_client

    with ExitStack() as stack:
        with suppress(ValueError):  # It is raised unless this is a task, which must free its place.
            get_worker()
            client = stack.enter_context(worker_client())
        chunks = array.to_delayed()
        places = dict(zip(client.compute([chunks[index] for index in indices]), indices))
        stack.callback(places.clear)  # An error's traceback would keep the cluster at work.
        for future in as_completed(places):
            keep(places.pop(future), future.result())


class _Chunks(Mosaic):
    """A dask array. Once it is computed, its chunks are on the host, whatever their kind was."""

    def __init__(self, array: da.Array) -> None:
        self.lazy, self.grid = lazy.checked(array), Grid(array.chunks)
        super().__init__(self.grid, array.dtype, array._meta, self._kept)
        self._is_cupys, self.on_gpu = self.on_gpu, False

    def bytes_in(self, indices: Iterable[Index]) -> int:
        sizes = (math.prod(regions.extents_of(self.grid.box(index))) for index in indices)
        return sum(sizes) * self.dtype.itemsize

    def compute(self, indices: Sequence[Index], spool: Spool, is_bounded: bool) -> None:
        self._spool = spool
        # CuPy's current stream is the calling thread's, and each thread would hold a chunk.
        _compute(self.lazy, indices, self._keep, is_bounded or self._is_cupys)
        self._places = {self._corner(box): n for n, (box, _) in enumerate(spool.entries)}

    @staticmethod
    def _corner(box: Box) -> Shape:
        return tuple(part.start for part in box)

    def _keep(self, index: Index, chunk: Any) -> None:
        box, what = self.grid.box(index), "chunk of a dask array"
        storage.refuse_masked(chunk, what)
        self.require_form(piece := np.asarray(adapters.of(chunk).to_host(chunk)), box, what)
        # A view, which the output could be under, is copied.
        self._spool.keep(box, np.array(piece, self.dtype, order="C"))

    def _kept(self, indices: list[Index]) -> list[np.ndarray | None]:
        places = (self._places.get(self._corner(self.grid.box(index))) for index in indices)
        return [None if n is None else self._spool.view_of(*self._spool.entries[n]) for n in places]


def _as_chunks(array: Any) -> Any:
    if not isinstance(array, da.Array):
        return array
    return _Chunks(array) if array.ndim else array.compute()


def _all_of(chunks: _Chunks) -> list[Index]:
    return chunks.grid.under(tuple((range(extent),) for extent in chunks.shape))


class EagerCall(Call):
    def __init__(
        self, input: Any, output: Any, device: Device, stream: object, max_memory: object = None
    ) -> None:
        super().__init__(_as_chunks(input), output, device, stream, max_memory)
        self._device = device

    def source(self, array: Any) -> Source:
        return super().source(_as_chunks(array))

    def fill(self, new_job: Callable[..., Job], *others: Any, **options: Any) -> Any:
        self._new_job = new_job
        return super().fill(new_job, *others, **options)

    def _route(
        self,
        job: Job,
        sources: list[Source],
        coordinates: tuple[Source, ...],
        output: Output,
        part: Box | None,
    ) -> bool:
        space, bound = self.space, self._max_memory
        spare = memory.free_on_host() // 4
        if bound is not None:
            tiler = Tiler(space, job, sources, coordinates, output.storage)
            tiler.require_one_tile(bound)
            spare = min(spare, bound // 2, bound - tiler.least_memory())
        space.wait()  # The chunks may be made from what the stream is still filling.
        with ExitStack() as spools:

            def compute(chunks: _Chunks, indices: list[Index]) -> None:
                nonlocal spare, bound
                if in_memory := (nbytes := chunks.bytes_in(indices)) <= spare:
                    spare, bound = spare - nbytes, bound and bound - nbytes
                spool = spools.enter_context(Spool(nbytes, chunks.dtype, in_memory, _WHY_WAIT))
                chunks.compute(indices, spool, bound is not None)

            for array in coordinates:
                if isinstance(array, _Chunks):
                    compute(array, _all_of(array))
            if sources and isinstance(given := sources[0], _Chunks):
                indices = self._needed(job, given, coordinates, bound)
                most = max(spare, 2 * math.prod(job.shape) * job.result.itemsize)
                if bound is None and not coordinates and given.bytes_in(indices) > most:
                    given = self._lazy_result(job, given, len(indices))
                    job = Filter(job.shape, job.result, 0, (), "mirror", job.result)
                    sources, indices = [given], _all_of(given)
                compute(given, indices)
            return Route(space, job, sources, coordinates, output, bound).fill(part)

    def _needed(
        self, job: Job, given: _Chunks, coordinates: Sequence[Source], bound: int | None
    ) -> list[Index]:
        if 0 in given.shape:
            return []
        if not coordinates:
            return given.grid.under(job.region(tuple(slice(0, extent) for extent in job.shape)))
        step = min((bound or sys.maxsize) // (_SORTING_BYTES * len(job.given)), _MANY_POINTS)
        tile = da.core.normalize_chunks("auto", job.shape, max(step, 1), np.uint8)
        found: set[Index] = set()
        grid, count = Grid(tile), len(_all_of(given))
        for box in map(grid.box, grid.indices()):
            if len(found) == count:
                break
            rows = storage.coordinates_in(self.space, coordinates, box)
            found.update(graphs.chunks_for_points(job, given.grid, rows, len(rows[0])))
        return sorted(found)

    def _lazy_result(self, job: Job, given: _Chunks, count: int) -> _Chunks:
        """It waits in place of a far larger input, in about as many chunks as are read of that."""
        share = (math.prod(job.shape) / count) ** (1 / len(job.shape))
        call = lazy.LazyCall(given.lazy, job.result, self._device, None, None, math.ceil(share))
        return _Chunks(call.fill(self._new_job, job.shape, ()))
