"""A shorter way through autograd, for a call whose tensors are just like those of an earlier one.

Each pass is then one launch that ``replays`` has noted. Anything else goes the general way.
On a GPU the backward pass runs on a thread that must be woken, where Python is slower still.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from numbatex.derivatives import replays
from numbatex.derivatives.operands import NUMBER
from numbatex.derivatives.operations import Operation
from numbatex.runtime.adapters import TORCH
from numbatex.runtime.plans import picker
from numbatex.runtime.repeat_code import Code, Repeat
from numbatex.runtime.untraced import untraced
from numbatex.shaders.guards import guarded
from numbatex.shaders.new_arrays import Output
from numbatex.torch import autograd
from numbatex.torch.needs import Needs
from numbatex.torch.nodes import Node, as_tensors, holds_its_values
from numbatex.torch.recent import Recent, without_transforms

#: From the operands, with their handles, to the results.
_Play = Callable[[Sequence[Any]], Sequence[Tensor]]
_PLAIN = Tensor, torch.nn.Parameter


class Known:
    """What the calls with one form of operands have in common."""

    def __init__(self, play: _Play, operands: Sequence[Any]) -> None:
        tensors = [i for i, x in enumerate(operands) if isinstance(x, Tensor)]
        others = [i for i in range(len(operands)) if i not in tensors]
        #: These part the operands, and put them together again.
        self.tensors, self.others = picker(tensors), picker(others)
        self.places = [(tensors + others).index(i) for i in range(len(operands))]
        self.merged = picker(self.places)
        #: The places of the tensors that require grad.
        self.tracked = tuple(i for i in tensors if operands[i].requires_grad)
        self.needs = Needs(self.tracked, skipped=1)
        #: The forward pass, and the ``_Play`` of each backward pass.
        self.play, self.backwards = play, Recent()
        #: It goes straight from a shader's arguments to their results.
        self.repeat: Repeat | None = None
        #: By the places that are wanted, a backward pass that leaves all checks to its shader.
        self.straight: dict[Sequence[int], Repeat] = {}


def _player(node: Node, operation: Operation, operands: Sequence[Any]) -> _Play | None:
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if not all(TORCH.has_own_memory(x) and holds_its_values(x) for x in tensors):
        return None
    given, device = node.with_handles(operands), node.device
    if not (launch := replays.noted(operation, given, node.shape)):
        return None
    first = next((x for x in given if not isinstance(x, NUMBER | Output)), None)
    if device is None and isinstance(first, Tensor):  # The results are then tensors already.
        return launch.play
    return lambda given: tuple(as_tensors(launch.play(given, device)))


def _straight(known: Known, launch: replays.Launch, wanted: Sequence[int], count: int) -> Repeat:
    """It takes the tensors, the other operands and then all ``count`` of the cotangents."""
    operands, constants = known.places, tuple(launch.constants)
    rest = range(len(operands), len(operands) + count + len(constants))
    leaves: Any = picker(launch.leaves((*operands, *rest)))
    results = dict(zip(wanted, launch.results(range(1, 2 + rest.stop))))
    spread = picker([results.get(place, 0) for place in range(-1, len(operands))])
    run, options = launch.shader._repeats.run, launch.options

    def repeat(given: tuple[Any, ...], out: None) -> Any:
        if (made := run(options, leaves(given + constants), out)) is NotImplemented:
            return made
        return spread((None, *made) if type(made) is tuple else (None, made))

    return repeat


def _general_backward(
    ctx: Any, operands: Sequence[Any], cotangents: Sequence[Any], wanted: Sequence[int], key: Any
) -> Any:
    node, backwards = ctx.node, ctx.known.backwards

    def apply(operation: Operation, given: Sequence[Any]) -> Sequence[Tensor]:
        results = autograd.applied(node, operation, given)
        if key and (play := _player(node, operation, given)):
            backwards.keep(key, play, *[x for x in given if isinstance(x, Tensor)])
            launch = replays.noted(operation, given, node.shape)
            if (
                launch
                and play == launch.play
                and not (node.handles or launch.nesting)
                and len(given) == len(operands) + len(cotangents)
                and all(autograd.converted(x, operands[i]) is x for i, x in zip(wanted, results))
            ):
                ctx.known.straight[wanted] = _straight(ctx.known, launch, wanted, len(cotangents))
        return results

    return autograd.gradients(ctx, list(operands), cotangents, wanted, apply)


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Node, Known], *operands: Any) -> Any:
        node, known = ctx.node, ctx.known = call
        ctx.others = known.others(operands)
        ctx.save_for_backward(*known.tensors(operands))
        ctx.set_materialize_grads(False)
        return known.play(node.with_handles(operands) if node.handles else operands)

    @staticmethod
    @untraced
    def backward(ctx: Any, *cotangents: Tensor | None) -> Any:
        tensors, node, known = ctx.saved_tensors, ctx.node, ctx.known
        parts, wanted = tensors + ctx.others, known.tracked
        is_recorded = torch.is_grad_enabled()
        if is_recorded or (len(wanted) > 1 and known.needs.is_in_doubt()):
            wanted = known.needs.asked(ctx, known.merged(parts))
        straight = None if is_recorded else known.straight.get(wanted)
        found = straight(parts + cotangents, None) if straight else NotImplemented
        if found is not NotImplemented:
            return found
        operands = known.merged(parts)
        if is_recorded or TORCH.watches_everything():
            return _general_backward(ctx, operands, cotangents, wanted, None)
        present, key = [c for c in cotangents if c is not None], (wanted, *map(type, cotangents))
        if (play := known.backwards.find(key, *tensors, *present)) is None:
            return _general_backward(ctx, operands, cotangents, wanted, key)
        given: Sequence[Any] = (*operands, *present)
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


def known_for(recent: Recent, label: Hashable, node: Node, operands: Sequence[Any]) -> Known | None:
    """None unless an earlier call has shown its launch. ``label`` stands for the node's fields."""
    if TORCH.watches_everything():
        return None
    key, tensors = _split(label, operands)
    known: Known | None = recent.find(key, *tensors)
    is_plain = known is None and len(tensors) == sum(isinstance(x, Tensor) for x in operands)
    if is_plain and (play := _player(node, node.operation, operands)):
        recent.keep(key, known := Known(play, operands), *tensors)
    return known


def run(known: Known, node: Node, operands: Sequence[Any]) -> Sequence[Tensor]:
    if known.tracked and torch.is_grad_enabled():
        return _record()((node, known), *operands)
    return known.play(node.with_handles(operands) if node.handles else operands)


def repeat_of(known: Known, node: Node, arguments: tuple[Any, ...]) -> Repeat:
    """For a call that autograd records, and whose only arrays are tensors."""
    code = Code()
    operands = ", ".join(name for name, _ in guarded(code, arguments, None))
    code.require(f"{code.constant(node.operation.form.is_current)}()")
    results = code.let(f"{code.constant(_record())}({code.constant((node, known))}, {operands})")
    code.add(f"return {results}[0] if len({results}) == 1 else {results} or None")
    return code.function()
