"""Storing a shader's result, and the built-in functions that mean something else in a shader."""

import numpy as np

from numbatex.ir.program import I64, U8, ArrayValue, HandleValue, Program, Symbol, Value, leaves
from numbatex.rules import arguments, arrays, subscripts, textures


def _element(p: Program, out: ArrayValue, value: Symbol) -> list[Value]:
    kind = out.kind.dtype.kind
    parts = arguments.parts(p, f"a result for an array of {out.kind.dtype}", value, kind == "c")
    if kind != "b":
        return parts
    wide = parts[0].to(np.result_type(parts[0].dtype, np.float32))
    return [p.where(wide, "ne", 0, p.constant(1, U8), 0)]


def store(p: Program, out: Symbol, at: Symbol, value: Symbol) -> None:
    """An array has its channels last, if it has any."""
    if isinstance(out, HandleValue):
        single = value[0] if isinstance(value, tuple) and len(value) == 1 else value
        subscripts.assign(p, out, at, single)
        return
    assert isinstance(out, ArrayValue)
    index = list(leaves(at))
    for channel, item in enumerate(value if isinstance(value, tuple) else (value,)):
        last = (channel,) * (out.kind.ndim - len(index))
        place = [*index, *(p.constant(0, I64) for _ in last)]
        arrays.store(p, out, place, _element(p, out, item), (0,) * len(index) + last)


def extents(p: Program, handle: HandleValue) -> tuple[Value, ...]:
    """``handle.shape`` as the texture unit gives it, before it is widened."""
    geometry = handle.description.geometry
    axes = [2] * geometry.layered + list(reversed(range(geometry.axes)))
    return tuple(textures.extent(p, handle, axis) for axis in axes)


def whole(direction: str, p: Program, x: Value) -> Value:
    """``math.floor``, ``math.ceil``, ``math.trunc`` or ``round``, which give integers in Python."""
    if x.dtype.kind != "f" or direction == "trunc":
        return x if x.dtype.kind == "u" and x.dtype.itemsize == 8 else x.to(I64)
    if direction == "round":
        return p.compute("rint", x).to(I64)
    sign = 1 if direction == "floor" else -1
    return (p.compute("floor_fma", x, sign, 0) * sign).to(I64)


def unchanged(p: Program, x: Value) -> Value:
    """``float(x)``, whose argument has been given the right precision already."""
    return x
