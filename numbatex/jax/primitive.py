"""A shader's operations as one primitive of JAX, with its rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from numbatex.derivatives import operands as kinds
from numbatex.derivatives.members import Batched, Launcher
from numbatex.derivatives.request import slope_dtype
from numbatex.handle import CPU, Device
from numbatex.jax import launches
from numbatex.jax.arguments import Constant, Number, canonical, is_operand
from numbatex.spec.geometry import Shape

shader_p = Primitive("numbatex_shader")
shader_p.multiple_results = True


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """All of a call but its arrays. A *place* counts the operation's operands, constants too."""

    name: str
    #: An ``Operation``, or something with the same methods.
    operation: Any
    #: Gives an operation as it is on a GPU or on the CPU. A trace cannot tell which will run it.
    on_device: Callable[[Any, bool], Any]
    shape: Shape
    constants: Mapping[int, Any]
    #: The places of the arrays for which the function takes a number.
    numbers: frozenset[int]
    #: Where its textures are, or what ``device=`` named.
    device: Device
    #: Under ``vmap``, how many members there are, and which places have an axis for them.
    count: int | None = None
    mapped: frozenset[int] = frozenset()
    #: The results that are sums over the members. A copy for each could fill the memory.
    summed: frozenset[int] = frozenset()

    def __repr__(self) -> str:
        return self.name

    @property
    def handles(self) -> list[Constant]:
        return [x for x in self.constants.values() if isinstance(x, Constant)]

    def has_members(self, result: int) -> bool:
        return self.count is not None and result not in self.summed

    def places(self, arrays: Sequence[Any]) -> list[int]:
        return [i for i in range(len(arrays) + len(self.constants)) if i not in self.constants]

    def given(self, arrays: Sequence[Any]) -> list[Any]:
        """The operation's operands."""
        found = {
            i: x.unchanged() if isinstance(x, Constant) else x for i, x in self.constants.items()
        }
        for place, array in zip(self.places(arrays), arrays):
            array = Number(array) if place in self.numbers else array
            found[place] = Batched(array) if place in self.mapped else array
        return [found[place] for place in range(len(found))]

    def applied(self, operation: Any, given: Sequence[Any]) -> Sequence[Any]:
        """Another operation of the same call."""
        mapped = frozenset(i for i, x in enumerate(given) if isinstance(x, Batched))
        arrays = [_bare(x) for i, x in enumerate(given) if i not in self.constants]
        return apply(replace(self, operation=operation, mapped=mapped), arrays)

    def run(self, on_gpu: bool, launcher: Launcher, *arrays: Any) -> list[Any]:
        if self.device is not None and on_gpu == (self.device == CPU):
            raise ValueError(
                f"JAX runs the shader {self.name} on {'a GPU' if on_gpu else 'the CPU'}, and its "
                f"texture or device= is on {self.device!r}. Nothing is copied behind your back: "
                "make the texture with another device=, or move the arrays with jax.device_put."
            )
        operation = self.on_device(self.operation, on_gpu)
        where: dict[str, Any] = {"launcher": launcher}
        if self.summed:
            where["summed"] = tuple(operation.keys[operation.open][i] for i in self.summed)
        results = operation.run(self.given(arrays), self.shape, self.count, **where)
        return list(map(_bare, results))


def _bare(given: Any) -> Any:
    return _bare(given.array) if isinstance(given, Batched | Number) else given


def apply(node: Node, arrays: Sequence[Any]) -> Sequence[Any]:
    """Within ``shard_map``, a primitive's operands must all vary along the same axes."""
    varying = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    if every := frozenset().union(*varying):
        pairs = zip(arrays, (tuple(every - own) for own in varying))
        arrays = [jax.lax.pcast(x, axes, to="varying") if axes else x for x, axes in pairs]
    results: Sequence[Any] = shader_p.bind(*arrays, node=node)
    return results


@shader_p.def_abstract_eval
def _results(*arrays: Any, node: Node) -> list[Any]:
    whole, found = jax.NamedSharding(arrays[0].sharding.mesh, jax.P()), []
    for i, (shape, dtype) in enumerate(node.operation.results(node.given(arrays), node.shape)):
        shape = (node.count, *shape) if node.has_members(i) else shape
        changes = {"shape": shape, "dtype": canonical(dtype), "sharding": whole}
        found.append(arrays[0].update(weak_type=False, **changes))
    return found


@shader_p.def_impl
def _eagerly(*given: Any, node: Node) -> list[Any]:
    """Outside ``jit``, XLA would compile anew for each value of a constant."""
    arrays = list(map(jnp.asarray, given))
    first = next((x for x in arrays if x.committed), arrays[0])
    if len(first.devices()) > 1:
        results: list[Any] = jax.jit(partial(shader_p.bind, node=node))(*arrays)
        return results
    (device,) = first.devices()
    arrays = jax.device_put(arrays, device)
    on_gpu = device.platform == "gpu"
    found = node.run(
        on_gpu, partial(launches.at_once, device.local_hardware_id if on_gpu else CPU), *arrays
    )
    # A texture that was made from another library's array gives results of that library.
    return [jax.device_put(x if is_operand(x) else jnp.from_dlpack(x), device) for x in found]


def _lowered(on_gpu: bool, context: Any, *operands: Any, node: Node) -> Any:
    gpus, emit = list[int](), partial(launches.on_cpu, node.handles)
    if on_gpu:
        from numbatex.jax import gpu

        gpus = [node.device] if type(node.device) is int else local_gpus()
        emit = partial(gpu.on_gpu, context.module_context, gpus, node.handles)
    for handle in node.handles:
        handle.is_compiled = True
    run = partial(node.run, on_gpu, partial(launches.lowered, emit, next(iter(gpus), None)))
    return mlir.lower_fun(run, multiple_results=True)(context, *operands)


def local_gpus() -> list[int]:
    return [device.local_hardware_id for device in jax.local_devices(backend="cuda")]


def _as_slope(array: Any) -> Any:
    return jnp.asarray(array, slope_dtype(kinds.dtype_of(array)))


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, node: Node) -> Any:
    results = apply(node, arrays)
    changes = {
        place: Batched(_as_slope(x)) if place in node.mapped else _as_slope(x)
        for place, x in zip(node.places(arrays), tangents)
        if type(x) is not ad.Zero and x.dtype != jax.dtypes.float0
    }
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    is_fixed = [zero.aval.dtype == jax.dtypes.float0 for zero in zeros]
    if not changes or all(is_fixed):
        return results, zeros
    given = node.given(list(map(jnp.asarray, arrays)))
    found = node.operation.pushed_forward(given, changes, node.applied)
    return results, [
        zero if fixed else x.astype(zero.aval.dtype)
        for x, zero, fixed in zip(found, zeros, is_fixed)
    ]


def _transposed(cotangents: Sequence[Any], *arrays: Any, node: Node) -> list[Any]:
    """JAX's cotangents are the conjugates of ours. What it asks for is linear, so zeros will do."""
    places = node.places(arrays)
    wanted = {i: x.aval for i, x in zip(places, arrays) if ad.is_undefined_primal(x)}
    known = [ad.zeros_like_aval(x.aval) if i in wanted else x for i, x in zip(places, arrays)]
    seeds = {i: _as_slope(x).conj() for i, x in enumerate(cotangents) if type(x) is not ad.Zero}
    seeds = {i: Batched(seed) if node.has_members(i) else seed for i, seed in seeds.items()}
    unmapped = [place for place in wanted if node.count is not None and place not in node.mapped]
    shared = set(map(node.operation.opened_for, unmapped))

    def applied(operation: Any, given: Sequence[Any]) -> Sequence[Any]:
        keys = enumerate(operation.keys[operation.open])
        summed = frozenset(i for i, key in keys if (operation.open, key) in shared)
        if operation.open:
            return replace(node, summed=summed).applied(operation, given)
        results = replace(node, summed=frozenset()).applied(operation, given)
        return [x.sum(0) if i in summed else x for i, x in enumerate(results)]

    given = node.given(list(map(jnp.asarray, known)))
    found = node.operation.pulled_back(given, seeds, list(wanted) if seeds else [], applied)
    for place, gradient in found.items():
        if any(wanted[place].sharding.spec):
            gradient = jax.sharding.reshard(gradient, wanted[place].sharding)
        found[place] = gradient.conj().astype(wanted[place].dtype)
    return [found.get(place) for place in places]


def _batched(arrays: Sequence[Any], axes: Sequence[int | None], *, node: Node) -> Any:
    """An axis that is mapped already is merged with the new one, as a launch has only one."""
    outer = next(x.shape[axis] for x, axis in zip(arrays, axes) if axis is not None)
    inner, mapped, merged = node.count, set(node.mapped), []
    count = outer if inner is None else outer * inner
    for place, x, axis in zip(node.places(arrays), arrays, axes):
        if axis is not None or place in node.mapped:
            x = batching.bdim_at_front(x, axis, outer)
            if inner is not None:
                x = x if place in node.mapped else jnp.repeat(x[:, np.newaxis], inner, axis=1)
                x = x.reshape(count, *x.shape[2:])
            mapped.add(place)
        merged.append(x)
    whole = replace(node, count=count, mapped=frozenset(mapped), summed=frozenset())
    results = apply(whole, merged)
    split = [x if inner is None else x.reshape(outer, inner, *x.shape[1:]) for x in results]
    return [x.sum(1) if i in node.summed else x for i, x in enumerate(split)], [0] * len(split)


ad.primitive_jvps[shader_p] = _jvp
ad.primitive_transposes[shader_p] = _transposed
batching.primitive_batchers[shader_p] = _batched
mlir.register_lowering(shader_p, partial(_lowered, False), platform="cpu")
mlir.register_lowering(shader_p, partial(_lowered, True), platform="cuda")
