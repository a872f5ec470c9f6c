"""The taps at a coordinate of an ordinary array, under CUDA's address modes.

No coordinate reaches memory outside the array. A NaN coordinate counts as far below it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from numbatex.ir.kinds import Channels
from numbatex.ir.program import (
    F32,
    I32,
    I64,
    U32,
    ArrayValue,
    Comparison,
    ComplexValue,
    Program,
    Symbol,
    Value,
)
from numbatex.rules import addressing, arrays
from numbatex.sampling.precision import working_precision
from numbatex.sampling.sources import Bounded, Elements, Interior, Landing, Source, extents
from numbatex.sampling.stencil import Stencil, split
from numbatex.spec.formats import part_dtype

#: Beyond any array, and far enough from the limits of int64 to add a tap's offset to.
_FAR = 2.0**62
#: A vector atomic may reach this many floats past those that it changes.
_RUN_MARGIN = 3


def precision_of(dtype: np.dtype) -> np.dtype:
    """An integer of 32 bits is read as a float32, as it is from a texture."""
    return working_precision(F32 if dtype in (I32, U32) else dtype)


class ArraySource(Source):
    """Lists are in the order x, y, z, which is the reverse of the array's axes.

    A value, and the border, has one number for each channel, or two if the array is complex.
    """

    def __init__(
        self,
        p: Program,
        array: ArrayValue,
        coordinates: list[Value],
        modes: Sequence[str],
        border: Sequence[Value] = (),
        channels: Channels | None = None,
    ) -> None:
        self.p, self.array, self.modes, self.channels = p, array, modes, channels
        self.dtype = precision_of(array.kind.dtype)
        self.border = [part.to(self.dtype) for part in border]
        axes = [a for a in reversed(range(array.kind.ndim)) if not channels or a != channels.axis]
        sizes = extents(p, array)
        self.sizes = [sizes[axis] for axis in axes]
        self._count = channels.count if channels else 1
        self.elements = Elements(p, array, axes, lambda part: part.to(self.dtype))
        self.floors, self.fractions = [], []
        for coordinate in coordinates:
            # A float32 could not tell the elements of a long axis apart, so a float64 stays one.
            floor, fraction = split(p, coordinate.to(np.result_type(coordinate.dtype, self.dtype)))
            self.floors.append(floor)
            self.fractions.append(fraction.to(self.dtype))

    def keep_only_border(self) -> None:
        """From now on each element reads as 0, and the border as 1."""
        self.elements = replace(self.elements, convert=lambda _: self.p.constant(0, self.dtype))
        self.border = [self.p.constant(1, self.dtype) for _ in self.border]

    def _by_channel(self, numbers: Sequence[Value]) -> list[Sequence[Value]]:
        width = len(numbers) // self._count
        return [numbers[c * width : (c + 1) * width] for c in range(self._count)]

    def _channel_indices(self) -> list[Value]:
        """Each is for the one axis, if there is any, along which no taps lie."""
        return [Value(self.p, I64, channel) for channel in range(self._count)]

    def _all_inside(self, offsets: range, row_margin: int = 0) -> list[Comparison]:
        """They are compared as floats, so that a NaN fails."""
        tests: list[Comparison] = []
        for axis, (floor, size) in enumerate(zip(self.floors, self.sizes)):
            margin, exact_up_to = row_margin * (axis == 0), 2 ** (np.finfo(floor.dtype).nmant + 1)
            end = self.p.compute("min", size - (offsets[-1] + margin), exact_up_to)
            end = end.to(I32) if floor.dtype == F32 else end  # Most GPUs convert 64 bits slowly.
            tests += [(floor, "ge", margin - offsets[0]), (floor, "lt", end.to(floor.dtype))]
        return tests

    def _interior(self) -> list[Source]:
        # The upper half of each index is known to be zero, which saves multiplies.
        index = [(f.to(U32) if f.dtype == F32 else f).to(I64) for f in reversed(self.floors)]
        elements, ndim = self.elements, self.array.kind.ndim
        return [
            Interior(elements, elements.placed(index[::-1], [channel] * ndim))
            for channel in self._channel_indices()
        ]

    def _landings(self, mode: str, first: Value, offsets: range, size: Value) -> dict[int, Landing]:
        run = zip(offsets, addressing.resolve_run(self.p, mode, first, len(offsets), size))
        if mode != "border":
            return {k: Landing(index) for k, index in run}
        return {
            k: Landing(addressing.resolve(self.p, "clamp", index, size), [(index, "below", size)])
            for k, index in run
        }

    def _near_edge(
        self,
        offsets: range,
        touch: Callable[[list[Source]], list[Value] | None],
        outside: Callable[[], list[Value]] = list,
    ) -> list[Value]:
        """Call ``touch`` with each channel's taps, unless none of them lies in the array."""
        p = self.p
        firsts = [
            p.compute("min", p.compute("max", floor, -_FAR), _FAR).to(I64) + offsets[0]
            for floor in self.floors
        ]
        axes = list(zip(self.modes, firsts, self.sizes))
        reached: list[Comparison] = [(size, "gt", 0) for size in self.sizes]
        for mode, first, size in axes:
            if mode == "border":
                reached += [(first, "gt", -len(offsets)), (first, "lt", size)]

        def inside() -> list[Value] | None:
            landings = [self._landings(mode, first, offsets, size) for mode, first, size in axes]
            indices = ([Landing(c)] * self.array.kind.ndim for c in self._channel_indices())
            pairs = zip(indices, self._by_channel(self.border))
            return touch([Bounded(self.elements, i, landings, border) for i, border in pairs])

        return p.branch(p.all_hold(reached), inside, outside)

    def sample(self, stencil: Stencil) -> list[Value]:
        def sampled(channels: list[Source]) -> list[Value]:
            shared = stencil.shared()
            return [number for taps in channels for number in taps.sample(shared)]

        outside = partial(stencil.apply_to_constant, self.border)
        return self.p.branch(
            self.p.all_hold(self._all_inside(stencil.offsets)),
            lambda: sampled(self._interior()),
            lambda: self._near_edge(stencil.offsets, sampled, outside),
        )

    def scatter(self, stencil: Stencil, value: Sequence[Value]) -> None:
        p, offsets = self.p, stencil.offsets
        value = [part.to(self.dtype) for part in value]

        def spread(channels: list[Source]) -> None:
            shared = stencil.shared()
            for taps, parts in zip(channels, self._by_channel(value)):
                taps.scatter(shared, parts)

        def by_rows() -> None:
            arrays.with_vector_atomics(p, lambda: spread(self._interior()))

        def one_by_one() -> None:
            self._near_edge(offsets, spread)

        has_rows = self.elements.axes[0] == self.array.kind.ndim - 1
        if part_dtype(self.array.kind.dtype) != F32 or not has_rows:
            return one_by_one()
        margin = -(-_RUN_MARGIN // len(arrays.part_dtypes(self.array)))
        flag = p.all_hold(self._all_inside(offsets, margin) + arrays.takes_runs(p, self.array))
        p.branch(flag, by_rows, one_by_one)

    def per_coordinate(self, slope: Value, axis: int) -> Value:
        return slope

    def packed(self, channels: Sequence[Value]) -> Symbol:
        each = [ComplexValue(*n) if len(n) > 1 else n[0] for n in self._by_channel(channels)]
        return tuple(each) if self.channels else each[0]
