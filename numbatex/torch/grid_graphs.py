"""``grid_sample`` in a compiled graph. Importing this imports the compiler."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from numbatex.runtime.adapters.torch_internals import forward_level_of, internals
from numbatex.scatter.grid_passes import Options
from numbatex.torch import grid_rules, nesting, operators

# The compiler cannot follow the first look-up of a private name.
_in_transform = internals.in_transform


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """PyTorch 2.11's compiler takes ``is_exporting()`` to be True in any code that it reads."""
    return torch.compiler.is_exporting()


@torch.compiler.allow_in_graph
def _with_every_rule(input: Tensor, grid: Tensor, *options: Any) -> Any:
    """The compiler cannot read a function that has a ``jvp``, so it keeps this call whole."""
    with nesting.in_graph((input, grid)):
        return grid_rules.Sample.apply(input, grid, *options)


def sample(input: Tensor, grid: Tensor, options: Options) -> Any:
    """The operator alone would drop a tangent, but PyTorch can cache a graph that has only that."""
    if _in_transform() or forward_level_of(forward_ad) >= 0:
        return _with_every_rule(input, grid, *options)
    return operators.forward(input, grid, *options)
