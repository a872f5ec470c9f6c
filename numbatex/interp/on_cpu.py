"""``prefilter`` in host memory."""

import numpy as np

from numbatex.host.backend import Level
from numbatex.host.cpu.context import on_host, refuse_stream
from numbatex.host.cpu.resources import CpuLevel
from numbatex.resamplers import prefilter
from numbatex.resamplers.prefilter import Prefilter
from numbatex.runtime import views
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import View
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import Workspace


def _memory(side: View | CpuLevel) -> np.ndarray:
    if isinstance(side, Level):
        return on_host(side)[..., : side.layout.channels]
    return on_host(side)


def run(
    source: View | CpuLevel, target: View | CpuLevel, shape: Shape, plan: Prefilter, stream: Stream
) -> None:
    refuse_stream(stream)
    given, out = _memory(source), _memory(target)
    with np.errstate(over="ignore", invalid="ignore"):
        samples = np.array(given, plan.dtype, order="C").reshape(shape)
    for slab, done in prefilter.by_slabs(Workspace(), samples, plan):
        views.convert(on_host(done).reshape(out[slab].shape), out[slab])
