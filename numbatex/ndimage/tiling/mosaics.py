"""Some of the chunks of a dask array, which stand for the whole of it within one task."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from numbatex.ndimage.tiling import regions, storage
from numbatex.ndimage.tiling.regions import Box, Region
from numbatex.ndimage.tiling.storage import Stored
from numbatex.runtime import adapters
from numbatex.runtime.views import View
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import Workspace

#: A chunk's place in the grid of chunks.
Index: TypeAlias = tuple[int, ...]
#: Gives the chunks at those places, with None for any that the task has no use for.
Fetch: TypeAlias = Callable[[list[Index]], Sequence[Any]]


class Grid:
    """``chunks`` lists the extent of each chunk along each axis, as dask does."""

    def __init__(self, chunks: Sequence[Sequence[int]]) -> None:
        self._edges = [[0, *itertools.accumulate(map(int, sizes))] for sizes in chunks]
        self.shape: Shape = tuple(edges[-1] for edges in self._edges)
        self.has_empty_chunks = any(0 in sizes for sizes in chunks)
        self.largest: Shape = tuple(max(*sizes, 1) for sizes in chunks)

    def indices(self) -> Iterator[Index]:
        return itertools.product(*(range(len(edges) - 1) for edges in self._edges))

    def box(self, index: Index) -> Box:
        return tuple([slice(edges[i], edges[i + 1]) for edges, i in zip(self._edges, index)])

    def corners(self) -> list[np.ndarray]:
        """The starts and the stops of every chunk, with one more axis for their numbers."""
        sides = [edges[:-1] for edges in self._edges], [edges[1:] for edges in self._edges]
        return [np.stack(np.meshgrid(*side, indexing="ij"), axis=-1) for side in sides]

    def under(self, region: Region | None) -> list[Index]:
        """The chunks that hold any of it."""
        if region is None:
            return []
        rows = []
        for edges, runs in zip(self._edges, region):
            row: dict[int, None] = {}  # Both runs may reach one chunk.
            for run in runs:
                first, end = (
                    bisect.bisect(edges, run.start) - 1,
                    bisect.bisect_left(edges, run.stop),
                )
                row.update({i: None for i in range(first, end) if edges[i] < edges[i + 1]})
            rows.append(row)
        return list(itertools.product(*rows))


class Mosaic(Stored):
    """``like`` is an array of the chunks' own kind."""

    def __init__(self, grid: Grid, dtype: np.dtype, like: Any, fetch: Fetch) -> None:
        self._grid, self._fetch = grid, fetch
        self.shape, self.dtype, self.chunks = grid.shape, dtype, grid.largest
        self.like, self.on_gpu = like, adapters.of(like).is_on_gpu(like)

    def pieces(self, space: Workspace, box: Box) -> Iterator[tuple[Box, View]]:
        indices = self._grid.under(tuple((range(part.start, part.stop),) for part in box))
        for index, chunk in zip(indices, self._fetch(indices)):
            own = self._grid.box(index)
            shared = tuple(
                slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, own)
            )
            if chunk is None:  # It is within the bounds of the positions, but no tap reaches it.
                yield shared, np.broadcast_to(self.dtype.type(0), regions.extents_of(shared))
                continue
            storage.refuse_masked(chunk, "chunk of a dask array")
            view = space.view(chunk)
            self.require_form(view, own, "chunk of a dask array")
            yield (
                shared,
                view[regions.within(tuple((range(p.start, p.stop),) for p in own), shared)],
            )
