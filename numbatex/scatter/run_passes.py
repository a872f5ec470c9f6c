"""The passes of ``grid_sample`` as the CPU makes them, a run of samples at a time."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from numbatex.runtime import threads
from numbatex.sampling import runs
from numbatex.scatter import run_shaders
from numbatex.scatter.grid_passes import Options, Pass, PassSpace
from numbatex.shaders.own import OwnShader
from numbatex.spec.geometry import Shape

#: Handing work to another thread costs about as much as this many taps.
_TAPS_PER_PIECE = 1 << 19
#: Sums of this size stay in a core's cache.
_SUMS_BYTES = 1 << 20
#: Finding where samples lie costs as much as a channel or two, so this many share that if they can.
_FEWEST_CHANNELS = 4
#: An atomic addition takes about this many times as long as a plain one.
_ATOMIC_COST = 4
#: With this much in a texel's channels, a loop over those beats one over the samples.
_LINE_BYTES = 64
_loops: dict[object, Callable[..., None]] = {}


def _steps(array: np.ndarray) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


def _reach(array: np.ndarray, first_axis: int = 0) -> int:
    pairs = list(zip(array.shape, _steps(array)))[first_axis:]
    return 1 + sum((extent - 1) * step for extent, step in pairs)


def _flat(array: np.ndarray, *axes: int) -> tuple[np.ndarray, Shape]:
    """All the memory under it, and its steps along those axes. No stride is negative."""
    steps, is_packed = _steps(array), array.flags.c_contiguous
    flat = array.ravel() if is_packed else as_strided(array, (_reach(array),), (array.itemsize,))
    return flat, tuple([steps[axis] for axis in axes])


class RunPass(Pass):
    """It leaves to the GPU's shaders only planes that are too large, or too few to share out."""

    def __init__(self, space: PassSpace, options: Options) -> None:
        super().__init__(space, options)
        self._image = image = cast(np.ndarray, space.given[0])
        self._count, self._size = math.prod(self._samples[1:]), math.prod(self._shape[2:])
        has_rows = image.strides[-1] == image.itemsize and image.shape[-1] > 1
        self._taps, self._is_paired = self._plan.taps, has_rows and options.mode == "bilinear"
        are_adjacent = image.strides[1] == image.itemsize
        self._is_channels_last = are_adjacent and image.shape[1] * image.itemsize >= _LINE_BYTES
        self._suits_runs = self._plan.narrow and max(_reach(image, 2), self._size) < 2**31

    def _given(self, steps: list[int]) -> tuple[Any, ...]:
        """``steps`` are those of the planes that the taps lie in."""
        grid = cast(np.ndarray, self._grid).reshape(self._shape[0], self._count, -1)
        form = np.ndarray(self._shape, np.uint8, bytearray(1), 0, (0,) * len(self._shape))
        return _flat(grid, 0, 1, 2), form, tuple(steps[::-1]), self._aligned

    def _upstream(self) -> tuple[np.ndarray, Shape]:
        gradient = cast(np.ndarray, self._space.given[2])
        return _flat(gradient.reshape(*self._shape[:2], self._count), 0, 2, 1)

    def _sheets(self, taps: np.dtype) -> tuple[np.ndarray, ...]:
        dtypes: Any = self._plan.work, np.int32, taps
        return tuple(map(np.empty, runs.sheet_sizes(self._plan), dtypes))

    def _run(self, shader: OwnShader, *arguments: Any) -> None:
        """The arrays are flat, so the arguments' types follow from the shader and the dtypes."""
        key = shader, *(array.dtype for array in self._space.given)
        if (loop := _loops.get(key)) is None:
            loop = _loops[key] = shader.once_on_cpu(arguments)
        loop(*arguments)

    def _read_by_runs(self, shader: OwnShader, taps: np.dtype, length: int, *others: Any) -> None:
        given, image = self._given(_steps(self._image)[2:]), _flat(self._image, 0, 1)

        def work(start: int, stop: int) -> None:
            span, sheets = (start, stop, self._count, length), self._sheets(taps)
            self._run(shader, span, given, sheets, image, *others)

        cost = min(self._count, length) * self._taps * (self._shape[1] + 1)
        count = self._shape[0] * -(-self._count // length)
        threads.in_pieces(work, count, -(-_TAPS_PER_PIECE // cost))

    def sample(self) -> None:
        if not self._suits_runs:
            return super().sample()
        out = cast(np.ndarray, self._new_samples()).ravel()
        if self._is_channels_last:
            shader, taps = run_shaders.forward_across_channels(self._plan), self._result
        else:
            shader, taps = run_shaders.forward(self._plan, self._is_paired), self._dtype
        self._read_by_runs(shader, taps, runs.RUN, out)

    def for_grid(self) -> None:
        if not self._suits_runs:
            return super().for_grid()
        out = cast(np.ndarray, self._new_slopes()).ravel()
        if self._is_channels_last:
            how = run_shaders.for_grid_across_channels(self._plan), self._plan.work, runs.SHORT_RUN
        else:
            how = run_shaders.for_grid(self._plan, self._is_paired), self._dtype, runs.RUN
        self._read_by_runs(*how, self._upstream(), out)

    def for_image(self, with_slopes: bool = False) -> None:
        is_large = self._count * self._taps > _TAPS_PER_PIECE
        leaves_threads_idle = is_large and self._texels[0] * _ATOMIC_COST < threads.thread_count()
        if leaves_threads_idle or not self._suits_runs:
            return super().for_image()
        self._add_by_planes()

    def for_image_repeatably(self) -> None:
        return self._add_by_planes() if self._suits_runs else super().for_image_repeatably()

    def _add_by_planes(self) -> None:
        """One thread sums a plane, in order and in float64, so no digit depends on the threads."""
        out, size = cast(np.ndarray, self._new_totals(zeroed=False)), self._size
        given, upstream = self._given(_steps(out)[-self._plan.axes :]), self._upstream()
        shader, planes = run_shaders.for_image(self._plan), len(out)
        share = -(-planes // threads.thread_count())
        group = min(max(_SUMS_BYTES // (8 * size), _FEWEST_CHANNELS), self._shape[1], share)

        def work(start: int, stop: int) -> None:
            span, sums = (start, stop, self._count, size), np.zeros(min(group, stop - start) * size)
            self._run(shader, span, given, self._sheets(sums.dtype), upstream, sums, out.ravel())

        least = -(-_TAPS_PER_PIECE // (self._count * self._taps + size))
        threads.in_pieces(work, planes, max(least, min(group, planes // threads.thread_count())))
