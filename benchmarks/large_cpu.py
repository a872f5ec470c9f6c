"""`nt.ndimage` on pictures, files and dask arrays, with no GPU. `large` shares some of the rows."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import scipy.ndimage

from benchmarks.cpu import cpu_times, on_threads
from benchmarks.harness import Row, Skipped
from benchmarks.workloads import fixed_rotation, optional, require_agreement
from numbatex import ndimage

SIDE = 4096


def rotation_by_opencv(picture: np.ndarray) -> Callable[[], np.ndarray]:
    cv2, centre = optional("cv2", "OpenCV"), ((SIDE - 1) / 2,) * 2
    return partial(cv2.warpAffine, picture, cv2.getRotationMatrix2D(centre, 30, 1), (SIDE, SIDE))


def require_same_picture(work: str, ours: np.ndarray, theirs: np.ndarray, error: float) -> None:
    """Peers differ along the edges: OpenCV, for one, blends with the border."""
    if (wrong := (abs(ours.astype(np.float32) - theirs) > error).mean()) > 1e-3:
        raise AssertionError(f"{work}: {wrong:.2%} of the elements differ by over {error}")


def pictures() -> Iterator[Row]:
    cv2 = optional("cv2", "OpenCV")
    picture = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
    rotate = partial(ndimage.rotate, picture, 30, reshape=False)
    zoom = partial(ndimage.zoom, picture, (0.7, 0.7, 1), grid_mode=True, mode="nearest")
    for work, call, theirs in (
        ("`rotate`", rotate, rotation_by_opencv(picture)),
        ("`zoom` by 0.7", zoom, partial(cv2.resize, picture, (round(SIDE * 0.7),) * 2)),
    ):
        for count in sorted({1, numba.config.NUMBA_NUM_THREADS}):
            cv2.setNumThreads(count)
            ours = on_threads(count, partial(call, order=1, device="cpu"))
            require_same_picture(work, ours(), theirs(), 1)
            mine, other = cpu_times(ours, theirs)
            threads = "one thread" if count == 1 else f"{count} threads"
            yield Row(f"{work}, 4096² RGB uint8, order 1, {threads}", mine, "OpenCV", other)


@contextmanager
def folder_with_room(nbytes: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        if shutil.disk_usage(folder).free < nbytes:
            raise Skipped(f"{folder} has less than {nbytes >> 30} GiB free")
        yield Path(folder)


def small_regions(device: str) -> Iterator[Row]:
    """The files are sparse, so only the part that is sampled takes any room."""
    turn, rng = fixed_rotation(3), np.random.default_rng(0)
    for shape in (1024, 1024, 1024), (3072, 4096, 4096):
        with folder_with_room(1 << 30) as folder:
            scan = np.memmap(folder / "scan", np.float32, "w+", shape=shape)
            scan[440:560, 440:560, 440:560] = rng.random((120,) * 3, np.float32)
            arguments = scan, turn, 500 - turn @ np.full(3, 31.5), (64,) * 3
            ours = partial(ndimage.affine_transform, *arguments, order=1, device=device)
            theirs = partial(scipy.ndimage.affine_transform, *arguments, order=1)
            require_agreement("A region", ours(), theirs(), 1e-4)
            mine, other = cpu_times(ours, theirs, rounds=9)
            yield Row(f"A 64³ region of a {scan.nbytes >> 30} GiB memmap", mine, "SciPy", other)


def graphs() -> Iterator[Row]:
    da, turn = optional("dask.array", "dask"), fixed_rotation(3)
    for chunks in (10, 25, 40), (40, 25, 40):
        lazy = da.zeros(tuple(64 * n for n in chunks), dtype=np.float32, chunks=64)
        centre = (np.array(lazy.shape) - 1) / 2
        start = time.process_time()
        ndimage.affine_transform(lazy, turn, centre - turn @ centre, order=1)
        seconds = time.process_time() - start
        yield Row(
            f"Building the graph of a rotation of {lazy.npartitions:,} chunks", seconds, unit="s"
        )


def against_dask_image(device: str) -> Iterator[Row]:
    """By default its results are right only at orders 0 and 1."""
    da, peer = optional("dask.array", "dask"), optional("dask_image.ndinterp", "dask-image")
    data, turn = np.random.default_rng(0).random((256,) * 3, np.float32), fixed_rotation(3)
    arguments = da.from_array(data, 64), turn, 127.5 - turn @ np.full(3, 127.5)

    def computed(function: Any, **options: Any) -> Callable[[], np.ndarray]:
        return lambda: function(*arguments, order=1, **options).compute()

    ours = computed(ndimage.affine_transform, device=device)
    theirs = computed(peer.affine_transform, output_chunks=(64,) * 3)
    require_same_picture("dask-image", ours(), theirs(), 1e-4)
    mine, other = cpu_times(ours, theirs, rounds=3)
    yield Row("`affine_transform`, 256³ in chunks of 64³, order 1", mine, "dask-image", other)


def run() -> Iterator[Row]:
    yield from small_regions("cpu")
    yield from graphs()
    yield from pictures()
    yield from against_dask_image("cpu")
