"""Reverse mode: the steps run once, and then their terms are undone from the last to the first.

Without loops, each step runs at most once, so every value is still there when it is needed. Flags
tell which steps a jump has skipped. A loop is undone round by round, as in ``checkpoints``, or
else all at once, as in ``jacobians``.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from numbatex.derivatives import checkpoints
from numbatex.derivatives.jacobians import Jacobian
from numbatex.derivatives.modes import Mode
from numbatex.derivatives.request import slope_dtype
from numbatex.derivatives.steps import add_to_total, assign, cast, exits, plain, recall, with_blocks
from numbatex.derivatives.terms import InMemory, Linear, Port, Term, Variable
from numbatex.ir.program import BOOL, F32, Block, Step, Value, all_steps
from numbatex.lifting import numbers

#: Records the reverse of some steps.
Undo = Callable[[], None]
#: Adding to this changes no float, so the compiler drops such additions.
_NOTHING = -0.0


class Reverse(Mode):
    def record(
        self,
        seed: Callable[[], Sequence[tuple[Value, Value]]],
        gradients: Mapping[Value, Callable[[Value], None]],
        overwritten: set[Value],
        jacobians: Mapping[Step, Jacobian],
        otherwise: Undo,
    ) -> None:
        """``seed`` records the cotangents of the result, and ``gradients`` take those of numbers.

        ``overwritten`` has the outputs in which a store may replace what was there.
        ``otherwise`` records the whole derivative for an element whose ``jacobians`` do not hold.
        """
        p, self._overwritten = self.p, overwritten | set(self.memory.locals)
        #: The cotangents that the block which is being recorded has added up so far.
        self._pending: dict[Value, Value] = {}
        #: Those that pass from one block to another. A long sum has one for its rounding too.
        self._variables: dict[Value, Value] = {}
        #: The variables and local arrays that serve the derivative, and are no part of any state.
        self._own = set(self.shadows.locals)
        #: What the innermost loop that is being undone sets. Any other cotangent is a long sum.
        self._in_round: set[Value] | None = None
        self._order = [step for step in all_steps(self.steps) if not step.blocks]
        self._jacobians, start = jacobians, len(p.steps)
        for variable in (v for jacobian in jacobians.values() for v in jacobian.variables):
            assign(p, variable, 0)
        undo = self._block(self.steps)

        def undo_all() -> None:
            for value, cotangent in seed():
                self._add(value, cotangent)
            undo()
            for value, take in gradients.items():
                if (total := self._take(value)) is not None:
                    take(total)

        if jacobians:
            holds = [jacobian.holds() for jacobian in jacobians.values()]
            p.branch(reduce(partial(plain, p, "and"), holds), undo_all, otherwise)
        else:
            undo_all()
        body, p.steps[start:] = p.steps[start:], []
        for variable in self._variables.values():
            assign(p, variable, _NOTHING)
        p.steps += body

    def _variable(self, value: Value) -> Value:
        if value not in self._variables:
            self._variables[value] = Value(self.p, slope_dtype(value.dtype))
            self._own.add(self._variables[value])
        return self._variables[value]

    def _add_to_variable(self, value: Value, change: Value) -> None:
        variable = self._variable(value)
        if self._in_round is not None and value not in self._in_round and variable.dtype == F32:
            excess = self._variable(variable)
            add_to_total(self.p, variable, excess, cast(self.p, change, F32))
            return
        total = self.sum(recall(self.p, variable), change)
        assign(self.p, variable, cast(self.p, total, variable.dtype))

    def _add(self, port: Port, change: Value) -> None:
        if isinstance(port, InMemory):
            self.shadows.add([(port, change)])
        elif isinstance(port, Variable):
            self._add_to_variable(port.value, change)
        elif self.activity.is_active(port):
            change = cast(self.p, change, slope_dtype(port.dtype))
            self._pending[port] = self.sum(self._pending.get(port), change)

    def _take(self, value: Value) -> Value | None:
        """Its cotangent, which starts again from zero for any earlier round."""
        total = self._pending.pop(value, None)
        if value in self._variables:
            total = self.sum(total, recall(self.p, self._variables[value]))
            assign(self.p, self._variables[value], _NOTHING)
            if self._variables[value] in self._variables:
                assign(self.p, self._variables[self._variables[value]], _NOTHING)
        return total

    def _cotangent(self, port: Port) -> Value | None:
        if isinstance(port, InMemory):
            return self.shadows.read([port])[port]
        if isinstance(port, Variable):
            self._variable(port.value)
            return self._take(port.value)
        return self._take(port)

    def _undo_step(self, step: Step, form: Linear) -> None:
        self.p.place = step.place
        targets = dict.fromkeys(term.target for term in form.terms)
        stored, added = self.shadows.read(targets), []
        cotangents = {x: stored[x] if x in stored else self._cotangent(x) for x in targets}
        for port in form.overwritten:
            if isinstance(port, Variable):
                assign(self.p, self._variable(port.value), _NOTHING)
            elif isinstance(port, InMemory) and self.memory.roots(port.view) & self._overwritten:
                self.shadows.set(port, 0.0)
        for term in form.terms:
            if (cotangent := cotangents[term.target]) is None:
                continue
            if isinstance(term.source, InMemory):
                added.append((term.source, self.scaled(term, cotangent)))
            else:
                self._add(term.source, self.scaled(term, cotangent))
        self.shadows.add(added)

    @contextmanager
    def _nested(self) -> Iterator[list[Step]]:
        """Record a block that may not run, or that may run many times."""
        outer, self._pending, steps = self._pending, {}, list[Step]()
        with self.p.inside(steps):
            yield steps
            for value, total in self._pending.items():
                self._add_to_variable(value, total)
        self._pending = outer

    def _flush(self, within: Sequence[Step]) -> None:
        """Those steps will be undone in a block of their own."""
        made = (value for step in all_steps(within) for value in step.outputs)
        for value in [value for value in made if value in self._pending]:
            self._add_to_variable(value, self._pending.pop(value))

    def _recorded(self, undo: Undo, within: Sequence[Step]) -> list[Step]:
        self._flush(within)
        with self._nested() as steps:
            undo()
        return steps

    def _has_terms(self, steps: Sequence[Step]) -> bool:
        return any(any(self.activity.form(step)[:2]) for step in all_steps(steps))

    def _block(self, steps: Sequence[Step]) -> Undo:
        """Record the steps, with whatever their reverse will need."""
        p, undos = self.p, list[Undo]()
        for i, step in enumerate(steps):
            rest = steps[i + 1 :]
            if not (step.blocks and exits(step) and self._has_terms(rest)):
                undos.append(self._step(step))
                continue
            went_on = Value(p, BOOL)
            self._own.add(went_on)
            assign(p, went_on, False)
            undos.append(self._step(step))
            assign(p, went_on, True)
            undos.append(partial(self._undo_if_run, went_on, self._block(rest), rest))
            break

        def undo_all() -> None:
            for undo in reversed(undos):
                undo()

        return undo_all

    def _undo_if_run(self, flag: Value, undo: Undo, steps: Sequence[Step]) -> None:
        body = self._recorded(undo, steps)
        self.p.emit("branch", [recall(self.p, flag)], [], Block(body), Block([]))

    def _step(self, step: Step) -> Undo:
        p = self.p
        if not step.blocks:
            return partial(self._undo_step, step, self.run(step))
        if not self._has_terms([step]):
            p.steps += self.without_outputs([step])
            return lambda: None
        if step in self._jacobians:
            self._jacobians[step].record()
            return partial(self._undo_at_once, self._jacobians[step])
        bodies, undos = [list[Step]() for _ in step.blocks], []
        for block, body in zip(step.blocks, bodies):
            with p.inside(body):
                undos.append(self._block(block.steps))
        if step.opcode == "loop":
            return self._loop(step, bodies[0], undos[0])
        p.steps.append(with_blocks(step, bodies))
        if step.opcode != "branch":
            return undos[0]

        def undo_branch() -> None:
            sides = [self._recorded(undo, block.steps) for undo, block in zip(undos, step.blocks)]
            p.steps.append(with_blocks(step, sides))

        return undo_branch

    def _undo_at_once(self, jacobian: Jacobian) -> None:
        p, ports = self.p, dict.fromkeys([*jacobian.outputs, *jacobian.replaced])
        cotangents = {port: self._cotangent(port) for port in ports}
        for key, source in jacobian.inputs.items():
            changes = [
                self.scaled(Term(source, port, lambda p, slope=slope: slope), cotangent)  # type: ignore[misc]
                for port, slope in jacobian.slopes(key)
                if (cotangent := cotangents[port]) is not None
            ]
            if not changes:
                continue
            total = reduce(self.sum, changes)
            if isinstance(source, InMemory):  # The loop may never have reached that element.
                p.branch(numbers.compare(p, "ne", total, 0), partial(self._add, source, total))
            else:
                self._add(source, total)

    def _loop(self, loop: Step, again: list[Step], undo: Undo) -> Undo:
        """What the loop must keep is known only once its reverse has been recorded."""
        p, first_run = self.p, Block([])
        p.emit("branch", [cast(p, True, BOOL)], [], first_run, Block([]))

        def undo_loop() -> None:
            outer = self._in_round
            self._flush([loop])
            self._in_round = {value for step in all_steps([loop]) for value in step.outputs}
            back, self._in_round = self._recorded(undo, ()), outer
            last = [step for step in all_steps([loop]) if not step.blocks][-1:]
            later = self._order[self._order.index(last[0]) + 1 :]
            (bare,) = self.without_outputs([loop])
            rounds = checkpoints.Rounds(p, self.memory, self._own, bare, again, back, later)
            with p.inside(first_run.steps):
                rounds.record_first_run()
            rounds.record_reverse()

        return undo_loop
