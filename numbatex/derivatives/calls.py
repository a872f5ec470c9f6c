"""A shader's call on the host, and the calls that give its derivatives."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from numbatex.derivatives import operands
from numbatex.derivatives.family import Family
from numbatex.derivatives.members import Launcher, Summed, launched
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
from numbatex.shaders.outputs import Options, Share, checked_shape, flattened, leaf_names
from numbatex.spec.geometry import Shape

#: A tangent for each of some places.
Direction = Mapping[int, Any]


def kept_axes(options: Options, rank: int) -> tuple[int, ...]:
    """The axes of the elements that the result has too."""
    if options.reduce is None or options.axis is None:
        return () if options.reduce else tuple(range(rank))
    reduced = np.lib.array_utils.normalize_axis_tuple(options.axis, rank, "axis")
    return tuple(axis for axis in range(rank) if axis not in reduced)


def stored_as(dtype: np.dtype | None, reduce: str | None) -> np.dtype | None:
    """The dtype that each element is converted to, if the call asks for one."""
    return dtype if dtype is None or not reduce or dtype in (np.float64, np.complex128) else None


@dataclass(frozen=True)
class Call:
    family: Family
    arguments: tuple[object, ...]
    options: Options
    out: Any = None
    device: Any = None
    stream: object = None
    #: How many members a batch has, if it is one.
    count: int | None = None
    #: It makes the launch that gives the results.
    launch: Callable[..., Any] = launched
    #: A framework's stand-in for ``Shader.run``, in that launch and in any that prepare for it.
    launcher: Launcher | None = None
    #: The places whose gradients are summed over all the members, or over those that share them.
    summed: tuple[tuple[int, Share | None], ...] = ()
    #: The places of each ``Output`` that ``wrt`` names. It only gives the shape of a gradient.
    blanks: Places = ()

    @cached_property
    def leaves(self) -> tuple[Any, ...]:
        return tuple(flattened(self.arguments))

    @cached_property
    def outputs(self) -> Places:
        places = (i for i, leaf in enumerate(self.leaves) if isinstance(leaf, Output))
        return tuple(place for place in places if place not in self.blanks)

    @property
    def where(self) -> dict[str, Any]:
        return {"device": self.device, "stream": self.stream, "launcher": self.launcher}

    @cached_property
    def extents(self) -> Shape:
        shape = self.options.shape
        if shape is None and self.out is not None and not self.options.reduce:
            shape = operands.without_axis(tuple(self.out.shape), self.options.channel_axis)
        if shape is None:
            raise TypeError("this call needs to know the shader's elements: pass shape=(h, w).")
        return checked_shape(shape)

    @cached_property
    def kept(self) -> tuple[int, ...]:
        return kept_axes(self.options, len(self.extents))

    @property
    def stored(self) -> np.dtype | None:
        dtype = self.options.dtype if self.out is None else operands.dtype_of(self.out)
        return stored_as(dtype, self.options.reduce)

    def names(self) -> Iterator[str]:
        for pair in zip(self.family.parameters, self.arguments):
            yield from leaf_names(*pair)

    def name_at(self, place: int) -> str:
        return list(self.names())[place]

    def unreduced(self) -> "Call":
        return replace(self, options=Options(self.extents, self.stored, None), out=None)

    def _conformed(self, what: str, given: Any, argument: Any, copies: bool = False) -> Any:
        arrays = (x for x in self.leaves if operands.is_array(x) and not isinstance(x, Output))
        beside = next(arrays, 0.0)
        return operands.conformed(what, given, argument, copies, beside, self.count, **self.where)

    def _run(
        self,
        stages: Sequence[Gradients],
        directions: Sequence[Direction],
        by_place: Mapping[int, object],
        further: dict[str, object],
        options: Options,
        out: Any = None,
    ) -> Any:
        """``by_place`` replaces some arguments. ``further`` follows them, and then the tangents."""
        for number, direction in enumerate(directions):
            for place, given in direction.items():
                what = f"the tangent of {self.name_at(place)}"
                further[f"{what} ({number + 1})"] = self._conformed(what, given, self.leaves[place])
        textures = ((i, leaf) for i, leaf in enumerate(self.leaves) if isinstance(leaf, Texture))
        request = Request(
            len(self.arguments),
            tuple((place, self.leaves[place].dtype) for place in self.outputs),
            tuple((i, odd) for i, texture in textures if any(odd := operands.oddity(texture))),
            None if (stored := self.stored) is None else stored.str,
            (*stages, *(Tangents(tuple(direction)) for direction in directions)),
        )
        shader = self.family.member(request, self.names, list(further))
        own = replaced(self.arguments, by_place) if by_place else self.arguments
        arguments = *own, *further.values()
        return self.launch(shader, arguments, options, self.count, out, **self.where)

    def value(self) -> Any:
        """What the shader gives, without any of its effects."""
        return self._run((), (), {}, {}, self.options, self.out)

    def tangents(self, directions: Sequence[Direction]) -> Any:
        """The derivative of the results along each of the directions in turn."""
        outputs = {place: operands.shadow_of(self.leaves[place]) for place in self.outputs}
        options = self.options._replace(shape=self.extents, dtype=None, channel_axis=None)
        return self._run((), directions, outputs, {}, options)

    def gradients(
        self,
        stage: Gradients,
        cotangent: object,
        others: Sequence[Any] = (),
        directions: Sequence[Direction] = (),
    ) -> tuple[Any, Sequence[Any]]:
        """The value if the stage asks for it, and the gradients or their derivative.

        ``others`` has the cotangents of the outputs, and None where there is none.
        """
        copies = self.family.copies_cotangents
        passed = {
            place: self._conformed("the cotangent", given, self.leaves[place], copies)
            for place, given in zip(self.outputs, others)
            if given is not None
        }
        stages = [stage._replace(seeded=tuple(passed), has_copies=copies)]
        terms = math.prod(n for axis, n in enumerate(self.extents) if axis not in self.kept)
        is_double = self._is_double(stage.places, cotangent)
        further = {
            "cotangent": 0.0 if stage.seed is None else cotangent,
            "factor": 1 / max(terms, 1) if self.options.reduce == "mean" else 1.0,
        }
        shares = dict(self.summed)
        for place in stage.places:
            shadow = operands.shadow_of(self.leaves[place], is_double)
            further[f"gradient {place}"] = (
                Summed(shadow, shares[place]) if place in shares else shadow
            )
        value = (self.options, self.out) if stage.total else (Options(self.extents, None, None),)
        try:
            results = self._run(stages, directions, passed, further, *value)
        except CotangentIsWrittenError:
            self.family.copies_cotangents = True
            return self.gradients(stage, cotangent, others, directions)
        results = results if isinstance(results, tuple) else (results,)
        return results[0], results[-len(stage.places) :]

    def _is_double(self, places: Places, cotangent: object) -> bool:
        """Whether the gradient of a Python float gets 64 bits."""
        if not any(isinstance(self.leaves[place], float | complex) for place in places):
            return False
        arrays = [x for x in (*self.leaves, cotangent) if operands.is_array(x)]
        dtypes = [*map(operands.dtype_of, arrays), self.stored]
        has_double = any(x is not None and x in (np.float64, np.complex128) for x in dtypes)
        return has_double or self.family.shader._settings.double

    def seed(self, cotangent: Any) -> Seed:
        """How the cotangent of the function's own result is laid out."""
        if not (isinstance(cotangent, operands.NUMBER) or operands.is_array(cotangent)):
            raise TypeError(f"a cotangent is an array or a number, and got {cotangent!r:.80}.")
        given, axes = tuple(getattr(cotangent, "shape", ())), list[int | None](self.kept)
        wanted, channels = tuple(self.extents[axis] for axis in self.kept), None
        channel_axis = -1 if self.options.channel_axis is None else self.options.channel_axis
        has_channels = len(given) > len(wanted)
        if (operands.without_axis(given, channel_axis) if has_channels else given) != wanted:
            raise ValueError(
                f"the cotangent has shape {given}, and the result has shape {wanted}, apart from "
                "any channels. Give it the result's shape."
            )
        if has_channels:
            axes.insert(channel_axis % len(given), None)
            channels = given[channel_axis]
        return Seed(tuple(axes), channels, operands.dtype_of(cotangent).kind == "c")
