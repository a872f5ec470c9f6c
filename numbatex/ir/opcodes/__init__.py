"""Each kind of step, with its PTX and its scalar Python side by side."""

from numbatex.ir.opcodes import (  # noqa: F401
    arrays,
    control,
    failure,
    lifted,
    memory,
    numbers,
    plain,
    units,
)
from numbatex.ir.opcodes.table import OPCODES, Effects

__all__ = ["OPCODES", "Effects"]
