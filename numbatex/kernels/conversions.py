"""Copies between a surface and memory of any dtype, channel count or order, in one pass."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import cuda
from numba.cuda import types

from numbatex.compilers.numba_types import surface_type
from numbatex.ir.program import I32, U32, HandleValue, Program, Value
from numbatex.kernels import Source, memory
from numbatex.kernels.memory import Element
from numbatex.rules import surfaces
from numbatex.rules.operations import intrinsic
from numbatex.spec.formats import stored_channels
from numbatex.spec.limits import WIDEST_ACCESS


class Conversion(NamedTuple):
    """What one thread moves. Its kernel is compiled for exactly this."""

    geometry: str
    dtype: np.dtype
    channels: int
    #: Whether it writes to the surface.
    writes: bool
    element: Element
    #: The memory's channels, which may be fewer than the surface's.
    given_channels: int
    #: The neighbouring texels of a thread: as many as make one access of 16 bytes, or else one.
    texels: int
    #: What follows an element in memory: its "channel" and then the next texel, the same channel of
    #: the next "texel", or nothing that the thread needs ("").
    adjacent: str
    #: How many adjacent elements move in one access.
    width: int
    #: The axes x, y and z, in the order in which the grid covers them.
    order: tuple[int, int, int]


def of_bytes(geometry: str, writes: bool) -> Conversion:
    """It takes a surface of any format for one of 16-byte texels, and moves those as they are."""
    return Conversion(geometry, U32, 4, writes, Element(U32), 4, 1, "channel", 4, (0, 1, 2))


def run_length(adjacent: str, texels: int, channels: int) -> int:
    return {"channel": texels * channels, "texel": texels}.get(adjacent, 1)


def _accesses(
    plan: Conversion, address: Value, strides: Sequence[Value]
) -> list[tuple[Value, list[tuple[int, int]]]]:
    """The address of each access to memory, with the texel and the channel of its elements."""
    texels = range(plan.texels)
    channels = range(plan.given_channels)
    size = plan.element.dtype.itemsize
    if plan.adjacent == "channel":
        runs = [(address, [(t, c) for t in texels for c in channels])]
    elif plan.adjacent == "texel":
        runs = [(address + strides[1] * c, [(t, c) for t in texels]) for c in channels]
    else:
        runs = [
            (address + strides[0] * t + strides[1] * c, [(t, c)]) for t in texels for c in channels
        ]
    return [
        (start + first * size, places[first : first + plan.width])
        for start, places in runs
        for first in range(0, len(places), plan.width)
    ]


def _as_words(p: Program, values: list[Value]) -> list[Value]:
    size = values[0].dtype.itemsize
    bits = [value.bits_as(np.dtype(f"u{size}")).to(U32) for value in values]
    words = bits[:: 4 // size]
    for i, part in enumerate(bits):
        word, shift = divmod(8 * size * i, 32)
        if shift:
            words[word] = p.compute("or", words[word], p.compute("shl", part, shift))
    return words


def _from_words(p: Program, words: list[Value], dtype: np.dtype) -> list[Value]:
    bits, shifts = np.dtype(f"u{dtype.itemsize}"), range(0, 32, 8 * dtype.itemsize)
    return [p.compute("shr", word, s).to(bits).bits_as(dtype) for word in words for s in shifts]


def _move(
    plan: Conversion, p: Program, surf: HandleValue, address: Value, strides: Any, at: Any
) -> None:
    stored, element = stored_channels(plan.channels), plan.element
    x, y, z = at
    position = memory.surface_position(surf, x.to(I32) * plan.texels, y, z)
    accesses, as_words = _accesses(plan, address, strides), plan.texels > 1
    if plan.writes:
        values = [p.constant(0, plan.dtype)] * (plan.texels * stored)
        for place, keys in accesses:
            for (t, c), value in zip(keys, memory.load_run(element, p, place, len(keys))):
                values[t * stored + c] = value.to(plan.dtype)
        surfaces.store(p, surf, position, _as_words(p, values) if as_words else values, "trap")
        return
    values = surfaces.load(
        p, surf, position, (U32, 4) if as_words else (plan.dtype, stored), "trap"
    )
    values = _from_words(p, values, plan.dtype) if as_words else values
    for place, keys in accesses:
        memory.store_run(element, p, place, [values[t * stored + c] for t, c in keys])


def widest_access(element: Element, length: int, *byte_steps: int) -> int:
    """The most elements of a run that one aligned access can move."""
    if not element.is_plain:
        return 1
    size = element.dtype.itemsize
    return math.gcd(4, length, math.gcd(WIDEST_ACCESS, *byte_steps) // size or 1)


def converting(plan: Conversion) -> Source:
    @intrinsic(_move, plan)
    def move(surf: Any, address: int, strides: Any, at: Any) -> None: ...

    texels, (x_axis, y_axis, z_axis) = plan.texels, map(plan.order.index, range(3))

    def copy(surf: Any, start: int, strides: Any, pitches: Any, origin: Any, size: Any) -> None:
        """``origin`` and ``size`` count the threads' groups of texels along x."""
        thread = cuda.grid(3)
        x, y, z = thread[x_axis], thread[y_axis], thread[z_axis]
        if x < size[0] and y < size[1] and z < size[2]:
            address = start + x * texels * strides[0] + y * pitches[0] + z * pitches[1]
            move(surf, address, strides, (origin[0] + x, origin[1] + y, origin[2] + z))

    tuples = (types.UniTuple(types.int64, count) for count in (2, 2, 3, 3))
    surface = surface_type(plan.geometry, plan.dtype, channels=plan.channels)
    return copy, (surface, types.int64, *tuples)
