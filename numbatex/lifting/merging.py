"""Where paths meet: the form that suits what each path brings, and the variables that carry it.

A *template* is a thing whose varying values are variables.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from numbatex.ir.program import (
    U64,
    WHOLE_ARRAY,
    ArrayValue,
    Block,
    ComplexValue,
    HandleValue,
    Label,
    Step,
    Value,
)
from numbatex.ir.texel import is_texel
from numbatex.lifting import extents, numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.numbers import FLAG, NumberType
from numbatex.lifting.small import grids
from numbatex.lifting.symbols import (
    UNBOUND,
    Compound,
    Maybe,
    SmallArray,
    Thing,
    described,
    is_constant,
    is_number,
    is_real,
    like,
    refuse,
)

Variables = dict[str, Thing]
#: Makes the one value that stands for several, which are numbers or else already of that type.
Leaf = Callable[[Sequence[Thing], NumberType], Value]
_ARRAY, _HANDLE = NumberType(Value, WHOLE_ARRAY), NumberType(Value, U64)


def _is_same(a: Thing, b: Thing) -> bool:
    if a is b:
        return True
    if is_constant(a) or isinstance(a, str):
        return type(a) is type(b) and repr(a) == repr(b)
    return isinstance(a, ArrayValue | HandleValue) and a == b


def _fields(thing: Compound) -> list[Thing]:
    return [getattr(thing, field.name) for field in fields(thing)]


def _split(thing: Thing, absent: object) -> tuple[Thing, Thing]:
    """Whether the thing is there, and the thing."""
    if isinstance(thing, Maybe) and thing.absent is absent:
        return thing.is_there, thing.thing
    return thing is not absent, thing


def _merged_tuples(p: Builder, groups: Sequence[Thing], leaf: Leaf, varies: bool) -> Thing:
    columns = list(zip(*groups))
    model = next((g for g in groups if hasattr(g, "_fields")), ())
    if len({g._fields for g in groups if hasattr(g, "_fields")}) > 1:
        refuse("a value is a named tuple with different fields on different paths.")
    if is_texel(model) and all(is_real(item) for column in columns for item in column):
        common = numbers.common_type(p, [item for column in columns for item in column])
        return like(model, [leaf(column, common) for column in columns])
    return like(model, [merged(p, column, leaf, varies) for column in columns])


def _are_small_arrays(things: Sequence[Thing]) -> bool:
    """A view or a tuple that meets a small array becomes one, and so do those two together."""
    has_small = any(isinstance(thing, SmallArray) for thing in things)
    is_mixed = len({isinstance(thing, ArrayValue) for thing in things}) > 1
    return all(map(grids.is_array_like, things)) and (has_small or is_mixed)


def _merged_small(p: Builder, things: Sequence[Thing], leaf: Leaf, varies: bool) -> SmallArray:
    smalls = [grids.as_small(p, thing, "a variable") for thing in things]
    if len(shapes := list(dict.fromkeys(small.shape for small in smalls))) > 1:
        refuse(f"a variable has the shape {shapes[0]} on one path, and {shapes[1]} on another.")
    columns = zip(*(small.items for small in smalls))
    items = [grids.inherit_at(p, merged(p, column, leaf, varies), column) for column in columns]
    identity = merged(p, [small.identity for small in smalls], leaf, varies)
    return SmallArray(shapes[0], tuple(items), identity)


def merged(p: Builder, things: Sequence[Thing], leaf: Leaf, varies: bool = False) -> Thing:
    """One thing that stands for each of them. With ``varies``, even equal numbers get a leaf."""
    first = things[0]
    is_same = all(_is_same(first, other) for other in things)
    if is_same and (not varies or first is None or first is UNBOUND):
        return first
    for absent in (UNBOUND, None):
        flags, rest = zip(*(_split(thing, absent) for thing in things))
        if any(flag is not True for flag in flags):
            there = [thing for thing in rest if thing is not absent]
            # A value must be made on every path that could read it, so it needs a variable.
            filled = [there[0] if thing is absent else thing for thing in rest]
            return Maybe(leaf(flags, FLAG), merged(p, filled, leaf, True), absent)
    if all(map(is_real, things)):
        return leaf(things, numbers.common_type(p, things))
    if all(map(is_number, things)):
        pairs = [(*numbers.parts(number), 0)[:2] for number in things]
        common = numbers.float_type(p, [part for pair in pairs for part in pair])
        return ComplexValue(*(leaf(column, common) for column in zip(*pairs)))
    if all(isinstance(thing, tuple) and len(thing) == len(first) for thing in things):
        return _merged_tuples(p, things, leaf, varies)
    if _are_small_arrays(things):
        return _merged_small(p, things, leaf, varies)
    if all(type(thing) is type(first) for thing in things):
        if isinstance(first, Compound):
            columns = zip(*map(_fields, things))
            return type(first)(*(merged(p, column, leaf, varies) for column in columns))
        if isinstance(first, HandleValue) and len({h.description for h in things}) == 1:
            return HandleValue(first.description, leaf([h.value for h in things], _HANDLE))
        if (
            isinstance(first, ArrayValue)
            and len({(a.kind.dtype, a.kind.ndim) for a in things}) == 1
        ):
            kind = replace(first.kind, writable=all(a.kind.writable for a in things))
            value = leaf([a.value for a in things], _ARRAY)
            p.lengths[value] = extents.of_any(p, things)
            return ArrayValue(kind, value)
    if all(first == other for other in things):
        return first
    kinds = list(dict.fromkeys(map(_in_full, things)))
    fix = "Make that one with nt.texel(...) too." if any(map(is_texel, things)) else "Use two."
    if any(isinstance(thing, SmallArray) for thing in things):
        fix = "Make both arrays. A sum of vectors starts from np.zeros."
    refuse(f"a variable holds {kinds[0]} on one path, and {kinds[-1]} on another. {fix}")


def _in_full(thing: Thing) -> str:
    return f"a {thing.description}" if isinstance(thing, HandleValue) else described(thing)


def picked(p: Builder, index: Value, items: Sequence[Thing]) -> Thing:
    """``items[index]``, for an index that is inside."""

    def leaf(column: Sequence[Thing], common: NumberType) -> Value:
        values = [numbers.cast(p, item, common) for item in column]
        return p.record("pick", [index, *values], common.grade(p, common.dtype))

    return merged(p, items, leaf)


def template(p: Builder, things: Sequence[Thing], varies: bool = False) -> Thing:
    def leaf(column: Sequence[Thing], common: NumberType) -> Value:
        variable = common.grade(p, common.dtype)
        p.variables.add(variable)
        return variable

    with p.inside([]):  # A view is loaded here only for its type. Each path loads its own.
        return merged(p, things, leaf, varies)


def mapped(thing: Thing, change: Callable[[Value, int | None], Thing]) -> Thing:
    """``change`` takes each value, and its count of axes if it is an array."""
    inner = partial(mapped, change=change)
    match thing:
        case Value():
            return change(thing, None)
        case ArrayValue(kind=kind, value=value):
            return ArrayValue(kind, change(value, kind.ndim))
        case HandleValue(description=description, value=value):
            return HandleValue(description, change(value, None))
        case ComplexValue():
            return ComplexValue(inner(thing.real), inner(thing.imag))
        case Maybe():
            return Maybe(inner(thing.is_there), inner(thing.thing), thing.absent)
        case Compound():
            return type(thing)(*map(inner, _fields(thing)))
        case tuple():
            return like(thing, map(inner, thing))
    return thing


def form(p: Builder, thing: Thing) -> Any:
    """Two templates have equal forms if they differ only in which variables they use."""
    return mapped(thing, lambda v, _: numbers.type_of(v) if v in p.variables else v)


def recall(p: Builder, thing: Thing) -> Thing:
    def read(value: Value, ndim: int | None) -> Value:
        if value not in p.variables:
            return value
        held = p.record("recall", [value], type(value)(p, value.dtype), ndim)
        if value in p.lengths:
            p.lengths[held] = p.lengths[value]
        grids.inherit_at(p, held, [value])
        return held

    return mapped(thing, read)


def assign(p: Builder, target: Thing, thing: Thing) -> None:
    """Set a template's variables. Where the thing is absent, they are set to zero."""
    is_absent = thing is None or thing is UNBOUND
    if isinstance(target, SmallArray) and not is_absent:
        thing = grids.as_small(p, thing, "a variable")
    if isinstance(target, Maybe):
        is_there, inner = _split(thing, target.absent)
        assign(p, target.is_there, is_there)
        assign(p, target.thing, inner)
    elif isinstance(target, Value) and target in p.variables:
        number = numbers.cast(p, 0 if is_absent else thing, numbers.type_of(target))
        p.record("assign", [number], target, None)
    elif isinstance(target, ArrayValue | HandleValue) and target.value in p.variables:
        value = Value(p, target.value.dtype, 0) if is_absent else thing.value
        ndim = target.kind.ndim if isinstance(target, ArrayValue) else None
        p.record("assign", [value], target.value, ndim)
    elif isinstance(target, ComplexValue):
        for pair in zip((target.real, target.imag), (*numbers.parts(thing), 0)):
            assign(p, *pair)
    elif isinstance(target, tuple | Compound):
        items = list if isinstance(target, tuple) else _fields
        for i, item in enumerate(items(target)):  # type: ignore[arg-type]
            assign(p, item, thing if is_absent else items(thing)[i])


@dataclass(frozen=True)
class Arrival:
    jump: Step
    variables: Variables

    def assign(self, p: Builder, templates: Variables) -> None:
        with p.inside(self.jump.blocks[0].steps):
            for name, target in templates.items():
                assign(p, target, self.variables.get(name, UNBOUND))


class Join:
    """A place that jumps lead to: the end of a scope, or the start of a loop."""

    def __init__(self, p: Builder, names: Sequence[str]) -> None:
        self._p, self._names, self._start = p, names, len(p.steps)
        self.label, self.arrivals = Label(), list[Arrival]()

    def jump(self, variables: Variables) -> None:
        self._p.emit("jump", [], [], self.label, Block([]))
        self.arrivals.append(Arrival(self._p.steps[-1], variables))

    def templates(self, *others: Variables) -> Variables:
        paths = [*others, *(arrival.variables for arrival in self.arrivals)]
        return {n: template(self._p, [v.get(n, UNBOUND) for v in paths]) for n in self._names}

    def enclose(self, opcode: str) -> None:
        """Put all the steps since this was made into a scope or a loop."""
        steps = self._p.steps
        block, steps[self._start :] = Block(steps[self._start :]), []
        self._p.emit(opcode, [], [], self.label, block)

    def close(self) -> Variables | None:
        """End a scope, and give the variables after it. None means that no path gets there."""
        p, arrivals = self._p, self.arrivals
        if not arrivals:
            return None
        if len(arrivals) == 1 and p.steps[-1] is arrivals[0].jump:
            p.steps.pop()
            return arrivals[0].variables
        self.enclose("scope")
        if len(arrivals) == 1:
            return arrivals[0].variables
        templates = self.templates()
        for arrival in arrivals:
            arrival.assign(p, templates)
        return {name: recall(p, target) for name, target in templates.items()}
