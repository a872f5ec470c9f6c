"""A loop with few inputs needs no reverse: it carries its slopes by each input along with it.

That is forward mode in several directions at once. Undoing the loop is then one small product, and
no round is run again. A ray's gradient takes a third of the time that way.

These slopes are plain products and float32 sums. So they hold only if they end up finite and the
loop was short, and otherwise the element is differentiated again, with checkpoints.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

from numbatex.derivatives.activity import closure
from numbatex.derivatives.memory import VIEWS
from numbatex.derivatives.modes import Mode
from numbatex.derivatives.request import slope_dtype
from numbatex.derivatives.steps import assign, cast, plain, recall, with_blocks
from numbatex.derivatives.terms import Cell, InMemory, Port, Term, Variable
from numbatex.ir.program import F32, I32, Step, Value, all_steps, leaves, rewritten
from numbatex.lifting import numbers

#: With more inputs, or more slopes to keep in registers, running the rounds again is the quicker.
_MOST_INPUTS, _MOST_SLOPES = 8, 48
#: A longer sum of float32 slopes would lose digits that reverse mode keeps.
_MOST_ROUNDS = 2048
#: A value, a variable, or what tells one element of an array from the others.
_Key = Hashable


def _value_of(port: Port) -> Value:
    return port.value if isinstance(port, Variable) else port  # type: ignore[return-value]


class Jacobian:
    """Of a loop that lies in no other."""

    def __init__(self, mode: Mode, loop: Step, result: Sequence[Value]) -> None:
        self._mode, self._loop = mode, loop
        inner = list(all_steps([loop]))
        self._makers = {value: step for step in inner for value in step.outputs}
        forms = [mode.activity.form(step) for step in inner]
        terms = [term for form in forms for term in form.terms]
        written = [*(t.target for t in terms), *(x for form in forms for x in form.overwritten)]
        everything = list(all_steps(mode.steps))
        start = everything.index(loop)
        earlier, later = everything[:start], everything[start + len(inner) :]

        varied_before = {t.target for step in earlier for t in mode.activity.form(step).terms}
        used_later = {t.source for step in later for t in mode.activity.form(step).terms}
        #: What the loop's changes come from, and what they go to.
        self.inputs = {
            self._key(port): port
            for port in (*(term.source for term in terms), *written)
            if (port in varied_before if isinstance(port, Variable) else port not in self._makers)
        }
        self.outputs = [x for x in dict.fromkeys(written) if x in used_later or x in result]
        #: The variables whose earlier values the loop may replace.
        self.replaced = [x for x in dict.fromkeys(written) if isinstance(x, Variable)]

        links = defaultdict(list)
        for term in terms:
            links[self._key(term.source)].append(term.target)
        self._reached = {key: closure([key], links) for key in self.inputs}
        held = dict.fromkeys([*self.replaced, *self.outputs])
        #: A variable for the slope of each of those by each input that reaches it.
        self._slopes: dict[tuple[_Key, Port], Value] = {
            (key, port): Value(mode.p, slope_dtype(_value_of(port).dtype))
            for key, reached in self._reached.items()
            for port in held
            if port in reached and not isinstance(port, InMemory)
        }
        self._rounds = Value(mode.p, I32)
        self.is_worthwhile = (
            not any(isinstance(port, InMemory) for port in written)
            and None not in self.inputs
            and len(self.inputs) <= _MOST_INPUTS
            and len(self._slopes) <= _MOST_SLOPES
        )

    def _making(self, value: Value) -> _Key:
        """Alike for views of the same element. None for one that may move between rounds."""
        if (step := self._makers.get(value)) is None:
            return value if value.immediate is None else (value.immediate,)
        if step.opcode not in (*VIEWS, "array_extent", "index"):
            return None
        inputs = tuple(map(self._making, step.inputs))
        options = step.options[:1] if step.opcode == "index" else step.options
        return None if None in inputs else (step.opcode, options, inputs)

    def _key(self, port: Port) -> _Key:
        if not isinstance(port, InMemory):
            return port
        making = self._making(port.view) if isinstance(port, Cell) else None
        return making and (making, port.part)  # type: ignore[attr-defined]

    @property
    def variables(self) -> list[Value]:
        """They must start as zeros."""
        return [self._rounds, *self._slopes.values()]

    def record(self) -> None:
        p = self._mode.p
        self._tangents: dict[tuple[_Key, Value], Value] = {}
        for (key, port), variable in self._slopes.items():
            if key == port:
                assign(p, variable, 1.0)
        p.steps += rewritten([self._loop], self._with_slopes)

    def _tangent(self, key: _Key, term: Term) -> Value:
        """That of the term's source, along one input."""
        p, port = self._mode.p, term.source
        if isinstance(port, Variable) and (key, port) in self._slopes:
            return recall(p, self._slopes[key, port])
        if self._key(port) == key:
            return cast(p, 1.0, slope_dtype(_value_of(term.target).dtype))
        return self._tangents[key, _value_of(port)]

    def _with_slopes(self, step: Step) -> list[Step]:
        mode, p, made = self._mode, self._mode.p, list[Step]()
        if step.opcode == "loop":
            with p.inside(made):
                rounds = plain(p, "min", recall(p, self._rounds), cast(p, _MOST_ROUNDS, I32))
                assign(p, self._rounds, plain(p, "add", rounds, cast(p, 1, I32)))
            # Its results count only if it is short, so its sums need no compensation.
            return [with_blocks(replace(step, original=None), [made + step.blocks[0].steps])]
        with p.inside(made):
            form = mode.run(step)
            for key, reached in self._reached.items():
                totals: dict[Port, Value | None] = dict.fromkeys(reached & set(form.overwritten))
                for term in (term for term in form.terms if self._key(term.source) in reached):
                    change = mode.scaled(term, self._tangent(key, term), "mul")
                    totals[term.target] = mode.sum(totals.get(term.target), change)
                for target, total in totals.items():
                    value = _value_of(target)
                    total = cast(p, 0.0 if total is None else total, slope_dtype(value.dtype))
                    self._tangents[key, value] = total
                    if (key, target) in self._slopes:
                        assign(p, self._slopes[key, target], total)
        return made

    def slopes(self, key: _Key) -> Iterator[tuple[Port, Value]]:
        """Each output that an input reaches, and its slope by that input."""
        for port in self.outputs:
            if (key, port) in self._slopes:
                yield port, recall(self._mode.p, self._slopes[key, port])

    def holds(self) -> Value:
        p = self._mode.p
        slopes = [slope for key in self.inputs for _, slope in self.slopes(key)]
        total = reduce(self._mode.sum, slopes, cast(p, 0.0, F32))
        is_finite = numbers.compare(p, "lt", plain(p, "abs", total), math.inf)
        if all(variable.dtype != F32 for variable in self._slopes.values()):
            return is_finite
        is_short = numbers.compare(p, "le", recall(p, self._rounds), _MOST_ROUNDS)
        return plain(p, "and", is_finite, is_short)


def worthwhile(mode: Mode, result: object) -> dict[Step, Jacobian]:
    loops = [step for step in all_steps(mode.steps) if step.opcode == "loop"]
    inner = {step for loop in loops for step in all_steps(loop.blocks[0].steps)}
    results = list(leaves(result))  # type: ignore[arg-type]
    found = {loop: Jacobian(mode, loop, results) for loop in loops if loop not in inner}
    return {loop: one for loop, one in found.items() if one.is_worthwhile and one.inputs}
