"""Arithmetic on texels, channel by channel."""

import numpy as np

from numbatex.ir.kinds import Constant
from numbatex.ir.program import F32, I64, ComplexValue, Program, Symbol, Value, leaves
from numbatex.ir.texel import is_texel, packed
from numbatex.rules import arguments


def _result_dtype(texels: list[np.dtype], needs_floats: bool) -> np.dtype:
    """A number never widens a float texel, so ``c * 0.5`` stays float32 and fast."""
    floats = [dtype for dtype in texels if dtype.kind == "f"]
    return np.result_type(F32, *(floats or texels)) if floats or needs_floats else I64


def _channels(p: Program, texel: Symbol) -> list[Value]:
    if isinstance(texel, tuple) and isinstance(texel[0], ComplexValue):
        p.refuse("the four values of a complex gather have no arithmetic: use .x, .y, .z and .w.")
    return list(leaves(texel))


def binary(opcode: str, p: Program, left: Symbol, right: Symbol) -> Symbol:
    texels = [_channels(p, side) for side in (left, right) if is_texel(side)]
    count = len(texels[0])
    fix = "Use a number, or a texel with as many channels."
    sides = [
        [side] * count
        if isinstance(side, Value)
        else arguments.numbers(p, "the other operand", side, count, fix)
        for side in (left, right)
    ]
    needs_floats = opcode == "div" or any(v.dtype.kind == "f" for side in sides for v in side)
    dtype = _result_dtype([v.dtype for texel in texels for v in texel], needs_floats)
    return packed([p.compute(opcode, a.to(dtype), b.to(dtype)) for a, b in zip(*sides)])


def negative(p: Program, texel: Symbol) -> Symbol:
    dtype = _result_dtype([channel.dtype for channel in _channels(p, texel)], False)
    return packed([p.compute("neg", channel.to(dtype)) for channel in _channels(p, texel)])


def cast(dtype: np.dtype, p: Program, texel: Symbol) -> Symbol:
    return packed([channel.to(dtype) for channel in _channels(p, texel)])


def make(p: Program, **channels: Symbol) -> Symbol:
    names = list(channels)
    while len(names) > 2 and channels[names[-1]] == Constant(None):
        names.pop()
    return packed([arguments.coordinate(p, name, channels[name]) for name in names])
