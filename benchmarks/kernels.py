"""The tuned rotation and Radon kernels. Each is built for the compiler whose `cuda` it is given.

kernels.cu has the same kernels in CUDA C++. Extents are multiples of the tiles.
"""

import functools
from typing import Any, NamedTuple

from numpy import float32, uint32

import numbatex as nt

RADON_BLOCK, RADON_BATCH = 128, 16


class Tiling(NamedTuple):
    """How a block's threads cover a rectangle, and how many results each one makes."""

    #: A warp covers this many columns, and 32 / warp_width rows.
    warp_width: int
    #: The warps of a block, across and down.
    warps: tuple[int, int]
    #: Fetches that a thread starts before it uses any.
    batch: int

    @property
    def block(self) -> tuple[int, int, int]:
        return 32, *self.warps

    @property
    def width(self) -> int:
        return self.warp_width * self.warps[0]

    @property
    def height(self) -> int:
        return 32 // self.warp_width * self.warps[1]

    def grid(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The blocks for an output whose slowest axis holds each thread's batch."""
        tile = [self.width, self.height, 1][: len(shape)]
        tile[-1] *= self.batch
        return tuple(extent // step for extent, step in zip(shape[::-1], tile))


def placer(cuda: Any, tiling: Tiling) -> Any:
    """A device function that gives a thread's column and row within its block.

    The texture unit serves four neighbouring threads together, so they go on a 2 x 2 square.
    """
    warp_width, warp_height = tiling.warp_width, 32 // tiling.warp_width
    quads_across = warp_width // 2

    @cuda.jit(device=True)
    def place():
        quad, corner = (cuda.threadIdx.x >> 2) & 7, cuda.threadIdx.x & 3
        x = quad % quads_across * 2 + corner % 2
        y = quad // quads_across * 2 + corner // 2
        return x + cuda.threadIdx.y * warp_width, y + cuda.threadIdx.z * warp_height

    return place


@functools.cache
def rotate_2d(cuda: Any, tiling: Tiling) -> Any:
    """`m` takes an output's (x, y, 1) to texture coordinates."""
    place, width, height, batch = placer(cuda, tiling), tiling.width, tiling.height, tiling.batch

    @cuda.jit
    def rotate(tex, out, m):
        x, y = place()
        x, y = uint32(x + cuda.blockIdx.x * width), uint32(y + cuda.blockIdx.y * height * batch)
        u = m[0] * float32(x) + m[1] * float32(y) + m[2]
        v = m[3] * float32(x) + m[4] * float32(y) + m[5]
        values = cuda.local.array(batch, float32)
        for k in range(batch):
            down = float32(k * height)
            values[k] = nt.tex2D(tex, u + down * m[1], v + down * m[4])
        for k in range(batch):
            out[uint32(y + k * height), x] = values[k]

    return rotate


@functools.cache
def rotate_3d(cuda: Any, tiling: Tiling) -> Any:
    """`m` takes an output's (x, y, z, 1) to coordinates in a cube whose border is zero."""
    place, width, height, batch = placer(cuda, tiling), tiling.width, tiling.height, tiling.batch
    middle = float32((batch - 1) / 2)

    @cuda.jit
    def rotate(tex, out, m):
        x, y = place()
        x, y = uint32(x + cuda.blockIdx.x * width), uint32(y + cuda.blockIdx.y * height)
        z = uint32(cuda.blockIdx.z * batch)
        depth = float32(z) + middle
        u = m[0] * float32(x) + m[1] * float32(y) + m[2] * depth + m[3]
        v = m[4] * float32(x) + m[5] * float32(y) + m[6] * depth + m[7]
        w = m[8] * float32(x) + m[9] * float32(y) + m[10] * depth + m[11]
        values = cuda.local.array(batch, float32)
        for k in range(batch):
            values[k] = 0
        # A fetch costs as much outside as inside. A cubic reaches 1.5 texels past the edge.
        centre = float32(uint32(out.shape[0])) * float32(0.5)
        reach = centre + middle + float32(1.5)
        if abs(u - centre) < reach and abs(v - centre) < reach and abs(w - centre) < reach:
            for k in range(batch):
                step = float32(k) - middle
                values[k] = nt.tex3D(tex, u + step * m[2], v + step * m[6], w + step * m[10])
        for k in range(batch):
            out[uint32(z + k), y, x] = values[k]

    return rotate


def radon(cuda: Any, channels: int) -> Any:
    """Line integrals through a square picture."""

    @cuda.jit
    def transform(tex, directions, out):
        detector, angle = uint32(cuda.grid(1)), uint32(cuda.blockIdx.y)
        cos, sin = directions[angle, 0], directions[angle, 1]
        centre = float32(out.shape[1]) * float32(0.5)
        along = float32(0.5) - centre
        across = float32(detector) + along
        x, y = centre + across * cos, centre + across * sin
        first = second = float32(0)
        while along < centre:
            for k in range(RADON_BATCH):
                step = along + float32(k)
                value = nt.tex2D(tex, x - step * sin, y + step * cos)
                if channels == 1:
                    first += value
                else:
                    first += value[0]
                    second += value[1]
            along += float32(RADON_BATCH)
        out[angle, detector, 0] = first
        if channels == 2:
            out[angle, detector, 1] = second

    return transform
