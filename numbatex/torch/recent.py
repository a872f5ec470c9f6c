"""Finding again what was made for an earlier call, without reading its tensors from Python."""

from collections.abc import Callable, Hashable
from typing import Any

from torch import Tensor

from numbatex.runtime.adapters import TORCH
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.plans import Cache

#: A model with several scales cycles through many forms. Each one that is tried costs 0.2 µs.
_MOST_PER_KEY = 32


class Recent:
    """What was made for each few forms of tensors, under each key."""

    def __init__(self) -> None:
        self._entries = Cache[tuple[tuple[Callable[..., bool], Any], ...]]()

    def find(self, key: Hashable, *tensors: Tensor) -> Any:
        for fits, made in self._entries.get(key, ()):
            if fits(*tensors):
                return made
        return None

    def keep(self, key: Hashable, made: object, *tensors: Tensor) -> None:
        if fits := TORCH.guard(*tensors):
            self._entries.keep(key, ((fits, made), *self._entries.get(key, ()))[:_MOST_PER_KEY])


def without_transforms(function: Any) -> Callable[..., Any]:
    """A function's ``apply``. Its Python half serves only function transforms."""
    if internals.NodeClass:
        function._backward_cls.apply = function.backward
    base = internals.FunctionBase
    apply: Callable[..., Any] = (
        vars(base)["apply"].__get__(None, function) if base else function.apply
    )
    return apply
