"""The recursion that turns samples into B-spline coefficients.

It is the causal and anticausal pair of M. Unser, A. Aldroubi and M. Eden, "B-spline signal
processing: Part II", IEEE Transactions on Signal Processing 41 (2), 1993. Here it runs on short
overlapping runs, so that a GPU can do them all at once. The same code serves NumPy arrays and
symbolic values, and so gives the same bits.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from numbatex.spec.geometry import Shape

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
MARGINS = {2: (8, 20), 3: (12, 28), 4: (16, 36), 5: (20, 44)}
#: How the samples must go on past each end, so that their coefficients go on as the sampler's
#: address mode continues them. A cubic at an edge texel's centre reaches one coefficient outside,
#: which clamp and mirror both take from that texel. Under border it is the colour, and samples
#: that are odd about that place, like a reflection turned upside down, give just that.
EXTENSIONS = {"clamp": "mirror", "mirror": "mirror", "wrap": "wrap", "border": "odd"}


class Window(NamedTuple):
    #: The coefficients that one run makes.
    run: int
    #: The samples that it reads past each end. One further away would not change the result.
    margin: int


@dataclass(frozen=True)
class Prefilter:
    """What to do to an array of real numbers. The two parts of a complex one are a last axis."""

    shape: Shape
    #: float32 or float64: the precision of the arithmetic.
    dtype: np.dtype
    #: The extension along each axis to filter, in order.
    extensions: dict[int, str]
    #: The border colour, in a shape that broadcasts to the array's.
    border: np.ndarray

    def window(self, axis: int) -> Window:
        """Short runs keep a warp's accesses together when neighbouring samples are adjacent."""
        is_inner, is_single = math.prod(self.shape[axis + 1 :]) < 8, self.dtype.itemsize == 4
        return Window(8 if is_inner else 32 if is_single else 16, MARGINS[3][not is_single])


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
