"""The ``surf*`` functions, and the steps that other rules build on."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from numbatex.ir.kinds import Constant
from numbatex.ir.program import (
    F32,
    I32,
    I64,
    U32,
    U64,
    ArrayValue,
    HandleValue,
    Program,
    Symbol,
    Value,
)
from numbatex.ir.texel import packed, row_mismatch
from numbatex.rules import arguments, arrays
from numbatex.rules.textures import as_texel
from numbatex.spec import checks, formats
from numbatex.spec.geometry import Geometry
from numbatex.spec.limits import WIDEST_ACCESS

Boundary = Literal["trap", "clamp", "zero"]
BOUNDARIES = get_args(Boundary)
#: Past every GPU's layers and faces, of whose index the hardware reads only 16 bits.
FAR_LAYER = 1 << 13

Format = tuple[np.dtype, int]


def capped(p: Program, index: Value, cap: int) -> Value:
    """``index`` if it is from 0 to ``cap``, and else ``cap``."""
    unsigned = index.to(U64 if index.dtype.itemsize == 8 else U32)
    return p.compute("min", unsigned, cap).to(I32)


def own_format(surf: HandleValue) -> Format:
    return surf.description.dtype, surf.description.channels


def load(
    p: Program, surf: HandleValue, where: Sequence[Value], format: Format, boundary: str
) -> list[Value]:
    """``where`` is the layer, if there is one, then x in bytes, y and z."""
    dtype, count = format
    dtypes = [dtype] * formats.stored_channels(count)
    geometry = surf.description.geometry
    return list(p.emit("surface_read", [surf.value, *where], dtypes, geometry, boundary)[:count])


def store(
    p: Program, surf: HandleValue, where: Sequence[Value], data: Sequence[Value], boundary: str
) -> None:
    padding = [p.constant(0, data[0].dtype)] if len(data) == 3 else []
    geometry = surf.description.geometry
    p.emit("surface_write", [surf.value, *where, *data, *padding], [], geometry, boundary)


def converted(p: Program, value: Symbol, format: Format) -> list[Value]:
    dtype, count = format
    fix = f"The access is {count} x {dtype}: give one number for each channel."
    return [item.to(dtype) for item in arguments.numbers(p, "the value", value, count, fix)]


def require_row_length(p: Program, length: Value, channels: int) -> None:
    """An array's extents are known only at run time."""
    message = row_mismatch(channels, "another number of")
    p.fail_if(p.all_hold([(length, "ne", channels)]), ValueError, message)


def _row(p: Program, surf: HandleValue, row: ArrayValue) -> list[Value]:
    dtype, count = own_format(surf)
    require_row_length(p, arrays.extent(p, row, 0), count)
    first = [p.constant(0, I64)]
    return [arrays.load(p, row, first, (c,))[0].to(dtype) for c in range(count)]


def texel_data(p: Program, surf: HandleValue, value: Symbol) -> list[Value]:
    """A value in the surface's own format."""
    if surf.description.is_complex:
        return [part.to(F32) for part in arguments.parts(p, "the value", value, True)]
    if isinstance(value, ArrayValue) and value.kind.ndim == 1 and value.kind.dtype.kind != "c":
        return _row(p, surf, value)
    return converted(p, value, own_format(surf))


def _boundary(p: Program, boundary: Symbol) -> str:
    if not isinstance(boundary, Constant) or not isinstance(boundary.value, str):
        p.refuse_argument("boundary", boundary, f"a constant: {checks.listing(BOUNDARIES)}")
    if boundary.value not in BOUNDARIES:
        p.refuse(checks.not_a_choice("boundary", boundary.value, BOUNDARIES))
    return boundary.value


def access_format(p: Program, given: Symbol) -> Format:
    """What ``dtype=`` asks for: a dtype, or ``(dtype, n)``."""
    match given if isinstance(given, tuple) else (given, Constant(1)):
        case (Constant(np.dtype() | str() as name), Constant(int() as count)):
            dtype = np.dtype(name) if isinstance(name, np.dtype) or name in np.sctypeDict else None
            real = dtype is not None and dtype.kind in "iuf" and dtype.itemsize <= 8
            if dtype is None or not real or not dtype.isnative:
                p.refuse(f"dtype={name} is not an integer or float type: pass one like np.uint32.")
            if count not in (1, 2, 4) or count * dtype.itemsize > WIDEST_ACCESS:
                p.refuse(
                    f"dtype=({dtype}, {count}) is not an access that the hardware has: "
                    f"use 1, 2 or 4 elements, of at most {WIDEST_ACCESS} bytes in all."
                )
            return dtype, count
    p.refuse_argument("dtype", given, "a constant dtype or (dtype, n)", "Try (np.uint8, 4).")


def _access(
    p: Program,
    geometry: Geometry,
    verb: str,
    surf: Symbol,
    boundary: Symbol,
    dtype: Symbol,
    **where: Symbol,
) -> tuple[HandleValue, list[Value], Format, str]:
    surf = arguments.shaped_handle(p, "surf", surf, "surface", geometry, verb)
    indices = [arguments.index(p, name, value) for name, value in where.items()]
    if not np.can_cast(
        arguments.integer(p, "x", where["x"]).dtype, I32
    ):  # Saturating must not misalign it.
        indices[0] = p.compute("min", indices[0], 2**31 - WIDEST_ACCESS)
    if geometry.outer:
        layer, given = indices.pop(), arguments.integer(p, *list(where.items())[-1])
        indices.insert(0, layer if np.can_cast(given.dtype, I32) else capped(p, given, FAR_LAYER))
    format = own_format(surf) if dtype == Constant(None) else access_format(p, dtype)
    return surf, indices, format, _boundary(p, boundary)


def read(geometry: Geometry, p: Program, **given: Symbol) -> Symbol:
    surf, where, format, boundary = _access(p, geometry, "read", **given)
    channels = load(p, surf, where, format, boundary)
    return as_texel(surf, channels) if given["dtype"] == Constant(None) else packed(channels)


def write(geometry: Geometry, p: Program, value: Symbol, **given: Symbol) -> None:
    if isinstance(value, HandleValue):
        p.refuse_argument(
            "the value", value, "a number", "As in CUDA, it comes before the surface."
        )
    surf, where, format, boundary = _access(p, geometry, "write", **given)
    as_stored = given["dtype"] == Constant(None)
    data = texel_data(p, surf, value) if as_stored else converted(p, value, format)
    store(p, surf, where, data, boundary)
