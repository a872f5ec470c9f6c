"""Rotation by the hardware's linear filter, against CuPy and PyTorch."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import numbatex as nt
from benchmarks.harness import Row
from benchmarks.host_timing import wall_times
from benchmarks.peers import cupy_rotation, torch_rotation
from benchmarks.workloads import (
    PICTURE,
    VOLUME,
    Launch,
    Rotation,
    poisoned,
    random_rotations,
    require_agreement,
    size_name,
)

TEXTURE, SLICED, ARRAY = "a texture", "a sliced texture", "a plain array"


class Case(NamedTuple):
    """One way to interpolate. The default tolerance suits the hardware's 8-bit weights."""

    function: Any
    source: str = TEXTURE
    tolerance: float = 0.02

    @property
    def name(self) -> str:
        prefix = "" if self.function in (nt.tex2D, nt.tex3D) else "interp."
        caveat = " (approximate)" if self.function is nt.interp.cubic_fast else ""
        return f"`{prefix}{self.function.__name__}`{caveat} on {self.source}"

    def launches(self, work: Rotation, out: Any) -> list[Launch]:
        """The rotation alone, and the same after a copy into the texture."""
        if self.source == ARRAY:
            return [work.through_shader(out, self.function, work.data)] * 2
        filters = self.function in (nt.tex2D, nt.tex3D, nt.interp.cubic_fast)
        options = {"filter": "linear" if filters else "point", "sliced": self.source == SLICED}
        tex = nt.Texture(work.data, address="border", **options)
        rotate = work.through_shader(out, self.function, tex)
        return [rotate, lambda: (tex.array.copy_from(work.data), rotate())]


Peer = Callable[[Rotation], tuple[Launch, Any]]


def measure(work: Rotation, peer: Peer, cases: tuple[Case, ...]) -> list[list[float]]:
    """For each case: our milliseconds, the same with the copy, and the peer's."""
    (theirs, expected), calls = peer(work), []
    for case in cases:
        out = poisoned(work.shape)
        calls += case.launches(work, out)
        calls[-2]()
        require_agreement(case.name, out[work.interior], expected[work.interior], case.tolerance)
    other, *ours = wall_times(theirs, *calls)
    return [[alone, copied, other] for alone, copied in zip(ours[::2], ours[1::2])]


def rows(shape: tuple[int, ...], peer_name: str, peer: Peer, *cases: Case) -> Iterator[Row]:
    """In 3D a peer's time depends much on the rotation, so there are rows for random ones too."""
    fixed = measure(Rotation(shape), peer, cases)

    timings = [("", fixed)]
    if len(shape) == 3:
        drawn = np.mean(
            [measure(Rotation(shape, turn), peer, cases) for turn in random_rotations()], 0
        )
        timings = [(", random", drawn), (", gentle", fixed)]
    for index, case in enumerate(cases):
        for which, times in timings:
            alone, copied, theirs = times[index]
            work = f"Rotate {size_name(shape)}{which}, {case.name}"
            yield Row(work, alone, peer_name, theirs)
            if case.source != ARRAY and which != ", gentle":
                yield Row(f"{work}, with the copy", copied, peer_name, theirs)


def run() -> Iterator[Row]:
    by_cupy = functools.partial(cupy_rotation, order=1, exact=False)
    for shape, fetch in ((PICTURE, nt.tex2D), (VOLUME, nt.tex3D)):
        yield from rows(shape, "CuPy", by_cupy, Case(fetch))
    for shape, fetch in ((PICTURE, nt.tex2D), (VOLUME, nt.tex3D)):
        yield from rows(shape, "PyTorch", torch_rotation, Case(fetch))
