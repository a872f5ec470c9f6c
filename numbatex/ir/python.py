"""A program's steps as lines of scalar Python."""

from collections.abc import Iterator, Sequence

from numbatex.ir.opcodes import OPCODES
from numbatex.ir.program import Block, Held, Label, Program, Step, Value, all_steps, leaves


def _indented(lines: Iterator[str]) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]


def _may_leave(step: Step) -> bool:
    """Whether the step holds a jump to somewhere past its own end."""
    inner = list(all_steps([step]))
    labels = {s.options[0] for s in inner if s.opcode in ("scope", "loop")}
    return any(s.opcode == "jump" and s.options[0] not in labels for s in inner)


class PythonWriter:
    """Python has no jumps. So ``going`` holds a label's number until its scope is reached."""

    def __init__(self) -> None:
        #: The immediates and other objects, by the global names that the lines use for them.
        self.constants: dict[str, object] = {}
        #: The lines that define the programs that are called.
        self.definitions: list[str] = []
        self._numbers: dict[object, int] = {}

    def _number(self, thing: object) -> int:
        return self._numbers.setdefault(thing, len(self._numbers) + 1)

    def name(self, thing: Value | Held) -> str:
        name = f"v{self._number(thing)}"
        if isinstance(thing, Held):
            self.constants[name] = thing.value
        elif thing.immediate is not None:
            self.constants[name] = thing.immediate
        return name

    def _names(self, values: Iterator[Value] | Sequence[Value]) -> str:
        return "".join(f"{self.name(value)}, " for value in values)

    def body(self, steps: Sequence[Step]) -> list[str]:
        return ["going = 0", *self._lines(steps)]

    def function(self, program: Program) -> str:
        """The name of a function from the leaves of its arguments to those of its result."""
        is_new, name = program not in self._numbers, f"program{self._number(program)}"
        if is_new:
            lines = [*self.body(program.steps), f"return ({self._names(leaves(program.result))})"]
            parameters = self._names(leaves(tuple(program.arguments.values())))
            self.definitions += [f"def {name}({parameters}):", *_indented(iter(lines))]
        return name

    def _lines(self, steps: Sequence[Step]) -> Iterator[str]:
        is_guarded, needs_guard = False, False
        for step in steps:
            if needs_guard:
                yield "if not going:"
                is_guarded = True
            yield from _indented(self._step(step)) if is_guarded else self._step(step)
            needs_guard = bool(step.blocks) and _may_leave(step)

    def _step(self, step: Step) -> Iterator[str]:
        if step.opcode == "branch":
            for head, block in zip((f"if {self.name(step.inputs[0])}:", "else:"), step.options):
                yield from (head, *_indented(self._side(block, step.outputs)))
        elif step.opcode == "call":
            call = f"{self.function(step.options[0])}({self._names(step.inputs)})"
            yield f"[{self._names(step.outputs)}] = {call}"
        elif step.blocks:
            yield from self._labelled(step.opcode, *step.options)
        else:
            held = [option for option in step.options if isinstance(option, Held)]
            operands = [*map(self.name, step.inputs), *map(self.name, held)]
            expression = OPCODES[step.opcode].python(step, operands)
            targets = ", ".join(map(self.name, step.outputs))
            yield f"{targets} = {expression}" if targets else expression

    def _side(self, block: Block, outputs: Sequence[Value]) -> Iterator[str]:
        yield from self._lines(block.steps)
        for output, result in zip(outputs, block.results):
            yield f"{self.name(output)} = {self.name(result)}"

    def _labelled(self, opcode: str, label: Label, block: Block) -> Iterator[str]:
        number, lines = self._number(label), self._lines(block.steps)
        if opcode == "jump":
            yield from (*lines, f"going = {number}")
        elif opcode == "scope":
            yield from (*lines, f"if going == {number}: going = 0")
        else:
            yield from ("while True:", *_indented(lines))
            yield from (f"    if going != {number}: break", "    going = 0")
