"""A kernel that is passed some arrays by value, as one parameter for each real number."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from numbatex.ir.program import I64, ArrayValue, Program, Step, Symbol, Value, rewritten
from numbatex.lifting.symbols import like
from numbatex.rules.arrays import part_dtypes
from numbatex.spec.geometry import Shape


def taking_values(frame: Program, shapes: Mapping[int, Shape]) -> Program:
    """``shapes`` is by place among the flattened arguments, counted from the end.

    Each becomes a local array. Where its indices are constant, the compiler needs no memory for it.
    """
    p = Program(frame.name, is_lifted=True, known=frame.known)
    places = iter(range(-_count(tuple(frame.arguments.values())), 0))

    def taken(symbol: Symbol) -> Symbol:
        if isinstance(symbol, tuple):
            return like(symbol, [taken(item) for item in symbol])
        if (shape := shapes.get(next(places))) is None:
            return symbol
        assert isinstance(symbol, ArrayValue)
        p.steps.append(Step("local_array", (), (symbol.value,), (shape, symbol.kind.dtype, False)))
        numbers: list[Value] = []
        for index in np.ndindex(shape):
            parts = [Value(p, dtype) for dtype in part_dtypes(symbol)]
            inputs = symbol.value, *(Value(p, I64, i) for i in index), *parts
            p.emit("array_store", inputs, [], (0,) * len(shape))
            numbers += parts
        return tuple(numbers)

    p.arguments = {name: taken(symbol) for name, symbol in frame.arguments.items()}
    p.steps += frame.steps
    return p


def _count(symbol: Symbol) -> int:
    return sum(map(_count, symbol)) if isinstance(symbol, tuple) else 1


def with_arguments_anywhere(element: Program) -> Program:
    """A copy that does not take its array arguments to be in global memory."""

    def change(step: Step) -> list[Step]:
        return [replace(step, options=(False,)) if step.opcode == "load_fresh" else step]

    steps = rewritten(element.steps, change)
    return Program(element.name, element.arguments, steps, element.result, is_lifted=True)
