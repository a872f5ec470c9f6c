"""What a shader on a GPU makes of the forms of its arguments."""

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
from numbatex.lifting.results import Element
from numbatex.runtime.adapters import OTHER
from numbatex.runtime.launching import Parameter
from numbatex.runtime.views import DeviceView, packed_strides
from numbatex.shaders import outputs
from numbatex.shaders.frames import extent_count
from numbatex.shaders.kernels import ByValue
from numbatex.shaders.new_arrays import Output
from numbatex.shaders.overlaps import BY_VALUE, Memory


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


def types_of(forms: Sequence[Form]) -> tuple[Any, ...]:
    return tuple(parameters.type_of(DIALECT, form) for form in forms)
