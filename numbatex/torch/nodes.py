"""One of a shader's operations in one call, and how it is run on tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from numbatex.derivatives import replays
from numbatex.derivatives.members import Batched
from numbatex.derivatives.operations import Operation
from numbatex.host.history import Held
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.torch.tickets import Ticketed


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
