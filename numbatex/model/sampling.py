"""One fetch, from its operands to its results, which it leaves in `work.result`."""

from numbatex.internals.numba import scalar

from .addressing import byte_offset, locate, neighbours
from .anisotropy import tap_layout, tap_step, tap_weight
from .cubemaps import face_coordinate, in_frame, onto_cube
from .filtering import add_batch, finish, on_grid, start, weigh
from .floats import flush
from .footprints import set_footprint, set_seamless_footprint, share, split_weight
from .formats import read_texel
from .mipmaps import choose_lod
from .primitives import greatest, least, single
from .state import BATCH, CLAMP, ONE, State, Vector, Work

GATHER_ORDER = (2, 3, 1, 0)  # of a footprint's corners


@scalar
def fetch(unit: State, work: Work, x: int, y: int, z: int) -> None:
    """One texel of level 0, or nothing outside it. `z` is a slice or a layer."""
    if 0 <= x < unit.width[0] and 0 <= y < unit.height[0] and 0 <= z < unit.depth[0]:
        read_texel(unit, work, byte_offset(unit, 0, x, y, z))


@scalar
def saturated_layer(unit: State, layer: int) -> int:
    return layer if 0 <= layer < unit.layers else unit.layers - 1


@scalar
def gather(unit: State, work: Work, x: float, y: float, layer: int, channel: int) -> None:
    plane = saturated_layer(unit, layer)
    width, height, scale = unit.width[0], unit.height[0], unit.xy_scale[0]
    u = locate(unit, flush(single(x)), scale, width, unit.address_x, True)
    v = locate(unit, flush(single(y)), scale, height, unit.address_y, True)
    columns, rows = neighbours(u, width, unit.address_x), neighbours(v, height, unit.address_y)
    # Each texel passes through the filter alone, and is rounded as a filtered result is.
    split_weight(work, ONE, 0, 0)
    for i in range(4):
        corner = GATHER_ORDER[i]
        work.texel[0] = byte_offset(unit, 0, columns[corner & 1], rows[corner >> 1], plane)
        total, grid = weigh(unit, work, channel)
        work.result[i] = finish(unit, work, channel, on_grid(total, grid))


@scalar
def slices(unit: State, level: int, z: float) -> tuple[tuple[int, int], int]:
    """The slices of a 3D level on both sides of `z`, and the fraction between them."""
    depth = unit.depth[level]
    w = locate(unit, z, unit.z_scale[level], depth, unit.address_z, unit.linear)
    if unit.address_z == CLAMP:
        w = least(greatest(w, 0), (depth - 1) * ONE)
    return neighbours(w, depth, unit.address_z), w & 255 if unit.linear else 0


@scalar
def sample_plain(unit: State, work: Work, at: Vector, layer: int) -> None:
    """What `sample` does for a texture with no faces, no mipmaps and no anisotropy."""
    scale, linear, plane = unit.xy_scale[0], unit.linear, saturated_layer(unit, layer)
    u = locate(unit, flush(single(at[0])), scale, unit.width[0], unit.address_x, linear)
    v = locate(unit, flush(single(at[1])), scale, unit.height[0], unit.address_y, linear)
    planes, fraction = (plane, plane), 0
    if unit.axes == 3:
        planes, fraction = slices(unit, 0, flush(single(at[2])))
    set_footprint(unit, work, 0, u, v, planes[0], ONE - fraction)
    if not unit.filtered:
        read_texel(unit, work, work.texel[0])
        return
    if fraction:
        for channel in range(work.channels):
            work.total[channel], work.grid[channel] = weigh(unit, work, channel)
        set_footprint(unit, work, 0, u, v, planes[1], fraction)
    for channel in range(work.channels):
        total, grid = weigh(unit, work, channel)
        if fraction:
            grid = greatest(grid, work.grid[channel])
        total = on_grid(total, grid) + (on_grid(work.total[channel], grid) if fraction else -0.0)
        work.result[channel] = finish(unit, work, channel, total)


@scalar
def sample_level(
    unit: State,
    work: Work,
    level: int,
    weight: int,
    at: Vector,
    plane: int,
    log_ratio: int,
    step: tuple[int, int],
) -> None:
    """Add one level's footprints to the totals: two slices, or a line of anisotropic taps."""
    scale, linear = unit.xy_scale[level], unit.linear
    u = locate(unit, at[0], scale, unit.width[level], unit.address_x, linear)
    v = locate(unit, at[1], scale, unit.height[level], unit.address_y, linear)
    planes, fraction = slices(unit, level, at[2]) if unit.axes == 3 else ((plane, plane), 0)
    taps, inner, total = tap_layout(log_ratio)
    count = 2 if fraction else taps
    for i in range(count):
        if fraction:
            lower = share(weight, ONE - fraction)
            part, distance, plane = weight - lower if i else lower, 0, planes[i]
        else:
            part, plane = tap_weight(weight, i, taps, inner, total), planes[0]
            distance = 2 * (2 * i + 1 - taps)  # steps from the centre, scaled from 64ths to 256ths
        tap_u, tap_v = u + distance * step[0], v + distance * step[1]
        if unit.seamless and linear:
            set_seamless_footprint(unit, work, level, tap_u, tap_v, plane, part)
        else:
            set_footprint(unit, work, level, tap_u, tap_v, plane, part)
        for channel in range(work.channels if unit.filtered else 0):
            if part:
                work.batch[channel * BATCH + i % BATCH], grid = weigh(unit, work, channel)
                work.grid[channel] = greatest(work.grid[channel], grid)
            if i == count - 1 or i % BATCH == BATCH - 1:
                add_batch(work, channel, ONE / total)


@scalar
def sample(
    unit: State,
    work: Work,
    at: Vector,
    layer: int,
    lod: float,
    log_ratio: int,
    du: int,
    dv: int,
) -> None:
    """Filter one or two levels. (du, dv) is the direction of the anisotropy, if there is any."""
    x, y, z = single(at[0]), single(at[1]), single(at[2])
    plane = saturated_layer(unit, layer)
    if unit.cubemap:
        face, point = onto_cube(x, y, z)
        s, t, _ = in_frame(face, point)
        x, y, plane = face_coordinate(s), face_coordinate(t), 6 * plane + face
    at = flush(x), flush(y), flush(z)
    for channel in range(work.channels):
        start(work, channel)

    level, fraction = divmod(choose_lod(unit, lod), ONE)
    weight = ONE - fraction
    while weight:
        step = tap_step(du, log_ratio, fraction), tap_step(dv, log_ratio, fraction)
        sample_level(unit, work, level, weight, at, plane, log_ratio, step)
        # The coarser level covers the same length with fewer taps, a whole texel apart.
        level, log_ratio, weight, fraction = level + 1, log_ratio - weight, fraction, 0

    if not unit.filtered:
        read_texel(unit, work, work.texel[0])
        return
    for channel in range(work.channels):
        work.result[channel] = finish(unit, work, channel, work.total[channel])
