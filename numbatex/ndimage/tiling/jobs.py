"""What a call computes, in the terms that a tiler needs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from numbatex.ndimage.tiling import regions
from numbatex.ndimage.tiling.regions import Axis, Bounds, Box, Region
from numbatex.runtime.views import View
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import Workspace

#: From what is still to be read, it gives the memory to fill.
Target = Callable[..., View]


class Job(ABC):
    """Its ``blocks`` are the input, or each real part of the input, or a region of those."""

    #: The input's shape and dtype, and the result's.
    given: Shape
    dtype: np.dtype
    shape: Shape
    result: np.dtype
    #: Whether its positions come from arrays of coordinates.
    takes_points = False
    #: About how many reads one element of the result costs.
    taps = 1

    @abstractmethod
    def new_axes(self) -> list[Axis]: ...

    @cached_property
    def axes(self) -> list[Axis]:
        return self.new_axes()

    @abstractmethod
    def bounds(self, box: Box) -> list[Bounds]:
        """Of the positions that a box of the result is taken from."""

    @abstractmethod
    def spans(self, tile: Shape) -> list[float]:
        """How far apart those bounds can be, for a box of that shape."""

    @abstractmethod
    def scratch(self, block: Shape, is_packed: bool = False) -> int:
        """The most bytes that it holds at once, beside a block of that shape and its target."""

    @abstractmethod
    def fill_whole(
        self, space: Workspace, blocks: list[View], coordinates: tuple[View, ...], target: Target
    ) -> None: ...

    @abstractmethod
    def fill_tile(
        self,
        space: Workspace,
        blocks: list[View],
        region: Region,
        where: Box | tuple[View, ...],
        target: View,
    ) -> None:
        """``where`` is the target's box in the result, or else its coordinates."""

    def table_memory(self, block: Shape, tile: Shape) -> int:
        """What the CPU takes beside the scratch, to fill a tile from a block."""
        return 0

    def texture_memory(self) -> int:
        """What a whole call on a GPU may take for a copy that is quicker to sample."""
        return 0

    def region(self, box: Box) -> Region | None:
        return regions.region_of(self.axes, self.bounds(box))

    def mapped_back(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray | None:
        """For boxes of the input, the least and the greatest index of the result that reads each.

        Those lie side by side on the last axis. They hold where ``Axis.stays_near`` does. None
        means that the bounds of a box of the result tell all there is to know.
        """
        return None

    def most_read(self, tile: Shape) -> Shape:
        return tuple(axis.most_read(span) for axis, span in zip(self.axes, self.spans(tile)))
