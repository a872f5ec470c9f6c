"""Making texels, and their arithmetic where Python itself runs it."""

import operator
from collections.abc import Callable
from typing import Any, SupportsFloat

from numbatex.device.evaluate import simulate
from numbatex.ir.texel import TEXELS
from numbatex.rules import arithmetic
from numbatex.rules.operations import intrinsic


@intrinsic(arithmetic.make)
def texel(
    x: SupportsFloat,
    y: SupportsFloat,
    z: SupportsFloat | None = None,
    w: SupportsFloat | None = None,
) -> Any:
    """A float32 texel of 2 to 4 channels, such as the zero that a sum starts from."""
    return simulate(texel, x, y, z, w)


def _method(function: Callable[..., Any], reflected: bool) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: simulate(function, other, self)
    return lambda *operands: simulate(function, *operands)


for _texel_class in TEXELS.values():
    _texel_class.__array_ufunc__ = None  # Else np.float32(2) * texel would give an array.
    _texel_class.__neg__ = _method(operator.neg, False)
    for _name in ("add", "sub", "mul", "truediv"):
        setattr(_texel_class, f"__{_name}__", _method(getattr(operator, _name), False))
        setattr(_texel_class, f"__r{_name}__", _method(getattr(operator, _name), True))
