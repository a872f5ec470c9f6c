"""Making and copying steps, for all the passes here.

Until ``finishing`` repairs it, a program may use a value wherever its step has already run, even
if another path could skip that step.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numbatex.ir.program import (
    ArrayValue,
    Block,
    ComplexValue,
    HandleValue,
    Held,
    Label,
    Program,
    Step,
    Value,
    all_steps,
)
from numbatex.lifting import numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.numbers import NumberType
from numbatex.lifting.symbols import Number, like

Renaming = Callable[[Value], Value]


def cast(p: Builder, number: Number, dtype: np.dtype) -> Value:
    return numbers.cast(p, number, NumberType(Value, dtype))


def plain(p: Builder, name: str, *operands: Value) -> Value:
    """The result has the type of the last operand."""
    return p.record("plain", list(operands), Value(p, operands[-1].dtype), name)


def assign(p: Builder, variable: Value, number: Number, ndim: int | None = None) -> None:
    value = number if isinstance(number, Value) else cast(p, number, variable.dtype)
    p.record("assign", [value], variable, ndim)


def recall(p: Builder, variable: Value, ndim: int | None = None) -> Value:
    return p.record("recall", [variable], Value(p, variable.dtype), ndim)


def add_to_total(p: Builder, total: Value, excess: Value, term: Value) -> None:
    """Kahan's sum, in two variables, so that a loop of any length keeps float32's digits."""
    before, corrected = recall(p, total), plain(p, "sub", term, recall(p, excess))
    after = plain(p, "add", before, corrected)
    error = plain(p, "sub", plain(p, "sub", after, before), corrected)
    is_finite = numbers.compare(p, "lt", plain(p, "abs", error), math.inf)
    assign(p, total, after)
    assign(p, excess, numbers.choose(p, is_finite, error, 0.0))


def name_of(step: Step) -> str:
    """The operation, whether it is a shader's own or a rule's."""
    return step.options[0] if step.opcode == "plain" else step.opcode


def mapped(symbol: Any, rename: Renaming) -> Any:
    match symbol:
        case Value():
            return rename(symbol)
        case ArrayValue() | HandleValue():
            return replace(symbol, value=rename(symbol.value))
        case ComplexValue(real=real, imag=imag):
            return ComplexValue(rename(real), rename(imag))
        case tuple():
            return like(symbol, [mapped(item, rename) for item in symbol])
    return symbol


def renamed(step: Step, rename: Renaming) -> Step:
    """It leaves the steps within the step as they are."""
    options = step.options
    if step.opcode == "opaque":
        held, *rest = options
        arguments, result = mapped((held.value.arguments, held.value.result), rename)
        options = Held(replace(held.value, arguments=arguments, result=result), held.text), *rest
    inputs, outputs = (tuple(map(rename, values)) for values in (step.inputs, step.outputs))
    return replace(step, inputs=inputs, outputs=outputs, options=options)


def with_blocks(step: Step, blocks: Iterable[list[Step]]) -> Step:
    given = iter(blocks)
    options = [Block(next(given)) if isinstance(o, Block) else o for o in step.options]
    return replace(step, options=tuple(options))


def copied(steps: Sequence[Step], rename: Renaming, way_out: Label | None = None) -> list[Step]:
    """A copy with labels of its own. Any jump out of the steps goes to ``way_out``."""
    labels = {label: Label() for label in _labels(steps)}

    def option(given: object) -> object:
        if isinstance(given, Block):
            return Block(list(map(copy, given.steps)), tuple(map(rename, given.results)))
        return labels.get(given, way_out) if isinstance(given, Label) else given

    def copy(step: Step) -> Step:
        return renamed(replace(step, options=tuple(map(option, step.options))), rename)

    return list(map(copy, steps))


def new_names(p: Builder, steps: Sequence[Step]) -> Renaming:
    """For a copy of the steps that shares their variables."""
    made = (step for step in all_steps(steps) if step.opcode != "assign")
    names = {value: Value(p, value.dtype) for step in made for value in step.outputs}
    return lambda value: names.get(value, value)


def one_round(p: Builder, body: Sequence[Step], then: Sequence[Step] = ()) -> None:
    """Record a loop's body to run once, and then more steps. Their values are new ones."""
    rename, end = new_names(p, [*body, *then]), Label()
    p.emit("scope", [], [], end, Block(copied(body, rename, end)))
    p.steps += copied(then, rename)


def _labels(steps: Sequence[Step]) -> Iterator[Label]:
    return (step.options[0] for step in all_steps(steps) if step.opcode in ("scope", "loop"))


def steps_in_loops(steps: Sequence[Step]) -> set[Step]:
    return set(all_steps([step for step in all_steps(steps) if step.opcode == "loop"]))


def exits(step: Step) -> list[Step]:
    """The jumps that lead past the step's own end."""
    labels = set(_labels([step]))
    return [s for s in all_steps([step]) if s.opcode == "jump" and s.options[0] not in labels]


def with_steps(program: Program, steps: list[Step]) -> Program:
    return Program(program.name, program.arguments, steps, program.result, is_lifted=True)
