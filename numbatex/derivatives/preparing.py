"""Bringing a lifted program into the plain form that the modes take, and removing its effects."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from numbatex.derivatives.activity import refuse
from numbatex.derivatives.memory import Contents, Memory, Node
from numbatex.derivatives.slicing import is_check, sliced
from numbatex.derivatives.steps import (
    copied,
    exits,
    mapped,
    name_of,
    steps_in_loops,
    with_blocks,
    with_steps,
)
from numbatex.ir.program import Program, Step, Value, all_steps, leaves, rewritten
from numbatex.ir.texel import is_texel
from numbatex.lifting.intrinsics import flattened
from numbatex.lifting.symbols import Refusal, is_number
from numbatex.rules import arithmetic

_AGAIN = "A derivative runs the function again, so"


def _is_on_numbers(program: Program) -> bool:
    """Whether a rule takes no array and no handle."""
    symbols = flattened(tuple(program.arguments.values()))
    return all(is_number(symbol) or not list(leaves(symbol)) for symbol in symbols)


def _as_written(program: Program, step: Step) -> Step:
    """Undo a rule's shortcuts that keep its value and change its slopes."""
    rule, first = program.rule, next(iter(program.arguments.values()))
    if not isinstance(rule, partial):
        return step
    if rule.func is arithmetic.binary and step.opcode == "branch":
        return replace(step.blocks[1].steps[0], outputs=step.outputs)
    if rule.func is arithmetic.extreme and not is_texel(first) and step.opcode in ("min", "max"):
        return replace(step, inputs=step.inputs[::-1])
    return step


def _inlined(call: Step) -> list[Step]:
    program = call.options[0]
    passed = dict(zip(leaves(tuple(program.arguments.values())), call.inputs))

    @cache
    def rename(value: Value) -> Value:
        return passed.get(value) or replace(value)

    steps = copied([_as_written(program, step) for step in program.steps], rename)
    results = zip(map(rename, leaves(program.result)), call.outputs)
    steps += [Step("plain", (inner,), (outer,), ("cast",)) for inner, outer in results]
    return rewritten(steps, lambda step: [replace(step, place=call.place)])


def _without_results(step: Step) -> list[Step]:
    """A branch's results pass through variables, as those of a scope do."""
    if step.opcode != "branch" or not step.outputs:
        return [step]
    variables = tuple(map(replace, step.outputs))

    def moves(opcode: str, sources: Sequence[Value], targets: Sequence[Value]) -> list[Step]:
        return [Step(opcode, (a,), (b,), (None,), step.place) for a, b in zip(sources, targets)]

    sides = (block.steps + moves("assign", block.results, variables) for block in step.blocks)
    return [
        replace(with_blocks(step, sides), outputs=()),
        *moves("recall", variables, step.outputs),
    ]


def hoisted(steps: Sequence[Step]) -> list[Step]:
    """With every local array made at the start. One that a loop made anew is cleared there."""
    in_loops, made = steps_in_loops(steps), list[Step]()

    def moved(step: Step) -> list[Step]:
        if step.opcode != "local_array":
            return [step]
        shape, dtype, is_zeroed = step.options
        is_cleared = is_zeroed and step in in_loops
        made.append(replace(step, options=(shape, dtype, is_zeroed and not is_cleared)))
        return [Step("clear", step.outputs, (), (), step.place)] if is_cleared else []

    rest = rewritten(steps, moved)
    return made + rest


def normalised(program: Program) -> Program:
    """A copy whose values have only a dtype, and whose checks know the steps that they repeat."""

    @cache
    def rename(value: Value) -> Value:
        return Value(value.program, value.dtype, value.immediate)

    def opened(step: Step) -> list[Step]:
        if step.opcode == "call" and _is_on_numbers(step.options[0]):
            return _inlined(step)
        is_check = step.opcode in ("index", "require", "raise", "loop")
        return [replace(step, original=step) if is_check else step]

    steps = rewritten(copied(rewritten(program.steps, opened), rename), _without_results)
    arguments = {name: mapped(symbol, rename) for name, symbol in program.arguments.items()}
    result = mapped(program.result, rename)
    return Program(program.name, arguments, hoisted(steps), result, is_lifted=True)


def _may_have_state(call: Step, memory: Memory) -> bool:
    """On the CPU, Numba's own generators need no argument, but their state shows in the code."""
    if any(memory.ndim(value) is not None for value in call.inputs):
        return True
    return any(
        "random_state" in text for text in call.options[0].value.compiled.inspect_llvm().values()
    )


def _first_effect(steps: Sequence[Step], memory: Memory, outputs: set[Value]) -> Refusal | None:
    for step in all_steps(steps):
        read, written = (
            {root for view in memory.touched(step, writing) for root in memory.roots(view)}
            for writing in (False, True)
        )
        if step.opcode == "opaque" and _may_have_state(step, memory):
            return refuse(
                step,
                f"the result depends on {step.options[0].text}, which numbatex cannot see into, "
                f"and which takes an array or draws random numbers. {_AGAIN} it might then give "
                "other numbers. For random numbers, use nt.uniform.",
            )
        if step.opcode in ("atomic", "swap") and step.outputs[0] in _inputs(steps):
            return refuse(
                step,
                f"the result depends on what an atomic operation gives. {_AGAIN} it would differ.",
            )
        if any(map(memory.is_stopped, memory.touched(step, True))):
            return refuse(
                step, "an array from nt.stop_gradient can only be read. Write to its own."
            )
        if read & outputs or written - outputs - memory.locals.keys():
            return refuse(
                step,
                f"the result depends on memory that the shader writes here. {_AGAIN} it must not "
                "repeat that. Keep the values in variables or in a cuda.local.array.",
            )
    return None


def _inputs(steps: Sequence[Step]) -> set[Value]:
    return {value for step in all_steps(steps) for value in step.inputs}


def without_effects(program: Program, outputs: set[Value]) -> Program:
    """Only what the results need, and the checks, unless those would bring an effect back."""
    memory = Memory(program)
    wanted: list[Node] = [*leaves(program.result), *map(Contents, outputs)]
    checked = sliced(program.steps, memory, wanted, is_check)
    if _first_effect(checked, memory, outputs) is None:
        return with_steps(program, checked)
    needed = sliced(program.steps, memory, wanted)
    if (refusal := _first_effect(needed, memory, outputs)) is not None:
        raise refusal
    return with_steps(program, needed)


def with_deciding_sums_plain(program: Program) -> Program:
    """A loop that is run again must end in the same round. Only some copies of an inner loop could
    have their sums compensated, so one that decides the end is not known as long."""
    memory, deciding = Memory(program), set[object]()
    for loop in (step for step in all_steps(program.steps) if step.opcode == "loop"):
        inner = list(all_steps(sliced([loop], memory, ())))[1:]
        deciding.update(step.options[0] for step in inner if step.opcode == "loop")

    def plain(step: Step) -> list[Step]:
        is_deciding = step.opcode == "loop" and step.options[0] in deciding
        return [replace(step, original=None) if is_deciding else step]

    return with_steps(program, rewritten(program.steps, plain)) if deciding else program


def with_fixed_rounding(program: Program) -> Program:
    """A GPU's compiler may fuse two copies of a step differently, and so a loop that is run again
    could end in another round. What decides that is fused here, and then left alone."""
    memory, deciding = Memory(program), set[Step]()
    for loop in (step for step in all_steps(program.steps) if step.opcode == "loop"):
        if exits(loop):
            deciding.update(all_steps(sliced([loop], memory, ())))
    floats = [s for s in deciding if s.opcode == "plain" and s.outputs[0].dtype.kind == "f"]
    uses = Counter(value for step in all_steps(program.steps) for value in step.inputs)
    products = {s.outputs[0]: s for s in floats if name_of(s) == "mul" and uses[s.outputs[0]] == 1}
    exact = {step for step in floats if name_of(step) in ("add", "sub", "mul")}

    def fixed(step: Step) -> list[Step]:
        if step not in exact:
            return [step]
        for product, other in (step.inputs, step.inputs[::-1]) if name_of(step) == "add" else ():
            if product in products:
                return [
                    replace(
                        step, opcode="fma", inputs=(*products[product].inputs, other), options=()
                    )
                ]
        return [replace(step, opcode=name_of(step), options=())]

    return with_steps(program, rewritten(program.steps, fixed))
