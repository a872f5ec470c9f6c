"""Following every path through one call of a function, and recording it as structured flow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from numbatex.errors import KernelMisuseError
from numbatex.ir.program import Block, Place, Value
from numbatex.lifting import merging, operators
from numbatex.lifting.builder import Builder
from numbatex.lifting.bytecode import ir
from numbatex.lifting.expressions import Activation, Raised
from numbatex.lifting.merging import Join, Variables
from numbatex.lifting.sequences import Iteration, NextItem
from numbatex.lifting.symbols import UNBOUND, FinalRefusal, Maybe, PathEnds, Refusal, Thing, refuse

#: The block that a path goes on with, and its variables there.
Next = tuple[int, Variables] | None
_RESULT = "$result"
_MOST_WIDENINGS = 16


def _takes_a_message(kind: type) -> bool:
    with suppress(Exception):
        return "message" in str(kind("message"))
    return False


def _implied(p: Builder, flag: Thing, truth: bool) -> dict[Value, bool]:
    """The booleans that are known once the flag has that value."""
    known, step = {flag: truth}, p.makers.get(flag)
    name = step.options[0] if step and step.opcode == "plain" else None
    if step and name in ("not", "and" if truth else "or"):
        for operand in step.inputs:
            known |= _implied(p, operand, truth != (name == "not"))
    return known


def _narrowed(p: Builder, variables: Variables, flag: Thing, truth: bool) -> Variables:
    """After ``if x is None``, each side knows what ``x`` holds."""
    known = _implied(p, flag, truth)
    decided = {n: x for n, x in variables.items() if isinstance(x, Maybe) and x.is_there in known}
    return variables | {n: x.thing if known[x.is_there] else x.absent for n, x in decided.items()}


class Walker:
    def __init__(self, activation: Activation) -> None:
        self._call, self._p, self._body = activation, activation.p, activation.body
        self._returns = Join(self._p, [_RESULT, *activation.code.co_cellvars])
        self._joins: dict[int, Join] = {}
        #: For each loop that is being read, the mistakes that wider types might yet put right.
        self._doubts: list[list[Refusal]] = []
        self._ending = PathEnds(RuntimeError, "the shader has a loop that never ends.")

    def run(self) -> Thing:
        self._follow(lambda: (self._body.entry, {}))
        with self._placed():
            variables = self._returns.close()
        if variables is None:
            raise self._ending
        self._call.variables = variables  # An inner function may outlive the call.
        return variables[_RESULT]

    @contextmanager
    def _placed(self) -> Iterator[None]:
        """Give a mistake the line that was being read."""
        try:
            yield
        except KernelMisuseError as error:
            refusal = error if isinstance(error, Refusal) else Refusal(str(error))
            if self._call.is_users and self._call.place not in refusal.places:
                refusal.places.append(self._call.place)
            raise refusal from None

    def _follow(self, first: Callable[[], Next]) -> None:
        """Read one path to its end. A loop, and not recursion, takes it from block to block."""
        try:
            with self._placed():
                following = first()
                while following:
                    following = self._enter(*following)
        except PathEnds as ending:
            self._ending = ending
        except Refusal as refusal:
            if not self._doubts or isinstance(refusal, FinalRefusal):
                raise
            self._doubts[-1].append(refusal)

    def _enter(self, label: int, variables: Variables) -> Next:
        if label not in self._body.loops:
            return self._block(label, variables)
        return self._before(self._body.after_loop[label], partial(self._loop, label, variables))

    def _before(self, labels: list[int], first: Callable[[], Next]) -> Next:
        """Read ``first``, and then each of the blocks that it may jump forward to."""
        if not labels:
            return first()
        for label in labels:
            self._joins[label] = Join(self._p, self._body.live[label])
        self._follow(first)
        for label in labels:
            self._move_to(self._body.blocks[label])
            variables = self._joins.pop(label).close()
            if variables is not None and label == labels[-1]:
                return label, variables
            if variables is not None:
                self._follow(partial(self._enter, label, variables))
        return None

    def _move_to(self, node: Any) -> None:
        self._call.place = Place(self._call.code.co_filename, node.loc.line)
        if self._call.is_users:
            self._p.place = self._call.place

    def _block(self, label: int, variables: Variables) -> Next:
        *statements, end = self._body.blocks[label].body
        self._call.variables = variables = dict(variables)
        try:
            for statement in statements:
                self._move_to(statement)
                self._call.run(statement)
        except KernelMisuseError:
            if label not in self._body.doomed:
                raise
            # This only builds an error's message, as an f-string or pytest's assert does.
            self._raise(self._call.raised_by(self._body.doomed[label]))
        self._move_to(end)
        return self._before(self._body.after_block[label], partial(self._end, end, variables))

    def _raise(self, raised: Raised) -> None:
        # A class of the user's may need arguments that only its base can do without.
        error = next(kind for kind in raised.error.__mro__ if _takes_a_message(kind))
        plain = (
            "an assert failed" if error is AssertionError else f"{raised.error.__name__} was raised"
        )
        self._p.fail(error, raised.message or plain)

    def _end(self, end: Any, variables: Variables) -> Next:
        if isinstance(end, ir.Jump):
            return self._go(end.target, variables)
        if isinstance(end, ir.Branch):
            return self._branch(end, variables)
        if isinstance(end, ir.Return):
            self._returns.jump(variables | {_RESULT: self._call.read(end.value)})
        elif isinstance(end, ir.Raise):
            self._raise(self._call.raised_by(end))
        else:
            refuse("a shader cannot use this statement.")
        return None

    def _go(self, label: int, variables: Variables) -> Next:
        if label not in self._joins:
            return label, variables
        self._joins[label].jump(variables)
        return None

    def _go_if_true(self, label: int, variables: Variables) -> Next:
        """A loop's next item is read only here, where there is known to be one."""
        items: dict[NextItem, Thing] = {}
        for thing in variables.values():
            if isinstance(thing, NextItem) and thing not in items:
                items[thing] = thing.read(self._p)
        read = {name: items[x] for name, x in variables.items() if isinstance(x, NextItem)}
        return self._go(label, variables | read)

    def _branch(self, end: Any, variables: Variables) -> Next:
        flag = operators.truth(self._p, self._call.read(end.cond))
        others = {name: x for name, x in variables.items() if not isinstance(x, NextItem)}
        sides = (
            partial(self._go_if_true, end.truebr, _narrowed(self._p, variables, flag, True)),
            partial(self._go, end.falsebr, _narrowed(self._p, others, flag, False)),
        )
        if not isinstance(flag, Value):
            return sides[0]() if flag else sides[1]()
        blocks = Block([]), Block([])
        self._p.emit("branch", [flag], [], *blocks)
        for block, side in zip(blocks, sides):
            with self._p.inside(block.steps):
                self._move_to(end)
                self._follow(side)
        return None

    def _round(self, header: int, variables: Variables, join: Join) -> None:
        self._joins[header] = join
        self._follow(partial(self._block, header, variables))
        del self._joins[header]
        self._move_to(self._body.blocks[header])

    def _loop(self, header: int, variables: Variables) -> Next:
        p, names, iterator = self._p, self._body.live[header], self._body.iterator_of(header)
        iteration = variables.get(iterator or "")
        if isinstance(iteration, Iteration) and iteration.is_unrolled:
            following: Variables | None = variables
            while following is not None:
                self._round(header, following, join := Join(p, names))
                following = join.close()
            return None
        assigned = self._body.assigned_in(header)
        templates = {
            name: merging.template(p, [variables.get(name, UNBOUND)], name in assigned)
            for name in names
        }
        if iterator and isinstance(iteration, Iteration):
            templates[iterator] = Iteration(iteration.source, merging.template(p, [0], True))
        for _ in range(_MOST_WIDENINGS):
            if (wider := self._try_loop(header, variables, templates)) is None:
                return None
            templates = wider
        refuse("a variable of this loop has a new type in every round. Give it one type.")

    def _try_loop(
        self, header: int, variables: Variables, templates: Variables
    ) -> Variables | None:
        """Record the loop, or else give the wider templates that its later rounds need."""
        p, start = self._p, len(self._p.steps)
        counts = {join: len(join.arrivals) for join in (self._returns, *self._joins.values())}
        for name, target in templates.items():
            merging.assign(p, target, variables.get(name, UNBOUND))
        join = Join(p, list(templates))
        self._doubts.append([])
        p.loop_depth += 1
        try:
            self._round(header, {n: merging.recall(p, t) for n, t in templates.items()}, join)
        finally:
            doubts = self._doubts.pop()
            p.loop_depth -= 1
        with suppress(*[Refusal] if doubts else []):  # The earlier mistake says more.
            wider = join.templates(templates)
            if any(merging.form(p, wider[n]) != merging.form(p, templates[n]) for n in templates):
                del p.steps[start:]
                for outer, count in counts.items():
                    del outer.arrivals[count:]
                return wider
        if doubts:
            raise doubts[0]
        for arrival in join.arrivals:
            arrival.assign(p, templates)
        join.enclose("loop")
        return None
