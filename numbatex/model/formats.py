"""Texel formats: stored bits to values, and the rounding of a border colour."""

import math
from typing import Any

import numpy as np

from numbatex.internals.numba import scalar

from .floats import SMALLEST_HALF, last_place, truncate
from .primitives import float_of_bits, greatest, load_8, load_16, load_32, single
from .state import BORDER_TEXEL, FLOAT, HALF, INTEGER, SNORM, SRGB, UNORM, State, Work


def srgb_to_linear_table() -> np.ndarray[Any, np.dtype[np.float32]]:
    """What the texture unit returns for each of the 256 sRGB codes.

    Each run of eight codes shares the exponent of its last, and has 8 bits below that.
    """
    codes = np.arange(256)
    encoded = codes / 255
    exact = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    step = 2.0 ** np.maximum(np.frexp(exact[codes | 7])[1] - 8, -14)
    return np.asarray(np.round(exact / step) * step, np.float32)


SRGB_TABLE = srgb_to_linear_table().astype(np.float64)


def channel_kinds(dtype: np.dtype[Any], channels: int, read: str, srgb: bool) -> list[int]:
    if dtype.kind == "f":
        return [FLOAT if dtype.itemsize == 4 else HALF] * 4
    if read != "normalized":
        return [INTEGER] * 4
    if srgb:  # the last of two or four channels is alpha
        return [SRGB if channel < max(channels - 1, 1) else UNORM for channel in range(4)]
    return [SNORM if dtype.kind == "i" else UNORM] * 4


def stored_border(color: float, dtype: np.dtype[Any], kind: int) -> float:
    """One channel of a border colour, as `load` would return it from a texel."""
    if kind == INTEGER:
        return float(color)
    color = single(color)
    if kind == FLOAT or (kind == HALF and not math.isfinite(color)):
        return color
    if kind == HALF:
        color = min(max(color, -65504.0), 65504.0)
        return truncate(color, max(last_place(color, 11), SMALLEST_HALF))
    color = 0.0 if math.isnan(color) else min(max(color, -1.0 if kind == SNORM else 0.0), 1.0)
    if kind == SRGB:
        encoded = color * 12.92 if color <= 0.0031308 else 1.055 * color ** (1 / 2.4) - 0.055
        return float(round(encoded * 255))
    largest = np.iinfo(dtype).max
    magnitude = truncate(abs(color), 1 / (16 * (largest + 1)))
    return float(math.ceil(magnitude * largest - 0.5) * (-1 if color < 0 else 1))


@scalar
def kind_of(unit: State, work: Work, channel: int) -> int:
    return FLOAT if work.is_float32 else unit.kind[channel]


@scalar
def load(unit: State, work: Work, texel: int, channel: int) -> float:
    """One channel of the texel at a byte offset: a float's value, or an integer's."""
    if texel == BORDER_TEXEL:
        return unit.border[channel]
    size, kind = 4 if work.is_float32 else unit.channel_bytes, kind_of(unit, work, channel)
    at = texel + channel * size
    bits = load_32(unit, at) if size == 4 else load_16(unit, at) if size == 2 else load_8(unit, at)
    negative = bits >> (8 * size - 1)
    if kind == HALF:
        magnitude = bits & 0x7FFF
        if magnitude < 0x400:
            return float((-SMALLEST_HALF if negative else SMALLEST_HALF) * magnitude)
        rebias = 127 - 15 if magnitude < 0x7C00 else 255 - 31
        bits = (negative << 31) + (rebias << 23) + (magnitude << 13)
    elif kind != FLOAT:
        return float(bits - (negative << (8 * size)) if unit.signed else bits)
    return float_of_bits(bits)


@scalar
def read_texel(unit: State, work: Work, texel: int) -> None:
    """Set the results to one texel, which does not pass through the filter."""
    for channel in range(work.channels):
        value, kind = load(unit, work, texel, channel), kind_of(unit, work, channel)
        if kind == SRGB:
            value = SRGB_TABLE[int(value)]
        elif kind >= UNORM:
            value = single(
                greatest(value / ((1 << (8 * unit.channel_bytes - unit.signed)) - 1), -1.0)
            )
        work.result[channel] = value
