"""Globals, closure variables and defaults, as things that a shader can compute with."""

import enum
import hashlib
from typing import Any

import numpy as np

from numbatex.handle import Closable
from numbatex.ir.kinds import Array
from numbatex.ir.program import WHOLE_ARRAY, ArrayValue, ComplexValue, Held, Value
from numbatex.lifting.builder import Builder
from numbatex.lifting.symbols import Member, Slice, Thing, is_constant, like, refuse


def _array(p: Builder, array: Any) -> ArrayValue:
    if array.dtype.kind not in "biufcV" or not array.dtype.isnative or array.dtype.hasobject:
        refuse(f"a global array of {array.dtype} cannot be compiled in: convert it to numbers.")
    if isinstance(array, np.ma.MaskedArray):
        refuse("a shader would ignore a global array's mask. Use array.filled(value).")
    copy = p.references.contents(array)
    text = f"{copy.dtype}{list(copy.shape)}:{hashlib.sha256(copy.tobytes()).hexdigest()}"
    value = p.record("constant_array", [], Value(p, WHOLE_ARRAY), Held(copy, text))
    p.shapes[value], p.roots[value] = copy.shape, value
    return ArrayValue(Array(copy.dtype, copy.ndim, writable=False), value)


def adopted(p: Builder, value: object) -> Thing:
    if isinstance(value, tuple):
        return like(value, [adopted(p, item) for item in value])
    if isinstance(value, np.complexfloating):
        return ComplexValue(adopted(p, value.real), adopted(p, value.imag))
    if isinstance(value, np.number | np.bool_):
        return Value(p, value.dtype, value.item())
    if isinstance(value, enum.Enum) and is_constant(value):
        return value.value
    if isinstance(value, enum.Enum) and value in list(type(value)) and not isinstance(value, str):
        return Member(type(value), list(type(value)).index(value))
    if isinstance(value, slice):
        return Slice(*adopted(p, (value.start, value.stop, value.step)))
    if isinstance(value, np.ndarray | np.void):
        return _array(p, value)
    if isinstance(value, Closable):
        refuse(
            f"a {type(value).__name__} is captured as a global or closure variable. It would be "
            "compiled in as a number and outlive its memory: pass it to the shader as an argument."
        )
    if not isinstance(value, type) and hasattr(type(value), "__dlpack__"):
        refuse(
            f"a {type(value).__name__} is captured as a global or closure variable, and only "
            "NumPy's arrays can be compiled in. Pass it to the shader as an argument."
        )
    if isinstance(value, list | dict | set):
        refuse(f"a shader cannot read a global {type(value).__name__}. Make it a tuple.")
    return value
