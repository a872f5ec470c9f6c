"""A hidden batch axis, with which one launch makes many calls of a shader.

The call's shape gains a first axis that the function never sees. Each batched argument has that
axis too, and an element gets its own slice of it.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from numbatex.compilers.dialect import Dialect
from numbatex.ir.kinds import Array
from numbatex.ir.program import (
    BOOL,
    I64,
    WHOLE_ARRAY,
    ArrayValue,
    Program,
    Step,
    Value,
    leaves,
    rewritten,
)
from numbatex.lifting.results import Element, Types
from numbatex.rules import arrays
from numbatex.shaders.outputs import Batch, Share, flattened
from numbatex.spec.formats import as_seen


def _changed(dialect: Dialect, types: Types, change: Callable[[int, Any], Any]) -> Types:
    places = itertools.count()

    def item(kind: Any) -> Any:
        if not isinstance(kind, dialect.types.BaseTuple):
            return change(next(places), kind)
        items = [item(one) for one in kind]
        return dialect.types.BaseTuple.from_types(items, getattr(kind, "instance_class", None))

    return tuple(map(item, types))


def types_of_one(dialect: Dialect, batch: Batch, types: Types) -> Types:
    """Those of one of the calls."""

    def sliced(place: int, kind: Any) -> Any:
        if place in batch.numbers:
            return dialect.scalar_type(as_seen(dialect.dtype_of(kind.dtype)))
        return kind.copy(ndim=kind.ndim - 1, layout="A") if place in batch.arrays else kind

    return _changed(dialect, types, sliced)


def _for_batch(dialect: Dialect, inner: Program, batch: Batch, kinds: Sequence[Any]) -> Program:
    from numbatex.lifting.symbols import like  # A call from the disk cache needs no lifter.

    places = itertools.count()
    p = Program(inner.name, result=inner.result, is_lifted=True)
    member = [Value(p, I64)] if batch.has_axis else []

    def index_for(place: int) -> list[Value]:
        found = member
        for name, number in zip(("floor_divide", "remainder"), dict(batch.shares).get(place, ())):
            found = list(p.emit("plain", [*found, Value(p, I64, number)], [I64], name))
        return found

    def whole(symbol: Any) -> Any:
        if isinstance(symbol, tuple):
            return like(symbol, [whole(item) for item in symbol])
        if (place := next(places)) not in batch.places:
            return symbol
        value = Value(p, WHOLE_ARRAY)
        if place in batch.arrays:
            inputs = value, *index_for(place)
            p.steps.append(Step("array_take", inputs, (symbol.value,), (0,)))
            return ArrayValue(replace(symbol.kind, ndim=symbol.kind.ndim + 1), value)
        dtype = as_seen(dialect.dtype_of(kinds[place].dtype))
        numbers = ArrayValue(Array(dtype, len(member)), value)
        for loaded, number in zip(arrays.load(p, numbers, index_for(place)), leaves(symbol)):
            is_flag = number.dtype == BOOL
            inputs = (loaded, Value(p, loaded.dtype, 0)) if is_flag else (loaded,)
            p.steps.append(Step("plain", inputs, (number,), ("ne" if is_flag else "cast",)))
        return numbers

    (name, at), *rest = inner.arguments.items()
    p.arguments = {name: (*member, *leaves(at))} | {key: whole(symbol) for key, symbol in rest}
    p.steps += inner.steps
    return p


def _with_sums(program: Program, places: Sequence[int]) -> Program:
    """A gradient starts as zeros, and is stored to only where one element gives its only term."""
    from numbatex.lifting.passes.accesses import Accesses

    symbols, accesses = list(flattened(tuple(program.arguments.values())[1:])), Accesses(program)
    roots = {symbols[place].value for place in places}

    def added(step: Step) -> list[Step]:
        is_write = step.opcode in ("array_store", "add_into")
        if not is_write or roots.isdisjoint(accesses.roots_of(step.inputs[0])):
            return [step]
        dtype = step.options[1] if step.opcode == "add_into" else step.inputs[1].dtype
        return [Step("add_into", step.inputs, (), (False, dtype), step.place)]

    steps = rewritten(program.steps, added)
    return Program(program.name, program.arguments, steps, program.result, is_lifted=True)


def batched(dialect: Dialect, one: Element, batch: Batch, types: Types) -> Element:
    """``one`` is the element of one call, and ``types`` are those of the whole batch."""
    from numbatex.lifting.elements import element_of

    kinds = list(dialect.leaf_types(types))
    inner = _with_sums(one.program, batch.summed) if batch.summed else one.program
    program = _for_batch(dialect, inner, batch, kinds)
    original = one.original and _for_batch(dialect, one.original, batch, kinds)
    settled = _changed(dialect, one.types, lambda i, kind: kinds[i] if i in batch.places else kind)
    return replace(element_of(program, one.result, settled, one.is_current, ()), original=original)


def require_fit(batch: Batch, count: int, shapes: Mapping[int, Sequence[int]]) -> None:
    """``shapes`` has those of the array arguments, by place."""
    for place in batch.places if batch.has_axis else ():
        shape = tuple(shapes.get(place, ()))
        extent = dict(batch.shares).get(place, Share(1, count)).extent
        if (shape if place in batch.numbers else shape[:1]) != (extent,):
            raise ValueError(
                f"a batch of {extent} needs an array with that many along its first axis, and "
                f"argument {place} has shape {shape}."
            )
