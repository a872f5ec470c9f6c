"""A shader's call that autograd, a function transform or the compiler has to see."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numbatex.derivatives import operands, operations, replays
from numbatex.derivatives.calls import stored_as
from numbatex.derivatives.forms import Form, form_of
from numbatex.handle import CPU, Handle
from numbatex.host.history import Held
from numbatex.host.texture import Texture
from numbatex.lifting.symbols import like
from numbatex.runtime import interop, streams
from numbatex.runtime.adapters import TORCH
from numbatex.runtime.repeats import NotRepeatable
from numbatex.runtime.untraced import is_being_compiled
from numbatex.shaders import frameworks, placement
from numbatex.shaders.new_arrays import Output, replaced
from numbatex.shaders.outputs import Options, checked_shape, flattened
from numbatex.shaders.shader import BY_NAME, Shader, checked_options
from numbatex.spec.formats import as_dtype
from numbatex.torch import autograd, direct, links, nesting, tickets, traced
from numbatex.torch.nodes import Node
from numbatex.torch.recent import Recent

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
        return leaf.stand_in if isinstance(leaf, tickets.Ticketed) else links.stand_in(leaf)
    # Autograd cannot tell when another library's array changes.
    needs_copy = is_recorded and operands.is_array(leaf) and hasattr(leaf, "copy")
    return leaf.copy() if needs_copy else leaf


def _form(shader: Shader, arguments: tuple[Any, ...], options: Options, device: Any) -> Form:
    leaves = enumerate(flattened(arguments))
    examples = {i: _EXAMPLES[type(x)] for i, x in leaves if type(x) in _EXAMPLES}
    plain = replaced(arguments, examples) if examples else arguments
    place = placement.of_arguments(plain) if device is None else device
    return form_of(shader, plain, options, on_gpu=place != CPU)


@dataclass(frozen=True, eq=False)
class _Call:
    """What the calls with one signature have in common."""

    operation: operations.Operation
    shape: Any
    #: The places of the handles, and of the arrays that are no tensors.
    foreign: list[int]


def _new_call(shader: Shader, arguments: tuple[Any, ...], options: Options, device: Any) -> _Call:
    options = _with_shape(options, None)
    form, leaves = _form(shader, arguments, options, device), enumerate(flattened(arguments))
    in_memory = ((i, x) for i, x in leaves if isinstance(x, Handle) or operands.is_array(x))
    foreign = [i for i, x in in_memory if not isinstance(x, Tensor | Output)]
    return _Call(operations.value_of(form), options.shape, foreign)


def _call_for(shader: Shader, arguments: tuple[Any, ...], options: Options, device: Any) -> _Call:
    key = options, device, placement.of_arguments(arguments), *replays.signature(arguments)
    try:
        found: _Call | None = shader._torch_calls.get(key)
    except TypeError:  # A tracer's symbols have no hash.
        return _new_call(shader, arguments, options, device)
    if found is None or not found.operation.form.is_current():
        found = _new_call(shader, arguments, options, device)
        shader._torch_calls.keep(key, found)
    return found


def _results(
    shader: Shader,
    arguments: tuple[Any, ...],
    options: Options,
    device: Any,
    is_usual: bool = False,
) -> Sequence[Tensor]:
    """A usual call has no ``out``, ``device`` or ``stream``, and the next may be its repeat."""
    call, leaves = _call_for(shader, arguments, options, device), tuple(flattened(arguments))
    given, handles, written = list(leaves), dict[int, Any](), call.operation.form.written
    for i in call.foreign:
        if isinstance(leaves[i], tickets.Ticketed):
            handles[i] = leaves[i]
        elif isinstance(leaves[i], Handle):
            handles[i] = Held(leaves[i], i in written)
        given[i] = _operand(leaves[i], torch.is_grad_enabled() and i not in written)
    node = Node(call.operation, call.shape, handles, device)
    if written:
        found, count = autograd.apply(node, given), len(call.operation.keys[0])
        tensors = (leaves[place] for place in written if isinstance(leaves[place], Tensor))
        for tensor, copy in zip(tensors, found[count:]):
            tensor.copy_(copy)
        return found[:count]
    recent = shader._recent = shader._recent or Recent()
    if not (known := direct.known_for(recent, call, node, given)):
        return autograd.apply(node, given)
    if is_usual and known.tracked and not call.foreign and torch.is_grad_enabled():
        with suppress(NotRepeatable):
            known.repeat = known.repeat or direct.repeat_of(known, node, arguments)
            shader._repeats.add(options, known.repeat)
    return direct.run(known, node, given)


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
    own, *rest = _results(shader, arguments, Options(options.shape, stored, None), device)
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
    """Under a tracer, an extent may stay a symbol. An axis needs its value."""
    keywords = tuple(map(traced.fixed, keywords))
    extents = shape if isinstance(shape, tuple | list) else (shape,)
    if torch.SymInt not in map(type, extents):
        return checked_options(extents if type(shape) is int else shape, *keywords)
    known = [0 if isinstance(extent, torch.SymInt) else extent for extent in extents]
    return checked_options(known, *keywords)._replace(shape=tuple(extents))


def _returned(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


def call(
    shader: Shader,
    arguments: tuple[Any, ...],
    out: Any,
    device: Any,
    stream: object,
    *keywords: Any,
) -> Any:
    """The last are those that ``checked_options`` takes."""
    is_usual = out is device is stream is None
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
    new = options
    if out is not None:
        if autograd.requires_grad([_operand(x, False) for x in flattened((arguments, out))]):
            raise autograd.refuse_writes()
        new = _with_shape(options, out)
    results: Sequence[Any]
    if new.reduce in ("min", "max"):
        results = _extremes(shader, arguments, _with_shape(new, None), device)
    else:
        results = _results(shader, arguments, new, device, is_usual)
    if out is not None:
        results = _into(out, results[0], options.channel_axis), *results[1:]
    return _returned(results)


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
    if isinstance(given, Texture):
        return "Texture", *tickets.for_graph(given)
    return like(given, [_for_graph(item) for item in given]) if isinstance(given, tuple) else given


def _from_graph(given: Any) -> Any:
    if not isinstance(given, tuple):
        return given
    if given and isinstance(given[0], str):
        if given[0] == "Texture":
            return tickets.Ticketed(*given[1:])
        return Output.unchecked(tuple(given[1]), np.dtype(given[2]))
    return like(given, map(_from_graph, given))


@torch.compiler.allow_in_graph
def _in_graph(name: str, arguments: Any, out: Any, device: Any, *keywords: Any) -> Any:
    with nesting.in_graph(flattened((arguments, out))):
        return call(BY_NAME[name], _from_graph(arguments), out, device, None, *keywords)


def _fits_in_graph(given: Any) -> bool:
    if isinstance(given, tuple):
        return all(_fits_in_graph(item) for item in given)
    if isinstance(given, Texture):
        return tickets.start_issuing() and given._ticket is not None
    return given is None or isinstance(given, Tensor | Output | int | float | complex)


def _gives_tensors(given: Any) -> bool:
    if isinstance(given, Texture):
        return given._library is TORCH or links.stand_in(given) is not None
    return isinstance(given, Tensor)


@torch.compiler.disable(
    reason="a graph passes a shader only tensors, numbers, nt.Output and textures not read in place"
)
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
    fits = is_being_compiled() and stream is None and _fits_in_graph((arguments, out))
    if not fits or not any(_gives_tensors(x) for x in flattened(arguments)):
        names = "out", "device", "stream", "shape", "dtype", "channel_axis", "reduce", "axis"
        return _outside_graph(shader, arguments, dict(zip(names, (out, device, stream, *keywords))))
    name = None if dtype is None else _dtype_name(dtype)
    return _in_graph(shader._name, _for_graph(arguments), out, device, shape, name, *rest)
