"""The kernel that tries each kind of gather that CUDA does not promise."""

from typing import Any

from numba.cuda import types

from numbatex.compilers.numba_types import texture_type
from numbatex.ir.program import F32, I32, HandleValue, Program, Value
from numbatex.kernels import Source
from numbatex.rules import textures
from numbatex.rules.operations import intrinsic


def _gather_into(p: Program, address: Value, tex: HandleValue, x: Value) -> None:
    """Store the four texels around the corner at (x, 1), of layer 1 if there are layers."""
    layer = [p.constant(1, I32)] if tex.description.geometry.layered else []
    corner = [*layer, x.to(F32), p.constant(1, F32)]
    p.emit("store", [address, *textures.gather_footprint(p, tex, corner, 0)], [])


@intrinsic(_gather_into)
def gather_into(address: int, tex: Any, x: int) -> None:
    raise TypeError("this runs only in compiled code.")


def trial() -> Source:
    def gather(address: int, x: int, unflagged: Any, pitched: Any, layered: Any) -> None:
        gather_into(address, unflagged, x)
        gather_into(address + 16, pitched, x)
        gather_into(address + 32, layered, 1)

    flat, layered = texture_type("2d", F32), texture_type("2d_layered", F32)
    return gather, (types.int64, types.int64, flat, flat, layered)
