"""A loop's scatters, whose sums stay in registers for as long as it reaches the same texels."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial
from typing import Any

from numbatex.ir.kinds import Constant, Group
from numbatex.ir.program import F32, Program, Step, Value, all_steps, kind_of, rewritten, trace
from numbatex.lifting.passes import sums
from numbatex.lifting.passes.accesses import Accesses
from numbatex.sampling import functions, held_rows
from numbatex.sampling.bases import Tent

#: Each takes up to 28 registers.
_MOST_SITES = 2


def _can_hold(call: Step) -> bool:
    rule, given = call.options[0].rule, call.options[0].arguments
    if getattr(rule, "func", None) is not functions.adjoint or rule.args[0] is not Tent:
        return False
    is_plain = given["array"].kind.dtype == F32 and given["channel_axis"] == Constant(None)
    return bool(is_plain and call.options[0].known.is_small)


@cache
def _rule_for(*options: Any) -> Any:
    return partial(functions.holding_adjoint, *options)


def with_sums_held(element: Program, summed: Collection[int]) -> Program:
    """Nothing can tell when an addition is made to an array that is only added into.

    ``summed`` has the places of those whose additions a sweep sends another way.
    """
    loops = [step for step in all_steps(element.steps) if step.opcode == "loop"]
    sites = {step for step in all_steps(loops) if step.opcode == "call" and _can_hold(step)}
    if sites:
        accesses = Accesses(element)
        groups = (group for group in sums.groups(element) if group.is_only_added_to)
        places = {place for group in groups for place in group.arrays}
        roots = {accesses.arguments[place] for place in places.difference(summed)}
        sites = {step for step in sites if accesses.roots_of(step.inputs[0]) <= roots}
    if not 0 < len(sites) <= _MOST_SITES:
        return element
    first, last = list[Step](), list[Step]()

    def moves(opcode: str, sources: Any, targets: Any) -> list[Step]:
        return [Step(opcode, (a,), (b,), (None,)) for a, b in zip(sources, targets, strict=True)]

    def holding(step: Step) -> list[Step]:
        if step not in sites:
            return [step]
        old = step.options[0]
        nothing = held_rows.nothing(element, old.arguments["array"].kind.ndim)
        variables, before, after, final = (
            tuple(Value(element, value.dtype) for value in nothing) for _ in range(4)
        )
        held = Group(tuple(value.dtype for value in nothing))
        kinds = *map(kind_of, old.arguments.values()), held
        new = trace(old.name, _rule_for(*old.rule.args), (*old.arguments, "held"), kinds, old.known)
        ending = trace(old.name, held_rows.let_go, ("held",), (held,))
        first.extend(moves("assign", nothing, variables))
        last.extend([*moves("recall", variables, final), Step("call", final, (), (ending,))])
        call = replace(step, inputs=step.inputs + before, outputs=after, options=(new,))
        return [*moves("recall", variables, before), call, *moves("assign", after, variables)]

    steps = rewritten(element.steps, holding)
    return Program(
        element.name, element.arguments, first + steps + last, element.result, is_lifted=True
    )
