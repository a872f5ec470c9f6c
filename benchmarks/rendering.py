"""Volume rendering by textures and by loads. One kernel makes all, so that they are tuned alike.

In *pairs*, each texel holds a voxel and the one behind it. That takes twice the memory, and halves
both the texture unit's work and the number of loads.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import cuda
from numpy import float32, int32, uint32, uint64

import numbatex as nt
from benchmarks.harness import Row, gpu_times
from benchmarks.kernels import Tiling, placer
from benchmarks.loads import split
from benchmarks.workloads import Launch, cupy, launcher, noise, poisoned, require_agreement

STEPS = 600
HALF, ONE = float32(0.5), float32(1)
#: An integer's bits, read as a float32, are the integer over the product of these.
LARGE, REST = float32(2.0**100), float32(2.0**49)


@cuda.jit(device=True)
def by_volume(tex, x, y, z):
    return nt.tex3D(tex, x, y, z) * float32(255)


@cuda.jit(device=True)
def by_pairs(tex, x, y, z):
    layer, behind = split(z)
    near, far = nt.tex2DLayered(tex, x, y, int32(layer))
    return (near + behind * (far - near)) * float32(255)


@cuda.jit(device=True)
def blend(a, b, c, d, weights):
    """Subnormal floats multiply at full speed, so integers need no conversion."""
    upper = uint32(a).view(float32) * weights[0] + uint32(b).view(float32) * weights[1]
    return upper + uint32(c).view(float32) * weights[2] + uint32(d).view(float32) * weights[3]


def by_loads(shape: tuple[int, ...]) -> Any:
    plane, pitch = uint32(shape[1] * shape[2]), uint32(shape[2])
    right, below, diagonal = uint64(1), uint64(pitch), uint64(pitch + 1)

    @cuda.jit(device=True)
    def density(pairs, x, y, z):
        (i, across), (j, down), (k, behind) = split(x), split(y), split(z)
        at = uint64(uint32(k * plane + j * pitch + i))
        a, b, c, d = pairs[at], pairs[at + right], pairs[at + below], pairs[at + diagonal]
        to_right = across * LARGE
        to_left = LARGE - to_right
        lower = to_left * down, to_right * down
        weights = to_left - lower[0], to_right - lower[1], lower[0], lower[1]
        both, near = blend(a, b, c, d, weights), blend(a & 255, b & 255, c & 255, d & 255, weights)
        return (near + behind * (both * float32(1 / 256) - near * float32(257 / 256))) * REST

    return density


def renderer(density: Any, tiling: Tiling, side: int, first_centre: tuple[float, ...]) -> Any:
    """`first_centre` is where `density` has the first voxel's centre, as (x, y, z)."""
    place, width, height, batch = placer(cuda, tiling), tiling.width, tiling.height, tiling.batch
    origin = tuple(float32((side - 1) / 2 + centre) for centre in first_centre)
    reach = float32(side / 2 - 1.5)

    @cuda.jit(launch_bounds=(width * height, 1280 // (width * height)))  # 48 registers.
    def render(volume, table, camera, out):
        i, j = place()
        # Each entry's colour and its step to the next. As a texture, the table would cost as
        # much as the volume. Entries count from 1, since `split` cannot take 0.
        colours = nt.shared_array(float32, (2, 257, 4))
        for entry in range(j * width + i, 256, width * height):
            for c in range(4):
                colours[0, entry + 1, c] = table[entry, c]
                colours[1, entry + 1, c] = table[min(entry + 1, 255), c] - table[entry, c]
        cuda.syncthreads()

        i, j = uint32(i + cuda.blockIdx.x * width), uint32(j + cuda.blockIdx.y * height)
        u = (float32(i) + HALF) / float32(out.shape[1]) - HALF
        v = (float32(j) + HALF) / float32(out.shape[0]) - HALF
        dx = camera[0] * u + camera[1] * v + camera[2]
        dy = camera[3] * u + camera[4] * v + camera[5]
        dz = camera[6] * u + camera[7] * v + camera[8]
        x, y, z = camera[9], camera[10], camera[11]
        # Every ray spreads its steps over the part of it that is inside the volume.
        near = max(-x / dx - reach / abs(dx), -y / dy - reach / abs(dy), -z / dz - reach / abs(dz))
        far = min(-x / dx + reach / abs(dx), -y / dy + reach / abs(dy), -z / dz + reach / abs(dz))
        stride = (far - near) / float32(STEPS)
        x, y, z = origin[0] + x + near * dx, origin[1] + y + near * dy, origin[2] + z + near * dz
        dx, dy, dz = dx * stride, dy * stride, dz * stride

        levels = cuda.local.array(batch, float32)
        red = green = blue = float32(0)
        clear, t = ONE, HALF
        while t < float32(STEPS):
            for k in range(batch):
                levels[k] = density(volume, x + t * dx, y + t * dy, z + t * dz)
                t += ONE
            for k in range(batch):
                entry, f = split(levels[k] + ONE)
                alpha = colours[0, entry, 3] + f * colours[1, entry, 3]
                share = alpha * clear * (stride * float32(0.01))
                red += share * (colours[0, entry, 0] + f * colours[1, entry, 0])
                green += share * (colours[0, entry, 1] + f * colours[1, entry, 1])
                blue += share * (colours[0, entry, 2] + f * colours[1, entry, 2])
                clear -= share
        out[j, i, 0], out[j, i, 1], out[j, i, 2], out[j, i, 3] = red, green, blue, clear

    return render


class Scene:
    """A smooth field with a little noise, from a camera whose every ray crosses it."""

    def __init__(self, side: int, pixels: int) -> None:
        cp = cupy()
        self.side, self.shape = side, (pixels, pixels, 4)
        z, y, x = (
            (axis * (12 / side)).astype(np.float32) for axis in cp.ogrid[:side, :side, :side]
        )
        field = cp.sin(x) * cp.cos(y) + cp.sin(y) * cp.cos(z) + cp.sin(z) * cp.cos(x)
        self.data = (124 + 80 * field + 8 * noise(field.shape)).astype(np.uint8)
        waves = np.sin(np.arange(256)[:, None] / 255 * [3, 5, 7, 2]) ** 2
        self.table = cp.asarray(waves, np.float32)
        forward = np.array([0.36, 0.27, 0.893])
        across = np.cross([0, 1, 0], forward)
        across /= np.linalg.norm(across)
        axes = np.column_stack([0.4 * across, 0.4 * np.cross(forward, across), forward])
        self.camera = tuple(np.float32([*axes.ravel(), *(-2 * side * forward)]))

    def launch(
        self, volume: Any, density: Any, tiling: Tiling, first_centre: tuple[float, ...]
    ) -> tuple[Launch, Any]:
        """A launch that has run once, and its picture."""
        kernel, out = renderer(density, tiling, self.side, first_centre), poisoned(self.shape)
        grid = self.shape[1] // tiling.width, self.shape[0] // tiling.height
        launch = launcher(kernel, grid, tiling.block, volume, self.table, self.camera, out)
        launch()
        return launch, out


def run(side: int = 512, pixels: int = 1024) -> Iterator[Row]:
    scene = Scene(side, pixels)
    pairs = cupy().stack([scene.data[:-1], scene.data[1:]], axis=-1)
    # The padding puts neighbouring rows and slices into different banks of the cache.
    padded = cupy().pad(pairs.view(np.uint16)[..., 0], ((0, 0), (0, 2), (0, 8)))
    loads, expected = scene.launch(
        padded.ravel(), by_loads(padded.shape), Tiling(8, (2, 2), 6), (0, 0, 0)
    )
    work = f"Render {pixels}² rays of {STEPS} steps through {side}³ uint8"
    sampling = {"filter": "linear", "read": "normalized"}
    layers = nt.Texture(pairs, layered=True, channel_axis=-1, **sampling)
    volume = nt.Texture(scene.data, **sampling)
    for name, tex, *how in (
        ("in pairs", layers, by_pairs, Tiling(8, (2, 2), 4), (0.5, 0.5, 0)),
        ("by `tex3D`", volume, by_volume, Tiling(8, (2, 2), 6), (0.5, 0.5, 0.5)),
    ):
        ours, picture = scene.launch(tex, *how)
        require_agreement(f"The rendering {name}", picture, expected, 0.001)
        alone, theirs = gpu_times(ours, loads)
        yield Row(f"{work}, {name}", alone, "loads, in pairs", theirs)
