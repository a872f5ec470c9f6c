"""Undoing a few rounds of a loop together, from a short tape.

The rounds run forward once, and note their states and what they sample. Going back then needs only
their arithmetic again, and the checkpoints are attended to only between stretches.
"""

from collections.abc import Sequence
from typing import Any

from numbatex.derivatives import stores
from numbatex.derivatives.memory import Memory, Node
from numbatex.derivatives.steps import assign, one_round, recall
from numbatex.ir.program import I64, Step, Value, all_steps, rewritten
from numbatex.lifting.builder import Builder
from numbatex.lifting.symbols import Builtin

_MOST_BYTES, _MOST_BITS = 256, 4


def action(record: Any) -> Builtin:
    """For a lifted function to call."""
    return Builtin(lambda p, *arguments: record(*arguments))


def _there_and_back(first: int, count: int, most: int, note: Any, undo: Any) -> None:
    length = min(count - first, most)
    for slot in range(length):
        note(slot)
    for slot in range(length - 1, -1, -1):
        undo(slot, first + slot)


class Stretch:
    def __init__(
        self,
        p: Builder,
        memory: Memory,
        state: Sequence[Node],
        again: Sequence[Step],
        back: Sequence[Step],
    ) -> None:
        """``again`` is a round with all that ``back`` needs to undo it."""
        self._p, self._memory, self._state, self._again, self._back = p, memory, state, again, back
        steps = list(all_steps(again))
        used = {value for step in (*steps, *all_steps(back)) for value in step.inputs}
        self._samples = {
            step: [value for value in step.outputs if value in used]
            for step in steps
            if step.opcode == "call"
            and memory.touched(step, False)
            and not memory.touched(step, True)
            and memory.kinds.keys().isdisjoint(step.outputs)
        }
        size = stores.bytes_of([*state, *(v for vs in self._samples.values() for v in vs)], memory)
        # An inner loop's checkpoints serve one round, and no array can hold a view.
        is_plain = all(s.opcode != "loop" for s in steps) and not stores.has_views(state, memory)
        room = _MOST_BYTES // size if is_plain and state else 0
        #: A stretch has 2**bits rounds. With only one there is no tape.
        self.bits = min(max(room.bit_length() - 1, 0), _MOST_BITS)
        self.nbytes = size << self.bits if self.bits else 0
        #: The variables and arrays that the tape is made of.
        self.values: list[Value] = []

    def record(self, first: Value, count: Value, counters: Sequence[Value]) -> None:
        """The state is that of round ``first``, of which there are ``count`` in all."""
        p, length = self._p, 1 << self.bits
        if not self.bits:
            one_round(p, self._again, self._back)
            return
        place, states = Value(p, I64), stores.Stores(p, self._memory, self._state, length)
        held = {v: Value(p, v.dtype) for values in self._samples.values() for v in values}
        tapes = {v: stores.Stores(p, self._memory, [held[v]], length) for v in held}
        self.values += [place, *held.values(), *states.values]
        self.values += [array for tape in tapes.values() for array in tape.values]

        def noting(step: Step) -> list[Step]:
            with p.inside(made := [step]):
                for value in self._samples.get(step, ()):
                    assign(p, held[value], value)
                    tapes[value].save(recall(p, place))
            return made

        def recalling(step: Step) -> list[Step]:
            if step not in self._samples:
                return [step]
            with p.inside(made := list[Step]()):
                for value in self._samples[step]:
                    tapes[value].load(recall(p, place))
                    p.record("recall", [held[value]], value, None)
            return made

        def note(slot: Value) -> None:
            assign(p, place, slot)
            states.save(slot)
            one_round(p, rewritten(self._again, noting))

        def undo(slot: Value, position: Value) -> None:
            assign(p, place, slot)
            states.load(slot)
            for counter in counters:
                assign(p, counter, position)
            one_round(p, rewritten(self._again, recalling), self._back)

        p.call(_there_and_back, first, count, length, action(note), action(undo))
