"""A shader's operations as functions of PyTorch's autograd and of its function transforms."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from numbatex.derivatives.members import Batched
from numbatex.derivatives.operations import Apply, Operation
from numbatex.runtime.adapters import TORCH
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.untraced import untraced
from numbatex.torch import nesting, traced
from numbatex.torch.needs import wanted_of
from numbatex.torch.nodes import Node

#: PyTorch nests no more maps than this.
_MOST_LEVELS = 64


def refuse_writes() -> RuntimeError:
    return RuntimeError(
        "a shader writes to out= or to an argument, in a call that has a tensor which requires "
        "grad, and what it writes would have no gradient. Use its result or an nt.Output, or pass "
        "tensor.detach()."
    )


def _is_differentiable(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def applied(
    node: Node, operation: Operation, operands: Sequence[Any], summed: tuple[int, ...] = ()
) -> Sequence[Tensor]:
    """Another operation of the same call."""
    other = Node(operation, node.shape, node.handles, node.device, node.count, summed=summed)
    if node.count is not None:
        other.mapped = frozenset(i for i, x in enumerate(operands) if isinstance(x, Batched))
        operands = [x.array if isinstance(x, Batched) else x for x in operands]
    return apply(other, operands)


def _forward(node: Node, *operands: Any) -> tuple[Tensor, ...]:
    if internals.has_modes():
        return traced.through_dispatcher(node, operands)
    for x in operands:
        if isinstance(x, Tensor) and not TORCH.has_own_memory(x):
            return traced.through_dispatcher(node, operands)
    return node.computed(operands)


def save(ctx: Any, operands: Sequence[Any]) -> list[Tensor | None]:
    tensors = [x if isinstance(x, Tensor) else None for x in operands]
    ctx.others = [None if isinstance(x, Tensor) else x for x in operands]
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)
    return tensors


def saved(ctx: Any) -> list[Any]:
    """A checkpoint allows this only once in a backward pass."""
    return [x if x is not None else other for x, other in zip(ctx.saved_tensors, ctx.others)]


def release(ctx: Any) -> None:
    """Autograd frees only the tensors that it has saved."""
    if ctx.node.handles and not internals.keeps_graph():
        ctx.node = None


def _remember(ctx: Any, inputs: Sequence[Any], results: Sequence[Tensor]) -> None:
    ctx.node, ctx.dtypes = inputs[0], [result.dtype for result in results]
    ctx.save_for_forward(*save(ctx, inputs[1:]))
    if fixed := [result for result in results if not _is_differentiable(result)]:
        ctx.mark_non_differentiable(*fixed)


def converted(gradient: Tensor, operand: Tensor) -> Tensor:
    if gradient.dtype == operand.dtype and gradient.device == operand.device:
        return gradient
    gradient = gradient if operand.is_complex() else gradient.real
    return gradient.to(operand.device, operand.dtype)


def gradients(
    ctx: Any,
    operands: list[Any],
    cotangents: Sequence[Tensor | None],
    wanted: Sequence[int],
    apply: Apply,
) -> tuple[Tensor | None, ...]:
    node = ctx.node
    given = {
        i: Batched(c) if node.has_members(i) else c
        for i, c in enumerate(cotangents)
        if c is not None
    }
    found = node.operation.pulled_back(
        node.wrapped(operands), given, wanted if given else (), apply
    )
    release(ctx)
    return None, *(converted(found[i], x) if i in found else None for i, x in enumerate(operands))


def _summing(node: Node, operation: Operation, given: Sequence[Any]) -> Sequence[Tensor]:
    """Members that share an operand share its gradient. A copy for each could fill the memory."""
    own = {node.operation.opened_for(operand) for operand in node.mapped}
    keys = operation.keys[operation.open]
    shared = tuple(key for key in keys if (operation.open, key) not in own)
    if operation.open:
        return applied(node, operation, given, shared)
    # A cotangent's gradient is the function's own result, which is never added into.
    return [
        x.sum(0) if key in shared else x for key, x in zip(keys, applied(node, operation, given))
    ]


@untraced
def _backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
    apply = partial(applied if ctx.node.count is None else _summing, ctx.node)
    operands = saved(ctx)
    return gradients(ctx, operands, cotangents, wanted_of(ctx, operands, skipped=1), apply)


def _jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
    node = ctx.node
    if node.operation.form.written:
        raise refuse_writes()
    given = {
        i: Batched(t) if i in node.mapped else t for i, t in enumerate(tangents) if t is not None
    }
    apply = partial(applied, node, summed=node.summed)
    with nesting.primals(saved(ctx)) as operands:
        found = node.operation.pushed_forward(node.wrapped(operands), given, apply)
        return tuple(
            x.to(dtype) if dtype.is_floating_point or dtype.is_complex else None
            for x, dtype in zip(found, ctx.dtypes)
        )


def _mapped(node: Node, operands: Sequence[Any], axes: Sequence[Any], outer: int) -> list[Tensor]:
    """An axis that is mapped already is merged with the new one, as a launch has only one."""
    inner, mapped, given = node.count, set(node.mapped), list(operands)
    for i, axis in enumerate(axes):
        if axis is None and i not in mapped:
            continue
        x = given[i].expand(outer, *given[i].shape) if axis is None else given[i].movedim(axis, 0)
        if inner is not None:
            x = x if i in mapped else x.unsqueeze(1).expand(outer, inner, *x.shape[1:])
            x = x.flatten(0, 1)
        given[i] = x
        mapped.add(i)
    count = outer if inner is None else outer * inner
    results = apply(replace(node, count=count, mapped=frozenset(mapped), summed=()), given)
    if inner is None:
        return list(results)
    split = (x.unflatten(0, (outer, inner)) for x in results)
    return [x if node.has_members(i) else x.sum(1) for i, x in enumerate(split)]


def _vmap(info: Any, axes: Sequence[Any], node: Node, *operands: Any) -> tuple[Any, Any]:
    results = _mapped(node, operands, axes[1:], info.batch_size)
    return tuple(results), (0,) * len(results)


def for_batched_grads(
    mapped: Callable[..., Sequence[Tensor]], operands: Sequence[Any]
) -> list[Tensor]:
    """The map under ``is_grads_batched=True`` takes no rule, and does not tell its level.

    ``mapped`` takes the operands, their axes for the members, and the count of those.
    """
    places = [i for i, x in enumerate(operands) if _is_batched_grad(x)]
    for level in range(_MOST_LEVELS):
        # A tensor that is not mapped at this level gets a new axis of the size that is asked for.
        tensors = {i: internals.remove_batch_axis(operands[i], level, 0, 0) for i in places}
        if found := {i: tensor for i, tensor in tensors.items() if len(tensor)}:
            given = [found.get(i, x) for i, x in enumerate(operands)]
            axes = [0 if i in found else None for i in range(len(operands))]
            results = mapped(given, axes, len(next(iter(found.values()))))
            return [internals.add_batch_axis(result, 0, level) for result in results]
    raise ValueError("is_grads_batched=True is given no gradients: pass at least one.")


def _is_batched_grad(operand: Any) -> bool:
    return isinstance(operand, Tensor) and bool(internals.is_batched_grad(operand))


class _Eager(torch.autograd.Function):
    """PyTorch takes twice as long over a function that has a ``setup_context``."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        results = _forward(*inputs)
        _remember(ctx, inputs, results)
        return results

    backward, jvp = staticmethod(_backward), staticmethod(_jvp)


class _Transformed(torch.autograd.Function):
    forward, setup_context = staticmethod(_forward), staticmethod(_remember)
    backward, jvp, vmap = staticmethod(_backward), staticmethod(_jvp), staticmethod(_vmap)


def requires_grad(operands: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in operands)


def apply(node: Node, operands: Sequence[Any]) -> Sequence[Tensor]:
    if any(map(_is_batched_grad, operands)):
        return for_batched_grads(partial(_mapped, node), operands)
    is_recorded, in_transform = requires_grad(operands), internals.in_transform()
    if node.operation.form.written and is_recorded:
        raise refuse_writes()
    if not (is_recorded or in_transform or internals.forward_level() >= 0):
        return _forward(node, *operands)
    function: Any = _Transformed if in_transform else _Eager
    results: Sequence[Tensor] = function.apply(node, *operands)
    return results
