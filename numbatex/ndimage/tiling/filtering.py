"""The job of the two spline filters."""

import math
from collections.abc import Sequence

import numpy as np

from numbatex.ndimage.resampler import convert, extension_of
from numbatex.ndimage.tiling import regions
from numbatex.ndimage.tiling.jobs import Job, Target
from numbatex.ndimage.tiling.regions import Axis, Bounds, Box, Region
from numbatex.resamplers import prefilter
from numbatex.resamplers.prefilter import Prefilter
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.sampling.boundaries import MODES
from numbatex.sampling.precision import working_precision
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import Workspace


class Filter(Job):
    """The spline prefilter along some axes. With none, it only converts."""

    def __init__(
        self,
        shape: Shape,
        dtype: np.dtype,
        order: int,
        along: Sequence[int],
        mode: str,
        result: np.dtype,
    ) -> None:
        self.given, self.dtype, self.shape, self.result = shape, dtype, shape, result
        self._order, self._along, self._mode = order, along, mode
        self._work, self.taps = working_precision(dtype, result), 1 + 8 * len(along)

    def new_axes(self) -> list[Axis]:
        axes = [Axis(extent, MODES["nearest"]) for extent in self.given]
        for index in self._along:
            axis = Axis(self.given[index], extension_of(self._mode).boundary)
            columns = math.prod(self.given[index + 1 :])
            axes[index] = axis.filtered(self._order, self._work, columns)
        return axes

    def bounds(self, box: Box) -> list[Bounds]:
        return [(part.start, part.stop - 1) for part in box]

    def spans(self, tile: Shape) -> list[float]:
        return [extent - 1 for extent in tile]

    def scratch(self, block: Shape, is_packed: bool = False) -> int:
        # These are the converted samples, and the coefficients before they are cropped or rounded.
        copies = (not is_packed or self.dtype != self._work) + (self.result.kind == "b")
        each = copies * self._work.itemsize + self.result.itemsize
        return math.prod(block) * each + prefilter.buffer_bytes(
            block, len(self._along) + 1, self._work
        )

    def _fill(self, space: Workspace, source: View, target: View) -> None:
        # A plain conversion would make True of whatever is not 0.
        rounds = self.result.kind == "b"
        filtered = space.temporary(target.shape, self._work) if rounds else target
        for part, out in zip(views.parts_of(source), views.parts_of(filtered)):
            if self._along:
                extensions = dict.fromkeys(self._along, extension_of(self._mode))
                prefilter.fill(space, part, out, Prefilter(self._order, self._work, extensions))
            else:
                space.copy(part, out)
        if rounds:
            convert(space, filtered, target)

    def fill_whole(
        self, space: Workspace, blocks: list[View], coordinates: tuple[View, ...], target: Target
    ) -> None:
        self._fill(space, blocks[0], target(*blocks))

    def fill_tile(
        self,
        space: Workspace,
        blocks: list[View],
        region: Region,
        where: Box | tuple[View, ...],
        target: View,
    ) -> None:
        (block,) = blocks
        if block.shape == target.shape:
            return self._fill(space, block, target)
        self._fill(space, block, filtered := space.temporary(block.shape, self.result))
        box = tuple(part for part in where if isinstance(part, slice))
        space.copy(filtered[regions.within(region, box)], target)
