"""The launches of ``group_shaders``: how threads share a pass, and how its tensors lie."""

import math
from typing import NamedTuple

from numbatex.ir.program import F32, I32, I64
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.sampling.grids import Sampling
from numbatex.sampling.groups import Layout
from numbatex.scatter import group_shaders
from numbatex.scatter.group_adds import Adding
from numbatex.scatter.group_shaders import Threads
from numbatex.scatter.routes import Grid, Route
from numbatex.shaders import frames
from numbatex.shaders.own import OwnShader
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import Workspace

#: This many threads fill a large GPU. Lanes spoil reads from planes, so they stop at fewer.
_ENOUGH_THREADS, _FEWEST_THREADS = 2**18, 2**16
#: A group's taps have to fit in registers.
_MOST_READS = 32
#: Offsets in such a tensor fit 32 bits, even those of taps that are just outside.
_NARROW_SPAN = 2**30
#: A warp covers 16 x 2 samples of a picture.
_TILE = "xxxxyxyy"


class Tensor(NamedTuple):
    """A view whose axes are the batch, the channels and the rest."""

    view: View
    #: Whether the channels are last, and go on to a whole group in memory.
    is_padded: bool = False

    @property
    def steps(self) -> Shape:
        return tuple(stride // self.view.dtype.itemsize for stride in self.view.strides)

    @property
    def is_last(self) -> bool:
        """Whether it has several channels side by side."""
        return self.steps[1] == 1 < self.view.shape[1]

    @property
    def span(self) -> int:
        last = sum((n - 1) * step for n, step in zip(self.view.shape, self.steps))
        return last + (self.steps[-1] - self.view.shape[1] + 1 if self.is_padded else 1)

    @property
    def memory(self) -> View:
        return views.restrided(self.view, (self.span,), (self.view.dtype.itemsize,))

    def passed(self) -> tuple[View, Shape, Shape]:
        return self.memory, self.view.shape, self.steps

    def has_vectors(self, width: int) -> bool:
        view, (batch, channel, *others) = self.view, self.steps
        places = views.address_of(view) // view.dtype.itemsize, batch, *others
        is_whole = self.is_padded or view.shape[1] % width == 0
        is_aligned = math.gcd(*places) % width == 0 and width in (2, 4, 8)
        return channel == 1 and is_whole and is_aligned and view.dtype.itemsize > 1

    def layout(self, width: int, vectors: bool = True) -> Layout:
        channels = self.view.shape[1]
        unit = "channel" if self.is_last else "x" if self.steps[-1] == 1 else ""
        if vectors and self.has_vectors(width):
            unit = "vector"
        is_whole = unit == "vector" or channels % width == 0
        return Layout(width, is_whole, unit, I32 if self.span < _NARROW_SPAN else I64)


def packed(memory: View, shape: Shape) -> Tensor:
    """``memory`` has the shape's texels, each with as many channels or more."""
    count, channels, *extents = shape
    padded = math.prod(memory.shape) // math.prod((count, *extents))
    view = views.reshaped(memory, (count, *extents, padded))[
        (*[slice(None)] * (len(shape) - 1), slice(channels))
    ]
    return Tensor(view.transpose((0, len(shape) - 1, *range(1, len(shape) - 1))), True)


def _merged(given: list[Tensor], keeps_rows: bool) -> list[Tensor]:
    """The tensors, with as few axes after the channels as their steps allow."""
    shape = given[0].view.shape
    extents, kept = list[int](), list[int]()
    for axis in [axis for axis in range(2, len(shape)) if shape[axis] > 1] or [len(shape) - 1]:
        is_even = bool(kept) and all(
            t.steps[kept[-1]] == shape[axis] * t.steps[axis] for t in given
        )
        if is_even and not (keeps_rows and axis == len(shape) - 1):
            extents[-1], kept[-1] = extents[-1] * shape[axis], axis
        else:
            extents, kept = [*extents, shape[axis]], [*kept, axis]
    return [
        each._replace(
            view=views.restrided(
                each.view,
                (*each.view.shape[:2], *extents),
                tuple(each.view.strides[axis] for axis in (0, 1, *kept)),
            )
        )
        for each in given
    ]


def _has_same_steps(first: Tensor, second: Tensor) -> bool:
    return all(a == b or n == 1 for a, b, n in zip(first.steps, second.steps, first.view.shape))


def _bits_for(count: float) -> int:
    return max(math.ceil(math.log2(count)), 0)


class Sums(NamedTuple):
    totals: Tensor
    #: What rounding has lost, flat and laid out as the totals are. Without it, additions are plain.
    lost: View | None = None
    #: For each sample, whether its additions need compensating. With no such array, all do.
    flags: tuple[View, ...] = ()


class _Shares(NamedTuple):
    shape: Shape
    tile: str
    bits: tuple[int, int]


def _by_coordinate(grid: View) -> Tensor:
    return Tensor(grid.transpose((0, grid.ndim - 1, *range(1, grid.ndim - 1))))


class Groups:
    """It launches shaders at one grid's samples."""

    def __init__(self, space: Workspace, plan: Sampling, grid: View, aligned: int, route: Route):
        self._space, self._plan, self._aligned, self._route = space, plan, aligned, route
        self._grid = _by_coordinate(grid)

    def _width(self, tensor: Tensor, most: int = 4) -> int:
        most = min(max(_MOST_READS // self._plan.taps, 1), most)
        vectors = (n for n in (8, 4, 2) if n <= most and tensor.has_vectors(n))
        groups = -(-tensor.view.shape[1] // most)
        return next(vectors, -(-tensor.view.shape[1] // groups))

    def _read_width(self, image: Tensor) -> int:
        if self._plan.taps == 1 or (image.is_last and image.view.shape[1] >= 32):
            return self._width(image, 8)
        # Where samples are scattered, reading several planes at once takes up to a fifth longer.
        return self._width(image) if image.is_last else 1

    def _over(self, source: Tensor, *given: Tensor, in_lines: bool = False) -> list[Tensor]:
        """The grid and the tensors, with their samples' axes as the threads will take them."""
        columns = self._grid.view.shape[-1]
        is_picture = self._route.grid is Grid.DENSE and self._plan.axes == 2 and not in_lines
        # Square blocks help where a picture is turned, unless a texel fills whole sectors anyway.
        is_narrow = not source.is_last or source.view.shape[1] <= 4
        keeps_rows = is_picture and is_narrow and -columns % 32 <= columns // 6
        return _merged([self._grid, *given], keeps_rows)

    def _shares(
        self, over: Tensor, source: Tensor, width: int, in_one_warp: bool = False, split: int = 1
    ) -> _Shares:
        """For threads that run over one tensor's last axes, and reach into the other's channels."""
        (count, _, *extents), channels = over.view.shape, source.view.shape[1]
        groups, lane_bits, chunk_bits = -(-channels // width), 0, 0
        threads, most_bits = count * math.prod(extents) * split, groups.bit_length() - 1
        if self._space.on_gpu and source.is_last:
            lane_bits = _bits_for(min(groups, 8 if width == 1 else 4))
        if self._space.on_gpu and in_one_warp:
            wanted = _bits_for(min(_FEWEST_THREADS / threads, 32 // split))
            lane_bits = max(lane_bits, min(wanted, most_bits))
        elif self._space.on_gpu:
            # Chunks run one after another, so few planes at a time compete for the caches.
            each = 8 if self._route.grid is Grid.DENSE or source.is_last else 4
            wanted = _bits_for(max(_ENOUGH_THREADS / threads, channels / each))
            chunk_bits = max(min(wanted, most_bits) - lane_bits, 0)
        shape = count << chunk_bits, *extents[:-1], extents[-1] * split << lane_bits
        if len(extents) == 1 and shape[-1] >= 4 * frames.THREADS:
            tile = frames.LINE
        else:
            tile = _TILE if len(extents) > 1 and shape[-1] == extents[-1] else frames.TILE_IN_ROWS
        return _Shares(shape, tile, (chunk_bits, lane_bits))

    def _threads(self, shares: _Shares, width: int, *given: Tensor) -> Threads:
        """The first of the tensors is the grid, and the last has the channels."""
        index = I32 if max(each.span for each in given) < _NARROW_SPAN else I64
        channels, bits = given[-1].view.shape[1], sum(shares.bits)
        layout = Layout(width, channels % width == 0, "", index)
        loops = -(-channels // width) != 1 << bits
        return Threads(self._plan, layout, shares.tile, bits > 0, loops, given[0].is_last)

    def _run(self, shader: OwnShader, shares: _Shares, grid: Tensor, *given: object) -> None:
        arguments = shares.bits, grid.passed(), self._aligned, *given
        self._space.run(shader, arguments, None, shares.shape)

    def copy(self, source: Tensor, target: Tensor) -> None:
        """One of the two is packed."""
        source, target = _merged([source, target], False)
        last = source if source.is_padded else target
        width = next((n for n in (4, 2) if last.has_vectors(n)), 1)
        shares = self._shares(source, last, width)
        shader = group_shaders.copy(source.layout(width), target.layout(width), shares.tile)
        self._space.run(shader, (shares.bits, source.passed(), target.passed()), None, shares.shape)

    def sample(self, image: Tensor, out: View) -> None:
        (grid, samples), width = self._over(image, Tensor(out)), self._read_width(image)
        shares = self._shares(grid, image, width)
        threads = self._threads(shares, width, grid, samples)
        shader = group_shaders.forward(threads, image.layout(width))
        self._run(shader, shares, grid, image.passed(), samples.passed())

    def slopes(self, gradient: View, image: Tensor, out: View) -> None:
        grid, by_grid, samples = self._over(image, _by_coordinate(out), Tensor(gradient))
        is_picture = self._route.grid is Grid.DENSE and self._plan.axes == 2
        has_groups = image.is_last or (is_picture and image.view.shape[1] > 2)
        width = self._width(image) if has_groups else 1
        shares = self._shares(grid, image, width, in_one_warp=True)
        threads = self._threads(shares, width, grid, by_grid, samples)
        shader = group_shaders.backward(threads, image.layout(width), None, self._space.on_gpu)
        self._run(shader, shares, grid, samples.passed(), (image.passed(), by_grid.passed()), ())

    def at_taps(self, *given: Tensor) -> None:
        """Clear the taps of one tensor, or copy them from one to another."""
        (grid,), width = _merged([self._grid], False), self._width(given[0])
        shares = self._shares(grid, given[0], width)
        layouts = (each.layout(width) for each in given)
        shader = group_shaders.at_taps(self._threads(shares, 1, grid), *layouts)
        self._run(shader, shares, grid, tuple(each.passed() for each in given))

    def find_crowds(self, lost: Tensor, table: View, flags: View) -> None:
        grid, out = _merged([self._grid, Tensor(flags)], False)
        shares = self._shares(grid, out, 1)
        layout = lost.layout(self._width(lost) if lost.is_padded else 1)
        shader = group_shaders.find_crowds(self._threads(shares, 1, grid), layout)
        self._run(shader, shares, grid, lost.passed(), table, out.passed())

    def _adding(self, sums: Sums, has_vector_atomics: bool) -> Adding:
        totals, route = sums.totals, self._route
        if not totals.is_padded:
            layout = totals.layout(1 if route.passes_on else self._width(totals), vectors=False)
        elif has_vector_atomics and totals.view.dtype == F32:
            layout = totals.layout(self._width(totals))
        else:
            layout = totals.layout(1)  # Then neighbouring lanes add to neighbouring floats.
        return Adding(layout, sums.lost is not None, route.splits, route.joins, route.passes_on)

    def add(
        self, gradient: View, sums: Sums, has_vector_atomics: bool, *slopes: tuple[Tensor, View]
    ) -> None:
        """Given the image and an array for it, this makes the grid's gradient too."""
        (totals, lost, flags), how = sums, self._adding(sums, has_vector_atomics)
        others = [_by_coordinate(out) for _, out in slopes] + [Tensor(x) for x in flags]
        grid, *others, samples = self._over(
            totals, *others, Tensor(gradient), in_lines=how.passes_on
        )
        width, split = how.layout.width, len(self._plan.basis.offsets) if how.splits else 1
        shares = self._shares(grid, totals, width, bool(slopes), split)
        threads = self._threads(shares, width, grid, *others, samples)
        layout = slopes[0][0].layout(width) if slopes else None
        if slopes and not totals.is_padded:
            how = how._replace(is_like_image=_has_same_steps(slopes[0][0], totals))
        resident = self._route.resident_blocks(width, bool(slopes))
        shader = group_shaders.backward(threads, layout, how, self._space.on_gpu, resident)
        # Without losses the shader takes any arrays in their place.
        losses = (totals.memory,) * 2 if lost is None else (lost, lost.view(I32))
        for_sums = totals.passed(), *losses, others[-1].passed() if flags else ()
        for_slopes = (slopes[0][0].passed(), others[0].passed()) if slopes else ()
        self._run(shader, shares, grid, samples.passed(), for_slopes, for_sums)
