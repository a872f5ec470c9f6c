"""A shader's operations as functions of PyTorch's autograd and of its function transforms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from numbatex.derivatives import replays
from numbatex.derivatives.members import Batched
from numbatex.derivatives.operations import Apply, Operation
from numbatex.host.history import Held
from numbatex.runtime.adapters import TORCH
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.untraced import untraced
from numbatex.torch import traced
from numbatex.torch.tickets import Ticketed

#: PyTorch nests no more maps than this.
_MOST_LEVELS = 64


def holds_its_values(tensor: Tensor) -> bool:
    """Autograd makes cotangents whose memory does not simply do so."""
    is_lazy = internals.is_zero(tensor) or tensor.is_conj() or tensor.is_neg()
    return tensor.layout == torch.strided and not is_lazy


def _in_memory(tensor: Tensor) -> Tensor:
    if tensor.layout != torch.strided:
        return tensor.to_dense()
    if internals.is_zero(tensor):
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


def as_tensors(arrays: Sequence[Any]) -> list[Tensor]:
    return [x if isinstance(x, Tensor) else torch.from_dlpack(x) for x in arrays]


def _span(tensor: Tensor) -> range:
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride()))
    length = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return range(tensor.data_ptr(), tensor.data_ptr() + length)


def _require_own_memory(operands: Sequence[Any], place: int) -> None:
    own = _span(operands[place])
    others = (_span(x) for i, x in enumerate(operands) if isinstance(x, Tensor) and i != place)
    if any(max(own.start, other.start) < min(own.stop, other.stop) for other in others):
        raise ValueError(
            "a shader writes an argument that lies in the same memory as another. While it is "
            "compiled, traced or mapped, it writes to a copy. Pass separate tensors."
        )


@dataclass(slots=True)
class Node:
    """All of a call but its operands."""

    operation: Operation
    shape: tuple[Any, ...]
    #: The handle at each of these places. Its operand is its stand-in, or None.
    handles: Mapping[int, Held | Ticketed]
    device: Any = None
    #: Under ``vmap``, how many members there are, and which operands have an axis for them.
    count: Any = None
    mapped: frozenset[int] = frozenset()
    #: The keys of the results into which all the members add, and which have no axis for them.
    summed: tuple[int, ...] = ()

    def has_members(self, result: int) -> bool:
        is_summed = self.summed and self.operation.keys[self.operation.open][result] in self.summed
        return self.count is not None and not is_summed

    def wrapped(self, operands: list[Any]) -> list[Any]:
        if not self.mapped:
            return operands
        return [Batched(x) if i in self.mapped else x for i, x in enumerate(operands)]

    def with_handles(self, operands: Sequence[Any]) -> Sequence[Any]:
        handles = self.handles
        return [handles[i].unchanged() if i in handles else x for i, x in enumerate(operands)]

    def applied(
        self, operation: Operation, operands: Sequence[Any], summed: tuple[int, ...] = ()
    ) -> Sequence[Tensor]:
        """Another operation of the same call."""
        node = Node(operation, self.shape, self.handles, self.device, self.count, summed=summed)
        if self.count is not None:
            node.mapped = frozenset(i for i, x in enumerate(operands) if isinstance(x, Batched))
            operands = [x.array if isinstance(x, Batched) else x for x in operands]
        return apply(node, operands)

    def computed(self, operands: Sequence[Any]) -> tuple[Tensor, ...]:
        """A tensor that the shader writes is copied, and the copy follows the results."""
        given, copies = [_in_memory(x) if isinstance(x, Tensor) else x for x in operands], []
        for place in self.operation.form.written:
            if isinstance(given[place], Tensor) and place not in self.handles:
                _require_own_memory(operands, place)
                copies.append(given[place].clone(memory_format=torch.contiguous_format))
                given[place] = copies[-1]
        whole = self.with_handles(self.wrapped(given))
        results = replays.run(
            self.operation, whole, self.shape, self.count, self.device, self.summed
        )
        arrays = results if self.count is None else [x.array for x in results]
        return *as_tensors(arrays), *copies


def refuse_writes() -> RuntimeError:
    return RuntimeError(
        "a shader writes to out= or to an argument, in a call that has a tensor which requires "
        "grad, and what it writes would have no gradient. Use its result or an nt.Output, or pass "
        "tensor.detach()."
    )


def _is_differentiable(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _forward(node: Node, *operands: Any) -> tuple[Tensor, ...]:
    if internals.dispatch_modes():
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
    ctx: Any, operands: list[Any], cotangents: Sequence[Tensor | None], apply: Apply
) -> tuple[Tensor | None, ...]:
    node = ctx.node
    given = {
        i: Batched(c) if node.has_members(i) else c
        for i, c in enumerate(cotangents)
        if c is not None
    }
    wanted = [i for i, is_wanted in enumerate(ctx.needs_input_grad[1:]) if is_wanted and given]
    found = node.operation.pulled_back(node.wrapped(operands), given, wanted, apply)
    release(ctx)
    return None, *(converted(found[i], x) if i in found else None for i, x in enumerate(operands))


def _summing(node: Node, operation: Operation, given: Sequence[Any]) -> Sequence[Tensor]:
    """Members that share an operand share its gradient. A copy for each could fill the memory."""
    own = {node.operation.opened_for(operand) for operand in node.mapped}
    keys = operation.keys[operation.open]
    shared = tuple(key for key in keys if (operation.open, key) not in own)
    if operation.open:
        return node.applied(operation, given, shared)
    # A cotangent's gradient is the function's own result, which is never added into.
    return [
        x.sum(0) if key in shared else x for key, x in zip(keys, node.applied(operation, given))
    ]


@untraced
def _backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
    apply = ctx.node.applied if ctx.node.count is None else partial(_summing, ctx.node)
    return gradients(ctx, saved(ctx), cotangents, apply)


def _jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
    node = ctx.node
    if node.operation.form.written:
        raise refuse_writes()
    given = {
        i: Batched(t) if i in node.mapped else t for i, t in enumerate(tangents) if t is not None
    }
    apply = partial(node.applied, summed=node.summed)
    found = node.operation.pushed_forward(node.wrapped(saved(ctx)), given, apply)
    is_fixed = [not (dtype.is_floating_point or dtype.is_complex) for dtype in ctx.dtypes]
    return tuple(
        None if fixed else x.to(dtype) for x, dtype, fixed in zip(found, ctx.dtypes, is_fixed)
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
