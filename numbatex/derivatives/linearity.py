"""Whether a shader is linear in some arguments. Only then is its gradient its transpose."""

import math
from collections import defaultdict
from collections.abc import Iterable

from numbatex.derivatives.activity import closure
from numbatex.derivatives.memory import COPIES, Contents, Memory, Node
from numbatex.derivatives.steps import name_of
from numbatex.derivatives.table import linear_form
from numbatex.ir.program import Program, Step, Value, all_steps, leaves
from numbatex.lifting.opcodes.plain import COMPARISONS
from numbatex.shaders.outputs import flattened

_PRODUCTS = "mul", "product", "scale", "fma"


def _sources(step: Step, memory: Memory) -> list[Node]:
    name, inputs = name_of(step), step.inputs
    if name == "like":  # A stand-in has the same values, unless it is only a constant.
        return [inputs[0] if inputs[1].immediate is not None else inputs[1]]
    if name in COMPARISONS and any(value.immediate == math.inf for value in inputs):
        return []  # It is the same for all finite numbers.
    return [*memory.uses(step), *(value for block in step.blocks for value in block.results)]


def _is_linear(step: Step, memory: Memory, varied: set[Node]) -> bool:
    name, varies = name_of(step), [value in varied for value in step.inputs]
    if step.blocks or name in (*COPIES, "choose", "like"):
        return True  # A condition that varies is found where it is computed.
    if name in _PRODUCTS:
        return not all(varies[:2])
    if name == "div":
        return not varies[1]
    form = linear_form(step, memory, {})
    sources = [(term.source, callable(term.slope)) for term in form.terms]
    slopes = [{is_curved for x, is_curved in sources if x is v} for v in varied & set(step.inputs)]
    return not form.problem and all(own == {False} for own in slopes)


def first_nonlinear(program: Program, places: Iterable[int], outputs: Iterable[int]) -> Step | None:
    """``program`` has been lifted for derivatives. ``outputs`` are the places of its own."""
    memory, steps = Memory(program), list(all_steps(program.steps))
    arguments = tuple(flattened(tuple(program.arguments.values())[1:]))

    def nodes(chosen: Iterable[int]) -> list[Node]:
        values: Iterable[Value] = leaves(tuple(arguments[place] for place in chosen))
        return [Contents(value) if value in memory.kinds else value for value in values]

    later, earlier = defaultdict[Node, list[Node]](list), defaultdict[Node, list[Node]](list)
    for step in steps:
        for source in _sources(step, memory):
            for target in memory.changes(step):
                later[source].append(target)
                earlier[target].append(source)
    conditions = [step.inputs[0] for step in steps if step.opcode == "branch"]
    needed = closure([*leaves(program.result), *nodes(outputs), *conditions], earlier)
    varied = closure(nodes(places), later)
    for step in steps:
        matters = needed.intersection(memory.changes(step)) and varied & {*_sources(step, memory)}
        if matters and not _is_linear(step, memory, varied):
            return step
    return None
