"""The record that describes one texture to the compiled code, and the constants in it."""

from typing import Any

import numpy as np

MAX_LEVELS = 32
ONE = 256  # weights, fractions of a texel and levels of detail are all counted in 256ths
BORDER_TEXEL = -1  # stands for an index, or a byte offset, outside the texture
BATCH = 4  # footprints that are rounded together
UNUSED = -1  # the weight of a corner that is not read

CLAMP, BORDER, WRAP, MIRROR = range(4)
ADDRESS_MODES = {"clamp": CLAMP, "border": BORDER, "wrap": WRAP, "mirror": MIRROR}

# How a channel is decoded and filtered. Those up to SRGB are filtered as floats.
FLOAT, HALF, SRGB, INTEGER, UNORM, SNORM = range(6)

SAMPLE, GATHER, FETCH = range(3)

STATE = np.dtype(
    [
        # The addresses of the compiled entry points, through which compiled callers reach them.
        ("fetch_entry", "u8"),
        ("gradient_entry", "u8"),
        ("address", "u8"),
        ("length", "i8"),
        ("axes", "i8"),
        ("cubemap", "?"),
        ("layers", "i8"),
        ("levels", "i8"),
        ("offset", "i8", MAX_LEVELS),
        ("pitch", "i8", MAX_LEVELS),
        ("width", "i8", MAX_LEVELS),
        ("height", "i8", MAX_LEVELS),
        ("depth", "i8", MAX_LEVELS),
        ("xy_scale", "f8", MAX_LEVELS),  # 2 ** the fractional bits of a normalized coordinate
        ("z_scale", "f8", MAX_LEVELS),
        ("channel_bytes", "i8"),
        ("texel_bytes", "i8"),
        ("signed", "?"),
        ("channels", "i8"),
        ("kind", "i8", 4),
        ("border", "f8", 4),
        ("address_x", "i8"),
        ("address_y", "i8"),
        ("address_z", "i8"),
        ("normalized", "?"),
        ("linear", "?"),
        ("mip_linear", "?"),
        ("filtered", "?"),  # whether even a single texel passes through the filter
        ("seamless", "?"),
        ("lod_bias", "i8"),
        ("min_lod", "i8"),
        ("max_lod", "i8"),
        ("max_log_ratio", "i8"),
    ],
    align=True,
)
#: Scratch space for one fetch. It is on the stack, so any number of threads can share a texture.
WORK = np.dtype(
    [
        ("is_float32", "?"),  # a constant of the entry point, which the compiler follows
        ("channels", "i8"),
        ("texel", "i8", 4),  # for each corner of a footprint: its byte offset,
        ("weight", "i8", 4),  # its weight
        ("value", "f8", 4),  # and the value of one channel
        ("batch", "f8", 4 * BATCH),  # for each channel: the footprints not yet in the total,
        ("total", "f8", 4),  # the weighted sum so far
        ("grid", "f8", 4),  # and the worth of its last bit, or 0 if it is exact
        ("result", "f8", 4),
    ],
    align=True,
)

State = Any  # one STATE record
Work = Any  # one WORK record
Memory = np.ndarray[Any, np.dtype[np.uint8]]
Vector = tuple[float, float, float]
