"""Deskew a light-sheet stack, from one zarr store into another.

The sheet crosses the specimen at an angle, so the stack is sheared. One affine_transform sets it
upright, a tile at a time, and neither store need fit in memory. Given a dask array, the same call
runs on a cluster. With no stack, this draws one of hollow cells.
"""

import math
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import scipy.ndimage
import zarr

from examples.support import cli, cluster, pictures
from examples.support.files import UserError, reason_for
from examples.support.launch import ON_CPU, refuse_simulator
from examples.support.result import Check, Result
from numbatex import ndimage


def geometry(shape: tuple[int, ...], degrees: float, step: float) -> tuple[np.ndarray, tuple]:
    """The matrix from (z, y, x, 1) to (plane, row, column, 1), and the result's shape."""
    *others, planes, rows, columns = shape  # Any earlier axes, such as time, are left alone.
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    upright = np.eye(len(shape) + 1)
    upright[-4:-2, -4:] = [[0, sin, 0, 0], [step, cos, 0, max(-cos, 0) * (rows - 1)]]
    height, length = (rows - 1) * sin, (planes - 1) * step + (rows - 1) * abs(cos)
    return np.linalg.inv(upright), (*others, round(height) + 1, round(length) + 1, columns)


def deskew(stack: zarr.Array, matrix: np.ndarray, target: zarr.Array, on_cluster: bool) -> None:
    options = {"output_shape": target.shape, "order": 1, "mode": "grid-constant"}
    if on_cluster:
        source = da.from_zarr(stack)
        lazy = ndimage.affine_transform(source, matrix, chunks=target.chunks, **options)
        lazy.store(target, lock=False)  # Each task writes one whole chunk, so none needs a lock.
    else:
        ndimage.affine_transform(stack, matrix, output=target, **options)


def draw_stack(path: Path, degrees: float, step: float) -> None:
    shape, cell = ((96, 192, 192), 48) if ON_CPU else ((256, 512, 1024), 128)
    stack = zarr.create_array(path, shape=shape, chunks=(32, 128, 256), dtype=np.uint16)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    for first in range(0, shape[0], 32):
        plane, row, x = np.ogrid[first : first + 32, : shape[1], : shape[2]]
        places = row * sin, plane * step + row * cos, x + cell / 2
        radius = np.sqrt(sum(np.float32(each / cell % 1 - 0.5) ** 2 for each in places))
        stack[first : first + 32] = 100 + 4000 * np.exp(-(((radius - 0.36) / 0.04) ** 2))


def open_stack(path: Path) -> zarr.Array:
    try:
        stack = zarr.open(path, mode="r")
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {path} as a zarr store: {reason_for(error)}") from None
    if isinstance(stack, zarr.Group):
        raise UserError(f"{path} is a group: name an array within it, such as {path / '0'}.")
    if stack.ndim < 3 or not stack.size or stack.dtype.kind not in "iuf":
        raise UserError(f"{path} holds {stack.dtype} of shape {stack.shape}: give a 3D stack.")
    return stack


def new_store(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> zarr.Array:
    chunks = tuple(map(min, shape, (*[1] * (len(shape) - 3), 64, 128, 256)))
    try:
        path.mkdir(parents=True)  # This refuses to write over anything.
        return zarr.create_array(path, shape=shape, chunks=chunks, dtype=dtype)
    except OSError as error:
        raise UserError(f"cannot make {path}: {reason_for(error)}. Pass another --into.") from None


def compare(stack: zarr.Array, matrix: np.ndarray, target: zarr.Array) -> tuple[dict, Check]:
    """The middle column of each store, from the side. SciPy deskews that one too."""
    column = (*[0] * (stack.ndim - 3), slice(None), slice(None), stack.shape[-1] // 2)
    before, after = (np.nan_to_num(each[column].astype(float)) for each in (stack, target))
    expected = scipy.ndimage.affine_transform(
        before, matrix[-4:-2, -4:-2], matrix[-4:-2, -1], after.shape, order=1, mode="grid-constant"
    )
    top = abs(before).max() or 1
    views = {"as recorded": before.T, "deskewed": after}
    images = {name: pictures.false_colour(view / top, "magma") for name, view in views.items()}
    rounding = np.finfo(stack.dtype).eps * top if stack.dtype.kind == "f" else 0.5
    error = abs(after - expected).max()
    return images, Check("largest difference from SciPy", error, rounding + 1e-5 * top)


def run(
    stack: Path | None = None,
    into: Path | None = None,
    degrees: float = 30,
    step: float = 2,
    scheduler: str | None = None,
    workers: int | None = None,
) -> Result:
    refuse_simulator()
    with tempfile.TemporaryDirectory() as folder:
        into = into or Path("deskewed.zarr" if stack else f"{folder}/deskewed.zarr")
        if stack is None:
            draw_stack(stack := Path(folder, "stack.zarr"), degrees, step)
        source = open_stack(stack.resolve())  # A worker may have another working directory.
        matrix, shape = geometry(source.shape, degrees, step)
        with cluster.connected(scheduler, workers) as count:
            target, start = new_store(into.resolve(), shape, source.dtype), time.perf_counter()
            deskew(source, matrix, target, on_cluster=count > 0)
            seconds = time.perf_counter() - start
        images, check = compare(source, matrix, target)
    sizes = " to ".join(" × ".join(map(str, each)) for each in (source.shape, shape))
    where = f" in {into}" * into.exists() + f" on a cluster of {count}" * (count > 0)
    return Result(
        [pictures.panels(images)], f"{sizes}{where}, with any compiling", seconds, [check]
    )


if __name__ == "__main__":
    parser = cli.parser(__doc__, "deskewed.png")
    parser.add_argument("stack", nargs="?", type=Path, help="a zarr array: ..., plane, row, column")
    parser.add_argument("--into", type=Path, help="a new store; default: deskewed.zarr")
    parser.add_argument("--degrees", type=cli.between(1, 179), help="sheet to scan; default: 30")
    parser.add_argument("--step", type=cli.between(0.01, 100), help="pixels per plane; default: 2")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--scheduler", metavar="ADDRESS", help="a running dask scheduler")
    where.add_argument("--workers", type=cli.between(1, 64, int), help="start a LocalCluster")
    cli.main(run, parser)
