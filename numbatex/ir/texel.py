"""The named tuples that hold a result of several channels."""

from collections.abc import Sequence
from typing import Any, NamedTuple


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


def is_texel(value: object) -> bool:
    return isinstance(value, Texel2 | Texel3 | Texel4)


def packed(channels: Sequence[Any]) -> Any:
    """One channel is a scalar, and any other number a texel."""
    return channels[0] if len(channels) == 1 else TEXELS[len(channels)](*channels)
