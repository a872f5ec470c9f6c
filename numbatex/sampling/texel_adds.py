"""Scatters into an array whose channels lie side by side, with a GPU's vector atomics.

An atomic costs about the same for four floats as for one, and far more than a shuffle.
"""

from collections.abc import Sequence
from functools import partial

from numbatex.ir.program import I64, U32, ArrayValue, Program, Value
from numbatex.rules import arrays
from numbatex.sampling.sources import MOST_JOINED, Bounded, Interior
from numbatex.sampling.stencil import Key, Stencil, chosen, keys_of

#: The floats of one texel that a thread sums with its neighbours' at once.
_WIDEST_JOIN = 32


def _weights_at(
    p: Program, weights: dict[Key, list[Value]], digits: Sequence[Value], rest: Key, offsets: range
) -> list[Value]:
    """Of a tap whose first offsets are known only at run time, as digits that count from 0."""
    if not digits:
        return weights[rest]
    choices = (_weights_at(p, weights, digits[:-1], (k, *rest), offsets) for k in offsets)
    return [chosen(p, digits[-1], row) for row in zip(*choices)]


def by_runs(taps: Interior, stencil: Stencil, numbers: Sequence[Value]) -> None:
    """It serves any count of channels. See ``arrays.takes_runs``; the rows must have no gaps.

    Each round takes the taps whose x has one remainder by the stencil's width, and likewise their y
    if that is two. So threads that start a texel apart still reach a texel in the same round, and
    can sum their terms.
    """
    p, elements, offsets, weights = stencil.p, taps.elements, stencil.offsets, stencil.weights()
    width, floats = len(offsets), len(numbers) // len(stencil.derivatives)
    firsts = [taps.index[axis] for axis in elements.axes[: 2 if width == 2 else 1]]
    others, corner = elements.axes[len(firsts) :], (offsets[0],) * len(firsts)
    rows, together = keys_of([offsets] * len(others)), max(MOST_JOINED // floats, 1)

    def add(index: Sequence[Value], keys: Sequence[Key], sums: list[Value]) -> None:
        for i, key in enumerate(keys):
            place, run = elements.offsets((*corner, *key), len(index)), sums[i * floats :]
            arrays.atomic_add_run(p, elements.array, index, place, run[:floats])

    for remainders in keys_of([range(width)] * len(firsts)):
        # The width is a power of two.
        digits = [p.compute("and", r - i.to(U32), width - 1) for r, i in zip(remainders, firsts)]
        index = elements.placed([i + k.to(i.dtype) for i, k in zip(firsts, digits)], taps.index)
        for start in range(0, len(rows), together):
            keys, terms = rows[start : start + together], []
            for key in keys:
                terms += stencil.terms(_weights_at(p, weights, digits, key, offsets), numbers)
            flag, sums = arrays.joined_terms(p, elements.array, index, others, terms)
            p.branch(flag, partial(add, index, keys, sums))


def _add_fours(p: Program, array: ArrayValue, index: list[Value], terms: list[Value]) -> None:
    for first in range(0, len(terms), _WIDEST_JOIN):
        flag, sums = arrays.joined_terms(p, array, index, (), terms[first : first + _WIDEST_JOIN])
        offsets = *[0] * (len(index) - 1), first
        arrays.atomic_add_fours(p, array, index, offsets, flag, sums)


def by_fours(taps: Bounded, stencil: Stencil, numbers: Sequence[Value]) -> None:
    """The channels are a multiple of four float32s. It serves any position and any strides."""
    p, array = stencil.p, taps.elements.array
    tests = arrays.takes_runs(p, array) + arrays.has_aligned_rows(p, array)
    is_packed, always = p.all_hold(tests), p.constant(1, U32)

    def add(index: list[Value], weights: Sequence[Value]) -> None:
        terms = stencil.terms(weights, numbers)

        def one_by_one() -> None:
            for channel, term in enumerate(terms):
                arrays.atomic_add(p, array, [*index[:-1], Value(p, I64, channel)], always, [term])

        together = partial(_add_fours, p, array, index, terms)
        if p.known.has_aligned_rows:
            arrays.with_vector_atomics(p, together, one_by_one)
        else:
            p.branch(is_packed, partial(arrays.with_vector_atomics, p, together), one_by_one)

    for index, flag, weights in taps.targets(stencil):
        p.branch(flag, partial(add, index, weights))
