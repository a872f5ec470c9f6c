"""The arguments of ``shared_array`` and ``dynamic_shared_array``."""

import math
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from numbatex.errors import KernelMisuseError
from numbatex.ir.kinds import Constant, Group, Kind, words
from numbatex.spec.limits import STATIC_SHARED_BYTES, WIDEST_ACCESS

_MOST_ALIGNMENT = 1024
_LARGER = "use nt.dynamic_shared_array with nt.allow_dynamic_shared"


@dataclass(frozen=True)
class SharedLayout:
    dtype: np.dtype
    #: None stands for an extent that is known only at run time.
    shape: tuple[int | None, ...]
    #: What ``alignment=`` asks for.
    least_alignment: int = 1

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(extent or 0 for extent in self.shape)

    @property
    def alignment(self) -> int:
        """Of a static buffer: as wide as costs no padding, so that accesses can be merged."""
        return max(
            self.least_alignment, _alignment(self.dtype), math.gcd(self.nbytes, WIDEST_ACCESS)
        )


def _refuse(name: str, message: str) -> NoReturn:
    raise KernelMisuseError(f"{name}: {message}")


def _dtype(kind: Kind) -> np.dtype | None:
    if not isinstance(kind, Constant) or not isinstance(kind.value, np.dtype | str):
        return None
    try:
        return np.dtype(kind.value)
    except TypeError:
        return None


def _integer(name: str, what: str, kind: Kind) -> int | None:
    if isinstance(kind, Constant) and isinstance(kind.value, int):
        return kind.value
    if not isinstance(kind, np.dtype) or kind.kind not in "iu":
        _refuse(name, f"{what} must be an integer, got {words(kind)}. Divide with //, not /.")
    return None


def _layout(name: str, dtype: Kind, shape: Kind) -> SharedLayout:
    element = _dtype(dtype)
    if element is None and _dtype(shape) is not None:
        _refuse(
            name,
            f"the order is (dtype, shape), unlike cuda.shared.array; got {words(dtype)} and then "
            f"{words(shape)}. Swap them, or pass dtype= and shape= by keyword.",
        )
    if element is None or element.hasobject or not element.itemsize or not element.isnative:
        _refuse(name, f"dtype must be a constant one that an array can hold, got {words(dtype)}.")
    items = shape.items if isinstance(shape, Group) else (shape,)
    extents = tuple(_integer(name, "each extent of the shape", item) for item in items)
    if not extents or any(extent is not None and extent < 1 for extent in extents):
        _refuse(
            name,
            f"shape {extents} is not positive: every extent must be at least 1. For memory "
            "sized at the launch, give nt.dynamic_shared_array the shape that you need.",
        )
    require_loadable(name, element, 0 if extents == (1,) * len(extents) else element.itemsize)
    return SharedLayout(element, extents)


def require_loadable(name: str, dtype: np.dtype, *offsets: int) -> None:
    """``offsets`` are the steps by which an element or a field lies past the buffer's start."""
    if dtype.subdtype and dtype.base.kind == "b":
        _refuse(name, "a record's field is an array of bools, which Numba cannot load. Use uint8.")
    if dtype.subdtype:
        require_loadable(name, dtype.base, *offsets, dtype.base.itemsize)
    elif dtype.fields:
        for field, offset, *_ in dtype.fields.values():
            require_loadable(name, field, *offsets, offset)
    elif math.gcd(*offsets) % dtype.alignment:
        _refuse(
            name,
            f"the record is packed, so its field of {dtype} is misaligned, and a GPU would fault "
            "on it. Make the dtype with np.dtype([...], align=True).",
        )


def _checked_alignment(layout: SharedLayout, given: Kind) -> SharedLayout:
    if given == Constant(None):
        return layout
    number = _integer("shared_array", "alignment", given)
    if number is None or not 0 < number <= _MOST_ALIGNMENT or number & number - 1:
        _refuse(
            "shared_array",
            f"alignment must be a constant power of two up to {_MOST_ALIGNMENT}, got "
            f"{words(given)}. It counts bytes.",
        )
    return replace(layout, least_alignment=number)


def static_layout(dtype: Kind, shape: Kind, alignment: Kind) -> SharedLayout:
    layout = _checked_alignment(_layout("shared_array", dtype, shape), alignment)
    if None in layout.shape:
        _refuse(
            "shared_array",
            f"extent {layout.shape.index(None)} of the shape is not constant. Build it from "
            "literals, globals and closure variables, or use nt.dynamic_shared_array.",
        )
    if layout.nbytes > STATIC_SHARED_BYTES:
        _refuse(
            "shared_array",
            f"shape {layout.shape} of {layout.dtype} takes {layout.nbytes} bytes, over the static "
            f"limit of {STATIC_SHARED_BYTES} (48 KiB). Make it smaller, or {_LARGER}.",
        )
    return layout


def require_static_total(nbytes: int) -> None:
    if nbytes > STATIC_SHARED_BYTES:
        _refuse(
            "shared_array",
            f"this kernel's static arrays take {nbytes} bytes together, over the limit of "
            f"{STATIC_SHARED_BYTES} (48 KiB). Make them smaller, or {_LARGER}.",
        )


def _alignment(dtype: np.dtype) -> int:
    """What the widest load of an element, or of a field of it, may assume."""
    if dtype.fields:
        return max(_alignment(field[0].base) for field in dtype.fields.values())
    return dtype.alignment


def dynamic_layout(dtype: Kind, shape: Kind, offset: Kind) -> SharedLayout:
    name = "dynamic_shared_array"
    layout = _layout(name, dtype, shape)
    start, step = _integer(name, "offset", offset) or 0, layout.dtype.alignment
    if start < 0 or start % step:
        _refuse(
            name,
            f"offset={start} is not aligned for {layout.dtype}: it counts bytes, and must be "
            f"0 or a positive multiple of {step}. Round it up, or put the widest dtype first.",
        )
    return layout
