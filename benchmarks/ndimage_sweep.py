"""`nt.ndimage` against CuPy's, with CuPy arrays in and out, over calls that are drawn at random."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from benchmarks import sweeps
from benchmarks.harness import Row
from benchmarks.ndimage import cupys
from benchmarks.workloads import cupy, fixed_rotation
from numbatex import ndimage

_FUNCTIONS = *("affine_transform", "map_coordinates") * 2, "rotate", "zoom", "shift"
_MODES = *["constant"] * 3, "nearest", "nearest", "reflect", "mirror", "grid-wrap", "grid-constant"


class Case(NamedTuple):
    function: str
    shape: tuple[int, ...]
    #: The axes that the map moves. One after those holds channels.
    axes: int
    dtype: str
    order: int
    mode: str
    layout: str
    #: Of the coordinates, if there are any.
    pattern: str
    #: From 0 to 1. It sets the angle, the factor or the distance.
    amount: float

    def __str__(self) -> str:
        pattern = f" at {self.pattern}" * bool(self.pattern)
        options = f"{self.dtype}, order {self.order}, {self.mode}, {self.layout}"
        return f"`{self.function}` of {self.shape}{pattern}, {options}"


def draw(rng: random.Random) -> Case:
    function = rng.choice(_FUNCTIONS)
    has_points = function == "map_coordinates"
    axes = rng.choice((2, 2, 2, 3, 3, 3, 2 if function in ("rotate", "affine_transform") else 1))
    channels = rng.choice(((), (), (), (3,), (sweeps.between(rng, 2, 128),)))
    channels = channels if axes == 2 and not has_points else ()
    count = sweeps.between(rng, 2**14, 2**25) // int(np.prod(channels))
    return Case(
        function,
        (*sweeps.extents(rng, count, axes), *channels),
        axes,
        rng.choice((*["float32"] * 4, "float64", "float64", "uint8", "uint16", "complex64")),
        rng.choice((0, 0, 1, 1, 1, 1, 3, 3, 3, rng.choice((2, 4, 5)))),
        rng.choice(_MODES),
        rng.choice((*["contiguous"] * 4, "transposed", "cropped")),
        rng.choice(("a field", "points", "rays")) * has_points,
        rng.random(),
    )


def _input(xp: Any, case: Case) -> Any:
    """It is smooth, so that CuPy's float32 positions give nearly the same values."""
    margin = 3 * (case.layout == "cropped")
    shape = (*case.shape[:-1], case.shape[-1] + margin)
    lines = xp.ogrid[tuple(map(slice, shape))]
    waves = sum(xp.sin(line * min(0.2, 500 / line.size)) for line in lines) / len(shape)
    data = (100 + 50 * waves).astype(case.dtype)[..., margin:]
    return xp.asfortranarray(data) if case.layout == "transposed" else data


def _coordinates(xp: Any, case: Case) -> Any:
    rng, count = xp.random.default_rng(0), max(int(np.prod(case.shape) * case.amount) // 64, 1)
    last = xp.asarray(case.shape).reshape(-1, 1, 1) - 1
    if case.pattern == "a field":
        places = xp.indices(case.shape, np.float32)
        found = places + 3 * xp.sin(places[::-1] / 20 + 1)
    elif case.pattern == "points":
        found = (rng.random((case.axes, count, 64)) * last).reshape(case.axes, -1)
    else:
        start, end = rng.random((2, case.axes, count, 1)) * last
        found = start + (end - start) * xp.linspace(0, 1, 64)
    return found.astype(np.float64 if case.dtype == "float64" else np.float32)


def _map(xp: Any, case: Case) -> Any:
    rank, axes, amount = len(case.shape), case.axes, case.amount
    if case.function == "map_coordinates":
        return _coordinates(xp, case)
    if case.function == "rotate":
        return 90 * amount
    if case.function == "zoom":
        return (*[(0.3 + 2.5 * amount) ** (1 / axes)] * axes, 1)[:rank]
    if case.function == "shift":
        return (*[20 * amount - 10] * axes, 0)[:rank]
    linear, centre = np.eye(rank), (np.array(case.shape) - 1) / 2
    linear[:axes, :axes] = (1 - amount) * np.eye(axes) + amount * fixed_rotation(axes)
    return np.column_stack([linear, centre - linear @ centre])


def both_sides(case: Case) -> list[Callable[[], Any]]:
    """Our call and CuPy's, which have each run once and agree; or none, if CuPy's fails."""
    cp, options = cupy(), {"order": case.order, "mode": case.mode}
    data, how = _input(cp, case), _map(cp, case)
    ours = partial(getattr(ndimage, case.function), data, how, **options)
    # Each side gets a matrix where it is quickest: ours on the host, and CuPy's on the device.
    how = cp.asarray(how) if case.function == "affine_transform" else how
    theirs = partial(cupys(case.function), data, how, **options)
    found = ours()
    try:
        expected = theirs()
    except cp.cuda.driver.CUDADriverError:  # Its prefilter cannot be launched on a long 1D input.
        return []
    # They part at ties and at the edge, where CuPy rounds otherwise than SciPy does.
    is_near = abs(found * 1.0 - expected) <= (1.5 if case.order else 11)
    if found.shape != expected.shape or float(is_near.mean()) < 0.95:
        raise AssertionError(f"{case}: only {float(is_near.mean()):.1%} of the elements agree")
    return [ours, theirs]


def run_once(case: Case) -> None:
    both_sides(case)


def run() -> Iterator[Row]:
    cupy()
    cases, scores = sweeps.drawn(draw), sweeps.Scores("`nt.ndimage`", "CuPy")
    sweeps.compile_all(run_once, cases)
    for case in cases:
        if sides := both_sides(case):
            scores.add(case, *sweeps.quick_times(cuda.synchronize, *sides))
        else:
            print(f"    CuPy fails, so this is left out: {case}")
    yield from scores.summary()
