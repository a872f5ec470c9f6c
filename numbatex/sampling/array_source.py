"""The taps at a coordinate of an ordinary array, under CUDA's address modes.

No coordinate reaches memory outside the array. A NaN coordinate counts as far below it.
"""

import math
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
from numbatex.sampling import held_rows, texel_adds, texel_reads
from numbatex.sampling.precision import working_precision
from numbatex.sampling.sources import Bounded, Elements, Interior, Landing, Source, extents
from numbatex.sampling.stencil import Stencil, split
from numbatex.spec.formats import part_dtype

#: Beyond any array, and far enough from the limits of an index to add a tap's offset to.
_FAR = {I32: 1.5 * 2**30, I64: 2.0**62}
#: A vector atomic may reach this many floats past those that it changes.
_RUN_MARGIN = 3
#: From this many channels on, a path of its own for the interior would save little and double the
#: code. They also fill a sector of a GPU's cache, and so are read together.
_MANY_CHANNELS = 8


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
        # Where the taps repeat, even the farthest index counts.
        is_short = p.known.is_small and set(modes).isdisjoint(addressing.REPEATING)
        self._index_dtype = I32 if is_short else I64
        self.sizes = [sizes[axis].to(self._index_dtype) for axis in axes]
        self._count = channels.count if channels else 1
        self.elements = Elements(p, array, axes, lambda part: part.to(self.dtype))
        self._has_channels_last = self._count > 1 and array.kind.ndim - 1 not in axes
        self._has_fours = (
            self._has_channels_last and array.kind.dtype == F32 and not self._count % 4
        )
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

    def _split(self, numbers: Sequence[Value], run: int = 1) -> list[Sequence[Value]]:
        """Into those of each run of channels."""
        width = len(numbers) // self._count * run
        return [numbers[i * width : (i + 1) * width] for i in range(self._count // run)]

    def _first_channels(self, run: int) -> list[Value]:
        """Each is for the one axis, if there is any, along which no taps lie."""
        return [Value(self.p, I64, channel) for channel in range(0, self._count, run)]

    def _all_inside(self, offsets: range, row_margin: int = 0) -> list[Comparison]:
        """They are compared as floats, so that a NaN fails."""
        tests: list[Comparison] = []
        for axis, (floor, size) in enumerate(zip(self.floors, self.sizes)):
            margin, exact_up_to = row_margin * (axis == 0), 2 ** (np.finfo(floor.dtype).nmant + 1)
            end = size - (offsets[-1] + margin)
            end = self.p.compute("min", end, min(exact_up_to, np.iinfo(end.dtype).max))
            end = end.to(I32) if floor.dtype == F32 else end  # Most GPUs convert 64 bits slowly.
            tests += [(floor, "ge", margin - offsets[0]), (floor, "lt", end.to(floor.dtype))]
        return tests

    def _interior(self, elements: Elements) -> list[Interior]:
        # The upper half of each index is known to be zero, which saves multiplies.
        index = [(f.to(U32) if f.dtype == F32 else f).to(I64) for f in reversed(self.floors)]
        ndim = self.array.kind.ndim
        return [
            Interior(elements, elements.placed(index[::-1], [channel] * ndim))
            for channel in self._first_channels(elements.run)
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
        elements: Elements,
        offsets: range,
        touch: Callable[[list[Bounded]], list[Value] | None],
        outside: Callable[[], list[Value]] = list,
    ) -> list[Value]:
        """Call ``touch`` with the taps of each run of channels, unless no tap lies in the array."""
        p, far = self.p, _FAR[self._index_dtype]
        firsts = [
            p.compute("min", p.compute("max", floor, -far), far).to(self._index_dtype) + offsets[0]
            for floor in self.floors
        ]
        axes = list(zip(self.modes, firsts, self.sizes))
        reached: list[Comparison] = [(n, "gt", 0) for n in self.sizes if not p.known.is_small]
        for mode, first, size in axes:
            if mode == "border":
                reached += [(first, "gt", -len(offsets)), (first, "lt", size)]

        def inside() -> list[Value] | None:
            landings = [self._landings(mode, first, offsets, size) for mode, first, size in axes]
            channels, ndim = self._first_channels(elements.run), self.array.kind.ndim
            pairs = zip(channels, self._split(self.border, elements.run))
            return touch([Bounded(elements, [Landing(c)] * ndim, landings, b) for c, b in pairs])

        return p.branch(p.all_hold(reached), inside, outside) if reached else inside() or []

    def sample(self, stencil: Stencil) -> list[Value]:
        p, elements = self.p, self.elements
        if self._has_fours:
            is_packed = p.all_hold(arrays.has_aligned_rows(p, self.array))
            run = math.gcd(self._count, _MANY_CHANNELS)
            elements = replace(elements, run=run, is_packed=is_packed)

        def sampled(channels: Sequence[Source]) -> list[Value]:
            shared = stencil.shared()
            return [number for taps in channels for number in taps.sample(shared)]

        outside = partial(stencil.apply_to_constant, self.border)
        anywhere = partial(self._near_edge, elements, stencil.offsets, sampled, outside)
        is_shared = self._has_fours and texel_reads.can_share(stencil, self._count)
        if self._count >= _MANY_CHANNELS and not is_shared:
            return anywhere()
        is_inside = p.all_hold(self._all_inside(stencil.offsets))
        if is_shared:
            taps = self._interior(elements)[0]
            return texel_reads.shared_among_lanes(taps, is_inside, stencil, self._count, anywhere)
        return p.branch(is_inside, lambda: sampled(self._interior(elements)), anywhere)

    def scatter(self, stencil: Stencil, value: Sequence[Value]) -> None:
        """The value's numbers are in the order that :meth:`sample` gives."""
        p, array, elements, offsets = self.p, self.array, self.elements, stencil.offsets
        value, along = [part.to(self.dtype) for part in value], elements.axes[0]

        def spread(channels: Sequence[Source]) -> None:
            shared = stencil.shared()
            for taps, parts in zip(channels, self._split(value)):
                taps.scatter(shared, parts)

        def by_runs() -> None:
            if self._has_channels_last:
                return texel_adds.by_runs(self._interior(elements)[0], stencil, value)
            spread(self._interior(elements))

        def by_fours(channels: list[Bounded]) -> None:
            texel_adds.by_fours(channels[0], stencil, value)

        def one_by_one() -> None:
            self._near_edge(elements, offsets, spread)

        if self._has_fours and self._count >= _MANY_CHANNELS:
            self._near_edge(elements, offsets, by_fours)
            return
        has_runs = self._has_channels_last or along == array.kind.ndim - 1
        if part_dtype(array.kind.dtype) != F32 or not has_runs:
            return one_by_one()
        count = self._count if self._has_channels_last else 1
        margin = -(-_RUN_MARGIN // (count * len(arrays.part_dtypes(array))))
        tests = self._all_inside(offsets, margin) + arrays.takes_runs(p, array)
        if self._has_channels_last:
            tests.append((arrays.stride(p, array, along), "eq", count * array.kind.dtype.itemsize))
        p.branch(p.all_hold(tests), partial(arrays.with_vector_atomics, p, by_runs), one_by_one)

    def scatter_holding(
        self, stencil: Stencil, value: Sequence[Value], held: Sequence[Value]
    ) -> list[Value]:
        """It gives the new slots of ``held_rows``. Threads that crowd do better to join terms."""
        p, (taps,), value = self.p, self._interior(self.elements), [x.to(self.dtype) for x in value]
        ask = partial(p.emit, "is_crowded", [arrays.address(p, self.array, taps.index)], [U32])
        (is_crowded,) = arrays.with_vector_atomics(p, ask, lambda: [p.constant(1, U32)])
        tests = self._all_inside(stencil.offsets, _RUN_MARGIN) + arrays.takes_runs(p, self.array)

        def holding() -> list[Value]:
            hold = partial(held_rows.with_terms, taps, stencil, value, held)
            return arrays.with_vector_atomics(p, hold, lambda: held)

        def at_once() -> Sequence[Value]:
            self.scatter(stencil, value)
            return held

        return p.branch(p.all_hold([*tests, (is_crowded, "eq", 0)]), holding, at_once)

    def per_coordinate(self, slope: Value, axis: int) -> Value:
        return slope

    def packed(self, channels: Sequence[Value]) -> Symbol:
        each = [ComplexValue(*n) if len(n) > 1 else n[0] for n in self._split(channels)]
        return tuple(each) if self.channels else each[0]
