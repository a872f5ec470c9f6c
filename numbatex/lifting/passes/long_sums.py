"""Keeping the digits of a float32 variable that a long loop only adds to.

Such a sum gets a second variable, its *bulk*, and its value is that of the two together. The loop
runs in strips, and after each the sum is moved into its bulk. So a round costs no more arithmetic.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from numbatex.ir.program import (
    BOOL,
    F32,
    I64,
    Block,
    Label,
    Program,
    Step,
    Value,
    all_steps,
    rewritten,
)
from numbatex.lifting.passes.pruning import prune

#: The rounds in a strip of an innermost loop, and in that of any other.
STRIPS = 1024, 8
_COPIES = "assign", "recall"
_HARMLESS = "recall", "add", "plain", "array_extent"


def _addends(step: Step) -> tuple[Value, ...]:
    """The inputs that reach the output whole."""
    name = step.options[0] if step.opcode == "plain" else step.opcode
    if not step.outputs or step.outputs[0].dtype != F32:
        return ()
    return step.inputs if name in (*_COPIES, "add") else step.inputs[: name == "sub"]


def _reached(start: Iterable[Value], links: dict[Value, list[Value]]) -> set[Value]:
    found, pending = set[Value](), list(start)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += links[value]
    return found


def _sums_of(loop: Step) -> dict[Value, dict[Step, Value]]:
    """The variables that a loop only adds to. Each addition comes with the sum that it takes."""
    steps, found = list(all_steps([loop])), {}
    later, earlier = defaultdict[Value, list[Value]](list), defaultdict[Value, list[Value]](list)
    for step in steps:
        for value in _addends(step):
            later[value].append(step.outputs[0])
            earlier[step.outputs[0]].append(value)
    for variable in (s.inputs[0] for s in loop.blocks[0].steps if s.opcode == "recall"):
        cycle = _reached(later[variable], later) & _reached([variable], earlier)
        users = [s for s in steps if s.opcode not in _COPIES and not cycle.isdisjoint(s.inputs)]
        if users and all(_is_addition_within(step, cycle) for step in users):
            found[variable] = {s: next(v for v in s.inputs if v in cycle) for s in users}
    return found


def _is_addition_within(step: Step, cycle: set[Value]) -> bool:
    own = [value for value in step.inputs if value in cycle]
    return len(own) == 1 and own[0] in _addends(step) and step.outputs[0] in cycle


class _Rewriter:
    def __init__(self, program: Program, sums: dict[Value, dict[Step, Value]]) -> None:
        later = defaultdict[Value, list[Value]](list)
        for step in all_steps(program.steps):
            for value in _addends(step) if step.opcode in _COPIES else ():
                later[value].append(step.outputs[0])
        self._p = Program(program.name)
        self._additions = {step: own for steps in sums.values() for step, own in steps.items()}
        held = _reached([*sums, *(step.outputs[0] for step in self._additions)], later)
        self._bulks = {value: Value(program, F32) for value in held}
        self._rests = {value: Value(program, F32) for value in held}

    def _emit(self, opcode: str, inputs: Iterable[Value], output: Value, *options: object) -> Value:
        self._p.steps.append(Step(opcode, tuple(inputs), (output,), options, self._p.place))
        return output

    def _plain(self, name: str, dtype: np.dtype, *inputs: Value) -> Value:
        return self._emit("plain", inputs, Value(self._p, dtype), name)

    def _recall(self, variable: Value) -> Value:
        return self._emit("recall", [variable], Value(self._p, variable.dtype), None)

    def _taken(self) -> list[Step]:
        steps, self._p.steps = self._p.steps, []
        return steps

    def in_two_parts(self, step: Step) -> list[Step]:
        """Other steps still find the whole value, and pruning drops it where none asks."""
        if not step.outputs or (output := step.outputs[0]) not in self._bulks:
            return [step]
        self._p.place, bulks, rests = step.place, self._bulks, self._rests
        if step.opcode in _COPIES:
            (given,) = step.inputs
            nothing = Value(self._p, F32, -0.0)  # Adding this changes no float.
            self._emit(step.opcode, [bulks.get(given, nothing)], bulks[output], None)
            self._emit(step.opcode, [rests.get(given, given)], rests[output], None)
        else:
            own = self._additions[step]
            inputs = (rests[value] if value is own else value for value in step.inputs)
            self._emit(step.opcode, inputs, rests[output], *step.options)
            bulks[output] = bulks[own]
        if step.opcode != "assign":
            self._emit("add", [bulks[output], rests[output]], output)
        return self._taken()

    def _moved(self, variables: Iterable[Value]) -> list[Step]:
        """What the bulk cannot take stays behind, as in Kahan's sum."""
        for variable in variables:
            bulk, rest = self._recall(self._bulks[variable]), self._recall(self._rests[variable])
            total = bulk + rest
            lost = rest - (total - bulk)
            lost = self._p.where(self._plain("abs", F32, lost), "lt", math.inf, lost, -0.0)
            self._emit("assign", [total], self._bulks[variable], None)
            self._emit("assign", [lost], self._rests[variable], None)
        return self._taken()

    def in_strips(self, loop: Step, variables: Iterable[Value]) -> list[Step]:
        (label, body), place = (loop.options[0], loop.blocks[0].steps), loop.place
        self._p.place, outer, counter = place, Label(), Value(self._p, I64)
        is_nest = any(step.opcode == "loop" for step in all_steps(body))
        zero, one, length = (Value(self._p, I64, n) for n in (0, 1, STRIPS[is_nest]))
        again = [Step("jump", (), (), (outer, Block(self._moved(variables))), place)]
        count = self._recall(counter)
        self._emit("assign", [self._plain("advance", I64, count, one)], counter, None)
        goes_on = self._plain("lt", BOOL, count, length)

        def branch(flag: Value, then: list[Step], otherwise: list[Step]) -> Step:
            return Step("branch", (flag,), (), (Block(then), Block(otherwise)), place)

        *head, test = body
        is_counted = any(step.options == ("rounds",) for step in head)
        if is_counted and test.opcode == "branch" and all(s.opcode in _HARMLESS for s in head):
            # With one test for both ends, the compiler still counts the rounds and overlaps reads.
            (has_item,), (then, otherwise) = test.inputs, test.blocks
            self._p.steps += head
            goes_on = self._plain("and", BOOL, goes_on, has_item)
            body, again = then.steps, [branch(has_item, again, otherwise.steps)]
        inner = Block([*self._taken(), branch(goes_on, body, again)])
        self._emit("assign", [zero], counter, None)
        strip = Block([*self._taken(), replace(loop, options=(label, inner))])
        return [Step("loop", (), (), (outer, strip), place)]


def compensated(program: Program, long_loops: Collection[Label]) -> Program:
    loops = (s for s in all_steps(program.steps) if s.opcode == "loop")
    sums = {s.options[0]: _sums_of(s) for s in loops if s.options[0] in long_loops}
    if not any(sums.values()):
        return program
    rewriter = _Rewriter(program, {v: steps for one in sums.values() for v, steps in one.items()})

    def change(step: Step) -> list[Step]:
        if step.opcode == "loop" and (variables := sums.get(step.options[0])):
            return rewriter.in_strips(step, variables)
        return rewriter.in_two_parts(step)

    steps = rewritten(program.steps, change)
    made = Program(program.name, program.arguments, steps, program.result, is_lifted=True)
    prune(made)
    return made
