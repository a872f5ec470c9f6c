"""Whether a launch certainly stores to every element of an array, which then needs no zeros."""

import math

from numbatex.ir.program import Program, Step, Value, leaves
from numbatex.lifting.passes.accesses import Accesses
from numbatex.spec.geometry import Shape


def _indices(view: Value, whole: Value, makers: dict[Value, Step]) -> dict[int, Value] | None:
    """The index for each axis of the whole array, if subscripts alone led to this one element."""
    takes = []
    while view is not whole:
        if (step := makers.get(view)) is None or step.opcode != "array_take":
            return None
        view, index = step.inputs
        if index in makers and makers[index].opcode == "index":
            index = makers[index].inputs[0]
        takes.append((step.options[0], index))
    axes = list(range(len(takes)))
    return {axes.pop(axis): index for axis, index in reversed(takes)}


def is_filled(program: Program, place: int, extents: Shape, shape: Shape) -> bool:
    """The array has those ``extents``, and that ``place`` among the arrays and handles."""
    accesses = Accesses(program)
    whole = accesses.arguments[place]
    own = [access for access in accesses.all if access.origin.root is whole]
    if not own or any(access.step.opcode != "array_store" for access in own):
        return False
    at = list(leaves(next(iter(program.arguments.values()))))
    # The steps outside every branch and loop run for each element.
    makers = {value: step for step in program.steps for value in step.outputs}
    stores = {access.step for access in own}.intersection(program.steps)
    layouts, parts = set(), set()
    for step in stores:
        indices = _indices(step.inputs[0], whole, makers) or {}
        layout = sorted((at.index(i), axis) for axis, i in indices.items() if i in at)
        fixed = [(axis, i.immediate) for axis, i in sorted(indices.items()) if i not in at]
        spans_launch = [(position, extents[axis]) for position, axis in layout]
        is_inside = all(i is not None and 0 <= i < extents[axis] for axis, i in fixed)
        if len(indices) == len(extents) and spans_launch == list(enumerate(shape)) and is_inside:
            layouts.add(tuple(layout))
            parts.add(tuple(fixed))
    return len(layouts) == 1 and len(parts) * math.prod(shape) == math.prod(extents)
