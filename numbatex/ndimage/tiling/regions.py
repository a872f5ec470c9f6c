"""Which elements of the input are read for a range of positions."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from numbatex.sampling.boundaries import CUT, WRAPPED, Boundary
from numbatex.sampling.windows import Window
from numbatex.spec.geometry import Shape
from numbatex.spec.spline import window_for

#: Each slice has a start and a stop, and no step.
Box: TypeAlias = tuple[slice, ...]
#: One run of an axis, or one at each of its ends. A block holds them side by side.
Runs: TypeAlias = tuple[range, ...]
Region: TypeAlias = tuple[Runs, ...]
#: The least and the greatest position along one axis.
Bounds: TypeAlias = tuple[float, float]
#: More than rounding moves a position near the array.
SLACK = 1e-5


class Axis(NamedTuple):
    """How one axis of the input is read."""

    extent: int
    boundary: Boundary[int]
    #: The taps before and after a position's floor.
    below: int = 0
    above: int = 0
    padding: int = 0
    #: The samples on each side of a tap that its coefficient depends on.
    margin: int = 0
    #: A run starts at a multiple of this.
    alignment: int = 1

    def filtered(self, order: int, work: np.dtype, columns: int) -> "Axis":
        """In single precision, the coefficients' rounding alone can pass 1e-6 of rough data.

        So they get the whole array's own bits, from the same runs and a wider margin.
        """
        run, margin = window_for(order, work, columns)
        if work == np.float64:
            return self._replace(margin=margin)
        return self._replace(margin=margin * 5 // 3, alignment=run)

    @property
    def _is_circular(self) -> bool:
        return self.boundary.laps == 1

    @property
    def may_split(self) -> bool:
        """Whether a block may hold a run at each end."""
        return self._is_circular or self.boundary.outside == WRAPPED

    @property
    def _period(self) -> int:
        return max(self.boundary.laps * self.extent - self.boundary.shortfall, 1)

    @property
    def _felt(self) -> Bounds:
        """A position beyond these bounds gives the constant, whatever the input holds."""
        if self.boundary.outside == CUT:
            return 0, self.extent - 1
        reach = self.padding + self.above + 1 if self.boundary.has_constant else math.inf
        return -reach, self.extent - 1 + reach

    @property
    def reach(self) -> int:
        """No element that is read is further than this from its position."""
        return self.above + self.margin + 1

    def stays_near(self, low: float, high: float) -> bool:
        """Whether the boundary takes none of those positions elsewhere."""
        if self.boundary.outside == CUT or not self.above:
            return True
        return self.reach <= low <= high < self.extent - self.reach

    def most_read(self, span: float) -> int:
        """A bound on the elements in the runs, for positions that are at most that far apart."""
        if not span < self.extent:
            return self.extent
        around = self.below + self.above + 2 * self.margin + self.alignment
        rounding = bool(self.above)
        return min(math.ceil(span) + rounding + around * (1 + self.may_split), self.extent)

    def runs(self, low: float, high: float) -> Runs:
        """There are none if the positions all give the constant."""
        last, (least, most) = self.extent - 1, self._felt
        if high < least or low > most or last < 0:
            return ()
        if not math.isfinite(high - low):
            return (range(self.extent),)
        low, high = max(low, least), min(high, most)
        is_wrapped = self.boundary.outside == WRAPPED and (low < 0 or high > last)
        if not is_wrapped:
            return self._joined(self._taps(math.floor(low), math.floor(high)))
        # Both ends are the same point, so a position on one may be read at the other.
        floors = _around(math.ceil(low) - 1, math.floor(high), max(last, 1))
        return self._joined([span for pair in floors for span in self._taps(*pair)])

    def _taps(self, low: int, high: int) -> list[tuple[int, int]]:
        """The first and last index of each stretch that is read, for floors from low to high."""
        low, high, margin = low - self.below, high + self.above, self.margin
        if self._is_circular:
            return _around(low - margin, high + margin, self.extent)
        if self.boundary.laps:
            low, high = self._mirrored(low, high)
        last = self.extent - 1
        return [(max(min(low, last) - margin, 0), min(max(high, 0) + margin, last))]

    def _mirrored(self, low: int, high: int) -> tuple[int, int]:
        period, last = self._period, self.extent - 1
        fold = 2 * self.extent - max(self.boundary.shortfall, 1)
        ends = [min(index % period, fold - index % period) for index in (low, high)]
        ends += [turn for turn in (0, last) if (turn - low) % period <= high - low]
        return min(ends), max(ends)

    def _joined(self, stretches: list[tuple[int, int]]) -> Runs:
        extent, step, taps = self.extent, self.alignment, self.below + self.above + 1
        runs = []
        for first, last in sorted(stretches):
            # The code for the interior reads a whole stencil without looking.
            start = max(min(first, extent - taps), 0)
            runs.append(range(start - start % step, min(max(last + 1, taps), extent)))
        if len(runs) == 1:
            return (runs[0],)
        stop = runs[0].stop + -runs[0].stop % step
        return (range(extent),) if stop >= runs[1].start else (range(stop), runs[1])

    def folded(self, positions: np.ndarray) -> np.ndarray:
        """Positions that read the same elements and lie close together, or NaN if none is read."""
        low, high = float(positions.min()), float(positions.max())
        last, (laps, outside) = self.extent - 1, (self.boundary.laps, self.boundary.outside)
        repeats = bool(laps) and outside != CUT
        if (low >= 0 and high <= last) or (repeats and high - low < last and abs(low) < 2**30):
            return positions
        positions = positions.astype(np.float64)
        if not repeats:
            least, most = self._felt
            positions[(positions < least) | (positions > most)] = np.nan
            return positions.clip(0, last, out=positions)
        with np.errstate(invalid="ignore"):
            rest = positions % (max(last, 1) if outside == WRAPPED else self._period)
        if outside == WRAPPED:
            rest[(positions < 0) & (rest == 0)] = last
            return np.where((positions >= 0) & (positions <= last), positions, rest)
        if self._is_circular:
            return rest
        return np.minimum(rest, 2 * self.extent - max(self.boundary.shortfall, 1) - rest, out=rest)


def _around(first: int, last: int, period: int) -> list[tuple[int, int]]:
    """The stretches of a circle that those indices cover."""
    if last - first + 1 >= period:
        return [(0, period - 1)]
    first, last = first % period, last % period
    return [(first, last)] if first <= last else [(0, last), (first, period - 1)]


def region_of(axes: Sequence[Axis], bounds: Sequence[Bounds]) -> Region | None:
    """None means that nothing has to be read."""
    region = tuple([axis.runs(low, high) for axis, (low, high) in zip(axes, bounds)])
    return region if all(region) else None


def shape_of(region: Region) -> Shape:
    return tuple(sum(map(len, runs)) for runs in region)


def window_of(runs: Runs, extent: int) -> Window[int]:
    gap = runs[1].start - runs[0].stop if len(runs) > 1 else 0
    return Window(extent - sum(map(len, runs)), runs[0].start, runs[-1].start, gap)


def boxes_of(region: Region) -> Iterator[Box]:
    return itertools.product(*([slice(run.start, run.stop) for run in runs] for runs in region))


def within(region: Region, box: Box) -> Box:
    """Where a box of the whole array lies in the block that holds the region."""
    places = []
    for runs, part in zip(region, box):
        skipped = runs[0].start if part.start < runs[-1].start else runs[-1].start
        if len(runs) > 1 and part.start >= runs[1].start:
            skipped -= len(runs[0])
        places.append(slice(part.start - skipped, part.stop - skipped))
    return tuple(places)


def extents_of(box: Box) -> Shape:
    return tuple(part.stop - part.start for part in box)


def tiles_of(shape: Shape, tile: Shape) -> Iterator[Box]:
    cuts = (
        [slice(start, min(start + step, extent)) for start in range(0, extent, step)]
        for extent, step in zip(shape, tile)
    )
    return itertools.product(*cuts)
