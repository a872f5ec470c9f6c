"""What is known of a program's integers on one path: sums of unknowns, and bounds on such sums."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from numbatex.ir.program import Value

Bounds = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Unknown:
    bounds: Bounds
    #: Whether the launch is certain to give it every value within its bounds, as it does an index.
    takes_all: bool = False


Terms = frozenset[tuple[Unknown, int]]


class Linear(NamedTuple):
    """A constant, plus multiples of unknowns."""

    constant: int
    terms: Terms = frozenset()

    def plus(self, other: "Linear", factor: int = 1) -> "Linear":
        factors = Counter(dict(self.terms))
        factors.update({unknown: factor * n for unknown, n in other.terms})
        terms = frozenset(term for term in factors.items() if term[1])
        return Linear(self.constant + factor * other.constant, terms)

    def times(self, factor: int) -> "Linear":
        return Linear(0).plus(self, factor)

    @property
    def reaches_its_bounds(self) -> bool:
        return all(unknown.takes_all for unknown, _ in self.terms)


def unknown(bounds: Bounds, takes_all: bool = False) -> Linear:
    if bounds[0] == bounds[1]:
        return Linear(bounds[0])
    return Linear(0, frozenset({(Unknown(bounds, takes_all), 1)}))


def hull(all_bounds: Iterable[Bounds]) -> Bounds:
    lows, highs = zip(*all_bounds)
    return min(lows), max(highs)


@dataclass(frozen=True)
class Path:
    facts: dict[Terms, Bounds] = field(default_factory=dict)
    variables: dict[Value, object] = field(default_factory=dict)
    #: Whether some element takes this path for each choice of indices that the facts allow.
    is_certain: bool = True

    def bounds(self, number: Linear) -> Bounds:
        low = high = 0
        for one, factor in number.terms:
            ends = [factor * end for end in self.facts.get(frozenset({(one, 1)}), one.bounds)]
            low, high = low + min(ends), high + max(ends)
        least, most = self.facts.get(number.terms, (low, high))
        return number.constant + max(low, least), number.constant + min(high, most)

    def at_most(self, number: Linear, limit: int) -> "Path | None":
        """The path on which ``number <= limit`` holds too, or None if it never does."""
        low, high = self.bounds(number)
        if high <= limit or low > limit:
            return self if high <= limit else None
        low, high = low - number.constant, limit - number.constant
        if len(number.terms) > 1:
            more = {number.terms: (low, high), number.times(-1).terms: (-high, -low)}
            return Path(self.facts | more, self.variables, False)
        ((one, factor),) = number.terms
        key = frozenset({(one, 1)})
        least, most = self.facts.get(key, one.bounds)
        ends = (least, high // factor) if factor > 0 else (-(high // -factor), most)
        return Path(self.facts | {key: ends}, self.variables, self.is_certain and one.takes_all)

    def ordered(self, a: Linear, b: Linear, gap: int) -> "Path | None":
        """The path on which ``a + gap <= b`` holds too."""
        found = self.at_most(a.plus(b, -1), -gap)
        if found is None or found.is_certain:
            return found
        # Each side is also bounded by the other's bounds, which a later index may need.
        found = found.at_most(a, found.bounds(b)[1] - gap)
        return found and found.at_most(b.times(-1), -found.bounds(a)[0] - gap)

    def unequal(self, a: Linear, b: Linear) -> "Path | None":
        return either([self.ordered(a, b, 1), self.ordered(b, a, 1)])

    def within(self, other: "Path") -> "Path":
        """With the facts of both."""
        facts = dict(self.facts)
        for terms, (low, high) in other.facts.items():
            least, most = facts.get(terms, (low, high))
            facts[terms] = max(low, least), min(high, most)
        return replace(self, facts=facts, is_certain=False)


def either(paths: Iterable[Path | None]) -> Path | None:
    """What holds whichever of these was taken. It has the variables of the first."""
    taken = [path for path in paths if path is not None]
    if len(taken) < 2:
        return taken[0] if taken else None
    shared = [terms for terms in taken[0].facts if all(terms in path.facts for path in taken)]
    facts = {terms: hull(path.facts[terms] for path in taken) for terms in shared}
    return Path(facts, taken[0].variables, False)
