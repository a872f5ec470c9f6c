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
from numbatex.runtime.repeat_code import Code, Repeat
from numbatex.runtime.repeats import Repeats
from numbatex.runtime.untraced import untraced
from numbatex.scatter.grid_passes import Options
from numbatex.shaders import guards
from numbatex.torch import grid_rules, routines
from numbatex.torch.needs import Needs
from numbatex.torch.recent import Recent, without_transforms

_PLAIN = Tensor, torch.nn.Parameter
#: By the options that the user gave.
repeats = Recent()


def _can_take(*tensors: Tensor) -> bool:
    """Not if a tracer, a dispatch mode or a subclass must see each operator."""
    if internals.has_modes() or torch.jit.is_tracing():
        return False
    return all(type(x) in _PLAIN and internals.has_storage(x) and not x.is_meta for x in tensors)


class Call:
    """What the calls with one form of tensors have in common. That includes ``requires_grad``."""

    __slots__ = ("_options", "_routine", "_runs", "backwards", "forward", "needs", "tracked")

    def __init__(self, input: Tensor, grid: Tensor, options: Options) -> None:
        self._options, self._routine = options, routines.forward_for(input, grid, options)
        self.tracked = tuple(i for i, x in enumerate((input, grid)) if x.requires_grad)
        self._runs, self.needs = 0, Needs(self.tracked)
        self.forward: Repeat = _no_repeat
        #: By the places that are wanted. Each takes the upstream gradient as its ``out``.
        self.backwards = Repeats()

    def forward_anew(self, input: Tensor, grid: Tensor) -> Tensor:
        (samples,) = self._routine(input, grid)
        self._runs += 1
        if self._runs > 1 and self._runs.bit_count() == 1:  # Many forms are seen only once.
            code = Code()
            names = code.unpacked("arguments", 2)
            code.add(f"return {routines.write_call(code, self._routine, names, input, 1)[0]}")
            self.forward = code.function()
        return samples

    def backward_anew(self, given: tuple[Tensor, ...], places: tuple[int, ...]) -> tuple[Any, ...]:
        (input, grid, gradient), wanted = given, (0 in places, 1 in places)
        if is_grad_enabled() or internals.forward_level() >= 0 or not _can_take(gradient):
            return *grid_rules.pulled_back(gradient, input, grid, wanted, self._options), None
        routine = routines.backward_for(given, self._options, wanted)
        results = dict(zip(places, routine(*given)))
        if self._runs > 1 and (fits := TORCH.guard(*given)):
            self.backwards.add(places, _backward_repeat(routine, fits, input, places))
        return results.get(0), results.get(1), None


def _no_repeat(arguments: object, out: None) -> Any:
    return NotImplemented


def _backward_repeat(
    routine: routines.Routine, fits: Callable[..., bool], input: Tensor, places: tuple[int, ...]
) -> Repeat:
    code, determinism = Code(), internals.wants_determinism
    names = *code.unpacked("arguments", 2), "out"
    guards.require_unwatched(code)
    code.require(f"not {code.constant(is_grad_enabled)}()")
    code.require(f"{code.constant(fits)}({', '.join(names)})")
    code.require(f"{code.constant(determinism)}() is {determinism()}")
    results = dict(zip(places, routines.write_call(code, routine, names, input, len(places))))
    code.add(f"return {results.get(0)}, {results.get(1)}, None")
    return code.function()


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, grid: Tensor, call: Call) -> Any:
        ctx.save_for_backward(input, grid)
        ctx.call, samples = call, call.forward((input, grid), None)
        return call.forward_anew(input, grid) if samples is NotImplemented else samples

    @staticmethod
    @untraced
    def backward(ctx: Any, gradient: Tensor) -> Any:
        call, saved = ctx.call, ctx.saved_tensors  # A checkpoint unpacks them only once.
        places = call.tracked
        if len(places) > 1 and (is_grad_enabled() or call.needs.is_in_doubt()):
            places = call.needs.asked(ctx, saved)
        for repeat in call.backwards.get(places, ()):
            if (gradients := repeat(saved, gradient)) is not NotImplemented:
                return gradients
        return call.backward_anew((*saved, gradient), places)


@cache
def _record() -> Callable[..., Tensor]:
    return without_transforms(_Eager)


def _repeat_of(call: Call) -> Repeat:
    """The tensors are known to fit."""
    code = Code()
    name = code.constant(call)
    guards.require_unwatched(code)
    if call.tracked:
        recorded = f"{code.constant(_record())}(arguments[0], arguments[1], {name})"
        code.add(f"if {code.constant(is_grad_enabled)}(): return {recorded}")
    out = code.let(f"{name}.forward(arguments, None)")
    code.add(f"return {name}.forward_anew(*arguments) if {out} is NotImplemented else {out}")
    return code.function()


def sample(input: Tensor, grid: Tensor, options: Options) -> Any:
    """For checked tensors. It gives ``NotImplemented`` if they must go through the dispatcher."""
    if not _can_take(input, grid):
        return NotImplemented
    if not (repeat := repeats.find(options[:3], input, grid)):  # Autocast may have changed them.
        repeats.keep(options[:3], repeat := _repeat_of(Call(input, grid, options)), input, grid)
    return repeat((input, grid), None)
