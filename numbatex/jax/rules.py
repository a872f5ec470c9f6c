"""The primitive under JAX's transformations. Each rule binds it again, for another operation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad, batching

from numbatex.derivatives import operands
from numbatex.derivatives.request import slope_dtype
from numbatex.jax.primitive import Node, apply, shader_p
from numbatex.shaders.outputs import Share


def _as_slope(array: Any) -> Any:
    array = jnp.asarray(array)
    return array.astype(slope_dtype(operands.dtype_of(array)))


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, node: Node) -> Any:
    results = apply(node, arrays)
    changes = {
        place: node.shared(_as_slope(x), node.mapped.get(place))
        for place, x in zip(node.places(arrays), tangents)
        if type(x) is not ad.Zero and jax.typeof(x).dtype != jax.dtypes.float0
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


def _repeats(count: int, share: Share) -> int:
    """How many times the members go through all the slices."""
    return count // max(share.run * share.extent, 1)


def _summed(array: Any, share: Share | None) -> Any:
    """Over the members that share each slice."""
    if share is None:
        return array.sum(0)
    shape = _repeats(len(array), share), share.extent, share.run, *array.shape[1:]
    return array.reshape(shape).sum((0, 2))


def _transposed(cotangents: Sequence[Any], *arrays: Any, node: Node) -> list[Any]:
    """JAX's cotangents are the conjugates of ours. For what is linear, zeros will do."""
    places = node.places(arrays)
    wanted = {i: x.aval for i, x in zip(places, arrays) if ad.is_undefined_primal(x)}
    node.operation.require_linear(list(wanted))
    known = [ad.zeros_like_aval(x.aval) if i in wanted else x for i, x in zip(places, arrays)]
    seeds = {i: _as_slope(x).conj() for i, x in enumerate(cotangents) if type(x) is not ad.Zero}
    seeds = {i: node.shared(seed, node.share_of(i)) for i, seed in seeds.items()}
    shares = {node.operation.opened_for(place): node.mapped.get(place) for place in wanted}

    def applied(operation: Any, given: Sequence[Any]) -> Sequence[Any]:
        own = [shares[operation.open, key] for key in operation.keys[operation.open]]
        if operation.open:
            summed = {i: share for i, share in enumerate(own) if share != node.each}
            return replace(node, summed=summed).applied(operation, given)
        results = replace(node, summed={}).applied(operation, given)
        return [x if share == node.each else _summed(x, share) for x, share in zip(results, own)]

    given = node.given(list(map(jnp.asarray, known)))
    found = node.operation.pulled_back(given, seeds, list(wanted) if seeds else [], applied)
    for place, gradient in found.items():
        if any(wanted[place].sharding.spec):
            gradient = jax.sharding.reshard(gradient, wanted[place].sharding)
        found[place] = gradient.conj().astype(wanted[place].dtype)
    return [found.get(place) for place in places]


def _batched(arrays: Sequence[Any], axes: Sequence[int | None], *, node: Node) -> Any:
    """The new members count slowest. An array is repeated only for a map between two of its own."""
    outer = next(x.shape[axis] for x, axis in zip(arrays, axes) if axis is not None)
    inner = 1 if node.count is None else node.count

    def widened(share: Share | None) -> Share:
        if share is None:
            return Share(inner, outer)
        return Share(share.run, outer * _repeats(inner, share) * share.extent)

    def merged(x: Any, share: Share | None) -> Any:
        if share is None:
            return x
        repeated = jnp.broadcast_to(x[:, np.newaxis], (outer, _repeats(inner, share), *x.shape[1:]))
        return repeated.reshape(widened(share).extent, *x.shape[2:])

    def split(x: Any, share: Share | None) -> Any:
        if share is None:
            return x
        parts = x.reshape(outer, _repeats(inner, share), share.extent, *x.shape[1:])
        return parts[:, 0] if parts.shape[1] == 1 else parts.sum(1, x.dtype)

    given, mapped = list(arrays), dict(node.mapped)
    for i, (place, axis) in enumerate(zip(node.places(arrays), axes)):
        if axis is not None:
            given[i] = merged(jnp.moveaxis(arrays[i], axis, 0), node.mapped.get(place))
            mapped[place] = widened(node.mapped.get(place))
    summed = {i: widened(share) for i, share in node.summed.items()}
    results = apply(replace(node, count=outer * inner, mapped=mapped, summed=summed), given)
    return [split(x, node.share_of(i)) for i, x in enumerate(results)], [0] * len(results)


ad.primitive_jvps[shader_p] = _jvp
ad.primitive_transposes[shader_p] = _transposed
batching.primitive_batchers[shader_p] = _batched
