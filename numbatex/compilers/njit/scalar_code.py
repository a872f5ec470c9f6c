"""Each step's scalar Python, compiled once for its types. LLVM then inlines it at each use."""

from functools import cache
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from numbatex.compilers import half
from numbatex.internals.numba import compiled, scalar
from numbatex.ir import scalars
from numbatex.ir.opcodes import OPCODES
from numbatex.ir.program import U8, Program, Step, Value

_HALF_BITS = np.dtype(np.uint16)


def _llvm_function(name: str, kind: Any = None) -> Any:
    """Of three numbers of that kind, or else of one, whose type it keeps."""
    count = 1 if kind is None else 3

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        real = values[0].type
        declared = builder.module.declare_intrinsic(
            name, [real], ir.FunctionType(real, [real] * count)
        )
        return builder.call(declared, values)

    if count == 1:
        return intrinsic(lambda context, a: (a(a), lower))
    return intrinsic(lambda context, a, b, c: (kind(kind, kind, kind), lower))


@intrinsic
def _whole(context: Any, integer: Any) -> Any:
    """Python's integers have no limit, and 64 bits do as well for what is then wrapped."""
    wide = integer if integer == types.uint64 else types.int64
    return wide(wide), lambda context, builder, signature, values: values[0]


def _saturating(dtype: np.dtype) -> Any:
    kind, low, high = dtype.type, np.iinfo(dtype).min, np.iinfo(dtype).max

    end = float(high + 1)  # A float32 can hold this, so LLVM need not widen one to compare it.

    def saturated(a: Any) -> Any:
        return kind(a) if low <= a < end else kind(high) if a > 0 else kind(low if a < 0 else 0)

    return scalar(saturated)


@cache
def _names() -> dict[str, Any]:
    names: dict[str, Any] = vars(scalars) | {dtype.name: dtype.type for dtype in scalars.INTEGERS}
    names |= {f"saturated_{dtype}": _saturating(dtype) for dtype in scalars.INTEGERS}
    names |= {"real": np.float64, "whole": _whole, "float32": np.float32, "float64": np.float64}
    names |= {name: _llvm_function(f"llvm.{name}") for name in ("floor", "rint")}
    names["fma32"] = _llvm_function("llvm.fma", types.float32)
    names["fma"] = _llvm_function("llvm.fma", types.float64)
    names["float16"], names["from_half"] = scalar(half.bits_of), scalar(half.value_of)
    for function in scalars.COMPILABLE:
        names[function.__name__] = scalar(FunctionType(function.__code__, names))
    return names


def type_in_step(dtype: np.dtype) -> Any:
    return numba.from_dtype({"e": _HALF_BITS, "?": U8}.get(dtype.char, dtype))


@cache
def _compiled_step(
    opcode: str, inputs: tuple[np.dtype, ...], output: np.dtype, options: tuple[Any, ...]
) -> Any:
    program, parameters = Program(opcode), [f"v{i}" for i in range(len(inputs))]
    step = Step(
        opcode, tuple(Value(program, d) for d in inputs), (Value(program, output),), options
    )
    operands = [f"from_half({v})" if d == np.float16 else v for v, d in zip(parameters, inputs)]
    expression = OPCODES[opcode].python(step, operands)
    if output == np.float16:
        expression = f"float16(real({expression.removeprefix('float16')}))"
    function = eval(f"lambda {', '.join(parameters)}: {expression}", _names())
    return compiled(function, tuple(map(type_in_step, inputs)), type_in_step(output))


def compiled_step(step: Step) -> Any:
    """The compiled function of a step with one output."""
    inputs = tuple(value.dtype for value in step.inputs)
    return _compiled_step(step.opcode, inputs, step.outputs[0].dtype, step.options)
