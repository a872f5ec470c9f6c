"""``prefilter`` on a GPU, from and into any kind of array."""

import math
from contextlib import ExitStack

import numpy as np

from numbatex.host.backend import Level
from numbatex.host.gpu import pitched
from numbatex.host.gpu.device import Gpu
from numbatex.host.gpu.host_copies import refuse_capture
from numbatex.host.gpu.ordering import Ordered
from numbatex.host.gpu.resources import GpuLevel
from numbatex.host.gpu.transfers import Transfer
from numbatex.resamplers import prefilter
from numbatex.resamplers.prefilter import Prefilter
from numbatex.runtime import views
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView, View
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import Workspace


class _OnStream(Workspace):
    """Its caller orders the streams, by the rules for copies. Its temporaries are the driver's."""

    on_gpu = True
    stream: int

    def __init__(self, gpu: Gpu, stream: int, temporaries: ExitStack) -> None:
        self._gpu, self.stream, self._temporaries = gpu, stream, temporaries

    def temporary(self, shape: Shape, dtype: np.dtype) -> DeviceView:
        scratch = self._gpu.scratch(math.prod(shape) * dtype.itemsize, self.stream)
        return DeviceView.packed(self._temporaries.enter_context(scratch), shape, dtype)


def _copy_in(gpu: Gpu, stream: Stream, source: View | GpuLevel, copy: DeviceView) -> None:
    if isinstance(source, Level):
        layout = source.layout
        texels = views.reshaped(copy, (*layout.shape, layout.channels))
        Transfer(source, False, stream).run((0,) * len(layout.shape), texels)
    else:
        pitched.copy(gpu, source, copy, stream)


def _copy_out(gpu: Gpu, stream: Stream, target: View | GpuLevel, done: View, slab: slice) -> None:
    if isinstance(target, Level):
        _, *plane = target.layout.shape
        texels = views.reshaped(done, (done.shape[0], *plane, target.layout.channels))
        Transfer(target, True, stream).run((slab.start, *(0 for _ in plane)), texels)
    else:
        pitched.copy(gpu, done, target[slab,], stream)


def run(
    gpu: Gpu,
    source: View | GpuLevel,
    target: View | GpuLevel,
    shape: Shape,
    plan: Prefilter,
    stream: Stream,
) -> None:
    if isinstance(source, np.ndarray) or isinstance(target, np.ndarray):
        refuse_capture(stream)
    with Ordered(gpu, stream, source, target), ExitStack() as temporaries:
        space = _OnStream(gpu, stream.handle, temporaries)
        if (
            not isinstance(source, DeviceView)
            or not prefilter.is_ready(space, source, plan)
            or (isinstance(target, DeviceView) and views.may_overlap(source, target))
        ):
            _copy_in(gpu, stream, source, copy := space.temporary(shape, plan.dtype))
            source = copy
        if isinstance(target, DeviceView) and prefilter.is_ready(space, target, plan):
            prefilter.fill_ready(space, source, target, plan)
        else:
            for slab, done in prefilter.by_slabs(space, source, plan):
                _copy_out(gpu, stream, target, done, slab)
