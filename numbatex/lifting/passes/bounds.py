"""What the shapes of one call show about a shader's checks.

A check that cannot fail is dropped, as a branch before each read would slow a shader by a third.
One that is certain to fail raises here, before anything is launched. The rest stay in the code.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from numbatex.ir.program import BOOL, Label, Program, Step, Value, all_steps, leaves, rewritten
from numbatex.lifting.intrinsics import flattened
from numbatex.lifting.passes import long_sums
from numbatex.lifting.passes.ranges import Bounds, Linear, Path, Terms, either, hull, unknown
from numbatex.spec.geometry import Shape

#: Gives the path on which a boolean has the value that is asked for, or None if there is none.
Condition = Callable[[Path, bool], Path | None]
_CHECKS = "index", "require", "raise", "loop"
#: No loop ends in a lifetime if it has more rounds.
_MOST_ROUNDS = 2**48
_SIZES = 0, 2**62
#: A float32 sum of up to so many terms is left as it is.
_LONG = 4096


class Verdict(NamedTuple):
    may_fail: bool = False
    may_be_negative: bool = False
    #: Whether the index needs work, and its extent is below 2**31.
    is_narrow: bool = False
    #: Whether a loop has so many rounds, with those within it, that a sum would lose digits.
    is_long: bool = False


def _limits(dtype: np.dtype) -> Bounds:
    bits = 8 * dtype.itemsize
    if dtype.kind == "i":
        return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    return 0, 1 if dtype == BOOL else 2**bits - 1


def _anything(path: Path, truth: bool) -> Path:
    return replace(path, is_certain=False)


def _comparison(name: str, a: Linear, b: Linear) -> Condition:
    def condition(path: Path, truth: bool) -> Path | None:
        if name in ("eq", "ne"):
            if truth == (name == "ne"):
                return path.unequal(a, b)
            found = path.ordered(a, b, 0)
            return found and found.ordered(b, a, 0)
        low, high = (a, b) if (name in ("lt", "le")) == truth else (b, a)
        return path.ordered(low, high, int((name in ("lt", "gt")) == truth))

    return condition


def _connective(name: str, a: Condition, b: Condition) -> Condition:
    def condition(path: Path, truth: bool) -> Path | None:
        if truth != (name == "and"):
            return either([a(path, truth), b(path, truth)])
        found = a(path, truth)
        return found and b(found, truth)

    return condition


def _nonlinear(name: str, given: list[Bounds]) -> Bounds | None:
    (low, high), (least, most) = given[0], given[-1]
    match name:
        case "mul":
            return hull((a * b, a * b) for a, b in product(*given))
        case "min":
            return min(low, least), min(high, most)
        case "max":
            return max(low, least), max(high, most)
        case "abs":
            return max(low, -high, 0), max(-low, high)
        case "floor_divide" if least > 0:
            return hull((a // b, a // b) for a, b in product(*given))
        case "remainder" if least > 0:
            return 0, most - 1 if low < 0 else min(high, most - 1)
        case "shift_right" | "shift_left" if 0 <= least <= most < 64:
            shifted = [a >> b if name == "shift_right" else a << b for a, b in product(*given)]
            return min(shifted), max(shifted)
        case "and" if low >= 0 or least >= 0:
            return 0, min(top for bottom, top in given if bottom >= 0)
        case "or" | "xor" if low >= 0 and least >= 0:
            return 0, 2 ** max(high, most).bit_length() - 1
    return None


def _exits(step: Step) -> int:
    """How many ways lead out of a scope or a loop, other than to its own label."""
    inner = list(all_steps([step]))
    labels = {s.options[0] for s in inner if s.opcode in ("scope", "loop")}
    return sum(s.opcode == "jump" and s.options[0] not in labels for s in inner)


class _Analysis:
    def __init__(
        self, program: Program, shape: Shape, shapes: Sequence[Shape], checks_indices: bool
    ) -> None:
        at, *arguments = program.arguments.values()
        self._numbers = {v: unknown((0, n - 1), True) for v, n in zip(leaves(at), shape)}
        self._conditions: dict[Value, Condition] = {}
        memory = (x.value for x in flattened(arguments) if not isinstance(x, Value))
        self._shapes = {v: list(map(Linear, extents)) for v, extents in zip(memory, shapes)}
        self._arrivals: dict[Label, list[Path]] = defaultdict(list)
        self._runs_every_round, self._checks_indices = False, checks_indices
        self.verdicts: dict[Step, Verdict] = {}
        self._rounds: dict[Step, int] = {}
        #: The longest axis that each of these indexes.
        self._walked: dict[Terms, int] = {}

    def _number(self, value: Value) -> Linear:
        if value.immediate is not None:
            return Linear(int(value.immediate))
        if value not in self._numbers:
            self._numbers[value] = unknown(_limits(value.dtype))
        return self._numbers[value]

    def _condition(self, value: Value) -> Condition:
        if value.immediate is not None:
            return lambda path, truth: path if truth == value.immediate else None
        return self._conditions.get(value, _anything)

    def run(self, steps: Sequence[Step], path: Path | None) -> Path | None:
        for step in steps:
            if path is None:
                break
            if step.opcode in (*_CHECKS, "branch", "scope", "jump", "assign"):
                path = getattr(self, f"_{step.opcode}")(step, path)
            elif step.outputs:
                self._note(step, path)
        return path

    def _note(self, step: Step, path: Path) -> None:
        output, shape = step.outputs[0], self._shapes.get(step.inputs[0]) if step.inputs else None
        if step.opcode == "plain" and all(v.dtype.kind != "f" for v in (*step.inputs, output)):
            self._plain(step, path)
        elif step.opcode == "pick" and output.dtype.kind in "iu":
            self._numbers[output] = unknown(
                hull(path.bounds(self._number(v)) for v in step.inputs[1:])
            )
        elif step.opcode == "recall" and (held := path.variables.get(step.inputs[0])) is not None:
            (self._numbers if isinstance(held, Linear) else self._conditions)[output] = held  # type: ignore[assignment]
        elif step.opcode == "array_extent":
            self._numbers[output] = shape[step.options[0]] if shape else unknown(_SIZES)
        elif step.opcode == "call" and step.options[0].name == ".shape" and shape:
            self._numbers.update(zip(step.outputs, shape))
        elif step.opcode in ("local_array", "constant_array"):
            known = step.options[0] if step.opcode == "local_array" else step.options[0].value.shape
            self._shapes[output] = list(map(Linear, known))
        elif shape and step.opcode in ("array_take", "array_slice"):
            axis, count = step.options[0], list(map(self._number, step.inputs[2:3]))
            self._shapes[output] = shape[:axis] + count + shape[axis + 1 :]
        elif shape and step.opcode == "stop":
            self._shapes[output] = shape
        elif shape and step.opcode == "array_transpose":
            self._shapes[output] = shape[::-1]
        elif shape is not None and step.opcode == "array_part":
            self._shapes[output] = shape + list(map(Linear, step.options[0].shape))

    def _plain(self, step: Step, path: Path) -> None:
        (name,), (output,) = step.options, step.outputs
        if output.dtype == BOOL:
            conditions = list(map(self._condition, step.inputs))
            if name == "not":
                self._conditions[output] = lambda path, truth: conditions[0](path, not truth)
            elif name in ("and", "or"):
                self._conditions[output] = _connective(name, *conditions)
            elif name in ("lt", "le", "gt", "ge", "eq", "ne"):
                self._conditions[output] = _comparison(name, *map(self._number, step.inputs))
        elif (number := self._arithmetic(name, step.inputs, path)) is not None:
            (low, high), (least, most) = path.bounds(number), _limits(output.dtype)
            if name == "advance" or (least <= low and high <= most):  # Otherwise it may wrap.
                self._numbers[output] = number

    def _arithmetic(self, name: str, inputs: Sequence[Value], path: Path) -> Linear | None:
        given = list(map(self._number, inputs))
        a, b = given[0], given[-1]
        if name in ("add", "advance", "sub"):
            return a.plus(b, -1 if name == "sub" else 1)
        if name in ("cast", "neg"):
            return a.times(-1 if name == "neg" else 1)
        if name == "mul" and not (a.terms and b.terms):
            return a.times(b.constant) if a.terms else b.times(a.constant)
        if name == "rounds":
            return unknown((0, _MOST_ROUNDS), self._runs_every_round)
        if name == "choose":
            sides = [self._condition(inputs[0])(path, truth) for truth in (True, False)]
            return (
                unknown(hull(s.bounds(n) for s, n in zip(sides, given[1:]) if s))
                if any(sides)
                else None
            )
        bounds = _nonlinear(name, list(map(path.bounds, given)))
        return bounds and unknown(bounds)

    def _index(self, step: Step, path: Path) -> Path:
        index, extent = map(self._number, step.inputs)
        low, high = path.bounds(index)
        outside = [path.ordered(extent, index, 0), path.ordered(index, extent.times(-1), 1)]
        if self._checks_indices and path.is_certain and not extent.terms:
            size, is_seen = extent.constant, index.reaches_its_bounds
            wrong = high if high >= size else low
            if any(outside) and (is_seen or low >= size or high < -size):
                found = f"It reaches {wrong}, and the extent is {size}." if is_seen else ""
                raise IndexError(f"{step.options[1]} {found}".strip())
        may_fail, is_short = self._checks_indices and any(outside), path.bounds(extent)[1] < 2**31
        self.verdicts[step] = Verdict(may_fail, low < 0, is_short and (may_fail or low < 0))
        if not extent.terms:
            self._walked[index.terms] = max(extent.constant, self._walked.get(index.terms, 1))
        is_kept = low >= 0 and not any(outside)
        self._numbers[step.outputs[0]] = index if is_kept else unknown(_SIZES)
        return path

    def _fail(self, step: Step, path: Path | None) -> None:
        if path is not None and path.is_certain:
            raise step.options[0].value(step.options[1])
        self.verdicts[step] = Verdict(path is not None)

    def _require(self, step: Step, path: Path) -> Path:
        # A GPU goes on after this fails, so later steps cannot rely on it.
        self._fail(step, self._condition(step.inputs[0])(path, False))
        return path

    def _raise(self, step: Step, path: Path) -> None:
        self._fail(step, path)

    def _assign(self, step: Step, path: Path) -> Path:
        (value,), kind = step.inputs, step.outputs[0].dtype.kind
        if kind not in "biu":
            return path
        held = self._condition(value) if kind == "b" else self._number(value)
        return replace(path, variables=path.variables | {step.outputs[0]: held})

    def _branch(self, step: Step, path: Path) -> Path | None:
        condition = self._condition(step.inputs[0])
        return either(self.run(b.steps, condition(path, i == 0)) for i, b in enumerate(step.blocks))

    def _jump(self, step: Step, path: Path) -> None:
        if (arrived := self.run(step.blocks[0].steps, path)) is not None:
            self._arrivals[step.options[0]].append(arrived)

    def _scope(self, step: Step, path: Path) -> Path | None:
        self.run(step.blocks[0].steps, path)
        arrivals = self._arrivals[step.options[0]]
        if (after := either(arrivals)) is None:
            return None
        shared = [v for v in after.variables if all(v in one.variables for one in arrivals)]
        variables = {v: _merged([(one, one.variables[v]) for one in arrivals]) for v in shared}
        return Path(
            after.facts, variables, after.is_certain or (path.is_certain and not _exits(step))
        )

    def _loop(self, step: Step, path: Path) -> None:
        changed = {s.outputs[0] for s in all_steps([step]) if s.opcode == "assign"}
        kept = {v: held for v, held in path.variables.items() if v not in changed}
        self._runs_every_round = _exits(step) == 1
        body = step.blocks[0].steps
        self.run(body, replace(path, variables=kept))
        counts = (self._number(s.outputs[0]) for s in body if s.options == ("rounds",))
        own = max((self._most(count, step.options[0]) for count in counts), default=1)
        self._rounds[step] = rounds = own * max(self._rounds.get(s, 1) for s in all_steps(body))
        self.verdicts[step] = Verdict(is_long=rounds > _LONG and own > long_sums.STRIPS[1])

    def _most(self, count: Linear, loop: Label) -> int:
        """A loop's rounds, or 1 if no shape limits them. Most such loops are short and hot."""
        most = max((path.bounds(count)[1] + 1 for path in self._arrivals[loop]), default=1)
        return most if most < 2**30 else self._walked.get(count.terms, 1)


def _merged(arrivals: list[tuple[Path, object]]) -> object:
    """What a variable holds after a scope, from what it held on each path."""
    first = arrivals[0][1]
    if all(held == first for _, held in arrivals):
        return first
    if isinstance(first, Linear):
        return unknown(hull(path.bounds(held) for path, held in arrivals))  # type: ignore[arg-type]
    sides = {t: either(held(path, t) for path, held in arrivals) for t in (True, False)}  # type: ignore[operator]
    return lambda path, truth: (side := sides[truth]) and path.within(side)


def checks_of(program: Program) -> list[Step]:
    return [step for step in all_steps(program.steps) if step.opcode in _CHECKS]


def verdicts(
    program: Program, shape: Shape, shapes: Sequence[Shape], checks_indices: bool
) -> tuple[Verdict, ...]:
    """``shapes`` has those of the arrays and handles among the arguments. A set's is empty."""
    analysis = _Analysis(program, shape, shapes, checks_indices)
    analysis.run(program.steps, Path())
    return tuple(analysis.verdicts.get(step, Verdict()) for step in checks_of(program))


def repeated(program: Program, original: Program, found: Sequence[Verdict]) -> tuple[Verdict, ...]:
    """A derivative's checks share the verdicts of those that they repeat. Its own cannot fail."""

    def name(step: Step | None) -> object:
        """Rewriting a program makes its loops anew, but keeps their labels."""
        return step.options[0] if step and step.opcode == "loop" else step

    verdict_of = dict(zip(map(name, checks_of(original)), found))
    return tuple(verdict_of.get(name(step.original), Verdict()) for step in checks_of(program))


def long_loops(program: Program, found: Sequence[Verdict]) -> set[Label]:
    return {step.options[0] for step, one in zip(checks_of(program), found) if one.is_long}


def specialised(program: Program, found: tuple[Verdict, ...]) -> Program:
    """A copy with only the checks that may fail, and with its long loops' sums compensated."""
    verdict_of = dict(zip(checks_of(program), found))

    def change(step: Step) -> list[Step]:
        may_fail, may_be_negative, is_narrow, _ = verdict_of.get(step, Verdict(True))
        if step.opcode == "index":
            wraps, message = step.options[0] and may_be_negative, step.options[1]
            return [replace(step, options=(wraps, message if may_fail else None, is_narrow))]
        if may_fail:
            return [step]
        return [replace(step, options=(step.options[0], None))] if step.opcode == "raise" else []

    steps = rewritten(program.steps, change)
    made = Program(program.name, program.arguments, steps, program.result, is_lifted=True)
    return long_sums.compensated(made, long_loops(program, found))
