"""Forward mode within forward mode, for the rules of an ``autograd.Function``."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from torch import Tensor
from torch.autograd import forward_ad

from numbatex.runtime.adapters.torch_internals import internals


@contextmanager
def primals(operands: Sequence[Any]) -> Iterator[list[Any]]:
    """For a ``jvp`` to compute with. They keep only the tangents of outer transforms.

    PyTorch turns forward mode off around a ``jvp``, so an outer one would take it for a constant.
    """
    is_nested = internals.in_transform()
    with internals.set_forward_mode(True) if is_nested else nullcontext():
        yield [
            forward_ad.unpack_dual(x).primal if is_nested and isinstance(x, Tensor) else x
            for x in operands
        ]
