"""The allocations and the launches of sampling on a grid, and of each of its gradients."""

import math
from typing import NamedTuple

import numpy as np

from numbatex.resamplers import grid_shaders
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.sampling.grids import Sampling
from numbatex.scatter import deposits, shaders, tiles
from numbatex.scatter.deposits import Deposit
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import Workspace

_FLOAT32, _INT32, _INT64 = map(np.dtype, ("f4", "i4", "i8"))
#: The magnitudes of a derivative's weights along one axis total less than 2 to this power.
_DERIVATIVE_BITS = 5


class Options(NamedTuple):
    mode: str
    padding_mode: str
    align_corners: bool
    #: Whether the samples have the grid's type, and not the image's.
    widens: bool = False
    #: How often the interpolant is differentiated along x, y and z, as digits in base 4.
    derivative: int = 0

    def orders(self, axes: int) -> tuple[int, ...]:
        return tuple(self.derivative >> 2 * axis & 3 for axis in range(axes))


class PassSpace(Workspace):
    """A workspace with a pass's arrays, which makes its results in their library."""

    #: The image, the grid, and in a backward pass the upstream gradient. They have been checked.
    given: list[View]
    has_vector_atomics = False

    def zeros(self, shape: Shape, dtype: np.dtype) -> View:
        return np.zeros(shape, dtype)

    def new_array(self, shape: Shape, dtype: np.dtype, zeroed: bool = False) -> View:
        raise NotImplementedError


def _with_depth(view: View, axis: int) -> View:
    """A 2D image or grid gets one z, at ``axis``."""
    return view[(*[slice(None)] * axis, None)] if view.ndim == 4 else view


class Pass:
    """Each public method makes its results in the workspace, the image's gradient first."""

    def __init__(self, space: PassSpace, options: Options) -> None:
        self._space, self._aligned = space, int(options.align_corners)
        self._dtype, grid_dtype = space.given[0].dtype, space.given[1].dtype
        self._result = grid_dtype if options.widens else self._dtype
        self._shape, self._grid_shape = space.given[0].shape, space.given[1].shape
        axes, narrow = len(self._shape) - 2, max(*self._shape, *self._grid_shape) < 2**30
        result = None if self._result == grid_dtype else self._result
        orders = options.orders(axes) if options.derivative else ()
        self._plan = plan = Sampling(*options[:2], axes, grid_dtype, narrow, result, orders)
        self._views = tuple(map(_with_depth, space.given, (2, 1, 2)))
        image, self._grid = self._views[:2]
        count, channels, *extents = image.shape
        self._texels, self._samples = (count * channels, *extents), self._grid.shape[:-1]
        self._has_one_channel = channels == 1
        is_linear = plan.mode == "bilinear" and plan.work == np.float32 and not orders
        self._is_tiled = is_linear and narrow and space.on_gpu

    @property
    def can_make_both(self) -> bool:
        return self._is_tiled and self._has_one_channel and self._dtype == np.float32

    def _new_samples(self) -> View:
        return self._space.new_array((*self._shape[:2], *self._grid_shape[1:-1]), self._result)

    def sample(self) -> None:
        space, given, out = self._space, (*self._views, self._aligned), self._new_samples()
        shader = grid_shaders.forward(self._plan, self._has_one_channel)
        if self._has_one_channel:
            space.run(shader, given, views.reshaped(out, self._samples))
        else:
            space.run(shader, (*given, _with_depth(out, 2)), None, self._samples)

    def _new_slopes(self) -> View:
        return _with_depth(self._space.new_array(self._grid_shape, self._plan.dtype), 1)

    def for_grid(self) -> None:
        shader = grid_shaders.grid_gradient(self._plan, self._has_one_channel)
        self._space.run(shader, (*self._views, self._aligned), self._new_slopes(), channel_axis=-1)

    def _new_totals(self, zeroed: bool = True) -> View:
        dtype = self._plan.work
        return views.reshaped(self._space.new_array(self._shape, dtype, zeroed), self._texels)

    def _scatter(self, deposit: Deposit, *arrays: object, slopes: View | None = None) -> None:
        space, plan, given = self._space, self._plan, (*self._views, arrays)
        if not self._is_tiled:
            shader = shaders.by_taps(plan, deposit)
            return space.run(shader, (*given, self._aligned), None, self._samples)
        in_floats = deposit is not deposits.IN_INTEGERS
        by_fours = space.has_vector_atomics and in_floats and self._texels[-1] % 4 == 0
        tiling = tiles.Tiling(self._has_one_channel, slopes is not None, by_fours)
        # The shader writes no slopes unless the tiling says so, and takes any array in their place.
        arguments = *given, self._grid if slopes is None else slopes, self._aligned
        threads = tiles.threads_for(self._samples, plan.axes)
        space.run(shaders.by_tiles(plan, deposit, tiling), arguments, None, threads)

    def for_image(self, with_slopes: bool = False) -> None:
        space, count = self._space, math.prod(self._texels)
        if self._result != np.float32:
            return self._scatter(deposits.PLAIN, self._new_totals())
        totals = self._new_totals(zeroed=False)
        slopes = self._new_slopes() if with_slopes else None
        lost = space.temporary(self._texels, _FLOAT32)
        threads = -(-count // shaders.TEXELS_PER_THREAD)
        flat = views.reshaped(totals, (count,)), views.reshaped(lost, (count,)), threads
        space.run(shaders.clear, flat, None, (threads,))
        self._scatter(deposits.COMPENSATED, totals, lost, lost.view(_INT32), slopes=slopes)
        space.run(shaders.restore_lost, flat, None, (threads,))

    def for_both(self) -> None:
        self.for_image(with_slopes=True)

    def for_image_repeatably(self) -> None:
        space, totals = self._space, self._new_totals()
        cells = self._texels[0], *(-(-n // 2**deposits.CELL_BITS) for n in self._texels[1:])
        noted, exponents = space.zeros(cells, _INT32), space.temporary(cells, _INT32)
        sums = space.zeros(self._texels, _INT64)
        # Every sample could add to one texel, and a cubic's clamped taps add up to under 4.
        digits = 60 - math.prod(self._samples[1:]).bit_length()
        digits -= _DERIVATIVE_BITS * sum(map(bool, self._plan.orders))
        note = shaders.exponents(self._plan, self._has_one_channel, space.on_gpu)
        space.run(note, (*self._views, noted, self._aligned), None, self._samples)
        space.run(shaders.widen_exponents, (noted,), exponents)
        self._scatter(deposits.IN_INTEGERS, exponents, sums, totals, digits)
        space.run(shaders.from_integers(self._plan), (exponents, sums, totals, digits), totals)
