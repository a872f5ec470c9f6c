"""How PTX and the scalar Python spell types and operands."""

from collections.abc import Sequence

import numpy as np

from numbatex.ir.program import Value


def register_bits(dtype: np.dtype) -> int:
    """PTX has no 8-bit registers. A byte's upper half is unspecified."""
    return max(16, 8 * dtype.itemsize)


def in_float_register(dtype: np.dtype) -> bool:
    return dtype.kind == "f" and dtype.itemsize >= 4


def ptx_type(dtype: np.dtype) -> str:
    return {"f": "f", "i": "s"}.get(dtype.kind, "u") + str(8 * dtype.itemsize)


def ptx_vector(operands: Sequence[str]) -> str:
    """Three entries are padded to four."""
    padded = [*operands, operands[-1]] if len(operands) == 3 else operands
    return "{" + ", ".join(padded) + "}"


def ptx_width(values: Sequence[Value]) -> str:
    return f".v{len(values)}" * (len(values) > 1) + f".b{8 * values[0].dtype.itemsize}"


def exact(value: Value, operand: str) -> str:
    """Python for an operand in a form whose arithmetic neither overflows nor warns."""
    return f"{'real' if value.dtype.kind == 'f' else 'whole'}({operand})"


def python_tuple(operands: Sequence[str]) -> str:
    return f"({''.join(f'{operand}, ' for operand in operands)})"
