"""For each view of an array that has derivatives, the same view of the array that holds those."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from numbatex.derivatives.memory import COPIES, VIEWS, Memory, Node, viewed
from numbatex.derivatives.request import slope_dtype
from numbatex.derivatives.steps import assign, cast, recall
from numbatex.derivatives.terms import InMemory, Port
from numbatex.ir.kinds import Array
from numbatex.ir.program import BOOL, WHOLE_ARRAY, ArrayValue, Step, Value, rewritten
from numbatex.lifting.builder import Builder
from numbatex.lifting.symbols import Number
from numbatex.spec.formats import part_dtype


class _Shadow(NamedTuple):
    array: ArrayValue
    #: Where only some of the arrays that a view may belong to have a shadow, this tells which.
    is_there: Value | None = None


class Shadows:
    def __init__(
        self, p: Builder, memory: Memory, active: set[Node], given: Mapping[Value, ArrayValue]
    ) -> None:
        """``given`` has the shadows of the arguments."""
        self._p, self._memory, self._active = p, memory, active
        self._found = {root: _Shadow(array) for root, array in given.items()}
        self._given = given
        #: The shadows of local arrays.
        self.locals: set[Value] = set()

    def _of(self, view: Value) -> _Shadow | None:
        contents = self._memory.varying(view)
        if view not in self._found and not self._active.isdisjoint(contents):
            kind = self._memory.kinds[view]
            if isinstance(kind, Array):
                kind = Array(slope_dtype(kind.dtype), kind.ndim)
            else:
                kind = next(
                    self._given[r].kind for r in self._memory.roots(view) if r in self._given
                )
            is_certain = self._active.issuperset(contents) and not self._memory.is_stopped(view)
            is_there = None if is_certain else Value(self._p, BOOL)
            self._found[view] = _Shadow(ArrayValue(kind, Value(self._p, WHOLE_ARRAY)), is_there)
        return self._found.get(view) if not self._active.isdisjoint(contents) else None

    def added_to(self, steps: Sequence[Step]) -> list[Step]:
        """The steps, each followed by any that make its shadow."""

        def with_shadow(step: Step) -> list[Step]:
            made = [step]
            if len(step.outputs) == 1 and (shadow := self._of(step.outputs[0])):
                self._p.place = step.place
                with self._p.inside(made):
                    self._record(step, shadow)
            return made

        result = rewritten(steps, with_shadow)
        for shadow in self._found.values():
            self._memory.kinds[shadow.array.value] = shadow.array.kind
        self._memory.follow(result)
        return result

    def _record(self, step: Step, shadow: _Shadow) -> None:
        p, (array, is_there) = self._p, shadow
        if step.opcode == "local_array":
            p.record("local_array", [], array.value, step.options[0], array.kind.dtype, True)
            self.locals.add(array.value)
        elif step.opcode in VIEWS:
            self._record_view(step, shadow)
        elif step.opcode in COPIES:
            picks = step.opcode == "pick"
            index, sources = list(step.inputs[:picks]), list(map(self._of, step.inputs[picks:]))
            # Where there is no shadow, nothing will be reached through what stands in for it.
            stand_in = next((s.array.value for s in sources if s), Value(p, WHOLE_ARRAY, 0))
            views = [source.array.value if source else stand_in for source in sources]
            p.record(step.opcode, index + views, array.value, *[array.kind.ndim][: not picks])
            if is_there is not None:
                flags = [(s and s.is_there) or cast(p, s is not None, BOOL) for s in sources]
                p.record(step.opcode, index + flags, is_there, *[None][: not picks])

    def _record_view(self, step: Step, shadow: _Shadow) -> None:
        p, whole = self._p, self._of(step.inputs[0])
        assert whole is not None
        options = step.options
        if step.opcode == "array_part":
            half = part_dtype(whole.array.kind.dtype)
            options = half, half.itemsize if options[1] else 0
        view = shadow.array.value if whole.is_there is None else Value(p, WHOLE_ARRAY)
        inputs = whole.array.value, *step.inputs[1:]
        making = replace(step, inputs=inputs, outputs=(view,), options=options)
        self._found[step.outputs[0]] = _Shadow(
            ArrayValue(viewed(making, whole.array.kind), shadow.array.value), shadow.is_there
        )
        if whole.is_there is None or shadow.is_there is None:
            p.steps.append(making)
            return
        held, ndim = Value(p, WHOLE_ARRAY), shadow.array.kind.ndim

        def make() -> None:
            p.steps.append(making)
            assign(p, held, view, ndim)

        assign(p, held, Value(p, WHOLE_ARRAY, 0), ndim)
        p.branch(whole.is_there, make)
        p.record("recall", [held], shadow.array.value, ndim)
        p.record("plain", [whole.is_there], shadow.is_there, "cast")

    def _where_there(self, port: InMemory, act: Callable[[ArrayValue], None]) -> None:
        shadow = self._of(port.view)
        assert shadow is not None
        if shadow.is_there is None:
            act(shadow.array)
        else:
            self._p.branch(shadow.is_there, lambda: act(shadow.array))

    def _read_group(self, ports: Sequence[InMemory]) -> list[Value]:
        p, first, shadow = self._p, ports[0], self._of(ports[0].view)
        assert shadow is not None
        if shadow.is_there is None:
            return first.read_all(p, shadow.array, ports)
        held = [Value(p, slope_dtype(part_dtype(shadow.array.kind.dtype))) for _ in ports]

        def read(array: ArrayValue) -> None:
            for variable, value in zip(held, first.read_all(p, array, ports)):
                assign(p, variable, cast(p, value, variable.dtype))

        for variable in held:
            assign(p, variable, 0.0)
        self._where_there(first, read)
        return [recall(p, variable) for variable in held]

    def read(self, ports: Iterable[Port]) -> dict[Port, Value]:
        """The change at each of the ports that is in memory."""
        groups = defaultdict(list)
        for port in dict.fromkeys(ports):
            if isinstance(port, InMemory):
                groups[port.group].append(port)
        return {k: v for group in groups.values() for k, v in zip(group, self._read_group(group))}

    def add(self, changes: Iterable[tuple[InMemory, Value]]) -> None:
        groups = defaultdict(list)
        for port, change in changes:
            groups[port.group].append((port, change))
        for group in groups.values():
            first = group[0][0]
            self._where_there(first, partial(first.add_all, self._p, changes=group))

    def set(self, port: InMemory, change: Number) -> None:
        self._where_there(port, lambda array: port.set(self._p, array, change))
