"""The named tuples that hold a result of several channels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

NO_ROW_ARITHMETIC = (
    "an array and a texel have no arithmetic together. For a row of channels, loop over them, as "
    "in `for c in range(len(t)): image[y, x, c] += t[c]`."
)
NO_TUPLE_ARITHMETIC = (
    "a plain tuple, such as a slice of a texel, has no arithmetic. Make it a texel first, as in "
    "nt.texel(*t[:3]) * 0.5."
)


class Texel2(NamedTuple):
    x: Any
    y: Any


class Texel3(NamedTuple):
    x: Any
    y: Any
    z: Any


class Texel4(NamedTuple):
    x: Any
    y: Any
    z: Any
    w: Any


TEXELS: dict[int, Any] = {2: Texel2, 3: Texel3, 4: Texel4}


def row_mismatch(channels: int, length: object) -> str:
    return (
        f"a texel of {channels} channels does not fit a row of {length} elements. Give the array's "
        "last axis one element for each channel, or store a slice such as t[:3]."
    )


def is_texel(value: object) -> bool:
    return isinstance(value, Texel2 | Texel3 | Texel4)


def packed(channels: Sequence[Any]) -> Any:
    """One channel is a scalar, and any other number a texel."""
    return channels[0] if len(channels) == 1 else TEXELS[len(channels)](*channels)
