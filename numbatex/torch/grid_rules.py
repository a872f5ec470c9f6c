"""The derivatives of ``grid_sample``'s two operators, of any order and in either mode.

Each operator can sample any derivative of the interpolant. So its own derivative is a sum of calls
of the same two, with the order raised along one axis at a time.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from numbatex.runtime.untraced import untraced
from numbatex.sampling.grids import degree_of
from numbatex.scatter.grid_passes import Options
from numbatex.torch import needs, nesting, operators, routines
from numbatex.torch.captured import keep_derivatives

Gradients = tuple[Tensor | None, Tensor | None]


def _total(terms: Iterable[Tensor | None]) -> Tensor | None:
    present = [term for term in terms if term is not None]
    return reduce(torch.add, present) if present else None


def _moves(input: Tensor, by_grid: Tensor | None, options: Options) -> Iterator[tuple[Tensor, Any]]:
    """For each axis with a further derivative: how many texels a sample moves, and its options."""
    if by_grid is None:
        return
    by_grid = by_grid.to(torch.promote_types(by_grid.dtype, torch.float32)).unsqueeze(1)
    for axis, order in enumerate(options.orders(input.ndim - 2)):
        if order < degree_of(options.mode):
            texels = by_grid[..., axis] * (
                (input.shape[-1 - axis] - int(options.align_corners)) / 2
            )
            yield texels, options._replace(derivative=options.derivative + 4**axis)


def _tangent(
    input: Tensor, grid: Tensor, options: Options, by_input: Tensor | None, by_grid: Tensor | None
) -> Tensor | None:
    """How the samples change, if the input and the grid change by those amounts."""
    moves = _moves(input, by_grid, options)
    terms = [Sample.apply(input, grid, *raised) * texels for texels, raised in moves]
    if by_input is not None:
        terms.append(Sample.apply(by_input.to(input.dtype), grid, *options))
    total = _total(terms)
    return None if total is None else total.to((grid if options.widens else input).dtype)


def pulled_back(
    gradient: Tensor | None, input: Tensor, grid: Tensor, wanted: Sequence[bool], options: Options
) -> Gradients:
    if gradient is None or not any(wanted):
        return None, None
    by_input, by_grid = Gradient.apply(gradient, input, grid, *wanted, *options)
    return by_input if wanted[0] else None, by_grid if wanted[1] else None


def _curvature(
    given: Sequence[Tensor],
    wanted: Sequence[bool],
    options: Options,
    by_input: Tensor | None,
    by_grid: Tensor | None,
) -> Gradients:
    """How the two gradients change with the input and the grid. It is its own transpose."""
    gradient, input, grid = given
    moves = _moves(input, by_grid, options)
    terms = [pulled_back(gradient * texels, input, grid, wanted, up) for texels, up in moves]
    if by_input is not None:
        changed = by_input.to(input.dtype)
        terms.append(pulled_back(gradient, changed, grid, (False, wanted[1]), options))
    return _total(term[0] for term in terms), _total(term[1] for term in terms)


def _wanted(ctx: Any, given: Sequence[Tensor]) -> list[bool]:
    places = needs.wanted_of(ctx, given)
    return [place in places for place in range(len(given))]


def _padded(ctx: Any, *found: Tensor | None) -> tuple[Tensor | None, ...]:
    return *found, *[None] * (len(ctx.needs_input_grad) - len(found))


def _remember(ctx: Any, tensors: Sequence[Tensor], options: Sequence[Any]) -> None:
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)
    ctx.set_materialize_grads(False)
    ctx.options = Options(*options)


class Sample(torch.autograd.Function):
    """``torch.func`` and forward mode take a function of this form, and not an operator's rules."""

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return operators.forward(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: object) -> None:
        _remember(ctx, inputs[:2], inputs[2:])

    @staticmethod
    @untraced
    def backward(ctx: Any, gradient: Tensor | None) -> Any:
        input, grid = given = ctx.saved_tensors
        return _padded(ctx, *pulled_back(gradient, input, grid, _wanted(ctx, given), ctx.options))

    @staticmethod
    @untraced
    def jvp(ctx: Any, by_input: Tensor | None, by_grid: Tensor | None, *others: None) -> Any:
        with nesting.primals(ctx.saved_tensors) as (input, grid):
            found = _tangent(input, grid, ctx.options, by_input, by_grid)
        return routines.new_samples(input, grid, ctx.options).zero_() if found is None else found

    @staticmethod
    @untraced
    def vmap(*arguments: Any) -> Any:
        return operators.forward_mapped(Sample.apply, *arguments)


class Gradient(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> Any:
        return operators.backward(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: object) -> None:
        _remember(ctx, inputs[:3], inputs[5:])
        ctx.wanted = inputs[3:5]

    @staticmethod
    @untraced
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        for_gradient, *wanted = _wanted(ctx, given := ctx.saved_tensors)
        by_input, by_grid = (u if was_made else None for u, was_made in zip(upstream, ctx.wanted))
        changes = ctx.options, by_input, by_grid
        by_gradient = _tangent(given[1], given[2], *changes) if for_gradient else None
        return _padded(ctx, by_gradient, *_curvature(given, wanted, *changes))

    @staticmethod
    @untraced
    def jvp(ctx: Any, by_gradient: Any, by_input: Any, by_grid: Any, *others: None) -> Any:
        wanted, options = ctx.wanted, ctx.options
        with nesting.primals(ctx.saved_tensors) as given:
            direct = pulled_back(by_gradient, given[1], given[2], wanted, options)
            curved = _curvature(given, wanted, options, by_input, by_grid)
            totals = list(map(_total, zip(direct, curved)))
        return tuple(
            like.new_zeros(like.shape if was_made else 0) if total is None else total
            for total, like, was_made in zip(totals, given[1:], wanted)
        )

    @staticmethod
    @untraced
    def vmap(*arguments: Any) -> Any:
        return operators.backward_mapped(Gradient.apply, *arguments)


operators.forward.register_autograd(Sample.backward, setup_context=Sample.setup_context)
operators.backward.register_autograd(Gradient.backward, setup_context=Gradient.setup_context)
keep_derivatives("grid_sample", Sample.apply)
keep_derivatives("grid_sample_backward", Gradient.apply)
