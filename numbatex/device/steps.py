"""Each step of a program as a Python function, with the results that its PTX gives."""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numbatex.spec.geometry import Geometry
from numbatex.spec.program import F32, F64, Step

#: It returns a tuple if the step has several outputs. A handle is passed as its resource.
Evaluator = Callable[..., Any]
_c_float = ctypes.c_float


def _to_float32(number: Any) -> float:
    return _c_float(number).value


def _to_float16(number: Any) -> np.float16:
    number = float(number)
    return np.float16(math.copysign(math.inf, number) if abs(number) >= 65520 else number)


def _rounding(dtype: np.dtype) -> Evaluator:
    """Round a real number to a float type, or wrap a whole one into an integer type."""
    if dtype.kind == "f":
        return {F32: _to_float32, F64: float}.get(dtype, _to_float16)
    low, span = int(np.iinfo(dtype).min), 1 << 8 * dtype.itemsize
    return lambda number: (int(number) - low) % span + low


def _saturate(step: Step) -> Evaluator:
    info = np.iinfo(step.outputs[0].dtype)
    low, high = int(info.min), int(info.max)

    def from_integer(number: Any) -> int:
        whole = int(number)
        return whole if low <= whole <= high else low if whole < low else high

    def from_float(number: Any) -> int:
        real = float(number)
        return 0 if math.isnan(real) else int(min(max(real, low), high))

    return from_float if step.inputs[0].dtype.kind == "f" else from_integer


def _convert(step: Step) -> Evaluator:
    target = step.outputs[0].dtype
    truncates = step.inputs[0].dtype.kind == "f" and target.kind != "f"
    return _saturate(step) if truncates else _rounding(target)


def _divide(a: float, b: float) -> float:
    if b:
        return a / b
    return math.copysign(math.inf, a) * math.copysign(1, b) if a and a == a else math.nan


def _fma_unit(a: float, b: float, c: float) -> float:
    total = a * b + c
    return min(total, 1.0) if total > 0 else 0.0


def _whole(to_integer: Callable[[float], int], number: float) -> float:
    return float(to_integer(number)) if math.isfinite(number) else number


def _floor_fma(a: float, b: float, c: float) -> float:
    return _whole(math.floor, a * b + c)


_ARITHMETIC: dict[str, Evaluator] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "neg": operator.neg,
    "modulo": operator.mod,
    "min": lambda a, b: b if b < a or a != a else a,
    "max": lambda a, b: b if b > a or a != a else a,
    # A product of two float32 is exact in Python's floats.
    "fma": lambda a, b, c: a * b + c,
    "fma_unit": _fma_unit,
    "floor_fma": _floor_fma,
    "rint": lambda a: _whole(round, a),
}


def _arithmetic(step: Step) -> Evaluator:
    dtype, apply = step.outputs[0].dtype, _ARITHMETIC[step.opcode]
    rounded, plain = _rounding(dtype), float if dtype.kind == "f" else int
    if len(step.inputs) == 2:
        return lambda a, b: rounded(apply(plain(a), plain(b)))
    return lambda *operands: rounded(apply(*map(plain, operands)))


def _select(step: Step) -> Evaluator:
    (test,) = step.options
    holds = (lambda a, b: 0 <= a < b) if test == "below" else getattr(operator, test)
    return lambda a, b, then, otherwise: then if holds(a, b) else otherwise


def _arranged(call: Evaluator, positions: list[int | None]) -> Evaluator:
    """Reorder operands for the model, which takes a zero for each axis that is not there."""
    pick = operator.itemgetter(*(-1 if position is None else position for position in positions))
    return lambda resource, *operands: call(resource.unit, pick((*operands, 0)))


def _padded(start: int, count: int) -> list[int | None]:
    return [start + axis if axis < count else None for axis in range(3)]


def _tex(step: Step) -> Evaluator:
    geometry, mode = step.options
    count, first = geometry.coordinates, int(geometry.layered)
    positions = [*_padded(first, count), 0 if geometry.layered else None]
    if mode == "index":
        return _arranged(lambda unit, operands: unit.fetch(*map(int, operands)), positions)
    if mode == "level":
        positions.append(first + count)
    elif mode == "grad":
        positions += _padded(first + count, count) + _padded(first + 2 * count, count)
    method = {"": "sample", "level": "sample_lod", "grad": "sample_grad"}[mode]
    return _arranged(lambda unit, operands: getattr(unit, method)(*operands), positions)


def _gather(step: Step) -> Evaluator:
    _, channel = step.options
    return lambda resource, *where: resource.unit.gather(*where[-2:], channel, *where[:-2])


def _extent(step: Step) -> Evaluator:
    _, geometry, axis = step.options
    faces = 6 if geometry.cubemap and axis == 2 else 1
    return lambda resource: resource.extents[axis] // faces


def _surface_place(geometry: Geometry, where: tuple[Any, ...]) -> tuple[int, int, int]:
    x, y, z = (*map(int, where[geometry.outer > 0 :]), 0, 0)[:3]
    return x, y, int(where[0]) if geometry.outer else z


def _surface_read(step: Step) -> Evaluator:
    geometry, boundary = step.options
    dtype, count = step.outputs[0].dtype, len(step.outputs)

    def read(resource: Any, *where: Any) -> Any:
        values = resource.unit.read(*_surface_place(geometry, where), dtype, count, boundary)
        return values if count > 1 else values[0]

    return read


def _surface_write(step: Step) -> Evaluator:
    geometry, boundary = step.options
    count, dtype = geometry.axes + (geometry.outer > 0), step.inputs[-1].dtype
    return lambda resource, *operands: resource.unit.write(
        *_surface_place(geometry, operands[:count]), dtype, operands[count:], boundary
    )


_EVALUATORS: dict[str, Callable[[Step], Evaluator]] = {
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    "convert": _convert,
    "saturate": _saturate,
    "move": lambda step: lambda value: value,
    "select": _select,
    "tex": _tex,
    "gather": _gather,
    "extent": _extent,
    "surface_read": _surface_read,
    "surface_write": _surface_write,
    "set_size": lambda step: lambda table: len(table.members) - 1,
    "set_member": lambda step: lambda table, slot: table.members[slot],
}


def evaluator(step: Step) -> Evaluator:
    return _EVALUATORS[step.opcode](step)
