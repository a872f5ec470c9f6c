"""``nt.vjp``, ``nt.jvp`` and ``nt.value_and_grad``."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numbatex.derivatives import directions, extremes, operands
from numbatex.derivatives.calls import Call, Derivative
from numbatex.derivatives.request import Seed
from numbatex.shaders.shader import Shader


class Vjp(Derivative):
    """What :func:`vjp` returns."""

    def __call__(self, *arguments: object, cotangent: Any, **keywords: Any) -> Any:
        if keywords.get("out") is not None:
            raise TypeError("a vjp makes its gradients, and takes no out=. Leave it out.")
        call = self.described(arguments, keywords)
        own, others = directions.split_cotangent(cotangent, len(call.outputs))
        if not own or own[0] is None:
            return call.gradients(None, None, others, has_result=bool(own))[1]
        if call.shape is None and call.reduce is None and operands.is_array(own[0]):
            shape = operands.without_axis(tuple(own[0].shape), call.channel_axis)
            call = replace(call, shape=shape)
        seed, given = directions.seed_for(call, own[0]), own[0]
        if call.reduce in extremes.KINDS:
            seed, given = _shared(call, seed, given)[1:]
        return call.gradients(seed, given, others)[1]


def _shared(call: Call, seed: Seed, cotangent: Any) -> tuple[Any, Seed, Any]:
    """The extreme, and the cotangents of the elements."""
    extreme = extremes.Extreme(call)
    if seed.channels != extreme.channels or None in seed.axes[:-1]:
        raise ValueError(
            f'with reduce="{call.reduce}" each channel has its own extreme, and the result has '
            f"shape {tuple(extreme.best.shape)}. Use nt.vjp, with a cotangent of that shape."
        )
    return extreme.best, *extreme.cotangents(cotangent)


class ValueAndGrad(Derivative):
    """What :func:`value_and_grad` returns."""

    def __call__(self, *arguments: object, reduce: str = "sum", **keywords: Any) -> tuple[Any, Any]:
        call = self.described(arguments, keywords | {"reduce": reduce or "sum"})
        if call.outputs:
            raise TypeError(
                "value_and_grad is for a shader with one result, and this call has an nt.Output. "
                "Use nt.vjp, with a cotangent for each result."
            )
        if call.reduce not in extremes.KINDS:
            return call.gradients(Seed(()), 1.0, total=call.reduce)
        best, seed, shares = _shared(call, Seed(()), 1.0)
        value = best if call.out is None and call.dtype is None else call.value()
        return value, call.gradients(seed, shares)[1]


class Jvp(Derivative):
    """What :func:`jvp` returns."""

    def __call__(self, *arguments: object, tangent: Any, **keywords: Any) -> tuple[Any, Any]:
        call = self.described(arguments, keywords)
        tangents = directions.tangents(call, tangent)
        value = call.value()
        if call.reduce in extremes.KINDS:
            return value, extremes.Extreme(call).tangent(call.unreduced().tangents(tangents))
        return value, call.tangents(tangents)


def vjp(shader: Shader, wrt: str | Sequence[str]) -> Vjp:
    """Reverse mode: a function that gives the gradients for a cotangent of the shader's results.

    Call it with the shader's arguments and keywords, and with ``cotangent=``. That has the shape
    of the result, or is a tuple if there are several.

    :param wrt: A parameter's name, or a tuple of names, which gives a tuple of gradients.
    """
    return Vjp(shader, wrt)


def jvp(shader: Shader, wrt: str | Sequence[str]) -> Jvp:
    """Forward mode: a function that gives the shader's results, and their changes along a tangent.

    Call it with the shader's arguments and keywords, and with ``tangent=``, which has the shape of
    the argument.

    :param wrt: A parameter's name, or a tuple of names, which takes a tuple of tangents.
    """
    return Jvp(shader, wrt)


def value_and_grad(shader: Shader, wrt: str | Sequence[str]) -> ValueAndGrad:
    """A function that gives the sum of all that the shader returns, and the gradient of that sum.

    Call it with the shader's arguments and keywords. ``reduce=`` chooses another reduction.

    :param wrt: A parameter's name, or a tuple of names, which gives a tuple of gradients.
    """
    return ValueAndGrad(shader, wrt)
