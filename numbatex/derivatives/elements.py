"""From a request and the types of a call to the element that computes a derivative."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numbatex.derivatives import finishing
from numbatex.derivatives.request import (
    Gradients,
    Request,
    Tangents,
)
from numbatex.derivatives.stages import Derivation, channels_of
from numbatex.derivatives.stand_ins import Reader
from numbatex.ir.program import (
    ArrayValue,
    HandleValue,
    Program,
)
from numbatex.lifting import elements, language
from numbatex.lifting.results import Element, Result, Types, Use
from numbatex.lifting.symbols import Refusal
from numbatex.shaders.outputs import flattened
from numbatex.shaders.specialisations import Specialisations
from numbatex.spec.geometry import Shape


def _with_dtypes(dialect: Any, types: Types, dtypes: dict[int, np.dtype]) -> Types:
    """The types, with other dtypes for the arrays at some places."""
    places = itertools.count()

    def changed(kind: Any) -> Any:
        if isinstance(kind, dialect.types.BaseTuple):
            named = getattr(kind, "instance_class", None)
            return dialect.types.BaseTuple.from_types(list(map(changed, kind)), named)
        dtype = dtypes.get(next(places))
        return kind if dtype is None else kind.copy(dtype=dialect.scalar_type(dtype))

    return tuple(map(changed, types))


def settled_types(dialect: Any, program: Program, given: Types) -> Types:
    """The given types, with each of the program's numbers in the precision that it needs."""
    symbols = tuple(program.arguments.values())[1:]
    return tuple(elements.settled(dialect, *pair) for pair in zip(given, symbols))


def lift_for_derivatives(
    kernels: Specialisations,
    rank: int,
    types: Types,
    stored: np.dtype | None,
    shapes: Sequence[Shape],
) -> Element:
    call = rank, types, stored, None, shapes, Reader()
    return elements.lift(kernels.function, kernels.options, kernels.dialect, *call)


def _with_dropped_writes(request: Request, primal: Element, made: Element) -> list[Use]:
    """The function would see its own writes through any other argument that shares that memory."""
    symbols = enumerate(flattened(tuple(primal.program.arguments.values())[1:]))
    places = [place for place, x in symbols if isinstance(x, ArrayValue | HandleValue)]
    outputs, uses = dict(request.outputs), list(made.uses)
    for i, (place, use) in enumerate(zip(places, primal.uses)):
        if use.writes and place not in outputs:
            uses[i] = Use(writes=True)
    return uses


def _check_result(request: Request, result: Result | None) -> None:
    if result is None and not request.outputs:
        raise Refusal(
            "this shader returns nothing and has no nt.Output, so it has no derivative. Pass an "
            "nt.Output in place of the array that it writes."
        )
    stage = request.stages[0] if request.stages else None
    if not isinstance(stage, Gradients):
        return
    is_complex = result and np.dtype(request.dtype or result.dtype).kind == "c"
    count = len(request.outputs) + (result is not None)
    if stage.has_result != (result is not None):
        raise TypeError(
            f"the shader has {count} result{'s' if count > 1 else ''}, and cotangent needs one "
            "item for each, in their order. Pass None for one that does not matter."
        )
    if result and stage.total and is_complex:
        raise TypeError("value_and_grad needs a real result. Return its real part, or use nt.vjp.")
    if result and stage.seed and stage.seed.is_complex and not is_complex:
        raise TypeError("the cotangent is complex, and the result is real. Pass its real part.")
    if result and stage.seed and not stage.total and stage.seed.channels != result.channels:
        has = "one number" if result.channels is None else f"{result.channels} channels"
        given = stage.seed.channels
        raise ValueError(
            f"the shader returns {has}, and the cotangent has "
            f"{'no axis for channels' if given is None else f'{given} channels'}. Give it the "
            "result's shape, and if that has channels, also pass shape= or channel_axis=."
        )


def derived(
    request: Request,
    names: Sequence[str],
    pinned: Element | None,
    kernels: Specialisations,
    rank: int,
    types: Types,
    stored: np.dtype | None,
    shapes: Sequence[Shape],
) -> Element:
    """``names`` has one for each place."""
    dialect, function = kernels.dialect, kernels.function
    own_types = _with_dtypes(dialect, types[: request.arity], dict(request.outputs))
    dtype = np.dtype(request.dtype) if request.dtype else None if request.stages else stored
    primal = pinned or lift_for_derivatives(kernels, rank, own_types, dtype, shapes)
    _check_result(request, primal.result)
    derivation = Derivation(kernels, request, names, types)
    with elements.readable_errors(function):
        derivation.start(primal.program)
        for stage in request.stages:
            derivation.forward(stage) if isinstance(stage, Tangents) else derivation.reverse(stage)
        p, program, result = derivation.p, derivation.program, primal.result
        if request.stages and program.result is not None:
            channels = channels_of(program.result)
            count = len(channels) if isinstance(program.result, tuple) else None
            result = Result(channels[0].dtype, count)
            converted = [language.convert(stored or result.dtype, p, x) for x in channels]
            program.result = tuple(converted) if count else converted[0]
            program.steps, p.steps = program.steps + p.steps, []
        elif request.stages:
            result = None
        program = finishing.finished(p, program, derivation.outputs)
    all_types = *settled_types(dialect, primal.program, types), *derivation.types
    is_current = (lambda: True) if pinned else primal.is_current
    made = elements.element_of(program, result, all_types, is_current, primal.fixed_extents)
    return replace(
        made,
        original=primal.program,
        uses=_with_dropped_writes(request, primal, made),
        advice=primal.advice,
        first_double=primal.first_double,
    )
