"""Each kind of step, with its PTX and its scalar Python side by side."""

from numbatex.ir.opcodes import arrays, control, failure, memory, numbers, units, warps  # noqa: F401
from numbatex.ir.opcodes.table import OPCODES, Effects

__all__ = ["OPCODES", "Effects"]
