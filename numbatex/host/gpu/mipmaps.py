"""The launches that make an array's mip levels."""

from numbatex.host.gpu.resources import Storage
from numbatex.kernels import mipmaps
from numbatex.runtime.plans import Plan, Recorder
from numbatex.spec.srgb import colour_channels


def generate_mipmaps(storage: Storage, srgb: bool, stream: int) -> None:
    # Most levels take the GPU less time than it takes to prepare their launch.
    if srgb not in storage.mip_plans:
        storage.mip_plans[srgb] = _plan(storage, srgb)
    storage.mip_plans[srgb].play([], stream)


def _plan(storage: Storage, srgb: bool) -> Plan:
    gpu, layout = storage.gpu, storage.layout
    geometry, colours = layout.geometry, colour_channels(layout.channels) if srgb else 0
    table = int(gpu.srgb_table.handle) if srgb else 0
    above, recorder = layout.extents, Recorder(0)
    for index in range(1, layout.levels):
        below = geometry.extents(geometry.level_shape(layout.shape, index))
        even = not any(extent % 2 for extent in above[: geometry.axes])
        key = mipmaps.downsample, geometry.name, layout.dtype, layout.channels, even, colours
        surfaces = storage.own_surface(index - 1), storage.own_surface(index)
        values = *surfaces, *above, *below[:2], table
        recorder.launch([gpu.kernels.prepared(key, below, len(values))], values)
        above = below
    return recorder.finish()
