"""Making texels, and their arithmetic where Python itself runs it."""

import builtins
import dis
import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn, SupportsFloat

import numpy as np

from numbatex.device import integers
from numbatex.device.evaluate import simulate
from numbatex.errors import KernelMisuseError
from numbatex.ir.texel import NO_TUPLE_ARITHMETIC, TEXELS, is_texel
from numbatex.rules import arithmetic
from numbatex.rules.operations import BINARY, intrinsic


@intrinsic(arithmetic.make)
def texel(
    x: SupportsFloat,
    y: SupportsFloat,
    z: SupportsFloat | None = None,
    w: SupportsFloat | None = None,
) -> Any:
    """Make a float32 texel from 2 to 4 numbers, such as the zero that a sum starts from.

    ``nt.texel(*t[:3])`` turns a slice of a texel, which is a plain tuple, back into a texel.
    """
    return simulate(texel, x, y, z, w)


class _Slice(tuple[Any, ...]):
    """Some of a texel's channels. No compiler multiplies a tuple, where Python would repeat it."""

    __slots__, __array_ufunc__ = (), None

    def _refuse(self, other: object) -> NoReturn:
        raise KernelMisuseError(NO_TUPLE_ARITHMETIC)

    def __add__(self, other: Any) -> Any:
        if is_texel(other):
            return NotImplemented
        return _Slice((*self, *other)) if isinstance(other, tuple) else self._refuse(other)

    def __radd__(self, other: Any) -> Any:
        return _Slice((*other, *self)) if isinstance(other, tuple) else self._refuse(other)


def _unless_texel(self: _Slice, other: object) -> Any:
    return NotImplemented if is_texel(other) else self._refuse(other)


def _item(self: Any, index: Any) -> Any:
    found = tuple.__getitem__(self, index)
    return _Slice(found) if type(index) is slice else found


def _method(function: Callable[..., Any], reflected: bool) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: simulate(function, other, self)
    return lambda *operands: simulate(function, *operands)


def _ordering(name: str) -> Callable[..., Any]:
    def compare(self: Any, other: Any) -> Any:
        caller = sys._getframe(1)
        if dis.opname[caller.f_code.co_code[caller.f_lasti]] != "COMPARE_OP":
            raise TypeError(
                "Python's own min and max would order whole texels, and not each channel. Call "
                "them in a kernel, a shader or a numba.njit function, or on each channel."
            )
        return getattr(tuple, name)(self, other)

    return compare


_NUMPY_NAMES = {"sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}
_NUMPY_NAMES |= {"floordiv": "floor_divide", "mod": "remainder"}
_NUMPY_NAMES |= {"lshift": "left_shift", "rshift": "right_shift"}
_NUMPY_NAMES |= {name: f"bitwise_{name}" for name in ("and", "or", "xor")}
_UFUNCS = {getattr(np, _NUMPY_NAMES.get(n, n)): getattr(operator, f"__{n}__") for n in BINARY}


def _ufunc(self: Any, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
    """NumPy comes here for ``np.float32(2) * texel``, and for ``row += texel``."""
    if method != "__call__" or ufunc not in _UFUNCS:
        return NotImplemented
    return simulate(_UFUNCS[ufunc], *(x[()] if type(x) is np.ndarray else x for x in operands))


for _name in BINARY.keys() - {"add"}:
    setattr(_Slice, f"__{_name}__", _unless_texel)
    setattr(_Slice, f"__r{_name}__", _unless_texel)
for _class in TEXELS.values():
    _class.__array_ufunc__, _class.__getitem__, _class.__abs__ = _ufunc, _item, _method(abs, False)
    _class.__lt__, _class.__gt__ = _ordering("__lt__"), _ordering("__gt__")
    for _name in ("neg", "pos", "invert", *BINARY):
        setattr(_class, f"__{_name}__", _method(getattr(operator, f"__{_name}__"), False))
    for _name in BINARY:
        setattr(_class, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), True))


def _extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    def by_channel(*operands: Any, **options: Any) -> Any:
        if len(operands) > 1 and not options and any(map(is_texel, operands)):
            if len(operands) > 3:
                raise KernelMisuseError(f"{function.__name__} takes up to three texels or numbers.")
            return simulate(function, *operands)
        return function(*operands, **options)

    return by_channel


def _is_small_integer(number: object) -> bool:
    return isinstance(number, np.integer) and number.itemsize < 8


def _sum(items: Any, *start: Any, **options: Any) -> Any:
    # A shader adds channels by its own rules, which its integers follow here already.
    adds_channels = is_texel(items) and not integers.state.in_shader
    if type(items) is _Slice:  # A compiler widens small integers before it adds them.
        items = [np.int64(x) if _is_small_integer(x) else x for x in items]
    adds_texels = isinstance(items, tuple) and items and all(map(is_texel, items))
    if (adds_channels or adds_texels) and not options:
        return simulate(sum, items, *start)
    return sum(items, *start, **options)


#: What a simulated function sees. Python's own three cannot be told how to treat a texel.
KERNEL_BUILTINS = vars(builtins) | {"min": _extreme(min), "max": _extreme(max), "sum": _sum}
