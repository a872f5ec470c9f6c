"""A step as inline PTX, with the operand syntax of LLVM."""

import struct
from dataclasses import dataclass

import numpy as np

from numbatex.ir.opcodes import OPCODES, Effects
from numbatex.ir.opcodes.syntax import in_float_register, register_bits
from numbatex.ir.program import Step, Value


@dataclass(frozen=True)
class Asm:
    text: str
    constraints: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    #: It reads or writes memory that a kernel can change, so it must stay where it is.
    ordered: bool


def _constraint(dtype: np.dtype) -> str:
    letters = {32: "f", 64: "d"} if in_float_register(dtype) else {16: "h", 32: "r", 64: "l"}
    return letters[register_bits(dtype)]


def _immediate(value: Value) -> str:
    if not in_float_register(value.dtype):
        return str(int(value.immediate or 0))
    code = value.dtype.char
    return f"0{code}{struct.pack('>' + code, value.immediate).hex().upper()}"


def render(step: Step) -> Asm:
    opcode = OPCODES[step.opcode]
    assert opcode.ptx is not None
    registers = tuple(dict.fromkeys(v for v in step.inputs if v.immediate is None))
    names = {value: f"${i}" for i, value in enumerate(step.outputs + registers)}
    out = [names[value] for value in step.outputs]
    args = [names.get(value) or _immediate(value) for value in step.inputs]
    ordered = Effects.MEMORY in opcode.effects
    written = "=&" if Effects.EARLY_OUTPUTS in opcode.effects else "="
    constraints = [f"{written}{_constraint(value.dtype)}" for value in step.outputs]
    constraints += [_constraint(value.dtype) for value in registers] + ["~{memory}"] * ordered
    return Asm(opcode.ptx(step, out, args), ",".join(constraints), registers, step.outputs, ordered)
