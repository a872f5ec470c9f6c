"""The 2 x 2 texels around a position, and their weights.

A position is in 256ths of a texel. Corner i of a footprint is at x = i & 1, y = i >> 1.
"""

from numbatex.internals.numba import scalar

from .addressing import byte_offset, neighbours
from .cubemaps import across_edge
from .primitives import greatest, least
from .state import BORDER_TEXEL, CLAMP, ONE, UNUSED, State, Work


@scalar
def share(total: int, fraction: int) -> int:
    """The part of a weight that a fraction in 256ths takes."""
    return (total * fraction + ONE // 2) >> 8


@scalar
def split_weight(work: Work, total: int, a: int, b: int) -> None:
    """Divide `total` among the corners, by the fractions along x and y."""
    right = share(total, a)
    left = total - right
    first, last = share(left, ONE - b), share(right, b)
    weights = work.weight
    weights[0] = first
    weights[1] = right - last if a else UNUSED
    weights[2] = left - first if b else UNUSED
    weights[3] = last if a and b else UNUSED


@scalar
def set_footprint(
    unit: State, work: Work, level: int, u: int, v: int, plane: int, weight: int
) -> None:
    """Choose and weigh the texels under the address modes."""
    width, height = unit.width[level], unit.height[level]
    if not unit.linear:
        u, v = u & -ONE, v & -ONE
    if unit.address_x == CLAMP:
        u = least(greatest(u, 0), (width - 1) * ONE)
    if unit.address_y == CLAMP:
        v = least(greatest(v, 0), (height - 1) * ONE)
    columns, rows = neighbours(u, width, unit.address_x), neighbours(v, height, unit.address_y)
    split_weight(work, weight, u & 255, v & 255)
    for i in range(4):
        work.texel[i] = byte_offset(unit, level, columns[i & 1], rows[i >> 1], plane)


@scalar
def set_seamless_footprint(
    unit: State, work: Work, level: int, u: int, v: int, plane: int, weight: int
) -> None:
    """Choose and weigh the texels of a cube face, taking those past an edge from the next face."""
    size, weights, home = unit.width[level], work.weight, plane % 6
    x, y = u >> 8, v >> 8
    at_corner = not 0 <= x < size - 1 and not 0 <= y < size - 1
    if at_corner:  # an anisotropic tap can be far past it
        u, v = least(greatest(u, -ONE), size * ONE), least(greatest(v, -ONE), size * ONE)
        x, y = least(u >> 8, size - 1), least(v >> 8, size - 1)
    split_weight(work, weight, u - x * ONE, v - y * ONE)
    if at_corner:  # only three texels meet there: they share the fourth's weight
        missing = (1 if x >= 0 else 0) + (2 if y >= 0 else 0)
        spare = greatest(weights[missing], 0)
        third = (spare + 1) // 3
        for i in range(4):
            weights[i] = greatest(weights[i], 0) + (
                spare - 2 * third if i == missing ^ 3 else third
            )
        weights[missing] = UNUSED
    for i in range(4):
        face, column, row = home, x + (i & 1), y + (i >> 1)
        if weights[i] == UNUSED:
            column = BORDER_TEXEL
        elif not (0 <= column < size and 0 <= row < size):
            face, column, row = across_edge(home, column, row, size)
        work.texel[i] = byte_offset(unit, level, column, row, plane - home + face)
