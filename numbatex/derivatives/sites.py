"""Whether a program can write an element of an array twice."""

import itertools
from collections.abc import Mapping

from numbatex.derivatives.memory import Memory
from numbatex.derivatives.steps import steps_in_loops
from numbatex.ir.program import Program, Step, Value, all_steps

#: How a view was made from its array: each step's kind, and its index if that is a constant.
_Route = list[tuple[object, float | None]]


def _route(view: Value, makers: Mapping[Value, Step]) -> _Route | None:
    if (step := makers.get(view)) is None:
        return []
    before = _route(step.inputs[0], makers) if step.opcode in ("array_take", "array_part") else None
    if before is None:
        return None
    if step.opcode == "array_part":
        return [*before, ("part", step.options[1])]
    index = step.inputs[1]
    if index in makers and makers[index].opcode == "index":
        index = makers[index].inputs[0]
    is_fixed = index.immediate is not None and index.immediate >= 0
    return [*before, (step.options, index.immediate if is_fixed else None)]


def _are_apart(a: _Route, b: _Route) -> bool:
    alike = itertools.takewhile(lambda pair: pair[0][0] == pair[1][0], zip(a, b))
    return any(None not in (i, j) and i != j for (_, i), (_, j) in alike)


def is_written_once(root: Value, program: Program, memory: Memory) -> bool:
    """Whether one run of the program certainly writes no element of the array twice."""
    steps = list(all_steps(program.steps))
    makers = {value: step for step in steps for value in step.outputs}
    in_loops = steps_in_loops(program.steps)
    routes = []
    for step in steps:
        for view in memory.touched(step, True):
            if root in memory.roots(view):
                route = _route(view, makers)
                if route is None or step in in_loops or step.opcode == "call":
                    return False
                routes.append(route)
    return all(_are_apart(*pair) for pair in itertools.combinations(routes, 2))
