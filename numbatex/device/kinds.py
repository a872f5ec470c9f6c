"""The kinds of Python values, matching what a compiler would infer for them."""

import enum
from typing import Any, cast

import numpy as np
from numba.cuda import types

from numbatex.device.integers import StoredInteger
from numbatex.handle import Handle
from numbatex.internals.numba_cuda import as_dtype
from numbatex.ir import kinds
from numbatex.ir.kinds import Constant, Group, Kind
from numbatex.ir.texel import is_texel


def items(value: Any) -> Any:
    """The parts of a tuple, or of one of the simulator's vectors."""
    if isinstance(value, Group):
        return value.items
    return value if isinstance(value, tuple) else value.as_list()


def _named_dtype(value: Any) -> np.dtype | None:
    if isinstance(value, types.Type):
        return as_dtype(value)
    if isinstance(value, type) and issubclass(value, np.generic | int | float | complex):
        return np.dtype(value)
    return value if isinstance(value, np.dtype) else None


def kind_of(value: Any, constant: bool = False) -> Kind:
    if isinstance(value, Handle):
        return value._description
    if isinstance(value, Constant | Group | kinds.Foreign):
        return value
    if value is None or isinstance(value, str | kinds.Omitted):
        return Constant(cast(str | int | None, value))
    if isinstance(value, enum.Enum):
        return kinds.OTHER
    if isinstance(value, int | float | complex | np.number | np.bool_):
        dtype = value.dtype if isinstance(value, StoredInteger) else np.dtype(type(value))
        return Constant(int(value.real)) if constant and dtype.kind in "iu" else dtype
    if isinstance(value, tuple) or hasattr(type(value), "as_list"):
        return Group(tuple(kind_of(item, constant) for item in items(value)), is_texel(value))
    if (named := _named_dtype(value)) is not None:
        return Constant(named)
    if isinstance(value, slice):
        return kinds.SLICE
    return _array_kind(value) if hasattr(value, "ndim") else kinds.OTHER


def _array_kind(array: Any) -> Kind:
    dtype, flags = array.dtype, getattr(array, "flags", None)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biufc" or not dtype.isnative:
        return kinds.OTHER_ARRAY
    if not getattr(flags, "aligned", True):
        return kinds.OTHER_ARRAY
    return kinds.Array(dtype, array.ndim, getattr(flags, "writeable", True))
