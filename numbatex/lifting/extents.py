"""The extents of views as constants, for the uses that need them. The shader is compiled for those.

Nothing is relied on until it is asked for, so other shaders serve every shape with one program.
"""

import operator
from collections import Counter
from collections.abc import Iterable, Sequence

from numbatex.ir.program import I64, ArrayValue, HandleValue, Value
from numbatex.lifting.builder import Builder
from numbatex.lifting.results import Extent
from numbatex.lifting.symbols import Length, Slice, Thing, is_integer, known_integer

UNKNOWN = Length(None, is_certain=False)


def note_arguments(p: Builder, flattened: Iterable[Thing]) -> None:
    memory = (thing for thing in flattened if isinstance(thing, ArrayValue | HandleValue))
    for place, (array, shape) in enumerate(zip(memory, p.call_shapes)):
        if isinstance(array, ArrayValue):
            p.lengths[array.value] = [Length(Extent(place, axis)) for axis in range(len(shape))]


def lengths(p: Builder, array: ArrayValue) -> list[Length]:
    if array.value in p.shapes:
        return list(map(Length, p.shapes[array.value]))
    return list(p.lengths.get(array.value, [UNKNOWN] * array.kind.ndim))


def of_any(p: Builder, arrays: Sequence[ArrayValue]) -> list[Length]:
    """For a variable that holds one of these. A later round of a loop may give it another."""
    axes = zip(*(lengths(p, array) for array in arrays))
    known = ([one.source for one in axis if one.source is not None] for axis in axes)
    return [Length(sources[0], is_certain=False) if sources else UNKNOWN for sources in known]


def _terms(p: Builder, number: Value | int, factor: int, terms: Counter[Value | None]) -> None:
    """Add the number to a sum of multiples of values, whose constant is under None."""
    if (known := known_integer(number)) is not None:
        terms[None] += factor * known
        return
    assert isinstance(number, Value)
    step = p.makers.get(number)
    name = step.options[0] if step and step.opcode == "plain" else None
    if step and name in ("add", "sub"):
        _terms(p, step.inputs[0], factor, terms)
        _terms(p, step.inputs[1], factor if name == "add" else -factor, terms)
    elif step and name == "cast" and number.dtype == I64 and is_integer(step.inputs[0]):
        _terms(p, step.inputs[0], factor, terms)
    elif step and name == "mul" and any(map(known_integer, step.inputs)):
        varying, constant = sorted(step.inputs, key=lambda value: bool(value.immediate))
        _terms(p, varying, factor * int(constant.immediate or 0), terms)
    else:
        terms[number] += factor


def of_slice(p: Builder, length: Length, chosen: Slice) -> Length:
    bounds = chosen.start, chosen.stop, chosen.step
    start, stop, step = known = tuple(map(known_integer, bounds))
    source = length.source
    if step == 0 or (step is None and chosen.step is not None):
        return UNKNOWN
    if known.count(None) == sum(bound is None for bound in bounds):
        if isinstance(source, Extent):
            return length._replace(source=source._replace(slices=(*source.slices, known)))
        if source is not None:
            return length._replace(source=len(range(source)[start:stop:step]))
    if chosen.start is None or chosen.stop is None:
        return UNKNOWN
    # a[i : i + 3] has three elements, unless the array's end cuts it short.
    span = Counter[Value | None]()
    _terms(p, p.present(chosen.stop), 1, span)
    _terms(p, p.present(chosen.start), -1, span)
    count = len(range(0, span.pop(None, 0), step or 1))
    return UNKNOWN if any(span.values()) else Length(count, is_certain=False)


def fixed(p: Builder, length: Length, actual: Value | int) -> int | None:
    """The constant, if there is one. ``actual`` is the extent that the running shader has."""
    count = length.source
    if isinstance(count, Extent):
        count = p.fixed_extents.setdefault(count, count.among(p.call_shapes))
    if count is not None and not length.is_certain:
        problem = f"a view that is used as a whole was taken to have {count} items, and does not"
        p.require(p.call(operator.eq, actual, count), ValueError, problem)
    return count


def constant(p: Builder, number: Thing) -> int | None:
    """An integer that is a constant already, or else a sum of extents that are made ones."""
    if not is_integer(number):
        return None
    terms = Counter[Value | None]()
    _terms(p, number, 1, terms)
    total = terms.pop(None, 0)
    for extent, factor in terms.items():
        count = fixed(p, p.measured.get(extent, UNKNOWN), extent) if extent else None
        if count is None:
            return None
        total += factor * count
    return total
