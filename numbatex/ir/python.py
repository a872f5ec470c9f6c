"""A program's steps as lines of scalar Python."""

from collections.abc import Iterator, Sequence

from numbatex.ir.opcodes import OPCODES
from numbatex.ir.program import Block, Step, Value


class PythonWriter:
    def __init__(self) -> None:
        #: The immediates, by the global names that the lines use for them.
        self.constants: dict[str, Value] = {}
        self._names: dict[Value, str] = {}

    def name(self, value: Value) -> str:
        name = self._names.setdefault(value, f"v{len(self._names)}")
        if value.immediate is not None:
            self.constants[name] = value
        return name

    def lines(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            expression = OPCODES[step.opcode].python(step, list(map(self.name, step.inputs)))
            if step.opcode == "branch":
                for head, block in zip((f"if {expression}:", "else:"), step.options):
                    yield head
                    yield from (f"    {line}" for line in self._block(block, step.outputs))
            elif step.outputs:
                yield f"{', '.join(map(self.name, step.outputs))} = {expression}"
            else:
                yield expression

    def _block(self, block: Block, outputs: Sequence[Value]) -> Iterator[str]:
        yield from self.lines(block.steps)
        for output, result in zip(outputs, block.results):
            yield f"{self.name(output)} = {self.name(result)}"
        yield "pass"
