"""The passes over all of a gradient's sums, before and after they are added up.

Their arrays are flat and aligned. Each thread moves a few of the widest words. They run backwards,
because the additions run forwards, and the cache holds what was reached last.
"""

import itertools
from functools import partial
from typing import Any

from numbatex.ir.program import I64, ArrayValue, Program, Value
from numbatex.rules import arrays
from numbatex.rules.operations import operation_of
from numbatex.runtime.views import View
from numbatex.sampling import grids
from numbatex.shaders.frames import THREADS
from numbatex.shaders.own import OwnShader
from numbatex.spec.limits import WIDEST_ACCESS
from numbatex.workspaces.cpu import Workspace

_WORDS_PER_THREAD = 2
_SUMS_PER_WORD = WIDEST_ACCESS // 4


def _blocks_for(array: View) -> int:
    return -(-array.nbytes // (THREADS * _WORDS_PER_THREAD * WIDEST_ACCESS))


def _clear_word(p: Program, array: ArrayValue, word: Value) -> None:
    count = WIDEST_ACCESS // array.kind.dtype.itemsize
    arrays.store_vector(p, array, [word * count], [p.constant(0, array.kind.dtype)] * count)


_word_cleared = operation_of(_clear_word)


def _clear_share(array: Any, block: Any, thread: Any) -> None:
    count = WIDEST_ACCESS // array.itemsize
    for k in range(_WORDS_PER_THREAD):
        word = (block * _WORDS_PER_THREAD + k) * THREADS + thread
        if (word + 1) * count <= len(array):
            _word_cleared(array, word)
        else:
            for i in range(word * count, len(array)):
                array[i] = 0


def _clear(at: Any, given: Any, bounds: Any) -> None:
    block, thread = divmod(at[0], THREADS)
    for array, first, end in zip(given, bounds, bounds[1:]):
        if first <= block < end:
            _clear_share(array, end - 1 - block, thread)


_clearing = OwnShader(_clear, 1)


def clear(space: Workspace, *given: View) -> None:
    """One launch costs less than two memsets. The last array is the likeliest to stay cached."""
    bounds = 0, *itertools.accumulate(map(_blocks_for, given))
    space.run(_clearing, (given, bounds), None, (bounds[-1] * THREADS,))


def _round_words(p: Program, sums: ArrayValue, out: ArrayValue, first: Value) -> None:
    dtype, count = out.kind.dtype, arrays.extent(p, sums, 0)
    starts = [(first.to(I64) + k * THREADS) * _SUMS_PER_WORD for k in range(_WORDS_PER_THREAD)]
    flags = [p.all_hold([(start + _SUMS_PER_WORD, "le", count)]) for start in starts]
    words = [arrays.load_if(p, sums, [s], f, (0,), _SUMS_PER_WORD) for s, f in zip(starts, flags)]
    for start, flag, word in zip(starts, flags, words):
        rounded = [grids.stored(dtype, p, value).to(dtype) for value in word]
        p.branch(flag, partial(arrays.store_vector, p, out, [start], rounded))


def _round_one(p: Program, sums: ArrayValue, out: ArrayValue, i: Value) -> None:
    arrays.store(p, out, [i], [grids.stored(out.kind.dtype, p, *arrays.load(p, sums, [i]))])


_words_rounded, _one_rounded = operation_of(_round_words), operation_of(_round_one)


def _round(at: Any, sums: Any, out: Any, blocks: Any) -> None:
    block, thread = divmod(at[0], THREADS)
    _words_rounded(sums, out, (blocks - 1 - block) * _WORDS_PER_THREAD * THREADS + thread)
    if at[0] < len(sums) % _SUMS_PER_WORD:
        _one_rounded(sums, out, len(sums) - 1 - at[0])


_rounding = OwnShader(_round, 1)


def round_into(space: Workspace, sums: View, out: View) -> None:
    """From float32 to a half type."""
    blocks = _blocks_for(sums)
    space.run(_rounding, (sums, out, blocks), None, (blocks * THREADS,))
