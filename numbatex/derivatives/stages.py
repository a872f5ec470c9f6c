"""Applying the modes to a program in turn, and giving it the arguments that each one needs."""

import operator
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from numbatex.derivatives import jacobians, preparing, sites
from numbatex.derivatives.activity import refuse
from numbatex.derivatives.forward import Forward
from numbatex.derivatives.memory import Memory
from numbatex.derivatives.modes import Mode
from numbatex.derivatives.request import (
    CotangentIsWrittenError,
    Gradients,
    Places,
    Request,
    Seed,
    Tangents,
    slope_dtype,
)
from numbatex.derivatives.reverse import Reverse
from numbatex.derivatives.steps import assign, cast, copied, mapped, new_names, recall
from numbatex.derivatives.terms import Cell
from numbatex.ir.kinds import Array
from numbatex.ir.program import (
    F32,
    ArrayValue,
    ComplexValue,
    HandleValue,
    Program,
    Step,
    Value,
    all_steps,
    leaves,
    symbol_of,
)
from numbatex.lifting import arrays, calls, numbers
from numbatex.lifting.builder import Builder, Options
from numbatex.lifting.passes.accesses import Accesses
from numbatex.lifting.references import References
from numbatex.lifting.results import Types
from numbatex.lifting.symbols import Thing, like
from numbatex.shaders.outputs import flattened
from numbatex.shaders.specialisations import Specialisations
from numbatex.spec.formats import as_seen, part_dtype


def channels_of(result: Thing) -> tuple[Thing, ...]:
    return result if isinstance(result, tuple) else (result,)


class Derivation:
    """Applies a request's stages to a program, one after another."""

    def __init__(
        self, kernels: Specialisations, request: Request, names: Sequence[str], types: Types
    ) -> None:
        self._dialect, self._names, self._request = kernels.dialect, names, request
        self._options = Options(kernels)
        self._further: Iterator[Any] = iter(types[request.arity :])
        #: Those of the further arguments, with each float's in the precision that is needed.
        self.types: list[Any] = []

    def start(self, program: Program) -> None:
        self.program = preparing.normalised(program)
        self.p = Builder(program.name, self._options, References(), calls.call)
        self.outputs = {self._at(place).value for place, _ in self._request.outputs}
        self._oddities = {self._at(place).value: odd for place, odd in self._request.oddities}
        first, wanted = next(iter(self._request.stages), None), self.outputs
        if isinstance(first, Gradients):  # A result with no cotangent is one more effect.
            wanted = {self._at(place).value for place in first.seeded}
            self.program.result = self.program.result if first.seed else None
        self.program = preparing.without_effects(self.program, wanted)

    def _at(self, place: int) -> Any:
        return list(flattened(tuple(self.program.arguments.values())[1:]))[place]

    def _argument(self, dtype: np.dtype = F32) -> Any:
        """The next of the further arguments. If it is a number, it gets that dtype."""
        kind = next(self._further)
        if isinstance(kind, self._dialect.types.Array):
            symbol = symbol_of(
                self.p, Array(as_seen(self._dialect.dtype_of(kind.dtype)), kind.ndim)
            )
        else:
            symbol, kind = symbol_of(self.p, dtype), self._dialect.scalar_type(dtype)
        self.types.append(kind)
        self.program.arguments = self.program.arguments | {f"d{len(self.types)}": symbol}
        return symbol

    def _parts(self, given: Any, number: Any) -> list[Value]:
        """Of a number or of an array with no axes, for each part of ``number``."""
        loaded = arrays.load(self.p, given) if isinstance(given, ArrayValue) else given
        pairs = zip((*numbers.parts(loaded), 0.0), leaves(number))
        return [cast(self.p, part, slope_dtype(value.dtype)) for part, value in pairs]

    def _as_passed(self, place: int) -> ArrayValue:
        """An output's place holds an array of its derivatives."""
        output = self._at(place)
        return replace(output, kind=replace(output.kind, dtype=slope_dtype(output.kind.dtype)))

    def _mode(self, kind: Any, places: Places, further: Sequence[Any], seeded: Places) -> Any:
        chosen = [self._at(place) for place in places]
        shadows = {self._at(place).value: self._as_passed(place) for place in seeded}
        for symbol, shadow in zip(chosen, further):
            if isinstance(symbol, ArrayValue | HandleValue):
                shadows[symbol.value] = shadow
        return kind(
            self.p, self.program, self._oddities, leaves(tuple(chosen)), self.outputs, shadows
        )

    def _warn_of_dead_ends(self, mode: Mode, places: Places) -> None:
        for place in places:
            if line := mode.activity.dead_end(mode.nodes(leaves(self._at(place)))):
                warnings.warn_explicit(
                    f"the derivative by {self._names[place]} is zero. It reaches the result only "
                    "through integers, comparisons or the coordinates of a point fetch, as it does "
                    "here. To vary smoothly with a position, read with nt.interp.linear.",
                    UserWarning,
                    *line,
                )

    def _end_stage(self, result: Any, seeded: Places) -> None:
        """The outputs' places hold other arrays from here on."""
        passed = {self._at(place).value: self._as_passed(place) for place in seeded}

        def changed(symbol: Any) -> Any:
            if isinstance(symbol, tuple):
                return like(symbol, map(changed, symbol))
            return passed.get(symbol.value, symbol) if isinstance(symbol, ArrayValue) else symbol

        arguments = {name: changed(symbol) for name, symbol in self.program.arguments.items()}
        steps, self.p.steps = preparing.hoisted(self.p.steps), []
        self.program = Program(self.program.name, arguments, steps, result, is_lifted=True)

    def _places_of_outputs(self) -> Places:
        symbols = enumerate(flattened(tuple(self.program.arguments.values())[1:]))
        return tuple(i for i, x in symbols if isinstance(x, ArrayValue) and x.value in self.outputs)

    def _refuse_shared_stores(self, mode: Mode) -> None:
        accesses = Accesses(self.program)
        for step in all_steps(self.program.steps):
            is_store = step.opcode == "array_store" and mode.activity.is_active(
                Cell(step.inputs[0])
            )
            if is_store and not accesses.is_owned(step.inputs[0], step.place, False):
                raise refuse(
                    step,
                    "numbatex cannot prove that no two elements store to this place of an "
                    "nt.Output, and which one wins would have no derivative. Add into it with +=, "
                    "or index every store to it by the same items of `at`.",
                )

    def forward(self, stage: Tangents) -> None:
        chosen, outputs = list(map(self._at, stage.places)), self._places_of_outputs()
        further = [self._argument(getattr(symbol, "dtype", F32)) for symbol in chosen]
        mode = self._mode(Forward, stage.places, further, outputs)
        self._warn_of_dead_ends(mode, stage.places)
        self._refuse_shared_stores(mode)
        tangents: dict[Value, Value] = {}
        for symbol, given in zip(chosen, further):
            if isinstance(symbol, Value | ComplexValue):
                tangents.update(zip(leaves(symbol), self._parts(given, symbol)))
        mode.record(tangents)
        self._end_stage(mapped(self.program.result, mode.tangent), outputs)

    def _seeds(self, seed: Seed, cotangent: Any, factor: Value) -> list[tuple[Value, Value]]:
        p, at, found = self.p, list(leaves(next(iter(self.program.arguments.values())))), []
        for channel, number in enumerate(channels_of(self.program.result)):
            cell = cotangent
            for position in seed.axes:
                cell = arrays.take_inside(p, cell, channel if position is None else at[position])
            parts = self._parts(cell, number)
            found += [(v, p.call(operator.mul, x, factor)) for v, x in zip(leaves(number), parts)]
        return found

    def reverse(self, stage: Gradients) -> None:
        p, result = self.p, self.program.result
        self.program = preparing.with_deciding_sums_plain(self.program)
        if not self._dialect.is_cpu:
            self.program = preparing.with_fixed_rounding(self.program)
        dtype = F32 if result is None else slope_dtype(channels_of(result)[0].dtype)
        cotangent, factor = self._argument(dtype), self._argument(part_dtype(dtype))
        further = [self._argument() for _ in stage.places]
        if stage.seed is None:
            self.program.result = None
        if stage.total == "mean":
            factor = p.call(operator.truediv, factor, len(channels_of(result)))
        new_mode = partial(self._mode, Reverse, stage.places, further, stage.seeded)
        mode = new_mode()
        self._warn_of_dead_ends(mode, stage.places)
        self._refuse_shared_stores(mode)
        gradients = {
            value: partial(Cell(array.value, part).add, p, array)
            for place, array in zip(stage.places, further)
            if isinstance(symbol := self._at(place), Value | ComplexValue)
            for part, value in enumerate(leaves(symbol))
        }
        overwritten = self._overwritten(stage, mode.memory)

        # After a long loop, the result must be that of the second run too.
        kept = {value: Value(p, value.dtype) for value in leaves(result)} if stage.total else {}

        def seeds() -> list[tuple[Value, Value]]:
            for value, variable in kept.items():
                assign(p, variable, value)
            return self._seeds(stage.seed, cotangent, factor) if stage.seed else []

        def by_checkpoints() -> None:
            with p.inside(steps := list[Step]()):
                new_mode().record(seeds, gradients, overwritten, {}, list)
            p.steps += copied(steps, new_names(p, steps))

        # A further stage would have both forms to differentiate.
        is_alone = len(self._request.stages) == 1
        direct = jacobians.worthwhile(mode, self.program.result) if is_alone else {}
        mode.record(seeds, gradients, overwritten, direct, by_checkpoints)
        total = None
        if stage.total:
            result = mapped(result, lambda value: recall(p, kept[value]))
            total = p.call(sum, channels_of(result)[1:], channels_of(result)[0])
            if stage.total == "mean" and len(channels_of(result)) > 1:
                total = cast(p, p.call(operator.truediv, total, len(channels_of(result))), dtype)
        self._end_stage(total, stage.seeded)
        self.outputs = {array.value for array in further}

    def _overwritten(self, stage: Gradients, memory: Memory) -> set[Value]:
        stores = (step for step in all_steps(self.program.steps) if step.opcode == "array_store")
        stored = {root for step in stores for root in memory.roots(step.inputs[0])}
        roots = (self._at(place).value for place in stage.seeded)
        found = {
            r for r in roots if r in stored and not sites.is_written_once(r, self.program, memory)
        }
        if found and not stage.has_copies:
            raise CotangentIsWrittenError
        return found
