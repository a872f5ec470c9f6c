"""A derivative's call on the host: what it asks for, and the shader calls that it is made of."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from numbatex.derivatives import operands
from numbatex.derivatives.request import (
    CotangentIsWrittenError,
    Gradients,
    Places,
    Request,
    Seed,
    Tangents,
)
from numbatex.host.texture import Texture
from numbatex.shaders.new_arrays import Output, replaced
from numbatex.shaders.outputs import checked_operation, checked_shape, flattened, leaf_names
from numbatex.shaders.shader import Shader
from numbatex.shaders.sources import Derived, parameters_of
from numbatex.spec import checks, formats
from numbatex.spec.geometry import Shape

_KEYWORDS = "out", "shape", "dtype", "channel_axis", "reduce", "axis", "device", "stream"


def _element(*arguments: Any) -> Any:
    """The lifter is imported only once a derivative has to be compiled."""
    from numbatex.derivatives.elements import derived

    return derived(*arguments)


class Derivative:
    def __init__(self, shader: Shader, wrt: str | Sequence[str]) -> None:
        if not isinstance(shader, Shader):
            raise TypeError(
                f"a derivative is taken of a shader, and got a {type(shader).__name__}. Pass a "
                "function under @nt.shader."
            )
        self.shader, self.parameters = shader, parameters_of(shader._source)
        self.is_tuple = isinstance(wrt, tuple | list)
        self.wrt: tuple[str, ...] = tuple(wrt) if self.is_tuple else (wrt,)  # type: ignore[assignment]
        for name in self.wrt:
            checks.choice("wrt", name, self.parameters)
        if not self.wrt or len(set(self.wrt)) < len(self.wrt):
            raise ValueError(f"wrt={wrt!r} must name at least one parameter, and each only once.")
        self._shaders: dict[Request, Shader] = {}
        #: Whether a call has shown that the cotangents of outputs have to be copied.
        self.copies_cotangents = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.shader, self.wrt if self.is_tuple else self.wrt[0])

    def described(self, arguments: tuple[object, ...], keywords: dict[str, Any]) -> "Call":
        others = {name: given for name, given in keywords.items() if name not in _KEYWORDS}
        if others or len(arguments) != len(self.parameters):
            arguments = self.shader._completed(arguments, others)
        leaves = tuple(flattened(arguments))
        places = replaced(arguments, {i: i for i in range(len(leaves))})
        chosen = tuple(places[self.parameters.index(name)] for name in self.wrt)
        checked_operation(keywords.get("reduce"), keywords.get("axis"))
        call = Call(self, arguments, leaves, chosen, **keywords)
        for place in call.places:
            operands.require_differentiable(call.leaves[place], partial(call.name_at, place))
        return call

    def shader_for(self, request: Request, call: "Call", further: Sequence[str]) -> Shader:
        if request not in self._shaders:
            make = partial(_element, request, [*call.names(), *further])
            source = Derived(self.shader._function, (*self.parameters, *further), make)
            settings = self.shader._settings
            # A loop that is run again must end in the same round, so nothing may be reordered.
            is_reversed = any(isinstance(stage, Gradients) for stage in request.stages)
            settings = settings._replace(fastmath=settings.fastmath and not is_reversed)
            self._shaders[request] = Shader(source, settings)
        return self._shaders[request]


@dataclass(frozen=True)
class Call:
    derivative: Derivative
    arguments: tuple[object, ...]
    leaves: tuple[Any, ...]
    #: For each name in ``wrt``, its place, or tuples of places that are nested as its argument is.
    chosen: tuple[Any, ...]
    out: Any = None
    shape: Any = None
    dtype: Any = None
    channel_axis: int | None = None
    reduce: Any = None
    axis: Any = None
    device: Any = None
    stream: object = None

    @property
    def places(self) -> Places:
        return tuple(flattened(self.chosen))

    @property
    def outputs(self) -> Places:
        return tuple(i for i, leaf in enumerate(self.leaves) if isinstance(leaf, Output))

    @property
    def where(self) -> dict[str, Any]:
        return {"device": self.device, "stream": self.stream}

    @property
    def extents(self) -> Shape:
        if self.shape is None:
            raise TypeError("this call needs to know the shader's elements: pass shape=(h, w).")
        return checked_shape(self.shape)

    @property
    def kept(self) -> tuple[int, ...]:
        """The axes of the elements that the result has too."""
        axes = range(len(self.extents))
        if self.reduce is None or self.axis is None:
            return () if self.reduce else tuple(axes)
        given = checks.integers("axis", self.axis)
        reduced = np.lib.array_utils.normalize_axis_tuple(given, len(axes), "axis")
        return tuple(axis for axis in axes if axis not in reduced)

    def names(self) -> Iterator[str]:
        for pair in zip(self.derivative.parameters, self.arguments):
            yield from leaf_names(*pair)

    def name_at(self, place: int) -> str:
        return list(self.names())[place]

    def conformed(self, what: str, given: Any, argument: Any, copies: bool = False) -> Any:
        arrays = (x for x in self.leaves if operands.is_array(x) and not isinstance(x, Output))
        return operands.conformed(what, given, argument, copies, next(arrays, None), **self.where)

    def run(
        self,
        stages: tuple[Tangents | Gradients, ...],
        by_place: Mapping[int, object],
        further: dict[str, object],
        **keywords: Any,
    ) -> Any:
        """``by_place`` replaces some arguments, and ``further`` follows them."""
        textures = ((i, leaf) for i, leaf in enumerate(self.leaves) if isinstance(leaf, Texture))
        request = Request(
            len(self.arguments),
            tuple((place, self.leaves[place].dtype) for place in self.outputs),
            tuple((i, odd) for i, texture in textures if any(odd := operands.oddity(texture))),
            self.stored,
            stages,
        )
        shader = self.derivative.shader_for(request, self, list(further))
        arguments = replaced(self.arguments, by_place) if by_place else self.arguments
        return shader(*arguments, *further.values(), **self.where, **keywords)

    @property
    def stored(self) -> str | None:
        """The name of the dtype that each element is converted to, if the call asks for one."""
        if self.dtype is None and self.out is None:
            return None
        dtype = formats.as_dtype(self.dtype) if self.out is None else operands.dtype_of(self.out)
        is_exact = dtype in (np.float64, np.complex128)
        return dtype.name if is_exact or not self.reduce else None

    def _keywords(self, *names: str) -> dict[str, Any]:
        return {name: given for name in names if (given := getattr(self, name)) is not None}

    def value(self) -> Any:
        """What the shader gives, without any of its effects."""
        return self.run((), {}, {}, **self._keywords(*_KEYWORDS[:-2]))

    def tangents(self, given: Sequence[object]) -> Any:
        outputs = {place: operands.shadow_of(self.leaves[place]) for place in self.outputs}
        further = {f"tangent {i}": tangent for i, tangent in enumerate(given)}
        shape = self.shape
        if shape is None:
            shape = operands.without_axis(tuple(self.out.shape), self.channel_axis)
        keywords = self._keywords("reduce", "axis")
        return self.run((Tangents(self.places),), outputs, further, shape=shape, **keywords)

    def gradients(
        self, seed: Seed | None, cotangent: object, others: Sequence[Any] = (), **options: Any
    ) -> tuple[Any, Any]:
        """The value, if ``options`` ask for a total, and the gradients as ``wrt`` nests them."""
        copies = self.derivative.copies_cotangents
        passed = {
            place: self.conformed("the cotangent", given, self.leaves[place], copies)
            for place, given in zip(self.outputs, others)
            if given is not None
        }
        stage = Gradients(self.places, seed, seeded=tuple(passed), has_copies=copies, **options)
        count = math.prod(n for axis, n in enumerate(self.extents) if axis not in self.kept)
        is_double = self._is_double(cotangent)
        further = {
            "cotangent": 0.0 if seed is None else cotangent,
            "factor": 1 / max(count, 1) if self.reduce == "mean" else 1.0,
            **{f"gradient {i}": operands.shadow_of(self.leaves[i], is_double) for i in self.places},
        }
        keywords = self._keywords(*_KEYWORDS[:-2]) if stage.total else {"shape": self.extents}
        try:
            results = self.run((stage,), passed, further, **keywords)
        except CotangentIsWrittenError:
            self.derivative.copies_cotangents = True
            return self.gradients(seed, cotangent, others, **options)
        results = results if isinstance(results, tuple) else (results,)
        nested = replaced(self.chosen, dict(enumerate(results[-len(self.places) :])))
        return results[0], nested if self.derivative.is_tuple else nested[0]

    def _is_double(self, cotangent: object) -> bool:
        """Whether the gradient of a Python float gets 64 bits."""
        if not any(isinstance(self.leaves[place], float | complex) for place in self.places):
            return False
        arrays = [x for x in (*self.leaves, cotangent) if operands.is_array(x)]
        dtypes = [*map(operands.dtype_of, arrays), self.stored]
        return self.derivative.shader._settings.double or any(
            dtype in ("float64", "complex128") for dtype in dtypes if dtype
        )

    def unreduced(self) -> "Call":
        return replace(self, out=None, dtype=self.stored, reduce=None, axis=None)
