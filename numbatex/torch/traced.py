"""One operator of PyTorch's dispatcher that runs any shader, for the compiler and for tracers.

A graph holds only tensors and numbers. So it is given a key for all the rest of the call.
"""

import enum
import hashlib
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from numbatex.shaders.new_arrays import Output
from numbatex.torch.captured import keep_derivatives
from numbatex.torch.nodes import Node
from numbatex.torch.tickets import Ticketed, redeemed

#: Those that a graph has recorded are never dropped, as it may run at any later time.
#: With each node are its operands' blanks, and the places of the textures that have tickets.
_calls: dict[str, tuple[Node, list[Any], list[int]]] = {}


class _Given(enum.Enum):
    """Stands for an operand that each run of the graph supplies."""

    TENSOR = enum.auto()
    INTEGER = enum.auto()
    #: The compiler would fix a float that an operator takes, so it comes in a tensor on the CPU.
    FLOAT = enum.auto()


_TENSOR, _INTEGER, _FLOAT = _Given


def _shapes(extents: Sequence[int], ranks: Sequence[int]) -> list[list[int]]:
    given = iter(extents)
    return [[next(given) for _ in range(rank)] for rank in ranks]


def _run(
    key: str,
    tensors: Sequence[Tensor],
    integers: Sequence[int],
    extents: Sequence[int],
    ranks: Sequence[int],
    dtypes: str,
    device: torch.device,
) -> list[Tensor]:
    """The last four describe the results, and so keep apart two graphs in the compiler's cache."""
    if key not in _calls:
        raise RuntimeError(
            "this graph calls a shader that was traced in another process, and a shader cannot be "
            "saved with a graph. Trace the model again here."
        )
    (node, blanks, ticketed), arrays, numbers = _calls[key], iter(tensors), iter(integers)

    def filled(blank: Any) -> Any:
        if isinstance(blank, Output):
            return Output([next(numbers) for _ in blank.shape], blank.dtype)
        if blank is _FLOAT:
            return next(arrays).item()
        return next(arrays) if blank is _TENSOR else next(numbers) if blank is _INTEGER else blank

    operands, shape = list(map(filled, blanks)), tuple(next(numbers) for _ in node.shape)
    handles = {**node.handles, **dict(zip(ticketed, map(redeemed, arrays)))}
    node = replace(node, shape=shape, handles=handles, count=next(numbers, None))
    return list(node.computed(operands))


_shader = torch.library.custom_op("numbatex::shader", _run, mutates_args=())
#: It reads tickets or floats on the host, which a CUDA graph would not do again.
_with_host_inputs = torch.library.custom_op(
    "numbatex::shader_with_host_inputs", _run, mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)


def _blank_results(key: str, tensors: Any, integers: Any, *results: Any) -> list[Tensor]:
    extents, ranks, dtypes, device = results
    pairs = zip(_shapes(extents, ranks), dtypes.split())
    return [torch.empty(shape, dtype=getattr(torch, name), device=device) for shape, name in pairs]


_shader.register_fake(_blank_results)
_with_host_inputs.register_fake(_blank_results)
keep_derivatives("shader")
keep_derivatives("shader_with_host_inputs")


def fixed(option: Any) -> Any:
    """The graph then serves only the value that each symbol for an integer has now."""
    if type(option) in (tuple, list):
        return type(option)(map(fixed, option))
    return int(option) if isinstance(option, torch.SymInt) else option


def _blank(operand: Any) -> Any:
    if isinstance(operand, Output):
        return Output((0,) * len(operand.shape), operand.dtype)
    if isinstance(operand, Tensor):
        return _TENSOR
    if isinstance(operand, torch.SymFloat | torch.SymBool):
        return _FLOAT if isinstance(operand, torch.SymFloat) else bool(operand)
    return _INTEGER if type(operand) in (int, torch.SymInt) else operand


def _key(node: Node, blanks: Sequence[Any], ticketed: Mapping[int, Ticketed]) -> str:
    """Equal keys mean the same work, in any process, so the compiler's cache serves again."""
    operation = node.operation
    is_plain = all(isinstance(x, _Given | Output | int | float | complex | None) for x in blanks)
    if node.handles or not is_plain or operation.form.text is None:
        return uuid.uuid4().hex
    slots = operation.keys, operation.open, sorted(node.mapped), node.summed, node.count is None
    kinds = [(place, texture._description) for place, texture in ticketed.items()]
    everything = operation.form.text, slots, len(node.shape), node.device, blanks, kinds
    return hashlib.sha256(repr(everything).encode()).hexdigest()


def _as_tensor(operand: Tensor | torch.SymFloat) -> Tensor:
    if isinstance(operand, Tensor):
        return operand
    # The compiler turns this product back into the tensor that it keeps for the float.
    return torch.ones((), dtype=torch.float64, device="cpu") * operand


def _device(
    node: Node, tensors: Sequence[Tensor], ticketed: Mapping[int, Ticketed]
) -> torch.device:
    """That of the results. A texture's stand-in is where the tensor that was copied is."""
    if node.device is not None:
        return torch.device(node.device)
    for texture in (*ticketed.values(), *(held.unchanged() for held in node.handles.values())):
        return torch.device("cpu" if texture.device == "cpu" else f"cuda:{texture.device}")
    return tensors[0].device


def through_dispatcher(node: Node, operands: Sequence[Any]) -> tuple[Tensor, ...]:
    blanks, batch = list(map(_blank, operands)), () if node.count is None else (node.count,)
    integers = [
        number
        for operand, blank in zip(operands, blanks)
        for number in (
            operand.shape if isinstance(blank, Output) else [operand][: blank is _INTEGER]
        )
    ]
    own = node.operation.results(node.wrapped(list(operands)), node.shape)
    results = [
        ((*batch, *shape) if node.has_members(i) else shape, dtype.name)
        for i, (shape, dtype) in enumerate(own)
    ]
    written = (operands[i] for i in node.operation.form.written if i not in node.handles)
    results += [
        (x.shape, str(x.dtype).removeprefix("torch.")) for x in written if isinstance(x, Tensor)
    ]
    tensors = [x for x in operands if isinstance(x, Tensor)]
    ticketed = {i: x for i, x in node.handles.items() if isinstance(x, Ticketed)}
    inputs = [_as_tensor(x) for x in operands if isinstance(x, Tensor | torch.SymFloat)]
    inputs += [texture.ticket for texture in ticketed.values()]
    node = replace(node, handles={i: x for i, x in node.handles.items() if i not in ticketed})
    key = _key(node, blanks, ticketed)
    is_new, bare = key not in _calls, replace(node, shape=(0,) * len(node.shape), count=None)
    _calls.setdefault(key, (bare, blanks, list(ticketed)))
    try:
        found = (_with_host_inputs if len(inputs) > len(tensors) else _shader)(
            key,
            inputs,
            [*integers, *node.shape, *batch],
            [extent for shape, _ in results for extent in shape],
            [len(shape) for shape, _ in results],
            " ".join(name for _, name in results),
            _device(node, tensors, ticketed),
        )
    finally:
        if is_new and get_proxy_mode() is None:
            del _calls[key]
    return tuple(found)
