"""``nt.vjp``, ``nt.jvp`` and ``nt.value_and_grad``."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from numbatex.derivatives import extremes, operands
from numbatex.derivatives.calls import Call
from numbatex.derivatives.family import Family
from numbatex.derivatives.request import Gradients, Seed
from numbatex.errors import KernelMisuseError
from numbatex.runtime.untraced import untraced
from numbatex.shaders import frameworks
from numbatex.shaders.new_arrays import replaced
from numbatex.shaders.outputs import flattened
from numbatex.shaders.shader import Shader, checked_options
from numbatex.spec import checks

_OPTIONS = "shape", "dtype", "channel_axis", "reduce", "axis"


class Derivative:
    def __init__(self, shader: Shader, wrt: str | Sequence[str]) -> None:
        if not isinstance(shader, Shader):
            raise TypeError(
                f"a derivative is taken of a shader, and got a {type(shader).__name__}. Pass a "
                "function under @nt.shader."
            )
        self._family, self._is_tuple = Family(shader), isinstance(wrt, tuple | list)
        self._wrt: tuple[str, ...] = tuple(wrt) if self._is_tuple else (wrt,)  # type: ignore[assignment]
        for name in self._wrt:
            checks.choice("wrt", name, self._family.parameters)
        if not self._wrt or len(set(self._wrt)) < len(self._wrt):
            raise ValueError(f"wrt={wrt!r} must name at least one parameter, and each only once.")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._family.shader, self._wrt if self._is_tuple else self._wrt[0])

    def _described(
        self, arguments: tuple[object, ...], keywords: dict[str, Any], direction: object = ()
    ) -> tuple[Call, Any]:
        """The call, and the places that ``wrt`` names, nested as the gradients will be."""
        parameters = self._family.parameters
        options = checked_options(*(keywords.pop(name, None) for name in _OPTIONS))
        out, device, stream = (keywords.pop(name, None) for name in ("out", "device", "stream"))
        if keywords or len(arguments) != len(parameters):
            arguments = self._family.shader._completed(arguments, keywords)
        frameworks.refuse_tracked("a derivative's call", (arguments, out, direction))
        call = Call(self._family, arguments, options, out, device, stream)
        if "jax" in sys.modules and frameworks.is_for_jax((arguments, direction), out):
            call = frameworks.for_jax().for_derivative(call, direction)
        places = replaced(arguments, {i: i for i in range(len(call.leaves))})
        chosen = tuple(places[parameters.index(name)] for name in self._wrt)
        blanks = tuple(i for i in call.outputs if i in flattened(chosen) and isinstance(self, Vjp))
        call = replace(call, blanks=blanks) if blanks else call
        for place in (place for place in flattened(chosen) if place not in blanks):
            operands.require_differentiable(call.leaves[place], partial(call.name_at, place))
        return call, chosen if self._is_tuple else chosen[0]


def _gradients(
    call: Call, chosen: Any, seed: Seed | None, *cotangents: Any, **stage: Any
) -> tuple[Any, Any]:
    value, found = call.gradients(Gradients(tuple(flattened(chosen)), seed, **stage), *cotangents)
    return value, replaced((chosen,), dict(enumerate(found)))[0]


def _shared(call: Call, seed: Seed, cotangent: Any) -> tuple[Any, Seed, Any]:
    """The extreme, and the cotangents of the elements."""
    if seed.is_complex:
        raise TypeError("the cotangent is complex, and an extreme is real. Pass its real part.")
    extreme = extremes.Extreme(call)
    if seed.channels != extreme.channels or None in seed.axes[:-1]:
        raise ValueError(
            f'with reduce="{call.options.reduce}" each channel has its own extreme, and the result '
            f"has shape {tuple(extreme.best.shape)}. Use nt.vjp, with a cotangent of that shape."
        )
    return extreme.best, *extreme.cotangents(cotangent)


def _split(cotangent: object, outputs: int) -> tuple[Sequence[Any], Sequence[Any]]:
    """That of the function's own result if there is one, and then those of the outputs."""
    items = cotangent if isinstance(cotangent, tuple) else (cotangent,)
    if not 0 <= len(items) - outputs <= 1 or all(item is None for item in items):
        raise TypeError(
            f"cotangent has {len(items)} items, and needs an array for the shader's own result, if "
            f"it has one, and for each of its {outputs} nt.Output. None may stand for some of them."
        )
    return items[: len(items) - outputs], items[len(items) - outputs :]


def _by_place(call: Call, places: Any, tangent: Any) -> Iterator[tuple[int, Any]]:
    if not isinstance(places, tuple):
        yield places, tangent
    elif not isinstance(tangent, tuple | list) or len(tangent) != len(places):
        names = ", ".join(map(call.name_at, flattened(places)))
        raise TypeError(f"tangent needs a tuple of {len(places)} for ({names}).")
    else:
        for pair in zip(places, tangent):
            yield from _by_place(call, *pair)


def _pulled_back(call: Call, chosen: Any, cotangent: Any, others: Sequence[Any]) -> Any:
    seed = call.seed(cotangent)
    if call.options.reduce in extremes.KINDS:
        seed, cotangent = _shared(call, seed, cotangent)[1:]
    return _gradients(call, chosen, seed, cotangent, others)[1]


class Vjp(Derivative):
    """What :func:`vjp` returns."""

    @untraced
    def __call__(self, *arguments: object, cotangent: Any, **keywords: Any) -> Any:
        call, chosen = self._described(arguments, keywords, cotangent)
        if call.out is not None:
            raise TypeError("a vjp makes its gradients, and takes no out=. Leave it out.")
        (own, others), options = _split(cotangent, len(call.outputs)), call.options
        if not own or own[0] is None:
            return _gradients(call, chosen, None, None, others, has_result=bool(own))[1]
        if options.shape is not None or options.reduce or not operands.is_array(own[0]):
            return _pulled_back(call, chosen, own[0], others)
        shape = operands.without_axis(tuple(own[0].shape), options.channel_axis)
        try:
            shaped = replace(call, options=options._replace(shape=shape))
            return _pulled_back(shaped, chosen, own[0], others)
        except (KernelMisuseError, IndexError) as error:
            error.add_note(
                f"The shape {shape} was taken from the cotangent. If that has channels, pass "
                "shape= or channel_axis=."
            )
            raise


class ValueAndGrad(Derivative):
    """What :func:`value_and_grad` returns."""

    @untraced
    def __call__(self, *arguments: object, reduce: str = "sum", **keywords: Any) -> tuple[Any, Any]:
        call, chosen = self._described(arguments, keywords | {"reduce": reduce or "sum"})
        if call.outputs:
            raise TypeError(
                "value_and_grad is for a shader with one result, and this call has an nt.Output. "
                "Use nt.vjp, with a cotangent for each result."
            )
        if call.options.reduce not in extremes.KINDS:
            return _gradients(call, chosen, Seed(()), 1.0, total=call.options.reduce)
        best, seed, shares = _shared(call, Seed(()), 1.0)
        gradients = _gradients(call, chosen, seed, shares)[1]
        return best if call.out is None and call.options.dtype is None else call.value(), gradients


class Jvp(Derivative):
    """What :func:`jvp` returns."""

    @untraced
    def __call__(self, *arguments: object, tangent: Any, **keywords: Any) -> tuple[Any, Any]:
        call, chosen = self._described(arguments, keywords, tangent)
        if call.options.channel_axis not in (None, -1, len(call.kept)):
            raise ValueError(
                f"channel_axis={call.options.channel_axis} would give the value another layout "
                "than its tangent, which has its channels last. Pass an out like that."
            )
        directions = [dict(_by_place(call, chosen, tangent))]
        if call.options.reduce in extremes.KINDS:
            change = extremes.Extreme(call).tangent(call.unreduced().tangents(directions))
        else:
            change = call.tangents(directions)
        return call.value(), change  # The value comes last, as out may be an argument too.


def vjp(shader: Shader, wrt: str | Sequence[str]) -> Vjp:
    """Reverse mode: a function that gives the gradients for a cotangent of the shader's results.

    Call it with the shader's arguments and keywords, and with ``cotangent=``. That has the shape
    of the result, or is a tuple if there are several. If the shader is linear in an array that
    ``wrt`` names, pass an :class:`Output` of its shape in its place.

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
