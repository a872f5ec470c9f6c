"""A source that holds only a part of the array that it stands for.

Positions, taps and boundaries are all worked out in the whole array, so a tile's elements are those
of the whole result. Only the index of a tap is then moved into the part.
"""

from typing import Generic, NamedTuple, TypeVar

from numbatex.ir.program import Program, Value

#: A field is an integer on the host, and a value within a rule.
Number = TypeVar("Number", int, Value)


class Window(NamedTuple, Generic[Number]):
    """One axis of the part. It is one run of elements, or the two ends with the middle left out."""

    #: How many more elements the whole axis has.
    omitted: Number
    start: Number
    #: Where the second run begins in the whole axis, and how many are left out just before it.
    resumes: Number
    gap: Number


def moved_into(p: Program, window: Window[Value], index: Value, size: Value, taps: range) -> Value:
    """The index in a part of that size, from which all the offsets in ``taps`` are inside.

    A part lacks the taps whose values are not used, so those land on whatever is nearest.
    """
    _, start, resumes, gap = (number.to(index.dtype) for number in window)
    index -= p.where(index, "ge", resumes, start + gap, start)
    last = (size - (taps[-1] + 1)).to(index.dtype)
    return p.compute("max", p.compute("min", index, last), -taps[0])
