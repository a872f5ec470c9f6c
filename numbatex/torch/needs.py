"""Which gradients a backward pass is asked for. They may be fewer than require one."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.repeats import Misses


def _will_run(function: Any) -> bool:
    try:
        return bool(internals.will_run(function))
    except RuntimeError:  # It is a leaf that `autograd.grad` asks for.
        return True


def wanted_of(ctx: Any, operands: Sequence[Any], skipped: int = 0) -> tuple[int, ...]:
    """The places of the operands that need a gradient. ``skipped`` other inputs precede them."""
    places = [i for i, is_needed in enumerate(ctx.needs_input_grad, -skipped) if is_needed]
    # A node that is called by hand may be no part of the pass that is running.
    if len(places) > 1 and internals.running_node() is ctx:
        tensors = [i for i, x in enumerate(operands) if isinstance(x, Tensor)]
        edges = ctx.next_functions
        asked = [i for i, (to, _) in zip(tensors, edges, strict=True) if to and _will_run(to)]
        places = asked or places
    return tuple(places)


class Needs:
    """For calls of one form, whose ``tracked`` places require grad.

    Asking about a leaf can take longer than a launch. So while every gradient is wanted, this asks
    ever less often. To make one that is not wanted does no harm.
    """

    __slots__ = ("_misses", "_skipped", "_tracked", "_wants_all")

    def __init__(self, tracked: tuple[int, ...], skipped: int = 0) -> None:
        self._tracked, self._skipped = tracked, skipped
        self._misses, self._wants_all = Misses(), True

    def is_in_doubt(self) -> bool:
        return not self._wants_all or self._misses.ask_for_repeat()

    def asked(self, ctx: Any, operands: Sequence[Any]) -> tuple[int, ...]:
        wanted = wanted_of(ctx, operands, self._skipped)
        self._wants_all &= wanted == self._tracked
        return wanted
