"""Which of its ways ``grid_sample`` takes.

Only shapes can be known without waiting for the GPU. So a way is taken only where it does not lose
on either smooth or scattered positions. The thresholds were measured on an H200.
"""

import enum
import math
from functools import cached_property

from numbatex.ir.program import F32
from numbatex.runtime.views import View
from numbatex.sampling.grids import Sampling
from numbatex.spec.geometry import Shape

#: With no more channels than this, one thread takes them all.
_FEW_CHANNELS = 4
#: A plane of this many texels stays in a multiprocessor's own cache.
_SMALL_PLANE = 2048
#: From this many texels on, a field hardly bends within the length of a warp.
_LARGE_PLANE = 2**20
#: Below this many results, a launch costs more than packing saves, or than a second pass does.
_SMALL_CALL, _TINY_CALL = 2**20, 2**18
#: A launch takes as long as clearing this many sums, and counting a sample as this many.
_CLEARED_PER_LAUNCH, _CLEARED_PER_COUNT = 3 << 19, 20


class Grid(enum.Enum):
    """What a grid's shape suggests that it holds."""

    DENSE, PATCHES, RAYS, POINTS = range(4)


def _grid_kind(size: Shape, samples: Shape) -> Grid:
    extents, scales = [n for n in samples if n > 1], [n / m for n, m in zip(samples, size)]
    if len(extents) < 2:
        return Grid.POINTS
    is_even = max(samples) <= 8 * min(samples) or max(scales) <= 4 * min(scales)
    if samples == size or (min(samples) >= 8 and is_even):
        return Grid.DENSE
    return Grid.PATCHES if extents[-1] <= 16 else Grid.RAYS


class Route:
    """On the CPU it takes the plainest way."""

    def __init__(self, plan: Sampling, image: View, samples: Shape, on_gpu: bool) -> None:
        self._plan, self._image, self._samples, self._on_gpu = plan, image, samples, on_gpu
        self._batch, self._channels, size = image.shape[0], image.shape[1], image.shape[2:]
        self._texels, self._count = math.prod(size), math.prod(samples)
        self._sums, self._has_few = math.prod(image.shape), self._channels <= _FEW_CHANNELS
        #: The samples, and the taps, for each texel.
        self._density = self._count / self._texels
        self._taps = self._density * plan.taps
        self._numbers = self._batch * self._channels * self._count
        self.grid = _grid_kind(size, samples)
        #: Whether neighbouring samples probably have taps in common.
        self._is_near = self.grid in (Grid.DENSE, Grid.PATCHES) and plan.taps > 1
        #: Whether the shaders for one channel, in ``grid_shaders``, can serve.
        self.is_single = self.grid is Grid.DENSE and self._channels == 1
        is_linear = plan.mode == "bilinear" and plan.work == F32 and not plan.orders
        self._is_linear = on_gpu and is_linear and plan.narrow
        #: Whether ``tiles`` can make the image's gradient.
        self.can_tile = self._is_linear and self.grid is Grid.DENSE
        #: A key for the shuffles has 32 bits, and stands for all of a sample's taps.
        self._can_shuffle = on_gpu and plan.work == F32 and self._sums < 2**29

    @cached_property
    def packed_channels(self) -> int:
        """Those of a temporary that has them last. Padding adds at most a third."""
        group = min(self._channels, 2) if self._channels in (1, 2, 5) else 4
        return -(-self._channels // group) * group

    @cached_property
    def packs_image(self) -> bool:
        """Whether the image is first copied with its channels last."""
        is_large, itemsize = self._texels > _SMALL_PLANE, self._image.dtype.itemsize
        pays = {
            # As many points as texels are probably a smooth field that was flattened.
            Grid.POINTS: self._taps >= 1.5 and self._count != self._texels,
            Grid.RAYS: self._taps >= 2 and self._density >= 0.5 and is_large,
            Grid.PATCHES: self._density >= 3 and self._is_near and is_large,
            Grid.DENSE: False,
        }[self.grid]
        has_planes = self._channels > 1 and self._image.strides[1] != itemsize
        return self._on_gpu and pays and has_planes and itemsize > 1

    @cached_property
    def passes_on(self) -> bool:
        """This, ``joins`` and ``splits`` are the options of ``group_adds.Adding``."""
        if self.visits_taps or not (self._is_linear and self._can_shuffle):
            return False
        if self.grid is Grid.PATCHES:
            # The samples of square patches are usually a texel apart. Other rows may be short rays.
            *_, rows, columns = (n for n in self._samples if n > 1)
            most = _FEW_CHANNELS if self._plan.axes == 2 else 2
            return self._channels < most and rows % columns == 0
        has_fewer = self._channels < _FEW_CHANNELS
        suits = self._plan.axes == 2 and (has_fewer or self._texels >= _LARGE_PLANE)
        return self.grid is Grid.DENSE and suits and 0.7 < self._density < 2

    @cached_property
    def joins(self) -> bool:
        # With several channels, finding the few samples that share a texel is worth its cost.
        is_cheap = self._plan.taps == 1 and self._channels >= _FEW_CHANNELS and self._density > 0.7
        has_twins = {Grid.POINTS: False, Grid.DENSE: self._taps > 1.25 or is_cheap}.get(
            self.grid, self._plan.taps > 1 or self._density > 1.5 or self._channels >= 32
        )
        return has_twins and self._can_shuffle and not self.passes_on

    @cached_property
    def splits(self) -> bool:
        has_narrow_rows = self._has_few or not self.packs_totals
        return self._on_gpu and self._plan.taps > 1 and has_narrow_rows and not self.passes_on

    @cached_property
    def is_tiled(self) -> bool:
        suits = self._channels == 1 or (self._has_few and self._plan.axes == 3)
        return self.can_tile and suits and self._density >= 0.5 and not self.passes_on

    @cached_property
    def visits_taps(self) -> bool:
        """Whether the float32 sums of a half type are cleared and rounded only at the taps."""
        is_sparse = self._taps < (0.25 if self._is_near and self.grid is Grid.PATCHES else 0.08)
        return self._on_gpu and self._image.dtype.itemsize == 2 and is_sparse

    @cached_property
    def packs_totals(self) -> bool:
        """Whether the image's gradient is summed in a temporary that has its channels last."""
        if self.visits_taps:
            return True
        if not self._on_gpu or self._channels == 1 or self.is_tiled or self.passes_on:
            return False
        # A half type needs a temporary anyway.
        if self._image.dtype.itemsize == 2 and (self.grid is Grid.POINTS or not self._has_few):
            return True
        if self._has_few and self._numbers <= _SMALL_CALL and self._density < 8:
            return False
        if self._plan.taps == 1 and self.grid in (Grid.RAYS, Grid.PATCHES) and not self._has_few:
            return self._density >= 1
        # Neighbours' additions to a plane already share accesses, and a picture's share the most.
        is_picture = self.grid is Grid.DENSE and self._plan.axes == 2 and self._plan.taps <= 4
        least = {Grid.POINTS: 1, Grid.RAYS: 2}.get(
            self.grid, 6 if self._has_few or is_picture else 3
        )
        return self._taps >= least

    @cached_property
    def counts(self) -> bool:
        """Whether samples are counted, so that losses need clearing only where they crowd."""
        is_in_order = self.grid is Grid.DENSE and not self.packs_totals
        each = _CLEARED_PER_COUNT // 2 if is_in_order else _CLEARED_PER_COUNT
        cost = _CLEARED_PER_LAUNCH + each * self._batch * self._count
        cells = self._batch * math.prod(n + 4 for n in self._image.shape[2:])
        pays = self._sums > cost and self._density < 1.5 and not self.is_tiled
        return self._on_gpu and pays and cells < 2**31

    @cached_property
    def makes_both(self) -> bool:
        """Whether one kernel makes both gradients."""
        if self.is_tiled:
            return self._channels == 1 and self._image.dtype == F32
        if self.passes_on:
            return True
        if self.packs_image or self.packs_totals:
            return False
        if self._is_linear and self._plan.axes == 2 and self._is_near and self._channels > 2:
            return True
        # The threads that split a sample would each read all of its taps.
        return self._has_few and (self._numbers <= _TINY_CALL or not self._is_near)

    def resident_blocks(self, width: int, with_slopes: bool) -> int:
        """Left alone, the assembler gives rare paths so many registers that few threads fit."""
        if self._plan.work != F32:
            return 0
        if self.passes_on and self._plan.axes == 2:
            has_long_loop = self.grid is Grid.DENSE and self._channels > 2
            return 8 if has_long_loop else 5 if with_slopes else 6
        if with_slopes:
            return 4 if self._plan.taps <= 4 else 3
        terms = width * self._plan.taps // (len(self._plan.basis.offsets) if self.splits else 1)
        return 6 if terms <= 4 else 4
