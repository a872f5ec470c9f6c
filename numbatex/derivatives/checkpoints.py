"""Undoing a loop of any length, in a fixed amount of memory.

Each stretch of rounds is run again just before it is undone, from the *state* that it started with.
A stack of checkpoints holds some of those, and the others are worked out from the nearest below.
So a longer loop costs more time for each round, and is never wrong.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from numbatex.derivatives import stores
from numbatex.derivatives.memory import Contents, Memory
from numbatex.derivatives.slicing import inherited, sliced, used_by
from numbatex.derivatives.steps import assign, cast, name_of, one_round, recall, with_blocks
from numbatex.derivatives.stretches import Stretch, action
from numbatex.ir.program import I64, U8, Label, Step, Value, all_steps
from numbatex.lifting.builder import Builder

Action = Callable[..., None]
#: No loop has 2**_NEVER rounds.
_NEVER = 62


def _note_round(count: int, shift: int, slots: int, save: Action, move: Action) -> int:
    """Save one round in ``2**shift``. When the slots are full, keep every other one."""
    if count & ((1 << shift) - 1) == 0:
        if count >> shift == slots:
            for slot in range(1, slots // 2):
                move(2 * slot, slot)
            shift += 1
        save(count >> shift)
    return shift


def _from_checkpoints(
    count: int, shift: int, shifts: Any, save: Action, load: Action, run: Action, undo: Action
) -> None:
    """This counts stretches. A slot's checkpoint is ``2**shifts[slot]`` past the one below it."""
    top = (count - 1) >> shift
    saved = top << shift
    for slot in range(top + 1):
        shifts[slot] = shift
    for wanted in range(count - 1, -1, -1):
        load(top, saved)
        reached = saved
        while reached < wanted:
            free, distance, jump = len(shifts) - 1 - top, wanted - reached, 0
            # Half of the free slots are left for the stretches between two of these checkpoints.
            while distance > free and distance >> jump > max(free // 2, 1):
                jump += 1
            run(1 << jump)
            reached += 1 << jump
            if free:
                top, saved = top + 1, reached
                shifts[top] = jump
                save(top)
        undo(wanted)
        if saved == wanted:
            top, saved = top - 1, saved - (1 << shifts[top])


def _from_counters(count: int, load: Action, undo: Action) -> None:
    for wanted in range(count - 1, -1, -1):
        load(0, wanted)
        undo(wanted)


def _stretches_in(rounds: int, bits: int) -> int:
    return (rounds - 1 >> bits) + 1


def _repeated(count: int, run: Action) -> None:
    for _ in range(count):
        run()


def _going_round(steps: Sequence[Step], leads_round: dict[Label, bool], goes_on: bool) -> Any:
    """The steps without each choice to leave the loop, and whether they can still go round."""
    kept: list[Step] = []
    for step in reversed(steps):
        made = [step]
        if step.opcode in ("jump", "raise", "loop"):
            goes_on = step.opcode == "loop" or leads_round.get(step.options[0], False)
        elif step.opcode == "scope":
            leads_round[step.options[0]] = goes_on
            body, goes_on = _going_round(step.blocks[0].steps, leads_round, False)
            made = [with_blocks(step, [body])]
        elif step.opcode == "branch":
            sides = [_going_round(block.steps, leads_round, goes_on) for block in step.blocks]
            open_sides = [body for body, is_open in sides if is_open]
            made = (
                open_sides[0]
                if len(open_sides) == 1
                else [with_blocks(step, (b for b, _ in sides))]
            )
            goes_on = bool(open_sides)
        kept[:0] = made
    return kept, goes_on


class Rounds:
    def __init__(
        self,
        p: Builder,
        memory: Memory,
        own: set[Value],
        loop: Step,
        again: Sequence[Step],
        back: Sequence[Step],
        later: Sequence[Step],
    ) -> None:
        """``again`` is a round with all that ``back`` needs to undo it.

        ``later`` has the steps that follow the loop.
        """
        self._p, self._memory, self._own, self._loop = p, memory, own, loop
        body = loop.blocks[0].steps
        memory.follow([*again, *back])
        again = sliced(again, memory, used_by(back, memory))
        state = [
            node
            for node in inherited(again, memory)
            if (node.root if isinstance(node, Contents) else node) not in own
        ]
        counted = {step.inputs[0] for step in body if name_of(step) == "rounds"}
        self._counters = [
            s.inputs[0] for s in body if s.opcode == "recall" and s.outputs[0] in counted
        ]
        changed = {node for step in all_steps(body) for node in memory.changes(step)}
        changed_later = {node for step in later for node in memory.changes(step)}
        self._changing = [n for n in state if n in changed and n not in self._counters]
        self._fixed = [n for n in state if n in changed_later and n not in changed]
        self._stretch = Stretch(p, memory, self._changing, again, back)
        self._slots = stores.slots_for(self._changing, memory, self._stretch.nbytes)
        self._count, self._shift = Value(p, I64), Value(p, I64)

    def record_first_run(self) -> None:
        p, body, first_slots = self._p, list[Step](), self._slots // 4 * 2
        p.place = self._loop.place
        self._at_entry = stores.Stores(p, self._memory, self._fixed, 1)
        self._stack = stack = stores.Stores(p, self._memory, self._changing, self._slots)
        self._own.update((self._count, self._shift, *self._at_entry.values, *stack.values))
        self._at_entry.save(0)
        assign(p, self._count, 0)
        assign(p, self._shift, self._stretch.bits if first_slots else _NEVER)
        if not first_slots:
            stack.save(0)
        with p.inside(body):
            count = recall(p, self._count)
            if self._changing and first_slots:
                actions = map(action, (stack.save, stack.move))
                shift = p.call(_note_round, count, recall(p, self._shift), first_slots, *actions)
                assign(p, self._shift, shift)
            assign(p, self._count, p.emit("plain", [count, cast(p, 1, I64)], [I64], "advance")[0])
        p.steps.append(with_blocks(self._loop, [body + self._loop.blocks[0].steps]))

    def record_reverse(self) -> None:
        p, length = self._p, 1 << self._stretch.bits
        p.place = self._loop.place
        self._at_entry.load(0)
        count = recall(p, self._count)

        def rounds(stretches: Value | int) -> Any:
            return p.call(operator.mul, stretches, length)

        def load(slot: Value | int, position: Value) -> None:
            self._stack.load(slot)
            for counter in self._counters:
                assign(p, counter, rounds(position))

        def undo(position: Value) -> None:
            self._stretch.record(rounds(position), count, self._counters)
            self._own.update(self._stretch.values)

        if not self._changing:
            p.call(_from_counters, count, action(load), action(undo))
            return
        body, _ = _going_round(self._loop.blocks[0].steps, {self._loop.options[0]: True}, False)
        onward = sliced(body, self._memory, [*self._changing, *self._counters])

        def run(stretches: Value | int) -> None:
            p.call(_repeated, rounds(stretches), action(lambda: one_round(p, onward)))

        shifts = stores.local_array(p, (self._slots,), U8)
        self._own.add(shifts.value)
        stretches = p.call(_stretches_in, count, self._stretch.bits)
        shift = p.call(operator.sub, recall(p, self._shift), self._stretch.bits)
        actions = map(action, (self._stack.save, load, run, undo))
        p.call(_from_checkpoints, stretches, shift, shifts, *actions)
