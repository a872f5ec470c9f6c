"""The prefilter as an operator of PyTorch, and what else ``nt.ndimage`` asks of its tensors."""

import inspect
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numbatex.handle import CPU, Device
from numbatex.host import contexts
from numbatex.interp.frameworks import BY_NAME, leaves
from numbatex.resamplers import filter_slopes, prefilter
from numbatex.resamplers.prefilter import Prefilter
from numbatex.runtime import adapters, interop, streams
from numbatex.runtime.adapters import TORCH
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.untraced import is_being_compiled, untraced
from numbatex.shaders.frameworks import refuse_tracked
from numbatex.spec.formats import as_dtype
from numbatex.torch import nesting, traced
from numbatex.torch.autograd import for_batched_grads
from numbatex.torch.captured import keep_derivatives
from numbatex.workspaces.choice import workspace_for

#: The parameters whose numbers the host never reads, which may therefore be a graph's tensors.
_DATA, _POSITIONS = ("input", "data"), ("coordinates", "matrix", "offset", "shift")
#: The integers that choose what is computed, and so cannot be a graph's symbols.
_CHOICES = "order", "axis", "axes", "channel_axis", "device"

torch.library.define("numbatex::prefilter", "(Tensor samples, str plan) -> Tensor")
torch.library.define("numbatex::ndimage", "(Tensor[] tensors, str call) -> Tensor")


@torch.library.register_fake("numbatex::prefilter")
def _blank_coefficients(samples: Tensor, plan: str) -> Tensor:
    return samples.new_empty(filter_slopes.from_text(plan).result_shape(samples.shape))


@torch.library.impl("numbatex::prefilter", ("cpu", "cuda"))
def _coefficients(samples: Tensor, plan: str) -> Tensor:
    result, device = _blank_coefficients(samples, plan), None if samples.is_cuda else CPU
    if samples.numel():
        with workspace_for(interop.kind_of(samples), device, None, input=samples) as space:
            source, target = space.usable(space.view(samples)), space.view(result)
            prefilter.fill(space, source, target, filter_slopes.from_text(plan))
    return result


class _Prefilter(torch.autograd.Function):
    """Its slopes are constant, so it saves no tensor."""

    @staticmethod
    def forward(samples: Tensor, plan: str) -> Any:
        return torch.ops.numbatex.prefilter(samples, plan)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, str], result: Tensor) -> None:
        ctx.plan = filter_slopes.from_text(inputs[1])

    @staticmethod
    @untraced
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        dense = cotangent if cotangent.layout == torch.strided else cotangent.to_dense()
        return filter_slopes.pulled_back(ctx.plan, dense, _filtered, torch.cat), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> Tensor:
        return _filtered(tangent, filter_slopes.linear_part(ctx.plan))

    @staticmethod
    def vmap(info: Any, axes: tuple[int, None], samples: Tensor, plan: str) -> tuple[Tensor, int]:
        batched = filter_slopes.batched(filter_slopes.from_text(plan))
        return _filtered(samples.movedim(axes[0], 0), batched), 0


def _filtered(samples: Tensor, plan: Prefilter) -> Tensor:
    def mapped(given: list[Tensor], *_: object) -> list[Tensor]:
        return [_filtered(given[0], filter_slopes.batched(plan))]

    if internals.is_batched_grad(samples):
        return for_batched_grads(mapped, [samples])[0]
    result: Tensor = _Prefilter.apply(samples, filter_slopes.as_text(plan))
    return result


class TorchArrays:
    """See ``interp.frameworks.Arrays``."""

    complex, concatenated = staticmethod(torch.complex), staticmethod(torch.cat)
    filtered = staticmethod(_filtered)
    #: The tensors are moved, and a shader runs where they are.
    device: Device = None

    def __init__(self, given: Sequence[Any], device: Device, stream: object) -> None:
        self._tensors = [x for x in given if isinstance(x, Tensor)]
        self._device = self._home = self._tensors[0].device
        if device is not None and self._home.type == "cuda":
            contexts.require_agreement(device, self._home.index, "a tensor")
        elif device is not None:
            self._device = torch.device(contexts.checked_device(device))
        if stream is not None and streams.handle_of(stream) != TORCH.current_stream():
            raise ValueError(
                "stream= is not PyTorch's current stream, and autograd and torch.func order their "
                "work by that one. Make the call within `with torch.cuda.stream(...)`, or pass "
                "tensor.detach()."
            )

    def owns(self, given: object) -> bool:
        return isinstance(given, Tensor)

    def adopted(self, array: Any, may_change: bool = True) -> Tensor:
        if isinstance(array, Tensor):
            return array.to(self._device).resolve_conj().resolve_neg()
        # Autograd cannot tell when another library's array changes.
        if adapters.of(array).is_on_gpu(array):
            return torch.as_tensor(array, device="cuda").to(self._device, copy=may_change)
        view = interop.as_view(array, streams.DEFAULT)
        native = np.array(view, view.dtype.newbyteorder("="), copy=may_change or None, order="C")
        return torch.from_numpy(native).to(self._device)

    def canonical(self, dtype: np.dtype) -> np.dtype:
        return dtype

    def converted(self, array: Tensor, dtype: str) -> Tensor:
        return array.to(getattr(torch, dtype))

    def require_fillable(self, name: str, out: Any) -> None:
        if torch.is_grad_enabled() and any(x.requires_grad for x in self._tensors):
            raise RuntimeError(
                f"{name}= is an array, in a call that has a tensor which requires grad, and what "
                "is written to it would have no gradient. Use the result, or pass tensor.detach()."
            )
        if not isinstance(out, Tensor):
            refuse_tracked(f"a call whose {name}= is no tensor", tuple(self._tensors))
            raise TypeError(f"{name}= must be a tensor while PyTorch traces or transforms a call.")

    def returned(self, result: Tensor, out: Tensor | None = None) -> Tensor:
        return result.to(self._home) if out is None else out.copy_(result)


@torch.compiler.assume_constant_result
def _parameters(name: str) -> tuple[str, ...]:
    """Those that the function takes by position."""
    code = inspect.unwrap(BY_NAME[name]).__code__
    return code.co_varnames[: code.co_argcount]


@torch.compiler.assume_constant_result
def _dtype_name(dtype: Any) -> str:
    return as_dtype(dtype).name


def _for_graph(key: str, given: Any) -> Any:
    """A graph can hold tensors, numbers, strings and tuples of those."""
    if isinstance(given, tuple | list):
        return tuple(_for_graph(key, item) for item in given)
    if isinstance(given, np.ndarray) and key in _POSITIONS:
        return torch.as_tensor(given)  # The compiler has made a tensor of it already.
    is_dtype = key == "output" and isinstance(given, type | np.dtype | torch.dtype)
    return ("dtype", _dtype_name(given)) if is_dtype else given


def _fits_in_graph(key: str, given: Any) -> bool:
    if isinstance(given, tuple):
        return all(_fits_in_graph(key, item) for item in given)
    if isinstance(given, Tensor):
        return key in (*_DATA, *_POSITIONS, "output", "out")
    is_plain = isinstance(given, int | float | complex | str)
    return given is None or (is_plain and key != "max_memory")


def _called(name: str, keywords: dict[str, Any]) -> Any:
    if isinstance(output := keywords.get("output"), tuple | list):
        keywords = keywords | {"output": np.dtype(output[1])}
    return BY_NAME[name](**keywords)


def _usual_call(tensors: Sequence[Tensor], call: str) -> Any:
    name, keys, others = json.loads(call)
    return _called(name, dict(zip(keys, tensors)) | others)


torch.library.impl("numbatex::ndimage", ("cpu", "cuda"), _usual_call)
keep_derivatives("ndimage", _usual_call, has_backward=False)
keep_derivatives("prefilter", _Prefilter.apply, has_backward=False)


@torch.library.register_fake("numbatex::ndimage")
def _blank_result(tensors: Sequence[Tensor], call: str) -> Any:
    result = _usual_call(tensors, call)
    return result.new_empty(result.shape)


@torch.compiler.allow_in_graph
def _in_graph(name: str, /, **keywords: Any) -> Any:
    options = {key: traced.fixed(x) for key, x in keywords.items() if key in _CHOICES}
    with nesting.in_graph(leaves(keywords.values())):
        return _traced_call(name, keywords | options)


def _traced_call(name: str, keywords: dict[str, Any]) -> Any:
    """A call with no derivative stays whole, and so runs as quickly as it does with no graph."""
    tensors = {key: x for key, x in keywords.items() if isinstance(x, Tensor)}
    others = {key: x for key, x in keywords.items() if key not in tensors}
    has_derivatives = any(TORCH.requires_grad(x) for x in tensors.values())
    is_transformed = internals.in_transform() or internals.forward_level() >= 0
    if has_derivatives or is_transformed or not tensors.keys() <= {*_DATA, "coordinates"}:
        return _called(name, keywords)
    try:
        call = json.dumps([name, list(tensors), others])
    except TypeError:  # It has a compiler's symbol, a complex number or a tuple of tensors.
        return _called(name, keywords)
    return torch.ops.numbatex.ndimage(list(tensors.values()), call)


@torch.compiler.disable(reason="only data and positions can be tensors here, and the data must be")
def _outside_graph(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return BY_NAME[name](*arguments, **keywords)


def compiled_call(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The compiler reads this function, and puts one call of ``_in_graph`` in its graph."""
    if not is_being_compiled():
        return _outside_graph(name, arguments, keywords)
    pairs = [*zip(_parameters(name), arguments), *keywords.items()]
    named = {key: _for_graph(key, given) for key, given in pairs}
    has_data = any(isinstance(named.get(key), Tensor) for key in _DATA)
    is_well_formed = has_data and len(named) == len(arguments) + len(keywords)
    if is_well_formed and all(_fits_in_graph(key, given) for key, given in named.items()):
        return _in_graph(name, **named)
    return _outside_graph(name, arguments, keywords)
