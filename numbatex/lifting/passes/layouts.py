"""A kernel that is compiled for how its arrays lie in memory.

Where their rows are known, the compiler reaches a texel's neighbour by a constant, and moves up to
16 bytes at once. Where all are small, an index takes one register and an address one multiply.
"""

from collections.abc import Collection
from dataclasses import replace

from numbatex.ir.program import (
    WHOLE_ARRAY,
    ArrayValue,
    Known,
    Program,
    Step,
    Symbol,
    Value,
    all_steps,
    kind_of,
    rewritten,
    trace,
)
from numbatex.lifting.results import Layout
from numbatex.lifting.symbols import like

_VECTOR_BYTES = 16


def _items(symbol: Symbol) -> list[Symbol]:
    return [x for item in symbol for x in _items(item)] if isinstance(symbol, tuple) else [symbol]


def _arrays(program: Program) -> dict[int, ArrayValue]:
    """By their places among the flattened arguments, counted from the end."""
    items = _items(tuple(program.arguments.values()))
    return {i: x for i, x in enumerate(items, -len(items)) if isinstance(x, ArrayValue)}


def with_known_arrays(element: Program, layout: Layout, by_value: Collection[int]) -> Program:
    """Each rule is traced again for what is known of its array. A slice could be empty."""
    # A rule takes an array of bfloat16 for one of float32, so it must not reach that by address.
    aligned = {r.place for r in layout.rows if r.alignment == _VECTOR_BYTES and r.itemsize > 2}
    views = {
        array.value: (
            array.kind.ndim,
            Known(layout.is_small, place in aligned, place not in by_value),
        )
        for place, array in _arrays(element).items()
    }
    for step in all_steps(element.steps):
        if step.opcode == "array_take" and step.inputs[0] in views:
            ndim, known = views[step.inputs[0]]
            keeps_rows = known.has_aligned_rows and step.options[0] < ndim - 1
            views[step.outputs[0]] = ndim - 1, known._replace(has_aligned_rows=keeps_rows)

    def traced_again(step: Step) -> list[Step]:
        arrays = [value for value in step.inputs if value.dtype == WHOLE_ARRAY]
        is_rule = step.opcode == "call" and step.options[0].rule
        if not is_rule or len(arrays) != 1 or arrays[0] not in views:
            return [step]
        old, known = step.options[0], views[arrays[0]][1]
        kinds = tuple(map(kind_of, old.arguments.values()))
        return [
            replace(step, options=(trace(old.name, old.rule, tuple(old.arguments), kinds, known),))
        ]

    steps = rewritten(element.steps, traced_again)
    return Program(element.name, element.arguments, steps, element.result, is_lifted=True)


def laid_out(frame: Program, layout: Layout) -> Program:
    arrays, first, passed = _arrays(frame), list[Step](), dict[Value, Value]()
    for place, *promises in layout.rows:
        known = arrays[place].value
        passed[known] = Value(frame, WHOLE_ARRAY)
        first.append(Step("array_of_rows", (passed[known],), (known,), tuple(promises)))

    def as_passed(symbol: Symbol) -> Symbol:
        if isinstance(symbol, ArrayValue):
            return replace(symbol, value=passed.get(symbol.value, symbol.value))
        return like(symbol, map(as_passed, symbol)) if isinstance(symbol, tuple) else symbol

    arguments = {name: as_passed(symbol) for name, symbol in frame.arguments.items()}
    steps, everything = first + frame.steps, Known(layout.is_small)
    return Program(frame.name, arguments, steps, is_lifted=True, known=everything)


def storing_once(frame: Program) -> Program:
    """For a frame whose results are real numbers."""

    def changed(step: Step) -> list[Step]:
        return [replace(step, opcode="array_store_once") if step.opcode == "array_store" else step]

    return replace(frame, steps=rewritten(frame.steps, changed))
