"""A shader's call that autograd, a function transform or the compiler has to see."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from numbatex.derivatives import operands, operations
from numbatex.derivatives.calls import kept_axes
from numbatex.derivatives.forms import form_of
from numbatex.handle import CPU, Handle
from numbatex.lifting.symbols import like
from numbatex.runtime import interop, streams
from numbatex.runtime.adapters import TORCH
from numbatex.shaders import placement
from numbatex.shaders.new_arrays import Output, replaced
from numbatex.shaders.outputs import Options, checked_shape, flattened
from numbatex.shaders.shader import BY_NAME, Shader, checked_options
from numbatex.spec.formats import as_dtype
from numbatex.torch import autograd, links

#: A GPU takes a NumPy array of this size by value, so changing it later must change nothing.
_BY_VALUE = 64
_EXAMPLES = {torch.SymInt: 0, torch.SymFloat: 0.0}


def _with_shape(options: Options, out: Any) -> Options:
    """Those of a call that makes a new array, which is then copied to any ``out``."""
    shape, dtype = options.shape, options.dtype
    if out is not None:
        if shape is None and not options.reduce:
            shape = operands.without_axis(tuple(out.shape), options.channel_axis)
        dtype = None if interop.holds_bfloat16(out) else operands.dtype_of(out)
        options = options._replace(channel_axis=None)
    if shape is None:
        raise TypeError("a shader needs to know its elements: pass out=array, or shape=(h, w).")
    checked_shape([0 if isinstance(extent, torch.SymInt) else extent for extent in shape])
    return options._replace(shape=shape, dtype=dtype)


def _operand(leaf: Any) -> Any:
    if isinstance(leaf, Handle):
        return links.stand_in(leaf)
    return leaf.copy() if isinstance(leaf, np.ndarray) and leaf.size <= _BY_VALUE else leaf


def _results(
    shader: Shader, arguments: tuple[Any, ...], options: Options, device: Any
) -> list[Tensor]:
    leaves = tuple(flattened(arguments))
    examples = {i: _EXAMPLES[type(x)] for i, x in enumerate(leaves) if type(x) in _EXAMPLES}
    plain = replaced(arguments, examples) if examples else arguments
    on_gpu = (device or placement.of_arguments(plain)) != CPU
    form = form_of(shader, plain, options, on_gpu)
    handles = {
        i: links.Held(x, i in form.written) for i, x in enumerate(leaves) if isinstance(x, Handle)
    }
    operation = operations.value_of(form)
    given = [
        x if i in form.written and i not in handles else _operand(x) for i, x in enumerate(leaves)
    ]
    found = autograd.apply(autograd.Node(operation, options.shape, handles, device), given)
    count, written = len(operation.keys[0]), (leaves[place] for place in form.written)
    for tensor, copy in zip((x for x in written if isinstance(x, Tensor)), found[count:]):
        tensor.copy_(copy)
    return list(found[:count])


def _into(out: Any, result: Tensor, channel_axis: int | None) -> Any:
    target = out if channel_axis is None else out.movedim(channel_axis, -1)
    if target.shape != result.shape and (*target.shape, 1) != result.shape != target.shape[:-1]:
        raise ValueError(
            f"out has shape {tuple(out.shape)}, and the shader's result {tuple(result.shape)}. If "
            "an axis of out holds channels, name it with channel_axis=."
        )
    target.copy_(result.reshape(target.shape))
    return out


def call(
    shader: Shader,
    arguments: tuple[Any, ...],
    out: Any,
    options: Options,
    device: Any = None,
    stream: object = None,
) -> Any:
    if stream is not None and streams.handle_of(stream) != TORCH.current_stream():
        raise ValueError(
            "stream= is not PyTorch's current stream, and autograd and torch.func order their work "
            "by that one. Make the call within `with torch.cuda.stream(...)`, or pass "
            "tensor.detach()."
        )
    if out is not None:
        given = [_operand(x) if isinstance(x, Handle) else x for x in flattened((arguments, out))]
        if autograd.requires_grad(given) or not isinstance(out, Tensor):
            raise autograd.refuse_writes()
    new = _with_shape(options, out)
    if new.reduce in ("min", "max"):
        # PyTorch's own share the gradient among ties, as ours do.
        unreduced = new._replace(dtype=None, reduce=None, axis=None)
        own, *rest = _results(shader, arguments, unreduced, device)
        axes = tuple(
            axis for axis in range(len(new.shape)) if axis not in kept_axes(new, len(new.shape))
        )
        own = getattr(own, f"a{new.reduce}")(axes) if axes else own
        results = [own if new.dtype is None else own.to(getattr(torch, new.dtype.name)), *rest]
    else:
        results = _results(shader, arguments, new, device)
    if out is not None:
        results[0] = _into(out, results[0], options.channel_axis)
    return tuple(results) if len(results) > 1 else next(iter(results), None)


@torch.compiler.assume_constant_result
def constant_dtype(dtype: Any) -> np.dtype:
    return as_dtype(dtype)


@torch.compiler.assume_constant_result
def _dtype_name(dtype: Any) -> str:
    return as_dtype(dtype).name


def _for_graph(given: Any) -> Any:
    """A graph can hold tuples, but no object of ours."""
    if isinstance(given, Output):
        return "Output", given.shape, _dtype_name(given.dtype)
    return like(given, [_for_graph(item) for item in given]) if isinstance(given, tuple) else given


def _from_graph(given: Any) -> Any:
    if not isinstance(given, tuple):
        return given
    if given and isinstance(given[0], str):
        return Output.unchecked(tuple(given[1]), np.dtype(given[2]))
    return like(given, map(_from_graph, given))


@torch.compiler.allow_in_graph
def _in_graph(name: str, arguments: Any, out: Any, shape: Any, *keywords: Any) -> Any:
    *rest, device = keywords
    extents = shape if shape is None or isinstance(shape, tuple | list) else (shape,)
    known = extents and [0 if isinstance(extent, torch.SymInt) else extent for extent in extents]
    options = checked_options(known, *rest)._replace(shape=extents and tuple(extents))
    return call(BY_NAME[name], _from_graph(arguments), out, options, device)


def _fits_in_graph(given: Any) -> bool:
    if isinstance(given, tuple):
        return all(_fits_in_graph(item) for item in given)
    return given is None or isinstance(given, Tensor | Output | int | float)


@torch.compiler.disable(reason="a graph can pass a shader only tensors, numbers and nt.Output")
def _outside_graph(shader: Shader, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return shader(*arguments, **keywords)


def compiled_call(shader: Shader, arguments: tuple[Any, ...], **keywords: Any) -> Any:
    """The compiler reads this function, and puts one call of ``_in_graph`` in its graph."""
    has_tensor = any(isinstance(x, Tensor) for x in flattened(arguments))
    if (
        not has_tensor
        or not _fits_in_graph((arguments, keywords["out"]))
        or keywords["stream"] is not None
    ):
        return _outside_graph(shader, arguments, keywords)
    dtype = None if keywords["dtype"] is None else _dtype_name(keywords["dtype"])
    rest = [keywords[name] for name in ("channel_axis", "reduce", "axis", "device")]
    return _in_graph(
        shader._name, _for_graph(arguments), keywords["out"], keywords["shape"], dtype, *rest
    )
