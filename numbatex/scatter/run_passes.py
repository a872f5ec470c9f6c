"""The passes of ``grid_sample`` on the CPU: which loop makes each, and how workers share it."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, cast

import numpy as np

from numbatex.internals.numba import PlainCode, cpu_features
from numbatex.ir.program import F32, F64
from numbatex.scatter.grid_passes import Options, Pass, PassSpace
from numbatex.scatter.run_code import Form, Kernel, Sizes, Strides, code_for
from numbatex.scatter.run_reads import Samples, Slopes
from numbatex.scatter.run_sums import MOST_TERMS, Sums, SumsInPlace
from numbatex.spec.geometry import Shape

#: Handing work to another thread costs about as much as this many taps.
_TAPS_PER_WORKER = 1 << 15
#: Locating a sample costs about as much as this many.
_TAPS_PER_SAMPLE = 10
#: Planes that are far apart compete for the cache, so only this many are used at a time.
_PLANES_AT_ONCE = 8
#: Channels that lie side by side fill a cache line in this many.
_CHANNELS_AT_ONCE = 16
#: Channels are loaded and summed in groups of up to this many.
_GROUP = 4
#: A short run's notes stay in the nearest cache. A long one serves several blocks of planes better.
_SHORT_RUN, _LONG_RUN = 256, 1024
#: Sums of this size stay in a core's cache.
_SUMS_BYTES = 1 << 20
#: With fewer terms than this for each texel, a pass over the sums costs more than groups save.
_SPARSE = 0.5


class Job(NamedTuple):
    """One run of a loop; see ``Kernel``."""

    #: Its machine code is freed with it.
    code: PlainCode
    strides: tuple[int, ...]
    sizes: Sizes[int]
    #: Of the result.
    shape: Shape
    dtype: np.dtype


@cache
def _features() -> set[str]:
    return set(cpu_features()[2].split(","))


def _lanes_for(count: int) -> int:
    widths = (16, 8, 1) if "+avx512f" in _features() else (8, 1)
    return next(lanes for lanes in widths if lanes <= count)


def _has_instructions() -> bool:
    """Without these, LLVM would call helpers that a process may lack."""
    return {"+fma", "+f16c"} <= _features() or cpu_features()[0].startswith(("aarch64", "arm64"))


def can_run(shape: Shape, steps: Shape, grid_shape: Shape) -> bool:
    """For an image of that shape and those strides. Offsets within a plane have 31 bits."""
    reach = sum((extent - 1) * step for extent, step in zip(shape[2:], steps[2:]))
    is_narrow = max(reach, math.prod(shape[2:])) < 2**31 and max(*shape, *grid_shape) < 2**30
    return is_narrow and _has_instructions()


def _steps(array: np.ndarray) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


class Jobs(Pass):
    """The samples of the grid and of the upstream gradient must each be evenly spaced."""

    def __init__(self, space: PassSpace, options: Options, threads: int) -> None:
        super().__init__(space, options)
        image, grid, *gradients = cast(list[np.ndarray], space.given)
        (batch, channels, *extents), plan = self._shape, self._plan
        self._threads, count, self._size = threads, math.prod(self._samples[1:]), math.prod(extents)
        batch_step, channel_step, *steps = _steps(image)
        self._image = Strides(batch_step, channel_step, steps[-1])
        by_grid = Strides(*_steps(grid.reshape(batch, count, -1).swapaxes(1, 2)))
        by_upstream = [Strides(*_steps(g.reshape(batch, channels, count))) for g in gradients]
        self._strides = *self._image, *by_grid, *(by_upstream or [Strides(0, 0, 0)])[0]
        self._sizes = Sizes(
            batch=batch,
            channels=channels,
            samples=count,
            depth=math.prod(extents[:-2]),
            height=extents[-2],
            width=extents[-1],
            z_step=steps[0],
            y_step=steps[-2],
            aligned=self._aligned,
            workers=1,
            block=1,
            scratch=0,
            is_zeroed=0,
        )
        self._form = Form(
            plan,
            lanes=_lanes_for(count),
            widths=tuple(min(extent, len(plan.basis.offsets)) for extent in extents[::-1]),
            has_packed_grid=(by_grid.channel, by_grid.sample) == (1, plan.axes),
            image=image.dtype,
            upstream=gradients[0].dtype if gradients else None,
        )

    def _workers(self, taps: int, pieces: int) -> int:
        return max(min(self._threads, pieces, taps // _TAPS_PER_WORKER), 1)

    def _job(
        self,
        kernel: Callable[..., Kernel],
        form: Form,
        sizes: Sizes[int],
        shape: Shape,
        dtype: np.dtype,
    ) -> Job:
        return Job(code_for(kernel, form), self._strides, sizes, shape, dtype)

    def _reading(self, kernel: Callable[..., Kernel], shape: Shape, dtype: np.dtype) -> Job:
        sizes, form = self._sizes, self._form
        group = min(sizes.channels, _GROUP) if self._image.channel == 1 else 1
        block = _CHANNELS_AT_ONCE if group > 1 else _PLANES_AT_ONCE
        form = form._replace(
            group=group,
            has_packed_rows=self._image.sample == group,
            run=_SHORT_RUN if sizes.channels <= block else _LONG_RUN,
            # This marks Intel's CPUs since 2021. Microcode has slowed the gathers of earlier ones.
            has_quick_gathers="+serialize" in _features(),
        )
        samples = sizes.batch * sizes.samples
        taps = samples * (sizes.channels * (self._plan.taps + 1) + _TAPS_PER_SAMPLE)
        workers = self._workers(taps, samples // form.lanes)
        return self._job(kernel, form, sizes._replace(workers=workers, block=block), shape, dtype)

    def samples(self) -> Job:
        return self._reading(Samples, (*self._shape[:2], *self._grid_shape[1:-1]), self._result)

    def slopes(self) -> Job:
        return self._reading(Slopes, self._grid_shape, self._plan.dtype)

    def _summing(self, kernel: Callable[..., Kernel], form: Form, block: int, scratch: int) -> Job:
        sizes = self._sizes
        each = sizes.samples * (2 * self._plan.taps + _TAPS_PER_SAMPLE) + self._size
        taps = sizes.batch * sizes.channels * each
        workers = self._workers(taps, sizes.batch * -(-sizes.channels // form.group))
        # Clearing a few large planes is itself worth sharing out.
        is_zeroed = kernel is SumsInPlace and 2 * workers <= self._workers(self._size, self._size)
        sizes = sizes._replace(workers=workers, block=block, scratch=scratch, is_zeroed=is_zeroed)
        return self._job(kernel, form, sizes, self._shape, self._plan.work)

    def sums(self) -> Job:
        """If it sets its flag, `wide_sums` must take its place."""
        work, count, taps = self._plan.work, self._sizes.samples, self._plan.taps
        terms = count * taps / self._size
        is_small = 8 * self._size * min(self._sizes.channels, _GROUP) <= _SUMS_BYTES
        if (is_small and terms > _SPARSE and self._sizes.channels > 1) or (
            work == F32 and terms > MOST_TERMS / 8
        ):
            return self.wide_sums()
        counters = 1 << max(min(self._size, 2 * count) - 1, 63).bit_length() if work == F32 else 0
        return self._summing(SumsInPlace, self._form._replace(sums=work), _PLANES_AT_ONCE, counters)

    def wide_sums(self) -> Job:
        sizes, form, group = self._sizes, self._form, 1
        form = form._replace(lanes=_lanes_for(min(sizes.samples, self._size)))
        while (
            group < min(sizes.channels, _GROUP)
            and sizes.batch * -(-sizes.channels // group) > self._threads
            and 16 * group * self._size <= 4 * _SUMS_BYTES
        ):
            group *= 2
        groups = min(
            max(_SUMS_BYTES // 2 // (8 * group * self._size), 1), -(-sizes.channels // group)
        )
        scratch = -(-groups * group * self._size // 16) * 128
        return self._summing(Sums, form._replace(group=group, sums=F64), groups * group, scratch)
