"""In-place operators on small arrays, and the check that no other name would see the change.

Each small array has an *identity*, which passes through variables as its numbers do. Four opcodes
note where one is made, loaded, used and changed. They last only until ``check_and_drop`` has read
them. One that was loaded in place of a view is also changed by a write to that view's array.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from numbatex.ir.program import I64, Label, Program, Step, Value, all_steps, rewritten
from numbatex.lifting import numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.passes.accesses import Accesses
from numbatex.lifting.small import grids
from numbatex.lifting.symbols import (
    Identity,
    Refusal,
    SmallArray,
    Thing,
    Weak,
    is_complex,
    is_integer,
    refuse,
)

#: An identity, and another that may be the same array, or a step that has loaded or changed it.
Facts = frozenset[tuple[Value, Value | Step]]
_OPCODES = "small_new", "small_load", "small_use", "small_change"
_OF_A_VIEW = (
    "an in-place operator on a view would change the array that it is a part of, as in NumPy, and "
    "this one has been loaded as a small array. Write p = p + q for a new vector, or "
    "points[i] += q to change the array."
)
_ALIASED = (
    "an in-place operator changes a small array that is used later under another name, and NumPy "
    "would change both. Write p = p + q, or give the other name a .copy()."
)
_STALE = (
    "an array is written after a view of it was loaded as a small array, which is used later and "
    "in NumPy would show the change. .reshape, None and a variable that may also hold a small "
    "array all load a view. Give it a .copy(), or make it after the write."
)


def _rank(number: Thing) -> int:
    """NumPy stores a result in place only if it is of no higher kind."""
    if is_complex(number):
        return 3
    return 0 if numbers.type_of(number) == numbers.FLAG else 1 if is_integer(number) else 2


def _as_before(p: Builder, old: Thing, new: Thing) -> Thing:
    if _rank(new) > _rank(old):
        kinds = "booleans", "integers", "floats", "complex numbers"
        refuse(
            f"an in-place operator would store {kinds[_rank(new)]} in an array of "
            f"{kinds[_rank(old)]}, which NumPy refuses too. Write p = p + q."
        )
    part = numbers.parts(old)[0]
    has_own_type = isinstance(part, Value) and not isinstance(part, Weak) and part.dtype != I64
    is_wide_float = numbers.type_of(part) == numbers.WIDE
    return p.call(old.dtype.type, new) if has_own_type and not is_wide_float else new


def in_place(p: Builder, function: Thing, target: SmallArray, operand: Thing) -> Thing:
    """``target += operand`` and its like, which keep the target's shape and type."""
    result = p.call(function, target, operand)
    if (shape := getattr(result, "shape", ())) != target.shape:
        refuse(
            f"an in-place operator would store the shape {shape} in an array of shape "
            f"{target.shape}. Write p = p + q."
        )
    result = grids.elementwise(p, partial(_as_before, p), "an in-place operator", target, result)
    p.emit("small_change", [target.identity], [])
    return result


def _copied(facts: Facts, source: Value) -> set[Value | Step]:
    """All that holds of a copy of the source."""
    if source.immediate is not None:
        return set()
    return {source, *(other for one, other in facts if one is source)}


class _Flow:
    """Follows every path, and goes round each loop until it learns nothing new."""

    def __init__(self, overwritten: dict[Step, set[Step]]) -> None:
        self._overwritten = overwritten
        self._arrivals: dict[Label, list[Facts]] = defaultdict(list)

    def run(self, steps: Sequence[Step], facts: Facts) -> Facts | None:
        for step in steps:
            if (after := self._step(step, facts)) is None:
                return None
            facts = after
        return facts

    def _step(self, step: Step, facts: Facts) -> Facts | None:
        match step.opcode:
            case "raise":
                return None
            case "jump":
                self._arrivals[step.options[0]].append(self._within(step, facts) or frozenset())
                return None
            case "branch":
                return _either([self.run(block.steps, facts) for block in step.blocks])
            case "scope":
                self._within(step, facts)
                return _either(self._arrivals.pop(step.options[0], []))
            case "loop":
                before = None
                while facts != before:
                    self._within(step, before := facts)
                    facts = facts.union(*self._arrivals.pop(step.options[0], []))
                return None
            case "small_use" | "small_change":
                return _used(step, facts)
        if loads := self._overwritten.get(step):
            return facts | {(identity, step) for identity, other in facts if other in loads}
        is_identity = step.outputs and isinstance(step.outputs[0], Identity)
        return _set(step, facts) if is_identity else facts

    def _within(self, step: Step, facts: Facts) -> Facts | None:
        return self.run(step.blocks[0].steps, facts)


def _either(paths: Sequence[Facts | None]) -> Facts | None:
    taken = [facts for facts in paths if facts is not None]
    return frozenset.union(*taken) if taken else None


def _set(step: Step, facts: Facts) -> Facts:
    (output,), sources = step.outputs, (v for v in step.inputs if isinstance(v, Identity))
    known = {other for source in sources for other in _copied(facts, source)} - {output}
    if step.opcode == "small_load":
        known.add(step)
    kept = {pair for pair in facts if output not in pair}
    others = {(other, output) for other in known if isinstance(other, Value)}
    return frozenset(kept | others | {(output, other) for other in known})


def _used(step: Step, facts: Facts) -> Facts:
    known = _copied(facts, step.inputs[0])
    steps = [other for other in known if isinstance(other, Step)]
    if changes := [(s.place, s.opcode) for s in steps if s.opcode != "small_load" and s.place]:
        place, opcode = min(changes)
        problem = _ALIASED if opcode == "small_change" else _STALE
        raise Refusal(problem, dict.fromkeys(filter(None, [place, step.place])))
    if step.opcode == "small_use":
        return facts
    if any(other.opcode == "small_load" for other in steps):
        raise Refusal(_OF_A_VIEW, filter(None, [step.place]))
    return facts | {(other, step) for other in known if isinstance(other, Value)}


def _overwritten(program: Program) -> dict[Step, set[Step]]:
    """For each step that writes, the loads from the same array."""
    found = defaultdict(set)
    if loads := [step for step in all_steps(program.steps) if step.opcode == "small_load"]:
        accesses = Accesses(program)
        for access, load in itertools.product(accesses.all, loads):
            if access.writes and access.origin.root in accesses.roots_of(load.inputs[0]):
                found[access.step].add(load)
    return found


def loaded_arguments(program: Program) -> set[int]:
    """The places, among the arrays and handles, of those whose views are loaded as small arrays."""
    loads = [step for step in all_steps(program.steps) if step.opcode == "small_load"]
    if not loads:
        return set()
    accesses = Accesses(program)
    roots = {root for load in loads for root in accesses.roots_of(load.inputs[0])}
    return {place for place, root in enumerate(accesses.arguments) if root in roots}


def check_and_drop(program: Program) -> None:
    opcodes = {step.opcode for step in all_steps(program.steps)}
    if (overwritten := _overwritten(program)) or "small_change" in opcodes:
        _Flow(overwritten).run(program.steps, frozenset())

    def kept(step: Step) -> list[Step]:
        has_identity = any(isinstance(value, Identity) for value in step.outputs)
        return [] if has_identity or step.opcode in _OPCODES else [step]

    if not opcodes.isdisjoint(_OPCODES):
        program.steps = rewritten(program.steps, kept)
