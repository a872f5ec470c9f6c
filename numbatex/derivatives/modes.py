"""What forward and reverse mode share."""

import math
from collections.abc import Iterable, Mapping

from numbatex.derivatives.activity import Activity
from numbatex.derivatives.memory import Contents, Memory, Node
from numbatex.derivatives.request import slope_dtype
from numbatex.derivatives.sampling import Oddities
from numbatex.derivatives.shadows import Shadows
from numbatex.derivatives.steps import cast, plain
from numbatex.derivatives.terms import Linear, Term
from numbatex.ir.program import BOOL, ArrayValue, Program, Step, Value, leaves, rewritten
from numbatex.lifting import numbers
from numbatex.lifting.builder import Builder


class Mode:
    def __init__(
        self,
        p: Builder,
        program: Program,
        oddities: Oddities,
        chosen: Iterable[Value],
        outputs: set[Value],
        shadows: Mapping[Value, ArrayValue],
    ) -> None:
        """``shadows`` has those of the chosen arrays, and of the outputs that matter."""
        self.p, self.memory, self._outputs = p, Memory(program), outputs
        results: list[Node] = [*leaves(program.result), *map(Contents, outputs & shadows.keys())]
        self.activity = Activity(program, self.memory, oddities, self.nodes(chosen), results)
        for array in shadows.values():
            if array.value not in outputs:
                self.memory.add_root(array.value, array.kind)
        self.shadows = Shadows(p, self.memory, self.activity.active, shadows)
        self.steps = self.shadows.added_to(program.steps)

    def nodes(self, arguments: Iterable[Value]) -> list[Node]:
        return [Contents(value) if value in self.memory.kinds else value for value in arguments]

    def run(self, step: Step) -> Linear:
        """Record the step itself, and give its terms."""
        form, self.p.place = self.activity.form(step), step.place
        if form.with_slopes:
            form.with_slopes(self.p)
        elif not self._writes_output(step):
            self.p.steps.append(step)
        return form

    def _writes_output(self, step: Step) -> bool:
        """A derivative leaves that out, as it has another array in the output's place."""
        return any(self.memory.roots(v) & self._outputs for v in self.memory.touched(step, True))

    def without_outputs(self, steps: list[Step]) -> list[Step]:
        return rewritten(steps, lambda step: [] if self._writes_output(step) else [step])

    def scaled(self, term: Term, change: Value, product: str = "scale") -> Value:
        """The product "scale" is zero if either factor is, even if the other is not finite."""
        p = self.p
        slope = term.slope(p) if callable(term.slope) else term.slope
        if isinstance(slope, Value) and slope.dtype == BOOL:
            return numbers.choose(p, slope, change, -0.0)
        known = slope.immediate if isinstance(slope, Value) else slope
        if known in (1, -1):
            return change if known == 1 else plain(p, "neg", change)
        dtype = change.dtype if known is not None else max(change.dtype, slope_dtype(slope.dtype))  # type: ignore[union-attr]
        is_tame = known is not None and 0 < abs(known) < math.inf
        return plain(
            p, "mul" if is_tame else product, cast(p, slope, dtype), cast(p, change, dtype)
        )

    def sum(self, a: Value | None, b: Value) -> Value:
        if a is None:
            return b
        dtype = max(a.dtype, b.dtype)
        return plain(self.p, "add", cast(self.p, a, dtype), cast(self.p, b, dtype))
