"""All that decides a derivative's program, but for the function and the types of its arguments.

A *place* counts the arguments after ``at``, once their tuples have been flattened.
"""

from typing import NamedTuple

import numpy as np

Places = tuple[int, ...]
#: Up to this length, the precision of a normalized coordinate depends on the shape alone.
LONGEST_KNOWN_SIDE = 16384


def slope_dtype(dtype: np.dtype) -> np.dtype:
    """That of the tangents and the gradients of such numbers."""
    return dtype if dtype == np.float64 or dtype.kind == "c" else np.dtype(np.float32)


class Oddity(NamedTuple):
    """What a texture's type does not tell about the hardware's fetches from it."""

    may_read_mipmaps: bool = False
    is_very_long: bool = False


class Tangents(NamedTuple):
    """Forward mode. It takes one more argument for each place, and gives the results' tangents."""

    places: Places


class Seed(NamedTuple):
    """How the cotangent of the function's own result is laid out."""

    #: For each of its axes, the position in ``at`` that indexes it, or None for the channels.
    axes: tuple[int | None, ...]
    channels: int | None = None
    is_complex: bool = False


class Gradients(NamedTuple):
    """Reverse mode. It takes a cotangent, a factor for that, and then an output for each place."""

    places: Places
    #: None if the function's own result has no cotangent.
    seed: Seed | None
    #: Whether the cotangent says that the function has a result of its own.
    has_result: bool = True
    #: The outputs in whose places their cotangents are passed.
    seeded: Places = ()
    #: Whether those are copies, which may be written.
    has_copies: bool = False
    #: "sum" or "mean", if the program is to return that of the result's channels.
    total: str | None = None


class Request(NamedTuple):
    #: How many of the arguments are the function's own.
    arity: int
    #: The place and the dtype of each ``nt.Output`` among those.
    outputs: tuple[tuple[int, np.dtype], ...]
    oddities: tuple[tuple[int, Oddity], ...]
    #: The name of the dtype that the function's result is stored as, if the call gives one.
    dtype: str | None
    #: They are applied in turn. With none, the program is the function's, without its effects.
    stages: tuple[Tangents | Gradients, ...] = ()


class CotangentIsWrittenError(Exception):
    """A store to an output may replace an earlier value, so its reverse must clear a cotangent."""
