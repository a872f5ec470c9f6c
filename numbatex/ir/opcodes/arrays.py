"""Elements of ordinary arrays, by index.

A step that reaches an element takes the array and an index for each axis, and has as its first
option a constant to add to each index. A compiler can then share one address between many taps.
A complex element is two values. Indices are neither checked nor counted from the end.

Where such a step has PTX, the emitter first replaces the array and the indices by an address.
"""

from dataclasses import replace

from numbatex.ir.opcodes.syntax import (
    ptx_type,
    python_tuple,
)
from numbatex.ir.opcodes.table import OPCODES, Effects, Opcode, Operands
from numbatex.ir.program import U64, Step, Value


def by_address(step: Step) -> Step:
    """A step that reaches an element, in the form that its PTX takes."""
    address = Value(step.inputs[0].program, U64)
    return replace(step, inputs=(address, *step.inputs[1 + len(step.options[0]) :]))


def _element(step: Step, args: Operands) -> tuple[str, Operands]:
    """Python for the array and the index, and the inputs that follow those."""
    offsets = step.options[0]
    index = [f"whole({i}) + {k}" for i, k in zip(args[1:], offsets)]
    return f"{args[0]}, {python_tuple(index)}", args[1 + len(offsets) :]


def _number(parts: Operands) -> str:
    return parts[0] if len(parts) == 1 else f"complex({', '.join(parts)})"


def _load_python(step: Step, args: Operands) -> str:
    element = f"load({_element(step, args)[0]})"
    return element if len(step.outputs) == 1 else f"parts({element})"


def _store_python(step: Step, args: Operands) -> str:
    element, parts = _element(step, args)
    return f"store({element}, {_number(parts)})"


OPCODES["array_extent"] = Opcode(
    "array -> extent; axis", None, lambda step, args: f"int64({args[0]}.shape[{step.options[0]}])"
)
OPCODES["array_load"] = Opcode(
    "array, indices -> element; offsets", None, _load_python, Effects.MEMORY
)
OPCODES["array_store"] = Opcode(
    "array, indices, element -> nothing; offsets", None, _store_python, Effects.MEMORY
)


def _atomic_add_ptx(step: Step, out: Operands, args: Operands) -> str:
    """Local memory has no atomics and needs none, as no other thread can reach it."""
    (address, flag, *parts), dtype = args, step.inputs[-1].dtype
    name, bits = ptx_type(dtype), f"b{8 * dtype.itemsize}"
    atomic = "red.add.noftz" if dtype.itemsize == 2 else "red.add"
    adds = (
        f"@common {atomic}.{name} {place}, {part}; @own ld.{bits} sum, {place}; "
        f"@own add.rn.{name} sum, sum, {part}; @own st.{bits} {place}, sum;"
        for i, part in enumerate(parts)
        for place in [f"[{address}+{i * dtype.itemsize}]"]
    )
    return (
        f"{{ .reg .pred own, common; .reg .{bits} sum; isspacep.local own, {address}; "
        f"setp.ne.and.u32 common, {flag}, 0, !own; setp.ne.and.u32 own, {flag}, 0, own; "
        f"{' '.join(adds)} }}"
    )


def _atomic_add_python(step: Step, args: Operands) -> str:
    element, (flag, *parts) = _element(step, args)
    return f"atomic_add({element}, {_number(parts)}) if {flag} else None"


OPCODES["array_atomic_add"] = Opcode(
    "array, indices, flag, float element -> nothing; offsets. It adds only if the flag is set",
    _atomic_add_ptx,
    _atomic_add_python,
    Effects.MEMORY,
)
