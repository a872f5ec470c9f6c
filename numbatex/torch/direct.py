"""A shorter way through autograd, for a call whose tensors are just like those of an earlier one.

Each pass is then one launch that ``replays`` has noted. Anything else goes the general way.
On a GPU the backward pass runs on a thread that must be woken, where Python is slower still.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from numbatex.derivatives import gpu_replays, replays
from numbatex.derivatives.operations import Operation
from numbatex.runtime.adapters import TORCH
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.untraced import untraced
from numbatex.torch import autograd
from numbatex.torch.nodes import Node, as_tensors, holds_its_values
from numbatex.torch.recent import Recent, without_transforms

#: From the operands, with their handles, to the results.
_Play = Callable[[Sequence[Any]], Sequence[Tensor]]
_PLAIN = Tensor, torch.nn.Parameter


class Known(NamedTuple):
    """What the calls with one form of operands have in common."""

    #: It has no handles.
    node: Node
    play: _Play
    requires_grad: bool
    #: The ``_Play`` of each backward pass.
    backwards: Recent


def _is_watched() -> bool:
    return internals.in_transform() or internals.dispatch_modes() or internals.forward_level() >= 0


def _player(node: Node, operation: Operation, operands: Sequence[Any]) -> _Play | None:
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if not all(TORCH.has_own_memory(x) and holds_its_values(x) for x in tensors):
        return None
    given, device = node.with_handles(operands), node.device
    if not (launch := replays.noted(operation, given, node.shape)):
        return None
    on_gpu = gpu_replays.player(launch, given) if device is None else None
    return on_gpu or (lambda given: as_tensors(launch.play(given, device)))


def _general_backward(
    ctx: Any, operands: list[Any], cotangents: Sequence[Any], wanted: Sequence[int], key: Any
) -> Any:
    node, backwards = ctx.node, ctx.backwards

    def apply(operation: Operation, given: Sequence[Any]) -> Sequence[Tensor]:
        if key and (play := _player(node, operation, given)):
            backwards.keep(key, play, *[x for x in given if isinstance(x, Tensor)])
        return autograd.applied(node, operation, given)

    return autograd.gradients(ctx, operands, cotangents, wanted, apply)


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Node, Known], *operands: Any) -> Any:
        node, known = call
        ctx.node, ctx.backwards = node, known.backwards
        autograd.save(ctx, operands)
        return tuple(known.play(node.with_handles(operands) if node.handles else operands))

    @staticmethod
    @untraced
    def backward(ctx: Any, *cotangents: Tensor | None) -> Any:
        operands, node = autograd.saved(ctx), ctx.node
        wanted = autograd.wanted_of(ctx, operands)
        if torch.is_grad_enabled() or _is_watched():
            return _general_backward(ctx, operands, cotangents, wanted, None)
        given = operands + [c for c in cotangents if c is not None]
        key = wanted, *map(type, cotangents)
        play = ctx.backwards.find(key, *[x for x in given if isinstance(x, Tensor)])
        if play is None:
            return _general_backward(ctx, operands, cotangents, wanted, key)
        if node.handles:
            given = node.with_handles(given)
            autograd.release(ctx)
        gradients: list[Tensor | None] = [None] * (1 + len(operands))
        for place, gradient in zip(wanted, play(given)):
            gradients[1 + place] = autograd.converted(gradient, operands[place])
        return tuple(gradients)


@cache
def _record() -> Callable[..., Sequence[Tensor]]:
    return without_transforms(_Direct)


def _split(label: Hashable, operands: Sequence[Any]) -> tuple[Hashable, list[Tensor]]:
    """A key that has all but the tensors' forms, and the tensors."""
    key, tensors = [label], []
    for operand in operands:
        if type(operand) in _PLAIN and not operand.is_nested:
            key.append(Tensor)
            tensors.append(operand)
        else:
            key.append(replays.READERS[type(operand)](operand))
    return tuple(key), tensors


def find(recent: Recent, label: Hashable, operands: Sequence[Any]) -> Known | None:
    """``label`` stands for all of the call but its operands."""
    if _is_watched():
        return None
    key, tensors = _split(label, operands)
    try:
        known: Known | None = recent.find(key, *tensors)
    except TypeError:  # A list, or a tracer's symbol, has no hash.
        return None
    return known if known and known.node.operation.form.is_current() else None


def run(known: Known, node: Node, operands: Sequence[Any]) -> Sequence[Tensor]:
    if known.requires_grad and torch.is_grad_enabled():
        return _record()((node, known), *operands)
    return known.play(node.with_handles(operands) if node.handles else operands)


def learn(recent: Recent, label: Hashable, node: Node, operands: Sequence[Any]) -> None:
    """Lets ``find`` give the next such call, if an earlier one has shown its launch."""
    if _is_watched():
        return
    key, tensors = _split(label, operands)
    if len(tensors) < sum(isinstance(x, Tensor) for x in operands):
        return
    if play := _player(node, node.operation, operands):
        bare = Node(node.operation, node.shape, {}, node.device)
        known = Known(bare, play, any(x.requires_grad for x in tensors), Recent())
        recent.keep(key, known, *tensors)
