"""What a shader on a GPU makes of the forms of its arguments."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from numbatex.compilers.numba_types import DIALECT
from numbatex.launch import arguments, parameters
from numbatex.launch.arguments import (
    ArrayForm,
    Form,
    HandleForm,
    OtherForm,
    Reading,
    TupleForm,
    ValueForm,
    flattened,
)
from numbatex.lifting.results import Element, Layout, Rows
from numbatex.runtime.adapters import OTHER
from numbatex.runtime.adapters.base import ALIGNMENT
from numbatex.runtime.launching import Parameter
from numbatex.runtime.views import DeviceView, packed_strides
from numbatex.shaders import outputs
from numbatex.shaders.frames import MANY_READS, extent_count
from numbatex.shaders.kernels import ByValue
from numbatex.shaders.new_arrays import Output
from numbatex.shaders.overlaps import BY_VALUE, Memory
from numbatex.spec.geometry import Shape

_SMALL = 2**30
#: With this many paths to a texel's width, joining their terms beats holding each one's sums.
_CLOSEST_PATHS = 1.75


def _read_output(reading: Reading, output: Output) -> None:
    reading.forms.append(("other", (output.dtype, output.shape)))


arguments.READERS[Output] = _read_output


def as_if_made(form: Form) -> Form:
    """An ``Output`` has the form of the array that will be made for it."""
    if isinstance(form, TupleForm):
        return form._replace(items=tuple(map(as_if_made, form.items)))
    if isinstance(form, OtherForm) and isinstance(form.kind, tuple):
        dtype, shape = form.kind
        return ArrayForm(OTHER, dtype, shape, packed_strides(shape, dtype.itemsize), 0, None, False)
    return form


def memory_of(forms: Sequence[Form]) -> Iterator[Memory | None]:
    values = handles = 0
    for form in flattened(forms):
        if isinstance(form, HandleForm):
            yield Memory(form.description, form.shape, handles, form.in_place)
            handles += 1
        elif isinstance(form, ValueForm):
            yield Memory(DeviceView.packed(0, form.shape, form.dtype), form.shape, BY_VALUE)
        else:
            yield (
                Memory(layout_of(form), form.shape, values) if isinstance(form, ArrayForm) else None
            )
        values += arguments.value_count(form)


def layout_of(form: ArrayForm) -> DeviceView:
    return DeviceView(0, form.shape, form.strides, form.dtype, readonly=form.readonly)


def require_usable(forms: Sequence[Form]) -> None:
    for form in flattened(forms):
        if isinstance(form, OtherForm):
            raise outputs.not_an_argument(form.kind)
        if isinstance(form, ArrayForm):
            outputs.require_readable(form.dtype)
            if not parameters.is_aligned(form, form.dtype.alignment):
                raise ValueError(f"an array is not aligned for {form.dtype}: pass one that is.")


def parameters_of(element: Element, outs: Sequence[Form], forms: Sequence[Form]) -> list[Parameter]:
    """Those that follow a frame's own numbers."""
    handles = (f for f in forms if isinstance(f, HandleForm) and extent_count(f.description))
    extents = [Parameter("i", extent) for handle in handles for extent in handle.shape]
    return extents + parameters.of_kernel(DIALECT, [*outs, *forms], types_of(outs) + element.types)


def by_value(forms: Sequence[Form]) -> ByValue:
    leaves = list(flattened(forms))
    return tuple(
        (i - len(leaves), f.shape) for i, f in enumerate(leaves) if isinstance(f, ValueForm)
    )


def _known_rows(element: Element, forms: Sequence[Form]) -> tuple[Rows, ...]:
    """Only a length that the element is compiled for counts, so new shapes need no new code."""
    lengths = {length for _, length in element.fixed_extents}
    lengths.add((element.result and element.result.channels) or 0)
    leaves, found = list(flattened(forms)), []
    for place, form in enumerate(leaves, -len(leaves)):
        if not isinstance(form, ArrayForm) or len(form.shape) < 2 or form.shape[-1] not in lengths:
            continue
        length, itemsize = form.shape[-1], form.dtype.itemsize
        if length > 1 and form.strides[-2:] == (length * itemsize, itemsize):
            alignment = math.gcd(ALIGNMENT, form.misalignment, *form.strides[:-1])
            found.append(Rows(place, length, itemsize, alignment))
    return tuple(found)


def _is_small(form: Form, least: int) -> bool:
    shape = form.shape if isinstance(form, ArrayForm | ValueForm) else ()
    strides = form.strides if isinstance(form, ArrayForm) else ()
    span = sum((extent - 1) * abs(stride) for extent, stride in zip(shape, strides))
    return span < _SMALL and all(least <= extent < _SMALL for extent in shape)


def _has_spread_paths(element: Element, shape: Shape, forms: Sequence[Form]) -> bool:
    """A row of the launch is likely to go across the array, so their lengths give the spacing."""
    memory = (x for x in flattened(forms) if isinstance(x, ArrayForm | ValueForm | HandleForm))
    sides = [n for form, use in zip(memory, element.uses) if use.writes for n in form.shape]
    if element.reads <= MANY_READS or not sides:
        return False
    return len(shape) == 1 or shape[-1] < _CLOSEST_PATHS * max(sides)


def kernel_layout(
    element: Element, shape: Shape, outs: Sequence[Form], forms: Sequence[Form]
) -> Layout:
    """It pays only for an interpolation's taps. The frame reaches nothing in an empty ``out``."""
    if not element.samples_arrays:
        return Layout()
    are_small = [*(_is_small(x, 0) for x in outs), *(_is_small(x, 1) for x in flattened(forms))]
    rows = _known_rows(element, [*outs, *forms])
    return Layout(rows, all(are_small), _has_spread_paths(element, shape, forms))


def types_of(forms: Sequence[Form]) -> tuple[Any, ...]:
    return tuple(parameters.type_of(DIALECT, form) for form in forms)
