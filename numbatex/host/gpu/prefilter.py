"""The launches of the spline prefilter.

A pass cannot work in place, as neighbouring runs share samples. So the passes alternate between two
buffers. They take the array a slab of its first axis at a time, which keeps those buffers small.
"""

import math
from contextlib import ExitStack

import numpy as np
from cuda.bindings import driver as cu

from numbatex.host.backend import Level
from numbatex.host.gpu import pitched
from numbatex.host.gpu.device import Gpu
from numbatex.host.gpu.resources import GpuLevel
from numbatex.host.gpu.transfers import Transfer
from numbatex.kernels import prefilter as kernel
from numbatex.runtime import views
from numbatex.runtime.driver import call
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView, View
from numbatex.spec.limits import WIDEST_ACCESS
from numbatex.spec.spline import Prefilter

_SLAB_BYTES = 32 << 20


def _filter_axis(
    gpu: Gpu, plan: Prefilter, axis: int, source: int, target: int, slab: range, stream: int
) -> None:
    """The addresses are those that the two arrays would start at, if both were whole."""
    shape, window, itemsize = plan.shape, plan.window(axis), plan.dtype.itemsize
    count, inner, per_plane = shape[axis], math.prod(shape[axis + 1 :]), math.prod(shape[1:axis])
    lines, made = range(slab.start * per_plane, slab.stop * per_plane), range(count)
    if axis == 0:
        lines, made = range(1), slab
    begin, end = made.start // window.run, -(-made.stop // window.run)
    inner_begin = min(max(begin, -(-window.margin // window.run)), end)
    inner_end = max(min(end, (count - window.margin) // window.run), inner_begin)
    tile = min(inner, kernel.TILE)
    tiles = -(-inner // tile)
    aligned = inner == 1 and math.gcd(source, target, itemsize * count) % WIDEST_ACCESS == 0
    width = WIDEST_ACCESS // itemsize if aligned else 1

    *extents, parts = plan.border.shape
    channel_axis = int(np.argmax(extents))
    steps = math.prod(shape[channel_axis + 1 :]), extents[channel_axis], parts
    colours = np.resize(plan.border.astype(np.float64), kernel.MOST_COLOURS).view(np.int64)
    key = kernel.along_axis, plan.extensions[axis], plan.dtype, window, width
    size = len(lines) * tiles * (end - begin) * tile, 1, 1
    extent = lines.start, len(lines), count, inner, tile, tiles
    runs = begin, end, inner_begin, inner_end
    values = source, target, *extent, *runs, *steps, *colours.tolist()
    gpu.kernels.launch(key, size, stream, *values)


def _pointer_if_usable(side: View | GpuLevel, plan: Prefilter) -> int | None:
    """The address of memory that the kernel can read or write as it is."""
    if not isinstance(side, DeviceView) or side.dtype != plan.dtype or not views.is_packed(side):
        return None
    return None if side.pointer % plan.dtype.itemsize else side.pointer


def _copy_in(gpu: Gpu, source: View | GpuLevel, copy: DeviceView, stream: Stream) -> None:
    if isinstance(source, Level):
        layout = source.layout
        texels = DeviceView.packed(copy.pointer, (*layout.shape, layout.channels), copy.dtype)
        Transfer(source, False, stream).run((0,) * len(layout.shape), texels)
    else:
        pitched.fill(gpu, copy, source, stream)


def _copy_out(
    gpu: Gpu, done: DeviceView, target: View | GpuLevel, slab: range, stream: Stream
) -> None:
    if isinstance(target, Level):
        layout = target.layout
        shape = (len(slab), *layout.shape[1:], layout.channels)
        texels = DeviceView.packed(done.pointer, shape, done.dtype)
        Transfer(target, True, stream).run((slab.start, *(0 for _ in layout.shape[1:])), texels)
    elif isinstance(target, DeviceView):
        gpu.kernels.copy(done, target[slab.start : slab.stop,], stream.handle)
    else:
        host = np.empty(done.shape, done.dtype)
        call(cu.cuMemcpyDtoHAsync, host.ctypes.data, done.pointer, host.nbytes, stream.handle)
        call(cu.cuStreamSynchronize, stream.handle)
        views.convert(host, target[slab.start : slab.stop])


def run(
    gpu: Gpu, source: View | GpuLevel, target: View | GpuLevel, plan: Prefilter, stream: Stream
) -> None:
    (planes, *plane_shape), axes, queue = plan.shape, list(plan.extensions), stream.handle
    plane_bytes = math.prod(plane_shape) * plan.dtype.itemsize
    start, result = _pointer_if_usable(source, plan), _pointer_if_usable(target, plan)
    if isinstance(source, DeviceView) and isinstance(target, DeviceView):
        start = None if views.may_overlap(source, target) else start
    with ExitStack() as temporaries:
        if start is None:
            start = temporaries.enter_context(gpu.scratch(planes * plane_bytes, queue))
            _copy_in(gpu, source, DeviceView.packed(start, plan.shape, plan.dtype), stream)
        if result is not None and len(axes) % 2 and axes[0] == 0:
            # This pass writes to the result, so it needs no slabs, whose margins would cost time.
            _filter_axis(gpu, plan, axes.pop(0), start, result, range(planes), queue)
            start = result
        step = max(_SLAB_BYTES // plane_bytes, 1)
        if 0 in axes:
            step = max(step - step % plan.window(0).run, plan.window(0).run)
        buffers = [
            temporaries.enter_context(gpu.scratch(min(step, planes) * plane_bytes, queue))
            for _ in range((len(axes) > 1) + (result is None))
        ]
        for first in range(0, planes, step):
            slab, current = range(first, min(first + step, planes)), start
            # The last pass writes to the first of these.
            sides = [buffer - first * plane_bytes for buffer in buffers]
            sides = sides if result is None else [result, *sides]
            for remaining, axis in zip(reversed(range(len(axes))), axes):
                following = sides[remaining % 2]
                _filter_axis(gpu, plan, axis, current, following, slab, queue)
                current = following
            if result is None:
                done = DeviceView.packed(buffers[0], (len(slab), *plane_shape), plan.dtype)
                _copy_out(gpu, done, target, slab, stream)
