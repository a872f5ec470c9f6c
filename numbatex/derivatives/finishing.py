"""From a derivative's program to one that the emitters can take."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from numbatex.derivatives import pooling, registers, sites
from numbatex.derivatives.memory import VIEWS, Contents, Memory, Node
from numbatex.derivatives.preparing import hoisted
from numbatex.derivatives.slicing import is_check, sliced
from numbatex.derivatives.steps import (
    cast,
    mapped,
    name_of,
    plain,
    renamed,
    with_blocks,
    with_steps,
)
from numbatex.ir.program import U32, Program, Step, Value, all_steps, leaves, rewritten
from numbatex.lifting import arrays, numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.library import rows
from numbatex.lifting.passes.accesses import Accesses

#: Making these again costs nothing, and later passes can then see which element is reached.
_MADE_AGAIN = (*VIEWS, "array_extent", "index", "constant_array")


def _lowered(p: Builder, program: Program, outputs: set[Value]) -> list[Step]:
    memory, accesses = Memory(program), Accesses(program)
    p.shapes |= memory.locals

    @cache
    def starts_at_zero(root: Value) -> bool:
        return root in outputs and sites.is_written_once(root, program, memory)

    def add(step: Step) -> None:
        (view, term), roots = step.inputs, memory.roots(step.inputs[0])
        if roots & memory.locals.keys() and roots & outputs:  # Only this step serves both.
            p.emit("array_atomic_add", [view, p.constant(1, U32), term], [], ())
            return
        cell, is_owned = memory.array(view), accesses.is_owned(view, step.place, False)
        if roots <= memory.locals.keys() or (is_owned and all(map(starts_at_zero, roots))):
            before = 0 if roots <= outputs else arrays.load(p, cell)
            arrays.store(p, cell, plain(p, "add", cast(p, before, term.dtype), term))  # type: ignore[arg-type]
        else:
            p.steps.append(replace(step, options=(is_owned, cell.kind.dtype)))

    def lower(step: Step) -> list[Step]:
        made, p.place = list[Step](), step.place
        with p.inside(made):
            match name_of(step):
                case "scale":
                    # A constant's test folds away.
                    tests = [numbers.compare(p, "ne", factor, 0) for factor in step.inputs]
                    choices = plain(p, "mul", *step.inputs), cast(p, -0.0, step.outputs[0].dtype)
                    p.record("plain", [plain(p, "and", *tests), *choices], *step.outputs, "choose")
                case "clear":
                    p.call(rows.fill, memory.array(step.inputs[0]), 0)
                case "add_into":
                    add(step)
                case "branch" if step.inputs[0].immediate:
                    made += step.blocks[0].steps
                case _:
                    made.append(step)
        return made

    return rewritten(program.steps, lower)


def _without_marks(program: Program) -> Program:
    """A mark only steers derivatives, and gives its first operand."""
    stops = {s.outputs[0]: s.inputs[0] for s in all_steps(program.steps) if s.opcode == "stop"}

    def rename(value: Value) -> Value:
        return rename(stops[value]) if value in stops else value

    def unmarked(step: Step) -> list[Step]:
        if name_of(step) == "like":
            return [replace(step, inputs=step.inputs[:1], options=("cast",))]
        return [] if step.opcode == "stop" else [renamed(step, rename)]

    return with_steps(program, rewritten(program.steps, unmarked))


class _Repair:
    """Passes a value through a variable, if some path to a use could have skipped its step."""

    def __init__(self, program: Program) -> None:
        self._memory, self._variables = Memory(program), dict[Value, Value]()
        making = (step for step in all_steps(program.steps) if step.opcode != "assign")
        self._makers = {value: step for step in making for value in step.outputs}

    def _reached(self, value: Value, known: dict[Value, Value], made: list[Step]) -> Value:
        if value in known or (maker := self._makers.get(value)) is None:
            return known.get(value, value)
        if maker.opcode in _MADE_AGAIN:
            inputs = tuple(self._reached(given, known, made) for given in maker.inputs)
            made.append(replace(maker, inputs=inputs, outputs=(replace(value),)))
        else:
            variable = self._variables.setdefault(value, replace(value))
            options = (self._memory.ndim(value),)
            made.append(Step("recall", (variable,), (replace(value),), options, maker.place))
        return known.setdefault(value, made[-1].outputs[0])

    def block(self, steps: Sequence[Step], known: dict[Value, Value]) -> list[Step]:
        made = list[Step]()
        for step in steps:
            names = {value: self._reached(value, known, made) for value in step.inputs}
            changed = renamed(step, lambda value: names.get(value, value))  # noqa: B023
            inner = [self.block(block.steps, dict(known)) for block in step.blocks]
            made.append(with_blocks(changed, inner) if inner else changed)
            known |= {value: value for value in step.outputs}
        return made

    def with_assignments(self, step: Step) -> list[Step]:
        passed = [value for value in step.outputs if value in self._variables]
        return [step] + [
            Step("assign", (v,), (self._variables[v],), (self._memory.ndim(v),), step.place)
            for v in passed
        ]


def _needed(program: Program) -> Program:
    memory = Memory(program)
    arguments = leaves(tuple(program.arguments.values()))
    wanted: list[Node] = [*leaves(program.result), *map(Contents, arguments)]
    return with_steps(program, sliced(program.steps, memory, wanted, is_check))


def finished(p: Builder, program: Program, outputs: set[Value]) -> Program:
    """``outputs`` are the arrays that start as zeros."""
    program = _needed(_without_marks(with_steps(program, hoisted(program.steps))))
    program = pooling.with_additions_pooled(program, outputs)
    steps = _lowered(p, registers.with_sums_in_registers(p, program, outputs), outputs)
    # Each leaf of the result is made at the end, so that it is repaired like any other value.
    results = {value: replace(value, immediate=None) for value in leaves(program.result)}
    steps += [Step("plain", (a,), (b,), ("cast",)) for a, b in results.items()]
    result = mapped(program.result, results.__getitem__)
    repair = _Repair(with_steps(program, steps))
    steps = rewritten(repair.block(steps, {}), repair.with_assignments)
    return Program(program.name, program.arguments, steps, result, is_lifted=True)
