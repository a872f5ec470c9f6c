"""`nt.ndimage` on a GPU, for data in the host's memory or in files."""

import threading
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import numba
import numpy as np
import scipy.ndimage
from numba import cuda

import numbatex as nt
from benchmarks import large_cpu
from benchmarks.harness import Row
from benchmarks.host_timing import wall_times
from benchmarks.ndimage import cupys, row, timed
from benchmarks.workloads import cupy, fixed_rotation, noise, optional, require_agreement
from numbatex.ndimage.tiling import slabs


def pinned(data: np.ndarray) -> np.ndarray:
    array = cuda.pinned_array(data.shape, data.dtype)
    array[...] = data
    return array


def there_and_back(work: str, data: np.ndarray, linear: np.ndarray, error: float) -> Iterator[Row]:
    centre = (np.array(data.shape) - 1) / 2
    matrix = np.column_stack([linear, centre - linear @ centre])
    on_device = cupy().asarray(matrix, np.float32)

    def theirs(given: np.ndarray, out: np.ndarray | None, **mode: str) -> np.ndarray:
        # CuPy's asarray would copy even pinned memory into a buffer of its own.
        (uploaded := cupy().empty(given.shape, given.dtype)).set(given)
        return cupys("affine_transform")(uploaded, on_device, order=1, **mode).get(out=out)

    ours = partial(nt.ndimage.affine_transform, matrix=matrix, order=1)
    timer = partial(wall_times, rounds=3)
    times = timed(work, partial(ours, data), partial(theirs, data, None), error, timer)
    yield row(f"{work}, NumPy in and out", times)
    given, mine, other = (pinned(data) for _ in range(3))
    calls = partial(ours, given, output=mine), partial(theirs, given, other)
    times = timed(work, *calls, error)
    yield row(f"{work}, from pinned memory into pinned memory", times)


def overlapped(volume: np.ndarray) -> Iterator[Row]:
    """Calls with a prefilter or with coordinates, beside the same calls made in one piece."""
    field = np.indices(volume.shape, np.float32) * np.float32(0.99) + np.float32(1.3)
    given, where, out = map(pinned, (volume, field, volume))
    at_points = partial(nt.ndimage.map_coordinates, given, where, out)
    for work, call in (
        ("`shift`, 512³, order 3", partial(nt.ndimage.shift, given, 2.3, out)),
        ("`map_coordinates`, 512³, order 3", at_points),
    ):
        whole = mock.patch.object(slabs, "step_for", lambda *_: 0)(call)
        require_agreement(work, call()[::9].copy(), whole()[::9], 1e-5)
        mine, other = wall_times(call, whole)
        yield Row(f"{work}, from pinned memory into pinned memory", mine, "With no overlap", other)


def picture() -> Row:
    data, work = noise((large_cpu.SIDE,) * 2).get(), "`rotate`, 4096², order 1, NumPy in and out"
    optional("cv2", "OpenCV").setNumThreads(numba.config.NUMBA_NUM_THREADS)
    ours = partial(nt.ndimage.rotate, data, 30, reshape=False, order=1)
    theirs = large_cpu.rotation_by_opencv(data)
    large_cpu.require_same_picture(work, ours(), theirs(), 0.05)
    mine, other = wall_times(ours, theirs)
    return Row(work, mine, "OpenCV", other)


def memory_rows(work: str, call: Callable[[], object], bound: int) -> Iterator[Row]:
    """A thread asks for the GPU's free memory every millisecond."""
    call()  # Compiling takes memory too.
    nt.free_unused()
    free, is_done = [cuda.current_context().get_memory_info().free], threading.Event()

    def watch() -> None:
        while not is_done.wait(0.001):
            free.append(cuda.current_context().get_memory_info().free)

    (watcher := threading.Thread(target=watch)).start()
    tracemalloc.start()
    try:
        call()
        on_host = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        is_done.set()
        watcher.join()
    for side, used in ("host", on_host), ("GPU", free[0] - min(free)):
        label = f"{work}: the {side}'s temporaries"
        yield Row(label, used / 2**20, "`max_memory`", bound / 2**20, "MiB")


def file_to_file(shape: tuple[int, ...], max_memory: int) -> Iterator[Row]:
    turn, centre = fixed_rotation(3), (np.array(shape) - 1) / 2
    with large_cpu.folder_with_room(9 * np.prod(shape)) as folder:
        source, target = (np.memmap(folder / name, np.float32, "w+", shape=shape) for name in "ab")
        plane = np.random.default_rng(0).random(shape[1:], np.float32)
        for z in range(len(source)):
            source[z] = np.roll(plane, z)
        copy, offset = partial(np.copyto, target, source), centre - turn @ centre
        for order in (1, 3):
            work = f"A {source.nbytes / 2**30:g} GiB memmap rotated into another, order {order}"
            options = {"output": target, "order": order, "max_memory": max_memory}
            ours = partial(nt.ndimage.affine_transform, source, turn, offset, **options)
            yield from memory_rows(work, ours, max_memory)
            # Around the centre, SciPy needs only a small part of the file.
            near = tuple(slice(n // 2 - 48, n // 2 + 48) for n in shape)
            part = scipy.ndimage.affine_transform(
                source[near], turn, 47.5 - turn @ np.full(3, 47.5), order=order
            )
            middle = (slice(32, 64),) * 3
            require_agreement(work, target[near][middle], part[middle], 1e-4)
            mine, other = wall_times(ours, copy, rounds=1)
            yield Row(work, mine / 1e3, "A copy", other / 1e3, "s")


def run() -> Iterator[Row]:
    volume = noise((512,) * 3).get()
    yield from there_and_back("`affine_transform`, 512³, order 1", volume, fixed_rotation(3), 0.02)
    yield from overlapped(volume)
    stack = np.random.default_rng(0).integers(0, 1000, (512, 1024, 1024), np.uint16)
    shear = np.array([[1, 0, 0], [0.6, 1, 0], [0, 0, 1]])
    yield from there_and_back("A shear of (512, 1024, 1024) uint16, order 1", stack, shear, 1.5)
    del volume, stack
    yield from large_cpu.small_regions("cuda")
    yield from file_to_file((1024, 2048, 2048), 1 << 30)
    yield picture()
    yield from large_cpu.against_dask_image("cuda")
