"""Finding the arrays that a shader only adds into, and sending those additions elsewhere.

Such an array's place in the call is taken by a *phantom*, which has the same shape and dtype and is
never read or written. Every view and check works on it as before. So each addition ends with an
address in the phantom, which tells a *deposit* what element is meant.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from numbatex.ir.program import (
    BOOL,
    I64,
    Block,
    Program,
    Step,
    Symbol,
    Value,
    all_steps,
    leaves,
    rewritten,
)
from numbatex.lifting.passes import inlining
from numbatex.lifting.passes.accesses import ADDS, WRITES, Accesses

#: A loop is taken to run this many times.
_LOOP_ROUNDS = 64
_VIEWS = "array_take", "array_slice", "array_part", "array_transpose", "array_extent"


class Group(NamedTuple):
    """Arrays that are added into. There are several if one addition may reach any of them."""

    #: Their places among the arrays and handles of the arguments.
    arrays: tuple[int, ...]
    #: About how many terms an element of the launch adds.
    terms: int
    #: Whether each element of the arrays certainly gets no more than those, from one thread.
    is_few: bool
    #: Whether each addition reaches the same element each time, in every thread.
    is_fixed: bool
    #: Whether the shader reaches the arrays in no other way.
    is_only_added_to: bool
    is_in_loop: bool


class Site(NamedTuple):
    """One addition in the program's text."""

    #: The first of the arrays that it may reach.
    array: int
    #: That of the real numbers in the array, and that of the term.
    dtype: np.dtype
    term: np.dtype
    #: Whether it reaches the same element each time, in every thread.
    is_fixed: bool


def inner_writes(step: Step) -> list[Step]:
    steps = all_steps(step.options[0].steps) if step.opcode == "call" else [step]
    return [inner for inner in steps if inner.opcode in WRITES]


def _is_addition(step: Step) -> bool:
    writes = inner_writes(step)
    return bool(writes) and all(inner.opcode in ADDS for inner in writes)


def _shows_layout(step: Step) -> bool:
    is_asked = step.opcode == "call" and step.options[0].name == ".strides"
    return is_asked or step.opcode in ("array_stride", "array_start")


def groups(program: Program) -> list[Group]:
    accesses, steps = Accesses(program), list(all_steps(program.steps))
    looped = {inner for step in steps if step.opcode == "loop" for inner in all_steps([step])}
    spoilt = {r for s in steps if _shows_layout(s) for r in accesses.roots_of(s.inputs[0])}
    reached: dict[Step, set[Value]] = defaultdict(set)
    for access in accesses.all:
        if _is_addition(access.step) and not access.loads:
            reached[access.step].add(access.origin.root)
        else:
            spoilt.add(access.origin.root)
    joined: list[set[Value]] = []
    for roots in reached.values():
        touched = [group for group in joined if group & roots]
        joined = [group for group in joined if group not in touched] + [roots.union(*touched)]
    found, uniform = [], _uniform_values(program)
    for group in joined:
        if not group <= set(accesses.arguments):
            continue
        own = [step for step, roots in reached.items() if roots & group]
        terms = sum(len(inner_writes(s)) * (_LOOP_ROUNDS if s in looped else 1) for s in own)
        is_in_loop = not looped.isdisjoint(own)
        is_few = not is_in_loop and all(map(accesses.is_apart, group))
        is_fixed = all(step.opcode == "add_into" and step.inputs[0] in uniform for step in own)
        places = tuple(sorted(map(accesses.arguments.index, group)))
        found.append(Group(places, terms, is_few, is_fixed, not group & spoilt, is_in_loop))
    return found


def _uniform_values(program: Program) -> set[Value]:
    """Those that are the same for every element, and in every round of a loop."""
    found = set(leaves(tuple(program.arguments.values())[1:]))
    for step in all_steps(program.steps):
        is_known = all(value in found or value.immediate is not None for value in step.inputs)
        if is_known and step.opcode in ("plain", "index", *_VIEWS):
            found.update(step.outputs)
    return found


def _only_if(holds: Value, step: Step) -> Step:
    if step.opcode != "swap":
        return Step("branch", (holds,), (), (Block([step]), Block([])), step.place)
    # A swap that is left out must seem to succeed, or its loop would never end.
    outputs = tuple(Value(value.program, value.dtype) for value in step.outputs)
    made = Block([replace(step, outputs=outputs)], outputs)
    left_out = Block([], (step.inputs[1], Value(holds.program, BOOL, True)))
    return Step("branch", (holds,), step.outputs, (made, left_out), step.place)


def _writes(program: Program, arrays: Collection[int] | None) -> Iterator[tuple[Step, int]]:
    accesses = Accesses(program)
    places = {root: place for place, root in enumerate(accesses.arguments)}
    found: dict[Step, int] = {}
    for access in accesses.all:
        place = places.get(access.origin.root)
        if access.writes and place is not None and (arrays is None or place in arrays):
            found[access.step] = min(place, found.get(access.step, place))
    return iter(found.items())


def with_additions_opened(program: Program, arrays: Collection[int]) -> Program:
    """Every addition into the arrays at those places is then an ``add_into``."""
    calls = {step for step, _ in _writes(program, arrays) if step.opcode == "call"}
    steps = rewritten(program.steps, lambda s: inlining.opened(s, program) if s in calls else [s])
    return Program(program.name, program.arguments, steps, program.result)


class Redirection:
    """The additions into some of a program's arrays, which ``groups`` has offered."""

    def __init__(self, program: Program, summed: Collection[int]) -> None:
        self._program = with_additions_opened(program, summed)
        uniform = _uniform_values(self._program)
        self.sites = {
            step: Site(array, step.options[1], step.inputs[1].dtype, step.inputs[0] in uniform)
            for step, array in _writes(self._program, summed)
        }

    def program(
        self,
        deposits: Mapping[Step, tuple[Program, int]],
        state: Sequence[Symbol],
        is_final: Value | None = None,
    ) -> Program:
        """It takes ``state`` after its own arguments.

        Each site calls its deposit with the address, the term, its number and the state. Any other
        write to an argument is made only if the boolean ``is_final`` holds.
        """
        program = self._program
        others = dict(_writes(program, None)) if is_final is not None else {}

        def change(step: Step) -> list[Step]:
            if step in deposits:
                (deposit, number), (cell, term) = deposits[step], step.inputs
                address = Value(program, I64)
                given = address, term, Value(program, I64, number), *leaves(tuple(state))
                return [
                    Step("array_start", (cell,), (address,), (), step.place),
                    Step("call", given, (), (deposit,), step.place),
                ]
            if is_final is not None and step in others:
                return [_only_if(is_final, step)]
            return [step]

        arguments = program.arguments | {f"state{i}": symbol for i, symbol in enumerate(state)}
        steps = rewritten(program.steps, change)
        return Program(program.name, arguments, steps, program.result, is_lifted=True)
