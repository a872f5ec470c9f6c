"""Forward mode where PyTorch hides it: within a ``jvp`` rule, and within a compiled graph."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_exporting

from numbatex.runtime.adapters import TORCH
from numbatex.runtime.adapters.torch_internals import hidden_levels, internals


@contextmanager
def primals(operands: Sequence[Any]) -> Iterator[list[Any]]:
    """For a ``jvp`` to compute with. They keep only the tangents of outer transforms.

    PyTorch turns forward mode off around a ``jvp``, so an outer one would take it for a constant.
    """
    is_nested = internals.in_transform()
    with internals.set_forward_mode(True) if is_nested else nullcontext():
        yield [
            forward_ad.unpack_dual(x, level=0).primal if is_nested and isinstance(x, Tensor) else x
            for x in operands
        ]


@contextmanager
def in_graph(operands: Iterable[Any]) -> Iterator[None]:
    """A graph enters ``dual_level`` without telling Python, so its tangents would be dropped."""
    # An exported graph would record this test as a step, and its operators make it anyway.
    tensors = () if is_exporting() else (x for x in operands if isinstance(x, Tensor))
    # A transform's tensors cannot be asked for their tangents, so they are taken to have some.
    if not (internals.in_transform() or any(map(TORCH.has_tangent, tensors))):
        yield
        return
    hidden_levels.append(None)
    try:
        yield
    finally:
        hidden_levels.pop()
