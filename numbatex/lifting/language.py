"""Every function of Python's and of NumPy's that a shader may call. The manual lists them."""

import cmath
import math
import operator
import typing
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

from numbatex.host.texture import Surface, Texture
from numbatex.host.texture_set import TextureSet
from numbatex.ir.program import F32, I32, I64, ArrayValue, ComplexValue, HandleValue, Value
from numbatex.lifting import (
    intrinsics,
    numbers,
    numpy_names,
    operators,
    sequences,
    subscripts,
)
from numbatex.lifting.builder import Builder
from numbatex.lifting.library import complex_numbers, floats, powers, primitives, rows
from numbatex.lifting.numbers import WIDE, NumberType
from numbatex.lifting.opcodes import mathematics
from numbatex.lifting.opcodes.plain import COMPARISONS
from numbatex.lifting.sequences import Range
from numbatex.lifting.small import grids
from numbatex.lifting.symbols import (
    Builtin,
    Slice,
    SmallArray,
    Thing,
    described,
    is_complex,
    is_constant,
    is_integer,
    known_integer,
    refuse,
)
from numbatex.rules.operations import BINARY, OPERATORS
from numbatex.spec.formats import part_dtype

Record = Callable[..., Thing]
#: Each maps to a ``Builtin``, or to a function in the language itself.
LANGUAGE: dict[object, Any] = {}
_CLASSES: dict[object, type] = {ArrayValue: np.ndarray, SmallArray: np.ndarray, Range: range}
_CLASSES |= {"texture": Texture, "surface": Surface, "texture set": TextureSet}
#: Ten to this power is the last that a float32 holds exactly.
_MOST_SINGLE_DIGITS = 10


def _folding(function: Callable[..., Any], meaning: Any) -> Builtin:
    """Of constants the result is Python's own, and so is a constant with all its digits."""

    def record(p: Builder, *given: Thing, **keywords: Thing) -> Thing:
        is_known = given and not keywords and all(map(is_constant, given))
        result = operators.folded(function, *given) if is_known else None
        return p.call(meaning, *given, **keywords) if result is None else result

    return Builtin(record)


def convert(dtype: np.dtype, p: Builder, x: Thing = 0) -> Thing:
    """``np.float32(x)`` and its like."""
    if grids.is_array_like(x):
        return grids.elementwise(p, partial(convert, dtype, p), f"np.{dtype}", x)
    if dtype.kind == "c":
        pair = (*numbers.parts(p.present(x)), 0)[:2]
        return ComplexValue(*(convert(part_dtype(dtype), p, part) for part in pair))
    number = numbers.real(p, _float(p, x) if isinstance(x, str) else x, f"np.{dtype}")
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        refuse(f"a shader has no numbers of type {dtype}.")
    return numbers.cast(p, number, numbers.converted_type(number, dtype))


def _whole(direction: str, p: Builder, x: Thing = 0) -> Thing:
    number = numbers.real(p, x, "a conversion to an integer")
    if is_integer(number):
        return numbers.cast(p, number, numbers.integer_type([number]))
    rounded = number if direction == "trunc" else primitives.floating(direction, p, number)
    return convert(I64, p, rounded)


def _float(p: Builder, x: Thing = 0) -> Thing:
    if isinstance(x, str):
        if (parsed := operators.folded(float, x)) is None:
            refuse(f"{x!r} is not a number.")
        return parsed
    number = numbers.real(p, x, "float")
    return numbers.cast(p, number, numbers.float_type(p, [number]))


def _complex(p: Builder, real: Thing = 0, imag: Thing = None) -> Thing:
    if imag is None and is_complex(real):
        return real
    given = real, 0 if imag is None else imag
    return numbers.make_complex(p, *(numbers.real(p, part, "complex") for part in given))


def _round(p: Builder, number: Thing, ndigits: Thing = None) -> Thing:
    if ndigits is None:
        return _whole("rint", p, number)
    digits = numbers.integer(p, ndigits, "the count of digits")
    if is_integer(number := numbers.real(p, number, "round")):
        return p.call(floats.round_integer, number, digits)
    own, known = numbers.float_type(p, [number]), known_integer(digits)
    is_exact = own.dtype != F32 or (known is not None and abs(known) <= _MOST_SINGLE_DIGITS)
    x, ten = (numbers.cast(p, n, own if is_exact else WIDE) for n in (number, 10))
    return numbers.cast(p, p.call(floats.round_float, x, digits, ten), own)


def _len(p: Builder, thing: Thing) -> Thing:
    if isinstance(thing, HandleValue):
        return numbers.cast(p, intrinsics.apply(p, OPERATORS[len], [thing]), numbers.INTEGER)
    return sequences.length(p, sequences.iterable(p, thing))


def _sum(p: Builder, iterable: Thing, start: Thing = 0) -> Thing:
    return p.call(rows.total, iterable, start)


def _isinstance(p: Builder, thing: Thing, classes: Thing) -> bool:
    classes = typing.get_args(classes) or classes
    if isinstance(classes, tuple):
        return any(_isinstance(p, thing, one) for one in classes)
    if not isinstance(classes, type):
        refuse(f"isinstance needs a class, and got {described(classes)}.")
    if isinstance(thing := p.present(thing), ArrayValue | SmallArray | HandleValue | Range):
        role = thing.description.role if isinstance(thing, HandleValue) else type(thing)
        return issubclass(_CLASSES[role], classes)
    if not isinstance(thing, Value | ComplexValue):
        return isinstance(thing, classes)
    own = {"b": bool, "f": float, "c": complex}.get(thing.dtype.kind, int)
    return issubclass(own, classes) or issubclass(thing.dtype.type, classes)


def _slice(p: Builder, *bounds: Thing) -> Slice:
    return Slice(*((None, *bounds, None) if len(bounds) == 1 else (*bounds, None)[:3]))


def _frexp(p: Builder, x: Thing) -> Thing:
    value = _float(p, numbers.as_value(p, numbers.real(p, x, "frexp")))
    mantissa = numbers.plain(p, "mantissa", [value], numbers.type_of(value))
    return mantissa, numbers.plain(p, "exponent", [value], NumberType(Value, I32))


def _ldexp(p: Builder, x: Thing, i: Thing) -> Value:
    value = _float(p, numbers.as_value(p, numbers.real(p, x, "ldexp")))
    # An exponent past 32 bits must not wrap round to a small one.
    count = p.call(min, p.call(max, numbers.integer(p, i, "an exponent"), -(2**20)), 2**20)
    inputs = [value, numbers.cast(p, count, NumberType(Value, I32))]
    return numbers.plain(p, "ldexp", inputs, numbers.type_of(value))


def _float_power(p: Builder, x: Thing, y: Thing) -> Thing:
    return powers.float_power(p, numbers.real(p, x, "pow"), numbers.real(p, y, "pow"))


def _log(p: Builder, x: Thing, base: Thing = None) -> Thing:
    return primitives.floating("log", p, x) if base is None else p.call(floats.log, x, base)


def _hypot(p: Builder, first: Thing, *rest: Thing) -> Thing:
    for other in rest or (0,):
        first = primitives.floating("hypot", p, first, other)
    return first


def _counted(name: str, count: int, record: Record) -> Builtin:
    def checked(p: Builder, *given: Thing) -> Thing:
        if len(given) != count:
            refuse(
                f"{name} takes {count} argument{'s' if count > 1 else ''}, and got {len(given)}."
            )
        return record(p, *given)

    return Builtin(checked)


def _operator(function: Callable[..., Any]) -> Builtin:
    return Builtin(lambda p, *operands: operators.apply(p, function, *operands))


_NAMES = (*BINARY, *COMPARISONS, "neg", "pos", "invert", "abs", "not", "matmul")
LANGUAGE |= {(f := getattr(operator, f"__{name}__")): _operator(f) for name in _NAMES}
LANGUAGE |= {
    operator.getitem: Builtin(subscripts.get),
    abs: _operator(abs),
    pow: lambda base, exp: base**exp,
    divmod: lambda a, b: (a // b, a % b),
    min: Builtin(partial(operators.extreme, "min")),
    max: Builtin(partial(operators.extreme, "max")),
    sum: Builtin(_sum),
    any: rows.any_of,
    all: rows.all_of,
    bool: Builtin(operators.truth),
    int: _folding(int, Builtin(partial(_whole, "trunc"))),
    float: _folding(float, Builtin(_float)),
    complex: _folding(complex, Builtin(_complex)),
    round: _folding(round, Builtin(_round)),
    len: Builtin(_len),
    isinstance: Builtin(_isinstance),
    slice: Builtin(_slice),
    tuple: Builtin(lambda p, items=(): sequences.unpacked(p, items)),
    range: Builtin(sequences.make_range),
    zip: Builtin(sequences.make_zip),
    reversed: Builtin(sequences.make_reversed),
    enumerate: Builtin(sequences.make_enumerate),
    np.ndindex: Builtin(sequences.make_indices),
    numba.literal_unroll: lambda items: items,
    numba.prange: range,
}

_TWO_OPERANDS = "atan2", "copysign", "fmod", "nextafter", "remainder_nearest"
_IN_MATH = {"tgamma": "gamma", "remainder_nearest": "remainder"}
_MATH: dict[str, Any] = {
    _IN_MATH.get(name, name): _counted(
        name, 2 if name in _TWO_OPERANDS else 1, partial(primitives.floating, name)
    )
    for name in mathematics.FUNCTIONS.keys() - {"rint"}
}
_MATH |= {name: Builtin(partial(_whole, name)) for name in ("floor", "ceil", "trunc")}
_MATH |= {
    "pow": Builtin(_float_power),
    "log": Builtin(_log),
    "hypot": Builtin(_hypot),
    "frexp": Builtin(_frexp),
    "ldexp": Builtin(_ldexp),
    "fma": _counted("fma", 3, primitives.fma.record),
    "modf": floats.modf,
    "gcd": floats.gcd,
    "fabs": lambda x: abs(float(x)),
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
}
LANGUAGE |= {
    (f := getattr(math, name)): _folding(f, meaning)
    for name, meaning in _MATH.items()
    if hasattr(math, name)
}


def _of_complex(function: Callable[..., Any], p: Builder, z: Thing, *rest: Thing) -> Thing:
    return p.call(function, p.call(complex, z), *rest)


LANGUAGE |= {
    (f := getattr(cmath, name)): _folding(f, Builtin(partial(_of_complex, meaning)))
    for name, meaning in complex_numbers.FUNCTIONS.items()
}
LANGUAGE[cmath.rect] = lambda r, phi: complex(r * math.cos(phi), r * math.sin(phi))
LANGUAGE |= numpy_names.FUNCTIONS
