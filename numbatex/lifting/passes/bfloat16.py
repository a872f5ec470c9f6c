"""Arrays of bfloat16, which a shader is read as if they held float32.

This pass comes last. Views need no change, as their strides are the real array's. Each step that
reaches an element then moves 16 bits, which are the upper half of a float32's.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from numbatex.ir.kinds import Array, Kind
from numbatex.ir.program import (
    F32,
    WHOLE_ARRAY,
    ArrayValue,
    Program,
    Step,
    Symbol,
    Value,
    all_steps,
    leaves,
    rewritten,
)
from numbatex.lifting import atomics
from numbatex.lifting.library.primitives import choose
from numbatex.lifting.passes import inlining
from numbatex.lifting.symbols import Refusal, like

_BITS = np.dtype(np.uint16)
_CELL = Array(_BITS, 0)
_NAN = 0x7FC0
_HARMLESS = (
    "array_extent",
    "array_stride",
    "array_start",
    "array_address",
    "array_is_global",
    "assign",
)
#: Lifts one of the functions here, for arguments of those kinds.
Lift = Callable[[Callable[..., Any], tuple[Kind, ...]], Program]


def widened(bits: Any) -> Any:
    return np.uint32(bits << 16).view(np.float32)


def rounded(number: Any) -> Any:
    """To the nearest, and at a tie to the even one."""
    bits = np.float32(number).view(np.uint32)
    nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.uint16(choose(bits & 0x7FFFFFFF > 0x7F800000, _NAN, nearest))


def _plus(bits: Any, term: Any) -> Any:
    return rounded(widened(bits) + term)


def _add(cell: Any, term: Any) -> Any:
    return widened(atomics.by_swapping(cell, _plus, term))


def _exchange(cell: Any, new: Any) -> Any:
    return widened(atomics.by_swapping(cell, lambda old, bits: bits, rounded(new)))


def _add_owned(cell: Any, term: Any) -> Any:
    cell[()] = _plus(cell[()], term)
    return np.float32(0)


def _refuse(step: Step, problem: str) -> Refusal:
    at = f" at {step.place}" if step.place else ""
    return Refusal(f"an array of bfloat16 {problem}{at}. Convert it to float32 first.")


def _views(program: Program, roots: Iterable[Value]) -> set[Value]:
    """The roots, and all that is a view of one."""
    found, count = set(roots), -1
    makers = [
        s for s in all_steps(program.steps) if s.outputs and s.outputs[0].dtype == WHOLE_ARRAY
    ]
    while count < len(found):
        count = len(found)
        found.update(step.outputs[0] for step in makers if not found.isdisjoint(step.inputs))
    for step in makers:
        given = [v for v in step.inputs if v.dtype == WHOLE_ARRAY and v.immediate is None]
        if step.outputs[0] in found and not found.issuperset(given):
            raise _refuse(step, "and one of float32 are in one variable")
    return found


class _Narrowing:
    def __init__(self, lift: Lift) -> None:
        self._lift = cache(lift)
        self._called: dict[tuple[Program, tuple[bool, ...]], Program] = {}

    def _call(self, function: Any, kinds: tuple[Kind, ...], step: Step, *values: Value) -> Step:
        """The last of the values is the result."""
        return Step("call", values[:-1], values[-1:], (self._lift(function, kinds),), step.place)

    def _in_bits(self, step: Step, floats: int) -> list[Step]:
        """That many of the last inputs are elements, and so is any first output."""
        before, after, inputs, outputs = [], [], list(step.inputs), list(step.outputs)
        for i in range(len(inputs) - floats, len(inputs)):
            inputs[i] = Value(inputs[i].program, _BITS)
            before.append(self._call(rounded, (F32,), step, step.inputs[i], inputs[i]))
        if outputs:
            outputs[0] = Value(outputs[0].program, _BITS)
            after.append(self._call(widened, (_BITS,), step, outputs[0], step.outputs[0]))
        return [*before, replace(step, inputs=tuple(inputs), outputs=tuple(outputs)), *after]

    def _changed(self, step: Step, views: Collection[Value]) -> list[Step]:
        is_narrow = tuple(value in views for value in step.inputs)
        is_view = any(value.dtype == WHOLE_ARRAY for value in step.outputs)
        if not any(is_narrow) or is_view or step.opcode in _HARMLESS:
            return [step]
        if step.opcode == "call":
            called = step.options[0]
            if (called, is_narrow) not in self._called:
                pairs = zip(leaves(tuple(called.arguments.values())), is_narrow)
                roots = [value for value, flag in pairs if flag]
                self._called[called, is_narrow] = self.narrowed(called, roots)
            return [replace(step, options=(self._called[called, is_narrow],))]
        floats = {"array_load": 0, "load_fresh": 0, "array_store": 1, "swap": 2}.get(step.opcode)
        if floats is not None:
            return self._in_bits(step, floats)
        if step.opcode not in ("atomic", "add_into"):
            raise _refuse(step, "is passed to a function that numbatex cannot see into")
        function = {"xchg": _exchange, True: _add_owned}.get(step.options[0], _add)
        (cell, term), (result,) = step.inputs, step.outputs or [Value(step.inputs[0].program, F32)]
        return [self._call(function, (_CELL, term.dtype), step, cell, term, result)]

    def narrowed(self, program: Program, roots: Collection[Value]) -> Program:
        views = _views(program, roots)

        def opened(step: Step) -> list[Step]:
            is_rule = step.opcode == "call" and not step.options[0].is_lifted
            is_reached = is_rule and not views.isdisjoint(step.inputs)
            return inlining.opened(step, program) if is_reached else [step]

        made = Program(program.name, program.arguments, [], program.result, is_lifted=True)
        made.steps = rewritten(program.steps, opened)
        views = _views(made, roots)
        made.steps = rewritten(made.steps, lambda step: self._changed(step, views))
        return made


def lowered(frame: Program, roots: Collection[Value], lift: Lift) -> Program:
    """``roots`` are the frame's array arguments that hold bfloat16."""
    program, first = _Narrowing(lift).narrowed(frame, roots), []

    def as_records(symbol: Symbol) -> Symbol:
        if isinstance(symbol, tuple):
            return like(symbol, [as_records(item) for item in symbol])
        if not isinstance(symbol, ArrayValue) or symbol.value not in roots:
            return symbol
        records = Value(program, WHOLE_ARRAY)
        first.append(Step("array_part", (records,), (symbol.value,), (_BITS, 0)))
        return replace(symbol, value=records)

    program.arguments = {name: as_records(symbol) for name, symbol in program.arguments.items()}
    program.steps = first + program.steps
    return program
