"""The passes as PyTorch operators, for the compiler, function transforms and tensor subclasses."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from numbatex.scatter.grid_passes import Options
from numbatex.torch import routines


@torch.library.custom_op("numbatex::grid_sample", mutates_args=())
def forward(
    input: Tensor,
    grid: Tensor,
    mode: str,
    padding_mode: str,
    align_corners: bool,
    widens: bool = False,
    derivative: int = 0,
) -> Tensor:
    options = Options(mode, padding_mode, align_corners, widens, derivative)
    return routines.forward_for(input, grid, options)(input, grid)[0]


@torch.library.custom_op("numbatex::grid_sample_backward", mutates_args=())
def backward(
    gradient: Tensor,
    input: Tensor,
    grid: Tensor,
    for_input: bool,
    for_grid: bool,
    mode: str,
    padding_mode: str,
    align_corners: bool,
    widens: bool = False,
    derivative: int = 0,
) -> tuple[Tensor, Tensor]:
    """An operator cannot return None, so a gradient that is not wanted is empty."""
    given = input, grid, gradient
    options = Options(mode, padding_mode, align_corners, widens, derivative)
    results = routines.backward_for(given, options, (for_input, for_grid))(*given)
    return (
        results[0] if for_input else input.new_empty(0),
        results[-1] if for_grid else grid.new_empty(0),
    )


@forward.register_fake
def _forward_shape(input: Tensor, grid: Tensor, *options: Any) -> Tensor:
    return routines.new_samples(input, grid, Options(*options))


@backward.register_fake
def _backward_shapes(
    gradient: Tensor, input: Tensor, grid: Tensor, for_input: bool, for_grid: bool, *options: object
) -> tuple[Tensor, Tensor]:
    return (
        input.new_empty(input.shape if for_input else 0),
        grid.new_empty(grid.shape if for_grid else 0),
    )


def _into_batch(size: int, tensors: Any, axes: Any) -> list[Tensor]:
    """Each tensor with the mapped axis merged into its batch."""
    pairs = zip(tensors, axes)
    return [
        (t.expand(size, *t.shape) if a is None else t.movedim(a, 0)).flatten(0, 1) for t, a in pairs
    ]


def _batch_of(tensor: Tensor, axis: int | None) -> int:
    return int(tensor.shape[1 if axis == 0 else 0])


def forward_mapped(forward: Any, info: Any, axes: Any, *arguments: Any) -> tuple[Tensor, int]:
    out = forward(*_into_batch(info.batch_size, arguments[:2], axes), *arguments[2:])
    return out.unflatten(0, (info.batch_size, _batch_of(arguments[0], axes[0]))), 0


def backward_mapped(backward: Any, info: Any, axes: Any, *arguments: Any) -> tuple[Any, Any]:
    results = backward(*_into_batch(info.batch_size, arguments[:3], axes), *arguments[3:])
    leading, wanted = (info.batch_size, _batch_of(arguments[0], axes[0])), arguments[3:5]
    mapped = tuple(
        r.unflatten(0, leading) if is_wanted else r for r, is_wanted in zip(results, wanted)
    )
    return mapped, tuple(0 if is_wanted else None for is_wanted in wanted)


forward.register_vmap(partial(forward_mapped, forward))
backward.register_vmap(partial(backward_mapped, backward))
