"""Loads and stores by address, which only the library's own kernels use."""

from numbatex.ir.opcodes.syntax import ptx_vector, ptx_width, python_tuple
from numbatex.ir.opcodes.table import OPCODES, Effects, Opcode, Operands
from numbatex.ir.program import Step


def _load_ptx(step: Step, out: Operands, args: Operands) -> str:
    target = ptx_vector(out) if len(out) > 1 else out[0]
    return f"ld.global{ptx_width(step.outputs)} {target}, [{args[0]}];"


def _load_python(step: Step, args: Operands) -> str:
    count = len(step.outputs)
    elements = f"memory_at({args[0]}, np.{step.outputs[0].dtype}, {count})"
    return elements if count > 1 else f"{elements}[0]"


OPCODES["load"] = Opcode("address -> elements", _load_ptx, _load_python, Effects.MEMORY)


def _store_ptx(step: Step, out: Operands, args: Operands) -> str:
    data = ptx_vector(args[1:]) if len(args) > 2 else args[1]
    return f"st.global{ptx_width(step.inputs[1:])} [{args[0]}], {data};"


def _store_python(step: Step, args: Operands) -> str:
    elements = f"memory_at({args[0]}, np.{step.inputs[1].dtype}, {len(args) - 1})"
    return f"{elements}.__setitem__(..., {python_tuple(args[1:])})"


OPCODES["store"] = Opcode("address, elements -> nothing", _store_ptx, _store_python, Effects.MEMORY)
