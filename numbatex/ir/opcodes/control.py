"""Comparisons, choices and branches."""

import numpy as np

from numbatex.ir.opcodes.syntax import in_float_register, ptx_type, register_bits
from numbatex.ir.opcodes.table import OPCODES, Opcode, Operands
from numbatex.ir.program import Step

_SYMBOLS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def _comparison_ptx(test: str, dtype: np.dtype, combined: bool = False) -> str:
    # As in Python, a NaN is unequal to everything.
    name = {"below": "lo", "ne": "neu" if dtype.kind == "f" else "ne"}.get(test, test)
    compared = f"u{8 * dtype.itemsize}" if test == "below" else ptx_type(dtype)
    return f"setp.{name}{'.and' if combined else ''}.{compared}"


def _comparison_python(test: str, a: str, b: str) -> str:
    return f"0 <= {a} < {b}" if test == "below" else f"{a} {_SYMBOLS[test]} {b}"


def _select_ptx(step: Step, out: Operands, args: Operands) -> str:
    chosen, (test,) = step.outputs[0].dtype, step.options
    suffix = ptx_type(chosen) if in_float_register(chosen) else f"b{register_bits(chosen)}"
    return (
        f"{{ .reg .pred p; {_comparison_ptx(test, step.inputs[0].dtype)} p, {args[0]}, {args[1]}; "
        f"selp.{suffix} {out[0]}, {args[2]}, {args[3]}, p; }}"
    )


def _select_python(step: Step, args: Operands) -> str:
    return f"{args[2]} if {_comparison_python(step.options[0], *args[:2])} else {args[3]}"


OPCODES["select"] = Opcode("a, b, then, otherwise -> one; test", _select_ptx, _select_python)


def _all_hold_ptx(step: Step, out: Operands, args: Operands) -> str:
    tests = (
        f"{_comparison_ptx(test, step.inputs[2 * i].dtype, i > 0)} "
        f"p, {args[2 * i]}, {args[2 * i + 1]}{', p' if i else ''};"
        for i, test in enumerate(step.options)
    )
    return f"{{ .reg .pred p; {' '.join(tests)} selp.b32 {out[0]}, 1, 0, p; }}"


def _all_hold_python(step: Step, args: Operands) -> str:
    tests = map(_comparison_python, step.options, args[::2], args[1::2])
    return f"uint32(1 if {' and '.join(tests)} else 0)"


OPCODES["all_hold"] = Opcode("pairs -> flag; a test for each", _all_hold_ptx, _all_hold_python)
# Its Python is only the condition. Whoever writes the program out lays the blocks beneath it.
OPCODES["branch"] = Opcode("flag -> results; then, otherwise", None, lambda step, args: args[0])
