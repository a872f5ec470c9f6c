"""Summing in a register what a loop adds to an element's own place, such as a ray's gradient."""

from numbatex.derivatives.memory import VIEWS, Memory
from numbatex.derivatives.steps import add_to_total, assign, recall, steps_in_loops, with_steps
from numbatex.ir.program import BOOL, Block, Program, Step, Value, all_steps, leaves, rewritten
from numbatex.lifting.builder import Builder
from numbatex.lifting.passes.accesses import Accesses


def _invariants(program: Program) -> set[Value]:
    """The values that are the same whenever one element computes them."""
    found = set(leaves(tuple(program.arguments.values())))
    for step in all_steps(program.steps):
        is_known = all(value in found or value.immediate is not None for value in step.inputs)
        if is_known and step.opcode in ("plain", "index", "array_extent", *VIEWS):
            found.update(step.outputs)
    return found


def with_sums_in_registers(p: Builder, program: Program, outputs: set[Value]) -> Program:
    memory, accesses, invariants = Memory(program), Accesses(program), _invariants(program)
    stores = (step for step in all_steps(program.steps) if step.opcode == "array_store")
    only_added_to = outputs.difference(*(memory.roots(step.inputs[0]) for step in stores))
    looping, first, last = steps_in_loops(program.steps), list[Step](), list[Step]()

    def deferred(step: Step) -> list[Step]:
        if step.opcode != "add_into" or step not in looping:
            return [step]
        cell, term = step.inputs
        is_fixed = (
            cell in invariants and term.dtype.kind == "f" and memory.roots(cell) <= only_added_to
        )
        if not is_fixed or not accesses.is_owned(cell, step.place, False):
            return [step]
        total, excess, was_reached = (Value(p, dtype) for dtype in (term.dtype, term.dtype, BOOL))
        made, adding, p.place = list[Step](), list[Step](), step.place
        with p.inside(first):
            assign(p, total, 0.0)
            assign(p, excess, 0.0)
            assign(p, was_reached, False)
        with p.inside(made):
            add_to_total(p, total, excess, term)
            assign(p, was_reached, True)
        with p.inside(adding):
            p.emit("add_into", [cell, recall(p, total)], [], *step.options)
        with p.inside(last):
            p.emit("branch", [recall(p, was_reached)], [], Block(adding), Block([]))
        return made

    steps = rewritten(program.steps, deferred)
    return with_steps(program, first + steps + last)
