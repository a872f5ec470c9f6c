"""What a Python variable can hold while a shader is read.

Whatever is known by then stands for itself: a literal, a tuple, a module or a function. The rest is
one of the IR's symbols, or one of the classes here.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import CodeType, ModuleType, UnionType
from typing import Any, NamedTuple, NoReturn, TypeAlias

from numbatex.errors import KernelMisuseError
from numbatex.ir.kinds import words
from numbatex.ir.program import ArrayValue, ComplexValue, HandleValue, Place, Value, kind_of
from numbatex.ir.texel import is_texel
from numbatex.lifting.results import Extent
from numbatex.spec.geometry import Shape

#: Anything that a variable can hold.
Thing: TypeAlias = Any
#: A real number. Python's own are constants.
Number: TypeAlias = Value | float


class Weak(Value):
    """A float32, until ``passes.precision`` finds that it meets a float64."""


class Wide(Value):
    """An integer out of a 32 or 64-bit array, or a float64 that was computed from one."""


class Identity(Value):
    """Tells which small arrays would be one object in NumPy. See ``small.changes``."""


class Length(NamedTuple):
    """What gives the extent of one of a view's axes, if anything does."""

    source: Extent | int | None
    #: Otherwise the running shader must check it.
    is_certain: bool = True


class Refusal(KernelMisuseError):
    """The shader broke a rule. The places are its line, and then those of the calls around it."""

    def __init__(self, message: str, places: Iterable[Place] = ()) -> None:
        super().__init__(message)
        self.places = list(places)


class FinalRefusal(Refusal):
    """No other type of a loop's variables could make this right."""


class PathEnds(Exception):
    """The path that is being read has raised ``args[0]``, so nothing follows on it."""


def refuse(message: str) -> NoReturn:
    raise Refusal(message)


@dataclass(frozen=True)
class Builtin:
    """A function of the shader language. ``record`` takes the builder, and then the arguments."""

    record: Callable[..., Thing]

    def __call__(self, *arguments: Thing) -> Thing:
        raise TypeError("this function runs only in a shader.")


@dataclass(frozen=True, eq=False)
class Closure:
    """A function that was defined within the shader."""

    code: CodeType
    defaults: tuple[Thing, ...]
    #: The call that defined it, whose variables it reads.
    outer: Any


@dataclass(frozen=True)
class Compound:
    """Where paths meet, one of these is merged field by field."""


@dataclass(frozen=True)
class Slice(Compound):
    start: Thing
    stop: Thing
    step: Thing


@dataclass(frozen=True)
class SmallArray(Compound):
    shape: Shape
    #: Numbers of one type, row by row.
    items: tuple[Thing, ...]
    identity: Value


@dataclass(frozen=True)
class Member(Compound):
    """A member of an enum, by its place among the others."""

    kind: Any
    position: Value | int


class _Unbound:
    def __repr__(self) -> str:
        return "a variable with no value"


UNBOUND = _Unbound()


@dataclass(frozen=True)
class Maybe:
    """A value on some paths. On the others it is ``absent``, which is None or ``UNBOUND``."""

    is_there: Value
    thing: Thing
    absent: object


@dataclass(frozen=True, eq=False)
class Listing:
    """The list through which Python unpacks ``(*a, b)``."""

    items: list[Thing]
    #: The block that made it. Within a deeper one, its length would depend on the path.
    home: object


def is_constant(thing: Thing) -> bool:
    return isinstance(thing, int | float | complex)


def is_real(thing: Thing) -> bool:
    return isinstance(thing, Value | int | float)


def is_complex(thing: Thing) -> bool:
    return isinstance(thing, ComplexValue | complex)


def is_number(thing: Thing) -> bool:
    return is_real(thing) or is_complex(thing)


def is_integer(thing: Thing) -> bool:
    """Booleans count."""
    return thing.dtype.kind in "biu" if isinstance(thing, Value) else isinstance(thing, int)


def is_annotation(thing: Thing) -> bool:
    """Python evaluates those of an inner function, though nothing uses them."""
    return isinstance(thing, type | UnionType) or type(thing).__module__ == "typing"


def known_integer(thing: Thing) -> int | None:
    if not is_integer(thing):
        return None
    number = thing.immediate if isinstance(thing, Value) else thing
    return None if number is None else int(number)


def like(group: tuple[Thing, ...], items: Iterable[Thing]) -> tuple[Thing, ...]:
    """A tuple of the same class, so that a named one keeps its names."""
    return type(group)(*items) if hasattr(group, "_fields") else tuple(items)


def described(thing: Thing) -> str:
    if isinstance(thing, Value | ComplexValue | HandleValue | ArrayValue):
        return words(kind_of(thing))
    if isinstance(thing, SmallArray):
        return f"a {'vector' if len(thing.shape) == 1 else 'matrix'} of shape {thing.shape}"
    if is_texel(thing):
        return f"a texel of {len(thing)} channels"
    if isinstance(thing, tuple):
        return f"a tuple ({', '.join(map(described, thing))})"
    if isinstance(thing, Listing):
        return "a list"
    if isinstance(thing, Maybe):
        return f"{described(thing.thing)} or {thing.absent}"
    if is_constant(thing) or isinstance(thing, str | None | _Unbound):
        return repr(thing)
    if isinstance(thing, ModuleType) or callable(thing):
        return str(getattr(thing, "__name__", "a function"))
    return (
        "a function" if isinstance(thing, Closure) else f"an object of class {type(thing).__name__}"
    )
