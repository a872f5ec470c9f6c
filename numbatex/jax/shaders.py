"""A shader's call that JAX has to see, and the calls of ``nt.vjp`` and its like."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from numbatex.derivatives import operations
from numbatex.derivatives.calls import Call, stored_as
from numbatex.derivatives.forms import Form, form_of
from numbatex.derivatives.members import launched
from numbatex.handle import CPU, Device, Handle, handles_in
from numbatex.host import contexts
from numbatex.jax import launches, primitive
from numbatex.jax.arguments import (
    Constant,
    Number,
    as_number,
    canonical,
    for_trace,
    has_tracer,
    is_operand,
    mapped,
    with_plain_numbers,
)
from numbatex.jax.primitive import Node
from numbatex.shaders import outputs
from numbatex.shaders.new_arrays import replaced
from numbatex.shaders.outputs import Options, flattened
from numbatex.shaders.shader import Shader
from numbatex.spec.geometry import Shape

_NUMBER_TYPES = {"i": int, "f": float, "c": complex}


def _device(arguments: tuple[object, ...], out: Any, device: Device, stream: object) -> Any:
    """The one that a traced call must run on, or None if JAX may choose."""
    if out is not None:
        raise TypeError(
            "out= does not apply while JAX traces a shader, as nothing can be written in place. "
            "Pass shape=, and use the result."
        )
    if stream is not None:
        raise TypeError("stream= does not apply while JAX traces a shader: JAX chooses the stream.")
    found = None if device is None else contexts.checked_device(device)
    for handle in handles_in(arguments):
        contexts.require_agreement(found, handle.device, "a texture or a surface")
        found = handle.device
    return found


def _is_likely_on_gpu(device: Device) -> bool:
    return jax.default_backend() == "gpu" if device is None else device != CPU


def _node(
    shader: Shader,
    operation: Any,
    on_device: Callable[[Any, bool], Any],
    arguments: tuple[object, ...],
    shape: Shape,
    device: Device,
) -> tuple[Node, list[Any]]:
    """It comes with its arrays."""
    arrays, constants, numbers = [], {}, set()
    for place, leaf in enumerate(flattened(arguments)):
        if isinstance(leaf, Number):
            arrays.append(leaf.array)
            numbers.add(place)
        elif is_operand(leaf):
            arrays.append(leaf)
        else:
            constants[place] = Constant(leaf) if isinstance(leaf, Handle) else leaf
    name = shader._function.__name__
    return Node(name, operation, on_device, shape, constants, frozenset(numbers), device), arrays


def _example(leaf: Any) -> Any:
    """It decides the same program, and is no tracer. JAX's weak numbers are Python's."""
    if isinstance(leaf, Number):
        is_weak = jax.typeof(leaf.array).weak_type
        return _NUMBER_TYPES.get(leaf.dtype.kind if is_weak else "", leaf.dtype.type)(0)
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if is_operand(leaf) else leaf


def _form(shader: Shader, examples: tuple[object, ...], options: Options, on_gpu: bool) -> Form:
    form = form_of(shader, examples, options, on_gpu)
    if form.written:
        raise TypeError(
            f"the shader {shader._function.__name__} writes to an argument, and JAX may drop, move "
            "or repeat a call that it traces. Use the shader's result, or an nt.Output."
        )
    if not (form.result or form.outputs):
        raise TypeError(
            f"the shader {shader._function.__name__} has no result, so JAX would never run it. "
            "Return a value, or pass an nt.Output."
        )
    if form.result and (dtype := canonical(form.result[1])) != form.result[1]:
        return form_of(shader, examples, options._replace(dtype=dtype), on_gpu)
    return form


def _value(
    shader: Shader, arguments: tuple[object, ...], options: Options, device: Device
) -> tuple[Node, list[Any]]:
    forms = cache(partial(_form, shader, mapped(_example, arguments), options))

    def on_device(operation: operations.Operation, on_gpu: bool) -> operations.Operation:
        return replace(operation, form=forms(on_gpu))

    operation = operations.value_of(forms(_is_likely_on_gpu(device)))
    return _node(shader, operation, on_device, arguments, options.shape, device)


def _extremes(whole: Node, each: Node, arrays: Sequence[Any]) -> Sequence[Any]:
    """Only a derivative stores the elements. JAX's own extremes share it among ties, as ours do."""
    form = whole.operation.form
    axes = tuple(axis for axis in range(len(whole.shape)) if axis not in form.kept)

    def with_tangents(arrays: Sequence[Any], tangents: Sequence[Any]) -> Any:
        moving = {i: x for i, x in enumerate(tangents) if not isinstance(x, SymbolicZero)}

        def from_elements(changed: dict[int, Any]) -> list[Any]:
            own, *rest = primitive.apply(each, [changed.get(i, x) for i, x in enumerate(arrays)])
            return [getattr(jnp, form.options.reduce)(own, axes).astype(form.result[1]), *rest]

        return jax.jvp(from_elements, [{i: arrays[i] for i in moving}], [moving])

    function = jax.custom_jvp(lambda *arrays: list(primitive.apply(whole, arrays)))
    function.defjvp(with_tangents, symbolic_zeros=True)
    results: Sequence[Any] = function(*arrays)
    return results


def call(
    shader: Shader,
    arguments: tuple[object, ...],
    out: Any,
    options: Options,
    device: Device,
    stream: object,
) -> Any:
    if not has_tracer((arguments, out)):
        arguments, options = with_plain_numbers(mapped(as_number, arguments), options)
        return shader.run(arguments, out, options, device, stream)
    device, arguments = _device(arguments, out, device, stream), mapped(for_trace, arguments)
    shape = outputs.new_shape(options._replace(channel_axis=None))
    if options.dtype is not None:
        options = options._replace(dtype=canonical(options.dtype))
    outputs.warn_of_empty_mean(options)
    node, arrays = _value(shader, arguments, options, device)
    if options.reduce in ("min", "max"):
        elements = Options(shape, stored_as(options.dtype, options.reduce), None)
        results = _extremes(node, _value(shader, arguments, elements, device)[0], arrays)
    else:
        results = primitive.apply(node, arrays)
    return tuple(results) if len(results) > 1 else results[0]


@dataclass(frozen=True)
class _Plain:
    """One of the launches of ``nt.vjp`` or its like, as an operation that has no derivative."""

    shader: Shader
    nesting: tuple[object, ...]
    options: Options
    made: list[tuple[Shape, Any]]

    def results(self, given: Sequence[Any], shape: Shape) -> list[tuple[Shape, Any]]:
        return self.made

    def run(self, given: Sequence[Any], shape: Shape, count: int | None, **where: Any) -> Any:
        arguments = replaced(self.nesting, dict(enumerate(given)))
        found = launched(self.shader, arguments, self.options, count, **where)
        return found if isinstance(found, tuple) else (found,)

    def pulled_back(self, *anything: object) -> NoReturn:
        raise NotImplementedError(
            "JAX cannot differentiate what nt.vjp, nt.jvp or nt.value_and_grad gives. Call the "
            "shader itself, under jax.grad or jax.jvp, or use jax.lax.stop_gradient."
        )

    pushed_forward = opened_for = pulled_back


def _traced_launch(
    device: Device, shader: Shader, arguments: tuple[object, ...], options: Options
) -> Any:
    arguments = mapped(lambda x: x if is_operand(x) else for_trace(x), arguments)
    if not any(isinstance(x, Number) or is_operand(x) for x in flattened(arguments)):
        return jax.tree.map(jnp.asarray, shader.run(arguments, None, options, device))
    on_gpu = _is_likely_on_gpu(device)
    with contexts.Switch(device if type(device) is int else contexts.CUDA):
        launch = launches.Launch(shader, *with_plain_numbers(arguments, options), on_gpu)
    made = [(result.shape, result.dtype) for result in launch.results]
    operation = _Plain(shader, mapped(lambda leaf: None, arguments), options, made)
    node, arrays = _node(shader, operation, lambda same, _: same, arguments, options.shape, device)
    results = primitive.apply(node, arrays)
    return tuple(results) if len(results) > 1 else results[0]


def for_derivative(call: Call, direction: object) -> Call:
    """``direction`` is its tangent or its cotangent."""
    if not has_tracer((call.arguments, call.out, direction)):
        if call.out is not None or call.stream is not None:
            return call
        launcher = partial(launches.at_once, call.device)
        return replace(call, arguments=mapped(as_number, call.arguments), launcher=launcher)
    device = _device(call.arguments, call.out, call.device, call.stream)
    arguments = mapped(for_trace, call.arguments)
    return replace(call, arguments=arguments, launcher=partial(_traced_launch, device))
