"""float16 under ``numba.njit``, which has none. It is only stored: arithmetic is in float32."""

import math
from typing import Any

import numpy as np
from numba.core import types
from numba.core.typeconv import Conversion


class Half(types.Float):
    def can_convert_to(self, context: Any, other: Any) -> Any:
        ranks = {types.float32: Conversion.promote, types.float64: Conversion.safe}
        return Conversion.safe if isinstance(other, types.Complex) else ranks.get(other)

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.unsafe if isinstance(other, types.Integer | types.Float) else None

    def unify(self, context: Any, other: Any) -> Any:
        return context.unify_pairs(types.float32, other)


HALF = Half("float16")


def value_of(bits: np.uint16) -> np.float32:
    magnitude, sign = np.uint32(bits & 0x7FFF), -1.0 if bits & 0x8000 else 1.0
    if magnitude < 0x400:
        return np.float32(sign * magnitude * 2.0**-24)
    rebias = 127 - 15 if magnitude < 0x7C00 else 255 - 31
    return np.float32(sign * np.uint32((rebias << 23) + (magnitude << 13)).view(np.float32))


def bits_of(value: float) -> np.uint16:
    """It rounds to nearest, with ties to even."""
    size, sign = abs(value), 0x8000 if math.copysign(1.0, value) < 0 else 0
    if not size < 65520:
        return np.uint16(sign | 0x7C00 if size == size else 0x7FFF)
    exponent = max((int(np.float64(size).view(np.int64)) >> 52) - 1023, -14)
    # A mantissa that rounds up to 2048 carries into the exponent by itself.
    mantissa = int(np.rint(size * 2.0**24 / (1 << exponent + 14)))
    return np.uint16(sign | ((exponent + 14) << 10) + mantissa)
