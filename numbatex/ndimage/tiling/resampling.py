"""The job of the five resampling functions."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from numbatex.ndimage.resampler import Method, Part, Resampler, Tile
from numbatex.ndimage.tiling import regions
from numbatex.ndimage.tiling.jobs import Job, Target
from numbatex.ndimage.tiling.regions import SLACK, Axis, Bounds, Box, Region
from numbatex.resamplers import prefilter, rows
from numbatex.resamplers.affine import Affine
from numbatex.resamplers.reuse import NO_REUSE, Reuse
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.sampling.boundaries import MODES
from numbatex.sampling.precision import working_precision
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import Workspace


class Resample(Job):
    """With no map, it takes coordinates. ``prepared`` has the parts of a prepared input."""

    def __init__(
        self,
        given: Shape,
        dtype: np.dtype,
        shape: Shape,
        method: Method,
        affine: Affine | None,
        result: np.dtype,
        prepared: Sequence[Part] = (),
    ) -> None:
        self.given, self.dtype, self.shape, self.result = given, dtype, shape, result
        self._method, self._affine, self._prepared = method, affine, prepared
        self.resampler = Resampler(given, dtype, shape, result, method, bool(prepared))
        self._variant, self._numbers = self.resampler.encode(affine)
        self.takes_points, self.taps = (
            affine is None,
            (method.order + 1) ** sum(self._variant.moving),
        )

    @property
    def filters(self) -> bool:
        resampler, variant = self.resampler, self._variant
        return resampler.filters(variant) and not resampler.uses_prepared(variant)

    @property
    def may_filter_first(self) -> bool:
        """Whether its coefficients are those of a prepared input, in one part."""
        is_own = working_precision(self.dtype, self.result) == working_precision(self.dtype)
        return is_own and self.dtype.kind != "c" and all(self._variant.moving)

    def filtered_first(self, space: Workspace, samples: View) -> "Resample":
        """The same job, which holds the coefficients of the whole input and takes no blocks."""
        axes, work = range(samples.ndim), working_precision(self.dtype)
        parts = self._method.coefficients(space, samples, 0, axes, work), samples
        form = self.given, self.dtype, self.shape, self._method, self._affine, self.result
        return Resample(*form, parts)

    def new_axes(self) -> list[Axis]:
        method, work = self._method, working_precision(self.dtype, self.result)
        half, axes = method.order // 2, []
        padding = max(method.padding(part, work) for part in (0, 1))
        for index, (extent, moves) in enumerate(zip(self.given, self._variant.moving)):
            axis = Axis(extent, MODES[method.mode], half, half + 1, padding)
            if not moves:
                axis = Axis(extent, MODES["nearest"])
            elif self.filters:
                columns = math.prod(self.given[index + 1 :])
                axis = axis.filtered(method.order, work, columns)
            axes.append(axis)
        return axes

    @cached_property
    def _rows(self) -> list[tuple[float, float, list[tuple[int, float]]]]:
        """For each axis: the first position, its uncertainty, and the factors that are not zero."""
        assert self._affine is not None
        rows, before = [], self._affine.before
        for offset, row in zip(self._affine.offsets, self._affine.rows):
            factors = [(axis, factor) for axis, factor in enumerate(row) if factor]
            terms = [offset, *(factor * before[axis] for axis, factor in factors)]
            reach = sum(map(abs, terms)) + sum(abs(f) * self.shape[axis] for axis, f in factors)
            # With no slack, a whole shift reads nothing of the chunks that come before it.
            numbers = (offset, *row, *before)
            is_exact = reach < 2**30 and all((float(n) * 256).is_integer() for n in numbers)
            rows.append((sum(terms), 0.0 if is_exact else SLACK + reach * 2.0**-48, factors))
        return rows

    def bounds(self, box: Box) -> list[Bounds]:
        bounds: list[Bounds] = []
        for own, (start, slack, factors) in enumerate(self._rows):
            if not self._variant.moving[own]:
                bounds.append((box[own].start, box[own].stop - 1))
                continue
            low, high = start - slack, start + slack
            for axis, factor in factors:
                first, last = box[axis].start * factor, (box[axis].stop - 1) * factor
                low, high = (low + first, high + last) if factor > 0 else (low + last, high + first)
            bounds.append((low, high))
        return bounds

    def mapped_back(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray | None:
        if self._affine is None or len(self.given) != len(self.shape) or self._affine.is_diagonal():
            return None
        matrix, is_near = np.array(self._affine.rows), all(s < 2 * SLACK for _, s, _ in self._rows)
        if not (is_near and np.linalg.cond(matrix) < 1e3):  # Rounding could mislead.
            return None
        inverse = np.linalg.inv(matrix).T
        centres = ((starts + stops - 1) / 2 - [first for first, *_ in self._rows]) @ inverse
        radii = ((stops - starts - 1) / 2 + [axis.reach for axis in self.axes]) @ abs(inverse)
        return np.concatenate([centres - radii, centres + radii], axis=-1)

    def spans(self, tile: Shape) -> list[float]:
        if self._affine is None:  # Points are grouped until their blocks fit.
            return [1.0] * len(self.given)
        return [high - low for low, high in self.bounds(tuple(slice(0, n) for n in tile))]

    def scratch(self, block: Shape, is_packed: bool = False) -> int:
        if not self.filters:
            return 0
        work = working_precision(self.dtype, self.result)
        padded = tuple(extent + 2 * axis.padding for extent, axis in zip(block, self.axes))
        buffers = prefilter.buffer_bytes(padded, sum(self._variant.moving), work)
        converted = 0 if is_packed and self.dtype == work else math.prod(block)
        return (converted + math.prod(padded)) * work.itemsize + buffers

    @cached_property
    def _reuse(self) -> Reuse:
        return self.resampler.reuse(self._affine, self._variant)

    def table_memory(self, block: Shape, tile: Shape) -> int:
        axis = self._reuse.row_axis
        return rows.memory_for(axis, block, tile, self._method.order) if axis else 0

    def texture_memory(self) -> int:
        if not self.resampler.may_slice or (self._prepared and not self.filters):
            return 0
        padded = math.prod(axis.extent + 2 * axis.padding for axis in self.axes)
        return padded * (4 if self.filters else self.dtype.itemsize)

    def fill_whole(
        self, space: Workspace, blocks: list[View], coordinates: tuple[View, ...], target: Target
    ) -> None:
        parts, reads = self._prepared, coordinates
        if not parts:
            parts = views.parts_of(blocks[0])
            reads = reads if self.resampler.copies_input(self._variant) else (*blocks, *reads)
        self._run(space, parts, coordinates, target(*reads), None)

    def fill_tile(
        self,
        space: Workspace,
        blocks: list[View],
        region: Region,
        where: Box | tuple[View, ...],
        target: View,
    ) -> None:
        coordinates = tuple(part for part in where if not isinstance(part, slice))
        corner = tuple(part.start for part in where if isinstance(part, slice))
        windows = tuple(map(regions.window_of, region, self.given)) if blocks else ()
        parts = [part for block in blocks for part in views.parts_of(block)] or self._prepared
        self._run(space, parts, coordinates, target, Tile(corner, windows))

    def _run(
        self,
        space: Workspace,
        parts: Sequence[Part],
        coordinates: tuple[View, ...],
        target: View,
        tile: Tile | None,
    ) -> None:
        how = self._variant, self._numbers, target, tile, NO_REUSE if space.on_gpu else self._reuse
        self.resampler.run(space, parts, coordinates, *how)
