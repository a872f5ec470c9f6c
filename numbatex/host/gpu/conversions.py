"""Choosing the kernel that copies between a CUDA array and device memory in another form."""

from numbatex.host.gpu import copy_plans
from numbatex.host.gpu.launch import element_of
from numbatex.host.gpu.resources import GpuLevel
from numbatex.kernels import conversions
from numbatex.kernels.conversions import Conversion
from numbatex.runtime.launching import Dimensions
from numbatex.runtime.views import DeviceView
from numbatex.spec.geometry import Shape
from numbatex.spec.limits import WIDEST_ACCESS

#: By the axis along which the memory is contiguous: the order in which the grid covers x, y and z,
#: and the block in that order. A warp must fill whole sectors on both sides, and a sector of a
#: CUDA array is 16 bytes from each of two rows.
_TILINGS: dict[int, tuple[Dimensions, Dimensions | None]] = {
    0: ((0, 1, 2), None),  # It takes the usual block.
    1: ((1, 0, 2), (32, 8, 1)),
    2: ((2, 1, 0), (16, 8, 4)),
}


def copy(level: GpuLevel, writes: bool, origin: Shape, view: DeviceView, stream: int) -> None:
    """The array must be able to back a surface."""
    layout, geometry = level.layout, level.layout.geometry
    *outer, x_stride, channel_stride = view.strides
    y_stride = outer.pop() if geometry.axes > 1 else 0
    strides = x_stride, y_stride, outer[-1] if outer else 0
    texels = WIDEST_ACCESS // layout.itemsize
    for cube, (position, extents) in enumerate(copy_plans.runs(geometry, origin, view.shape[:-1])):
        # The texels before and after those that fill whole accesses are moved one at a time.
        head = min(-position[0] % texels, extents[0])
        body = (extents[0] - head) // texels * texels
        parts = (0, head, 1), (head, body, texels), (head + body, extents[0] - head - body, 1)
        for first, count, group in parts:
            if count:
                start = view.pointer + cube * view.strides[0] + first * x_stride
                shape = (count // group, *extents[1:], view.shape[-1])
                part = view.restrided(start, shape, (*strides, channel_stride))
                at = ((position[0] + first) // group, *position[1:])
                _launch(level, writes, at, part, group, stream)


def _launch(
    level: GpuLevel, writes: bool, origin: Shape, part: DeviceView, texels: int, stream: int
) -> None:
    """The axes of ``part`` are x, y, z and the channel. It counts groups of ``texels`` along x."""
    layout, element, size = level.layout, element_of(part), part.dtype.itemsize
    (*extents, channels), (*strides, channel_stride) = part.shape, part.strides
    packed = strides[0] == channels * size and (channels == 1 or channel_stride == size)
    adjacent = "channel" if packed else "texel" if strides[0] == size else ""
    steps = [part.pointer, texels * strides[0], *strides[1:]]
    if not packed:
        steps.append(channel_stride)
    length = conversions.run_length(adjacent, texels, channels)
    width = conversions.widest_access(element, length, *steps)
    nearest = min(range(3), key=lambda axis: (extents[axis] < 8, abs(strides[axis])))
    order, block = _TILINGS[0 if adjacent else nearest]
    format = layout.geometry.name, layout.dtype, layout.channels
    plan = Conversion(*format, writes, element, channels, texels, adjacent, width, order)
    threads = extents[order[0]], extents[order[1]], extents[order[2]]
    surface = level.storage.own_surface(level.first)
    values = surface, part.pointer, strides[0], channel_stride, *strides[1:], *origin, *extents
    key = conversions.converting, plan
    level.storage.gpu.kernels.launch(key, threads, stream, *values, block=block)
