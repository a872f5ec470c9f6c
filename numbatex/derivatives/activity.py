"""Which terms lie on a way from the chosen arguments to a result. No other is ever recorded."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

from numbatex.derivatives.memory import Memory, Node
from numbatex.derivatives.sampling import Oddities
from numbatex.derivatives.table import linear_form
from numbatex.derivatives.terms import InMemory, Linear, Port, Term, Variable
from numbatex.ir.program import Place, Program, Step, all_steps
from numbatex.lifting.symbols import Refusal

_Item = TypeVar("_Item")


def closure(starts: Iterable[_Item], links: Mapping[_Item, list[_Item]]) -> set[_Item]:
    found, pending = set[_Item](), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += links.get(node, ())
    return found


def refuse(step: Step, message: str) -> Refusal:
    return Refusal(message, filter(None, [step.place]))


class Activity:
    def __init__(
        self,
        program: Program,
        memory: Memory,
        oddities: Oddities,
        chosen: Iterable[Node],
        results: Iterable[Node],
    ) -> None:
        self._memory = memory
        self._forms = {s: linear_form(s, memory, oddities) for s in all_steps(program.steps)}
        self._later, earlier = defaultdict(list), defaultdict(list)
        for term in (term for form in self._forms.values() for term in form.terms):
            for source in self._nodes(term.source):
                for target in self._nodes(term.target):
                    self._later[source].append(target)
                    earlier[target].append(source)
        self.active = closure(chosen, self._later) & closure(results, earlier)
        for step, form in self._forms.items():
            if form.problem and any(map(self._is_needed, form.terms)):
                raise refuse(step, form.problem)

    def _nodes(self, port: Port) -> list[Node]:
        if isinstance(port, InMemory):
            return self._memory.varying(port.view)
        return [port.value if isinstance(port, Variable) else port]

    def is_active(self, port: Port) -> bool:
        return not self.active.isdisjoint(self._nodes(port))

    def _is_needed(self, term: Term) -> bool:
        return self.is_active(term.source) and self.is_active(term.target)

    def form(self, step: Step) -> Linear:
        """With only the terms that are needed."""
        form = self._forms.get(step, Linear())
        terms = list(filter(self._is_needed, form.terms))
        has_slopes = any(callable(term.slope) for term in terms)
        overwritten = list(filter(self.is_active, form.overwritten))
        return Linear(terms, overwritten, form.with_slopes if has_slopes else None)

    def dead_end(self, argument: list[Node]) -> Place | None:
        """Where an argument's slope is lost, if that happens on every way to the results."""
        if not self.active.isdisjoint(argument):
            return None
        varied, line = closure(argument, self._later), None
        for step, form in self._forms.items():
            line = step.place or line  # The conversion of the result has no line of its own.
            passed = {node for term in form.terms for node in self._nodes(term.source)}
            is_meant = step.opcode == "stop" or step.options[:1] == ("like",)
            if step.outputs and not is_meant and varied & set(step.inputs) - passed:
                return line
        return None
