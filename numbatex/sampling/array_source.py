"""Reading taps from an ordinary array, and adding into them.

No coordinate reaches memory outside the array. A NaN coordinate counts as far below it.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from numbatex.ir.program import (
    F32,
    F64,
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
from numbatex.sampling.stencil import Source, Stencil, Taps, split
from numbatex.spec.formats import part_dtype

#: Beyond any array, and far enough from the limits of int64 to add a tap's offset to.
_FAR = 2.0**62
#: A vector atomic may reach this many floats past those that it changes.
_RUN_MARGIN = 3


def precision_of(dtype: np.dtype) -> np.dtype:
    return F64 if part_dtype(dtype).itemsize == 8 else F32


class ArraySource(Source):
    """Lists are in the order x, y, z, which is the reverse of the array's axes."""

    def __init__(
        self,
        p: Program,
        array: ArrayValue,
        coordinates: list[Value],
        modes: Sequence[str],
        border: Sequence[Value] = (),
    ) -> None:
        self.p, self.array, self.modes = p, array, modes
        self.dtype = precision_of(array.kind.dtype)
        self.border = [part.to(self.dtype) for part in border]
        self.sizes = [arrays.extent(p, array, axis) for axis in reversed(range(len(modes)))]
        self.floors, self.fractions = [], []
        for coordinate in coordinates:
            # A float32 could not tell the elements of a long axis apart, so a float64 stays one.
            floor, fraction = split(p, coordinate.to(np.result_type(coordinate.dtype, self.dtype)))
            self.floors.append(floor)
            self.fractions.append(fraction.to(self.dtype))

    def _all_inside(self, offsets: range, row_margin: int = 0) -> list[Comparison]:
        """They are compared as floats, so that a NaN fails."""
        tests: list[Comparison] = []
        for axis, (floor, size) in enumerate(zip(self.floors, self.sizes)):
            margin, exact_up_to = row_margin * (axis == 0), 2 ** (np.finfo(floor.dtype).nmant + 1)
            end = self.p.compute("min", size - (offsets[-1] + margin), exact_up_to)
            end = end.to(I32) if floor.dtype == F32 else end  # Most GPUs convert 64 bits slowly.
            tests += [(floor, "ge", margin - offsets[0]), (floor, "lt", end.to(floor.dtype))]
        return tests

    def _inner_index(self) -> list[Value]:
        """Of tap 0, in NumPy order. Its upper half is known to be zero, which saves multiplies."""
        return [(f.to(U32) if f.dtype == F32 else f).to(I64) for f in reversed(self.floors)]

    def _near_edge(
        self,
        offsets: range,
        touch: Callable[[list[dict[int, Value]]], list[Value]],
        outside: Callable[[], list[Value]] = list,
    ) -> list[Value]:
        """Call ``touch`` with each axis's indices, unless no tap lies in the array."""
        p = self.p
        firsts = [
            p.compute("min", p.compute("max", floor, -_FAR), _FAR).to(I64) + offsets[0]
            for floor in self.floors
        ]
        reached: list[Comparison] = [(size, "gt", 0) for size in self.sizes]
        for mode, first, size in zip(self.modes, firsts, self.sizes):
            if mode == "border":
                reached += [(first, "gt", -len(offsets)), (first, "lt", size)]

        def indices(mode: str, first: Value, size: Value) -> dict[int, Value]:
            return dict(zip(offsets, addressing.resolve_run(p, mode, first, len(offsets), size)))

        def inside() -> list[Value]:
            return touch(list(map(indices, self.modes, firsts, self.sizes)))

        return p.branch(p.all_hold(reached), inside, outside)

    def _in_bounds(self, index: Sequence[Value]) -> list[Comparison]:
        axes = zip(self.modes, index, self.sizes)
        return [(i, "below", size) for mode, i, size in axes if mode == "border"]

    def gather(self, stencil: Stencil) -> list[Value]:
        p, offsets = self.p, stencil.offsets
        keys = [key[::-1] for key in itertools.product(offsets, repeat=len(self.modes))]

        def interior() -> list[Value]:
            index = self._inner_index()
            return stencil.apply({k: arrays.load(p, self.array, index, k[::-1]) for k in keys})

        def edge(places: list[dict[int, Value]]) -> list[Value]:
            # A tap in the border reads the nearest element, and then discards it.
            nearest = [
                {k: addressing.resolve(p, "clamp", i, size) for k, i in place.items()}
                if mode == "border"
                else place
                for mode, place, size in zip(self.modes, places, self.sizes)
            ]
            taps: Taps = {}
            for key in keys:
                index = [place[k] for place, k in zip(nearest, key)]
                parts = [part.to(self.dtype) for part in arrays.load(p, self.array, index[::-1])]
                if tests := self._in_bounds([place[k] for place, k in zip(places, key)]):
                    flag = p.all_hold(tests)
                    parts = [p.where(flag, "ne", 0, *pair) for pair in zip(parts, self.border)]
                taps[key] = parts
            return stencil.apply(taps)

        outside = partial(stencil.apply_to_constant, self.border)
        flag = p.all_hold(self._all_inside(offsets))
        return p.branch(flag, interior, partial(self._near_edge, offsets, edge, outside))

    def scatter(self, stencil: Stencil, value: Sequence[Value]) -> None:
        """The transpose of :meth:`gather`: add the value, times each weight, to the taps."""
        p, offsets = self.p, stencil.offsets
        value = [part.to(self.dtype) for part in value]

        def one_by_one(places: list[dict[int, Value]]) -> list[Value]:
            for key, weight in stencil.weights().items():
                index = [place[k] for place, k in zip(places, key)]
                flag = p.all_hold([(weight, "ne", 0), *self._in_bounds(index)])
                arrays.atomic_add(p, self.array, index[::-1], flag, [v * weight for v in value])
            return []

        def by_rows() -> None:
            index, taps = self._inner_index(), stencil.weights().items()
            for outer, row in itertools.groupby(taps, lambda tap: tap[0][1:]):
                terms = [p.where(w, "eq", 0, -0.0, v * w) for _, w in row for v in value]
                arrays.atomic_add_run(p, self.array, index, (*outer[::-1], offsets[0]), terms)

        anywhere = partial(self._near_edge, offsets, one_by_one)
        if part_dtype(self.array.kind.dtype) != F32:
            anywhere()
            return
        margin = -(-_RUN_MARGIN // len(value))
        flag = p.all_hold(self._all_inside(offsets, margin) + arrays.takes_runs(p, self.array))
        p.branch(flag, partial(arrays.with_vector_atomics, p, by_rows), anywhere)

    def packed(self, channels: Sequence[Value]) -> Symbol:
        return ComplexValue(*channels) if len(channels) > 1 else channels[0]
