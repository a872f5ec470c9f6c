"""The graph of a call on dask arrays. Each chunk of the result is one task."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull

from numbatex.handle import Device
from numbatex.ndimage import guarded
from numbatex.ndimage.calls import Call
from numbatex.ndimage.tiling import lineage, mappings, regions
from numbatex.ndimage.tiling.jobs import Job
from numbatex.ndimage.tiling.layouts import Costs, require_one_tile
from numbatex.ndimage.tiling.mosaics import Grid, Index, Mosaic
from numbatex.ndimage.tiling.points import Points
from numbatex.ndimage.tiling.regions import Box
from numbatex.ndimage.tiling.storage import Stored
from numbatex.runtime import adapters
from numbatex.spec.geometry import Shape

#: Up to this size, an input may as well be held whole while the result is computed.
_SMALL_BYTES = 256 << 20


class MappedFile(Stored):
    """A memmap, which goes to a worker as the name of its file if that would open the same data."""

    def __reduce__(self) -> tuple[Any, ...]:
        array, root = self.array, mappings.memmap_under(self.array)
        file = mappings.file_under(array)
        if root is None or root.mode == "c" or file is None or file.path is None:
            return MappedFile, (array,)
        if root.flags.writeable:  # A worker on another machine sees only what is in the file.
            root.flush()
        start = root.offset + array.ctypes.data - root.ctypes.data
        return _reopened, (file.path, array.shape, array.dtype, start, array.strides)


def _reopened(path: str, shape: Shape, dtype: np.dtype, start: int, strides: Shape) -> MappedFile:
    return MappedFile(np.ndarray(shape, dtype, np.memmap(path, mode="r"), start, strides))


class _Computing:
    """Reads chunks within a task when they turn out to be needed."""

    def __init__(self, array: da.Array) -> None:
        (optimised,) = dask.optimize(array)
        self._graph, self._name = dict(optimised.__dask_graph__()), optimised.name

    def __call__(self, indices: list[Index]) -> Sequence[Any]:
        keys = [(self._name, *index) for index in indices]
        chunks: Sequence[Any] = dask.get(cull(self._graph, keys)[0], keys)
        return chunks


class Recipe(NamedTuple):
    """What the tasks of one call have in common."""

    new_job: Callable[..., Job]
    result: np.dtype
    device: Device
    max_memory: int | None
    #: These describe a dask input.
    grid: Grid | None
    dtype: np.dtype
    like: Any


def _mosaic(recipe: Recipe, indices: list[Index], given: Sequence[Any]) -> Mosaic:
    assert recipe.grid is not None
    like = given[0] if given else recipe.like
    return Mosaic(recipe.grid, recipe.dtype, like, partial(_among, dict(zip(indices, given))))


def _among(chunks: dict[Index, Any], wanted: list[Index]) -> list[Any]:
    return list(map(chunks.get, wanted))


def _chunk(recipe: Recipe, box: Box, indices: list[Index] | None, given: Any, where: Any) -> Any:
    """``given`` is the input's chunks at those indices, or with none the input itself."""
    if indices is not None:
        given = _mosaic(recipe, indices, given)
    with Call(given, recipe.result, recipe.device, None, recipe.max_memory) as call:
        coordinates = tuple(map(call.source, where))
        return call.fill(recipe.new_job, regions.extents_of(box), coordinates, box)


def _stacked_box(array: Any, box: Box) -> Box:
    return (*(slice(0, extent) for extent in array.shape[: -len(box)]), *box)


def chunks_for_points(
    job: Job, grid: Grid, coordinates: Sequence[np.ndarray], size: int
) -> list[Index]:
    rows = [row for array in coordinates for row in array.reshape(-1, size)]
    points = Points(job.axes, rows, grid.largest)
    groups = points.groups(lambda group: points.halves(group) if points.spans_chunks(group) else [])
    return sorted({index for group in groups for index in grid.under(group.region)})


def _reached(recipe: Recipe, box: Box, where: Sequence[Any]) -> list[Index]:
    """The input's chunks that the coordinates of one box need."""
    assert recipe.grid is not None
    if not (size := math.prod(regions.extents_of(box))) or 0 in recipe.grid.shape:
        return []
    job = recipe.new_job(recipe.result.newbyteorder("="))
    on_host = [np.asarray(adapters.of(array).to_host(array)) for array in where]
    return chunks_for_points(job, recipe.grid, on_host, size)


def _planned_chunk(recipe: Recipe, box: Box, indices: list[Index], given: Any, where: Any) -> Any:
    if not set(indices).issuperset(_reached(recipe, box, where)):
        raise RuntimeError(
            "the coordinates are not what they were when map_coordinates was called, and it chose "
            "the input's chunks by those. Persist or store coordinates that are random."
        )
    return _chunk(recipe, box, indices, given, where)


class Graph:
    def __init__(
        self, name: str, recipe: Recipe, given: Any, coordinates: Sequence[Any], chunks: Any
    ) -> None:
        self.name, self._recipe, self._given, self._grid = name, recipe, given, Grid(chunks)
        self._job = recipe.new_job(recipe.result.newbyteorder("="))
        self._tasks: dict[Any, Any] = {}
        self._arguments = given, *coordinates
        self._coordinates = [self._chunked(array, chunks) for array in coordinates]
        self._are_known = not any(isinstance(array, da.Array) for array in self._coordinates)
        self._collections = [array for array in self._coordinates if isinstance(array, da.Array)]
        #: The key of the whole input, unless each task is handed chunks of it.
        self._whole: str | None = None
        #: For each chunk of the result, the input's that its dask coordinates were found to need.
        self._plan: dict[Index, list[Index]] = {}
        if recipe.grid is None:
            self._pass_whole(given)
            return
        if recipe.max_memory is not None and 0 not in self._grid.shape:
            self._require_one_tile(recipe.grid, recipe.max_memory)
        if self._are_known:
            self._collections.append(given)
        else:
            self._reach_by_lazy_points(recipe.grid, coordinates)

    def _reach_by_lazy_points(self, grid: Grid, coordinates: Sequence[Any]) -> None:
        """A graph's edges are fixed before it runs, but only the coordinates tell which it needs.

        Chunks that are computed must come from the scheduler, which makes each of them just once.
        """
        given, recipe = self._given, self._recipe
        if given.npartitions > 1 and lineage.is_only_read(given):
            self._pass_whole(Mosaic(grid, given.dtype, recipe.like, _Computing(given)))
            return
        lazy = [array for array in coordinates if isinstance(array, da.Array)]
        is_large = given.nbytes > _SMALL_BYTES
        if given.npartitions > 1 and (is_large or all(map(lineage.is_computed, lazy))):
            self._plan = self._planned()
        else:
            indices = list(grid.indices())
            self._pass_whole((partial(_mosaic, recipe, indices), self._keys(indices)))
        self._collections.append(given)

    def _planned(self) -> dict[Index, list[Index]]:
        """It computes the coordinates now, and keeps none of them."""
        name, indices = f"needs-of-{self.name}", list(self._grid.indices())
        tasks: dict[Any, Any] = {
            (name, *i): (partial(_reached, self._recipe, self._grid.box(i)), self._where(i))
            for i in indices
        }
        tasks[name] = list, list(tasks)
        graph = HighLevelGraph.from_collections(name, tasks, self._collections)
        return dict(zip(indices, Delayed(name, graph).compute()))

    def _require_one_tile(self, grid: Grid, max_memory: int) -> None:
        """Each task checks this for its own device, but a mistake should show at once."""
        source = Mosaic(grid, self._recipe.dtype, None, list)
        target = np.broadcast_to(self._recipe.result.type(0), self._grid.largest)
        require_one_tile(Costs(self._job, [source], (), target, False), max_memory)

    def _pass_whole(self, given: Any) -> None:
        self._whole = f"input-of-{self.name}"
        self._tasks[self._whole] = given

    @staticmethod
    def _chunked(array: Any, chunks: Any) -> Any:
        """Coordinates that are not in memory become a dask array with the result's chunks."""
        own = (*(-1 for _ in array.shape[: -len(chunks)]), *chunks)
        if isinstance(array, da.Array):
            return array.rechunk(own)
        if isinstance(array, Stored):
            return da.from_array(array, own, name=False, meta=np.empty(0, array.dtype))
        return array

    @cached_property
    def _readers(self) -> np.ndarray | None:
        """``Job.mapped_back`` of the input's chunks, with the greatest indices negated."""
        grid = self._recipe.grid
        assert grid is not None
        found = None if grid.has_empty_chunks else self._job.mapped_back(*grid.corners())
        return None if found is None else found * np.repeat([1, -1], len(grid.shape))

    def _chunks_for_box(self, grid: Grid, box: Box) -> list[Index]:
        """A turned box does without the chunks in the corners of its bounds."""
        axes, bounds = self._job.axes, self._job.bounds(box)
        indices = grid.under(regions.region_of(axes, bounds))
        is_near = all(axis.stays_near(*pair) for axis, pair in zip(axes, bounds))
        if len(indices) < 4 or not is_near or self._readers is None:
            return indices
        readers = self._readers[tuple([slice(a, b + 1) for a, b in zip(indices[0], indices[-1])])]
        limits = [part.stop - 1 for part in box] + [-part.start for part in box]
        return list(itertools.compress(indices, (readers <= limits).all(axis=-1).ravel().tolist()))

    def _keys(self, indices: list[Index]) -> list[Any]:
        return [(self._given.name, *index) for index in indices]

    def _where(self, index: Index) -> list[Any]:
        where: list[Any] = []
        for array in self._coordinates:
            if isinstance(array, da.Array):
                where.append((array.name, *(0,) * (array.ndim - len(index)), *index))
            else:  # The task's needs are worked out now, so later changes must not reach it.
                where.append(array[_stacked_box(array, self._grid.box(index))].copy())
        return where

    def _task(self, index: Index) -> tuple[Any, ...]:
        box, grid, where = self._grid.box(index), self._recipe.grid, self._where(index)
        if self._whole is not None or grid is None:
            return partial(_chunk, self._recipe, box, None), self._whole, where
        size = math.prod(regions.extents_of(box))
        if not size or 0 in grid.shape:
            indices = []
        elif not where:
            indices = self._chunks_for_box(grid, box)
        elif self._are_known:
            indices = chunks_for_points(self._job, grid, where, size)
        else:
            indices = self._plan[index]
        compute = _chunk if self._are_known else _planned_chunk
        return partial(compute, self._recipe, box, indices), self._keys(indices), where

    def finished(self) -> HighLevelGraph:
        for index in self._grid.indices():
            self._tasks[self.name, *index] = self._task(index)
        layer = guarded.Layer(self._tasks, self._arguments)
        return HighLevelGraph.from_collections(self.name, layer, self._collections)
