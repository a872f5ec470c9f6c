"""The kernel around a shader's function: which thread makes which elements, and in what order.

A thread makes several elements, and computes them all before it stores any, so that their reads
wait for memory together.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from numbatex.spec.geometry import Shape

THREADS = 256
#: A block covers this many columns and rows. Its warps cover 16 x 2, with each four threads on a
#: 2 x 2 square, because the texture unit serves four threads together.
_TILE_WIDTH, _TILE_HEIGHT = 32, 8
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


def choose(shape: Shape, reads: int, stores: bool, per_thread: int | None) -> Frame:
    """``reads`` is about how many reads of memory one element makes."""
    wide, tiled = max(shape) >= 2**31, len(shape) > 1 and shape[-1] >= 16 and shape[-2] >= 4
    if per_thread is None:
        per_thread = 1 if not stores or reads > 32 else 2 if reads > 4 else 4 if reads > 1 else 8
    if wide or not tiled:
        return Frame(len(shape), None, per_thread, wide)
    is_deep = len(shape) > 2 and shape[-3] >= 4 * per_thread
    return Frame(len(shape), 2 if is_deep else 1, per_thread, False)


def launches(frame: Frame, shape: Shape) -> Iterator[tuple[Shape, Shape]]:
    """Each launch's grid, and the index of its first block. A grid's size is limited."""
    if frame.axis is None:
        blocks = [-(-math.prod(shape) // (THREADS * frame.per_thread)), 1, 1]
    else:
        outer, depth, height, width = (1, 1, *shape)[-4:]
        rows, planes = (1, frame.per_thread) if frame.axis == 2 else (frame.per_thread, 1)
        blocks = [-(-width // _TILE_WIDTH), -(-height // (_TILE_HEIGHT * rows))]
        blocks.append(outer * -(-depth // planes))
    starts = (range(0, count, most) for count, most in zip(blocks, _MOST_BLOCKS))
    for first in itertools.product(*starts):
        yield tuple(min(n - at, most) for n, at, most in zip(blocks, first, _MOST_BLOCKS)), first


def _tiled(frame: Frame) -> tuple[list[str], int, list[str]]:
    """Lines that set ``start`` and ``end``, the step between them, and the index at ``{}``."""
    rows, planes = (1, frame.per_thread) if frame.axis == 2 else (frame.per_thread, 1)
    lines = [
        "thread = cuda.threadIdx.x",
        f"x = (first[0] + cuda.blockIdx.x) * {_TILE_WIDTH} + (thread >> 1 & 14 | thread & 1)",
        f"x = index(x + (thread >> 5 & {_TILE_WIDTH // 16 - 1}) * 16)",
        f"y = (first[1] + cuda.blockIdx.y) * {_TILE_HEIGHT * rows} + (thread >> 1 & 1)",
        f"y = index(y + (thread >> {4 + (_TILE_WIDTH // 16).bit_length()}) * 2)",
        "if x >= shape[-1] or y >= shape[-2]: return",
    ]
    if frame.rank > 2:
        lines.append("z = np.uint64(index(first[2] + cuda.blockIdx.z))")
        if frame.rank > 3:
            lines.append(f"groups = np.uint64(index(shape[1] + {planes - 1})) // {planes}")
            lines.append("n, z = index(z // groups), z % groups")
        lines.append(f"z = index(z * {planes})")
    at = ["n", "z", "y", "x"][-frame.rank :]
    start, at[-1 - (frame.axis or 0)] = at[-1 - (frame.axis or 0)], "index({})"
    lines.append(f"start, end = {start}, shape[{-1 - (frame.axis or 0)}]")
    return lines, 1 if frame.axis == 2 else _TILE_HEIGHT, at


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


def source(frame: Frame, count: int, stores: bool) -> str:
    """The kernel ``frame``, for a function ``element`` with ``count`` arguments of its own."""
    lines, step, at = _flat(frame) if frame.axis is None else _tiled(frame)
    names, each = "".join(f", a{i}" for i in range(count)), range(frame.per_thread)

    def computed(name: str, position: str) -> str:
        index = f"({', '.join(at)},)".format(position)
        return f"    at{name} = {index}; value{name} = element(at{name}{names})"

    if frame.per_thread > 1:
        lines.append(f"if start + {step * each[-1]} < end:")
        lines += [computed(str(k), f"start + {step * k}") for k in each]
        lines += [f"    store(out, at{k}, value{k})" for k in each if stores]
        lines.append("    return")
        lines.append("while start < end:")
    else:
        lines.append("if start < end:")
    lines += [computed("", "start"), *["    store(out, at, value)"] * stores]
    lines += [f"    start += {step}"] * (frame.per_thread > 1)
    return "\n    ".join([f"def frame(shape, first{', out' * stores}{names}):", *lines])
