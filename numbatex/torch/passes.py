"""The forward and the backward pass, on real tensors that have been checked."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from cuda.bindings import driver as cu
from torch import Tensor

from numbatex.handle import SIMULATED
from numbatex.host import contexts
from numbatex.rules.interpolation.grids import Sampling
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.torch import deposits, kernels, tiles
from numbatex.torch.deposits import Deposit
from numbatex.torch.queues import DTYPES, GpuList, Queue

_IMAGE, _GRID, _GRADIENT = range(3)
_MOST_LISTS = 1024
_lists: dict[tuple[object, ...], list[GpuList]] = {}


class Options(NamedTuple):
    mode: str
    padding_mode: str
    align_corners: bool


class _Pass:
    """Each public method queues the work for one result, which is the first tensor it makes."""

    def __init__(self, queue: Queue, options: Options) -> None:
        self._queue, self._aligned = queue, int(options.align_corners)
        self._shape, _, self._dtype = queue.forms[_IMAGE]
        axes, narrow = len(self._shape) - 2, max(*self._shape, *queue.forms[_GRID].shape) < 2**30
        self._plan = Sampling(*options[:2], axes, DTYPES[self._dtype], narrow)
        self._views = tuple(map(queue.view, range(len(queue.forms)), (2, 1, 2)))
        count, channels, *extents = self._views[_IMAGE].shape
        self._texels, self._samples = (count * channels, *extents), self._views[_GRID].shape[:-1]
        self._has_one_channel = channels == 1

    def sample(self) -> None:
        queue, given = self._queue, (*self._views, self._aligned)
        shape = *self._shape[:2], *queue.forms[_GRID].shape[1:-1]
        out = queue.view(queue.new(shape, self._dtype), 2)
        shader = kernels.forward(self._plan, self._has_one_channel)
        if self._has_one_channel:
            queue.run(shader, given, views.reshaped(out, self._samples))
        else:
            queue.run(shader, (*given, out), None, self._samples)

    def for_grid(self) -> None:
        queue, shader = self._queue, kernels.grid_gradient(self._plan, self._has_one_channel)
        out = queue.view(queue.new(queue.forms[_GRID].shape, self._dtype), 1)
        queue.run(shader, (*self._views, self._aligned), out, channel_axis=-1)

    def _new_totals(self) -> View:
        dtype = torch.float64 if self._plan.work == np.float64 else torch.float32
        totals = self._queue.view(self._queue.new(self._shape, dtype, zeroed=True))
        return views.reshaped(totals, self._texels)

    def _scatter(self, deposit: Deposit, *arrays: object) -> None:
        plan, given = self._plan, (*self._views, arrays, self._aligned)
        is_tiled = plan.mode == "bilinear" and plan.narrow and plan.work == np.float32
        if is_tiled and self._queue.on_gpu:
            shader = kernels.by_tiles(plan, deposit, self._has_one_channel)
            self._queue.run(shader, given, None, tiles.threads_for(self._samples, plan.axes))
        else:
            self._queue.run(kernels.by_taps(plan, deposit), given, None, self._samples)

    def for_image(self) -> None:
        queue, totals, count = self._queue, self._new_totals(), math.prod(self._texels)
        if self._dtype != torch.float32:
            return self._scatter(deposits.PLAIN, totals)
        place = queue.new((count + 1,), torch.float32, zeroed=True)
        memory, bits = queue.view(place), queue.view(place, dtype=torch.int32)
        lost, any_lost = memory[:count,], memory[count:,]
        both = (views.reshaped(flat, self._texels) for flat in (lost, bits[:count,]))
        self._scatter(deposits.COMPENSATED, totals, *both, any_lost)
        threads = -(-count // kernels.TEXELS_PER_THREAD)
        given = views.reshaped(totals, (count,)), lost, any_lost, threads
        queue.run(kernels.restore_lost, given, None, (threads,))

    def for_image_in_integers(self) -> None:
        queue, totals = self._queue, self._new_totals()
        cells = self._texels[0], *(-(-n // 2**deposits.CELL_BITS) for n in self._texels[1:])
        noted, exponents = (queue.view(queue.new(cells, torch.int32, z)) for z in (True, False))
        sums = queue.view(queue.new(self._texels, torch.int64, zeroed=True))
        # Every sample could add to one texel, and a cubic's clamped taps add up to under 4.
        digits = 60 - math.prod(self._samples[1:]).bit_length()
        note = kernels.exponents(self._plan, self._has_one_channel, queue.on_gpu)
        queue.run(note, (*self._views, noted, self._aligned), None, self._samples)
        queue.run(kernels.widen_exponents, (noted,), exponents)
        self._scatter(deposits.IN_INTEGERS, exponents, sums, totals, digits)
        queue.run(kernels.from_integers(self._plan), (exponents, sums, totals, digits), totals)


Methods = tuple[Callable[[_Pass], None], ...]
_FORWARD = (_Pass.sample,)


def _new_lists(methods: Methods, options: Options, given: Sequence[Tensor]) -> list[GpuList]:
    lists = [GpuList(*given) for _ in methods]
    for method, steps in zip(methods, lists):
        method(_Pass(steps, options))
    return lists


def _results(methods: Methods, options: Options, *given: Tensor) -> list[Tensor]:
    """Each result is finished before the next is allocated, which keeps the peak memory low."""
    index, addresses = given[0].get_device(), [0]
    forms: list[object] = []
    for tensor in given:
        if tensor.is_neg():
            return _results(methods, options, *(tensor.resolve_neg() for tensor in given))
        forms += tensor.shape, tensor.stride(), tensor.dtype
        addresses.append(tensor.data_ptr())
    if index < 0:
        return [_on_cpu(method, options, given) for method in methods]
    if torch._C._cuda_getDevice() != index:
        with torch.cuda.device(index):
            return _results(methods, options, *given)
    key = cu.cuCtxGetId(None)[1], index, methods, options, *forms
    if (lists := _lists.get(key)) is None:
        if SIMULATED:
            raise TypeError(
                "a tensor in a real GPU's memory cannot be read under NUMBA_ENABLE_CUDASIM=1: "
                "pass tensors that are on the CPU, or unset that variable."
            )
        # A thread's first call may be what makes the context current, and so gives it a number.
        if contexts.gpu_context().device != index or cu.cuCtxGetId(None)[1] != key[0]:
            with contexts.OnDevice(index):
                return _results(methods, options, *given)
        if len(_lists) >= _MOST_LISTS:
            _lists.clear()
        lists = _lists[key] = _new_lists(methods, options, given)
    stream = torch._C._cuda_getCurrentRawStream(index)
    return [steps.play(stream, addresses) for steps in lists]


def _on_cpu(method: Callable[[_Pass], None], options: Options, given: Sequence[Tensor]) -> Tensor:
    method(_Pass(queue := Queue(*given), options))
    return queue.tensors[len(given)]


def forward(image: Tensor, grid: Tensor, options: Options) -> Tensor:
    if not (image.numel() and grid.numel()):
        return image.new_empty((*image.shape[:2], *grid.shape[1:-1]))
    return _results(_FORWARD, options, image, grid)[0]


def backward(
    gradient: Tensor, image: Tensor, grid: Tensor, options: Options, for_image: bool, for_grid: bool
) -> tuple[Tensor | None, Tensor | None]:
    by_image = by_grid = None
    if gradient.numel():
        is_deterministic = torch._C._get_deterministic_algorithms()
        scatter = _Pass.for_image_in_integers if is_deterministic else _Pass.for_image
        has_slopes = for_grid and options.mode != "nearest"
        methods = (scatter,) * for_image + (_Pass.for_grid,) * has_slopes
        results = _results(methods, options, image, grid, gradient)
        by_image, by_grid = results[0] if for_image else None, results[-1] if has_slopes else None
        if by_image is not None and by_image.dtype != image.dtype:
            by_image = by_image.to(image.dtype)
    if for_image and by_image is None:
        by_image = image.new_zeros(image.shape)
    if for_grid and by_grid is None:
        by_grid = grid.new_zeros(grid.shape)
    return by_image, by_grid
