"""What the tests share. ``NUMBATEX_TEST_COMPILER=mlir`` runs them under numba-cuda-mlir."""

import functools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numba.cuda
import numpy as np

import numbatex as nt
from numbatex.handle import SIMULATED

MLIR = os.environ.get("NUMBATEX_TEST_COMPILER") == "mlir"
HAS_GPU = not SIMULATED and numba.cuda.is_available()
if MLIR:
    from numba_cuda_mlir import cuda, types
else:
    from numba import cuda
    from numba.cuda import types

__all__ = ["SIMULATED", "cuda", "types"]

DTYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32"]
MODES = ["clamp", "border", "wrap", "mirror"]
#: A small shape of each geometry, with the options that select it.
GEOMETRIES = {
    "1d": ((7,), {}),
    "2d": ((5, 7), {}),
    "3d": ((3, 5, 7), {}),
    "1d_layered": ((3, 7), {"layered": True}),
    "2d_layered": ((3, 5, 7), {"layered": True}),
    "cubemap": ((6, 5, 5), {"cubemap": True}),
    "cubemap_layered": ((2, 6, 5, 5), {"layered": True, "cubemap": True}),
}
CUDA_NAMES = dict(
    zip(GEOMETRIES, ["1D", "2D", "3D", "1DLayered", "2DLayered", "Cubemap", "CubemapLayered"])
)


def random_texels(shape, dtype, seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def placed(array):
    """A NumPy array on the device that the ``device`` fixture has chosen."""
    return array if os.environ.get("NUMBATEX_DEVICE") == "cpu" else numba.cuda.to_device(array)


def on_host(array):
    return array if isinstance(array, np.ndarray) else array.copy_to_host()


def all_indices(shape, margin=0):
    """One int64 column for each axis."""
    ranges = [np.arange(-margin, extent + margin) for extent in shape]
    return [axis.ravel() for axis in np.meshgrid(*ranges, indexing="ij")]


def define(source, name="kernel", **names):
    scope = {"cuda": cuda, "nt": nt, "np": np, "__name__": "generated", **names}
    exec(textwrap.dedent(source), scope)
    return scope[name]


@functools.cache
def _kernel(statement, outputs, columns, others):
    lines = [f"{name} = {name}_column[row]" for name in columns] + [statement]
    lines += [f"out[row, {k}] = {output}" for k, output in enumerate(outputs)]
    parameters = ", ".join(["out", *others, *(f"{name}_column" for name in columns)])
    loop = "for row in range(cuda.grid(1), out.shape[0], cuda.gridsize(1)):"
    return cuda.jit(define(f"def kernel({parameters}):\n {loop}\n  " + "\n  ".join(lines)))


def run_rows(statement, outputs=(), **arguments):
    """Run a statement in a kernel, once for each row of those arguments that are sequences."""
    columns = {k: np.array(v) for k, v in arguments.items() if isinstance(v, list | np.ndarray)}
    others = {k: v for k, v in arguments.items() if k not in columns}
    rows = max(map(len, columns.values()), default=1)
    out = cuda.to_device(np.full((rows, max(len(outputs), 1)), -77.0))
    kernel = _kernel(statement, tuple(outputs), tuple(columns), tuple(others))
    kernel[1, 1 if SIMULATED else 64](out, *others.values(), *map(cuda.to_device, columns.values()))
    return out.copy_to_host()


def each(expression, channels=1, **arguments):
    """An expression's value in a kernel, as float64, with a column for each of several channels."""
    if channels == 1:
        return run_rows(f"value = {expression}", ["value"], **arguments)[:, 0]
    return run_rows(f"value = {expression}", [f"value[{c}]" for c in range(channels)], **arguments)


def run_python(source, *arguments, **environment):
    """A fresh interpreter's output. ``source`` may be a file, as Numba's cache needs one."""
    program = [str(source)] if isinstance(source, Path) else ["-c", textwrap.dedent(source)]
    path = os.pathsep.join([str(Path(nt.__file__).parent.parent), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, *program, *arguments],
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Exception ignored" not in done.stderr, done.stderr
    return done.stdout.strip()
