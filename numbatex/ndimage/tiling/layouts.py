"""The shape of a call's tiles: the one that moves the least, among those that fit in memory."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from numbatex.ndimage.tiling import storage
from numbatex.ndimage.tiling.jobs import Job
from numbatex.ndimage.tiling.storage import Source, Stored
from numbatex.spec.geometry import Shape

#: One tile can be read, one computed and one written at the same time.
LANES = 3
#: Python's time for a tile, as the bytes that could be moved in it.
OVERHEAD_BYTES = 1 << 20
#: A chunk that is written in parts is read, decoded and encoded again for each, which is slower.
_REWRITING = 4
#: Its objects for one.
_OBJECT_BYTES = 2 << 10
#: Up to this size, a block crosses the bus through a copy of its own, and not the pinned buffers.
_UNSTAGED_BYTES = 8 << 20
SMALL_BYTES = 16 << 20
#: Larger tiles gain little, and fewer of them overlap less and answer an interrupt later.
_AMPLE_BYTES = 512 << 20
_MOST_TAPS_ON_CPU = 1 << 29
#: What sorting a point into its group takes: for each of its coordinates, and for its indices.
_COORDINATE_BYTES, _POINT_BYTES = 32, 40


class Layout(NamedTuple):
    tile: Shape
    lanes: int
    #: The bytes that a lane has for its block of the input, and for the work on that.
    room: int
    #: Whether that room serves one lane at a time, while another only writes its tile.
    takes_turns: bool = False


def moved_bytes(source: Source, grain: Shape, block: Shape) -> float:
    """What reading a block costs on average, if it may start anywhere within a grain."""
    sizes = (min(n + unit - 1, extent) for n, unit, extent in zip(block, grain, source.shape))
    return math.prod(sizes) * source.dtype.itemsize


class Costs:
    """Each figure for memory is a bound for the host and for the GPU alike."""

    def __init__(
        self,
        job: Job,
        sources: Sequence[Source],
        coordinates: Sequence[Source],
        target: Source,
        on_gpu: bool,
    ) -> None:
        self._job, self._sources, self._coordinates = job, sources, coordinates
        self._target, self._on_gpu = target, on_gpu
        self._grains = [storage.grain_of(source) for source in sources]
        self._target_grain = storage.grain_of(target)
        # Tiles that follow the input's chunks read each just once along any axis that stays.
        alike = [storage.chunks_of(array) for array in (target, *coordinates, *sources)]
        rank = len(target.shape)
        self._steps = next((c[-rank:] for c in alike if c and len(c) >= rank), (1,) * rank)

    def _held(self, array: Source, shape: Shape) -> int:
        """Beside the block that is computed with, a store has its own copy of it."""
        nbytes = math.prod(shape) * array.dtype.itemsize
        crosses_bus = self._on_gpu and not storage.is_on_gpu(array)
        return nbytes * (1 + isinstance(array, Stored)) + crosses_bus * min(nbytes, _UNSTAGED_BYTES)

    def _scratch(self, block: Shape) -> int:
        return self._job.scratch(block, not any(map(storage.is_on_gpu, self._sources)))

    def block_memory(self, block: Shape) -> int:
        return sum(self._held(source, block) for source in self._sources) + self._scratch(block)

    def _tile_memory(self, tile: Shape) -> int:
        job, each = self._job, 0
        if job.takes_points:
            each = 2 * job.result.itemsize + _POINT_BYTES + len(job.given) * _COORDINATE_BYTES
        return self._held(self._target, tile) + math.prod(tile) * each + _OBJECT_BYTES

    def memory(self, tile: Shape) -> int:
        read = self._job.most_read(tile)
        own, block = self._tile_memory(tile), self.block_memory(read)
        own += 0 if self._on_gpu else self._job.table_memory(read, tile)
        # Nothing is known yet of where points lie, so half of the memory is kept for their blocks.
        return own + (max(block, own) if self._job.takes_points else block)

    def read_cost(self, block: Shape) -> float:
        reads = zip(self._sources, self._grains)
        return OVERHEAD_BYTES + sum(moved_bytes(source, grain, block) for source, grain in reads)

    def count(self, tile: Shape) -> int:
        return math.prod(-(-extent // n) for extent, n in zip(self._target.shape, tile))

    def cost(self, tile: Shape) -> float:
        """Of the whole call, in bytes moved. A part of a chunk is written at the price of all."""
        target, block = self._target, self._job.most_read(tile)
        written = math.prod(-(-n // unit) * unit for n, unit in zip(tile, self._target_grain))
        each = self.read_cost(block) + written * target.dtype.itemsize + self._scratch(block)
        sizes = zip(tile, storage.chunks_of(target) or (), target.shape)
        splits_chunks = any(n < min(chunk, extent) for n, chunk, extent in sizes)
        return self.count(tile) * each * (_REWRITING if splits_chunks else 1)

    def _halves(self, tile: Shape) -> Iterator[Shape]:
        for axis, (extent, step) in enumerate(zip(tile, self._steps)):
            unit = step if extent > step else 1
            if extent > 1:
                yield (*tile[:axis], -(-extent // (2 * unit)) * unit, *tile[axis + 1 :])

    def shrinking(self) -> Iterator[tuple[float, Shape]]:
        """Ever smaller tiles with their costs, from the whole result down to one element."""
        tile = self._target.shape
        yield self.cost(tile), tile
        while halves := list(self._halves(tile)):
            # Points that are neighbours in the result tend to be so in the input.
            cost, _, tile = min((self.cost(half), sum(half), half) for half in halves)
            yield cost, tile

    def _grown(self, tile: Shape) -> Iterator[Shape]:
        """Half as long again along one axis, in tiles of even size."""
        for axis, (n, step, extent) in enumerate(zip(tile, self._steps, self._target.shape)):
            count = math.ceil(extent / (n * 1.5))
            longer = min(-(-extent // (count * step)) * step, extent)
            if longer > n:
                yield (*tile[:axis], longer, *tile[axis + 1 :])

    def _cheapest(self, budget: int, takes_turns: bool) -> tuple[float, Shape] | None:
        most_elements = math.inf if self._on_gpu else max(_MOST_TAPS_ON_CPU // self._job.taps, 1)

        def fits(tile: Shape) -> bool:
            needed = self.memory(tile) + takes_turns * self._tile_memory(tile)
            return needed <= budget and math.prod(tile) <= most_elements

        best = None
        for cost, tile in self.shrinking():
            if fits(tile) and (best is None or cost < best[0]):
                best = cost, tile
            elif best is not None:  # Smaller tiles only cost more from here on.
                break
        if best is None:
            return None
        # Halving may have left nearly half of the budget unused.
        return min(
            [best, *((self.cost(tile), tile) for tile in filter(fits, self._grown(best[1])))]
        )

    def least_memory(self) -> int:
        """A tile that is much smaller than its margins would read them again without end."""
        whole, one = self._target.shape, (1,) * len(self._target.shape)
        return min(2 * self.memory(one), self.memory(whole))

    def is_small(self, budget: int) -> bool:
        """Whether the result is one tile, and so little that a search would not pay."""
        return not self._job.takes_points and self.memory(self._target.shape) <= min(
            budget, SMALL_BYTES
        )

    def layout(self, budget: int, lanes: int) -> Layout:
        """The budget is at least ``least_memory``."""
        if self.is_small(budget):
            return Layout(self._target.shape, 1, budget)
        # Each may cost so much more than the last and still be taken, for the sake of overlapping.
        ways = [(lanes, min(budget // lanes, _AMPLE_BYTES), 3.0), (lanes, budget // lanes, 2.0)]
        in_memory = all(isinstance(source, np.ndarray) for source in self._sources)
        if self._on_gpu and lanes > 1 and in_memory and not self._job.takes_points:
            # Uploads take most of the time and go one at a time, so their bytes count for most.
            ways = [(*ways[0][:2], 1.4), (*ways[1][:2], 1.3), (2, budget, 1.25)]
        choices = []
        for count, room, allowance in (*ways, (1, budget, 1)):
            takes_turns = count * room > budget
            if found := self._cheapest(room, takes_turns):
                cost, tile = found
                room -= self._tile_memory(tile) * (1 + takes_turns)
                layout = Layout(tile, min(count, self.count(tile)), room, takes_turns)
                if self.count(tile) == 1:
                    return layout
                choices.append((cost / allowance, layout))
        return min(choices)[1]


def require_one_tile(costs: Costs, max_memory: int) -> None:
    if (least := costs.least_memory()) > max_memory:
        raise ValueError(
            f"max_memory={max_memory} is too small: the smallest tile of this call takes {least} "
            "bytes. Pass many times that, or None to use what is free."
        )
