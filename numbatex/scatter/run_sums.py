"""The CPU's loops for the image's gradient. One worker sums a plane, in the samples' order."""

from functools import partial, reduce
from operator import add, mul

from numbatex.compilers.lanes import Memory
from numbatex.ir.program import F32, F64, I32, I64, U8, U32, Value
from numbatex.sampling import grids
from numbatex.sampling.sources import unsigned
from numbatex.sampling.stencil import keys_of
from numbatex.scatter.run_code import Kernel, offset_of

#: The weights of a run of samples are found first, and then serve each channel.
_WEIGHTS_PER_RUN = 1024
#: A float32 sum of this many terms is within 1e-5 of the sum of their magnitudes.
MOST_TERMS = 128


class Sums(Kernel):
    """It sums in float64, in scratch memory, where a group's channels lie side by side."""

    def write(self) -> None:
        p, form, sizes = self.p, self.form, self.sizes
        self._keys = keys_of(list(map(range, form.widths)))
        self._steps = p.constant(1, I64), sizes.width, sizes.width * sizes.height
        self.size = self._steps[2] * sizes.depth
        # Only whole vectors are stored, so the sheets must hold a whole number of them.
        run = _WEIGHTS_PER_RUN // max(len(self._keys), 4) // form.lanes * form.lanes
        self.offsets, self.are_inside = (self.sheet(dtype, run) for dtype in (I32, U32))
        self._weights = [self.sheet(form.sums or F64, run) for _ in self._keys]
        self._factors = self.sheet(form.sums or F64, run, form.group)
        self.own = self.scratch + self.workers[0] * sizes.scratch
        with self.pieces(sizes.channels, form.group, sizes.block) as (member, low, high):
            out = p.at(self.out, self.plan.work) + (member * sizes.channels + low) * self.size
            sums = self.cleared(out, high - low)
            with p.loop(0, sizes.samples, run) as start:
                count = p.compute("min", sizes.samples - start, run)
                with self.vectors(start, start + count, sizes.samples) as (first, _):
                    self._weigh(member, first, first - start)
                self.check(count)
                with p.loop(low, high, form.group) as channel:
                    plane = sums + (channel - low) * self.size
                    self._deposit(member, channel, high - 1, start, count, plane)
            self.finish(sums, out, high - low)

    def cleared(self, out: Memory, channels: Value) -> Memory:
        sums, group = self.p.at(self.own, F64), self.form.group
        sums.clear((channels + (group - 1)) / group * group * self.size)
        return sums

    def check(self, count: Value) -> None:
        """A run has been weighed, and is about to be added."""

    def finish(self, sums: Memory, out: Memory, channels: Value) -> None:
        p, lanes, group = self.p, self.form.lanes, self.form.group
        with (
            p.loop(0, channels, group) as channel,
            self.vectors(0, self.size, self.size) as (first, _),
        ):
            records = sums + (channel * self.size + first * group)
            for k, total in enumerate(records.load_records(lanes, group, out.dtype)):
                (out + (p.compute("min", channel + k, channels - 1) * self.size + first)).store(
                    total
                )

    def _weigh(self, member: Value, first: Value, number: Value) -> None:
        p, plan, lanes = self.p, self.plan, self.form.lanes
        place = self.place(member, first)
        axes = grids.footprint(plan, p, self.shape, place, self.sizes.aligned)[: plan.axes]
        corner, rows = self.corner([indices for indices, _ in axes]), []
        for (indices, weights), low, width in zip(axes, corner, self.form.widths):
            taps = [(index - low, weight) for index, weight in zip(indices, weights)]
            landed = (
                [p.where(at, "eq", k, weight, 0) for at, weight in taps] for k in range(width)
            )
            rows.append([reduce(add, weights) for weights in landed])
        for key, sheet in zip(self._keys, self._weights):
            (sheet + number).store(reduce(mul, (row[k] for row, k in zip(rows, key))), lanes)
        (self.offsets + number).store(offset_of(corner, self._steps))
        magnitudes = (reduce(add, (p.compute("abs", weight) for weight in row)) for row in rows)
        (self.are_inside + number).store(p.all_hold([(x, "ne", 0) for x in magnitudes]))

    def _deposit(
        self, member: Value, channel: Value, last: Value, start: Value, count: Value, sums: Memory
    ) -> None:
        """A group that is short of channels repeats its last one."""
        p, group, strides = self.p, self.form.group, self.upstream_strides
        upstream, spoilt = (
            self.upstream + member * strides.batch,
            p.local(self.plan.work, self.form.lanes),
        )
        rows = [
            upstream + p.compute("min", channel + k, last) * strides.channel for k in range(group)
        ]
        spoilt.store(p.constant(0, spoilt.dtype), self.form.lanes)
        with self.vectors(start, start + count, self.sizes.samples) as (first, _):
            factors = [
                self.along_samples(row, strides.sample, first).to(spoilt.dtype) for row in rows
            ]
            (self._factors + (first - start) * group).store_records(self.form.lanes, factors)
            spoilt.store(p.fma(reduce(add, factors), 0, spoilt.load(self.form.lanes)))
        lanes = group if group > 1 else None
        steps = [step * group for step in self._steps[1:]]
        starts = {key[1:]: sums.row(key[1:], steps) for key in self._keys if not key[0]}

        def add_to_taps(are_finite: bool) -> None:
            with p.loop(0, count) as number:
                offset = unsigned((self.offsets + number).load()) * group
                factor = (self._factors + number * group).load(lanes)
                for key, sheet in zip(self._keys, self._weights):
                    total, weight = (
                        starts[key[1:]] + offset + key[0] * group,
                        (sheet + number).load(),
                    )
                    # A tap of no weight gets not even a NaN.
                    part = factor if are_finite else p.where(weight, "eq", 0, 0, factor)
                    total.store(p.fma(part, weight, total.load(lanes)))

        are_finite = p.all_hold([(spoilt.load(self.form.lanes), "eq", 0)])
        p.either(are_finite, partial(add_to_taps, True), partial(add_to_taps, False))


class SumsInPlace(Sums):
    """It sums in the result. If float32 could lose too much by that, it sets the flag and stops.

    The scratch memory, whose size is a power of two, counts the samples in each cell. Cells may
    share a counter, which can only raise a false alarm.
    """

    def cleared(self, out: Memory, channels: Value) -> Memory:
        p = self.p
        with p.when(p.all_hold([(self.sizes.is_zeroed, "eq", 0)])):
            out.clear(channels * self.size)
        if out.dtype == F32:
            p.at(self.own, U8).clear(self.sizes.scratch)
        return out

    def check(self, count: Value) -> None:
        if self.plan.work != F32:
            return
        p, lanes, counters = self.p, self.form.lanes, self.p.at(self.own, U8)
        slots, seen = p.local(I32, _WEIGHTS_PER_RUN), p.local(U8, 1)
        mask = self.sizes.scratch.to(I32) - 1
        with p.loop(0, count, lanes) as number:
            # Neighbours keep neighbouring counters, and a column does not fall on just a few.
            offsets = (self.offsets + number).load(lanes)
            mixed = offsets + p.compute("shr", offsets, 10) * 0x9E3779
            (slots + number).store(p.compute("and", mixed, mask))
        seen.store(p.constant(0, U8))
        with p.loop(0, count) as number:
            counter = counters + unsigned((slots + number).load())
            counter.store(samples := counter.load() + (self.are_inside + number).load().to(U8))
            seen.store(p.compute("or", seen.load(), samples))
        with p.when(p.all_hold([(seen.load(), "ge", MOST_TERMS // self.plan.taps)])):
            self.flag.store(p.constant(1, I64))
            p.builder.ret_void()

    def finish(self, sums: Memory, out: Memory, channels: Value) -> None:
        return
