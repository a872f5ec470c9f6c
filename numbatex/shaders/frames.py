"""The kernel around a shader's function: which thread makes which elements, and in what order.

A thread makes several elements, and computes them all before it stores any, so that their reads
wait for memory together.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numbatex.spec.geometry import Shape

THREADS = 256
#: The axis that each bit of a thread's index moves it along, from the lowest bit. Each four threads
#: lie on a 2 x 2 square, because the texture unit serves four threads together. A warp covers
#: 16 x 2 elements, and a block 32 x 8.
_TILE = "xyxxxxyy"
#: The same block with each warp in one row, so that it moves whole lines of the cache.
_TILE_IN_ROWS = "xxxxxyyy"
#: A block prefetches for the one that starts this many blocks per multiprocessor after it. That
#: is early enough to hide the wait, and late enough for the smallest caches.
_BLOCKS_AHEAD = 2
_MOST_BLOCKS = (2**31 - 1, 65535, 65535)


class Frame(NamedTuple):
    """All that a frame's code depends on."""

    rank: int
    #: The axis, counted from the last, along which a thread's elements lie. None means that the
    #: threads take the elements in their flat order.
    axis: int | None
    per_thread: int
    #: Indices need more than 32 bits.
    wide: bool
    #: The blocks that should fit on a multiprocessor at once, or 0 to leave that to the assembler.
    resident_blocks: int
    in_rows: bool = False

    def reach(self, axis: str) -> int:
        """How many elements a block covers along x, y or z."""
        return (self.per_thread if "xyz".index(axis) == self.axis else 1) << _TILE.count(axis)


def choose(
    shape: Shape, reads: int, stores: bool, per_thread: int | None, double: bool = False
) -> Frame:
    """``reads`` is about how many reads of memory one element makes."""
    wide, tiled = max(shape) >= 2**31 - 2**16, len(shape) > 1 and shape[-1] >= 16 and shape[-2] >= 4
    # Left alone, the assembler spends so many registers on interleaving the elements that too few
    # threads remain to hide the reads. Six blocks leave 40 registers per thread, and three 80.
    resident = 0
    if per_thread is None:
        per_thread = 1 if not stores or reads > 32 else 2 if reads > 4 else 4 if reads > 1 else 8
        resident = {2: 3, 4: 3 if double else 6}.get(per_thread, 0)
    if wide or not tiled:
        return Frame(len(shape), None, per_thread, wide, resident)
    # With one element each the axis makes no difference, and would only compile a second kernel.
    is_deep = per_thread > 1 and len(shape) > 2 and shape[-3] >= 4 * per_thread
    return Frame(len(shape), 2 if is_deep else 1, per_thread, False, resident)


def launches(frame: Frame, shape: Shape) -> Iterator[tuple[Shape, Shape]]:
    """Each launch's grid, and the index of its first block. A grid's size is limited."""
    if frame.axis is None:
        blocks = [-(-math.prod(shape) // (THREADS * frame.per_thread)), 1, 1]
    else:
        outer, depth, height, width = (1, 1, *shape)[-4:]
        blocks = [-(-n // frame.reach(axis)) for n, axis in zip((width, height, depth), "xyz")]
        blocks[2] *= outer
    starts = (range(0, count, most) for count, most in zip(blocks, _MOST_BLOCKS))
    for first in itertools.product(*starts):
        yield tuple(min(n - at, most) for n, at, most in zip(blocks, first, _MOST_BLOCKS)), first


def lead(frame: Frame, shape: Shape, multiprocessors: int) -> tuple[int, int]:
    """How far ahead a block prefetches, in elements along y and along z."""
    across, down = (-(-n // frame.reach(a)) for n, a in zip(((1, *shape)[::-1]), "xy"))
    rows = -(-_BLOCKS_AHEAD * multiprocessors // across)
    if len(shape) < 3 or 2 * rows <= down:
        return rows * frame.reach("y"), 0
    return 0, round(rows / down) * frame.reach("z")


def _within_block(frame: Frame, axis: str) -> str:
    tile = _TILE_IN_ROWS if frame.in_rows else _TILE
    bits = [bit for bit, moves in enumerate(tile) if moves == axis]
    parts = [f"thread >> {bit - place} & {1 << place}" for place, bit in enumerate(bits)]
    return f"({' | '.join(parts) or 0})"


def _tiled(frame: Frame) -> tuple[list[str], int, list[str]]:
    """Lines that set ``start`` and ``end``, the step between them, and the index at ``{}``."""
    lines = ["thread = cuda.threadIdx.x"]
    for i, axis in enumerate("xyz"[: frame.rank]):
        lines.append(f"{axis} = index(first[{i}] + cuda.blockIdx.{axis})")
        if axis == "z" and frame.rank > 3:
            lines.append(f"groups = np.uint64(index(shape[1] - 1)) // {frame.reach('z')} + 1")
            # The division takes some thirty instructions, and a batch of one has no need of it.
            lines.append("n = index(np.uint64(z) // groups if shape[0] > 1 else np.uint64(0))")
            lines.append("z = z - n * np.int64(groups)")
        lines.append(f"{axis} = index({axis} * {frame.reach(axis)} + {_within_block(frame, axis)})")
    lines.append("if x >= index(shape[-1]) or y >= index(shape[-2]): return")
    at, along = ["n", "z", "y", "x"][-frame.rank :], -1 - (frame.axis or 0)
    start, at[along] = at[along], "index({})"
    lines.append(f"start, end = {start}, index(shape[{along}])")
    return lines, 1 if frame.axis == 2 else 1 << _TILE.count("y"), at


def _flat(frame: Frame) -> tuple[list[str], int, list[str]]:
    lines = [
        f"start = (first[0] + cuda.blockIdx.x) * {THREADS * frame.per_thread} + cuda.threadIdx.x",
        f"end = {' * '.join(f'shape[{axis}]' for axis in range(frame.rank))}",
    ]
    at = []
    for axis in range(frame.rank):
        # Unsigned division is much the quicker.
        inner = "".join(f" // np.uint64(shape[{a}])" for a in reversed(range(axis + 1, frame.rank)))
        at.append(f"index(np.uint64({{0}}){inner}{f' % np.uint64(shape[{axis}])' * (axis > 0)})")
    return lines, THREADS, at


def _prefetching(frame: Frame, step: int, names: str) -> list[str]:
    """Each thread prefetches for one element of a later block.

    Each thread of that block makes several elements. Neighbouring threads here prefetch different
    ones of them, chosen by ``which``.
    """
    at, lines, tests = ["n", "z", "y", "x"][-frame.rank :], [], []
    for axis in range(1, min(frame.rank, 3)):
        which = f" + (x & {frame.per_thread - 1}) * {step}" * (axis == frame.axis)
        lines.append(f"ahead{axis} = index({at[-1 - axis]} + first[{2 + axis}]{which})")
        tests.append(f"(ahead{axis} < index(shape[{-1 - axis}]))")
        at[-1 - axis] = f"ahead{axis}"
    return [*lines, f"if {' & '.join(tests)}: prefetch(({', '.join(at)},){names})"]


def source(
    frame: Frame,
    ranks: Sequence[int],
    stores: bool,
    has_shortcut: bool = False,
    prefetches: bool = False,
) -> str:
    """The kernel ``frame``, for a function ``element``.

    Its ``first`` holds the index of the launch's first block, followed by the :func:`lead`.

    ``ranks`` has each argument's count of extents, which is 0 unless it is a texture or a surface.
    Asking the texture unit for an extent would hold up every fetch that depends on it. So they are
    passed in ``extents`` too, and the compiler is told that the two are equal.
    """
    lines, step, at = _flat(frame) if frame.axis is None else _tiled(frame)
    names, each = "".join(f", a{i}" for i in range(len(ranks))), range(frame.per_thread)
    queries = (f"extents_of(a{i})[{axis}]" for i, rank in enumerate(ranks) for axis in range(rank))
    lines[:0] = [f"assume_equal({query}, extents[{k}])" for k, query in enumerate(queries)]

    # A position in a tile has 32 bits. Its upper half would be spilled, though it is always zero.
    narrowed = "" if frame.axis is None else "index"

    def computed(name: str, position: str, is_short: bool = False) -> str:
        index = f"({', '.join(at)},)".format(position)
        call = f", done{name} = shortcut" if is_short else " = element"
        return f"    at{name} = {index}; value{name}{call}(at{name}{names})"

    if prefetches and frame.axis is not None:
        lines += _prefetching(frame, step, names)
    if frame.per_thread > 1:
        lines.append(f"if {narrowed}(start + {step * each[-1]}) < end:")
        lines += [computed(str(k), f"start + {step * k}", has_shortcut) for k in each]
        lines.append(f"    if {' & '.join(f'done{k}' for k in each) if has_shortcut else True}:")
        lines += [f"        store(out, at{k}, value{k})" for k in each if stores]
        lines.append("        return")
        if has_shortcut:  # If `end` were set within the branch above, every thread would spill it.
            lines.append(f"end = min(end, {narrowed}(start + {step * each[-1] + 1}))")
            # This changes nothing, but the assembler cannot tell. So the loop below makes its own
            # terms from x, where every thread would have spilled those made above.
            lines += ["x = index(min(x, shape[-1] - 1))"] * (frame.axis is not None)
        lines.append("while start < end:")
    else:
        lines.append("if start < end:")
    lines += [computed("", "start"), *["    store(out, at, value)"] * stores]
    lines += [f"    start = {narrowed}(start + {step})"] * (frame.per_thread > 1)
    return "\n    ".join([f"def frame(shape, first, extents{', out' * stores}{names}):", *lines])


def loop_source(rank: int, count: int, stores: bool, has_shortcut: bool = False) -> str:
    """The CPU's function ``loop``, which makes the elements from ``start`` to ``stop`` in order."""
    names = "".join(f", a{i}" for i in range(count))
    outer = [f"i{axis}" for axis in range(rank - 1)]
    call = f"value if done else element(at{names})" if has_shortcut else f"element(at{names})"
    lines = [
        "while start < stop:",
        "    row, first = divmod(start, shape[-1])",
        *(
            f"    row, {i} = divmod(row, shape[{axis}])"
            for axis, i in reversed(list(enumerate(outer)))
        ),
        "    end = min(shape[-1], first + stop - start)",
        "    for x in range(max(first, 0), end):",  # The compiler then knows that x has no sign.
        f"        at = ({', '.join([*outer, 'x'])},)",
        *[f"        value, done = shortcut(at{names})"] * has_shortcut,
        f"        store(out, at, {call})" if stores else f"        {call}",
        "    start += end - first",
    ]
    return "\n    ".join([f"def loop(shape, start, stop{', out' * stores}{names}):", *lines])
