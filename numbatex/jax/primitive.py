"""A shader's operations as one primitive of JAX, and how it is run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import mlir

from numbatex.derivatives.members import Batched, Launcher
from numbatex.handle import CPU, Device
from numbatex.jax import launches
from numbatex.jax.arguments import Constant, Number, canonical, is_operand
from numbatex.shaders.outputs import Share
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
    #: Under ``vmap``, how many members there are. Nested maps are merged, as a launch has one axis.
    count: int | None = None
    #: How the members share the first axis at each of these places. Any other serves them all.
    mapped: Mapping[int, Share] = field(default_factory=dict)
    #: The same for the results that are sums over members, with None for a sum over them all. A
    #: copy of a shared array's gradient for each member could fill the memory.
    summed: Mapping[int, Share | None] = field(default_factory=dict)

    def __repr__(self) -> str:
        return self.name

    @property
    def handles(self) -> list[Constant]:
        return [x for x in self.constants.values() if isinstance(x, Constant)]

    @property
    def each(self) -> Share | None:
        """That of an array in which every member has a slice of its own."""
        return None if self.count is None else Share(1, self.count)

    def share_of(self, result: int) -> Share | None:
        return self.summed.get(result, self.each)

    def shared(self, array: Any, share: Share | None) -> Any:
        return array if share is None else Batched(array, None if share == self.each else share)

    def places(self, arrays: Sequence[Any]) -> list[int]:
        return [i for i in range(len(arrays) + len(self.constants)) if i not in self.constants]

    def given(self, arrays: Sequence[Any]) -> list[Any]:
        """The operation's operands."""
        found = {
            i: x.unchanged() if isinstance(x, Constant) else x for i, x in self.constants.items()
        }
        for place, array in zip(self.places(arrays), arrays):
            array = Number(array) if place in self.numbers else array
            found[place] = self.shared(array, self.mapped.get(place))
        return [found[place] for place in range(len(found))]

    def applied(self, operation: Any, given: Sequence[Any]) -> Sequence[Any]:
        """Another operation of the same call."""
        mapped = {
            i: x.share or Share(1, x.array.shape[0])
            for i, x in enumerate(given)
            if isinstance(x, Batched)
        }
        arrays = [_bare(x) for i, x in enumerate(given) if i not in self.constants]
        return apply(replace(self, operation=operation, mapped=mapped), arrays)

    def __call__(self, on_gpu: bool, launcher: Launcher, *arrays: Any) -> list[Any]:
        """JAX's caches hold a callable weakly. They would keep any other node's textures alive."""
        if self.device is not None and on_gpu == (self.device == CPU):
            raise ValueError(
                f"JAX runs the shader {self.name} on {'a GPU' if on_gpu else 'the CPU'}, and its "
                f"texture or device= is on {self.device!r}. Nothing is copied behind your back: "
                "make the texture with another device=, or move the arrays with jax.device_put."
            )
        operation = self.on_device(self.operation, on_gpu)
        where: dict[str, Any] = {"launcher": launcher}
        if self.summed:
            places = operation.keys[operation.open]
            where["summed"] = tuple((places[i], share) for i, share in self.summed.items())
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
        shape = (share.extent, *shape) if (share := node.share_of(i)) else shape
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
    launcher = partial(launches.at_once, device.local_hardware_id if on_gpu else CPU)
    found = node(on_gpu, launcher, *arrays)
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
    run = partial(node, on_gpu, partial(launches.lowered, emit, next(iter(gpus), None)))
    return mlir.lower_fun(run, multiple_results=True)(context, *operands)


def local_gpus() -> list[int]:
    return [device.local_hardware_id for device in jax.local_devices(backend="cuda")]


mlir.register_lowering(shader_p, partial(_lowered, False), platform="cpu")
mlir.register_lowering(shader_p, partial(_lowered, True), platform="cuda")
