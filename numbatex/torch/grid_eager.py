"""A plain eager call of ``grid_sample``, which goes round PyTorch's dispatcher.

That costs more than a small call's kernels do. On a GPU the backward pass runs on a thread that
must be woken, where every line of Python is several times slower.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from numbatex.runtime.adapters import TORCH
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.repeats import Code, Repeat, Repeats
from numbatex.scatter.grid_passes import Options
from numbatex.shaders import guards
from numbatex.torch import grid_rules, routines
from numbatex.torch.needs import Needs
from numbatex.torch.recent import Recent, without_transforms

_PLAIN = Tensor, torch.nn.Parameter
#: Each ``Call``, by the options that the user gave.
calls = Recent()


def can_take(*tensors: Tensor) -> bool:
    """Not if a tracer, a dispatch mode or a subclass must see each operator."""
    if internals.dispatch_modes() or torch.jit.is_tracing():
        return False
    return all(type(x) in _PLAIN and internals.has_storage(x) and not x.is_meta for x in tensors)


class Call:
    """What the calls with one form of tensors have in common. That includes ``requires_grad``."""

    __slots__ = ("backwards", "needs", "options", "record", "sample", "tracked")

    def __init__(self, input: Tensor, grid: Tensor, options: Options) -> None:
        self.options, self.sample = options, routines.forward_for(input, grid, options)
        self.tracked = tuple(i for i, x in enumerate((input, grid)) if x.requires_grad)
        self.needs, self.record = Needs(self.tracked), _record()
        #: By the places that are wanted. Each takes the upstream gradient as its ``out``.
        self.backwards = Repeats()

    def run(self, input: Tensor, grid: Tensor) -> Tensor:
        if self.tracked and is_grad_enabled():
            return self.record(input, grid, self)
        return self.sample(input, grid)[0]

    def backward_anew(self, given: tuple[Tensor, ...], places: tuple[int, ...]) -> tuple[Any, ...]:
        (input, grid, gradient), wanted = given, (0 in places, 1 in places)
        if is_grad_enabled() or internals.forward_level() >= 0 or not can_take(gradient):
            return *grid_rules.pulled_back(gradient, input, grid, wanted, self.options), None
        routine = routines.backward_for(given, self.options, wanted)
        if fits := TORCH.guard(*given):
            self.backwards.add(places, _repeat_of(routine, fits, places))
        results = dict(zip(places, routine(*given)))
        return results.get(0), results.get(1), None


def _repeat_of(
    routine: routines.Routine, fits: Callable[..., bool], places: tuple[int, ...]
) -> Repeat:
    code = Code()
    given = ", ".join((*code.unpacked("arguments", 2), "out"))
    guards.require_unwatched(code)
    code.require(f"not {code.constant(is_grad_enabled)}() and {code.constant(fits)}({given})")
    determinism = internals.wants_determinism
    code.require(f"{code.constant(determinism)}() is {determinism()}")
    results = dict(zip(places, code.unpacked(f"{code.constant(routine)}({given})", len(places))))
    code.add(f"return {results.get(0)}, {results.get(1)}, None")
    return code.function()


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, grid: Tensor, call: Call) -> Tensor:
        ctx.save_for_backward(input, grid)
        ctx.call = call
        return call.sample(input, grid)[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        call, saved = ctx.call, ctx.saved_tensors  # A checkpoint unpacks them only once.
        places = call.tracked
        if len(places) > 1 and (is_grad_enabled() or call.needs.is_in_doubt()):
            places = call.needs.asked(ctx, saved)
        found = call.backwards.run(places, saved, gradient)
        return call.backward_anew((*saved, gradient), places) if found is NotImplemented else found


@cache
def _record() -> Callable[..., Tensor]:
    return without_transforms(_Eager)


def sample(input: Tensor, grid: Tensor, options: Options) -> Tensor:
    """For checked tensors that ``can_take`` has allowed."""
    if not (call := calls.find(options[:3], input, grid)):  # Autocast may have changed them.
        calls.keep(options[:3], call := Call(input, grid, options), input, grid)
    return call.run(input, grid)
