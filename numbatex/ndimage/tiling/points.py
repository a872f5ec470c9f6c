"""Sorting given positions into groups, each of which is near enough together to read as a block."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from numbatex.ndimage.tiling import regions
from numbatex.ndimage.tiling.regions import SLACK, Axis, Bounds, Region
from numbatex.spec.geometry import Shape


class Group(NamedTuple):
    #: Which of the points it has.
    members: np.ndarray | slice
    size: int
    bounds: list[Bounds]
    #: None if they read nothing.
    region: Region | None


class Points:
    """``coordinates`` has a flat array for each axis. Groups part where chunks do, if they can."""

    def __init__(self, axes: Sequence[Axis], coordinates: Sequence[np.ndarray], chunks: Shape):
        self._axes, self._chunks = axes, chunks
        self._places = [axis.folded(given) for axis, given in zip(axes, coordinates)]
        self._slacks = [SLACK * (a is not b) for a, b in zip(self._places, coordinates)]
        self._is_idle = np.zeros(len(coordinates[0]), bool)
        for places, slack in zip(self._places, self._slacks):
            if slack:
                self._is_idle |= np.isnan(places)

    def _group(self, members: np.ndarray | slice) -> Group:
        bounds, count = [], 0
        for places in self._places:
            count = len(own := places[members])
            bounds.append((float(own.min()), float(own.max())))
        loose = [(low - slack, high + slack) for (low, high), slack in zip(bounds, self._slacks)]
        return Group(members, count, bounds, regions.region_of(self._axes, loose))

    def _cuts(self, group: Group) -> Iterator[tuple[bool, float, int, float]]:
        for axis, ((low, high), chunk) in enumerate(zip(group.bounds, self._chunks)):
            for is_between_chunks, step in ((True, chunk), (False, 1)):
                first, last = math.floor(low / step), math.floor(high / step)
                if first < last:
                    yield is_between_chunks, high - low, axis, (first + last + 1) // 2 * step

    def spans_chunks(self, group: Group) -> bool:
        return any(is_between_chunks for is_between_chunks, *_ in self._cuts(group))

    def halves(self, group: Group) -> list[Group]:
        """There are none if its points all lie in one cell."""
        if not (cuts := list(self._cuts(group))):
            return []
        *_, axis, middle = max(cuts)
        is_low = self._places[axis][group.members] < np.float64(middle)
        sides = [np.flatnonzero(side) for side in (is_low, ~is_low)]
        if not isinstance(group.members, slice):
            sides = [group.members[side] for side in sides]
        return list(map(self._group, sides))

    def groups(self, split: Callable[[Group], list[Group]]) -> Iterator[Group]:
        """``split`` gives a group's halves, or none if it will do as it is."""
        idle, everything = np.flatnonzero(self._is_idle), len(self._is_idle)
        if len(idle) == everything:
            yield Group(slice(None), everything, [], None)
            return
        whole = self._group(np.flatnonzero(~self._is_idle) if len(idle) else slice(None))
        waiting = split(whole)
        if not waiting:  # Any block serves the points that read nothing.
            yield whole._replace(members=slice(None), size=everything)
            return
        del whole
        if len(idle):
            yield Group(idle, len(idle), [], None)
        while waiting:
            group = waiting.pop()
            if halves := split(group):
                waiting += halves
            else:
                yield group
