"""The passes as PyTorch operators, for the compiler, function transforms and tensor subclasses."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from numbatex.scatter.grid_passes import Options
from numbatex.torch import routines


@torch.library.custom_op("numbatex::grid_sample", mutates_args=())
def forward(
    input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool
) -> Tensor:
    options = Options(mode, padding_mode, align_corners)
    return routines.forward_for(input, grid, options)(input, grid)[0]


@torch.library.custom_op("numbatex::grid_sample_backward", mutates_args=())
def backward(
    gradient: Tensor,
    input: Tensor,
    grid: Tensor,
    mode: str,
    padding_mode: str,
    align_corners: bool,
    for_input: bool,
    for_grid: bool,
) -> tuple[Tensor, Tensor]:
    """An operator cannot return None, so a gradient that is not wanted is empty."""
    given, options = (input, grid, gradient), Options(mode, padding_mode, align_corners)
    by_input, by_grid = routines.backward_for(given, options, for_input, for_grid)(*given)
    return (
        input.new_empty(0) if by_input is None else by_input,
        grid.new_empty(0) if by_grid is None else by_grid,
    )


@forward.register_fake
def _forward_shape(input: Tensor, grid: Tensor, *options: object) -> Tensor:
    return input.new_empty((*input.shape[:2], *grid.shape[1:-1]))


@backward.register_fake
def _backward_shapes(
    gradient: Tensor, input: Tensor, grid: Tensor, *options: object
) -> tuple[Tensor, Tensor]:
    for_input, for_grid = options[-2:]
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


@forward.register_vmap
def _forward_mapped(info: Any, axes: Any, *arguments: Any) -> tuple[Tensor, int]:
    out = forward(*_into_batch(info.batch_size, arguments[:2], axes), *arguments[2:])
    return out.unflatten(0, (info.batch_size, _batch_of(arguments[0], axes[0]))), 0


@backward.register_vmap
def _backward_mapped(info: Any, axes: Any, *arguments: Any) -> tuple[Any, Any]:
    results = backward(*_into_batch(info.batch_size, arguments[:3], axes), *arguments[3:])
    leading, wanted = (info.batch_size, _batch_of(arguments[0], axes[0])), arguments[-2:]
    mapped = tuple(
        r.unflatten(0, leading) if is_wanted else r for r, is_wanted in zip(results, wanted)
    )
    return mapped, tuple(0 if is_wanted else None for is_wanted in wanted)


def _save(ctx: Any, inputs: Any, output: object) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]


def _refuse_second_derivative(ctx: object, *gradients: object) -> NoReturn:
    raise RuntimeError(
        "numbatex.torch.grid_sample has no second derivative. Use PyTorch's own grid_sample for "
        "the part of the computation that needs one."
    )


def _wanted(results: Any, wanted: Any) -> tuple[Tensor | None, ...]:
    return (
        *(result if is_wanted else None for result, is_wanted in zip(results, wanted)),
        None,
        None,
        None,
    )


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad[:2]
    return _wanted(backward(gradient, *ctx.saved_tensors, *ctx.options, *wanted), wanted)


forward.register_autograd(_differentiate, setup_context=_save)
backward.register_autograd(_refuse_second_derivative)


class TransformedBackward(torch.autograd.Function):
    """``torch.func`` takes a function of this form, and not an operator's own autograd."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return backward(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: object) -> None: ...

    backward = staticmethod(_refuse_second_derivative)


def differentiate_anywhere(
    ctx: Any, gradient: Tensor, saved: tuple[Tensor, ...] = ()
) -> tuple[Tensor | None, ...]:
    """Pass ``saved`` if the tensors have been unpacked, as a checkpoint allows that only once."""
    given, wanted = (gradient, *(saved or ctx.saved_tensors)), ctx.needs_input_grad[:2]
    return _wanted(TransformedBackward.apply(*given, *ctx.options, *wanted), wanted)


class Transformed(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return forward(*arguments)

    setup_context, backward = staticmethod(_save), staticmethod(differentiate_anywhere)
