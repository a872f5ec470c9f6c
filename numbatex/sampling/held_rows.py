"""A linear scatter along a path, which sums the terms for each row of taps in registers.

A GPU pays for each atomic, whatever its width, and most of a path's steps stay in most of its rows.
A thread holds a *slot* for each parity of a row's indices, so a row keeps its slot when the path
moves on to the next cell. A slot has an aligned address and the sums for five floats from there.
"""

from collections.abc import Sequence
from functools import partial

from numbatex.ir.program import F32, I64, U32, Program, Value
from numbatex.rules import arrays
from numbatex.sampling.sources import Interior
from numbatex.sampling.stencil import Stencil, keys_of

#: A pair of taps may start at the last of an aligned four.
_FLOATS = 5
_SLOT = 1 + _FLOATS
#: Adding this changes no float.
_NOTHING = -0.0


def nothing(p: Program, axes: int) -> list[Value]:
    """The empty slots."""
    return [Value(p, I64, 0), *[Value(p, F32, _NOTHING)] * _FLOATS] * 2 ** (axes - 1)


def _add_slot(p: Program, slot: Sequence[Value], instead_of: Value | int) -> None:
    """Unless it is empty, or has that address."""
    flag = p.all_hold([(slot[0], "ne", 0), (slot[0], "ne", instead_of)])
    p.emit("add_five", [slot[0], flag, *slot[1:]], [])


def let_go(p: Program, held: Sequence[Value]) -> None:
    for first in range(0, len(held), _SLOT):
        arrays.with_vector_atomics(p, partial(_add_slot, p, held[first : first + _SLOT], 0))


def _with_pair(p: Program, slot: Sequence[Value], address: Value, pair: list[Value]) -> list[Value]:
    start, skew = p.compute("and", address, -16), p.compute("and", address.to(U32), 12)
    _add_slot(p, slot, start)
    sums = []
    for lane, total in enumerate(slot[1:]):
        term = p.constant(_NOTHING, F32)
        for k in (k for k in (0, 1) if 0 <= lane - k < 4):
            term = p.where(skew, "eq", 4 * (lane - k), pair[k], term)
        sums.append(p.where(slot[0], "eq", start, total + term, term))
    return [start, *sums]


def with_terms(
    taps: Interior, stencil: Stencil, numbers: Sequence[Value], held: Sequence[Value]
) -> list[Value]:
    """The slots after one more scatter. ``arrays.takes_runs`` must hold."""
    p, elements = stencil.p, taps.elements
    terms = {key: stencil.terms(weights, numbers)[0] for key, weights in stencil.weights().items()}
    (x, *others), rows = (taps.index[axis].to(U32) for axis in elements.axes), []
    for axis, index in enumerate(others, 1):
        is_odd = p.compute("and", index, 1)
        rows.append([index + is_odd, p.compute("or", index, 1)])
        terms = {
            key: p.where(
                is_odd, "ne", 0, terms[(*key[:axis], 1 - key[axis], *key[axis + 1 :])], term
            )
            for key, term in terms.items()
        }
    slots = []
    for i, parities in enumerate(keys_of([stencil.offsets] * len(others))):
        place = [x, *(row[k] for row, k in zip(rows, parities))]
        address = arrays.address(p, elements.array, [n.to(I64) for n in reversed(place)])
        pair = [terms[(k, *parities)] for k in stencil.offsets]
        slots += _with_pair(p, held[i * _SLOT : (i + 1) * _SLOT], address, pair)
    return slots
