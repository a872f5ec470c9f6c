"""Reads that wait for memory together with an interpolation's taps, and not after them.

An interpolation branches, and a GPU's compiler moves no read above a branch.
"""

from itertools import takewhile

from numbatex.ir.program import Program, Step, Value, leaves
from numbatex.lifting.passes.accesses import reached_by

_ADDRESSING = "array_take", "array_part", "array_extent", "index", "plain"
#: Each read that is moved holds a register for longer.
_MOST_MOVED = 8


def _is_plain(step: Step) -> bool:
    return not step.blocks and not any(writes for _, writes in reached_by(step))


def with_reads_first(element: Program) -> Program:
    straight = list(takewhile(_is_plain, element.steps))
    start = next((i for i, step in enumerate(straight) if step.opcode == "call"), len(straight))
    #: For each value that needs no call's result, the steps from the first call on that make it.
    needs: dict[Value, set[Step]] = {v: set() for v in leaves(tuple(element.arguments.values()))}
    needs |= {value: set() for step in straight[:start] for value in step.outputs}
    reads: list[Step] = []
    for step in straight[start:]:
        inputs = [value for value in step.inputs if value.immediate is None]
        if step.opcode in (*_ADDRESSING, "array_load") and all(v in needs for v in inputs):
            needs |= dict.fromkeys(step.outputs, {step}.union(*(needs[v] for v in inputs)))
            reads += [step] if step.opcode == "array_load" else []
    if not 0 < len(reads) <= _MOST_MOVED:
        return element
    moved = set[Step]().union(*(needs[step.outputs[0]] for step in reads))
    rest = sorted(element.steps[start:], key=lambda step: step not in moved)
    steps = straight[:start] + rest
    return Program(element.name, element.arguments, steps, element.result, is_lifted=True)
