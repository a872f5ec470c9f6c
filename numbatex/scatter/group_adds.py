"""The steps that add one sample's gradients, for a group of channels, into its taps.

They compensate as ``deposits`` does, but begin every addition before they look at any result.
"""

import math
import operator
from functools import partial, reduce
from typing import NamedTuple

from numbatex.ir.program import F32, I32, U32, ArrayValue, Program, Value
from numbatex.rules import arrays
from numbatex.sampling import grids, groups
from numbatex.sampling.grids import Sampling
from numbatex.sampling.groups import Layout, Sample, Spot, Tensor
from numbatex.sampling.positions import Values
from numbatex.sampling.stencil import chosen
from numbatex.scatter.deposits import HARMLESS, NEGLIGIBLE

#: The results of more additions than this would crowd other threads out of the registers.
_MOST_BEGUN = 16


class Adding(NamedTuple):
    layout: Layout
    compensates: bool
    #: Whether a sample's taps along x go to neighbouring threads. They then share one access.
    splits: bool
    #: Whether a warp first sums the terms that go to one texel.
    joins: bool
    #: Whether a thread hands its right-hand terms to the next, whose left-hand taps they fit.
    #: That takes far fewer instructions than splitting and joining do. It is for linear weights.
    passes_on: bool
    #: Whether the sums have the steps of an image that is read in the same kernel.
    is_like_image: bool = False


class _Term(NamedTuple):
    spot: Spot
    values: list[Value]
    #: For each value, the sum before it. Those of one channel have one limit to their harm.
    before: Values
    limits: list[Value]


def _add(p: Program, memory: ArrayValue, spot: Spot, values: list[Value]) -> Values:
    return arrays.fetch_add(p, memory, [spot.offset], spot.flag(p), values, (spot.further,))


def _largest(p: Program, values: list[Value]) -> Value:
    return reduce(partial(p.compute, "max"), [p.compute("abs", value) for value in values])


def _lose(p: Program, lost: ArrayValue, terms: list[_Term]) -> list[Value]:
    """Add what was rounded off to the losses. The result is positive if one has grown too large."""
    excess = [p.constant(0, F32)]
    for spot, values, before, limits in terms:
        errors = []
        for value, total, limit in zip(values, before, limits):
            error = value - ((total + value) - total)
            error = p.where(p.compute("abs", error), "lt", math.inf, error, 0)
            errors.append(p.where(p.compute("abs", total), "gt", limit, error, 0))
        # Where nothing was added the sum reads as 0, so there is no error either.
        earlier = _add(p, lost, spot._replace(tests=((_largest(p, errors), "gt", 0),)), errors)
        excess += [
            p.fma(p.compute("abs", total), -NEGLIGIBLE, p.compute("abs", loss + error))
            for loss, error, total in zip(earlier, errors, before)
        ]
    return [reduce(partial(p.compute, "max"), excess)]


def _compensate(p: Program, lost: ArrayValue, terms: list[_Term]) -> Value:
    by_channel = zip(zip(*(term.before for term in terms)), terms[0].limits)
    excess = [_largest(p, list(sums)) - limit for sums, limit in by_channel]
    is_harmful = p.all_hold([(reduce(partial(p.compute, "max"), excess), "gt", 0)])
    return p.branch(is_harmful, lambda: _lose(p, lost, terms), lambda: [p.constant(0, F32)])[0]


def _joined(
    p: Program, thread: Value, start: Spot, spots: list[Spot], terms: list[list[Value]]
) -> tuple[list[Spot], list[list[Value]]]:
    """Threads whose first taps are one texel have the same others. The rest keep their terms."""
    key = p.where(start.flag(p), "ne", 0, start.offset, -1 - thread.to(I32))
    floats = [x for row in terms for x in row]
    is_first, *sums = p.emit("join_terms", [key, *floats], [U32, *[F32] * len(floats)])
    width = len(terms[0])
    spots = [spot._replace(tests=(*spot.tests, (is_first, "ne", 0))) for spot in spots]
    return spots, [sums[first : first + width] for first in range(0, len(sums), width)]


def _passed_on(
    p: Program, starts: list[Spot], spots: list[Spot], terms: list[list[Value]]
) -> tuple[list[Spot], list[list[Value]]]:
    """``starts`` are the first two taps. The taps are left and right in turn."""
    keys = [p.where(s.flag(p), "ne", 0, s.offset + s.further, -1 - k) for k, s in enumerate(starts)]
    floats, spots, terms = [x for row in terms[1::2] for x in row], list(spots), list(terms)
    keeps, *received = p.emit("pass_terms_on", [*keys, *floats], [U32, *[F32] * len(floats)])
    spots[1::2] = [spot._replace(tests=(*spot.tests, (keeps, "ne", 0))) for spot in spots[1::2]]
    terms[::2] = [[x + received.pop(0) for x in row] for row in terms[::2]]
    return spots, terms


def add(
    plan: Sampling,
    how: Adding,
    p: Program,
    totals: Tensor,
    lost: ArrayValue,
    sample: Sample,
    c: Value,
    thread: Value,
    values: Values,
) -> Value:
    """A positive result calls for a ``carry``."""
    rank = p.compute("and", thread, len(plan.basis.offsets) - 1)
    layout, place, which = how.layout, sample[1], (rank,) * how.splits
    rows = grids.weights_of(plan, p, place)
    if how.splits:
        rows[0] = {0: chosen(p, rank, list(rows[0].values()))}
    rows[0] = {k: p.where(place[3], "ne", 0, weight, 0) for k, weight in rows[0].items()}
    taps = groups.taps(plan, layout, p, totals, sample, which)
    weights = [reduce(operator.mul, [row[k] for row, k in zip(rows, key)][::-1]) for key in taps]
    spots, terms = list(taps.values()), [[x * weight for x in values] for weight in weights]
    bounds = [p.compute("abs", value) for value in values]
    if how.joins or how.passes_on:
        terms = [[p.where(w, "eq", 0, 0, x) for x in row] for w, row in zip(weights, terms)]
        starts = [groups.pieces(layout, totals, spot, c)[0][0] for spot in spots[:2]]
        if how.joins:
            start = starts[0]._replace(tests=starts[0].tests + groups.unmoved(plan, totals, sample))
            spots, terms = _joined(p, thread, start, spots, terms)
        else:
            spots, terms = _passed_on(p, starts, spots, terms)
        bounds = [_largest(p, list(each)) for each in zip(values, *terms)]
    else:
        spots = [s._replace(tests=(*s.tests, (w, "ne", 0))) for s, w in zip(spots, weights)]
    limits = [p.where(bound, "eq", 0, math.inf, bound * HARMLESS) for bound in bounds]

    excess, together = p.constant(0, F32), _MOST_BEGUN // layout.width
    for first in range(0, len(spots), together):
        bundles: dict[int, list[_Term]] = {}
        for spot, row in zip(spots[first : first + together], terms[first:]):
            for k, (at, count) in enumerate(groups.pieces(layout, totals, spot, c)):
                part = row[k : k + count]
                term = _Term(at, part, _add(p, totals[0], at, part), limits[k : k + count])
                bundles.setdefault(k, []).append(term)
        for bundle in bundles.values() if how.compensates else ():
            excess = p.compute("max", excess, _compensate(p, lost, bundle))
    return excess


def tap_offset(
    plan: Sampling, layout: Layout, p: Program, totals: Tensor, sample: Sample, ranks: Values
) -> Value:
    """Of one tap's first channel, or -1 if it is outside."""
    (spot,) = groups.taps(plan, layout, p, totals, sample, ranks[: plan.axes]).values()
    return p.where(spot.flag(p), "ne", 0, spot.offset, -1)
