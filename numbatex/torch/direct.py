"""A shorter way through autograd, for a call whose tensors are just like those of an earlier one.

Each pass is then one launch that ``replays`` has noted. Anything else goes the general way.
"""

from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from numbatex.derivatives import replays
from numbatex.derivatives.operations import Operation
from numbatex.runtime.adapters import TORCH
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.untraced import untraced
from numbatex.torch import autograd
from numbatex.torch.nodes import Node, as_tensors, holds_its_values
from numbatex.torch.recent import Recent, without_transforms

_requires_grad = attrgetter("requires_grad")


def _is_plain_eager() -> bool:
    is_watched = internals.in_transform() or internals.dispatch_modes()
    return not is_watched and internals.forward_level() < 0


def _noted(node: Node, operation: Operation, operands: Sequence[Any]) -> replays.Launch | None:
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if not all(TORCH.has_own_memory(x) and holds_its_values(x) for x in tensors):
        return None
    return replays.noted(operation, node.with_handles(operands), node.shape)


def _played(node: Node, launch: replays.Launch, operands: Sequence[Any]) -> list[Tensor]:
    given = node.with_handles(operands) if node.handles else operands
    return as_tensors(launch.play(given, node.device))


def _learning_backward(
    ctx: Any, operands: list[Any], cotangents: Sequence[Any], wanted: Sequence[int], key: Any
) -> Any:
    node, recent = ctx.node, ctx.recent

    def apply(operation: Operation, given: Sequence[Any]) -> Sequence[Tensor]:
        if key and (launch := _noted(node, operation, given)):
            tensors = [x for x in given if isinstance(x, Tensor)]
            recent.keep(key, launch, *tensors)
        return autograd.applied(node, operation, given)

    return autograd.gradients(ctx, operands, cotangents, wanted, apply)


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Node, Recent, replays.Launch], *operands: Any) -> Any:
        ctx.node, ctx.recent, launch = call
        autograd.save(ctx, operands)
        return tuple(_played(ctx.node, launch, operands))

    @staticmethod
    @untraced
    def backward(ctx: Any, *cotangents: Tensor | None) -> Any:
        operands, node = autograd.saved(ctx), ctx.node
        wanted = autograd.wanted_of(ctx, operands)
        if torch.is_grad_enabled() or not _is_plain_eager():
            return _learning_backward(ctx, operands, cotangents, wanted, None)
        given = operands + [c for c in cotangents if c is not None]
        key = wanted, *map(type, operands), *map(type, cotangents)
        launch = ctx.recent.find(key, *[x for x in given if isinstance(x, Tensor)])
        if launch is None:
            return _learning_backward(ctx, operands, cotangents, wanted, key)
        gradients: list[Tensor | None] = [None] * len(operands)
        for place, gradient in zip(wanted, _played(node, launch, given)):
            gradients[place] = autograd.converted(gradient, operands[place])
        autograd.release(ctx)
        return None, *gradients


@cache
def _record() -> Callable[..., Sequence[Tensor]]:
    return without_transforms(_Direct)


def apply(node: Node, recent: Recent, operands: Sequence[Any]) -> Sequence[Tensor]:
    """``recent`` serves the calls of one signature, whose shader writes to no argument."""
    if not _is_plain_eager():
        return autograd.apply(node, operands)
    key, tensors = (*map(type, operands),), [x for x in operands if isinstance(x, Tensor)]
    launch = recent.find(key, *tensors)
    if launch is None:
        if not (launch := _noted(node, node.operation, operands)):
            return autograd.apply(node, operands)
        recent.keep(key, launch, *tensors)
    if not (torch.is_grad_enabled() and any(map(_requires_grad, tensors))):
        return _played(node, launch, operands)
    return _record()((node, recent, launch), *operands)
