"""The code of the frames. It is lifted as a shader is, so its constants and tuples fold away.

A GPU's frame takes the shape, then the index of the launch's first block followed by its
``frames.lead``, then the extents of the handles, then any ``out``, and then the arguments.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbatex.ir.program import HandleValue, Program, Value, trace
from numbatex.lifting import intrinsics, numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.numbers import INTEGER
from numbatex.lifting.symbols import Builtin, Thing
from numbatex.rules import textures
from numbatex.shaders.frames import THREADS, Frame, extent_count

Index = tuple[int, ...]


class Parts(NamedTuple):
    """The programs that a frame calls. ``Settings`` explains the last two."""

    element: Any
    shortcut: Any = None
    prefetch: Any = None


def _extents(p: Program, handle: HandleValue) -> tuple[Value, ...]:
    geometry = handle.description.geometry
    axes = [2] * geometry.layered + list(reversed(range(geometry.axes)))
    return tuple(textures.extent(p, handle, axis) for axis in axes)


def _assume_extents(p: Builder, given: tuple[Thing, ...], extents: tuple[Value, ...]) -> None:
    """Asking the texture unit for an extent would hold up every fetch that depends on it.

    So the extents are passed in too, and the compiler is told that the two are equal.
    """
    known = iter(extents)
    for handle in given:
        if isinstance(handle, HandleValue) and extent_count(handle.description):
            query = trace("extents", _extents, ("handle",), (handle.description,))
            for asked in intrinsics.called(p, query, [handle]):
                p.emit("assume", [numbers.compare(p, "eq", asked, next(known))], [])


assume_extents = Builtin(_assume_extents)
#: An index below 2**31. Knowing that, the compiler neither tests it for being negative nor converts
#: it to a float by way of 64 bits.
small = Builtin(lambda p, number: numbers.alike(p, "small", [number], INTEGER))


def store(outs: tuple[Any, ...], at: Index, value: Any) -> None:
    """An array has its channels last, if it has any."""
    place: tuple[Any, ...] = ()
    for i in at:
        place += (np.uint64(i),)  # An unsigned index is not tested for being negative.
    for out in outs:
        channels = value if isinstance(value, tuple) else (value,)
        out[place] = channels if len(channels) > 1 or out.ndim > len(at) else channels[0]


class _Walk(NamedTuple):
    """How a thread finds its elements."""

    #: From the shape and the launch's first block: whether the thread has any elements, its first
    #: position, the end of the positions, and the rest of what ``at`` needs.
    locate: Callable[..., Any]
    #: From the shape, that rest, and a position.
    at: Callable[..., Index]
    step: int
    #: What positions go through. One in a tile has 32 bits, and its upper half would be spilled.
    narrowed: Callable[[int], int]


def _in_tiles(frame: Frame) -> _Walk:
    tile, along = frame.tile, frame.rank - 1 - (frame.axis or 0)
    reach_x, reach_y, reach_z = map(frame.reach, "xyz")
    x_bits, y_bits = (tuple(i for i, moves in enumerate(tile) if moves == axis) for axis in "xy")
    rank, axis_name = frame.rank, "xyz"[frame.axis or 0]

    def within_block(bits: tuple[int, ...]) -> int:
        offset = 0
        for place, bit in enumerate(bits):
            offset |= cuda.threadIdx.x >> bit - place & 1 << place
        return offset

    def locate(shape: Index, first: Index) -> Any:
        x = small(small(first[0] + cuda.blockIdx.x) * reach_x + within_block(x_bits))
        y = small(small(first[1] + cuda.blockIdx.y) * reach_y + within_block(y_bits))
        n, z = 0, small(first[2] + cuda.blockIdx.z)
        if rank > 3:
            groups = np.uint64(small(np.uint64(small(shape[1] - 1)) // reach_z + 1))
            # The division takes some thirty instructions, and a batch of one has no need of it.
            n = small(np.uint64(z) // groups if shape[0] > 1 else np.uint64(0))
            z = z - n * np.int64(groups)
        corner = (n, small(z * reach_z), y, x)[-rank:]
        is_inside = (x < small(shape[-1])) & (y < small(shape[-2]))
        return is_inside, corner[along], small(shape[along]), corner

    def at(shape: Index, corner: Index, position: int) -> Index:
        return (*corner[:along], small(position), *corner[along + 1 :])

    return _Walk(locate, at, 1 << tile.count(axis_name), small)


def _in_flat_order(frame: Frame) -> _Walk:
    index, per_block = np.int64 if frame.wide else small, THREADS * frame.per_thread

    def locate(shape: Index, first: Index) -> Any:
        end = 1
        for extent in shape:
            end *= extent
        return True, (first[0] + cuda.blockIdx.x) * per_block + cuda.threadIdx.x, end, ()

    def at(shape: Index, corner: Index, position: int) -> Any:
        # Unsigned division is much the quicker, and one of 64 bits would be a real call.
        rest = np.uint64(index(position))
        inner: tuple[Any, ...] = ()
        for extent in shape[:0:-1]:
            divisor = np.uint64(index(extent))
            rest, inner = rest // divisor, (index(rest % divisor), *inner)
        return (index(rest), *inner)

    return _Walk(locate, at, THREADS, np.int64)  # type: ignore[arg-type]


def _prefetching(frame: Frame, step: int, prefetch: Any) -> Callable[..., None]:
    """Each thread prefetches for one element of a later block.

    Each thread of that block makes several elements. Neighbouring threads here prefetch different
    ones of them, chosen by ``which``.
    """
    axes, along, last = tuple(range(1, min(frame.rank, 3))), frame.axis, frame.per_thread - 1

    def prefetch_ahead(shape: Index, first: Index, at: Index, given: tuple[Any, ...]) -> None:
        is_inside = True
        for axis in axes:
            which = (at[-1] & last) * step if axis == along else 0
            ahead = small(at[-1 - axis] + first[2 + axis] + which)
            is_inside &= ahead < small(shape[-1 - axis])
            at = (*at[: -1 - axis], ahead, *at[-axis:])
        if is_inside:
            prefetch(at, *given)

    return prefetch_ahead


def gpu_frame(frame: Frame, parts: Parts, out_count: int) -> Callable[..., None]:
    is_tiled, each = frame.axis is not None, tuple(range(frame.per_thread))
    locate, at_of, step, narrowed = _in_tiles(frame) if is_tiled else _in_flat_order(frame)
    element, shortcut, prefetch = parts
    prefetch_ahead = _prefetching(frame, step, prefetch) if prefetch and is_tiled else None

    def all_at_once(shape: Index, corner: Index, start: int, outs: Any, given: Any) -> bool:
        made: tuple[Any, ...] = ()
        is_done = True
        for k in each:
            at = at_of(shape, corner, start + step * k)
            value, is_short = (
                (element(at, *given), True) if shortcut is None else shortcut(at, *given)
            )
            made, is_done = (*made, (at, value)), is_done & is_short
        if not is_done:
            return False
        for at, value in made:
            store(outs, at, value)
        return True

    def kernel(shape: Index, first: Index, extents: Index, *rest: Any) -> None:
        outs, given = rest[:out_count], rest[out_count:]
        assume_extents(given, extents)
        has_work, start, end, corner = locate(shape, first)
        if not has_work:
            return
        if prefetch_ahead is not None:
            prefetch_ahead(shape, first, corner, given)
        if len(each) > 1:
            is_whole = narrowed(start + step * each[-1]) < end
            if is_whole and all_at_once(shape, corner, start, outs, given):
                return
            if shortcut is not None:
                # If `end` were set within the branch above, every thread would spill it.
                end = min(end, narrowed(start + step * each[-1] + 1))
            if shortcut is not None and is_tiled:
                # This changes nothing, but the assembler cannot tell. So the loop below makes its
                # own terms from x, where every thread would have spilled those made above.
                corner = (*corner[:-1], small(min(corner[-1], shape[-1] - 1)))
        while start < end:
            at = at_of(shape, corner, start)
            store(outs, at, element(at, *given))
            if len(each) == 1:
                return
            start = narrowed(start + step)

    return kernel


def cpu_frame(parts: Parts, out_count: int) -> Callable[..., None]:
    """It makes the elements from ``start`` to ``stop``, in order."""
    element, shortcut, _ = parts

    def loop(shape: Index, start: int, stop: int, *rest: Any) -> None:
        outs, given = rest[:out_count], rest[out_count:]
        while start < stop:
            row, first = divmod(start, shape[-1])
            outer: Index = ()
            for extent in shape[-2::-1]:
                row, outer = row // extent, (row % extent, *outer)
            end = min(shape[-1], first + stop - start)
            for x in range(max(first, 0), end):  # The compiler then knows that x has no sign.
                at = (*outer, x)
                if shortcut is None:
                    value = element(at, *given)
                else:
                    value, is_done = shortcut(at, *given)
                    if not is_done:
                        value = element(at, *given)
                store(outs, at, value)
            start += end - first

    return loop
