"""The kinds of a call's arguments, in terms that every compiler and the simulator can give."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from numbatex.spec.description import Description


@dataclass(frozen=True)
class Channels:
    """The axis of a plain array that holds channels, from 0 up, and how many it holds."""

    axis: int
    count: int


@dataclass(frozen=True)
class Constant:
    """A value known when the kernel is compiled: a string, an integer, a dtype and so on."""

    value: str | int | np.dtype | Channels | None

    def __eq__(self, other: object) -> bool:
        # To NumPy, float64 equals None and each dtype equals its name.
        alike = isinstance(other, Constant) and type(self.value) is type(other.value)
        return alike and vars(self) == vars(other)


class Omitted:
    """Marks a default, for a keyword that some calls must refuse even with that value."""


@dataclass(frozen=True)
class Group:
    """A tuple, a texel or one of Numba's vectors."""

    items: tuple["Kind", ...]
    texel: bool = False


@dataclass(frozen=True)
class Foreign:
    """Something that no operation takes, by the words that a message uses for it."""

    words: str


@dataclass(frozen=True)
class Array:
    """An ordinary array of numbers, in any kind of memory and with any strides."""

    dtype: np.dtype
    ndim: int
    writable: bool = True


OTHER_ARRAY = Foreign("an array that does not hold aligned numbers")
SLICE = Foreign("a slice")
VARYING_STRING = Foreign("a string that is not constant")
OTHER = Foreign("a value of another type")

#: A dtype stands for a number of that type.
Kind: TypeAlias = np.dtype | Description | Array | Constant | Group | Foreign


def words(kind: Kind) -> str:
    """How a message names an argument. It leaves out widths, which the simulator gets wrong."""
    match kind:
        case Description(role=role, geometry_name="linear"):
            return f"a {role} over linear memory"
        case Description(role=role, geometry_name=geometry, sliced=sliced):
            return f"a {'sliced ' if sliced else ''}{geometry} {role}"
        case Constant(value=np.dtype() as dtype):
            return f"the dtype {dtype}"
        case Constant(value=value):
            return repr(value)
        case Group(items=items, texel=True):
            return f"a texel of {len(items)} channels"
        case Group(items=items):
            return f"a tuple ({', '.join(map(words, items))})"
        case Array(dtype=dtype, ndim=ndim):
            return f"an array of {dtype} with {ndim} {'axis' if ndim == 1 else 'axes'}"
        case Foreign(words=text):
            return text
    return {"f": "a float", "c": "a complex number", "b": "a boolean"}.get(kind.kind, "an integer")
