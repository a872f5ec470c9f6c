"""The box of texels that a block sums in shared memory, and the ways to add it into the gradient.

A box is its lowest x, y and z, and then its extents in that order. The functions here are
compiled under a shader's rules.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from numbatex.rules import arrays as array_rules
from numbatex.rules.operations import operation_of
from numbatex.scatter.deposits import HARMLESS, Deposit
from numbatex.shaders.frames import THREADS

_add_four = operation_of(array_rules.fetch_add)


def small(number: Any) -> Any:
    """A number that fits 31 bits and has no sign, which spares the compiler its upper half."""
    return np.uint32(number)


def texel_at(image: Any, plane: Any, z: Any, y: Any, x: Any) -> Any:
    """The texel's index in the gradient, and whether the texel is inside the image."""
    index, extents = (np.uint64(plane), small(z), small(y), small(x)), image.shape
    is_inside = (index[1] < small(extents[2])) & (index[2] < small(extents[3]))
    return index, is_inside & (index[3] < small(extents[4]))


def _quotient(index: Any, inverse: Any) -> Any:
    """Divide a small integer by multiplying with the divisor's inverse, which is quicker."""
    return np.int32((np.float32(np.int32(index)) + 0.5) * inverse)


def _texel_in_box(i: Any, box: Any, inverses: Any, image: Any, plane: Any) -> Any:
    (x0, y0, z0), (across, down, _) = box
    row = _quotient(i, inverses[0])
    layer = _quotient(row, inverses[1])
    return texel_at(image, plane, z0 + layer, y0 + row - layer * down, x0 + i - row * across)


def flush_singly(deposit: Deposit) -> Callable[..., None]:
    """A function that adds the tile into the gradient, and clears it."""
    add, settle = deposit

    def flush(
        tile: Any, box: Any, unit: Any, arrays: Any, image: Any, plane: Any, bound: Any
    ) -> None:
        (across, down, deep), start = box[1], small(cuda.threadIdx.x)
        size, inverses = small(across * down * deep), (1 / np.float32(across), 1 / np.float32(down))

        def take(i: Any) -> Any:
            index, is_inside = _texel_in_box(i, box, inverses, image, plane)
            value, before = 0.0, 0.0
            if i < size:
                value, tile[i] = np.float32(tile[i]) * unit, 0
                if is_inside & (value != 0):
                    before = add(arrays, index, value)
            return index, value, before

        # An addition's result takes long to return, so several are begun before any is looked at.
        while start < size:
            first, second = take(start), take(small(start + THREADS))
            third = take(small(start + 2 * THREADS))
            settle(arrays, *first, bound)
            settle(arrays, *second, bound)
            settle(arrays, *third, bound)
            start = small(start + 3 * THREADS)

    return flush


def flush_by_fours(deposit: Deposit, clears: bool) -> Callable[..., None]:
    """Like ``flush_singly``, but it adds four texels at a time with vector atomics.

    The rows of both the box and the gradient must consist of aligned groups of four texels.
    """
    settle = deposit.settle

    def settle_four(arrays: Any, index: Any, values: Any, before: Any, bound: Any) -> None:
        total = abs(before[0]) + abs(before[1]) + abs(before[2]) + abs(before[3])
        if not total <= HARMLESS * bound:
            for k in range(4):
                texel = index[0], index[1], index[2], small(index[3] + k)
                settle(arrays, texel, values[k], before[k], bound)

    def flush(
        tile: Any, box: Any, unit: Any, arrays: Any, image: Any, plane: Any, bound: Any
    ) -> None:
        (across, down, deep), start = box[1], small(4 * cuda.threadIdx.x)
        size, inverses = small(across * down * deep), (1 / np.float32(across), 1 / np.float32(down))
        zero = np.float32(0)

        def take(i: Any) -> tuple[Any, Any, Any]:
            index, is_inside = _texel_in_box(i, box, inverses, image, plane)
            values = before = zero, zero, zero, zero
            if i < size:
                at = np.int64(i & -4)  # The compiler then knows that the four are aligned.
                a, b, c, d = tile[at], tile[at + 1], tile[at + 2], tile[at + 3]
                if clears:
                    tile[at] = tile[at + 1] = tile[at + 2] = tile[at + 3] = 0
                values = (
                    np.float32(a) * unit,
                    np.float32(b) * unit,
                    np.float32(c) * unit,
                    np.float32(d) * unit,
                )
                has_terms = np.uint32(is_inside & ((a | b | c | d) != 0))
                before = _add_four(arrays[0], index, has_terms, values)
            return index, values, before

        while start < size:
            first, second = take(start), take(small(start + 4 * THREADS))
            settle_four(arrays, *first, bound)
            settle_four(arrays, *second, bound)
            start = small(start + 8 * THREADS)

    return flush
