"""The steps that reach global memory by its address."""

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


def _add_five_ptx(step: Step, out: Operands, args: Operands) -> str:
    address, flag, *four, last = args
    return (
        f"{{ .reg .pred p; setp.ne.u32 p, {flag}, 0; "
        f"@p red.global.add.v4.f32 [{address}], {ptx_vector(four)}; "
        f"setp.neu.and.f32 p, {last}, 0f00000000, p; "
        f"@p red.global.add.f32 [{address}+16], {last}; }}"
    )


def _add_five_python(step: Step, args: Operands) -> str:
    address, flag, *floats = args
    return f"memory_at({address}, np.float32, 5).__iadd__({python_tuple(floats)}) if {flag} else 0"


OPCODES["add_five"] = Opcode(
    "address, flag, five float32s -> nothing. If the flag is set, it adds them atomically. The "
    "address is a multiple of 16, and it needs vector atomics",
    _add_five_ptx,
    _add_five_python,
    Effects.MEMORY,
)
