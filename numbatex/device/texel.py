"""Making texels, and their arithmetic where Python itself runs it."""

import builtins
import dis
import operator
import sys
from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any, SupportsFloat

import numpy as np

from numbatex.device import integers
from numbatex.device.evaluate import simulate
from numbatex.device.vectors import has_vectors, is_vector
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

    def __add__(self, other: Any) -> Any:
        if is_texel(other):
            return NotImplemented
        if isinstance(other, tuple):
            return _Slice((*self, *other))
        return _of_slice(self, operator.add, False, other)

    def __radd__(self, other: Any) -> Any:
        if isinstance(other, tuple):
            return _Slice((*other, *self))
        return _of_slice(self, operator.add, True, other)


def _as_vectors(operands: Sequence[Any]) -> list[Any]:
    return [np.array(x) if isinstance(x, tuple) else x for x in operands]


def _meets_a_vector(operands: Sequence[Any]) -> bool:
    return any(map(is_vector, operands)) and has_vectors()


def _of_slice(self: _Slice, function: Callable[..., Any], reflected: bool, other: object) -> Any:
    if is_texel(other):
        return NotImplemented
    if not _meets_a_vector([other]):
        raise KernelMisuseError(NO_TUPLE_ARITHMETIC)
    return function(*_as_vectors((other, self) if reflected else (self, other)))


def _item(self: Any, index: Any) -> Any:
    found = tuple.__getitem__(self, index)
    return _Slice(found) if type(index) is slice else found


def _method(function: Callable[..., Any], reflected: bool) -> Callable[..., Any]:
    def method(*given: Any) -> Any:
        operands = given[::-1] if reflected else given
        if _meets_a_vector(operands):
            return function(*_as_vectors(operands))
        return simulate(function, *operands)

    return method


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
    is_operator = method == "__call__" and ufunc in _UFUNCS
    if has_vectors() and (not is_operator or any(map(is_vector, operands))):
        return getattr(ufunc, method)(*_as_vectors(operands), **options)
    if not is_operator:
        return NotImplemented
    return simulate(_UFUNCS[ufunc], *(x[()] if type(x) is np.ndarray else x for x in operands))


for _name in {*BINARY, "matmul"} - {"add"}:
    _function = getattr(operator, f"__{_name}__")
    setattr(_Slice, f"__{_name}__", partialmethod(_of_slice, _function, False))
    setattr(_Slice, f"__r{_name}__", partialmethod(_of_slice, _function, True))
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
