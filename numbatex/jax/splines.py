"""The prefilter as a primitive of JAX, and what else ``nt.ndimage`` asks of its arrays."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from numbatex.handle import Device
from numbatex.jax.arguments import canonical, copied, is_operand
from numbatex.resamplers import filter_slopes, prefilter
from numbatex.resamplers.prefilter import Prefilter
from numbatex.runtime import adapters, interop, streams
from numbatex.runtime.adapters import JAX, NUMBA

prefilter_p = Primitive("numbatex_prefilter")


def _filtered(device: Device, samples: Any, plan: Prefilter) -> Any:
    return prefilter_p.bind(samples, plan=filter_slopes.as_text(plan), device=device)


@prefilter_p.def_abstract_eval
def _result(samples: Any, *, plan: str, device: Device) -> Any:
    shape = filter_slopes.from_text(plan).result_shape(samples.shape)
    whole = jax.NamedSharding(samples.sharding.mesh, jax.P())
    return samples.update(shape=shape, weak_type=False, sharding=whole)


def _passes(on_gpu: bool, samples: Any, *, plan: str, device: Device) -> Any:
    own = filter_slopes.from_text(plan)
    if not samples.size:
        return jnp.zeros(own.result_shape(samples.shape), samples.dtype)
    if any((sharding := jax.typeof(samples).sharding).spec):
        samples = jax.sharding.reshard(samples, jax.NamedSharding(sharding.mesh, jax.P()))
    for axis in own.extensions:
        samples = prefilter.traced_pass(own, axis, samples, on_gpu, device)
    return samples


@partial(jax.jit, static_argnames=("plan", "device"))
def _compiled(samples: Any, *, plan: str, device: Device) -> Any:
    return prefilter_p.bind(samples, plan=plan, device=device)


@prefilter_p.def_impl
def _eagerly(samples: Any, **parameters: Any) -> Any:
    with jax.disable_jit(False):
        return _compiled(samples, **parameters)


def _jvp(tangent: Any, samples: Any, *, plan: str, device: Device) -> Any:
    return _filtered(device, tangent, filter_slopes.linear_part(filter_slopes.from_text(plan)))


def _transposed(cotangent: Any, samples: Any, *, plan: str, device: Device) -> list[Any]:
    if type(cotangent) is ad.Zero:
        return [None]
    own, filtered = filter_slopes.from_text(plan), partial(_filtered, device)
    gradient = filter_slopes.pulled_back(own, cotangent, filtered, jnp.concatenate)
    sharding = samples.aval.sharding
    return [jax.sharding.reshard(gradient, sharding) if any(sharding.spec) else gradient]


def _batched(arrays: Sequence[Any], axes: Sequence[int], *, plan: str, device: Device) -> Any:
    batched = filter_slopes.batched(filter_slopes.from_text(plan))
    return _filtered(device, jnp.moveaxis(arrays[0], axes[0], 0), batched), 0


ad.defjvp(prefilter_p, _jvp)
ad.primitive_transposes[prefilter_p] = _transposed
batching.primitive_batchers[prefilter_p] = _batched
for _platform in ("cpu", "cuda"):
    _lowering = mlir.lower_fun(partial(_passes, _platform == "cuda"), multiple_results=False)
    mlir.register_lowering(prefilter_p, _lowering, platform=_platform)


class JaxArrays:
    """See ``interp.frameworks.Arrays``."""

    owns, canonical = staticmethod(is_operand), staticmethod(canonical)
    concatenated = staticmethod(jnp.concatenate)

    def __init__(self, given: Sequence[Any], device: Device, stream: object) -> None:
        if stream is not None:
            raise TypeError(
                "stream= does not apply while JAX traces a call: JAX chooses the stream."
            )
        self.device = device

    def adopted(self, array: Any, may_change: bool = True) -> Any:
        if is_operand(array):
            return array
        library = adapters.of(array)
        if library is NUMBA and not may_change:
            return JAX.from_numba(array, 0)
        if library.is_on_gpu(array) or library.requires_grad(array):
            raise TypeError(
                f"a {type(array).__name__} was passed beside an array that JAX is tracing, and JAX "
                "cannot follow it. Pass jax.dlpack.from_dlpack(array)."
            )
        return copied(np.asarray(interop.as_view(array, streams.DEFAULT)))

    def converted(self, array: Any, dtype: str) -> Any:
        return array.astype(canonical(jnp.dtype(dtype)))

    def complex(self, real: Any, imaginary: Any) -> Any:
        return jax.lax.complex(real, imaginary)

    def filtered(self, samples: Any, plan: Prefilter) -> Any:
        return _filtered(self.device, samples, plan)

    def require_fillable(self, name: str, out: Any) -> None:
        raise TypeError(
            f"{name}= cannot be an array while JAX traces a call, as nothing can be written in "
            "place. Use the result."
        )

    def returned(self, result: Any, out: Any = None) -> Any:
        return result
