"""Which array or texture each view belongs to, and what each step reads and writes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from numbatex.ir.kinds import Array
from numbatex.ir.program import ArrayValue, HandleValue, Program, Step, Value, all_steps
from numbatex.lifting.intrinsics import flattened
from numbatex.lifting.passes.accesses import reached_by
from numbatex.spec.description import Description

VIEWS = "array_take", "array_slice", "array_transpose", "array_part"
#: These give back one of their inputs, whether that is a number, an array or a handle.
COPIES = "assign", "recall", "pick"


class Contents(NamedTuple):
    """All the elements of a whole array or texture."""

    root: Value


#: What one step can make and another can use.
Node = Value | Contents


def viewed(step: Step, kind: Array) -> Array:
    if step.opcode == "array_take":
        return replace(kind, ndim=kind.ndim - 1)
    if step.opcode == "array_part":
        return replace(kind, dtype=step.options[0].base, ndim=kind.ndim + step.options[0].ndim)
    return kind


class Memory:
    def __init__(self, program: Program) -> None:
        self.kinds: dict[Value, Array | Description] = {}
        #: Each root, and whether ``nt.stop_gradient`` lies on the way from it.
        self._roots: dict[Value, set[tuple[Value, bool]]] = defaultdict(set)
        #: The shape of each local array.
        self.locals: dict[Value, tuple[int, ...]] = {}
        for symbol in flattened(tuple(program.arguments.values())):
            if isinstance(symbol, ArrayValue):
                self.add_root(symbol.value, symbol.kind)
            elif isinstance(symbol, HandleValue):
                self.add_root(symbol.value, symbol.description)
        self.follow(program.steps)

    def add_root(self, root: Value, kind: Array | Description) -> None:
        self.kinds[root], self._roots[root] = kind, {(root, False)}

    def follow(self, steps: Iterable[Step]) -> None:
        """Take in further steps."""
        making = [step for step in all_steps(list(steps)) if len(step.outputs) == 1]
        # A loop can carry a view back to an earlier step.
        while sum(map(self._follow, making)):
            pass

    def _follow(self, step: Step) -> bool:
        (output,), sources = step.outputs, [v for v in step.inputs if v in self.kinds]
        if step.opcode == "local_array":
            shape, dtype, _ = step.options
            self.add_root(output, Array(dtype, len(shape)))
            self.locals[output] = shape
        elif step.opcode == "constant_array":
            self.add_root(output, Array(step.options[0].value.dtype, step.options[0].value.ndim))
        elif step.opcode == "call" and isinstance(member := step.options[0].result, HandleValue):
            self.kinds[output], self._roots[output] = member.description, self._roots[sources[0]]
        elif sources and step.opcode in (*VIEWS, *COPIES, "stop"):
            kind, count = self.kinds[sources[0]], len(self._roots[output])
            self.kinds[output] = viewed(step, kind) if isinstance(kind, Array) else kind
            found = [pair for source in sources for pair in self._roots[source]]
            stops = step.opcode == "stop"
            self._roots[output] |= {(root, is_stopped or stops) for root, is_stopped in found}
            return len(self._roots[output]) > count
        return False

    def roots(self, view: Value) -> set[Value]:
        return {root for root, _ in self._roots[view]}

    def is_stopped(self, view: Value) -> bool:
        """Whether it may be a view that is to be treated as a constant."""
        return any(is_stopped for _, is_stopped in self._roots[view])

    def varying(self, view: Value) -> list[Node]:
        return [Contents(root) for root, is_stopped in self._roots[view] if not is_stopped]

    def contents(self, view: Value) -> list[Node]:
        return list(map(Contents, self.roots(view)))

    def ndim(self, value: Value) -> int | None:
        """None for anything but an array."""
        return kind.ndim if isinstance(kind := self.kinds.get(value), Array) else None

    def array(self, view: Value) -> ArrayValue:
        kind = self.kinds[view]
        assert isinstance(kind, Array)
        return ArrayValue(kind, view)

    def touched(self, step: Step, writing: bool) -> list[Value]:
        """The inputs that a step reads through, or else writes through."""
        if step.opcode in ("clear", "add_into"):
            return list(step.inputs[:1]) if writing else []
        found = (step.inputs[i] for i, writes in sorted(reached_by(step)) if writes == writing)
        return [value for value in found if value in self.kinds]

    def uses(self, step: Step) -> Iterator[Node]:
        yield from step.inputs
        for view in self.touched(step, False):
            yield from self.contents(view)

    def changes(self, step: Step) -> Iterator[Node]:
        yield from step.outputs
        for view in self.touched(step, True):
            yield from self.contents(view)
