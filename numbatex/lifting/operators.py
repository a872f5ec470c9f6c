"""Python's operators, on whatever a shader can hold."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from numbatex.ir.program import ArrayValue, HandleValue, Value
from numbatex.ir.texel import NO_TUPLE_ARITHMETIC, is_texel
from numbatex.lifting import arrays, intrinsics, numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.library import complex_numbers, floats, powers, rows
from numbatex.lifting.numbers import FLAG
from numbatex.lifting.opcodes.plain import COMPARISONS
from numbatex.lifting.sequences import Range
from numbatex.lifting.small import algebra, grids
from numbatex.lifting.symbols import (
    Listing,
    Maybe,
    Member,
    Number,
    SmallArray,
    Thing,
    described,
    is_annotation,
    is_complex,
    is_constant,
    is_integer,
    is_number,
    is_real,
    refuse,
)
from numbatex.rules.operations import BINARY, OPERATORS

Function = Callable[..., Any]
_SYMBOLS = {name: symbol for name, (symbol, _) in BINARY.items()} | COMPARISONS
_SYMBOLS |= {"neg": "-", "pos": "+", "invert": "~", "matmul": "@"}
_BITWISE = {"and": "and", "or": "or", "xor": "xor", "lshift": "shift_left", "rshift": "shift_right"}
#: Python would take long over a larger power or shift, whose result no type could hold.
_LARGEST_COUNT = 4096


def folded(function: Function, *constants: Thing) -> Thing:
    """Python's own result, or None where it has none that a shader would give too."""
    try:
        result = function(*constants)
    except (ArithmeticError, TypeError, ValueError):
        return None
    return None if is_complex(result) and not any(map(is_complex, constants)) else result


def truth(p: Builder, thing: Thing) -> Value | bool:
    if isinstance(thing, Maybe):
        both: Value = apply(p, operator.and_, thing.is_there, truth(p, thing.thing))
        return both
    if isinstance(thing, Value):
        return numbers.cast(p, thing, FLAG) if thing.immediate is None else bool(thing.immediate)
    if isinstance(thing, SmallArray):
        refuse(f"{described(thing)} is neither true nor false. Use its .any() or .all().")
    if isinstance(thing, ArrayValue | HandleValue):
        refuse(f"{described(thing)} is neither true nor false. Compare one of its elements.")
    if is_complex(thing):
        return truth(p, apply(p, operator.ne, thing, 0))
    if isinstance(thing, Range):
        return truth(p, p.call(len, thing))
    return bool(thing.items if isinstance(thing, Listing) else thing)


def negated(p: Builder, flag: Value | bool) -> Value | bool:
    return numbers.plain(p, "not", [flag], FLAG) if isinstance(flag, Value) else not flag


def _is(p: Builder, a: Thing, b: Thing) -> Value | bool:
    a, b = (b, a) if a is None or isinstance(a, bool) else (a, b)
    if isinstance(a, Maybe) and b is None:
        return negated(p, a.is_there)
    if isinstance(a, Member) and isinstance(b, Member):
        return a.kind is b.kind and truth(p, apply(p, operator.eq, a.position, b.position))
    if isinstance(a, Value) and isinstance(b, bool) and a.dtype == FLAG.dtype:
        return a if b else negated(p, a)
    varying = Value | ArrayValue | HandleValue | Maybe | SmallArray
    is_varying = any(isinstance(x, varying) for x in (a, b))
    if is_varying and b is not None:
        refuse("in a shader, `is` compares only with None and other constants. Use ==.")
    return a is b


def _compare_tuples(p: Builder, function: Function, a: Thing, b: Thing) -> Thing:
    """From the last pair back to the first, as the first pair that differs decides."""
    result = function(len(a), len(b))
    for pair in reversed(list(zip(a, b))):
        is_tie = apply(p, operator.eq, *pair)
        decided = apply(p, operator.and_, negated(p, is_tie), apply(p, function, *pair))
        result = apply(p, operator.or_, decided, apply(p, operator.and_, is_tie, result))
    return result


def _real_unary(p: Builder, name: str, x: Number) -> Thing:
    common = numbers.arithmetic_type(p, [x])
    if name == "invert" and numbers.type_of(x) == FLAG:
        return negated(p, truth(p, x))
    if name == "invert" and is_integer(x):
        return numbers.alike(p, "xor", [x, -1], common)
    if name == "pos" or (name == "abs" and common.dtype.kind == "u"):
        return numbers.cast(p, x, common)
    return NotImplemented if name == "invert" else numbers.alike(p, name, [x], common)


def _real_binary(p: Builder, name: str, a: Number, b: Number) -> Thing:
    if name in COMPARISONS:
        return numbers.compare(p, name, a, b)
    if name == "pow":
        return powers.power(p, a, b)
    if name == "truediv":
        return numbers.alike(p, "div", [a, b], numbers.float_type(p, [a, b]))
    common = numbers.arithmetic_type(p, [a, b])
    if name in ("add", "sub", "mul"):
        return numbers.alike(p, name, [a, b], common)
    if name in ("floordiv", "mod") and common.dtype.kind == "f":
        function = floats.modulo if name == "mod" else floats.floor_divide
        return p.call(function, numbers.cast(p, a, common), numbers.cast(p, b, common))
    if name in ("floordiv", "mod"):
        return numbers.alike(p, "remainder" if name == "mod" else "floor_divide", [a, b], common)
    if name not in _BITWISE or common.dtype.kind == "f":
        return NotImplemented
    is_logic = name in ("and", "or", "xor") and numbers.type_of(a) == numbers.type_of(b) == FLAG
    return numbers.alike(p, _BITWISE[name], [a, b], FLAG if is_logic else common)


def _on_numbers(p: Builder, function: Function, name: str, operands: list[Thing]) -> Thing:
    is_huge = (
        name in ("pow", "lshift") and isinstance(operands[1], int) and operands[1] > _LARGEST_COUNT
    )
    inverts_flag = name == "invert" and isinstance(operands[0], bool)
    is_foldable = all(map(is_constant, operands)) and not is_huge and not inverts_flag
    if is_foldable and (result := folded(function, *operands)) is not None:
        return result
    if all(map(is_real, operands)):
        return (_real_unary if len(operands) == 1 else _real_binary)(p, name, *operands)
    found = complex_numbers.OPERATORS.get(name)
    return NotImplemented if found is None else p.call(found, *operands)


def _on_others(p: Builder, function: Function, name: str, operands: list[Thing]) -> Thing:
    has_texel, tuples = any(map(is_texel, operands)), [isinstance(x, tuple) for x in operands]
    has_array = any(isinstance(x, ArrayValue) for x in operands)
    if handle := next((x for x in operands if isinstance(x, HandleValue)), None):
        refuse(handle.description.not_a_number())
    if name in COMPARISONS and all(tuples):
        return _compare_tuples(p, function, *operands)
    if name in ("eq", "ne") and not has_array and not any(tuples):
        # Strings and dtypes are all known by now.
        is_varying = any(isinstance(x, Value) for x in operands)
        known = [arrays.as_dtype(x) or x for x in operands]
        return name == "ne" if is_varying else bool(function(*known))
    if name == "or" and any(map(is_annotation, operands)):
        return operands[0] | operands[1]
    if has_texel and function in OPERATORS:
        return intrinsics.apply(p, OPERATORS[function], operands)
    if name == "add" and all(tuples):
        return (*operands[0], *operands[1])
    if any(tuples) and name not in COMPARISONS:
        refuse(f"{NO_TUPLE_ARITHMETIC} In a shader, np.array(t) makes it a vector.")
    return NotImplemented


def _operand(p: Builder, thing: Thing) -> Thing:
    thing = tuple(thing.items) if isinstance(thing, Listing) else p.present(thing)
    is_element = isinstance(thing, ArrayValue) and arrays.is_element(thing)
    return arrays.load(p, thing) if is_element else thing


def apply(p: Builder, function: Function, *given: Thing) -> Thing:
    name = function.__name__.rstrip("_")
    if name == "not":
        return negated(p, truth(p, *given))
    is_by_identity = any(x is None or isinstance(x, Member) for x in given)
    if name in ("is", "is_not") or (name in ("eq", "ne") and is_by_identity):
        return _is(p, *given) if name in ("is", "eq") else negated(p, _is(p, *given))
    operands = [_operand(p, thing) for thing in given]
    if name == "contains":
        return p.call(rows.contains, *operands)
    if any(map(grids.is_array, operands)):
        if name == "matmul":
            return algebra.matmul(p, *operands)
        of_numbers = functools.partial(apply, p, function)
        return grids.elementwise(p, of_numbers, _SYMBOLS.get(name, name), *operands)
    on_operands = _on_numbers if all(map(is_number, operands)) else _on_others
    result = on_operands(p, function, name, operands)
    if result is NotImplemented:
        kinds = " and ".join(map(described, operands))
        refuse(f"{_SYMBOLS.get(name, name)} does not apply to {kinds} in a shader.")
    return result


def extreme(name: str, p: Builder, *given: Thing) -> Thing:
    """The built-in ``min`` or ``max``."""

    def of_two(a: Thing, b: Thing) -> Thing:
        a, b = p.present(a), p.present(b)
        if is_texel(a) or is_texel(b):
            return intrinsics.apply(p, OPERATORS[min if name == "min" else max], [a, b])
        a, b = numbers.real(p, a, name), numbers.real(p, b, name)
        if isinstance(a, Value) or isinstance(b, Value):
            return numbers.extreme(p, name, a, b)
        chosen = b if a != a else (min if name == "min" else max)(a, b)
        return chosen if isinstance(a, int) and isinstance(b, int) else float(chosen)

    if len(given) == 1 and not isinstance(given[0], tuple):
        return p.call(rows.extreme, given[0], min if name == "min" else max)
    items = given[0] if len(given) == 1 else given
    if not items:
        refuse(f"{name} needs at least one number.")
    return functools.reduce(of_two, items)
