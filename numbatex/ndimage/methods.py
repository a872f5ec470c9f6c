"""The checks of a call's order, mode, constant and bound on memory."""

import math
import operator
from typing import Any

import numpy as np

from numbatex.ndimage import kinds
from numbatex.ndimage.resampler import Method
from numbatex.sampling import boundaries
from numbatex.spec import checks


def checked_order(order: Any, lowest: int = 0) -> int:
    if not lowest <= order <= 5:
        raise RuntimeError(f"spline order {order} is not supported: pass {lowest} to 5.")
    return operator.index(order)


def checked_mode(mode: object) -> str:
    if not isinstance(mode, str) or mode not in boundaries.MODES:
        raise RuntimeError(
            f"boundary mode {mode!r} is not supported: use {checks.listing(boundaries.MODES)}."
        )
    return str(mode)


def checked_method(
    order: Any, mode: object, cval: Any, prefilter: object, dtype: np.dtype
) -> Method:
    order = checked_order(order)
    mode = checked_mode(mode)
    cval = kinds.small_on_host(cval)
    if isinstance(cval, str) or (dtype.kind != "c" and isinstance(cval, complex)):
        raise TypeError(f"cval={cval!r} does not suit an input of {dtype}: pass a real number.")
    return Method(order, mode, complex(cval) if dtype.kind == "c" else float(cval), bool(prefilter))


def checked_max_memory(max_memory: object) -> int | None:
    if max_memory is None:
        return None
    if isinstance(max_memory, float) and math.isfinite(max_memory):  # Such as 2e9.
        max_memory = int(max_memory)
    nbytes = checks.integer("max_memory", max_memory)
    if nbytes <= 0:
        raise ValueError(f"max_memory={nbytes} is too small: pass a number of bytes, or None.")
    return nbytes
