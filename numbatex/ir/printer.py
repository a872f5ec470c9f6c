"""A program as text, for a contributor to read and for the disk cache to key on."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from numbatex.ir.program import (
    WHOLE_ARRAY,
    ArrayValue,
    Block,
    ComplexValue,
    HandleValue,
    Held,
    Label,
    Program,
    Step,
    Value,
)


@cache
def _name(dtype: np.dtype) -> str:
    """NumPy takes longer to spell a dtype than the rest of a step takes to print."""
    return "array" if dtype == WHOLE_ARRAY else str(dtype)


class _Printer:
    def __init__(self, with_lines: bool) -> None:
        self._with_lines = with_lines
        self._values: dict[Value, str] = {}
        self._labels: dict[Label, str] = {}
        #: The program, and then those that it calls.
        self.programs: list[Program] = []

    def _value(self, value: Value) -> str:
        if value.immediate is not None:
            return f"{_name(value.dtype)}({value.immediate!r})"
        return self._values.setdefault(value, f"v{len(self._values)}")

    def _declared(self, value: Value) -> str:
        return f"{self._value(value)}: {_name(value.dtype)}"

    def _symbol(self, symbol: object) -> str:
        match symbol:
            case Value():
                return self._declared(symbol)
            case ComplexValue(real=real, imag=imag):
                return f"complex({self._declared(real)}, {self._declared(imag)})"
            case ArrayValue(kind=kind, value=value):
                return f"{self._value(value)}: {kind.dtype}[{', '.join(':' * kind.ndim)}]"
            case HandleValue(description=description, value=value):
                return f"{self._value(value)}: {description}"
            case tuple():
                return f"({', '.join(map(self._symbol, symbol))})"
        return repr(symbol)

    def _option(self, option: object) -> str:
        if isinstance(option, Label):
            return self._labels.setdefault(option, f"label{len(self._labels)}")
        if isinstance(option, Program):
            if option not in self.programs:
                self.programs.append(option)
            return f"{option.name}#{self.programs.index(option)}"
        if isinstance(option, Held):
            return option.text
        return option if isinstance(option, str) and option.isidentifier() else repr(option)

    def _steps(self, steps: Sequence[Step], indent: str) -> Iterator[str]:
        for step in steps:
            options = [self._option(o) for o in step.options if not isinstance(o, Block)]
            words = [step.opcode, *options, ", ".join(map(self._value, step.inputs))]
            if step.outputs:
                words.insert(0, f"{', '.join(map(self._declared, step.outputs))} =")
            if self._with_lines and step.place:
                words.append(f" # line {step.place.line}")
            yield indent + " ".join(filter(None, words))
            for i, block in enumerate(step.blocks):
                if i:
                    yield f"{indent}else"
                yield from self._steps(block.steps, indent + "    ")
                if block.results:
                    yield f"{indent}    give {', '.join(map(self._value, block.results))}"

    def lines(self, first: Program) -> Iterator[str]:
        self.programs.append(first)
        for program in self.programs:
            arguments = ", ".join(map(self._symbol, program.arguments.values()))
            yield f"program {self._option(program)}({arguments})"
            yield from self._steps(program.steps, "    ")
            yield f"    return {self._symbol(program.result)}"


def printed(program: Program, with_lines: bool = True) -> str:
    """The program, followed by each program that it calls."""
    return "\n".join(_Printer(with_lines).lines(program))
