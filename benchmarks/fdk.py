"""Cone-beam backprojection by textures, by loads, and by both at once.

One kernel makes all three, so that they are tuned alike. Lengths are in voxels, and the detector
is scaled to the axis of rotation, where a pixel is one voxel wide.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda import libdevice
from numpy import float32, uint32, uint64

import numbatex as nt
from benchmarks.harness import Row, gpu_times
from benchmarks.kernels import Tiling, placer
from benchmarks.loads import split
from benchmarks.workloads import (
    Launch,
    cupy,
    fetch_peak,
    launcher,
    noise,
    poisoned,
    require_agreement,
)

#: Each contender's tiling, and how many voxels of a thread's batch go through the texture.
TEXTURES = Tiling(16, (1, 8), 16), 16
LOADS = Tiling(8, (1, 4), 16), 0
BOTH = Tiling(8, (2, 4), 16), 6


def backprojector(tiling: Tiling, textured: int, scan: "Scan") -> Any:
    side, padded_shape, table = scan.side, scan.padded.shape, scan.directions
    place, width, height, batch = placer(cuda, tiling), tiling.width, tiling.height, tiling.batch
    centre, start, source = float32(side / 2), float32(0.5 - side / 2), float32(3 * side)
    padded_centre = float32(padded_shape[1] / 2 - 0.5)
    pitch, plane = uint32(padded_shape[2]), uint32(padded_shape[1] * padded_shape[2])
    right, below, diagonal = uint64(1), uint64(pitch), uint64(pitch + 1)

    # Left alone, ptxas saves registers by keeping few loads in flight. This gives it 64.
    @cuda.jit(launch_bounds=(width * height, 1024 // (width * height)))
    def backproject(tex, padded, out):
        i, j = place()
        i, j = uint32(i + cuda.blockIdx.x * width), uint32(j + cuda.blockIdx.y * height)
        first = uint32(cuda.blockIdx.z * batch)
        x, y, z = float32(i) + start, float32(j) + start, float32(first) + start
        directions = cuda.const.array_like(table)
        totals, fetched = cuda.local.array(batch, float32), cuda.local.array(batch, float32)
        for k in range(batch):
            totals[k] = 0
        for view in range(len(directions)):
            cos, sin = directions[uint32(view), 0], directions[uint32(view), 1]
            scale = libdevice.fast_fdividef(source, source - x * cos - y * sin)
            u, v, weight = (y * cos - x * sin) * scale, z * scale, scale * scale
            for k in range(textured):
                row = (v + centre) + float32(k) * scale
                fetched[k] = nt.tex2DLayered(tex, u + centre, row, uint32(view))
            column, across = split(u + padded_centre)
            corner = uint32(view * plane + column)
            to_left, to_right = weight - across * weight, across * weight
            for k in range(textured, batch):
                line, down = split((v + padded_centre) + float32(k) * scale)
                at = uint64(uint32(corner + line * pitch))
                upper = padded[at] * to_left + padded[at + right] * to_right
                lower = padded[at + below] * to_left + padded[at + diagonal] * to_right
                totals[k] += upper
                totals[k] += down * (lower - upper)
            for k in range(textured):
                totals[k] += weight * fetched[k]
        for k in range(batch):
            out[uint32(first + k), j, i] = totals[k]

    return backproject


class Scan:
    """Views of noise. Loads get a copy with a margin of zeros, and so need no bounds checks."""

    def __init__(self, side: int, views: int) -> None:
        self.side, self.shape, margin = side, (side,) * 3, side // 4
        self.data = noise((views, side, side))
        self.tex = nt.Texture(self.data, layered=True, filter="linear", address="border")
        # Twelve more columns put neighbouring rows into different banks of the cache.
        self.padded = cupy().pad(self.data, ((0, 0), (margin, margin), (margin, margin + 12)))
        theta = np.linspace(0, 2 * np.pi, views, endpoint=False)
        self.directions = np.stack([np.cos(theta), np.sin(theta)], 1).astype(np.float32)

    def launch(self, out: Any, tiling: Tiling, textured: int) -> Launch:
        kernel, grid = backprojector(tiling, textured, self), tiling.grid(self.shape)
        return launcher(kernel, grid, tiling.block, self.tex, self.padded.ravel(), out)


def run(side: int = 512, views: int = 360) -> Iterator[Row]:
    scan = Scan(side, views)
    outputs = [poisoned(scan.shape) for _ in range(3)]
    launches = [scan.launch(out, *how) for out, how in zip(outputs, (LOADS, TEXTURES, BOTH))]
    for launch, out in zip(launches, outputs):
        launch()
        require_agreement("FDK", out, outputs[0], 0.01 * views**0.5)
    loads, textures, both = gpu_times(*launches)

    work = f"Cone-beam backprojection, {side}³ from {views} views of {side}²"
    yield Row(
        f"{work}, textures alone",
        textures,
        "the texture units' peak",
        side**3 * views / fetch_peak(),
    )
    yield Row(f"{work}, textures alone", textures, "loads alone", loads)
    yield Row(f"{work}, textures and loads", both, "loads alone", loads)
