"""Grids whose length keeps changing, as that of the points which survive a test does.

Planning a call takes milliseconds, and lengthening its grid takes far less. So such a grid is
padded to one of a few lengths, whose plans are kept.
"""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.plans import Cache

Routine = Callable[..., Sequence[Tensor]]
#: Padding starts after this many grids for one image, and ends after this many calls with one.
_MANY_GRIDS, _MANY_CALLS = 16, 8
#: A padded length has this many significant bits, so it is at most an eighth longer.
_BITS = 4
#: A larger call keeps the GPU busy while the next is planned, and its copies would take room.
_MOST_RESULTS = 2**26
_grids = Cache[int]()


def _padding(grid: Tensor) -> tuple[int, int]:
    """Its longest axis, and how much that lacks."""
    length, axis = max((n, axis) for axis, n in enumerate(grid.shape[1:-1], 1))
    return axis, -length % (1 << max(length.bit_length() - _BITS, 0))


def is_due(image_key: Hashable, image: Tensor, grid: Tensor) -> bool:
    """Call it once for each new form of grid."""
    count = _grids.keep(image_key, _grids.get(image_key, 0) + 1)
    is_small = image.shape[1] * grid.numel() // grid.shape[-1] <= _MOST_RESULTS
    return count > _MANY_GRIDS and is_small and _padding(grid)[1] > 0


class Padded:
    """The further samples repeat the first ones, which spreads their additions of 0."""

    def __init__(
        self, exact: Routine, routine_for: Callable[..., Routine], has_slopes: bool
    ) -> None:
        self._exact, self._routine_for, self._has_slopes = exact, routine_for, has_slopes
        self._calls = 0

    def __call__(self, image: Tensor, grid: Tensor, *upstream: Tensor) -> Sequence[Tensor]:
        self._calls += 1
        # A graph would keep the copies for good, and another plan may add in another order.
        is_captured = grid.is_cuda and torch.cuda.is_current_stream_capturing()
        if self._calls > _MANY_CALLS or is_captured or internals.wants_determinism():
            return self._exact(image, grid, *upstream)
        axis, extra = _padding(grid)
        after = (0, 0) * (grid.ndim - 2 - axis)
        longer = [torch.cat([grid, grid.narrow(axis, 0, extra)], axis)]
        longer += [torch.constant_pad_nd(each, (*after, 0, extra)) for each in upstream]
        *results, last = self._routine_for(image, *longer)(image, *longer)
        if self._has_slopes or not upstream:
            part = last.narrow(axis if upstream else axis + 1, 0, grid.shape[axis])
            last = part.clone(memory_format=torch.contiguous_format)
        return *results, last
