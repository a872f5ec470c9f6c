"""Giving each weak float its precision: float64 if it goes on to meet one, and else float32."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from numbatex.ir import scalars
from numbatex.ir.program import (
    F32,
    F64,
    ComplexValue,
    Place,
    Program,
    Step,
    Value,
    all_steps,
    leaves,
    rewritten,
)
from numbatex.lifting.opcodes.plain import COMPARISONS
from numbatex.lifting.passes.pruning import definitions
from numbatex.lifting.symbols import Weak

_ARITHMETIC = "plain", "pick", "assign", "recall"
#: Each is one instruction, which a thread can afford in float64.
_CHEAP = "cast", "add", "sub", "mul", "neg", "abs", "min", "max"
#: A constant of this size may be an origin, such as a time, and float32 keeps little beside it.
_LARGE = 2.0**16


def _is_cast(step: Step) -> bool:
    return step.opcode == "plain" and step.options == ("cast",)


def _sources(values: Iterable[Value], made_by: dict[Value, list[Step]], found: set[Value]) -> None:
    """Add all that the values are computed from, as far back as a float of a fixed type.

    It goes on through integers, so that ``t[at] - math.floor(t0)`` has all the digits of ``t0``.
    """
    pending = list(values)
    while pending:
        value = pending.pop()
        if value not in found and (isinstance(value, Weak) or value.dtype.kind in "biu"):
            found.add(value)
            pending += [value for step in made_by[value] for value in step.inputs]


def _results(values: Iterable[Value], used_by: dict[Value, list[Step]]) -> set[Value]:
    """The weak values among these, and those that are computed from them."""
    found, pending = set[Value](), list(values)
    while pending:
        if isinstance(value := pending.pop(), Weak) and value not in found:
            found.add(value)
            pending += [output for step in used_by[value] for output in step.outputs]
    return found


def _complex_arguments(symbol: object) -> list[set[Value]]:
    if isinstance(symbol, tuple):
        return [pair for item in symbol for pair in _complex_arguments(item)]
    return [{symbol.real, symbol.imag}] if isinstance(symbol, ComplexValue) else []


def _doubles(steps: list[Step], pairs: list[set[Value]]) -> set[Value]:
    """The two values of a pair are passed together, and so need one type."""
    made_by, used_by, found = definitions(steps), defaultdict(list), set[Value]()
    for step in steps:
        for value in step.inputs:
            used_by[value].append(step)
    wanted = [s.inputs[0] for s in steps if _is_cast(s) and s.outputs[0].dtype == F64]
    decisions = [step for step in steps if step.outputs[0].dtype.kind in "biu"]
    while wanted:
        _sources(wanted, made_by, found)
        # A comparison or an int() must agree with the float64 values beside it.
        touched = _results(found, used_by)
        asked = (step for step in decisions if not touched.isdisjoint(step.inputs))
        wanted = [
            v for step in asked for v in step.inputs if isinstance(v, Weak) and v not in found
        ]
        wanted += [v for pair in pairs if pair & found for v in pair - found]
    return {value for value in found if isinstance(value, Weak)}


def _is_large(value: Value) -> bool:
    return isinstance(value, Weak) and _LARGE <= abs(value.immediate or 0) < math.inf


def _uniform_steps(steps: Iterable[Step], arguments: set[Value]) -> list[Step]:
    """The cheap ones that give every element the same result."""
    uniform, found = set(arguments), []
    for step in steps:
        is_cheap = step.opcode == "plain" and step.options[0] in (*_CHEAP, *COMPARISONS)
        if is_cheap and all(v in uniform or v.immediate is not None for v in step.inputs):
            uniform.update(step.outputs)
            found.append(step)
    return found


def _between_arguments(steps: list[Step], arguments: set[Value]) -> set[Value]:
    """The weak values in such steps as ``t0 + dt < t1`` and ``t1 - t0``, which need every digit."""
    long = {value for value in arguments if isinstance(value, Weak)}
    wanted, found = list[Value](), set[Value]()
    for step in _uniform_steps(steps, arguments):
        are_long = [value in long or _is_large(value) for value in step.inputs]
        if step.options[0] in (*COMPARISONS, "sub") and all(are_long):
            wanted += [*step.inputs, *step.outputs]
        long.update(v for v in step.outputs if isinstance(v, Weak) and any(are_long))
    _sources(wanted, definitions(steps), found)
    return {value for value in found if isinstance(value, Weak)}


def _hoist(program: Program, arguments: set[Value]) -> None:
    """Out of any branch, the compiler can share those steps between a thread's elements."""
    first = dict.fromkeys(_uniform_steps(all_steps(program.steps), arguments))
    program.steps = [*first, *rewritten(program.steps, lambda s: [] if s in first else [s])]


def settle(program: Program) -> None:
    steps = [step for step in all_steps(program.steps) if step.opcode in _ARITHMETIC]
    pairs = _complex_arguments(tuple(program.arguments.values()))
    arguments = set(leaves(tuple(program.arguments.values())[1:])).difference(*pairs)
    compared = _between_arguments(steps, arguments)
    doubles = _doubles(steps, pairs) | compared
    for value in doubles:
        value.dtype = F64

    for value in (value for step in steps for value in step.inputs):
        if isinstance(value, Weak) and value.immediate is not None and value not in doubles:
            value.immediate = scalars.float32(value.immediate)

    def with_casts(step: Step) -> list[Step]:
        is_single = any(
            isinstance(v, Weak) and v not in doubles for v in (*step.inputs, *step.outputs)
        )
        if not is_single or _is_cast(step) or doubles.isdisjoint(step.inputs):
            return [step]
        rounded = {value: Weak(program, F32) for value in step.inputs if value in doubles}
        casts = [Step("plain", (a,), (b,), ("cast",), step.place) for a, b in rounded.items()]
        return [*casts, replace(step, inputs=tuple(rounded.get(v, v) for v in step.inputs))]

    program.steps = rewritten(program.steps, with_casts)
    if compared:
        _hoist(program, arguments)


def first_double(program: Program) -> Place | None:
    """Where the shader first has a float64 that it asked for, and no rule of ours chose."""
    for step in all_steps(program.steps):
        if any(type(value) is Value and value.dtype == F64 for value in step.outputs):
            return step.place
    return None
