"""Which of a shader's arrays and handles it reads or writes, and whether only at ``at``."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numbatex.ir.program import (
    ArrayValue,
    Place,
    Program,
    Step,
    Value,
    all_steps,
    leaves,
    rewritten,
)
from numbatex.lifting.intrinsics import flattened
from numbatex.lifting.passes.pruning import prune
from numbatex.lifting.results import Use
from numbatex.lifting.symbols import Refusal

_WAITS = "tex", "gather", "surface_read", "array_load", "array_load_once"
_READS = *_WAITS, "array_load_if", "array_load_four", "load_fresh"
_ATOMICS = "atomic", "swap", "array_fetch_add"
ADDS = "add_into", "array_atomic_add", "array_atomic_add_run", "array_atomic_add_fours"
WRITES = *_ATOMICS, *ADDS, "array_store", "array_store_once", "surface_write"
#: A loop is taken to run this many times.
_LOOP_ROUNDS = 16
#: A round with an adjoint takes the time and the registers of one with this many reads.
_SCATTER_READS = 4


class _Index(NamedTuple):
    """``factor * at[position] + offset``. Neither is negative, so it never counts from the end."""

    position: int
    factor: int = 1
    offset: int = 0


class _Origin(NamedTuple):
    """A view, as a part of a whole array."""

    root: Value
    #: The root's axis for each of the view's, or None where a slice has moved it. Only an
    #: argument's are followed.
    axes: tuple[int | None, ...] = ()
    #: Each index that differs for each element, with the axis of the root that it was for.
    taken: frozenset[tuple[_Index, int]] = frozenset()


class Access(NamedTuple):
    origin: _Origin
    writes: bool
    #: Whether it is a read that no update of the element needs.
    loads: bool
    step: Step


def reached_by(step: Step) -> set[tuple[int, bool]]:
    """The position of each input whose memory a step reaches, and whether it writes there."""
    if step.opcode == "call":
        return _reached_within(step.options[0])
    if step.opcode == "opaque":
        return {(i, False) for i in range(len(step.inputs))} | {(i, True) for i in step.options[1]}
    return {(0, step.opcode in WRITES)} if step.opcode in (*_READS, *WRITES) else set()


def _reached_within(program: Program) -> set[tuple[int, bool]]:
    inputs = {value: i for i, value in enumerate(leaves(tuple(program.arguments.values())))}
    found = set()
    for step in all_steps(program.steps):
        if step.inputs and step.inputs[0] in inputs:
            if step.opcode == "set_member":
                inputs[step.outputs[0]] = inputs[step.inputs[0]]
            elif step.opcode in (*_READS, *WRITES):
                found.add((inputs[step.inputs[0]], step.opcode in WRITES))
    return found


class Accesses:
    """The program's first argument is ``at``."""

    def __init__(self, program: Program) -> None:
        at, *arguments = program.arguments.values()
        self._at = {value: _Index(position) for position, value in enumerate(leaves(at))}
        self._rank, self._locals = len(self._at), set[Value]()
        self._origins: dict[Value, set[_Origin]] = defaultdict(set)
        self.memory = [x for x in flattened(arguments) if not isinstance(x, Value)]
        #: The arrays and handles among the arguments.
        self.arguments = [symbol.value for symbol in self.memory]
        for symbol in self.memory:
            ndim = symbol.kind.ndim if isinstance(symbol, ArrayValue) else 0
            self._origins[symbol.value].add(_Origin(symbol.value, tuple(range(ndim))))
        steps = list(all_steps(program.steps))
        # A loop can carry a view back to an earlier step.
        while sum(map(self._follow, steps)):
            pass
        used = {value for step in steps for value in step.inputs} | set(leaves(program.result))
        self.all = [access for step in steps for access in self._made_by(step, used)]

    def _viewed(self, step: Step, origin: _Origin) -> _Origin:
        axes, taken = list(origin.axes), origin.taken
        if origin.root not in self.arguments:
            return origin
        if step.opcode == "array_transpose":
            axes.reverse()
        elif step.opcode == "array_part":
            axes += [None] * step.options[0].ndim
        elif step.opcode == "array_slice":
            axes[step.options[0]] = None
        elif step.opcode == "array_take":
            axis = axes.pop(step.options[0])
            if axis is not None and step.inputs[1] in self._at:
                taken |= {(self._at[step.inputs[1]], axis)}
        return _Origin(origin.root, tuple(axes), taken)

    def _index_made_by(self, step: Step) -> _Index | None:
        index = next((self._at[value] for value in step.inputs[:2] if value in self._at), None)
        dtype, name = step.outputs[0].dtype, step.options[0] if step.opcode == "plain" else ""
        if index is None or dtype.kind not in "iu" or dtype.itemsize < 4:
            return None
        if name == "cast" or (step.opcode == "index" and step.inputs[0] in self._at):
            return index
        constant = int(next((v.immediate for v in step.inputs if v.immediate), 0))
        if not 0 < constant < 2**16 or name not in ("add", "mul"):
            return None
        if name == "add":
            return index._replace(offset=index.offset + constant)
        return _Index(index.position, index.factor * constant, index.offset * constant)

    def _follow(self, step: Step) -> bool:
        """Note what a step's output is a view of, and tell whether that was news."""
        if len(step.outputs) != 1:
            return False
        (output,), found = step.outputs, set()
        if (index := self._index_made_by(step)) is not None:
            self._at[output] = index
        if step.opcode == "local_array":
            self._locals.add(output)
        if step.opcode in ("local_array", "shared_array", "constant_array"):
            found = {_Origin(output)}
        elif (
            output.dtype.kind == "O"
            or step.opcode in ("assign", "recall", "pick")
            or (step.opcode == "call" and not isinstance(step.options[0].result, Value))
        ):
            found = {self._viewed(step, o) for v in step.inputs for o in self._origins.get(v, ())}
        is_news = bool(found) and not found <= self._origins[output]
        if is_news:
            self._origins[output] |= found
        return is_news

    def _made_by(self, step: Step, used: set[Value]) -> Iterator[Access]:
        reached, taken = reached_by(step), frozenset[tuple[_Index, int]]()
        if step.opcode == "call" and step.options[0].name in ("subscript", "assignment"):
            index = list(leaves(step.options[0].arguments["index"]))
            given = enumerate(step.inputs[1 : 1 + len(index)])
            taken = frozenset((self._at[v], axis) for axis, v in given if v in self._at)
        if step.opcode in _ATOMICS and not used.isdisjoint(step.outputs):
            reached.add((0, False))
        if step.opcode == "add_into" and step.options[0]:
            reached.add((0, False))
        is_plain = step.opcode in ("call", "array_load")
        for position, writes in reached:
            for origin in self._origins.get(step.inputs[position], ()):
                reached_at = origin._replace(taken=origin.taken | taken)
                yield Access(reached_at, writes, is_plain and not writes, step)

    def _common(self, accesses: Sequence[Access]) -> list[tuple[_Index, int]]:
        """An index for each position in ``at`` that all the accesses have, or else nothing."""
        common = sorted(frozenset.intersection(*(access.origin.taken for access in accesses)))
        found = {index.position: (index, axis) for index, axis in common}
        return list(found.values()) if len(found) == self._rank else []

    def _at_axes(self, accesses: Sequence[Access]) -> tuple[int, ...] | None:
        common = self._common(accesses)
        is_at = common and all(index == _Index(index.position) for index, _ in common)
        return tuple(axis for _, axis in common) if is_at else None

    def _of(self, root: Value) -> list[Access]:
        return [access for access in self.all if access.origin.root is root]

    def roots_of(self, view: Value) -> set[Value]:
        return {origin.root for origin in self._origins.get(view, ())}

    def is_apart(self, root: Value) -> bool:
        """Whether the elements of the launch certainly write to different parts of an array."""
        return bool(self._common([access for access in self._of(root) if access.writes]))

    def uses(self) -> list[Use]:
        """One for each array and handle among the arguments, in their order."""
        return [self._use(self._of(symbol.value)) for symbol in self.memory]

    def _use(self, own: Sequence[Access]) -> Use:
        if not own:
            return Use()
        reads, writes = not all(a.writes for a in own), any(a.writes for a in own)
        return Use(reads, writes, self._at_axes(own), any(a.loads for a in own))

    def of_interpolations(self) -> list[Access]:
        arrays = {symbol.value for symbol in self.memory if isinstance(symbol, ArrayValue)}
        return [a for a in self.all if a.step.opcode == "call" and a.origin.root in arrays]

    def follows_field(self) -> bool:
        """See ``Element``."""
        loads = (a.origin.taken for a in self.all if a.step.opcode == "array_load")
        at_own_place = sum(any(i.position == self._rank - 1 for i, _ in taken) for taken in loads)
        return at_own_place > 1 and {a.writes for a in self.of_interpolations()} == {False}

    def refuse_stale_locals(self, loop: Step) -> None:
        """A local array that a loop makes is one piece of memory, which each round takes anew."""
        inner = list(all_steps([loop]))
        made = {step.outputs[0]: step for step in inner if step.opcode == "local_array"}
        repeats = (s for s in inner if s.opcode == "jump" and s.options[0] is loop.options[0])
        carried = (
            step.inputs[0] for jump in repeats for step in jump.blocks[0].steps if step.inputs
        )
        for origin in (origin for value in carried for origin in self._origins.get(value, ())):
            if origin.root in made:
                raise Refusal(
                    "a local array that is made in a loop lasts only for that round, and a "
                    "variable keeps this one longer. Make it before the loop and copy into it, or "
                    "use a tuple.",
                    filter(None, [made[origin.root].place]),
                )

    def is_owned(self, view: Value, place: Place | None, only_if_local: bool) -> bool:
        """Whether no other element of the launch writes to what this one reaches by the view."""
        roots = self.roots_of(view) - self._locals
        if not roots or (not only_if_local and all(map(self.is_apart, roots))):
            return True
        if any(origin.root in self._locals for origin in self._origins[view]):
            raise Refusal(
                "this updates a local array on one path and an argument on another, and only the "
                "second can be atomic on a GPU. Update each under its own name.",
                filter(None, [place]),
            )
        return False


def check_locals(program: Program) -> None:
    steps = list(all_steps(program.steps))
    if any(step.opcode == "local_array" for step in steps):
        accesses = Accesses(program)
        for loop in (step for step in steps if step.opcode == "loop"):
            accesses.refuse_stale_locals(loop)


def resolve_ownership(program: Program) -> None:
    """Keep one side of each choice between a plain update and an atomic one."""
    questions = [step for step in all_steps(program.steps) if step.opcode == "is_owned"]
    if not questions:
        return
    accesses = Accesses(program)
    answers = {s.outputs[0]: accesses.is_owned(s.inputs[0], s.place, *s.options) for s in questions}
    _keep_sides(program, answers)


def resolve_dropped(program: Program) -> None:
    """Make a plain addition of each atomic one whose result is unused. Prune the program first."""
    steps = list(all_steps(program.steps))
    if questions := {step.outputs[0] for step in steps if step.opcode == "is_dropped"}:
        used = {value for step in steps for value in step.inputs} | set(leaves(program.result))
        used |= {value for step in steps for block in step.blocks for value in block.results}
        asking = (step for step in steps if step.opcode == "branch" and step.inputs[0] in questions)
        _keep_sides(program, {step.inputs[0]: used.isdisjoint(step.outputs) for step in asking})
        prune(program)


def _keep_sides(program: Program, answers: dict[Value, bool]) -> None:
    def decided(step: Step) -> list[Step]:
        if step.opcode != "branch" or step.inputs[0] not in answers:
            return [step]
        side = step.blocks[0 if answers[step.inputs[0]] else 1]
        pairs = zip(side.results, step.outputs)
        return [*side.steps, *(Step("plain", (a,), (b,), ("cast",), step.place) for a, b in pairs)]

    program.steps = rewritten(program.steps, decided)


def _is_scatter(step: Step) -> bool:
    inner = all_steps(step.options[0].steps) if step.opcode == "call" else ()
    return any(one.opcode in ADDS for one in inner)


def count_reads(steps: Sequence[Step]) -> int:
    """About how many times one element waits for memory."""
    count = 0
    for step in steps:
        if step.opcode == "call":
            # An array's taps appear on two paths, and cost about half as much as fetches.
            inner = [s.opcode for s in all_steps(step.options[0].steps) if s.opcode in _WAITS]
            count += len(inner) - 3 * inner.count("array_load") // 4
        within = sum(count_reads(block.steps) for block in step.blocks)
        if step.opcode == "loop" and any(map(_is_scatter, all_steps([step]))):
            within = max(within, _SCATTER_READS)
        is_innermost = step.opcode == "loop" and not any(
            inner.opcode == "loop" for inner in all_steps(step.blocks[0].steps)
        )
        count += (step.opcode in (*_WAITS, "opaque")) + within * (
            _LOOP_ROUNDS if is_innermost else 1
        )
    return count
