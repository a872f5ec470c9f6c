"""Forward mode: each step is followed by those that compute its tangents."""

from collections.abc import Mapping

from numbatex.derivatives.modes import Mode
from numbatex.derivatives.request import slope_dtype
from numbatex.derivatives.steps import assign, cast, recall
from numbatex.derivatives.terms import InMemory, Port, Variable
from numbatex.ir.program import Step, Value, rewritten


class Forward(Mode):
    def record(self, tangents: Mapping[Value, Value]) -> None:
        """``tangents`` has those of the numbers."""
        self._tangents = dict(tangents)
        self.p.steps += rewritten(self.steps, self._with_tangents)

    def tangent(self, value: Value) -> Value:
        """It may be asked for before its step is recorded, as a variable's is."""
        dtype = slope_dtype(value.dtype)
        if not self.activity.is_active(value):
            return cast(self.p, 0.0, dtype)
        return self._tangents.setdefault(value, Value(self.p, dtype))

    def _read(self, port: Port, stored: Mapping[Port, Value]) -> Value:
        if isinstance(port, InMemory):
            return stored[port]
        if isinstance(port, Variable):
            return recall(self.p, self.tangent(port.value))
        return self.tangent(port)

    def _with_tangents(self, step: Step) -> list[Step]:
        p, made = self.p, list[Step]()
        with p.inside(made):
            form = self.run(step)
            totals: dict[Port, Value | None] = dict.fromkeys(form.overwritten)
            stored = self.shadows.read(term.source for term in form.terms)
            for term in form.terms:
                change = self.scaled(term, self._read(term.source, stored))
                totals[term.target] = self.sum(totals.get(term.target), change)
            added = []
            for target, total in totals.items():
                if not isinstance(target, InMemory) or target in form.overwritten:
                    self._put(target, total)
                elif total is not None:
                    added.append((target, total))
            self.shadows.add(added)
        return made

    def _put(self, target: Port, total: Value | None) -> None:
        p, change = self.p, 0.0 if total is None else total
        if isinstance(target, Value):
            self._tangents[target] = cast(p, change, slope_dtype(target.dtype))
        elif isinstance(target, Variable):
            variable = self.tangent(target.value)
            assign(p, variable, cast(p, change, variable.dtype))
        else:
            self.shadows.set(target, change)
