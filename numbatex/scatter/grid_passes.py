"""The allocations and the launches of sampling on a grid, and of each of its gradients."""

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from numbatex.ir.program import U8
from numbatex.resamplers import grid_shaders
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.sampling.grids import Sampling
from numbatex.scatter import deposits, flat_passes, group_passes, shaders, tiles
from numbatex.scatter.deposits import Deposit
from numbatex.scatter.group_passes import Groups, Sums, Tensor
from numbatex.scatter.routes import Route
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

    def new_array(self, shape: Shape, dtype: np.dtype) -> View:
        raise NotImplementedError


def _with_depth(view: View, axis: int) -> View:
    """A 2D image or grid gets one z, at ``axis``."""
    return view[(*[slice(None)] * axis, None)] if view.ndim == 4 else view


def _flat(packed: View) -> View:
    return views.reshaped(packed, (math.prod(packed.shape),))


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
        self._plan = Sampling(*options[:2], axes, grid_dtype, narrow, result, orders)
        self._views = tuple(map(_with_depth, space.given, (2, 1, 2)))
        image, self._grid = self._views[:2]
        count, channels, *extents = image.shape
        self._texels, self._samples = (count * channels, *extents), self._grid.shape[:-1]
        self._has_one_channel = channels == 1
        #: Whether the grid's gradient is 0 everywhere.
        self._is_flat = options.mode == "nearest"

    @cached_property
    def _route(self) -> Route:
        return Route(self._plan, self._space.given[0], self._grid_shape[1:-1], self._space.on_gpu)

    @cached_property
    def _groups(self) -> Groups:
        return Groups(self._space, self._plan, self._space.given[1], self._aligned, self._route)

    @property
    def can_make_both(self) -> bool:
        return self._is_flat or self._route.makes_both

    def _packed_size(self) -> int:
        return math.prod(self._shape) // self._shape[1] * self._route.packed_channels

    def _source(self) -> Tensor:
        image = Tensor(self._space.given[0])
        if not self._route.packs_image:
            return image
        memory = self._space.temporary((self._packed_size(),), self._dtype)
        self._groups.copy(image, copy := group_passes.packed(memory, self._shape))
        return copy

    def sample(self) -> None:
        out = self._space.new_array((*self._shape[:2], *self._grid_shape[1:-1]), self._result)
        if self._route.is_single and self._plan.axes == 3:
            shader, given = grid_shaders.forward(self._plan), (*self._views, self._aligned)
            self._space.run(shader, given, views.reshaped(out, self._samples))
        else:
            self._groups.sample(self._source(), out)

    def _new_slopes(self) -> View:
        return self._space.new_array(self._grid_shape, self._plan.dtype)

    def for_grid(self) -> None:
        if self._is_flat:
            flat_passes.clear(self._space, _flat(self._new_slopes()))
        elif self._route.is_single:
            shader, given = grid_shaders.grid_gradient(self._plan), (*self._views, self._aligned)
            self._space.run(shader, given, _with_depth(self._new_slopes(), 1), channel_axis=-1)
        else:
            self._groups.slopes(self._space.given[2], self._source(), self._new_slopes())

    def _by_tiles(self, deposit: Deposit, *arrays: object, slopes: View | None = None) -> None:
        space, plan, in_floats = self._space, self._plan, deposit is not deposits.IN_INTEGERS
        by_fours = space.has_vector_atomics and in_floats and self._texels[-1] % 4 == 0
        tiling = tiles.Tiling(self._has_one_channel, slopes is not None, by_fours)
        # The shader writes no slopes unless the tiling says so, and takes any array in their place.
        by_grid = self._grid if slopes is None else _with_depth(slopes, 1)
        arguments = *self._views, arrays, by_grid, self._aligned
        threads = tiles.threads_for(self._samples, plan.axes)
        space.run(shaders.by_tiles(plan, deposit, tiling), arguments, None, threads)

    def _cleared(self, totals: Tensor, *blanks: View) -> Sums:
        """The ``blanks`` are other results, which start as zeros too."""
        space, route = self._space, self._route
        clear = partial(flat_passes.clear, space, *map(_flat, blanks))
        if route.visits_taps:
            clear()
            self._groups.at_taps(totals)
            return Sums(totals)
        if self._dtype != _FLOAT32:
            clear(totals.memory)
            return Sums(totals)
        lost = space.temporary((totals.span,), _FLOAT32)
        if not route.counts:
            clear(lost, totals.memory)
            return Sums(totals, lost)
        rows = 1 << (math.prod(self._samples) - 1).bit_length()
        table = space.temporary((2 * rows,), _FLOAT32)
        flags = space.temporary((self._shape[0], 1, *self._grid_shape[1:-1]), U8)
        clear(table, totals.memory)
        alike = totals._replace(view=views.restrided(lost, totals.view.shape, totals.view.strides))
        self._groups.find_crowds(alike, views.reshaped(table.view(_INT32), (rows, 2)), flags)
        return Sums(totals, lost, (flags,))

    def _add(self, sums: Sums, slopes: View | None) -> None:
        space, route = self._space, self._route
        if not route.is_tiled:
            for_slopes = [] if slopes is None else [(self._source(), slopes)]
            return self._groups.add(space.given[2], sums, space.has_vector_atomics, *for_slopes)
        totals = views.reshaped(sums.totals.view, self._texels)
        if sums.lost is None:
            return self._by_tiles(deposits.PLAIN, totals, slopes=slopes)
        lost = views.reshaped(sums.lost, self._texels)
        self._by_tiles(deposits.COMPENSATED, totals, lost, lost.view(_INT32), slopes=slopes)

    def _sums_for(self, result: View) -> View:
        """A half type is summed in float32."""
        work = self._plan.work
        return result if result.dtype == work else self._space.temporary(self._shape, work)

    def _round(self, sums: View, result: View) -> None:
        if sums is not result:
            flat_passes.round_into(self._space, _flat(sums), _flat(result))

    def for_image(self, with_slopes: bool = False) -> None:
        space, route = self._space, self._route
        result = space.new_array(self._shape, self._dtype)
        slopes = self._new_slopes() if with_slopes else None
        blanks = [result] * route.visits_taps
        if slopes is not None and self._is_flat:
            blanks, slopes = [slopes, *blanks], None
        if route.packs_totals:
            memory = space.temporary((self._packed_size(),), self._plan.work)
            totals = group_passes.packed(memory, self._shape)
        else:
            totals = Tensor(self._sums_for(result))
        self._add(self._cleared(totals, *blanks), slopes)
        if route.visits_taps:
            self._groups.at_taps(totals, Tensor(result))
        elif route.packs_totals:
            self._groups.copy(totals, Tensor(result))
        else:
            self._round(totals.view, result)

    def for_both(self) -> None:
        self.for_image(with_slopes=True)

    def for_image_repeatably(self) -> None:
        space = self._space
        whole = self._sums_for(result := space.new_array(self._shape, self._dtype))
        flat_passes.clear(space, _flat(whole))
        totals = views.reshaped(whole, self._texels)
        cells = self._texels[0], *(-(-n // 2**deposits.CELL_BITS) for n in self._texels[1:])
        noted, exponents = space.zeros(cells, _INT32), space.temporary(cells, _INT32)
        sums = space.zeros(self._texels, _INT64)
        # Every sample could add to one texel, and a cubic's clamped taps add up to under 4.
        digits = 60 - math.prod(self._samples[1:]).bit_length()
        digits -= _DERIVATIVE_BITS * sum(map(bool, self._plan.orders))
        note = shaders.exponents(self._plan, self._has_one_channel, space.on_gpu)
        space.run(note, (*self._views, noted, self._aligned), None, self._samples)
        space.run(shaders.widen_exponents, (noted,), exponents)
        arrays = exponents, sums, totals, digits
        if self._route.can_tile:
            self._by_tiles(deposits.IN_INTEGERS, *arrays)
        else:
            shader = shaders.by_taps(self._plan)
            space.run(shader, (*self._views, arrays, self._aligned), None, self._samples)
        space.run(shaders.from_integers(self._plan), arrays, totals)
        self._round(whole, result)
