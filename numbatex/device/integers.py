"""Integers in a simulated shader, whose arithmetic must give int64's results."""

import operator
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from numbatex.ir.texel import is_texel


class StoredInteger(int):
    """A value read from a texel or an array. It knows its dtype, but computes as Python's do."""

    dtype: np.dtype

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        """NumPy would take it for an int64, and so widen a float32 beside it."""
        plain = (int(x) if isinstance(x, StoredInteger) else x for x in operands)
        return getattr(ufunc, method)(*plain, **options)


def _method(apply: Callable[[Any, Any], Any], reflected: bool) -> Callable[[Any, Any], Any]:
    def method(self: int, other: Any) -> Any:
        other = int(other) if isinstance(other, StoredInteger) else other
        return apply(other, int(self)) if reflected else apply(int(self), other)

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(StoredInteger, f"__{_name}__", _method(getattr(operator, _name), False))
    setattr(StoredInteger, f"__r{_name}__", _method(getattr(operator, _name), True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(StoredInteger, f"__{_name}__", _method(getattr(operator, _name), False))


def widened(value: Any) -> Any:
    """A value with each of NumPy's integers in it, but for uint64, as a ``StoredInteger``."""
    if isinstance(value, tuple):
        items = map(widened, value)
        return type(value)(*items) if is_texel(value) else tuple(items)
    if not isinstance(value, np.integer) or value.dtype == np.uint64:
        return value
    stored = StoredInteger(value)
    stored.dtype = value.dtype
    return stored


class _State(threading.local):
    in_shader = False


state = _State()
