"""Derivatives that reach an operator itself, because a captured graph calls it.

PyTorch gives a custom operator no rule for forward mode, and drops its tangents in silence.
"""

from collections.abc import Callable
from typing import Any

import torch

from numbatex.interp.frameworks import leaves
from numbatex.runtime.adapters import TORCH
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.torch import nesting

_library = torch.library.Library("numbatex", "FRAGMENT")


def keep_derivatives(
    name: str, with_rules: Callable[..., Any] | None = None, has_backward: bool = True
) -> None:
    """From now on, a derivative that the operator would drop goes to ``with_rules``, or raises."""

    def would_drop(tensor: torch.Tensor) -> bool:
        return TORCH.has_tangent(tensor) or (not has_backward and TORCH.requires_grad(tensor))

    def checked(usual: Any) -> Callable[..., Any]:
        def kernel(keys: Any, *arguments: Any) -> Any:
            tensors = leaves(arguments)
            if not any(map(would_drop, tensors)):
                return usual.call_boxed(keys, *arguments)
            if with_rules is None or internals.in_transform():
                raise NotImplementedError(
                    f"a graph that was captured earlier calls numbatex::{name}, and cannot give "
                    "this derivative of it. Differentiate the function itself, and then compile, "
                    "trace or export that."
                )
            with nesting.in_graph(tensors):
                return with_rules(*arguments)

        return kernel

    for key in "AutogradCPU", "AutogradCUDA":
        usual = torch.library.get_kernel(f"numbatex::{name}", key)
        _library.impl(name, checked(usual), key, with_keyset=True)
