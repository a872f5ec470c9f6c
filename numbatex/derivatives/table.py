"""The terms of each kind of step."""

from collections.abc import Callable
from functools import partial

from numbatex.derivatives import sampling
from numbatex.derivatives.memory import VIEWS, Memory
from numbatex.derivatives.sampling import Oddities
from numbatex.derivatives.slopes import FLAT, SLOPES
from numbatex.derivatives.steps import name_of
from numbatex.derivatives.terms import Cell, Linear, Port, Term, Variable, Whole
from numbatex.ir.program import BOOL, Step, Value
from numbatex.lifting import numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.symbols import Number

_CONVERSIONS = "cast", "convert", "saturate"
_WITHOUT_NUMBERS = (*VIEWS, "array_extent", "array_stride", "array_start", "stop")
_STOP = "If it is meant to be a constant, pass its arguments through nt.stop_gradient."


def _from_table(slope: Callable[..., Number], step: Step, p: Builder) -> Number:
    number: Number = p.call(slope, *step.inputs, *step.outputs)
    return number


def _is_picked(index: Value, position: int, p: Builder) -> Number:
    return numbers.compare(p, "eq", index, position)


def _is_selected(step: Step, side: bool, p: Builder) -> Number:
    holds = p.all_hold([(step.inputs[0], step.options[0], step.inputs[1])])
    return numbers.compare(p, "eq", holds, int(side))


def _of_arithmetic(step: Step) -> list[Term] | None:
    name, (result,), inputs = name_of(step), step.outputs, step.inputs
    if name in _CONVERSIONS or (name == "move" and inputs[0].dtype == result.dtype):
        truncates = inputs[0].dtype.kind == "f" and result.dtype.kind != "f"
        return [] if truncates else [Term(inputs[0], result)]
    if name == "pick":
        items = enumerate(inputs[1:])
        return [Term(item, result, partial(_is_picked, inputs[0], i)) for i, item in items]
    if name == "select":
        sides = zip(inputs[2:], (True, False))
        return [Term(item, result, partial(_is_selected, step, side)) for item, side in sides]
    if name not in SLOPES or (name == "div" and result.dtype.kind != "f"):
        return None
    return [
        Term(operand, result, partial(_from_table, slope, step) if callable(slope) else slope)
        for operand, slope in zip(inputs, SLOPES[name])
        if slope is not None
    ]


def _unknown(step: Step, memory: Memory) -> Linear:
    """Whatever the step takes may change whatever it gives."""
    read, written = (memory.touched(step, writing) for writing in (False, True))
    sources: list[Port] = [*(v for v in step.inputs if v not in memory.kinds), *map(Whole, read)]
    # A rule that reads no memory and gives integers only works out sizes or places.
    is_flat = step.opcode == "call" and not read
    results = [v for v in step.outputs if v.dtype.kind == "f" or not is_flat]
    targets: list[Port] = [*results, *map(Whole, written)]
    if step.opcode == "call":
        what = f"nt.{step.options[0].name}"
        what = "a subscript of a surface" if step.options[0].name == "subscript" else what
    elif step.opcode == "opaque":
        what = f"{step.options[0].text}, which numbatex cannot see into,"
    elif written:
        what = "an atomic operation other than adding"
    else:
        what = "an operation on a number's bits, or an integer division,"
    terms = [Term(source, target) for source in sources for target in targets]
    return Linear(terms, problem=f"{what} has no derivative. {_STOP}")


def linear_form(step: Step, memory: Memory, oddities: Oddities) -> Linear:
    inputs, outputs = step.inputs, step.outputs
    if step.blocks or step.opcode in _WITHOUT_NUMBERS or name_of(step) in FLAT:
        return Linear()
    if any(value.dtype == BOOL or value in memory.kinds for value in outputs[:1]):
        return Linear() if len(outputs) == 1 else _unknown(step, memory)
    match step.opcode:
        case "assign":
            return Linear([Term(inputs[0], Variable(outputs[0]))], [Variable(outputs[0])])
        case "recall":
            return Linear([Term(Variable(inputs[0]), outputs[0])])
        case "clear":
            return Linear([], [Whole(inputs[0])])
        case "array_load" | "load_fresh" if len(inputs) == 1:
            return Linear([Term(Cell(inputs[0], i), part) for i, part in enumerate(outputs)])
        case "array_store" if not step.options[0]:
            terms = [Term(part, Cell(inputs[0], i)) for i, part in enumerate(inputs[1:])]
            return Linear(terms, [term.target for term in terms])
        case "add_into":
            return Linear([Term(inputs[1], Cell(inputs[0]))])
        case "call":
            return sampling.linear_form(step, memory, oddities) or _unknown(step, memory)
    found = _of_arithmetic(step) if len(outputs) == 1 else None
    return _unknown(step, memory) if found is None else Linear(found)
