"""The filter's arithmetic: weighted sums, each in its format's own precision.

The unit weighs a batch of up to four footprints, then adds the batch to its total.
"""

import math

from .floats import SMALLEST_HALF, SMALLEST_NORMAL, flush, last_place, truncate
from .formats import SRGB_TABLE, load
from .primitives import (
    exponent_of,
    float_of_bits,
    floor,
    greatest,
    power_of_two,
    single,
)
from .state import BATCH, FLOAT, HALF, INTEGER, ONE, SNORM, SRGB, UNUSED, State, Work, scalar

# The filter's NaN has every bit of its payload set, in the precision of the texels.
FLOAT_NAN, HALF_NAN = float_of_bits(0x7FFFFFFF), float_of_bits(0x7FFFE000)


@scalar
def start(work: Work, channel: int) -> None:
    # Sums start from -0, which is the only zero that leaves the sign of another alone.
    work.total[channel], work.grid[channel] = -0.0, 0.0
    for place in range(BATCH):
        work.batch[channel * BATCH + place] = -0.0


@scalar
def weigh(unit: State, work: Work, channel: int, place: int) -> None:
    """Put one channel of the footprint's weighted sum at a place in the batch."""
    kind, values, weights = unit.kind[channel], work.value, work.weight
    total, largest = -0.0, 0.0
    for i in range(4):
        value = -0.0 if weights[i] == UNUSED else flush(load(unit, work.texel[i], channel))
        if not math.isfinite(value):  # it spreads even if its weight was rounded to 0
            total, value = total + value, 0.0
        elif weights[i] == 0 and value != 0:  # it only keeps a sum of 0 from being negative
            value = 0.0
        largest = greatest(largest, abs(value))
        values[i] = SRGB_TABLE[int(value)] if kind == SRGB else value

    # Floats and sRGB colours are summed as integers, aligned to the largest.
    step = 1.0
    if kind <= SRGB:
        bits = 28 if kind == FLOAT else 15 if kind == HALF else 8
        if kind == SRGB:
            largest = SRGB_TABLE[int(largest) | 7]
        exponent = exponent_of(greatest(largest, 2.0**-14 if kind == HALF else SMALLEST_NORMAL))
        step = power_of_two(exponent - bits)
        # The total's own exponent grows in steps of four.
        grid = power_of_two(((exponent + 2) & -4) - bits - 2)
        work.grid[channel] = greatest(work.grid[channel], grid)
    for i in range(4):
        total += truncate(values[i], step) * greatest(weights[i], 0)
    work.batch[channel * BATCH + place] = total


@scalar
def add_batch(work: Work, channel: int, scale: float) -> None:
    """Move a channel's batch, times `scale`, into its total."""
    total, grid = work.total[channel], work.grid[channel]
    if grid:
        total = floor(total / grid) * grid
    for place in range(channel * BATCH, (channel + 1) * BATCH):
        part = work.batch[place] * scale
        total += floor(part / grid) * grid if grid else part
        work.batch[place] = -0.0
    work.total[channel] = total


@scalar
def finish(unit: State, work: Work, channel: int) -> float:
    """Round a channel's total to its result."""
    kind, total = unit.kind[channel], work.total[channel]
    mean = total / ONE
    if kind <= SRGB:
        if math.isnan(mean):
            return FLOAT_NAN if kind == FLOAT else HALF_NAN
        step = (
            last_place(mean, 24) if kind == FLOAT else greatest(last_place(mean, 11), SMALLEST_HALF)
        )
        return flush(truncate(mean + math.copysign(step / 2, mean), step))
    if kind == INTEGER:
        return floor(mean + 0.5)
    if unit.channel_bytes == 1:  # widen to 16 bits: times 65535 / 255, or nearly 32767 / 127
        mean = total + total / 128 + floor(total / 4096) / 8 if kind == SNORM else mean * 257
    return single(greatest(floor(mean + 0.5) / (32767 if kind == SNORM else 65535), -1.0))
