"""Where a shader's program comes from: a function, or passes over the program of one."""

from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, cast

if TYPE_CHECKING:
    from numbatex.lifting.results import Element


class Derived(NamedTuple):
    """A shader whose program is made from that of ``function``, as a derivative's is."""

    function: FunctionType
    #: The names of all its arguments after ``at``.
    parameters: tuple[str, ...]
    #: It takes the ``Specialisations``, and then the arguments of their method ``lifted``.
    make: Callable[..., "Element"]


Source: TypeAlias = FunctionType | Derived


def function_of(source: Source) -> FunctionType:
    return cast(FunctionType, source.function) if isinstance(source, Derived) else source


def parameters_of(source: Source) -> tuple[str, ...]:
    if isinstance(source, Derived):
        return source.parameters
    return source.__code__.co_varnames[1 : source.__code__.co_argcount]
