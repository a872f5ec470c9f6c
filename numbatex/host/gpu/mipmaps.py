"""The launches that make an array's mip levels."""

from collections.abc import Iterator

from numbatex.host.gpu.launch import PreparedLaunch
from numbatex.host.gpu.resources import Storage
from numbatex.kernels import mipmaps
from numbatex.spec.srgb import colour_channels


def generate_mipmaps(storage: Storage, srgb: bool, stream: int) -> None:
    # Most levels take the GPU less time than it takes to prepare their launch.
    if srgb not in storage.mip_launches:
        storage.mip_launches[srgb] = list(_mip_launches(storage, srgb))
    for key, size, values in storage.mip_launches[srgb]:
        storage.gpu.kernels.launch(key, size, stream, *values)


def _mip_launches(storage: Storage, srgb: bool) -> Iterator[PreparedLaunch]:
    gpu, layout = storage.gpu, storage.layout
    geometry, colours = layout.geometry, colour_channels(layout.channels) * srgb
    table = int(gpu.srgb_table.handle) if srgb else 0
    above = layout.extents
    for index in range(1, layout.levels):
        below = geometry.extents(geometry.level_shape(layout.shape, index))
        even = not any(extent % 2 for extent in above[: geometry.axes])
        key = mipmaps.downsample, geometry.name, layout.dtype, layout.channels, even, colours
        surfaces = storage.own_surface(index - 1), storage.own_surface(index)
        yield key, below, (*surfaces, *above, *below[:2], table)
        above = below
