"""The forward and the backward pass, on real tensors that have been checked."""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from numbatex.host.contexts import OnDevice
from numbatex.launch.arguments import Int64s
from numbatex.rules.interpolation.grids import BFLOAT16, Sampling
from numbatex.runtime import views
from numbatex.runtime.views import DeviceView, View
from numbatex.shaders.frames import THREADS
from numbatex.spec.geometry import Shape
from numbatex.torch import deposits, kernels, tiles

_DTYPES = {
    getattr(torch, name): np.dtype(name)
    for name in ("float16", "float32", "float64", "int32", "int64")
}
_DTYPES[torch.bfloat16] = BFLOAT16


class Options(NamedTuple):
    mode: str
    padding_mode: str
    align_corners: bool


@lru_cache(1024)
def _form(shape: Any, strides: Shape, dtype: Any, depth_axis: int) -> tuple[Shape, Shape, np.dtype]:
    known, extents = _DTYPES[dtype], list(shape)
    steps = [stride * known.itemsize for stride in strides]
    if depth_axis and len(extents) == 4:
        extents.insert(depth_axis, 1)
        steps.insert(depth_axis, 0)
    return tuple(extents), tuple(steps), known


def _view(tensor: Tensor, depth_axis: int = 0) -> View:
    """A 2D image or grid gets one z, at ``depth_axis``."""
    shape, strides, dtype = _form(tensor.shape, tensor.stride(), tensor.dtype, depth_axis)
    if tensor.is_cuda:
        return DeviceView(tensor.data_ptr(), shape, strides, dtype)
    memory = tensor.detach().view(torch.uint16) if dtype == BFLOAT16 else tensor.detach()
    return np.lib.stride_tricks.as_strided(memory.numpy(), shape, strides)


def _device_of(tensor: Tensor) -> tuple[AbstractContextManager[Any], int | None]:
    """A ``with`` block for the tensor's device, and its current stream, or None on the CPU."""
    if not tensor.is_cuda:
        return nullcontext(), None
    index = tensor.get_device()
    return OnDevice(index), torch._C._cuda_getCurrentRawStream(index)


def _plan(image: Tensor, options: Options) -> Sampling:
    shape = image.shape
    return Sampling(
        options[0], options[1], len(shape) - 2, _DTYPES[image.dtype], max(shape) < 2**30
    )


def forward(image: Tensor, grid: Tensor, options: Options) -> Tensor:
    image, grid = image.resolve_neg(), grid.resolve_neg()
    out = image.new_empty((*image.shape[:2], *grid.shape[1:-1]))
    if out.numel():
        (device, stream), target = _device_of(image), _view(out, 2)
        given = _view(image, 2), _view(grid, 1), int(options.align_corners)
        (count, channels, *extents), plan = target.shape, _plan(image, options)
        with device:
            if channels == 1:
                kernels.forward(plan, True).run(
                    stream, given, views.reshaped(target, (count, *extents))
                )
            else:
                kernels.forward(plan, False).run(stream, (*given, target), None, (count, *extents))
    return out


class _Backward:
    """One backward pass. Its methods run within the device's ``with`` block."""

    def __init__(
        self, gradient: Tensor, image: Tensor, grid: Tensor, options: Options, stream: int | None
    ) -> None:
        self._image, self._grid, self._plan, self._stream = (
            image,
            grid,
            _plan(image, options),
            stream,
        )
        self._views, self._aligned = (
            (_view(image, 2), _view(grid, 1), _view(gradient, 2)),
            int(options.align_corners),
        )
        count, channels, *extents = self._views[0].shape
        self._texels, self._samples = (count * channels, *extents), self._views[1].shape[:-1]

    def for_grid(self) -> Tensor:
        if self._plan.mode == "nearest":
            return self._grid.new_zeros(self._grid.shape)
        result = self._grid.new_empty(self._grid.shape)
        shader = kernels.grid_gradient(self._plan, self._image.shape[1] == 1)
        shader.run(self._stream, (*self._views, self._aligned), _view(result, 1), channel_axis=-1)
        return result

    def _scatter(self, deposit: Any, *arrays: object) -> None:
        plan, given = self._plan, (*self._views, arrays, self._aligned)
        is_tiled = self._stream is not None and plan.mode == "bilinear" and plan.narrow
        if is_tiled and plan.work == np.float32 and deposit is not deposits.note_exponent:
            count, *extents = self._samples
            blocks = Int64s(-(-n // side) for n, side in zip(extents, tiles.BLOCKS[plan.axes]))
            threads = count * math.prod(blocks) * THREADS
            shader = kernels.by_tiles(plan, deposit, self._image.shape[1] == 1)
            shader.run(self._stream, (*given, blocks), None, (threads,))
        else:
            kernels.by_taps(plan, deposit).run(self._stream, given, None, self._samples)

    def for_image(self) -> Tensor:
        image, is_double = self._image, self._plan.work == np.float64
        result = image.new_zeros(image.shape, dtype=torch.float64 if is_double else torch.float32)
        totals = views.reshaped(_view(result), self._texels)
        if torch.are_deterministic_algorithms_enabled():
            self._sum_in_integers(totals)
        elif image.dtype == torch.float32:
            self._sum_with_compensation(totals)
        else:
            self._scatter(deposits.plainly, totals)
        return result if result.dtype == image.dtype else result.to(image.dtype)

    def _sum_with_compensation(self, totals: View) -> None:
        count = math.prod(self._texels)
        owner = self._image.new_zeros(count + 1)
        memory, bits = _view(owner), _view(owner.view(torch.int32))
        lost, any_lost = memory[:count,], memory[count:,]
        both = (views.reshaped(flat, self._texels) for flat in (lost, bits[:count,]))
        self._scatter(deposits.with_compensation, totals, *both, any_lost)
        threads = -(-count // kernels.TEXELS_PER_THREAD)
        given = views.reshaped(totals, (count,)), lost, any_lost, threads
        kernels.restore_lost.run(self._stream, given, None, (threads,))
        del owner  # It had to last until its last use was queued.

    def _sum_in_integers(self, totals: View) -> None:
        cells = self._texels[0], *(-(-n // 2**deposits.CELL_BITS) for n in self._texels[1:])
        owners = [
            self._image.new_zeros(shape, dtype=dtype)
            for shape, dtype in ((cells, torch.int32), (self._texels, torch.int64))
        ]
        exponents, sums = map(_view, owners)
        # Every sample could add to one texel, and a cubic's clamped taps add up to under 4.
        digits = 60 - math.prod(self._samples[1:]).bit_length()
        self._scatter(deposits.note_exponent, exponents)
        self._scatter(deposits.in_integers, exponents, sums, totals, digits)
        kernels.from_integers(self._plan).run(
            self._stream, (exponents, sums, totals, digits), totals
        )


def backward(
    gradient: Tensor, image: Tensor, grid: Tensor, options: Options, for_image: bool, for_grid: bool
) -> tuple[Tensor | None, Tensor | None]:
    if not gradient.numel():
        zeros = (
            t.new_zeros(t.shape) if wanted else None
            for t, wanted in ((image, for_image), (grid, for_grid))
        )
        return next(zeros), next(zeros)
    gradient, image, grid = gradient.resolve_neg(), image.resolve_neg(), grid.resolve_neg()
    device, stream = _device_of(image)
    with device:
        work = _Backward(gradient, image, grid, options, stream)
        return work.for_image() if for_image else None, work.for_grid() if for_grid else None
