"""Whether a framework has to see a call of ``prefilter`` or ``nt.ndimage``, and what it offers."""

import functools
from collections.abc import Callable, Iterable, Sequence
from sys import modules
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

import numpy as np

from numbatex.handle import Device
from numbatex.runtime.adapters import BY_TYPE, JAX, TORCH
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.untraced import is_under_compiler
from numbatex.shaders.frameworks import MAY_BE_WATCHED, is_watched

if TYPE_CHECKING:
    from numbatex.resamplers.prefilter import Prefilter

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SEQUENCES = list, tuple
#: A compiled graph can hold a function's name, but not the function.
BY_NAME: dict[str, Callable[..., Any]] = {}


class Arrays(Protocol):
    """A framework's operations for one call. Its derivatives pass through each of them."""

    #: What to pass a shader as ``device=``.
    device: Device

    def __init__(self, given: Sequence[Any], device: Device, stream: object) -> None:
        """The result belongs beside the first of the framework's arrays among those given."""

    def owns(self, given: object) -> bool: ...

    def adopted(self, array: Any, may_change: bool = True) -> Any:
        """Any library's array as one of the framework's, where the call runs."""

    def canonical(self, dtype: np.dtype) -> np.dtype:
        """The nearest dtype that its arrays can have."""

    def converted(self, array: Any, dtype: str) -> Any: ...

    def complex(self, real: Any, imaginary: Any) -> Any: ...

    def concatenated(self, arrays: Sequence[Any], axis: int) -> Any: ...

    def filtered(self, samples: Any, plan: "Prefilter") -> Any:
        """The samples have the plan's dtype."""

    def require_fillable(self, name: str, out: Any) -> None: ...

    def returned(self, result: Any, out: Any = None) -> Any:
        """The result where it belongs, or else ``out`` once it has been copied to that."""


def leaves(given: Iterable[Any]) -> list[Any]:
    """Whatever may be a framework's array, within lists and tuples too."""
    found = []
    for item in given:
        if MAY_BE_WATCHED[type(item)]:
            found += leaves(item) if isinstance(item, _SEQUENCES) else [item]
    return found


def _for_torch() -> Any:
    """The compiler can follow this statement, and not ``import_module``."""
    import numbatex.torch.splines

    return numbatex.torch.splines


def _for_jax() -> Any:
    import numbatex.jax.splines

    return numbatex.jax.splines


def _is_tracer(item: object) -> bool:
    return BY_TYPE[type(item)] is JAX and JAX.is_traced(item)


def hides_its_value(item: object) -> bool:
    """Whether reading it on the host would fail, or would drop a derivative."""
    if BY_TYPE[type(item)] is TORCH:
        is_fake = internals.dispatch_modes() and not TORCH.has_own_memory(item)
        is_traced = is_fake or TORCH.is_recording_graph()
        return bool(is_traced or TORCH.requires_grad(item) or TORCH.is_transformed(item))
    return _is_tracer(item)


def watcher_of(given: tuple[Any, ...]) -> type[Arrays] | None:
    """The framework that would lose track of something, if these were read as plain memory."""
    if not (items := leaves(given)):
        return None
    if "jax" in modules and any(map(_is_tracer, items)):
        return cast(type[Arrays], _for_jax().JaxArrays)
    return cast(type[Arrays], _for_torch().TorchArrays) if is_watched(tuple(items), None) else None


def compilable(function: _Function) -> _Function:
    """``torch.compile`` puts one call of the function in its graph, and does not read it."""
    name = function.__name__
    BY_NAME[name] = function

    def call(*arguments: Any, **keywords: Any) -> Any:
        if is_under_compiler():
            return _for_torch().compiled_call(name, arguments, keywords)
        return function(*arguments, **keywords)

    # The compiler keeps only a few versions of each code object.
    call.__code__ = call.__code__.replace()
    return cast(_Function, functools.update_wrapper(call, function))
