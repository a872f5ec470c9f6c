"""Changes to an element that other elements of the launch may be changing too."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from numbatex.ir.program import BOOL, ArrayValue, HandleValue, Step, Value
from numbatex.lifting import arrays, numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.numbers import FLAG, NumberType
from numbatex.lifting.symbols import (
    Builtin,
    Thing,
    described,
    is_integer,
    is_number,
    is_real,
    refuse,
)
from numbatex.rules.arrays import part_dtypes
from numbatex.spec.formats import part_dtype

Combine = Callable[[Any, Any], Any]


def _swap(
    p: Builder, cell: ArrayValue, expected: Thing, new: Thing, operation: str
) -> tuple[Value, Value]:
    inputs = cell.value, *arrays.to_memory(p, cell, expected), *arrays.to_memory(p, cell, new)
    (dtype,) = part_dtypes(cell)
    before, is_done = numbers.stored_type(dtype).grade(p, dtype), Value(p, BOOL)
    p.steps.append(Step("swap", inputs, (before, is_done), (operation,), p.place))
    return (numbers.cast(p, before, FLAG) if cell.kind.dtype == BOOL else before), is_done


def _has_same_bits(p: Builder, cell: ArrayValue, a: Thing, b: Thing) -> Value:
    unsigned = np.dtype(f"u{cell.kind.dtype.itemsize}")
    bits = [numbers.bits_as(p, arrays.to_memory(p, cell, x)[0], unsigned) for x in (a, b)]
    return numbers.compare(p, "eq", *bits)


def load_fresh(p: Builder, cell: ArrayValue, is_global: bool = False) -> Value:
    return arrays.from_memory(p, cell, "load_fresh", [], is_global)


swap, has_same_bits, fresh = Builtin(_swap), Builtin(_has_same_bits), Builtin(load_fresh)


def by_swapping(cell: Any, combine: Combine, operand: Any, operation: str = "") -> Any:
    """``operation`` names a change whose order does not matter, if the result is unused."""
    seen = fresh(cell)
    while True:
        new = combine(seen, operand)
        if has_same_bits(cell, seen, new):
            return seen
        seen, is_done = swap(cell, seen, new, operation)
        if is_done:
            return seen


def _second(old: Any, new: Any) -> Any:
    return new


def _lesser(old: Any, new: Any) -> Any:
    return new if new < old else old


def _greater(old: Any, new: Any) -> Any:
    return new if new > old else old


#: How each of ``cuda.atomic``'s functions makes the new value from the old one and its operand.
COMBINATIONS: dict[str, Combine] = {
    "add": operator.add,
    "sub": operator.sub,
    "and_": operator.and_,
    "or_": operator.or_,
    "xor": operator.xor,
    "exch": _second,
    "min": _lesser,
    "max": _greater,
    "nanmin": min,
    "nanmax": max,
    "inc": lambda old, limit: 0 if old >= limit else old + 1,
    "dec": lambda old, limit: limit if old == 0 or old > limit else old - 1,
}
_ON_FLOATS = {operator.add: "add", _second: "xchg"}
_ON_INTEGERS = _ON_FLOATS | {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}


_EXTREMES: dict[Combine, str] = {_lesser: "min", _greater: "max", min: "nanmin", max: "nanmax"}
_IN_ANY_ORDER: dict[Combine, str] = _EXTREMES | {
    operator.add: "add",
    operator.sub: "add",
    operator.mul: "mul",
    operator.and_: "and",
    operator.or_: "or",
    operator.xor: "xor",
}


def _order_free(cell: ArrayValue, combine: Combine, operand: Thing) -> str:
    """The change's name, if several of them leave the same element in any order."""
    kind = cell.kind.dtype.kind
    is_exact = kind != "f" and is_integer(operand) and not (kind == "b" and combine is operator.sub)
    return (_IN_ANY_ORDER if is_exact else _EXTREMES).get(combine, "")


def _atomically(
    p: Builder, cell: ArrayValue, combine: Combine, operand: Thing, is_dropped: bool = False
) -> Thing:
    """Returns what the element held. A loop of swaps does what the hardware cannot."""
    dtype, operation = cell.kind.dtype, _order_free(cell, combine, operand) if is_dropped else ""
    if combine is operator.sub and is_real(operand) and dtype != BOOL:
        # An unsigned integer has no negative, until it has become a float.
        term = p.call(operator.sub, 0.0 if dtype.kind == "f" else 0, operand)
        combine, operand = operator.add, term
    name = _ON_FLOATS.get(combine) if dtype.kind == "f" else None
    if dtype.kind in "iu" and is_integer(operand):
        name = (_ON_INTEGERS | {_lesser: "min", _greater: "max"}).get(combine)
    if name is None or dtype.itemsize < 4:
        return p.call(by_swapping, cell, combine, operand, operation)
    return arrays.from_memory(p, cell, "atomic", arrays.to_memory(p, cell, operand), name)


def _is_owned(p: Builder, cell: ArrayValue, only_if_local: bool) -> Value:
    return p.emit("is_owned", [cell.value], [BOOL], only_if_local)[0]


def _is_addable(cell: ArrayValue, combine: Combine, operand: Thing, is_owned: bool = False) -> bool:
    """Whether ``add_into`` can make this change. A GPU has no atomics on narrow integers."""
    dtype = cell.kind.dtype
    if combine not in (operator.add, operator.sub):
        return False
    if dtype.kind in "iu":
        return is_integer(operand) and (is_owned or dtype.itemsize >= 4)
    return is_number(operand) if dtype.kind == "c" else dtype.kind == "f" and is_real(operand)


def _add(p: Builder, cell: ArrayValue, combine: Combine, operand: Thing, is_owned: bool) -> None:
    arrays.require_writable(cell)
    dtype = cell.kind.dtype
    if dtype.kind == "c":
        half = part_dtype(dtype)
        for i, number in enumerate(numbers.parts(operand)):
            _add(p, arrays.part(p, cell, half, i * half.itemsize), combine, number, is_owned)
        return
    kind = NumberType(Value, dtype)
    if dtype.kind == "f":
        kind = numbers.float_type(p, [Value(p, dtype), operand])
    term = numbers.cast(p, operand, kind)
    if combine is operator.sub:
        term = numbers.plain(p, "neg", [term], kind)
    p.emit("add_into", [cell.value, term], [], is_owned, dtype)


def update(p: Builder, cell: ArrayValue, combine: Combine, old: Thing, operand: Thing) -> None:
    """``cell += operand`` and its like, which is plain only where a pass proves that safe."""

    def plainly() -> None:
        arrays.store(p, cell, p.call(combine, old, operand))

    def atomically() -> None:
        if cell.kind.dtype.kind != "c":
            _atomically(p, cell, combine, operand, is_dropped=True)
        else:
            problem = (
                "only += and -= are atomic for complex numbers. If no two elements share the "
                "index, write z[i] = z[i] * v"
            )
            p.require(Value(p, BOOL, False), TypeError, problem)

    def added(is_owned: bool) -> None:
        if _is_addable(cell, combine, operand, is_owned):
            _add(p, cell, combine, operand, is_owned)
        else:  # A plain update would count as a read, which an Output must not have.
            atomically()

    def by_adding() -> None:
        p.branch(_is_owned(p, cell, False), partial(added, True), partial(added, False))

    if p.options.is_own:
        plainly()
    elif combine in (operator.add, operator.sub):
        p.branch(_is_owned(p, cell, True), plainly, by_adding)
    else:
        p.branch(_is_owned(p, cell, False), plainly, atomically)


def require_own_texel(p: Builder, surface: HandleValue) -> None:
    """``surface[i] += v`` and its like would lose updates wherever elements share ``i``."""
    problem = "a surface has no atomics. If no two elements share the index, write s[i] = s[i] + v"
    (is_owned,) = p.emit("is_owned", [surface.value], [BOOL], False)
    p.branch(is_owned, tuple, lambda: p.require(Value(p, BOOL, False), TypeError, problem))


def cell_of(p: Builder, name: str, array: Thing, index: Thing) -> ArrayValue:
    if isinstance(array, HandleValue):
        refuse(array.description.no_atomics())
    if not isinstance(array, ArrayValue) or array.kind.dtype.kind not in "biuf":
        refuse(f"cuda.{name} takes an array of real numbers, and got {described(array)}.")
    cell = arrays.view(p, array, p.present(index))
    if cell.kind.ndim:
        refuse(f"cuda.{name} needs {array.kind.ndim} indices, and got {described(index)}.")
    return cell


def _where_needed(p: Builder, cell: ArrayValue, combine: Combine, operand: Thing) -> Thing:
    """A GPU has no atomics on a local array, which no other thread can reach."""

    def plainly() -> list[Value]:
        old = arrays.load(p, cell)
        arrays.store(p, cell, p.call(combine, old, operand))
        return [old]  # type: ignore[list-item]

    def atomically() -> list[Value]:
        return [_atomically(p, cell, combine, operand)]

    def with_no_result() -> list[Value]:
        if not _is_addable(cell, combine, operand):
            return [_atomically(p, cell, combine, operand, is_dropped=True)]
        _add(p, cell, combine, operand, is_owned=False)
        return [numbers.cast(p, 0, NumberType(Value, cell.kind.dtype))]

    def in_common() -> list[Value]:
        can_gain = _is_addable(cell, combine, operand) or _order_free(cell, combine, operand)
        if p.options.is_own or not can_gain:
            return atomically()
        return p.branch(p.emit("is_dropped", [], [BOOL])[0], with_no_result, atomically)

    (old,) = p.branch(_is_owned(p, cell, True), plainly, in_common)
    return numbers.cast(p, old, numbers.stored_type(old.dtype))


def _as_element(p: Builder, cell: ArrayValue, name: str, number: Thing) -> Value:
    return numbers.cast(p, numbers.real(p, number, name), NumberType(Value, cell.kind.dtype))


def explicit(name: str, p: Builder, array: Thing, idx: Thing, val: Thing) -> Thing:
    cell = cell_of(p, f"atomic.{name}", array, idx)
    return _where_needed(p, cell, COMBINATIONS[name], _as_element(p, cell, name, val))


def _if_expected(old: Any, pair: Any) -> Any:
    return pair[1] if old == pair[0] else old


def compare_and_swap(p: Builder, array: Thing, idx: Thing, old: Thing, val: Thing) -> Thing:
    cell = cell_of(p, "atomic.cas", array, idx)
    pair = tuple(_as_element(p, cell, "cas", number) for number in (old, val))
    return _where_needed(p, cell, _if_expected, pair)
