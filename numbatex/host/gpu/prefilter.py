"""The launches of the spline prefilter.

A pass cannot work in place, as neighbouring runs share samples. So the passes alternate between two
buffers. They take the array a slab of its first axis at a time, which keeps those buffers small.
"""

import math
import struct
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

#: The total size of a call's buffers. The memory pool keeps this much between calls.
_SLAB_BYTES = 64 << 20
_FLOATS, _INTEGERS = (struct.Struct(code * kernel.MOST_COLOURS) for code in "dq")


def _border_values(plan: Prefilter) -> tuple[int, ...]:
    """The kernel's arguments for the border: three that locate a colour, then the colours' bits."""
    *extents, parts = plan.border.shape
    channels = max(extents)
    colours = [*plan.border.flat, *[0.0] * (kernel.MOST_COLOURS - plan.border.size)]
    step = math.prod(plan.shape[extents.index(channels) + 1 :])
    return step, channels, parts, *_INTEGERS.unpack(_FLOATS.pack(*colours))


class _Pass:
    """The filter along one axis. What its slabs have in common is worked out once."""

    def __init__(self, gpu: Gpu, plan: Prefilter, axis: int, stream: int) -> None:
        self._launch, self._stream, self._border = gpu.kernels.launch, stream, _border_values(plan)
        shape, self._window = plan.shape, plan.window(axis)
        self._per_plane = math.prod(shape[1:axis]) if axis else 0
        self._count, self._inner = shape[axis], math.prod(shape[axis + 1 :])
        self._key = kernel.along_axis, plan.extensions[axis], plan.dtype, self._window
        self._itemsize = plan.dtype.itemsize

    def run(self, source: int, target: int, slab: range) -> None:
        """The addresses are those that the two arrays would start at, if both were whole."""
        count, inner, (run, margin) = self._count, self._inner, self._window
        if self._per_plane:
            lines = slab.start * self._per_plane, len(slab) * self._per_plane
            begin, end = 0, -(-count // run)
        else:
            lines, begin, end = (0, 1), slab.start // run, -(-slab.stop // run)
        inner_begin = min(max(begin, -(-margin // run)), end)
        inner_end = max(min(end, (count - margin) // run), inner_begin)
        tile = min(inner, kernel.TILE)
        tiles = -(-inner // tile)
        aligned = (
            inner == 1 and math.gcd(source, target, self._itemsize * count) % WIDEST_ACCESS == 0
        )
        key = *self._key, WIDEST_ACCESS // self._itemsize if aligned else 1, count < 2**29
        size = lines[1] * tiles * (end - begin) * tile, 1, 1
        runs = begin, end, inner_begin, inner_end
        values = source, target, *lines, count, inner, tile, tiles, *runs, *self._border
        self._launch(key, size, self._stream, *values)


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
            _Pass(gpu, plan, axes.pop(0), queue).run(start, result, range(planes))
            start = result
        count = (len(axes) > 1) + (result is None)
        step = max(_SLAB_BYTES // (plane_bytes * max(count, 1)), 1)
        if 0 in axes:
            step = max(step - step % plan.window(0).run, plan.window(0).run)
        buffers = [
            temporaries.enter_context(gpu.scratch(min(step, planes) * plane_bytes, queue))
            for _ in range(count)
        ]
        passes = [_Pass(gpu, plan, axis, queue) for axis in axes]
        for first in range(0, planes, step):
            slab, current = range(first, min(first + step, planes)), start
            # The last pass writes to the first of these.
            sides = [buffer - first * plane_bytes for buffer in buffers]
            sides = sides if result is None else [result, *sides]
            for remaining, along_axis in zip(reversed(range(len(axes))), passes):
                following = sides[remaining % 2]
                along_axis.run(current, following, slab)
                current = following
            if result is None:
                done = DeviceView.packed(buffers[0], (len(slab), *plane_shape), plan.dtype)
                _copy_out(gpu, done, target, slab, stream)
