"""Tiled blur and transpose.

The transpose turns each tile in a static shared array, so that loads and stores both run along
rows. The blur's radius is known only at run time, so its two buffers are dynamic.
"""

import math

import numpy as np
from numba import cuda
from numpy import float32
from scipy import ndimage

import numbatex as nt
from examples.support import cli, pictures
from examples.support.launch import SIMULATED, timed
from examples.support.poster import draw_poster
from examples.support.result import Check, Result

TILE = 32


@cuda.jit
def transpose(planes, out):
    # The extra column puts each row's start in a different bank.
    tile = nt.shared_array(np.float32, (TILE, TILE + 1))
    _, height, width = planes.shape
    top, left, plane = cuda.blockIdx.y * TILE, cuda.blockIdx.x * TILE, cuda.blockIdx.z
    for j in range(cuda.threadIdx.y, min(TILE, height - top), cuda.blockDim.y):
        for i in range(cuda.threadIdx.x, min(TILE, width - left), cuda.blockDim.x):
            tile[j, i] = planes[plane, top + j, left + i]
    cuda.syncthreads()
    for i in range(cuda.threadIdx.y, min(TILE, width - left), cuda.blockDim.y):
        for j in range(cuda.threadIdx.x, min(TILE, height - top), cuda.blockDim.x):
            out[plane, left + i, top + j] = tile[j, i]


@cuda.jit
def blur(tex, weights, out):
    taps = len(weights)
    side, radius = TILE + taps - 1, taps // 2
    tile = nt.dynamic_shared_array(np.float32, (side, side))
    rows = nt.dynamic_shared_array(np.float32, (side, TILE), offset=4 * side * side)
    _, height, width = out.shape
    top, left, plane = cuda.blockIdx.y * TILE, cuda.blockIdx.x * TILE, cuda.blockIdx.z
    for j in range(cuda.threadIdx.y, side, cuda.blockDim.y):
        for i in range(cuda.threadIdx.x, side, cuda.blockDim.x):
            # The texture clamps, so the halo needs no test for the picture's edge.
            tile[j, i] = tex[plane, top + j - radius, left + i - radius]
    cuda.syncthreads()
    for j in range(cuda.threadIdx.y, side, cuda.blockDim.y):
        for i in range(cuda.threadIdx.x, TILE, cuda.blockDim.x):
            total = float32(0)
            for k in range(taps):
                total += weights[k] * tile[j, i + k]
            rows[j, i] = total
    cuda.syncthreads()
    for j in range(cuda.threadIdx.y, min(TILE, height - top), cuda.blockDim.y):
        for i in range(cuda.threadIdx.x, min(TILE, width - left), cuda.blockDim.x):
            total = float32(0)
            for k in range(taps):
                total += weights[k] * rows[j + k, i]
            out[plane, top + j, left + i] = total


def run(picture: np.ndarray | None = None, sigma: float = 1.5 if SIMULATED else 10) -> Result:
    if picture is None:
        picture = draw_poster(128 if SIMULATED else 1024)
    elif SIMULATED:
        picture = pictures.shrunk(picture, 128)
    planes = np.ascontiguousarray(pictures.to_light(picture).transpose(2, 0, 1))
    count, height, width = planes.shape
    radius = math.ceil(3 * sigma)
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    weights = cuda.to_device((bell / bell.sum()).astype(np.float32))

    side = TILE + 2 * radius
    shared_bytes = 4 * side * (side + TILE)
    nt.allow_dynamic_shared(blur, shared_bytes)  # A launch gets only 48 KiB without asking.
    grid = math.ceil(width / TILE), math.ceil(height / TILE), count
    block = (2, 1) if SIMULATED else (TILE, 8)
    tex = nt.Texture(planes, layered=True, address="clamp")
    blurred = cuda.device_array(planes.shape, np.float32)
    turned = cuda.device_array((count, width, height), np.float32)
    seconds = timed(lambda: blur[grid, block, 0, shared_bytes](tex, weights, blurred))
    seconds += timed(lambda: transpose[grid, block](blurred, turned))
    blurred, turned = blurred.copy_to_host(), turned.copy_to_host()

    expected = ndimage.gaussian_filter(planes, sigma, mode="nearest", radius=radius, axes=(1, 2))
    checks = [
        Check("blur, largest difference from SciPy", np.abs(blurred - expected).max(), 1e-5),
        Check("transpose, values that differ from NumPy's", (turned != blurred.mT).sum(), 0),
    ]
    stages = {"input": planes, "blurred": blurred, "transposed": turned}
    images = {name: pictures.to_image(stage.transpose(1, 2, 0)) for name, stage in stages.items()}
    work = f"{width} × {height} pixels, {2 * radius + 1} taps each way"
    return Result([pictures.panels(images, 480)], work, seconds, checks)


if __name__ == "__main__":
    parser = cli.parser(__doc__, "tiles.png")
    parser.add_argument("picture", nargs="?", help=cli.PICTURE_HELP)
    # At 13 the buffers take 61 KiB, and the smallest GPUs have 64.
    parser.add_argument("--sigma", type=cli.between(0.1, 13), help="the blur's width in pixels")
    cli.main(run, parser)
