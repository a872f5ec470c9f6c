"""What a call's forms decide on any device: its shape, its program, its checks and its writes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbatex.host.texture import Surface
from numbatex.lifting.results import Element, Types, Use
from numbatex.runtime.views import DeviceView
from numbatex.shaders import batches, new_arrays, outputs, reductions, sums
from numbatex.shaders.errors import WritesByValueError
from numbatex.shaders.new_arrays import Making
from numbatex.shaders.outputs import NewArray, Options, leaf_names
from numbatex.shaders.overlaps import BY_VALUE, OUT, Memory, Operand, Overlaps
from numbatex.shaders.reductions import Reduction
from numbatex.shaders.sources import parameters_of
from numbatex.shaders.specialisations import Specialisations, Verdicts
from numbatex.shaders.sums import Summed, Sums
from numbatex.spec.formats import as_seen
from numbatex.spec.geometry import Shape


class Outline(NamedTuple):
    element: Element
    shape: Shape
    making: Making | None
    #: What stands in for an ``out`` that overlaps an argument.
    stand_in: NewArray | None
    #: An array ``out``, with any channels last.
    view: DeviceView | None
    #: It is False if there is no element, or if the call only makes its arrays and calls again.
    has_work: bool
    verdicts: Verdicts = None
    overlaps: Overlaps | None = None
    #: The places of the arguments that are written, once tuples have been flattened.
    written: tuple[int, ...] = ()
    reduction: Reduction | None = None
    sums: Sums | None = None


#: From the call's shape, and the dtype that the result is stored as.
_ElementFor = Callable[[Shape, np.dtype | None], Element]


def _of_elements(
    element_for: _ElementFor,
    given: tuple[object, ...],
    out: Surface | DeviceView | None,
    options: Options,
) -> Outline:
    if out is None:
        shape, view, stand_in = outputs.new_shape(options), None, None
        element = element_for(shape, options.dtype)
        making = new_arrays.making(given, outputs.new_array(shape, element.result, options))
    else:
        shape, view = outputs.checked_out(out, options)
        element = element_for(shape, as_seen(out.dtype))
        outputs.require_fit(element.result, view or out, shape)
        making = new_arrays.making(given, None)
        stand_in = outputs.stand_in(shape, element.result, as_seen(out.dtype), options)
    return Outline(element, shape, making, stand_in, view, 0 not in shape and not making)


def _of_reduction(
    element_for: _ElementFor,
    given: tuple[object, ...],
    out: Surface | DeviceView | None,
    options: Options,
) -> Outline:
    shape = reductions.shape_of(options, out)
    stored = reductions.stored_as(options.reduce, options.dtype if out is None else out.dtype)
    element = element_for(shape, stored)
    reduction = reductions.reduction(options, shape, element.result, stored)
    assert element.result is not None
    if isinstance(out, DeviceView):
        new, view = None, reductions.checked_out(reduction, element.result, out, options)
    else:
        new, view = reductions.new_array(reduction, element.result, options), None
    if making := new_arrays.making(given, new):
        return Outline(element, shape, making, None, view, False)
    return Outline(element, shape, None, None, view, 0 not in shape, reduction=reduction)


def _as_summed(place: int, memory: Memory, kind: Any) -> Summed | None:
    if not isinstance(memory.layout, DeviceView):
        return None
    return Summed(place, memory.shape, memory.layout.dtype, kind.layout == "F")


def outline(
    kernels: Specialisations,
    given: tuple[object, ...],
    types: Types,
    out: Surface | DeviceView | None,
    memory: Sequence[Memory | None],
    options: Options,
) -> Outline:
    """``memory`` describes any ``out``, and then each flattened argument but for the numbers."""
    arguments = memory if out is None else memory[1:]
    present = [(place, one) for place, one in enumerate(arguments) if one]
    shapes = [one.shape for _, one in present]

    def element_for(shape: Shape, stored: np.dtype | None) -> Element:
        if (batch := options.batch) is None:
            return kernels.element(len(shape), types, stored, shapes)
        arrays = {i: one.shape for i, one in present if isinstance(one.layout, DeviceView)}
        batches.require_fit(batch, shape[0], arrays)
        own = [one.shape[i in batch.arrays :] for i, one in present if i not in batch.numbers]
        return kernels.batched(batch, len(shape), types, stored, own)

    found = (_of_reduction if options.reduce else _of_elements)(element_for, given, out, options)
    if kernels.settings.is_own:
        return found

    element, shape = found.element, found.shape
    names = [
        name for pair in zip(parameters_of(kernels.source), given) for name in leaf_names(*pair)
    ]
    for (place, one), use in zip(present, element.uses):
        if use.loads and found.making and place in found.making.places:
            raise TypeError(
                f"the shader reads {names[place]}, and an nt.Output can only be stored to or added "
                "into. Keep the value in a variable, or pass an array of your own. In a vjp, "
                "one can stand only for an array in which the shader is linear."
            )
        if use.writes and options.batch is not None and options.batch.is_shared(place):
            raise ValueError(
                f"the shader writes {names[place]}, which all the members of a batch share. Give "
                "each its own."
            )
        if use.writes and one.place == BY_VALUE:
            raise WritesByValueError(
                f"the shader writes {names[place]}, a NumPy array that a GPU is passed by value. "
                'Pass an array on the GPU or an nt.Output, or pass device="cuda" to have it copied.'
            )
    uses = list(zip(present, element.uses))
    found = found._replace(written=tuple(i for (i, _), use in uses if use.writes))
    if found.making and found.making.places:
        from numbatex.lifting.passes.filling import is_filled

        made = ((k, i, one.shape) for k, (i, one) in enumerate(present) if i in found.making.places)
        filled = tuple(i for k, i, own in made if is_filled(element.program, k, own, shape))
        return found._replace(making=found.making._replace(filled=filled))
    if not found.has_work:
        return found
    verdicts, kinds = kernels.verdicts(element, shape, shapes), [*kernels.dialect.leaf_types(types)]
    arrays = [_as_summed(place, one, kinds[place]) for place, one in present]
    summed = sums.chosen(element, shape, arrays, options, not kernels.dialect.is_cpu)
    waiting = {array.place for array in summed.arrays} if summed else set()
    operands = [
        Operand(names[i], use, one, i in waiting) for (i, one), use in uses if one.place != BY_VALUE
    ]
    # A reduction stores nothing until every element has been made.
    if out is not None and (target := memory[0]) and not found.reduction:
        every_element = Use(False, True, tuple(range(len(shape))))
        layout = found.view or target.layout
        operands.append(Operand(OUT, every_element, target._replace(layout=layout)))
    clashes = Overlaps(operands, options.deterministic and bool(waiting)) or None
    return found._replace(verdicts=verdicts, overlaps=clashes, sums=summed)
