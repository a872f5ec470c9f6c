"""A shader's operations as functions of PyTorch's autograd and of its function transforms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from numbatex.derivatives.members import Batched
from numbatex.derivatives.operations import Operation
from numbatex.runtime.adapters import TORCH
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.torch import traced
from numbatex.torch.links import Held


def _in_memory(tensor: Tensor) -> Tensor:
    """Autograd makes cotangents whose memory does not simply hold their values."""
    if tensor.layout != torch.strided:
        return tensor.to_dense()
    if internals.is_zero(tensor):
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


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


@dataclass(frozen=True)
class Node:
    """All of a call but its operands."""

    operation: Operation
    shape: tuple[Any, ...]
    #: The handle at each of these places. Its operand is its stand-in, or None.
    handles: Mapping[int, Held]
    device: Any = None
    #: Under ``vmap``, how many members there are, and which operands have an axis for them.
    count: Any = None
    mapped: frozenset[int] = frozenset()

    def wrapped(self, operands: Sequence[Any]) -> list[Any]:
        return [Batched(x) if i in self.mapped else x for i, x in enumerate(operands)]

    def applied(self, operation: Operation, operands: Sequence[Any]) -> Sequence[Tensor]:
        """Another operation of the same call."""
        mapped = frozenset(i for i, x in enumerate(operands) if isinstance(x, Batched))
        node = replace(self, operation=operation, mapped=mapped)
        return apply(node, [x.array if isinstance(x, Batched) else x for x in operands])

    def computed(self, operands: Sequence[Any]) -> tuple[Tensor, ...]:
        """A tensor that the shader writes is copied, and the copy follows the results."""
        given, copies = [_in_memory(x) if isinstance(x, Tensor) else x for x in operands], []
        for place in self.operation.form.written:
            if isinstance(given[place], Tensor) and place not in self.handles:
                _require_own_memory(operands, place)
                copies.append(given[place].clone(memory_format=torch.contiguous_format))
                given[place] = copies[-1]
        given = self.wrapped(given)
        for place, held in self.handles.items():
            given[place] = held.unchanged()
        results = self.operation.run(given, self.shape, self.count, device=self.device)
        arrays = (x.array if isinstance(x, Batched) else x for x in results)
        return *(x if isinstance(x, Tensor) else torch.from_dlpack(x) for x in arrays), *copies


def refuse_writes() -> RuntimeError:
    return RuntimeError(
        "a shader writes to out= or to an argument, in a call that has a tensor which requires "
        "grad, and what it writes would have no gradient. Use its result or an nt.Output, or pass "
        "tensor.detach()."
    )


def _is_differentiable(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _forward(node: Node, *operands: Any) -> tuple[Tensor, ...]:
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if internals.dispatch_modes() or not all(map(TORCH.has_own_memory, tensors)):
        return traced.through_dispatcher(node, operands)
    return node.computed(operands)


def _remember(ctx: Any, inputs: Sequence[Any], results: Sequence[Tensor]) -> None:
    node, *operands = inputs
    tensors = [x if isinstance(x, Tensor) else None for x in operands]
    ctx.node, ctx.others = node, [None if isinstance(x, Tensor) else x for x in operands]
    ctx.dtypes = [result.dtype for result in results]
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)
    ctx.set_materialize_grads(False)
    if fixed := [result for result in results if not _is_differentiable(result)]:
        ctx.mark_non_differentiable(*fixed)


def _operands(ctx: Any) -> list[Any]:
    return [x if x is not None else other for x, other in zip(ctx.saved_tensors, ctx.others)]


def _backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
    operands, node = _operands(ctx), ctx.node
    given = {
        i: c if node.count is None else Batched(c)
        for i, c in enumerate(cotangents)
        if c is not None
    }
    wanted = [i for i, is_wanted in enumerate(ctx.needs_input_grad[1:]) if is_wanted and given]
    found = node.operation.pulled_back(node.wrapped(operands), given, wanted, node.applied)
    for i, gradient in found.items():
        is_shared = node.count is not None and i not in node.mapped
        gradient = gradient.sum(0) if is_shared else gradient
        gradient = gradient if operands[i].is_complex() else gradient.real
        found[i] = gradient.to(operands[i].device, operands[i].dtype)
    if node.handles and not internals.keeps_graph():
        ctx.node = None  # Autograd frees only the tensors that it has saved.
    return None, *(found.get(i) for i in range(len(operands)))


def _jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
    node = ctx.node
    if node.operation.form.written:
        raise refuse_writes()
    given = {
        i: Batched(t) if i in node.mapped else t for i, t in enumerate(tangents) if t is not None
    }
    found = node.operation.pushed_forward(node.wrapped(_operands(ctx)), given, node.applied)
    is_fixed = [not (dtype.is_floating_point or dtype.is_complex) for dtype in ctx.dtypes]
    return tuple(
        None if fixed else x.to(dtype) for x, dtype, fixed in zip(found, ctx.dtypes, is_fixed)
    )


def _vmap(info: Any, axes: Sequence[Any], node: Node, *operands: Any) -> tuple[Any, Any]:
    """An axis that is mapped already is merged with the new one, as a launch has only one."""
    outer, inner, mapped, given = info.batch_size, node.count, set(node.mapped), list(operands)
    for i, axis in enumerate(axes[1:]):
        if axis is None and i not in mapped:
            continue
        x = given[i].expand(outer, *given[i].shape) if axis is None else given[i].movedim(axis, 0)
        if inner is not None:
            x = x if i in mapped else x.unsqueeze(1).expand(outer, inner, *x.shape[1:])
            x = x.flatten(0, 1)
        given[i] = x
        mapped.add(i)
    count = outer if inner is None else outer * inner
    results = apply(replace(node, count=count, mapped=frozenset(mapped)), given)
    split = tuple(x if inner is None else x.unflatten(0, (outer, inner)) for x in results)
    return split, (0,) * len(split)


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
    is_recorded, in_transform = requires_grad(operands), internals.in_transform()
    if node.operation.form.written and is_recorded:
        raise refuse_writes()
    if not (is_recorded or in_transform or internals.forward_level() >= 0):
        return _forward(node, *operands)
    function: Any = _Transformed if in_transform else _Eager
    results: Sequence[Tensor] = function.apply(node, *operands)
    return results
