"""Samples into B-spline coefficients, in one pass for each axis.

A pass cannot work in place, as neighbouring runs share samples. So the passes alternate between two
buffers. They take the array a slab of its first axis at a time, which keeps those buffers small.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from numbatex.launch.arguments import Int64s
from numbatex.rules.operations import intrinsic_of
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.sampling import prefilter as steps
from numbatex.sampling.precision import bits_of
from numbatex.sampling.prefilter import Extension, Filtering, Runs
from numbatex.shaders.own import OwnShader
from numbatex.spec.geometry import Shape
from numbatex.spec.limits import WIDEST_ACCESS
from numbatex.spec.spline import Window, window_for

if TYPE_CHECKING:
    from numbatex.workspaces.cpu import Workspace

#: The total size of a call's buffers. The memory pool keeps this much between calls.
_SLAB_BYTES = 64 << 20
_TILE = 256
#: Enough for four complex channels.
_MOST_CONSTANTS = 8
#: Takes the finished coefficients of those indices on the first axis.
Deliver = Callable[[View, slice], None]


class Prefilter(NamedTuple):
    """What to do to an array of real numbers."""

    order: int
    #: The precision of the arithmetic.
    dtype: np.dtype
    #: For each axis to filter, in order.
    extensions: Mapping[int, Extension[int]]
    #: What the padding holds: one number, or an array that broadcasts to the data. That has an
    #: axis for up to four channels, and a last one for the parts of a complex number.
    constant: float | np.ndarray = 0.0
    #: Whether the result has the padding's coefficients too.
    keeps_padding: bool = False

    def kept_padding(self, axis: int) -> int:
        return self.extensions[axis].padding if self.keeps_padding else 0

    def result_shape(self, shape: Shape) -> Shape:
        return tuple(
            extent + 2 * self.kept_padding(axis) if axis in self.extensions else extent
            for axis, extent in enumerate(shape)
        )

    def window(self, shape: Shape, axis: int) -> Window:
        return window_for(self.order, self.dtype, math.prod(shape[axis + 1 :]))


@cache
def shader(plan: Filtering) -> OwnShader:
    filter_run = intrinsic_of(steps.filter_run, plan)

    def prefilter(
        at: Any, source: Any, target: Any, runs: Any, beyond: Any, constants: Any
    ) -> None:
        filter_run(at[0], source, target, runs, beyond, constants)

    return OwnShader(prefilter, plan.window.run)


def _constants(plan: Prefilter, shape: Shape, slab: slice) -> Int64s:
    constant = plan.constant
    if not isinstance(constant, np.ndarray):
        return Int64s([bits_of(constant, plan.dtype)])
    constant = constant[slab] if len(constant) > 1 else constant
    *extents, parts = constant.shape
    bits = [bits_of(number, plan.dtype) for number in constant.flat]
    bits += [0] * (_MOST_CONSTANTS - len(bits))
    channels = max(extents)
    return Int64s((*bits, math.prod(shape[extents.index(channels) + 1 :]), channels, parts))


def _lanes(source: View, target: View) -> int:
    """Only rows that each start at an aligned address can be moved several samples at a time."""
    starts = (n for side in (source, target) for n in (views.address_of(side), side.strides[0]))
    is_aligned = source.shape[2] == 1 and math.gcd(*starts) % WIDEST_ACCESS == 0
    return WIDEST_ACCESS // source.dtype.itemsize if is_aligned else 1


def _pass(
    space: "Workspace", plan: Prefilter, axis: int, source: View, target: View, slab: slice
) -> None:
    """The target is one slab. So is the source, unless the pass runs along the first axis."""
    shape, window = source.shape, plan.window(source.shape, axis)
    lines, columns = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    given, count, (run, margin) = shape[axis], target.shape[axis], window
    start = (0 if axis else slab.start) - plan.kept_padding(axis)
    total = -(-count // run)
    leading = min(max(-(-(margin - start) // run), 0), total)
    inner = max(min(count, given - margin - start) // run - leading, 0)
    tile = min(columns, _TILE)
    runs = Runs(start, leading, inner, total - inner, tile, -(-columns // tile))
    threads = lines * runs.tiles * total * tile

    source = views.reshaped(source, (lines, given, columns))
    target = views.reshaped(target, (lines, count, columns))
    lanes = _lanes(source, target) if space.on_gpu else 1
    filtering = Filtering(plan.order, window, lanes, max(threads, 2 * given) < 2**30)
    boundary, padding, is_odd = plan.extensions[axis]
    numbers = Int64s(runs), Int64s((*boundary, padding, is_odd)), _constants(plan, shape, slab)
    space.run(shader(filtering), (source, target, *numbers), None, (threads,))


def is_ready(space: "Workspace", view: View, plan: Prefilter) -> bool:
    """Whether a pass can read or write the view as it is."""
    return view.dtype == plan.dtype and space.is_usable(view) and views.is_packed(view)


def fill(space: "Workspace", source: View, target: View, plan: Prefilter) -> None:
    """The source is usable, and does not overlap the target."""
    if is_ready(space, target, plan):
        _by_slabs(space, source, plan, target)
    else:
        deliver(space, source, plan, lambda done, slab: space.copy(done, target[slab,]))


def deliver(space: "Workspace", source: View, plan: Prefilter, take: Deliver) -> None:
    _by_slabs(space, source, plan, take)


def _by_slabs(space: "Workspace", source: View, plan: Prefilter, target: View | Deliver) -> None:
    if not is_ready(space, source, plan):
        source = space.converted(source, plan.dtype)
    axes, (planes, *plane) = list(plan.extensions), plan.result_shape(source.shape)
    fits_target = not callable(target) and tuple(plane) == source.shape[1:]
    if axes[0] == 0 and len(axes) % 2 and fits_target:
        # This pass can write to the target, so it needs no slabs, whose margins would cost time.
        assert not callable(target)
        _pass(space, plan, axes.pop(0), source, target, slice(0, planes))
        source = target
    if not axes:
        return
    buffered = axes if callable(target) else axes[:-1]
    count, plane_size = min(len(buffered), 2), math.prod(plane)
    step = max(_SLAB_BYTES // (count * plane_size * plan.dtype.itemsize), 1) if count else planes
    if 0 in axes:  # The runs must be those of the whole array, or the last bits would differ.
        run = plan.window(source.shape, 0).run
        step = max(step - step % run, run)
    buffers = [space.temporary((min(step, planes) * plane_size,), plan.dtype) for _ in range(count)]
    for first in range(0, planes, step):
        slab = slice(first, min(first + step, planes))
        current = source if 0 in axes else source[slab,]
        shape = [slab.stop - first, *source.shape[1:]]
        for turn, axis in enumerate(axes):
            if axis:
                shape[axis] = plane[axis - 1]
            if axis in buffered:
                following = views.reshaped(buffers[turn % 2][: math.prod(shape),], tuple(shape))
            else:
                assert not callable(target)
                following = target[slab,]
            _pass(space, plan, axis, current, following, slab)
            current = following
        if callable(target):
            target(current, slab)
