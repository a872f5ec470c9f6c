"""The Numba type of a Python float or complex literal, which takes its precision from its use.

A weak number is carried in both precisions at once. Each use takes one of them, and the compiler
drops the other, so even a choice between two literals costs no float64 instruction.
"""

import struct
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typeconv import Conversion
from numba.extending import models

from numbatex.shaders.target import Target


class WeakFloat(float):
    """A literal in a shader's IR."""


class WeakComplex(complex):
    """A literal in a shader's IR."""


def weakened(value: Any) -> Any:
    """A constant with each of Python's own floats in it marked as weak."""
    if isinstance(value, tuple) and type(value).__module__.partition(".")[0] != "numbatex":
        items = [weakened(item) for item in value]
        if all(new is old for new, old in zip(items, value)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    kind: Any = {float: WeakFloat, complex: WeakComplex}.get(type(value))
    return kind(value) if kind else value


class Weak(types.Type):
    def __init__(self, is_complex: bool, value: complex | None = None) -> None:
        #: The value is None where one of several literals is chosen at run time.
        self.is_complex, self.value = is_complex, value
        self.double, self.single = (
            (types.complex128, types.complex64) if is_complex else (types.float64, types.float32)
        )
        super().__init__(
            f"{'complex' if is_complex else 'float'}({'' if value is None else value})"
        )

    def can_convert_to(self, context: Any, other: Any) -> Any:
        is_wide_enough = isinstance(other, types.Complex) or (
            isinstance(other, types.Float) and not self.is_complex
        )
        if is_wide_enough or other == Weak(self.is_complex):
            return Conversion.safe
        is_whole = isinstance(other, types.Integer | types.Boolean)
        return Conversion.unsafe if is_whole and not self.is_complex else None


def _typeof(value: complex, context: Any) -> Weak:
    is_complex = isinstance(value, complex)
    return Weak(is_complex, complex(value) if is_complex else float(value.real))


class _Model(models.StructModel):
    def __init__(self, manager: Any, weak: Weak) -> None:
        # As integers, the digits that go unused leave no trace of float64 in a loop.
        bits = types.UniTuple(types.uint64, 2)
        super().__init__(manager, weak, [("bits", bits), ("single", weak.single)])


def _lower_constant(context: Any, builder: Any, weak: Weak, value: complex) -> Any:
    both = cgutils.create_struct_proxy(weak)(context, builder)
    bits = struct.unpack("2Q", struct.pack("2d", value.real, value.imag))
    both.bits = cgutils.pack_array(builder, [context.get_constant(types.uint64, n) for n in bits])
    double = context.get_constant_generic(builder, weak.double, value)
    both.single = context.cast(builder, double, weak.double, weak.single)
    return both._getvalue()


def _lower_cast(context: Any, builder: Any, weak: Weak, target: Any, value: Any) -> Any:
    both = cgutils.create_struct_proxy(weak)(context, builder, value)
    if target in (types.float32, types.complex64):
        return context.cast(builder, both.single, weak.single, target)
    double, part = context.make_complex(builder, types.complex128), ir.DoubleType()
    double.real, double.imag = (
        builder.bitcast(n, part) for n in cgutils.unpack_tuple(builder, both.bits)
    )
    return context.cast(
        builder, double._getvalue() if weak.is_complex else double.real, weak.double, target
    )


def _lower_forgetting(context: Any, builder: Any, weak: Weak, target: Weak, value: Any) -> Any:
    return value


def register(target: Target) -> None:
    for literal in (WeakFloat, WeakComplex):
        target.dialect.module("typing.typeof").typeof_impl.register(literal, _typeof)
    target.dialect.module("extending").register_model(Weak)(_Model)
    target.lowerings.lower_constant(Weak)(_lower_constant)
    target.lowerings.lower_cast(Weak, Weak)(_lower_forgetting)
    for kind in (types.Number, types.Boolean):
        target.lowerings.lower_cast(Weak, kind)(_lower_cast)
