"""The shaders that have been derived from one shader."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from numbatex.derivatives.request import Gradients, Request
from numbatex.lifting.results import Element
from numbatex.shaders.shader import Shader
from numbatex.shaders.sources import Derived, parameters_of


def _element(*arguments: Any) -> Element:
    """The lifter is imported only once a derivative has to be compiled."""
    from numbatex.derivatives.elements import derived

    return derived(*arguments)


class Family:
    def __init__(self, shader: Shader, pinned: Element | None = None) -> None:
        """With ``pinned``, all are derived from that program, whatever the globals are by then."""
        self.shader, self.parameters, self._pinned = shader, parameters_of(shader._source), pinned
        self._shaders: dict[Request, Shader] = {}
        #: Whether a call has shown that the cotangents of outputs have to be copied.
        self.copies_cotangents = False

    def member(
        self, request: Request, names: Callable[[], Iterable[str]], further: Sequence[str]
    ) -> Shader:
        """``names`` gives one for each place, and ``further`` has those of the added arguments."""
        if request not in self._shaders:
            make = partial(_element, request, [*names(), *further], self._pinned)
            source = Derived(self.shader._function, (*self.parameters, *further), make)
            settings = self.shader._settings
            # A loop that is run again must end in the same round, so nothing may be reordered.
            is_reversed = any(isinstance(stage, Gradients) for stage in request.stages)
            settings = settings._replace(fastmath=settings.fastmath and not is_reversed)
            self._shaders[request] = Shader(source, settings)
        return self._shaders[request]
