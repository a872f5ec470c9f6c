"""What the CPU's loops for ``grid_sample`` share. They take a vector of samples at a time.

The taps of a sample lie in its *cell*: a box as wide as the basis, which is moved inside the image
if it would stick out. So every sample's taps are at the same offsets from its cell's corner.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial, reduce
from operator import add
from typing import Generic, NamedTuple

import numpy as np
from llvmlite import ir

from numbatex import disk_cache
from numbatex.compilers.lanes import Lanes, Memory
from numbatex.internals.numba import PlainCode
from numbatex.ir.program import I32, I64, Value
from numbatex.sampling import grids
from numbatex.sampling.grids import Place, Sampling
from numbatex.sampling.positions import Values
from numbatex.sampling.windows import Number


class Form(NamedTuple):
    """All that a loop is compiled for."""

    plan: Sampling
    lanes: int
    #: Of a cell, with x first. The image may be narrower than the basis.
    widths: tuple[int, ...]
    #: Whether a sample's coordinates lie side by side, and the samples end to end.
    has_packed_grid: bool
    image: np.dtype
    upstream: np.dtype | None = None
    #: How many channels are handled as one.
    group: int = 1
    #: Whether those of one texel are followed at once by those of the next.
    has_packed_rows: bool = False
    #: Of the sums that make the image's gradient.
    sums: np.dtype | None = None
    #: This many samples are located at a time, and then read from each block of channels in turn.
    run: int = 0
    has_quick_gathers: bool = False


class Strides(NamedTuple, Generic[Number]):
    """In elements. A grid's coordinates count as its channels, and an image's x as its samples."""

    batch: Number
    channel: Number
    sample: Number


class Sizes(NamedTuple, Generic[Number]):
    workers: Number
    batch: Number
    channels: Number
    samples: Number
    depth: Number
    height: Number
    width: Number
    #: The image's strides.
    z_step: Number
    y_step: Number
    aligned: Number
    #: How many channels are finished before the next are begun.
    block: Number
    #: The bytes that each worker has of the scratch memory.
    scratch: Number
    #: Whether the result already holds zeros.
    is_zeroed: Number


class Kernel:
    """It writes a function of the first and the last worker, and of the address of some int64s.

    Those are a flag that it may set, the addresses of the result, the scratch memory, the image,
    the grid and the upstream gradient, the strides of the last three, and then the ``Sizes``.
    """

    def __init__(self, form: Form, p: Lanes, first: Value, end: Value, words: Memory) -> None:
        self.form, self.plan, self.p, self.workers, self.flag = (
            form,
            form.plan,
            p,
            (first, end),
            words,
        )
        numbers = ((words + k).load() for k in itertools.count(1))
        self.out, self.scratch, image, grid, upstream = itertools.islice(numbers, 5)
        self.image, self.grid = p.at(image, form.image), p.at(grid, self.plan.dtype)
        self.upstream = p.at(upstream, form.upstream or form.image)
        self.image_strides, self.grid_strides, self.upstream_strides = (
            Strides(*itertools.islice(numbers, len(Strides._fields))) for _ in range(3)
        )
        self.sizes = sizes = Sizes(*itertools.islice(numbers, len(Sizes._fields)))
        self.shape = p.with_shape([sizes.depth, sizes.height, sizes.width])
        self.extents = grids.sizes_of(self.plan, p, self.shape)

    def write(self) -> None:
        raise NotImplementedError

    @contextmanager
    def pieces(self, count: Value, unit: int, most: Value | int) -> Iterator[Values]:
        """The workers share out the batch, whose members have ``count`` of something each.

        A piece is a member's index, a start and an end, which are at most ``most`` apart.
        """
        p, each = self.p, (count + (unit - 1)) / unit
        start, stop = (each * self.sizes.batch * k / self.sizes.workers for k in self.workers)
        longest = p.compute("min", each, most / unit)
        with p.loop(start, stop, lambda: taken) as position:
            member = position / each
            low = position - member * each
            taken = p.compute("min", p.compute("min", each - low, stop - position), longest)
            yield member, low * unit, p.compute("min", (low + taken) * unit, count)

    @contextmanager
    def vectors(self, start: Value | int, stop: Value, count: Value) -> Iterator[Values]:
        """The last of ``count`` elements' vectors moves back to end with them, and repeats some."""
        with self.p.loop(start, stop, self.form.lanes) as first:
            yield self.p.compute("min", first, count - self.form.lanes), first - start

    def sheet(self, dtype: np.dtype, count: int, fields: int = 1) -> Memory:
        """Records for a run of samples. A vector that has moved back may start before the run."""
        margin = self.form.lanes * fields
        return self.p.local(dtype, margin + count * fields) + margin

    def along_samples(self, start: Memory, step: Value, first: Value) -> Value:
        p, lanes, row = self.p, self.form.lanes, start + first * step
        held = p.local(row.dtype, lanes)
        p.either(
            p.all_hold([(step, "eq", 1)]),
            lambda: held.store(row.load(lanes)),
            lambda: held.store(row.gather([step * lane for lane in range(lanes)])[0]),
        )
        return grids.widened(p, held.load(lanes))

    def place(self, member: Value, first: Value) -> Place:
        p, axes, strides = self.p, self.plan.axes, self.grid_strides
        start = self.grid + member * strides.batch
        if self.form.has_packed_grid:
            numbers = (start + first * axes).load_records(self.form.lanes, axes)
            given = tuple(grids.widened(p, number) for number in numbers)
        else:
            rows = (start + strides.channel * axis for axis in range(axes))
            given = tuple(self.along_samples(row, strides.sample, first) for row in rows)
        return grids.place_of(self.plan, p, given, self.shape, self.sizes.aligned)

    def corner(self, indices: Sequence[Sequence[Value]]) -> list[Value]:
        """Of the cell that holds those of each axis's taps that are inside."""
        p = self.p
        lowest = (reduce(partial(p.compute, "min"), row) for row in indices)
        return [
            p.compute("min", p.compute("max", low, 0), extent - width)
            for low, extent, width in zip(lowest, self.extents, self.form.widths)
        ]


def offset_of(index: Sequence[Value], steps: Sequence[Value]) -> Value:
    return reduce(add, (i * step.to(I32) for i, step in zip(index, steps)))


def _compiled(kernel: Callable[..., Kernel], form: Form) -> PlainCode:
    word, module = ir.IntType(64), ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [word] * 3), PlainCode.NAME)
    p = Lanes(function)
    first, end, words = (p.value(argument, I64) for argument in function.args)
    kernel(form, p, first, end, p.at(words, I64)).write()
    p.builder.ret_void()
    return PlainCode.of(module)


@cache
def code_for(kernel: Callable[..., Kernel], form: Form) -> PlainCode:
    key = repr((disk_cache.toolchain(True), kernel, form))
    return disk_cache.kept(key, partial(_compiled, kernel, form))
