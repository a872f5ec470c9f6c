"""The filter's arithmetic: weighted sums, each in its format's own precision.

The unit weighs a batch of up to four footprints, then adds the batch to its total.
"""

import math

from numbatex.internals.numba import scalar

from .floats import SMALLEST_HALF, SMALLEST_NORMAL, flush, last_place, truncate
from .formats import SRGB_TABLE, kind_of, load
from .primitives import exponent_of, float_of_bits, floor, greatest, inverse, power_of_two, single
from .state import BATCH, FLOAT, HALF, INTEGER, ONE, SNORM, SRGB, UNUSED, State, Work

# The filter's NaN has every bit of its payload set, in the precision of the texels.
FLOAT_NAN, HALF_NAN = float_of_bits(0x7FFFFFFF), float_of_bits(0x7FFFE000)


@scalar
def start(work: Work, channel: int) -> None:
    # Sums start from -0, which is the only zero that leaves the sign of another alone.
    work.total[channel], work.grid[channel] = -0.0, 0.0
    for place in range(BATCH):
        work.batch[channel * BATCH + place] = -0.0


@scalar
def _set_aside_special_values(work: Work, kind: int) -> tuple[float, float]:
    """Returns the sum of the values that are not finite, and the largest of the rest."""
    values, total, largest = work.value, -0.0, 0.0
    for i in range(4):
        value = flush(values[i])
        if not abs(value) < math.inf:  # it spreads even if its weight was rounded to 0
            total, value = total + value, 0.0
        elif work.weight[i] == 0 and value != 0:  # it only keeps a sum of 0 from being negative
            value = 0.0
        largest = greatest(largest, abs(value))
        values[i] = SRGB_TABLE[int(value)] if kind == SRGB else value
    return total, largest


@scalar
def weigh(unit: State, work: Work, channel: int) -> tuple[float, float]:
    """One channel of the footprint's weighted sum, and the grid that a total of it is cut to."""
    kind, values, weights = kind_of(unit, work, channel), work.value, work.weight
    total, largest, is_ordinary = -0.0, 0.0, kind != SRGB
    for i in range(4):
        value = values[i] = (
            -0.0 if weights[i] == UNUSED else load(unit, work, work.texel[i], channel)
        )
        is_ordinary &= (weights[i] > 0) & (abs(value) >= SMALLEST_NORMAL)
        largest = greatest(largest, abs(value))
    if not is_ordinary or largest == math.inf:
        total, largest = _set_aside_special_values(work, kind)

    # Floats and sRGB colours are summed as integers, aligned to the largest.
    step, grid = 1.0, 0.0
    if kind <= SRGB:
        bits = 28 if kind == FLOAT else 15 if kind == HALF else 8
        if kind == SRGB:
            largest = SRGB_TABLE[int(largest) | 7]
        exponent = exponent_of(greatest(largest, 2.0**-14 if kind == HALF else SMALLEST_NORMAL))
        step = power_of_two(exponent - bits)
        # The total's own exponent grows in steps of four.
        grid = power_of_two(((exponent + 2) & -4) - bits - 2)
    for i in range(4):
        total += truncate(values[i], step) * greatest(weights[i], 0)
    return total, grid


@scalar
def on_grid(value: float, grid: float) -> float:
    return floor(value * inverse(grid)) * grid if grid else value


@scalar
def add_batch(work: Work, channel: int, scale: float) -> None:
    """Move a channel's batch, times `scale`, into its total."""
    grid = work.grid[channel]
    total = on_grid(work.total[channel], grid)
    for place in range(channel * BATCH, (channel + 1) * BATCH):
        total += on_grid(work.batch[place] * scale, grid)
        work.batch[place] = -0.0
    work.total[channel] = total


@scalar
def finish(unit: State, work: Work, channel: int, total: float) -> float:
    """Round a channel's total to its result."""
    kind = kind_of(unit, work, channel)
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
