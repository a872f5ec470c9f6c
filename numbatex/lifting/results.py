"""What lifting gives. It imports nothing of the lifter, which a call from the disk cache skips."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numbatex.ir.program import Place, Program
from numbatex.spec.geometry import Shape

Types = tuple[Any, ...]


class Result(NamedTuple):
    """What a shader's function returns."""

    dtype: np.dtype
    #: None for a single number.
    channels: int | None


class Use(NamedTuple):
    reads: bool = False
    writes: bool = False
    #: For each index in ``at``, the axis that it indexes in every access, or else None.
    at_axes: tuple[int, ...] | None = None
    #: Whether it plainly reads an element, and not just in the course of an update.
    loads: bool = False


class Extent(NamedTuple):
    """The length of one axis of an array argument, or of a part of that axis."""

    #: The array's place among the call's arrays and handles.
    place: int
    axis: int
    #: The start, stop and step of each slice that has been taken of the axis.
    slices: tuple[tuple[int | None, ...], ...] = ()

    def among(self, shapes: Sequence[Shape]) -> int:
        indices = range(shapes[self.place][self.axis])
        for bounds in self.slices:
            indices = indices[slice(*bounds)]
        return len(indices)


class Rows(NamedTuple):
    """An array whose last axis holds channels, with no gaps within a row or before the next."""

    #: Among the flattened arguments, counted from the end.
    place: int
    length: int
    itemsize: int
    #: Every row starts at a multiple of this many bytes.
    alignment: int


class Layout(NamedTuple):
    """What a kernel's code takes for granted of its arrays."""

    rows: tuple[Rows, ...] = ()
    #: See ``ir.program.Known``.
    is_small: bool = False
    #: Whether neighbouring elements' paths through an array seem to be about a texel apart or more.
    has_spread_paths: bool = False


@dataclass(frozen=True, eq=False)
class Element:
    make_program: Callable[[], Program]
    #: The length of ``at``.
    rank: int
    result: Result | None
    #: The arguments' types, with each float's in the precision that the program needs.
    types: Types
    #: A key for its code that needs no program. Only the library's own shaders have one, and they
    #: have no need of the fields after it.
    key: str = ""
    #: Tells whether all that the function read from outside itself is still the same.
    is_current: Callable[[], bool] = lambda: True
    #: One for each array and handle among the arguments.
    uses: Sequence[Use] = ()
    #: About how many times it waits for memory.
    reads: int = 0
    #: Whether it interpolates in a plain array, or adds into one by an adjoint.
    samples_arrays: bool = False
    #: Whether it only interpolates there, and reads several numbers at ``at``, as a warp does.
    follows_field: bool = False
    calls_unseen: bool = False
    #: How the rules that it calls could be made much faster.
    advice: Sequence[str] = ()
    #: Where it first asks for a float64.
    first_double: Place | None = None
    #: The extents that it was compiled for, which are those of the views that it loads as a whole.
    fixed_extents: Sequence[tuple[Extent, int]] = ()
    #: For a derivative, the function's own program, whose checks it repeats.
    original: Program | None = None

    def suits(self, shapes: Sequence[Shape]) -> bool:
        """``shapes`` has those of the arrays and handles among a call's arguments."""
        return all(extent.among(shapes) == length for extent, length in self.fixed_extents)

    @functools.cached_property
    def program(self) -> Program:
        """Its first argument is ``at``. Its result has the dtype that it is stored in."""
        return self.make_program()
