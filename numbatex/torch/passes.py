"""The forward and the backward pass, on real tensors that have been checked."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from numbatex.host import contexts
from numbatex.rules.interpolation.grids import Sampling
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.torch import deposits, kernels, tiles
from numbatex.torch.deposits import Deposit
from numbatex.torch.queues import DTYPES, GpuList, Queue

_IMAGE, _GRID, _GRADIENT = range(3)
_MOST_LISTS = 1024
_lists: dict[tuple[object, ...], GpuList] = {}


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
        exponents = queue.view(queue.new(cells, torch.int32, zeroed=True))
        sums = queue.view(queue.new(self._texels, torch.int64, zeroed=True))
        # Every sample could add to one texel, and a cubic's clamped taps add up to under 4.
        digits = 60 - math.prod(self._samples[1:]).bit_length()
        given = *self._views, exponents, self._aligned
        queue.run(kernels.exponents(self._plan, queue.on_gpu), given, None, self._samples)
        self._scatter(deposits.IN_INTEGERS, exponents, sums, totals, digits)
        queue.run(kernels.from_integers(self._plan), (exponents, sums, totals, digits), totals)


def _results(methods: Sequence[Callable[[_Pass], None]], options: Options, *given: Tensor) -> Any:
    """Each result is finished before the next is allocated, which keeps the peak memory low."""
    if any(tensor.is_neg() for tensor in given):
        given = tuple(tensor.resolve_neg() for tensor in given)
    index, results = given[0].get_device(), []
    if index < 0:
        for method in methods:
            method(_Pass(queue := Queue(*given), options))
            results.append(queue.tensors[len(given)])
        return results
    context = contexts.gpu_context()
    if context.device != index:
        with contexts.OnDevice(index):
            return _results(methods, options, *given)
    stream = torch._C._cuda_getCurrentRawStream(index)
    form = context, options, *[(t.shape, t.stride(), t.dtype) for t in given]
    for method in methods:
        if (steps := _lists.get(key := (method, form))) is None:
            method(_Pass(steps := GpuList(*given), options))
            if len(_lists) >= _MOST_LISTS:
                _lists.clear()
            _lists[key] = steps
        results.append(steps.play(stream, *given))
    return results


def forward(image: Tensor, grid: Tensor, options: Options) -> Tensor:
    if not (image.numel() and grid.numel()):
        return image.new_empty((*image.shape[:2], *grid.shape[1:-1]))
    result: Tensor = _results([_Pass.sample], options, image, grid)[0]
    return result


def backward(
    gradient: Tensor, image: Tensor, grid: Tensor, options: Options, for_image: bool, for_grid: bool
) -> tuple[Tensor | None, Tensor | None]:
    by_image = by_grid = None
    if gradient.numel():
        is_deterministic = torch._C._get_deterministic_algorithms()
        methods = [_Pass.for_image_in_integers if is_deterministic else _Pass.for_image] * for_image
        methods += [_Pass.for_grid] * (for_grid and options.mode != "nearest")
        results = iter(_results(methods, options, image, grid, gradient))
        by_image = next(results).to(image.dtype) if for_image else None
        by_grid = next(results, None)
    if for_image and by_image is None:
        by_image = image.new_zeros(image.shape)
    if for_grid and by_grid is None:
        by_grid = grid.new_zeros(grid.shape)
    return by_image, by_grid
