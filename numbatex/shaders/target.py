"""What compiling a shader needs to know of a compiler."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from numbatex.compilers.dialect import Dialect


class Target(ABC):
    dialect: Dialect
    #: The registry for the lowerings of a shader's own types and casts.
    lowerings: Any

    @abstractmethod
    def device_function(self, function: Callable[..., Any], fastmath: bool) -> Any:
        """A dispatcher whose code is inlined into its callers."""

    @abstractmethod
    def return_type(self, dispatcher: Any, arguments: tuple[Any, ...]) -> Any:
        """Compile it for those types."""

    def refresh(self) -> None:
        """Make the compiler see what has been added to ``lowerings``."""
        return

    def replacement(self, group: str, name: str, place: Any) -> Any:
        """What the CPU calls in place of ``cuda.<group>.<name>``."""
        raise NotImplementedError
