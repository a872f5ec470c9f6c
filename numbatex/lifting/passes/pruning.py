"""Removing the steps whose results nothing needs."""

from collections import defaultdict
from collections.abc import Iterable

from numbatex.ir.opcodes import OPCODES, Effects
from numbatex.ir.program import Program, Step, Value, all_steps, leaves, rewritten


def definitions(steps: Iterable[Step]) -> dict[Value, list[Step]]:
    """The step that makes each value, or those that assign to it."""
    found = defaultdict(list)
    for step in steps:
        for value in step.outputs:
            found[value].append(step)
    return found


def _has_effect(program: Program) -> bool:
    return any(_is_needed(step) for step in all_steps(program.steps) if not step.blocks)


def _is_needed(step: Step) -> bool:
    if step.opcode == "call":
        return _has_effect(step.options[0])
    if step.opcode == "index":
        return step.options[1] is not None
    traps = step.opcode == "surface_read" and step.options[1] == "trap"
    return traps or not step.outputs or Effects.KEEP in OPCODES[step.opcode].effects


def prune(program: Program) -> None:
    steps = list(all_steps(program.steps))
    made_by = definitions(steps)
    pending = [step for step in steps if step.blocks or _is_needed(step)]
    pending += [step for value in leaves(program.result) for step in made_by[value]]
    needed: set[Step] = set()
    while pending:
        if (step := pending.pop()) not in needed:
            needed.add(step)
            used = *step.inputs, *(value for block in step.blocks for value in block.results)
            pending += [maker for value in used for maker in made_by[value]]
    program.steps = rewritten(program.steps, lambda s: [s] if s.blocks or s in needed else [])
