"""A shader's call that autograd, a function transform or the compiler has to see."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from numbatex.derivatives import operands, operations
from numbatex.derivatives.calls import stored_as
from numbatex.derivatives.forms import Form, form_of
from numbatex.handle import CPU, Handle
from numbatex.lifting.symbols import like
from numbatex.runtime import interop, streams
from numbatex.runtime.adapters import TORCH
from numbatex.shaders import frameworks, placement
from numbatex.shaders.new_arrays import Output, replaced
from numbatex.shaders.outputs import Options, checked_shape, flattened
from numbatex.shaders.shader import BY_NAME, Shader, checked_options
from numbatex.spec.formats import as_dtype
from numbatex.torch import autograd, links

_EXAMPLES = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}


def _with_shape(options: Options, out: Any) -> Options:
    """Those of a call that makes a new array, which is then copied to any ``out``."""
    shape, dtype = options.shape, options.dtype
    if out is not None:
        if shape is None and not options.reduce:
            shape = operands.without_axis(tuple(out.shape), options.channel_axis)
        dtype = None if interop.holds_bfloat16(out) else operands.dtype_of(out)
        if options.dtype is not None and (dtype is None or options.dtype != dtype):
            raise TypeError(
                f"dtype={options.dtype!r} disagrees with out's, {out.dtype}. Leave it out."
            )
        options = options._replace(channel_axis=None)
    if shape is None:
        raise TypeError("a shader needs to know its elements: pass out=array, or shape=(h, w).")
    checked_shape([0 if isinstance(extent, torch.SymInt) else extent for extent in shape])
    return options._replace(shape=shape, dtype=dtype)


def _operand(leaf: Any, is_recorded: bool) -> Any:
    if isinstance(leaf, Handle):
        return links.stand_in(leaf)
    # Autograd cannot tell when another library's array changes.
    needs_copy = is_recorded and operands.is_array(leaf) and hasattr(leaf, "copy")
    return leaf.copy() if needs_copy else leaf


def _form(shader: Shader, arguments: tuple[Any, ...], options: Options, device: Any) -> Form:
    leaves = enumerate(flattened(arguments))
    examples = {i: _EXAMPLES[type(x)] for i, x in leaves if type(x) in _EXAMPLES}
    plain = replaced(arguments, examples) if examples else arguments
    place = placement.of_arguments(plain) if device is None else device
    return form_of(shader, plain, options, on_gpu=place != CPU)


def _results(form: Form, arguments: tuple[Any, ...], shape: Any, device: Any) -> list[Tensor]:
    leaves, is_recorded = tuple(flattened(arguments)), torch.is_grad_enabled()
    handles = {
        i: links.Held(x, i in form.written) for i, x in enumerate(leaves) if isinstance(x, Handle)
    }
    operation = operations.value_of(form)
    given = [_operand(x, is_recorded and i not in form.written) for i, x in enumerate(leaves)]
    found = autograd.apply(autograd.Node(operation, shape, handles, device), given)
    count, written = len(operation.keys[0]), (leaves[place] for place in form.written)
    for tensor, copy in zip((x for x in written if isinstance(x, Tensor)), found[count:]):
        tensor.copy_(copy)
    return list(found[:count])


def _extremes(
    shader: Shader, arguments: tuple[Any, ...], options: Options, device: Any
) -> list[Tensor]:
    """PyTorch's own share the gradient among ties, as ours do."""
    whole = _form(shader, arguments, options, device)
    axes = tuple(axis for axis in range(len(options.shape)) if axis not in whole.kept)
    if any(options.shape[axis] == 0 for axis in axes):
        raise ValueError(
            f'reduce="{options.reduce}" has no value for no elements, and a reduced axis of shape '
            f"{options.shape} is empty."
        )
    stored = stored_as(options.dtype, options.reduce)
    each = _form(shader, arguments, Options(options.shape, stored, None), device)
    own, *rest = _results(each, arguments, options.shape, device)
    own = getattr(own, f"a{options.reduce}")(axes) if axes else own
    assert whole.result is not None
    return [own.to(getattr(torch, whole.result[1].name)), *rest]


def _into(out: Any, result: Tensor, channel_axis: int | None) -> Any:
    target = out if channel_axis is None else out.movedim(channel_axis, -1)
    if target.shape != result.shape and (*target.shape, 1) != result.shape != target.shape[:-1]:
        raise ValueError(
            f"out has shape {tuple(out.shape)}, and the shader's result {tuple(result.shape)}. If "
            "an axis of out holds channels, name it with channel_axis=."
        )
    target.copy_(result.reshape(target.shape))
    return out


def _checked(shape: Any, *keywords: Any) -> Options:
    """Under a tracer, an extent may be a symbol."""
    extents = shape if isinstance(shape, tuple | list) else (shape,)
    if not any(isinstance(extent, torch.SymInt) for extent in extents):
        return checked_options(shape, *keywords)
    known = [0 if isinstance(extent, torch.SymInt) else extent for extent in extents]
    return checked_options(known, *keywords)._replace(shape=tuple(extents))


def call(
    shader: Shader,
    arguments: tuple[Any, ...],
    out: Any,
    device: Any,
    stream: object,
    *keywords: Any,
) -> Any:
    """The last are those that ``checked_options`` takes."""
    options = _checked(*keywords)
    if out is not None and not isinstance(out, Tensor):
        frameworks.refuse_tracked("a shader whose out= is no tensor", arguments)
        return shader.run(arguments, out, options, device, stream)
    if stream is not None and streams.handle_of(stream) != TORCH.current_stream():
        raise ValueError(
            "stream= is not PyTorch's current stream, and autograd and torch.func order their work "
            "by that one. Make the call within `with torch.cuda.stream(...)`, or pass "
            "tensor.detach()."
        )
    given = (_operand(x, False) for x in flattened((arguments, out)))
    if out is not None and autograd.requires_grad(list(given)):
        raise autograd.refuse_writes()
    new = _with_shape(options, out)
    if new.reduce in ("min", "max"):
        results = _extremes(shader, arguments, new, device)
    else:
        results = _results(_form(shader, arguments, new, device), arguments, new.shape, device)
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
def _in_graph(name: str, arguments: Any, out: Any, device: Any, *keywords: Any) -> Any:
    return call(BY_NAME[name], _from_graph(arguments), out, device, None, *keywords)


def _fits_in_graph(given: Any) -> bool:
    if isinstance(given, tuple):
        return all(_fits_in_graph(item) for item in given)
    return given is None or isinstance(given, Tensor | Output | int | float | complex)


@torch.compiler.disable(reason="a graph can pass a shader only tensors, numbers and nt.Output")
def _outside_graph(shader: Shader, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return shader(*arguments, **keywords)


def compiled_call(
    shader: Shader,
    arguments: tuple[Any, ...],
    out: Any,
    device: Any,
    stream: object,
    *keywords: Any,
) -> Any:
    """The compiler reads this function, and puts one call of ``_in_graph`` in its graph."""
    shape, dtype, *rest = keywords
    has_tensor = any(isinstance(x, Tensor) for x in flattened(arguments))
    if not has_tensor or not _fits_in_graph((arguments, out)) or stream is not None:
        names = "out", "device", "stream", "shape", "dtype", "channel_axis", "reduce", "axis"
        return _outside_graph(shader, arguments, dict(zip(names, (out, device, stream, *keywords))))
    name = None if dtype is None else _dtype_name(dtype)
    return _in_graph(shader._name, _for_graph(arguments), out, device, shape, name, *rest)
