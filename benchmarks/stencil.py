"""Where a texture does not pay: regular reads, with no interpolation, of data that is used once."""

from collections.abc import Iterator

from numba import cuda
from numpy import float32, uint32

import numbatex as nt
from benchmarks.harness import Row, gpu_times, with_and_without_copy
from benchmarks.workloads import PICTURE, launcher, noise, poisoned, require_agreement, size_name

ROWS, BLOCK = 16, 128


@cuda.jit
def laplacian(field, out):
    """`field` is an array or a texture, whose subscripts mean the same."""
    x, top = uint32(cuda.grid(1)), uint32(cuda.blockIdx.y * ROWS)
    left, right = uint32(max(x - 1, 0)), uint32(min(x + 1, out.shape[1] - 1))
    values = cuda.local.array(ROWS, float32)
    above, here = field[uint32(max(top - 1, 0)), x], field[top, x]
    for k in range(ROWS):
        y = uint32(top + k)
        below = field[uint32(min(y + 1, out.shape[0] - 1)), x]
        values[k] = above + below + field[y, left] + field[y, right] - float32(4) * here
        above, here = here, below
    for k in range(ROWS):
        out[uint32(top + k), x] = values[k]


def run() -> Iterator[Row]:
    data = noise(PICTURE)
    tex, outputs = nt.Texture(data), [poisoned(PICTURE) for _ in range(2)]
    grid = PICTURE[1] // BLOCK, PICTURE[0] // ROWS
    ours, plain = (launcher(laplacian, grid, BLOCK, *pair) for pair in zip((tex, data), outputs))
    ours()
    plain()
    require_agreement("The Laplacian", *outputs, 1e-5)
    alone, copied, theirs = gpu_times(ours, lambda: (tex.array.copy_from(data), ours()), plain)
    yield from with_and_without_copy(
        f"Five-point stencil, {size_name(PICTURE)}", alone, copied, "loads alone", theirs
    )
