"""Finding again what was made for an earlier call, without reading its tensors from Python."""

from collections.abc import Callable, Hashable
from typing import Any

from torch import Tensor

from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.plans import Cache

#: A model with several scales cycles through many forms. Each one that is tried costs 0.2 µs.
_MOST_PER_KEY = 32


class Recent:
    """PyTorch's guards compare tensors' types, devices, dtypes, shapes and strides in one step.

    They also compare whatever would dispatch an operator differently, such as autocast, a function
    transform, the tracer or a negated view. They do not see whether autograd is on.
    """

    def __init__(self) -> None:
        self._entries = Cache[tuple[tuple[Callable[..., bool], Any], ...]]()

    def find(self, key: Hashable, *tensors: Tensor) -> Any:
        for fits, made in self._entries.get(key, ()):
            if fits(*tensors):
                return made
        return None

    def keep(self, key: Hashable, made: object, *tensors: Tensor) -> None:
        try:
            guards = internals.Guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        except TypeError:  # This PyTorch has no such guards, or they take other arguments.
            return
        self._entries.keep(key, ((guards.check, made), *self._entries.get(key, ()))[:_MOST_PER_KEY])


def without_transforms(function: Any) -> Callable[..., Any]:
    """A function's ``apply``. Its Python half serves only function transforms."""
    base = internals.FunctionBase
    apply: Callable[..., Any] = (
        vars(base)["apply"].__get__(None, function) if base else function.apply
    )
    return apply
