"""Mipmap generation and the spline prefilter: the launches of their kernels."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

from numbatex.host.backend import Level
from numbatex.host.gpu import numba_arrays, pitched
from numbatex.host.gpu.device import Gpu
from numbatex.host.gpu.launch import Launch
from numbatex.host.gpu.resources import GpuLevel, Storage
from numbatex.host.gpu.transfers import Transfer
from numbatex.ir.program import F32
from numbatex.kernels import mipmaps, prefilter
from numbatex.runtime import views
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView, View
from numbatex.spec import spline
from numbatex.spec.geometry import Shape
from numbatex.spec.srgb import colour_channels


def generate_mipmaps(storage: Storage, srgb: bool, stream: int) -> None:
    # Most levels take the GPU less time than it takes to prepare their launch.
    if srgb not in storage.mip_launches:
        storage.mip_launches[srgb] = list(_mip_launches(storage, srgb))
    for launch in storage.mip_launches[srgb]:
        launch(stream)


def _mip_launches(storage: Storage, srgb: bool) -> Iterator[Launch]:
    gpu, layout = storage.gpu, storage.layout
    geometry, colours = layout.geometry, colour_channels(layout.channels) * srgb
    table = int(gpu.srgb_table.handle) if srgb else 0
    above = layout.extents
    for index in range(1, layout.levels):
        below = geometry.extents(geometry.level_shape(layout.shape, index))
        even = not any(extent % 2 for extent in above[: geometry.axes])
        key = mipmaps.downsample, geometry.name, layout.dtype, layout.channels, even, colours
        surfaces = storage.own_surface(index - 1), storage.own_surface(index)
        yield gpu.kernels.prepare(key, below, *surfaces, *above, *below[:2], table)
        above = below


def _filter_axis(
    gpu: Gpu, source: int, target: DeviceView, axis: int, plan: spline.Prefilter, stream: int
) -> None:
    shape, channel = target.shape, plan.channel_axis
    lines, count, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    in_fours = inner == 1 and math.gcd(source, target.pointer, 4 * count) % 16 == 0
    channels = (1, 1) if channel is None else (math.prod(shape[channel + 1 :]), shape[channel])
    border = np.resize(np.array(plan.border_color, F32), 4).view(np.uint32).tolist()
    key = prefilter.along_axis, plan.modes[axis], 4 if in_fours else 1
    size = lines * -(-count // spline.RUN) * inner, 1, 1
    values = source, target.pointer, lines, count, inner, *channels, *border
    gpu.kernels.prepare(key, size, *values)(stream)


def spline_coefficients(
    gpu: Gpu, source: View | GpuLevel, shape: Shape, plan: spline.Prefilter, queue: Stream
) -> Any:
    stream = queue.handle
    gpu.reaper.keep_within_bound()
    result, output = numba_arrays.empty(shape, F32, stream, not queue.implicit)
    usable = isinstance(source, DeviceView) and source.dtype == F32 and source.pointer % 4 == 0
    in_place = isinstance(source, DeviceView) and usable and views.is_packed(source)
    needs_spare = len(plan.modes) > 1 or not in_place
    with gpu.scratch(result.nbytes, stream) if needs_spare else nullcontext(0) as pointer:
        # The passes alternate between the two, so that the last one fills the result.
        buffers = output, DeviceView.packed(pointer, shape, F32)
        current = (
            source if isinstance(source, DeviceView) and in_place else buffers[len(plan.modes) % 2]
        )
        if isinstance(source, Level):
            texels = DeviceView.packed(current.pointer, source.shape, F32)
            Transfer(source, False, queue).run((0,) * len(source.layout.shape), texels)
        elif not in_place:
            pitched.fill(gpu, current, source, queue)
        for remaining, axis in reversed(list(enumerate(reversed(plan.modes)))):
            _filter_axis(gpu, current.pointer, buffers[remaining % 2], axis, plan, stream)
            current = buffers[remaining % 2]
    return result
