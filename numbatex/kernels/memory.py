"""Steps that reach memory by address, and surfaces of any geometry by x, y and z."""

from typing import NamedTuple

import numpy as np

from numbatex.ir.program import I32, I64, U8, U64, HandleValue, Program, Value


class Element(NamedTuple):
    """How numbers lie in device memory."""

    dtype: np.dtype
    aligned: bool = True

    @property
    def native(self) -> np.dtype:
        return U8 if self.dtype.kind == "b" else self.dtype.newbyteorder("=")

    @property
    def is_plain(self) -> bool:
        return self.aligned and self.dtype.isnative

    def byte_shifts(self) -> list[int]:
        shifts = list(range(0, 8 * self.dtype.itemsize, 8))
        return shifts if self.dtype.isnative else shifts[::-1]

    @property
    def bits(self) -> np.dtype:
        return np.dtype(f"u{self.dtype.itemsize}")


def load(element: Element, p: Program, address: Value) -> Value:
    if element.is_plain:
        return p.emit("load", [address], [element.native])[0]
    bits = p.constant(0, U64)
    for offset, shift in enumerate(element.byte_shifts()):
        byte = p.emit("load", [address + offset], [U8])[0].to(U64)
        bits = p.compute("or", bits, p.compute("shl", byte, shift))
    return bits.to(element.bits).bits_as(element.native)


def store(element: Element, p: Program, address: Value, value: Value) -> None:
    value = value.to(element.native)
    if element.is_plain:
        p.emit("store", [address, value], [])
        return
    bits = value.bits_as(element.bits).to(U64)
    for offset, shift in enumerate(element.byte_shifts()):
        p.emit("store", [address + offset, p.compute("shr", bits, shift).to(U8)], [])


def load_run(element: Element, p: Program, address: Value, count: int) -> list[Value]:
    """Adjacent elements in one access. Several must be plain, and aligned to their total size."""
    if count == 1:
        return [load(element, p, address)]
    return list(p.emit("load", [address], [element.native] * count))


def store_run(element: Element, p: Program, address: Value, values: list[Value]) -> None:
    if len(values) == 1:
        store(element, p, address, values[0])
    else:
        p.emit("store", [address, *(value.to(element.native) for value in values)], [])


def look_up(p: Program, table: Value, index: Value, dtype: np.dtype) -> Value:
    return load(Element(dtype), p, table + index.to(I64) * dtype.itemsize)


def surface_position(surf: HandleValue, x: Value, y: Value, z: Value) -> list[Value]:
    """``x`` counts the surface type's texels, and ``z`` slices, layers or faces."""
    geometry = surf.description.geometry
    spatial = [x.to(I32) * surf.description.itemsize, y.to(I32), z.to(I32)][: geometry.axes]
    return [z.to(I32), *spatial] if geometry.outer else spatial
