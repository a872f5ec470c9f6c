"""Whole calls of `nt.ndimage` against CuPy's, with CuPy arrays in and out."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.calls import microseconds
from benchmarks.harness import Row
from benchmarks.host_timing import loop_times, wall_times
from benchmarks.peers import CUPY_MODES
from benchmarks.workloads import (
    PICTURE,
    VOLUME,
    cupy,
    fixed_rotation,
    noise,
    random_rotations,
    smooth_field,
)
from numbatex import ndimage


def cupys(name: str) -> Callable[..., Any]:
    cupy()
    import cupyx.scipy.ndimage

    return getattr(cupyx.scipy.ndimage, name)


def require_close(work: str, ours: Any, theirs: Any, tolerance: float) -> None:
    """CuPy's float32 positions fall on the other side of a boundary or a tie now and then."""
    wrong = float((~(abs(ours * 1.0 - theirs) <= tolerance)).mean())
    if ours.shape != theirs.shape or wrong > 1e-3:
        raise AssertionError(f"{work}: {wrong:.2%} of the elements differ by over {tolerance}")


def timed(
    work: str,
    ours: Callable[..., Any],
    theirs: Callable[..., Any],
    tolerance: float = 0.01,
    timer: Any = None,
) -> list[float]:
    """Our time in the default mode, and CuPy's in the fastest of its own."""
    require_close(work, ours(), theirs(), tolerance)
    forms = [partial(theirs, mode=mode) for mode in CUPY_MODES]
    mine, *others = (timer or wall_times)(ours, *forms)
    return [mine, min(others)]


def rotation(
    data: Any, turn: np.ndarray, given: Any = None, timer: Any = None, **options: Any
) -> list[float]:
    """``given`` is a prepared input, whose coefficients are then ``data``."""
    centre = (np.array(data.shape) - 1) / 2
    matrix = np.column_stack([turn, centre - turn @ centre])
    # Each side gets the matrix where it is quickest: ours on the host, and CuPy's on the device.
    on_device, prefilter = cupy().asarray(matrix, np.float32), given is None
    theirs = partial(cupys("affine_transform"), data, on_device, prefilter=prefilter, **options)
    ours = partial(ndimage.affine_transform, data if given is None else given, matrix, **options)
    return timed("A rotation", ours, theirs, 1.5 if data.dtype.kind == "u" else 0.02, timer)


def rotation_by(radians: float) -> np.ndarray:
    return np.array([[np.cos(radians), -np.sin(radians)], [np.sin(radians), np.cos(radians)]])


def row(work: str, times: Any, **more: Any) -> Row:
    return Row(work, times[0], "CuPy", times[1], **more)


def large_rotations() -> Iterator[Row]:
    data = noise(PICTURE)
    for radians in (0.1, 0.5, 1.3):
        work = f"`affine_transform`, 8192², order 1, by {radians} radians"
        yield row(work, rotation(data, rotation_by(radians), order=1))
        looped = rotation(data, rotation_by(radians), timer=loop_times, order=1)
        yield row(f"{work}, in a loop", looped)
    data = noise(VOLUME)
    for order in (1, 3):
        work = f"`affine_transform`, 512³, order {order}, random rotations"
        yield row(work, np.mean([rotation(data, t, order=order) for t in random_rotations()], 0))
        volume = ndimage.prepare(data, order)
        filtered = data if order == 1 else cupys("spline_filter")(data, output=np.float32)
        times = [rotation(filtered, t, volume, order=order) for t in random_rotations()]
        yield row(f"{work}, after `prepare`", np.mean(times, 0))


def same_call(
    name: str, *arguments: Any, tolerance: float = 0.01, timer: Any = None, **options: Any
) -> list[float]:
    sides = (partial(f, *arguments, **options) for f in (getattr(ndimage, name), cupys(name)))
    return timed(name, *sides, tolerance, timer)


def small_calls() -> Iterator[Row]:
    data = noise((512, 512))
    for name, amount in (("rotate", 30.0), ("zoom", 1.5), ("shift", (3.3, -7.6))):
        for order in (1, 3):
            times = same_call(
                name, data, amount, order=order, timer=partial(microseconds, count=100)
            )
            yield row(f"`{name}`, 512², order {order}", times, unit="µs")
    # The library remembers recent maps, so a new one for each call costs more.
    amounts = itertools.cycle([(3.3 + step / 1000, -7.6) for step in range(1000)])

    def shifted(function: Callable[..., Any], **mode: str) -> Any:
        return function(data, next(amounts), order=1, **mode)

    theirs = (partial(shifted, cupys("shift"), mode=mode) for mode in CUPY_MODES)
    mine, *others = microseconds(partial(shifted, ndimage.shift), *theirs, count=100)
    yield row("`shift`, 512², order 1, by a new amount each time", [mine, min(others)], unit="µs")


def host_arrays() -> Row:
    data, turn = noise((256,) * 3).get(), fixed_rotation(3)

    def theirs(**mode: str) -> np.ndarray:
        given = map(cupy().asarray, (data, turn.astype(np.float32)))
        return cupys("affine_transform")(*given, order=1, **mode).get()

    ours = partial(ndimage.affine_transform, data, turn, order=1)
    return row("`affine_transform`, 256³, order 1, NumPy in and out", timed("NumPy", ours, theirs))


def other_cases() -> Iterator[Row]:
    volume, picture = noise((256,) * 3), noise((4096, 4096))
    for name, field in (
        ("a smooth field", smooth_field(256)),
        ("scattered points", noise((3, *volume.shape)) * 255),
    ):
        call = partial(same_call, "map_coordinates", volume, field, order=1)
        work = f"`map_coordinates`, 256³, order 1, {name}"
        yield row(work, call())
        if "smooth" in name:
            yield row(f"{work}, in a loop", call(timer=loop_times))
    for work, data, order in (
        ("4096² uint8", (picture * 255).astype(np.uint8), 1),
        ("4096² complex64", picture + 1j * picture.T, 1),
        ("4096²", picture, 0),
        ("4096²", picture, 5),
        ("256³ float64", volume.astype(np.float64), 1),
        ("256³ float64", volume.astype(np.float64), 3),
        ("256³", volume, 5),
    ):
        yield row(
            f"`affine_transform`, {work}, order {order}",
            rotation(data, fixed_rotation(data.ndim), order=order),
        )
    colours = (noise((2048, 2048, 3)) * 255).astype(np.uint8)
    for name, amount in (("rotate", 30.0), ("zoom", (1.5, 1.5, 1))):
        yield row(
            f"`{name}`, 2048² RGB uint8, order 1",
            same_call(name, colours, amount, order=1, tolerance=1.5),
        )


def run() -> Iterator[Row]:
    yield from large_rotations()
    yield from small_calls()
    yield host_arrays()
    yield from other_cases()
