"""One addition for each element of a gradient, where a function has read that element twice."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from numbatex.derivatives.memory import VIEWS, Memory
from numbatex.derivatives.steps import exits, with_blocks, with_steps
from numbatex.ir.program import Program, Step, Value, all_steps


def _twins(program: Program) -> dict[Value, Hashable]:
    """For each view and index, the first that is made in the same way, or else its constant."""
    firsts, twins = dict[Hashable, Value](), dict[Value, Hashable]()
    for step in all_steps(program.steps):
        if step.opcode not in (*VIEWS, "array_extent", "index", "plain"):
            continue
        inputs = [
            twins.get(v, v) if v.immediate is None else (v.dtype, repr(v.immediate))
            for v in step.inputs
        ]
        (output,), is_index, first = step.outputs, step.opcode == "index", step.inputs[0].immediate
        key = step.opcode, step.options[:1] if is_index else step.options, output.dtype, *inputs
        is_constant = is_index and first is not None and first >= 0
        twins[output] = inputs[0] if is_constant else firsts.setdefault(key, output)
    return twins


def with_additions_pooled(program: Program, outputs: set[Value]) -> Program:
    """An addition waits for a later one to the same element, if that is certain to follow."""
    memory, twins, only_added_to = Memory(program), _twins(program), set(outputs)
    for step in all_steps(program.steps):
        is_store = step.opcode in ("array_store", "clear")
        for view in step.inputs[:1] if is_store else memory.touched(step, False):
            only_added_to -= memory.roots(view)

    def pooled(steps: Sequence[Step]) -> list[Step]:
        made, latest, dropped = list[Step](), dict[Hashable, Step](), set[Step]()
        for step in steps:
            if step.blocks:
                if any(inner.opcode == "loop" for inner in all_steps([step])) or exits(step):
                    latest.clear()
                step = with_blocks(step, [pooled(block.steps) for block in step.blocks])
            elif step.opcode == "add_into" and memory.roots(step.inputs[0]) <= only_added_to:
                cell, term = step.inputs
                key = twins.get(cell, cell), term.dtype
                if earlier := latest.get(key):
                    terms, total = (earlier.inputs[1], term), Value(program, term.dtype)
                    made.append(Step("plain", terms, (total,), ("add",), step.place))
                    step = replace(step, inputs=(cell, total))
                    dropped.add(earlier)
                latest[key] = step
            made.append(step)
        return [step for step in made if step not in dropped]

    return with_steps(program, pooled(program.steps))
