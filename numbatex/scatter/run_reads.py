"""The CPU's loops that read the image: for the samples, and for the grid's gradient."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from numbatex.compilers.lanes import Memory
from numbatex.ir.program import I64, Value
from numbatex.sampling import grids
from numbatex.sampling.bases import Basis, Row
from numbatex.sampling.grids import Place
from numbatex.sampling.positions import Values
from numbatex.sampling.sources import Source, unsigned
from numbatex.sampling.stencil import Stencil, Taps, keys_of, summed
from numbatex.scatter.run_code import Kernel, offset_of

#: For each axis and tap, how far it is from the cell's corner. None if no cell had to be moved.
_Shifts = Sequence[Values] | None


class _Shifted(NamedTuple):
    """A basis that is applied to a row of a cell. A tap that is not in that row is zero."""

    basis: Basis
    offsets: range
    shifts: Values

    def derivative(self, row: Row, order: int) -> Value:
        taps = dict(zip(self.basis.offsets, row.values()))
        for tap, shift in zip(self.basis.offsets, self.shifts):
            found: Any = 0
            for position, value in row.items():
                found = self.basis.p.where(shift, "eq", position, value, found)
            taps[tap] = found
        return self.basis.derivative(taps, order)


@dataclass(frozen=True)
class _Cell(Source):
    texels: Taps
    widths: tuple[int, ...]
    shifts: _Shifts

    def sample(self, stencil: Stencil) -> list[Value]:
        shifts = self.shifts or [()] * len(self.widths)
        bases: Any = [
            _Shifted(stencil.basis(stencil.p, t), range(width), shift)
            for t, width, shift in zip(stencil.fractions, self.widths, shifts)
        ]
        return summed(self.texels, bases, stencil.derivatives)


class _Vector(NamedTuple):
    """Samples from ``first`` on, and the channels from ``low`` to ``high``."""

    member: Value
    first: Value
    low: Value
    high: Value
    #: How many samples of its run would come before it, had it not moved back.
    number: Value
    place: Place
    corners: Memory
    #: It loads them.
    shifts: Callable[[], _Shifts]
    is_unshifted: Value


class _Reads(Kernel):
    def _noted(self, value: Value, number: Value) -> Memory:
        sheet = self.p.local(value.dtype, self.form.run + 16)
        (sheet + number).store(value, self.form.lanes)
        return sheet

    def _steps(self) -> Values:
        group, x_step = self.form.group, self.image_strides.sample
        x_step = self.p.constant(group, I64) if self.form.has_packed_rows else x_step
        return x_step, self.sizes.y_step, self.sizes.z_step

    @contextmanager
    def located(self) -> Iterator[_Vector]:
        """Short loops let the CPU overlap more of their rounds, so locating has one of its own."""
        p, plan, sizes, lanes = self.p, self.plan, self.sizes, self.form.lanes
        with self.pieces(sizes.samples, lanes, self.form.run) as (member, start, stop):
            with self.vectors(start, stop, sizes.samples) as (first, number):
                note = partial(self._noted, number=number)
                floors, fractions, slopes, is_number = self.place(member, first)
                pairs = zip(floors, self.extents)
                taps = [
                    list(grids.taps_of(plan, p, *pair, sizes.aligned).values()) for pair in pairs
                ]
                corner = self.corner(taps)
                shifts = [[index - low for index in row] for row, low in zip(taps, corner)]
                tests = [(shift, "eq", k) for row in shifts for k, shift in enumerate(row)]
                corners = note(offset_of(corner, self._steps()))
                flags = note(is_number), note(p.everywhere(p.all_hold(tests)))
                sheets = [list(map(note, row)) for row in (fractions, slopes, *shifts)]

            def recalled(rows: Sequence[Sequence[Memory]]) -> list[Values]:
                return [tuple((sheet + number).load(lanes) for sheet in row) for row in rows]

            with (
                p.loop(0, sizes.channels, sizes.block) as low,
                self.vectors(start, stop, sizes.samples) as (first, number),
            ):
                high = p.compute("min", low + sizes.block, sizes.channels)
                fractions, slopes = recalled(sheets[:2])
                place = (), fractions, slopes, (flags[0] + number).load(lanes)
                yield _Vector(
                    *(member, first, low, high, number, place, corners + number),
                    partial(recalled, sheets[2:]),
                    (flags[1] + number).load(),
                )

    def for_channels(self, vector: _Vector, use: Callable[[Value, Value, Source], None]) -> None:
        """``use`` takes a channel, a flag that is set unless it has had that one, and its taps."""
        read = partial(self._read, vector, use)
        if min(self.form.widths) < len(self.plan.basis.offsets) or self.plan.taps == 1:
            return read(vector.shifts())
        self.p.either(vector.is_unshifted, lambda: read(None), lambda: read(vector.shifts()))

    def _read(
        self, vector: _Vector, use: Callable[[Value, Value, Source], None], shifts: _Shifts
    ) -> None:
        p, form, sizes, strides = self.p, self.form, self.sizes, self.image_strides
        at_once = form.widths[0] if form.has_packed_rows else 1
        length = at_once * form.group
        if form.has_quick_gathers and length * form.image.itemsize in (4, 8):
            gather = partial(Memory.gather_at_once, offsets=vector.corners.load(form.lanes))
        else:
            offsets = [unsigned((vector.corners + lane).load()) for lane in range(form.lanes)]
            gather = partial(Memory.gather, offsets=offsets)
        starts = keys_of([range(0, form.widths[0], at_once), *map(range, form.widths[1:])])
        with p.loop(vector.low, vector.high, form.group) as wanted:
            first = (
                p.compute("min", wanted, sizes.channels - form.group) if form.group > 1 else wanted
            )
            plane = self.image + (vector.member * strides.batch + first * strides.channel)
            texels: list[Taps] = [{} for _ in range(form.group)]
            for x, *outer in starts:
                row = plane.row((x, *outer), self._steps())
                for k, value in enumerate(gather(row, length=length)):
                    texels[k % form.group][x + k // form.group, *outer] = [grids.widened(p, value)]
            for k, cell in enumerate(texels):
                is_new = p.all_hold([(first + k, "ge", wanted)])
                use(first + k, is_new, _Cell(cell, form.widths, shifts))


class Samples(_Reads):
    def write(self) -> None:
        p, plan, sizes = self.p, self.plan, self.sizes
        out = p.at(self.out, plan.result or plan.dtype)

        def store(channel: Value, is_new: Value, cell: Source) -> None:
            row = out + (vector.member * sizes.channels + channel) * sizes.samples
            (row + vector.first).store(grids.sample_of(plan, p, cell, vector.place))

        with self.located() as vector:
            self.for_channels(vector, store)


class Slopes(_Reads):
    def write(self) -> None:
        p, plan, lanes, strides = self.p, self.plan, self.form.lanes, self.upstream_strides
        totals = [p.local(plan.work, lanes) for _ in range(plan.axes)]
        between_blocks = [p.local(plan.work, self.form.run) for _ in range(plan.axes)]

        def add(channel: Value, is_new: Value, cell: Source) -> None:
            row = self.upstream + (vector.member * strides.batch + channel * strides.channel)
            factor = self.along_samples(row, strides.sample, vector.first)
            before = tuple(total.load(lanes) for total in totals)
            after = grids.add_slopes_of(plan, p, before, factor, cell, vector.place)
            for total, old, new in zip(totals, before, after):
                total.store(p.where(is_new, "ne", 0, new, old))

        def set_aside() -> None:
            for total, kept in zip(totals, between_blocks):
                (kept + vector.number).store(total.load(lanes))

        def finish() -> None:
            sums = tuple(total.load(lanes) for total in totals)
            sample = vector.member * self.sizes.samples + vector.first
            out = p.at(self.out, plan.dtype) + sample * plan.axes
            out.store_records(lanes, grids.grid_gradient(plan, p, sums, vector.place))

        with self.located() as vector:
            for total, kept in zip(totals, between_blocks):
                total.store(p.where(vector.low, "eq", 0, 0, (kept + vector.number).load(lanes)))
            self.for_channels(vector, add)
            p.either(p.all_hold([(vector.high, "eq", self.sizes.channels)]), finish, set_aside)
