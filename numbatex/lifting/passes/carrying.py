"""Giving each write to some arrays the place of its element's *remainder*.

Each of those arrays has a phantom as its *twin*, which gets every view that the array gets. So the
twin's address tells which element a write reaches, whatever the array's own strides are.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from numbatex.ir.program import I64, WHOLE_ARRAY, Program, Step, Symbol, Value, leaves, rewritten
from numbatex.lifting.passes.accesses import Accesses
from numbatex.lifting.passes.sums import with_additions_opened


def _is_inexact(dtype: np.dtype) -> bool:
    return dtype.kind == "f" and dtype.itemsize < 8


def carried(
    program: Program,
    twins: Mapping[int, Symbol],
    remainders: Symbol,
    adder: Callable[[Step, int], Program],
    clearer: Program,
) -> Program:
    """It takes ``remainders`` and the twins of the arrays at those places, after its arguments.

    ``adder`` gives what replaces an addition into one of those arrays, which takes the twin's
    address, the remainders, the element and the term. ``clearer`` takes the first two, and is
    called wherever an element is replaced.
    """
    program = with_additions_opened(program, twins)
    accesses = Accesses(program)
    places = {accesses.arguments[place]: place for place in twins}
    twin_of = {root: next(leaves(twins[place])) for root, place in places.items()}

    def twin(value: Value) -> Value:
        if value.dtype != WHOLE_ARRAY or places.keys().isdisjoint(accesses.roots_of(value)):
            return value
        return twin_of.setdefault(value, Value(program, WHOLE_ARRAY))

    def call(called: Program, step: Step, offset: int, *more: Value) -> list[Step]:
        start, address = Value(program, I64), Value(program, I64)
        return [
            Step("array_start", (twin(step.inputs[0]),), (start,), (), step.place),
            Step("plain", (start, Value(program, I64, offset)), (address,), ("add",), step.place),
            Step("call", (address, *leaves(remainders), *more), (), (called,), step.place),
        ]

    def change(step: Step) -> list[Step]:
        if step.outputs and (view := twin(step.outputs[0])) is not step.outputs[0]:
            return [step, replace(step, inputs=tuple(map(twin, step.inputs)), outputs=(view,))]
        if not step.inputs or twin(step.inputs[0]) is step.inputs[0]:
            return [step]
        if step.opcode == "add_into" and _is_inexact(step.options[1]):
            place = min(places[root] for root in accesses.roots_of(step.inputs[0]))
            return call(adder(step, place), step, 0, *step.inputs)
        is_exchange = step.opcode == "swap" or (step.opcode, step.options) == ("atomic", ("xchg",))
        parts = step.inputs[1:] if step.opcode == "array_store" else step.outputs[:is_exchange]
        made = [step]
        for i, part in enumerate(parts):
            made += call(clearer, step, i * part.dtype.itemsize) if _is_inexact(part.dtype) else []
        return made

    own = {f"twin{place}": symbol for place, symbol in twins.items()}
    arguments = program.arguments | {"remainders": remainders} | own
    steps = rewritten(program.steps, change)
    return Program(program.name, arguments, steps, program.result, is_lifted=True)
