"""The allocations and the launches of each pass, for real tensors that have been checked."""

import math
from typing import NamedTuple

import numpy as np
import torch

from numbatex.resamplers import grid_shaders
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.sampling.grids import Sampling
from numbatex.scatter import deposits, shaders, tiles
from numbatex.scatter.deposits import Deposit
from numbatex.torch.queues import DTYPES, Queue

_IMAGE, _GRID, _GRADIENT = range(3)
#: The indices of a pass's results among its queue's tensors.
Places = tuple[int, ...]


class Options(NamedTuple):
    mode: str
    padding_mode: str
    align_corners: bool


class Pass:
    """Each public method queues the work for its results."""

    def __init__(self, queue: Queue, options: Options) -> None:
        self._queue, self._aligned = queue, int(options.align_corners)
        self._shape, _, self._dtype = queue.forms[_IMAGE]
        axes, narrow = len(self._shape) - 2, max(*self._shape, *queue.forms[_GRID].shape) < 2**30
        self._plan = plan = Sampling(*options[:2], axes, DTYPES[self._dtype], narrow)
        self._views = tuple(map(queue.view, range(len(queue.forms)), (2, 1, 2)))
        count, channels, *extents = self._views[_IMAGE].shape
        self._texels, self._samples = (count * channels, *extents), self._views[_GRID].shape[:-1]
        self._has_one_channel = channels == 1
        is_linear = plan.mode == "bilinear" and plan.work == np.float32
        self._is_tiled = is_linear and narrow and queue.on_gpu

    @property
    def can_make_both(self) -> bool:
        return self._is_tiled and self._has_one_channel and self._dtype == torch.float32

    def sample(self) -> Places:
        queue, given = self._queue, (*self._views, self._aligned)
        place = queue.new((*self._shape[:2], *queue.forms[_GRID].shape[1:-1]), self._dtype)
        shader, out = grid_shaders.forward(self._plan, self._has_one_channel), queue.view(place, 2)
        if self._has_one_channel:
            queue.run(shader, given, views.reshaped(out, self._samples))
        else:
            queue.run(shader, (*given, out), None, self._samples)
        return (place,)

    def for_grid(self) -> Places:
        queue, shader = self._queue, grid_shaders.grid_gradient(self._plan, self._has_one_channel)
        place = queue.new(queue.forms[_GRID].shape, self._dtype)
        queue.run(shader, (*self._views, self._aligned), queue.view(place, 1), channel_axis=-1)
        return (place,)

    def _new_totals(self, zeroed: bool = True) -> tuple[int, View]:
        dtype = torch.float64 if self._plan.work == np.float64 else torch.float32
        place = self._queue.new(self._shape, dtype, zeroed)
        return place, views.reshaped(self._queue.view(place), self._texels)

    def _scatter(self, deposit: Deposit, *arrays: object, by_grid: View | None = None) -> None:
        queue, plan, given = self._queue, self._plan, (*self._views, arrays)
        if not self._is_tiled:
            shader = shaders.by_taps(plan, deposit)
            return queue.run(shader, (*given, self._aligned), None, self._samples)
        in_floats = deposit is not deposits.IN_INTEGERS
        by_fours = queue.has_vector_atomics and in_floats and self._texels[-1] % 4 == 0
        tiling = tiles.Tiling(self._has_one_channel, by_grid is not None, by_fours)
        # The shader writes no slopes unless the tiling says so, and takes any array in their place.
        arguments = *given, by_grid or self._views[_GRID], self._aligned
        threads = tiles.threads_for(self._samples, plan.axes)
        queue.run(shaders.by_tiles(plan, deposit, tiling), arguments, None, threads)

    def for_image(self, by_grid: View | None = None) -> Places:
        queue, count = self._queue, math.prod(self._texels)
        place, totals = self._new_totals(zeroed=self._dtype != torch.float32)
        if self._dtype != torch.float32:
            self._scatter(deposits.PLAIN, totals)
            return (place,)
        apart = queue.new(self._texels, torch.float32)
        lost, lost_bits = queue.view(apart), queue.view(apart, dtype=torch.int32)
        threads = -(-count // shaders.TEXELS_PER_THREAD)
        flat = views.reshaped(totals, (count,)), views.reshaped(lost, (count,)), threads
        queue.run(shaders.clear, flat, None, (threads,))
        self._scatter(deposits.COMPENSATED, totals, lost, lost_bits, by_grid=by_grid)
        queue.run(shaders.restore_lost, flat, None, (threads,))
        return (place,)

    def for_both(self) -> Places:
        place = self._queue.new(self._queue.forms[_GRID].shape, self._dtype)
        return *self.for_image(self._queue.view(place, 1)), place

    def for_image_in_integers(self) -> Places:
        queue, (place, totals) = self._queue, self._new_totals()
        cells = self._texels[0], *(-(-n // 2**deposits.CELL_BITS) for n in self._texels[1:])
        noted, exponents = (queue.view(queue.new(cells, torch.int32, z)) for z in (True, False))
        sums = queue.view(queue.new(self._texels, torch.int64, zeroed=True))
        # Every sample could add to one texel, and a cubic's clamped taps add up to under 4.
        digits = 60 - math.prod(self._samples[1:]).bit_length()
        note = shaders.exponents(self._plan, self._has_one_channel, queue.on_gpu)
        queue.run(note, (*self._views, noted, self._aligned), None, self._samples)
        queue.run(shaders.widen_exponents, (noted,), exponents)
        self._scatter(deposits.IN_INTEGERS, exponents, sums, totals, digits)
        queue.run(shaders.from_integers(self._plan), (exponents, sums, totals, digits), totals)
        return (place,)
