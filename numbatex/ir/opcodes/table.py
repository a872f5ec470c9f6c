"""The one table of opcodes. Every back end reads it, and gives a step no meaning of its own."""

import enum
from collections.abc import Callable
from dataclasses import dataclass

from numbatex.ir.program import Step

#: The names of a step's outputs or inputs, as the text that is being written spells them.
Operands = list[str]


class Effects(enum.Flag):
    #: A compiler may share the step, move it or drop it.
    NONE = 0
    #: It writes its outputs before it has read all of its inputs.
    EARLY_OUTPUTS = enum.auto()
    #: It reads or writes memory that a kernel can change, so it must stay where it is.
    MEMORY = enum.auto()
    #: It must run even if nothing uses its outputs, as must every step that has none.
    KEEP = enum.auto()


@dataclass(frozen=True)
class Opcode:
    #: Its inputs and outputs, and after a semicolon its options.
    signature: str
    #: Gives inline PTX from the outputs and the inputs. None means that each compiler's emitter
    #: writes the step in its own IR, so that the compiler can optimise it.
    ptx: Callable[[Step, Operands, Operands], str] | None
    #: Gives a Python expression from the inputs, which is a tuple if there are several outputs.
    #: It may call the functions of ``ir.scalars``.
    python: Callable[[Step, Operands], str]
    effects: Effects = Effects.NONE


OPCODES: dict[str, Opcode] = {}
