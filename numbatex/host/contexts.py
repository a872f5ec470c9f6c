"""The choice of a back end. Each is imported when it is first needed."""

from collections.abc import Callable
from functools import cache

from numbatex.handle import SIMULATED
from numbatex.host.backend import AnyContext


@cache
def _context_getter() -> Callable[[], AnyContext]:
    if SIMULATED:
        from numbatex.host.cpu.context import SimulatedContext

        return cache(SimulatedContext)
    from numbatex.host.gpu.context import current_context

    return current_context


def current_context() -> AnyContext:
    return _context_getter()()
