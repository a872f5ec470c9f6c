"""The recursion that turns samples into B-spline coefficients.

It is the causal and anticausal pair of M. Unser, A. Aldroubi and M. Eden, "B-spline signal
processing: Part II", IEEE Transactions on Signal Processing 41 (2), 1993. Here it runs on short
overlapping runs, so that a GPU can do them all at once. The same code serves NumPy arrays and
symbolic values, and so gives the same bits.
"""

import math
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

#: By order: the roots of the sampled B-spline's polynomial that lie inside the unit circle.
_POLES = {
    2: [math.sqrt(8) - 3],
    3: [math.sqrt(3) - 2],
    4: [math.sqrt(664 + sign * math.sqrt(438976)) - sign * math.sqrt(304) - 19 for sign in (-1, 1)],
    5: [
        math.sqrt(67.5 + sign * math.sqrt(4436.25)) - sign * math.sqrt(26.25) - 6.5
        for sign in (-1, 1)
    ],
}
#: By order, for single and for double precision: the distance at which a sample stops mattering.
_MARGINS = {2: (8, 20), 3: (12, 28), 4: (16, 36), 5: (20, 44)}


class Window(NamedTuple):
    #: The coefficients that one run makes.
    run: int
    #: The samples that it reads past each end. One further away would not change the result.
    margin: int


def window_for(order: int, work: np.dtype, columns: int) -> Window:
    """``columns`` is the distance in memory from one sample to the next, in samples.

    It is the same on every device, because the coefficients' last bits depend on it.
    """
    margin = _MARGINS[order][work == np.float64]
    if columns < 8 and order <= 3:  # Short runs keep a warp's accesses together.
        return Window(8, margin)
    return Window(32 if margin <= 20 else 16, margin)  # A longer one needs too many registers.


class _Arithmetic(Protocol):
    def __add__(self, other: Self, /) -> Self: ...

    def __mul__(self, other: float, /) -> Self: ...


Sample = TypeVar("Sample", bound=_Arithmetic)


def coefficients(samples: list[Sample], margin: int, order: int = 3) -> list[Sample]:
    """The coefficients of all the samples but the ``margin`` at each end."""
    for pole in reversed(_POLES[order]):
        steady = 1 / (1 - pole)
        forward = [samples[0] * steady]
        for sample in samples[1:]:
            forward.append(forward[-1] * pole + sample)
        backward = [forward.pop() * steady]
        # The last pole's results are not needed within the first margin.
        while len(forward) > margin * (pole == _POLES[order][0]):
            backward.append(backward[-1] * pole + forward.pop())
        samples = backward[::-1]
    gain = math.prod((1 - pole) ** 2 for pole in _POLES[order])
    return [value * gain for value in samples[:-margin]]
