"""The call of a rule as that rule's own steps, for a pass that changes how arrays are reached."""

from numbatex.ir.program import (
    I64,
    U32,
    WHOLE_ARRAY,
    Block,
    Program,
    Step,
    Value,
    all_steps,
    leaves,
    rewritten,
)


def _copy(source: Value, target: Value, like: Step) -> Step:
    return Step("plain", (source,), (target,), ("cast",), like.place)


def _inlined(call: Step, program: Program) -> list[Step]:
    """A rule's steps, with new values. They reach one element at a time."""
    rule, made = call.options[0], []
    names: dict[Value, Value] = {}

    def name(value: Value) -> Value:
        if value.immediate is not None:
            return value
        return names.setdefault(value, Value(program, value.dtype))

    for parameter, given in zip(leaves(tuple(rule.arguments.values())), call.inputs):
        if given.immediate is None:
            names[parameter] = given
        else:  # Not every instruction takes an immediate.
            made.append(_copy(given, name(parameter), call))

    asking = (step for step in all_steps(rule.steps) if step.opcode == "has_vector_atomics")
    asks_for_vectors = {step.outputs[0] for step in asking}

    def renamed(step: Step) -> list[Step]:
        if step.opcode == "has_vector_atomics":
            return [_copy(Value(program, U32, 0), name(step.outputs[0]), call)]
        if step.opcode == "branch" and step.inputs[0] in asks_for_vectors:
            return step.blocks[1].steps
        options = tuple(
            Block(o.steps, tuple(map(name, o.results))) if isinstance(o, Block) else o
            for o in step.options
        )
        inputs, outputs = tuple(map(name, step.inputs)), tuple(map(name, step.outputs))
        if step.opcode == "array_load_four":
            *outer, last = step.options[0]
            places = (((*outer, last + k),) for k in range(4))
            return [
                Step("array_load", inputs, (x,), at, call.place) for x, at in zip(outputs, places)
            ]
        return [Step(step.opcode, inputs, outputs, options, call.place)]

    made += rewritten(rule.steps, renamed)
    return made + [_copy(name(a), b, call) for a, b in zip(leaves(rule.result), call.outputs)]


def _through_views(step: Step, program: Program) -> Step:
    """An ``array_atomic_add`` as an ``add_into`` for each part of its number."""
    offsets, p = step.options[0], Program("", place=step.place)
    cell, (flag, *parts) = step.inputs[0], step.inputs[1 + len(offsets) :]
    for index, offset in zip(step.inputs[1:], offsets):
        (wide,) = p.emit("plain", [index], [I64], "cast")
        (moved,) = p.emit("plain", [wide, Value(program, I64, offset)], [I64], "add")
        (cell,) = p.emit("array_take", [cell, moved], [WHOLE_ARRAY], 0)
    for i, part in enumerate(parts):
        view, dtype = cell, part.dtype
        if len(parts) > 1:
            (view,) = p.emit("array_part", [cell], [WHOLE_ARRAY], dtype, i * dtype.itemsize)
        p.emit("add_into", [view, part], [], False, dtype)
    return Step("branch", (flag,), (), (Block(p.steps), Block([])), step.place)


def opened(call: Step, program: Program) -> list[Step]:
    """The steps, for use in ``program``. Every addition among them is an ``add_into``."""
    return rewritten(
        _inlined(call, program),
        lambda step: [_through_views(step, program) if step.opcode == "array_atomic_add" else step],
    )
