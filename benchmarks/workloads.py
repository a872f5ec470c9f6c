"""The data and launches that several groups share. CuPy holds the data, for every contender."""

import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba import cuda

import numbatex as nt
from benchmarks import kernels, shaders
from benchmarks.harness import Skipped
from benchmarks.kernels import Tiling

Launch = Callable[[], object]

PICTURE, VOLUME = (8192, 8192), (512, 512, 512)
ROTATION_TILINGS = {2: Tiling(16, (4, 2), 8), 3: Tiling(16, (4, 2), 8)}


def optional(module: str, name: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise Skipped(f"{name} is not installed") from None


def cupy() -> Any:
    return optional("cupy", "CuPy")


def noise(shape: tuple[int, ...]) -> Any:
    return cupy().random.default_rng(0).random(shape, dtype=np.float32)


def poisoned(shape: tuple[int, ...]) -> Any:
    """An output in which an element that is never written fails every comparison."""
    return cupy().full(shape, np.nan, np.float32)


def require_agreement(what: str, ours: Any, theirs: Any, tolerance: float) -> None:
    error = float(abs(ours - theirs).max())
    if not error <= tolerance:
        raise AssertionError(f"{what} differs by {error:.3g}, where {tolerance:.3g} is allowed")


def launcher(kernel: Any, grid: Any, block: Any, *arguments: Any, compiler: Any = cuda) -> Launch:
    """Wraps CuPy's arrays once: passed as they are, they would synchronise at each launch."""
    wrapped = [
        compiler.as_cuda_array(a, sync=False) if isinstance(a, cupy().ndarray) else a
        for a in arguments
    ]
    return functools.partial(kernel[grid, block], *wrapped)


def cpp_kernel(name: str, tiling: Tiling) -> Any:
    macros = {
        "WARP_WIDTH": tiling.warp_width,
        "WARPS_ACROSS": tiling.warps[0],
        "WARPS_DOWN": tiling.warps[1],
        "BATCH": tiling.batch,
    }
    source = Path(__file__).with_name("kernels.cu").read_text()
    return cupy().RawKernel(source, name, tuple(f"-D{k}={v}" for k, v in macros.items()))


def cpp_launcher(kernel: Any, grid: Any, block: Any, tex: Any, *arguments: Any) -> Launch:
    return lambda: kernel(grid, block, (np.uint64(tex.handle), *arguments))


def fetch_peak() -> float:
    """Bilinear fetches in a millisecond: four texture units an SM, at the highest clock."""
    device = cuda.get_current_device()
    return device.MULTIPROCESSOR_COUNT * 4.0 * device.CLOCK_RATE


def size_name(shape: tuple[int, ...]) -> str:
    return f"{shape[0]}{'²' if len(shape) == 2 else '³'}"


def fixed_rotation(rank: int) -> np.ndarray:
    """A rotation by 0.5 radians, and in 3D by 0.4 and 0.3 about the other axes."""
    turn = np.eye(rank)
    for (i, j), angle in zip(((0, 1), (1, 2), (0, 2)), (0.5, 0.4, 0.3)):
        if j < rank:
            plane, cos, sin = np.eye(rank), np.cos(angle), np.sin(angle)
            plane[[i, i, j, j], [i, j, i, j]] = cos, -sin, sin, cos
            turn = plane @ turn
    return turn


def smooth_field(side: int) -> Any:
    """For each axis, positions within a cube that waves have moved by up to four voxels."""
    cp = cupy()
    index = cp.indices((side,) * 3, np.float32)
    return index + 4 * cp.sin(cp.roll(index, 1, axis=0) * np.float32(6 * np.pi / side))


def random_rotations(count: int = 8) -> list[np.ndarray]:
    """Rotations in 3D, drawn uniformly from all that there are."""
    q, r = np.linalg.qr(np.random.default_rng(0).standard_normal((count, 3, 3)))
    q *= np.sign(r.diagonal(axis1=1, axis2=2))[:, None]
    return list(q * np.sign(np.linalg.det(q))[:, None, None])


class Rotation:
    """Noise, rotated about its centre."""

    def __init__(self, shape: tuple[int, ...], turn: np.ndarray | None = None) -> None:
        self.shape, self.rank, self.name = shape, len(shape), f"Rotate {size_name(shape)}"
        self.data = noise(shape)
        turn = fixed_rotation(self.rank) if turn is None else turn
        centre = (np.array(shape) - 1) / 2
        #: From output indices to input indices, in NumPy order.
        self.matrix = np.column_stack([turn, centre - turn @ centre])
        in_cuda_order = np.column_stack([turn[::-1, ::-1], self.matrix[::-1, -1] + 0.5])
        self.coefficients = in_cuda_order.astype(np.float32).ravel()

    def through_shader(self, out: Any, sample: Any, source: Any) -> Launch:
        if self.rank == 2:
            cos, sin = map(float, self.matrix[0, :2])
            return functools.partial(shaders.rotate_picture(sample), source, cos, sin, out=out)
        build = shaders.rotate_volume if isinstance(source, nt.Texture) else shaders.rotate_array
        return functools.partial(build(sample), source, tuple(self.coefficients), out=out)

    def through_numbatex(self, out: Any, compiler: Any = cuda) -> Launch:
        """The hand-tuned kernel that has a twin in C++."""
        build = {2: kernels.rotate_2d, 3: kernels.rotate_3d}[self.rank]
        tiling, matrix = ROTATION_TILINGS[self.rank], tuple(self.coefficients)
        tex = nt.Texture(self.data, filter="linear", address="border")
        kernel, grid = build(compiler, tiling), tiling.grid(self.shape)
        return launcher(kernel, grid, tiling.block, tex, out, matrix, compiler=compiler)

    def through_cpp(self, out: Any) -> Launch:
        tiling, matrix = ROTATION_TILINGS[self.rank], np.zeros(1, [("m", np.float32, 12)])
        matrix["m"][0, : self.coefficients.size] = self.coefficients
        tex = nt.Texture(self.data, filter="linear", address="border")
        kernel, side = cpp_kernel(f"rotate_{self.rank}d", tiling), np.int32(self.shape[0])
        return cpp_launcher(kernel, tiling.grid(self.shape), tiling.block, tex, out, side, matrix)

    def source_indices(self, axis: int) -> Any:
        """Where each output comes from, along one axis."""
        row, cp = self.matrix[axis], cupy()
        indices = cp.ogrid[tuple(slice(extent) for extent in self.shape)]
        terms = [(i * weight).astype(np.float32) for i, weight in zip(indices, row)]
        return sum(terms, float(row[-1]))

    @functools.cached_property
    def interior(self) -> Any:
        """The outputs on which no boundary mode has any effect."""
        inside = cupy().ones(self.shape, bool)
        for axis, extent in enumerate(self.shape):
            inside &= abs(self.source_indices(axis) - (extent - 1) / 2) < extent / 2 - 2
        return inside


class Radon:
    """Parallel line integrals through noise, one sample a pixel."""

    def __init__(self, side: int = 2048, angles: int = 1024) -> None:
        self.side, self.angles = side, angles
        self._blocks = (side // kernels.RADON_BLOCK, angles), (kernels.RADON_BLOCK,)
        self.name, self.shape = f"Radon, {side}² × {angles} angles", (angles, side, 1)
        self.data = noise((side, side))
        self.tex = nt.Texture(self.data, filter="linear", address="border")
        theta = np.linspace(0, np.pi, angles, endpoint=False)
        self.directions = cupy().asarray(np.stack([np.cos(theta), np.sin(theta)], 1), np.float32)

    def through_numbatex(self, out: Any, tex: Any = None, compiler: Any = cuda) -> Launch:
        tex = self.tex if tex is None else tex
        kernel = kernels.radon(compiler, tex.channels)
        return launcher(kernel, *self._blocks, tex, self.directions, out, compiler=compiler)

    def through_cpp(self, out: Any) -> Launch:
        kernel = cpp_kernel("radon", Tiling(32, (1, 1), kernels.RADON_BATCH))
        arguments = self.tex, self.directions, out, np.int32(self.side)
        return cpp_launcher(kernel, *self._blocks, *arguments)
