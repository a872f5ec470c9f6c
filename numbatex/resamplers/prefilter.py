"""Samples into B-spline coefficients, in one pass for each axis.

A pass cannot work in place, as neighbouring runs share samples. So the passes alternate between two
buffers. They take the array a slab of its first axis at a time, which keeps those buffers small.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from numbatex.handle import Device
from numbatex.launch.arguments import Int64s
from numbatex.rules.operations import operation_of
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.sampling import prefilter as steps
from numbatex.sampling.precision import bits_of
from numbatex.sampling.prefilter import Extension, Filtering, Runs
from numbatex.shaders.frames import THREADS
from numbatex.shaders.new_arrays import Output
from numbatex.shaders.own import OwnShader
from numbatex.spec.geometry import Shape
from numbatex.spec.limits import WIDEST_ACCESS
from numbatex.spec.spline import window_for

if TYPE_CHECKING:
    from numbatex.workspaces.cpu import Workspace

#: The total size of a call's buffers. The memory pool keeps this much between calls.
_SLAB_BYTES = 64 << 20
_TILE = 256
#: Of one multiprocessor.
_REGISTERS = 1 << 16
#: Enough for four complex channels.
_MOST_CONSTANTS = 8


class Prefilter(NamedTuple):
    """What to do to an array of real numbers."""

    order: int
    #: The precision of the arithmetic.
    dtype: np.dtype
    #: For each axis to filter, in order.
    extensions: Mapping[int, Extension]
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


@cache
def shader(plan: Filtering) -> OwnShader:
    filter_run = operation_of(steps.filter_run, plan)

    def prefilter(
        at: Any, source: Any, target: Any, runs: Any, beyond: Any, constants: Any
    ) -> None:
        filter_run(at[0], source, target, runs, beyond, constants)

    # A thread needs registers for its samples and little else. Left alone, the assembler takes
    # twice as many, and too few threads remain to hide the reads.
    run, margin = plan.window
    registers = (run + 2 * margin) * plan.dtype.itemsize // 4 + 16
    return OwnShader(prefilter, run, resident_blocks=_REGISTERS // (THREADS * registers))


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


class _Pass(NamedTuple):
    """A pass's launch, but for the memory that it is given."""

    #: As (lines, count, columns).
    source: Shape
    target: Shape
    runs: Int64s
    beyond: Int64s
    threads: int
    filtering: Filtering


@lru_cache(256)
def _planned(
    order: int,
    dtype: np.dtype,
    extension: Extension,
    shape: Shape,
    axis: int,
    start: int,
    count: int,
) -> _Pass:
    """It makes ``count`` coefficients along the axis, from the source's index ``start`` on."""
    lines, given, columns = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    run, margin = window = window_for(order, dtype, columns)
    total = -(-count // run)
    leading = min(max(-(-(margin - start) // run), 0), total)
    inner = max(min(count, given - margin - start) // run - leading, 0)
    tile = min(columns, _TILE)
    runs = Runs(start, leading, inner, total - inner, tile, -(-columns // tile))
    threads = lines * runs.tiles * total * tile
    word = WIDEST_ACCESS // dtype.itemsize
    lanes = word if columns == 1 and math.gcd(given, count, start) % word == 0 else 1
    (boundary, padding, *flags), narrow = extension, max(threads, 2 * given) < 2**30
    filtering = Filtering(order, dtype, window, lanes, narrow, padding > 0, *flags)
    numbers = Int64s(runs), Int64s((*boundary, padding))
    return _Pass((lines, given, columns), (lines, count, columns), *numbers, threads, filtering)


def _run_pass(
    space: "Workspace", plan: Prefilter, axis: int, source: View, target: View, slab: slice
) -> None:
    """The target is one slab. So is the source, unless the pass runs along the first axis."""
    start, count = (0 if axis else slab.start) - plan.kept_padding(axis), target.shape[axis]
    planned = _planned(
        plan.order, plan.dtype, plan.extensions[axis], source.shape, axis, start, count
    )
    filtering = planned.filtering
    if not space.on_gpu or math.gcd(*map(views.address_of, (source, target))) % WIDEST_ACCESS:
        filtering = filtering._replace(lanes=1)
    given = (
        views.reshaped(source, planned.source),
        views.reshaped(target, planned.target),
        planned.runs,
        planned.beyond,
        _constants(plan, source.shape, slab),
    )
    space.run(shader(filtering), given, None, (planned.threads,))


def traced_pass(plan: Prefilter, axis: int, samples: Any, on_gpu: bool, device: Device) -> Any:
    """One pass over all of a framework's array, which is aligned, as a call that it can trace."""
    shape, padding = list(samples.shape), plan.kept_padding(axis)
    shape[axis] += 2 * padding
    extension, given = plan.extensions[axis], tuple(samples.shape)
    planned = _planned(plan.order, plan.dtype, extension, given, axis, -padding, shape[axis])
    filtering = planned.filtering if on_gpu else planned.filtering._replace(lanes=1)
    numbers = planned.runs, planned.beyond, _constants(plan, given, slice(None))
    arrays = samples.reshape(planned.source), Output(planned.target, plan.dtype)
    call = shader(filtering).public
    return call(*arrays, *map(tuple, numbers), shape=planned.threads, device=device).reshape(shape)


def is_ready(space: "Workspace", view: View, plan: Prefilter) -> bool:
    """Whether a pass can read or write the view as it is."""
    return view.dtype == plan.dtype and space.is_usable(view) and views.is_packed(view)


def _ready(space: "Workspace", source: View, plan: Prefilter) -> View:
    return source if is_ready(space, source, plan) else space.converted(source, plan.dtype)


def fill(space: "Workspace", source: View, target: View, plan: Prefilter) -> None:
    """The source is usable, and does not overlap the target."""
    if not is_ready(space, target, plan):
        for slab, done in by_slabs(space, source, plan):
            space.copy(done, target[slab,])
        return
    source, (first, *others) = _ready(space, source, plan), plan.extensions
    if first == 0 and len(others) % 2 == 0 and source.shape[1:] == target.shape[1:]:
        # This pass can write to the target, so it needs no slabs, whose margins would cost time.
        _run_pass(space, plan, 0, source, target, slice(0, None))
        source, plan = target, plan._replace(extensions={a: plan.extensions[a] for a in others})
    if plan.extensions:
        for _ in by_slabs(space, source, plan, target):
            pass


def buffer_bytes(shape: Shape, passes: int, dtype: np.dtype) -> int:
    """The most that :func:`fill` takes for a ready target. Any other counts as one more pass."""
    count, plane = min(passes - 1, 2), math.prod(shape[1:]) * dtype.itemsize
    longest_run = window_for(5, np.dtype(np.float32), 1).run
    return min(count * shape[0] * plane, max(_SLAB_BYTES, count * longest_run * plane))


def by_slabs(
    space: "Workspace", source: View, plan: Prefilter, target: View | None = None
) -> Iterator[tuple[slice, View]]:
    """Each slab of the coefficients. With no target, one lasts only until the next is asked for."""
    source, axes = _ready(space, source, plan), list(plan.extensions)
    planes, *plane = plan.result_shape(source.shape)
    count, size = min(len(axes) - (target is not None), 2), math.prod(plane)
    step = max(_SLAB_BYTES // (count * size * plan.dtype.itemsize), 1) if count else planes
    if 0 in axes:  # The runs must be those of the whole array, or the last bits would differ.
        run = window_for(plan.order, plan.dtype, math.prod(source.shape[1:])).run
        step = max(step - step % run, run)
    buffers = [space.temporary((min(step, planes) * size,), plan.dtype) for _ in range(count)]
    for first in range(0, planes, step):
        slab = slice(first, min(first + step, planes))
        current = source if 0 in axes else source[slab,]
        shape = [slab.stop - first, *source.shape[1:]]
        for turn, axis in enumerate(axes):
            if axis:
                shape[axis] = plane[axis - 1]
            if target is not None and axis == axes[-1]:
                following = target[slab,]
            else:
                following = views.reshaped(buffers[turn % 2][: math.prod(shape),], tuple(shape))
            _run_pass(space, plan, axis, current, following, slab)
            current = following
        yield slab, current
