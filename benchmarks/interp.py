"""Rotation by `nt.interp`, against CuPy's `affine_transform` of the same order."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import numbatex as nt
from benchmarks.harness import Row
from benchmarks.host_timing import wall_times
from benchmarks.peers import cupy_rotation
from benchmarks.rotation import ARRAY, SLICED, TEXTURE, Case, rows
from benchmarks.workloads import (
    PICTURE,
    VOLUME,
    Rotation,
    poisoned,
    random_rotations,
    require_agreement,
)
from numbatex.interp import cubic, cubic_fast, linear

# A tolerance is mostly the rounding of float32 coordinates, which each side sums in its own order.
LINEAR_2D = Case(linear, TEXTURE, 5e-3)
LINEAR_3D = Case(linear, SLICED, 5e-4), Case(linear, ARRAY, 5e-4)
CUBIC_3D = Case(cubic, SLICED, 5e-4), Case(cubic, ARRAY, 5e-4)


def exact_and_hardware(work: Rotation) -> list[float]:
    outputs = [poisoned(VOLUME) for _ in range(2)]
    cases = LINEAR_3D[0], Case(nt.tex3D)
    times = wall_times(*(case.launches(work, out)[0] for case, out in zip(cases, outputs)))
    require_agreement("Exact weights", *outputs, cases[1].tolerance)
    return times


def run() -> Iterator[Row]:
    for shape, order, cases in (
        (PICTURE, 1, (LINEAR_2D,)),
        (VOLUME, 1, LINEAR_3D),
        (VOLUME, 3, (*CUBIC_3D, Case(cubic_fast))),
    ):
        yield from rows(shape, f"CuPy, order {order}", partial(cupy_rotation, order=order), *cases)
    for which, turns in (("random", random_rotations()), ("gentle", [None])):
        exact, hardware = np.mean([exact_and_hardware(Rotation(VOLUME, t)) for t in turns], axis=0)
        yield Row(f"Rotate 512³, {which}, {LINEAR_3D[0].name}", exact, "our own `tex3D`", hardware)
