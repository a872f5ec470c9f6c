"""What a call's forms decide on any device: its shape, its program, its checks and its writes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numbatex.host.texture import Surface
from numbatex.lifting.results import Element, Types, Use
from numbatex.runtime.views import DeviceView
from numbatex.shaders import new_arrays, outputs
from numbatex.shaders.new_arrays import Making
from numbatex.shaders.outputs import NewArray, Options
from numbatex.shaders.overlaps import OUT, Memory, Operand, Overlaps
from numbatex.shaders.sources import parameters_of
from numbatex.shaders.specialisations import Specialisations, Verdicts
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


def _names(name: str, given: object) -> Iterator[str]:
    if isinstance(given, tuple):
        for i, item in enumerate(given):
            yield from _names(f"{name}[{i}]", item)
    else:
        yield name


def outline(
    kernels: Specialisations,
    given: tuple[object, ...],
    types: Types,
    out: Surface | DeviceView | None,
    memory: Sequence[Memory | None],
    options: Options,
) -> Outline:
    """``memory`` describes any ``out``, and then each flattened argument but for the numbers."""
    shapes = [one.shape for one in (memory if out is None else memory[1:]) if one]
    if out is None:
        shape, view = outputs.new_shape(options), None
        element = kernels.element(len(shape), types, options.dtype, shapes)
        making = new_arrays.making(given, outputs.new_array(shape, element.result, options))
        stand_in = None
    else:
        shape, view = outputs.checked_out(out, options)
        element = kernels.element(len(shape), types, out.dtype, shapes)
        outputs.require_fit(element.result, view or out, shape)
        making = new_arrays.making(given, None)
        stand_in = outputs.stand_in(shape, element.result, out.dtype, options)
    found = Outline(element, shape, making, stand_in, view, 0 not in shape and not making)
    if kernels.settings.is_own:
        return found

    names = [name for pair in zip(parameters_of(kernels.source), given) for name in _names(*pair)]
    arguments = memory[len(memory) - len(names) :]
    present = [(place, one) for place, one in enumerate(arguments) if one]
    for (place, _), use in zip(present, element.uses):
        if use.loads and making and place in making.places:
            raise TypeError(
                f"the shader reads {names[place]}, and an nt.Output can only be stored to or added "
                "into. Keep the value in a variable, or pass an array of your own."
            )
    if not found.has_work:
        return found
    verdicts = kernels.verdicts(element, shape, shapes)
    operands = [Operand(names[i], use, one) for (i, one), use in zip(present, element.uses)]
    written = tuple(i for (i, _), use in zip(present, element.uses) if use.writes)
    if out is not None and (target := memory[0]):
        every_element = Use(False, True, tuple(range(len(shape))))
        operands.append(Operand(OUT, every_element, target._replace(layout=view or target.layout)))
    clashes = Overlaps(operands) or None
    return found._replace(verdicts=verdicts, overlaps=clashes, written=written)
