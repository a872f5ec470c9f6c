"""SciPy's way to fill a result from an input, by an affine map or by given coordinates."""

import itertools
import math
import operator
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple, cast

import numpy as np

from numbatex.handle import Handle
from numbatex.launch.arguments import Int64s
from numbatex.resamplers import affine as affines
from numbatex.resamplers import gpu_maps, map_shaders, prefilter, rows
from numbatex.resamplers.affine import Affine
from numbatex.resamplers.prefilter import Prefilter
from numbatex.resamplers.reuse import NO_REUSE, Reuse, reuse_for, run_sharing
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.sampling.boundaries import MODES, Edges
from numbatex.sampling.maps import Resampling
from numbatex.sampling.positions import DOUBLE, FAR_DOUBLE, GIVEN
from numbatex.sampling.precision import rounded, working_precision
from numbatex.sampling.prefilter import Extension
from numbatex.sampling.windows import Window
from numbatex.spec.formats import part_dtype
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import MOST_AXES, Workspace

#: SciPy has no exact prefilter for taps that do not repeat, and pads the data by this much instead.
_PADDING = 12
#: Below this many elements, making or finding a texture takes longer than it saves.
_WORTH_A_TEXTURE = 1 << 21
#: The same for a volume, which has to be copied: up to order 2, and above it.
_WORTH_SLICING = 3 << 24, 1 << 24
#: Likewise, the rows of a volume that a step must cross before loads take longer than that.
_OBLIQUE = 0.9, 0.5
#: One real part of an input: an array, or a prepared input's texture.
Part = View | Handle


def extension_of(mode: str, padding: int = 0) -> Extension:
    """How the prefilter takes the samples to go on, once they have been padded."""
    own = MODES[mode]
    if not own.laps:
        own = MODES["mirror"]._replace(has_constant=1) if own.has_constant else MODES["reflect"]
    return Extension(own, padding)


class Method(NamedTuple):
    order: int
    mode: str
    cval: complex
    prefilter: bool

    @property
    def filters(self) -> bool:
        return self.prefilter and self.order > 1

    def constant(self, part: int) -> float:
        """For the real or the imaginary part of the data."""
        return self.cval.imag if part else self.cval.real

    def padding(self, part: int, work: np.dtype) -> int:
        """A NaN or an infinity in the padding would reach every coefficient, so it gets none."""
        boundary = MODES[self.mode]
        would_spread = boundary.has_constant and not math.isfinite(
            rounded(self.constant(part), work)
        )
        return _PADDING if self.filters and not boundary.laps and not would_spread else 0

    def prefilter_for(self, part: int, axes: Sequence[int], work: np.dtype) -> Prefilter:
        extensions = dict.fromkeys(axes, extension_of(self.mode, self.padding(part, work)))
        return Prefilter(self.order, work, extensions, self.constant(part), keeps_padding=True)

    def coefficients(
        self, space: Workspace, samples: View, part: int, axes: Sequence[int], work: np.dtype
    ) -> View:
        plan = self.prefilter_for(part, axes, work)
        result = space.temporary(plan.result_shape(samples.shape), work)
        prefilter.fill(space, samples, result, plan)
        return result


class Variant(NamedTuple):
    """All that a call's launches depend on in its map, whose numbers they only pass on."""

    positions: str
    #: For each axis of the input. One whose samples are only copied needs no taps and no filter.
    moving: tuple[bool, ...]
    #: Whether a texture of the input, if there can be one, is quicker than loads.
    gathers: bool = False
    is_diagonal: bool = False
    #: At order 0, any kind of fixed point whose numbers follow those in float64.
    rough: str = ""
    #: At order 0, whether no position is cut off, though some may lie right at an end.
    is_within: bool = False

    @property
    def axes(self) -> list[int]:
        return [axis for axis, moves in enumerate(self.moving) if moves]


class Tile(NamedTuple):
    """Where a target lies in the whole result, and a source in the whole input."""

    corner: Shape
    #: For each axis of the source, unless that is the whole input.
    windows: tuple[Window[int], ...] = ()


#: Finding one takes a third of the time that making it does.
_variant = cache(Variant)


class Resampler:
    """The calls with one form of input, one form of result and one method.

    A prepared input that is filtered has the coefficients of each part, and then the samples of
    each. Any other input has only the samples.
    """

    def __init__(
        self,
        given: Shape,
        dtype: np.dtype,
        shape: Shape,
        result: np.dtype,
        method: Method,
        is_prepared: bool,
    ) -> None:
        self._given, self._shape, self._result, self._method = given, shape, result, method
        self._is_prepared, self._is_empty = is_prepared, 0 in given
        self._part_count = 2 if dtype.kind == "c" else 1
        self._work = working_precision(dtype, result)
        self._may_use_prepared = is_prepared and self._work == working_precision(dtype)
        self._narrow = all(extent < 2**30 for extent in given)
        self._all_moving = (True,) * len(given)
        # With no prefilter, a spline of a higher order smooths even an axis that stays in place.
        passes_through = (method.prefilter or method.order <= 1) and not self._is_empty
        fitting = [axis for axis, (n, m) in enumerate(zip(given, shape)) if m <= n]
        self._may_stay = fitting if passes_through else []
        # Order 0 has a step at each tie, and must fall on the same side of it as SciPy does.
        is_single = self._narrow and method.order > 0 and self._work == np.float32
        self._encoded = affines.in_fixed_point if is_single else affines.in_double
        self._is_rough = self._narrow and not method.order and 0 not in shape
        self._is_list = len(shape) != len(given) or len(shape) == 1 or shape[-1] < given[-1] / 2
        self._most_crossed = self._crossed_by_loads()
        self.may_slice = len(given) == 3 and self._most_crossed < math.inf

    def _crossed_by_loads(self) -> float:
        """The most rows of the input that a step may cross, before a texture is quicker."""
        (order, mode, *_), count = self._method, math.prod(self._shape)
        # At order 1, gathers have no shortcut for the taps beyond an edge.
        if not order or (order == 1 and mode != "constant") or self._is_empty:
            return math.inf
        if len(self._given) == 2 and count >= _WORTH_A_TEXTURE:
            return -1
        least = max(_WORTH_SLICING[order > 2], math.prod(self._given) / 2)
        if len(self._given) == 3 and count >= least:
            return _OBLIQUE[order > 2]
        return math.inf

    def encode(self, affine: Affine | None) -> tuple[Variant, Sequence[int]]:
        """No map means that there are coordinates."""
        if affine is None:
            gathers = self._method.order > 1 and self._most_crossed < self._is_list
            return Variant(GIVEN, self._all_moving, gathers), ()
        positions, numbers = self._encoded(affine, self._shape)
        moving, still = self._all_moving, affine.identity_axes(self._may_stay)
        if (still or affine.fixed_axes) and not self._is_empty:
            still += affine.fixed_axes
            moving = tuple([axis not in still for axis in range(len(moving))])
        most = self._most_crossed
        gathers = most < math.inf and all(moving) and affine.rows_crossed() > most
        is_diagonal, rough, is_within = affine.is_diagonal(), "", False
        if self._is_rough and positions == DOUBLE:
            rough, more = affines.in_rough(affine, self._shape)
            numbers = *numbers, *more
            is_within = is_diagonal and affine.stays_within(self._given, self._shape)
        return _variant(positions, moving, gathers, is_diagonal, rough, is_within), numbers

    def split(self, variant: Variant, numbers: Sequence[int]) -> tuple[Sequence[int], ...]:
        """The numbers of the variant's positions, and then its rough ones."""
        rows, columns = len(self._given), len(self._shape)
        count = rows * (columns + 2) + columns if variant.rough else len(numbers)
        return numbers[:count], numbers[count:]

    def reuse(self, affine: Affine | None, variant: Variant) -> Reuse:
        if affine is None or variant.positions == FAR_DOUBLE or not self._narrow or self._is_empty:
            return NO_REUSE
        return reuse_for(affine, variant.moving, self._given, self._shape)

    def uses_prepared(self, variant: Variant) -> bool:
        return self._may_use_prepared and all(variant.moving)

    def filters(self, variant: Variant) -> bool:
        return self._method.filters and any(variant.moving) and not self._is_empty

    def copies_input(self, variant: Variant) -> bool:
        """Whether all of the input has been read before any of the result is written."""
        # A second part's coefficients are made after the first part is written.
        return self._is_prepared or (self.filters(variant) and self._part_count == 1)

    def prefilter_for(self, part: int, variant: Variant) -> Prefilter:
        return self._method.prefilter_for(part, variant.axes, self._work)

    def plan_for(self, variant: Variant, leading: int = 0, has_corner: bool = False) -> Resampling:
        (positions, moving, *_), result = variant, part_dtype(self._result)
        order, indexed = (
            self._method.order if any(moving) else 0,
            0 if positions == GIVEN else leading,
        )
        return Resampling(
            order, moving, positions, self._work, result, self._narrow, indexed, has_corner
        )

    def run(
        self,
        space: Workspace,
        parts: Sequence[Part],
        coordinates: tuple[View, ...],
        variant: Variant,
        numbers: Sequence[int],
        target: View,
        tile: Tile | None = None,
        reuse: Reuse = NO_REUSE,
    ) -> None:
        """``coordinates`` has an array for each axis, or one that stacks those."""
        launch = partial(self._launch, space, coordinates, variant, numbers, tile, reuse)
        samples = parts[-self._part_count :]
        are_arrays = not isinstance(samples[0], Handle)
        if self._part_count == 2 and self._method.order <= 1 and are_arrays and reuse == NO_REUSE:
            # A pass for each part would move all of the memory twice.
            pairs = views.as_parts(views.channels_last(target, None))
            launch(dict(enumerate(samples)), pairs)
            return
        for part, out in enumerate(views.parts_of(target)):
            source = self._source(space, part, samples[part], parts[part], variant)
            if tile is None:  # A texture may take memory that no tile has allowed for.
                source = self._quickest(space, source, variant)
            launch({part: source}, out)
            del source  # The next part's coefficients can take its memory.

    def _source(
        self, space: Workspace, part: int, samples: Part, prepared: Part, variant: Variant
    ) -> Part:
        """What the taps are read from."""
        if isinstance(samples, Handle) or self.uses_prepared(variant):
            return prepared
        # Coefficients along an axis that stays would carry one plane's NaN or scale to the others.
        if self.filters(variant):
            return self._method.coefficients(space, samples, part, variant.axes, self._work)
        return samples

    def _quickest(self, space: Workspace, samples: Part, variant: Variant) -> Part:
        if isinstance(samples, Handle) or self.uses_prepared(variant) or not variant.gathers:
            return samples
        return space.texture(samples) or samples

    def _launch(
        self,
        space: Workspace,
        coordinates: tuple[View, ...],
        variant: Variant,
        numbers: Sequence[int],
        tile: Tile | None,
        reuse: Reuse,
        sources: dict[int, Part],
        out: View,
    ) -> None:
        """Two sources fill the last axis of ``out``."""
        is_paired, is_list = len(sources) == 2, bool(coordinates) and self._is_list
        if space.on_gpu:
            shape = out.shape[:-1] if is_paired else out.shape
            out, coordinates, folds = gpu_maps.folded(out, shape, coordinates)
        shape = out.shape[:-1] if is_paired else out.shape
        leading, (corner, windows) = shape[:-MOST_AXES], tile or Tile(())
        plan = self.plan_for(variant, len(leading), bool(corner))
        parts, (numbers, rough) = tuple(sources.values()), self.split(variant, numbers)
        source = parts if is_paired else parts[0]
        edges = tuple(self.edges(part, windows) for part in sources)
        if reuse.row_axis:
            by_rows = rows.Rows(plan, numbers, self.edges(next(iter(sources)), ()), corner, windows)
            if by_rows.fill(cast(np.ndarray, source), cast(np.ndarray, out), reuse.row_axis):
                return
        for index in itertools.product(*map(range, leading)):
            place = (*map(operator.add, index, corner), *corner[len(index) :]) if corner else index
            where = _at(coordinates, index, shape) or Int64s((*numbers, *place))
            given = source, where, edges if is_paired else edges[0]
            target = out[index] if index else out
            if space.on_gpu:
                boundary = MODES["nearest" if variant.is_within else self._method.mode]
                form = self._given, variant.is_diagonal, is_list, variant.rough
                launch = gpu_maps.Launch(plan, boundary, *form)
                launch.run(space, parts, (where, edges, folds), rough, target)
            elif reuse.shared_axis is None:
                has_interior = all(self._given[axis] > 1 for axis in variant.axes)
                shader = map_shaders.resampler(plan, has_interior, is_paired)
                space.run(shader, given, target, None, -1 if is_paired else None)
            else:
                run_sharing(space, plan, reuse.shared_axis - len(index), given, target)

    def edges(self, part: int, windows: Sequence[Window[int]]) -> Int64s:
        method, work = self._method, self._work
        boundary = MODES["constant" if self._is_empty else method.mode]
        # Padding moves no window's start, and no mode with padding has a second run.
        numbers = Edges.numbers(boundary, method.constant(part), method.padding(part, work), work)
        return Int64s(itertools.chain(numbers, *windows))


def _at(coordinates: tuple[View, ...], index: Shape, shape: Shape) -> tuple[View, ...]:
    """The coordinates for one index of the result's leading axes."""
    if not index:
        return coordinates
    is_stacked = coordinates and coordinates[0].ndim > len(shape)
    place: Any = (slice(None), *index) if is_stacked else index
    return tuple(array[place] for array in coordinates)


def convert(space: Workspace, source: View, target: View) -> None:
    """Copy, and round as a resampled value is rounded."""
    source, target = source[None,], target[None,]  # There may be no axis.
    method = Method(0, "nearest", 0.0, prefilter=False)
    copier = Resampler(source.shape, source.dtype, target.shape, target.dtype, method, False)
    identity = Affine.diagonal([1.0] * source.ndim, [0.0] * source.ndim)
    copier.run(space, [source], (), *copier.encode(identity), target)
