"""Samples into B-spline coefficients, in one pass for each axis, or for a GPU's last two.

A pass cannot work in place, as neighbouring runs share samples. So the passes alternate between two
buffers. They take the array a slab of its first axis at a time, which keeps those buffers small.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numba import cuda

from numbatex.device.shared import shared_array
from numbatex.handle import Device
from numbatex.launch.arguments import Int64s
from numbatex.rules.operations import operation_of
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.sampling import planes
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
#: Below this many elements, or this many in a row, too few threads would have work in a tile.
_WORTH_TILES, _NARROWEST = 1 << 17, 32
#: The bytes in a tile's column. Twice as many would not fit in a block's shared memory.
_TALLEST = 128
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


def _resident_blocks(plan: Filtering) -> int:
    # A thread needs registers for its samples and little else. Left alone, the assembler takes
    # twice as many, and too few threads remain to hide the reads.
    run, margin = plan.window
    return _REGISTERS // (THREADS * ((run + 2 * margin) * plan.dtype.itemsize // 4 + 16))


@cache
def shader(plan: Filtering) -> OwnShader:
    filter_run = operation_of(steps.filter_run, plan)

    def prefilter(
        at: Any, source: Any, target: Any, runs: Any, beyond: Any, constants: Any
    ) -> None:
        filter_run(at[0], source, target, runs, beyond, constants)

    return OwnShader(prefilter, plan.window.run, resident_blocks=_resident_blocks(plan))


@cache
def plane_shader(down: Filtering, along: Filtering) -> OwnShader:
    height, work, halo = down.window.run, down.dtype.type, 2 * along.window.margin
    corner_of = operation_of(planes.corner_of, height)
    filter_column = operation_of(planes.filter_column, (down, along))
    filter_row = operation_of(planes.filter_row, along, height)
    keep_row, store_column = (
        operation_of(planes.keep_row),
        operation_of(planes.store_column, height),
    )

    def prefilter_planes(
        at: Any, source: Any, target: Any, tiles: Any, beyond: Any, constants: Any
    ) -> None:
        # With an odd pitch, the threads that go along its rows use different banks.
        tile = shared_array(work, (height, THREADS + 1))
        thread, corner = at[0] % THREADS, corner_of(at[0] // THREADS, tiles)
        width = min(tiles[2], target.shape[2] - corner[2])
        if thread < -(-width // height) * height + halo:
            filter_column(thread, corner, source, tile, tiles, beyond, constants)
        cuda.syncthreads()
        row, first = thread % height, thread // height * height
        values = nothing
        if first < width:
            values = filter_row(row, first, tile)
        cuda.syncthreads()
        if first < width:
            keep_row(row, first, tile, values)
        cuda.syncthreads()
        if thread >= width:
            return
        if corner[1] + height <= target.shape[1]:
            store_column(thread, corner, tile, target)
            return
        for y in range(target.shape[1] - corner[1]):
            target[corner[0], corner[1] + y, corner[2] + thread] = tile[y, thread]

    nothing = (work(0),) * height
    return OwnShader(prefilter_planes, height, resident_blocks=_resident_blocks(down))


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


def _passes(space: "Workspace", plan: Prefilter, shape: Shape) -> list[Shape]:
    """The axes of each. A GPU takes the last two at once, where there is enough for its blocks."""
    axes = tuple(plan.extensions)
    last = axes[-1]
    is_wide = math.prod(shape[last:]) == shape[last] >= _NARROWEST
    is_large = is_wide and math.prod(shape) >= _WORTH_TILES and max(shape) < 2**29
    is_transposed = any(plan.extensions[axis].is_transposed for axis in axes[-2:])
    is_plain = not is_transposed and not isinstance(plan.constant, np.ndarray)
    fits = window_for(plan.order, plan.dtype, _NARROWEST).run * plan.dtype.itemsize <= _TALLEST
    if space.on_gpu and axes[-2:] == (last - 1, last) and is_large and is_plain and fits:
        return [*((axis,) for axis in axes[:-2]), axes[-2:]]
    return [(axis,) for axis in axes]


def _run_planes(
    space: "Workspace", plan: Prefilter, down: _Pass, along: _Pass, source: View, target: View
) -> None:
    (count, rows, _), columns = down.target, along.target[1]
    height, margin = down.filtering.window.run, along.filtering.window.margin
    across = -(-columns // ((THREADS - 2 * margin) // height * height))
    width = -(-columns // (across * height)) * height
    tiles = planes.Tiles(down.runs[0], along.runs[0], width, across, -(-rows // height))
    given = (
        views.reshaped(source, down.source),
        views.reshaped(target, (count, rows, columns)),
        Int64s(tiles),
        (down.beyond, along.beyond),
        _constants(plan, source.shape, slice(None)),
    )
    shader = plane_shader(
        *(each.filtering._replace(lanes=1, narrow=True) for each in (down, along))
    )
    space.run(shader, given, None, (count * tiles.down * across * THREADS,))


def _run_pass(
    space: "Workspace", plan: Prefilter, axes: Shape, source: View, target: View, slab: slice
) -> None:
    """The target is one slab. So is the source, unless the pass runs along the first axis."""

    def planned_for(axis: int) -> _Pass:
        start, count = (0 if axis else slab.start) - plan.kept_padding(axis), target.shape[axis]
        extension = plan.extensions[axis]
        return _planned(plan.order, plan.dtype, extension, source.shape, axis, start, count)

    planned = planned_for(axes[0])
    if len(axes) == 2:
        return _run_planes(space, plan, planned, planned_for(axes[1]), source, target)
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
    if is_ready(space, target, plan):
        return fill_ready(space, _ready(space, source, plan), target, plan)
    for slab, done in by_slabs(space, source, plan):
        space.copy(done, target[slab,])


def fill_ready(space: "Workspace", source: View, target: View, plan: Prefilter) -> None:
    """As :func:`fill`, for two views that are ready."""
    passes = _passes(space, plan, source.shape)
    if passes[0] == (0,) and len(passes) % 2 and source.shape[1:] == target.shape[1:]:
        # This pass can write to the target, so it needs no slabs, whose margins would cost time.
        _run_pass(space, plan, passes.pop(0), source, target, slice(0, None))
        left = {axis: extension for axis, extension in plan.extensions.items() if axis}
        source, plan = target, plan._replace(extensions=left)
    if passes:
        for _ in _slabs(space, source, plan, passes, target):
            pass


def buffer_bytes(shape: Shape, passes: int, dtype: np.dtype) -> int:
    """The most that :func:`fill` takes for a ready target. Any other counts as one more pass."""
    count, plane = min(passes - 1, 2), math.prod(shape[1:]) * dtype.itemsize
    longest_run = window_for(5, np.dtype(np.float32), 1).run
    return min(count * shape[0] * plane, max(_SLAB_BYTES, count * longest_run * plane))


def by_slabs(space: "Workspace", source: View, plan: Prefilter) -> Iterator[tuple[slice, View]]:
    """Each slab of the coefficients. One lasts only until the next is asked for."""
    passes = _passes(space, plan, source.shape)
    return _slabs(space, _ready(space, source, plan), plan, passes, None)


def _slabs(
    space: "Workspace", source: View, plan: Prefilter, passes: list[Shape], target: View | None
) -> Iterator[tuple[slice, View]]:
    (planes, *plane), axes = plan.result_shape(source.shape), plan.extensions
    count, size = min(len(passes) - (target is not None), 2), math.prod(plane)
    step = max(_SLAB_BYTES // (count * size * plan.dtype.itemsize), 1) if count else planes
    if 0 in axes and step < planes:  # With other runs than the whole's, the bits would differ.
        run = window_for(plan.order, plan.dtype, math.prod(source.shape[1:])).run
        step = max(step - step % run, run)
    first, buffers, buffer_shape = 0, list[View](), (min(step, planes) * size,)
    while first < planes:
        length, spare = min(step, planes - first), buffers
        half = (planes - first) // (2 * step) * step
        if target is not None and count == 1 and 0 in axes and half > step:
            # The half of the target that is filled later is a buffer too, and saves launches.
            later = target[first + half : first + 2 * half,]
            length, spare = half, [views.reshaped(later, (half * size,))]
        elif not buffers:  # Until now, the GPU has had work to do while these are made.
            buffers += [space.temporary(buffer_shape, plan.dtype) for _ in range(count)]
        slab, first = slice(first, first + length), first + length
        current = source if 0 in axes else source[slab,]
        shape = [length, *source.shape[1:]]
        for turn, along in enumerate(passes):
            for axis in filter(None, along):
                shape[axis] = plane[axis - 1]
            if target is not None and along == passes[-1]:
                following = target[slab,]
            else:
                following = views.reshaped(spare[turn % 2][: math.prod(shape),], tuple(shape))
            _run_pass(space, plan, along, current, following, slab)
            current = following
        yield slab, current
