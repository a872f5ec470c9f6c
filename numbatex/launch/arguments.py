"""Reading a launch's arguments, split into what rarely changes and what changes at each call.

The first part is a flat list of *forms*, under which everything that follows from it is cached:
the compiled kernel, and the parameters that hold shapes and strides. The second is the values.
"""

import enum
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from numbatex.handle import Closable, Handle, Home, not_an_argument
from numbatex.runtime import adapters, driver, interop, streams
from numbatex.runtime.adapters import OTHER
from numbatex.runtime.adapters.base import (
    ALIGNMENT,
    ArrayForm,
    Reading,
    host_array_error,
    wrong_device_error,
)
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView
from numbatex.spec.description import Description
from numbatex.spec.formats import BFLOAT16
from numbatex.spec.geometry import Shape


class HandleForm(NamedTuple):
    description: Description
    #: Nothing for a set.
    shape: Shape
    context: Home
    #: Whether it reads an ordinary array, which a shader's ``out`` could also be.
    in_place: bool


class TupleForm(NamedTuple):
    kind: type
    items: tuple["Form", ...]


class ValueForm(NamedTuple):
    """A small NumPy array, each of whose real numbers is a parameter of a shader's kernel."""

    dtype: np.dtype
    shape: Shape


class OtherForm(NamedTuple):
    """Something that only the compiler's own launch can pass."""

    #: Its class, or whatever its own reader has noted.
    kind: Any


Form: TypeAlias = HandleForm | np.dtype | ArrayForm | TupleForm | ValueForm | OtherForm
_MOST_BY_VALUE = 64


def handle_form(handle: Handle[Any]) -> HandleForm:
    _ = handle.value  # This refuses a handle that is on the CPU.
    resource, shape = handle._resource, getattr(handle, "shape", ())
    form = HandleForm(handle._description, shape, resource.context, bool(resource.reads.spans))
    handle._launch_form = form
    return form


def _read_handle(reading: Reading, handle: Handle[Any]) -> None:
    resource = handle._held or handle._resource
    reading.forms.append(handle._launch_form or handle_form(handle))
    reading.values.append(resource.number)


def _read_number(reading: Reading, number: object) -> None:
    reading.forms.append(type(number))
    reading.values.append(number)


def _read_int(reading: Reading, number: int) -> None:
    reading.forms.append(int if number < 2**63 else np.uint64)
    reading.values.append(number)


def _read_complex(reading: Reading, number: complex) -> None:
    reading.forms.append(type(number))
    reading.values += number.real, number.imag


def _read_tuple(reading: Reading, items: tuple[object, ...]) -> None:
    reading.forms.append(("tuple", type(items), len(items)))
    for item in items:
        READERS[type(item)](reading, item)


class Int64s(tuple[int, ...]):
    """A tuple of int64, which is read in one step however long it is."""


def _read_integers(reading: Reading, numbers: Int64s) -> None:
    reading.forms.append(("integers", len(numbers)))
    reading.values += numbers


def _read_view(reading: Reading, view: DeviceView) -> None:
    """For the library's own shaders, whose callers have checked it."""
    misalignment = view.pointer % ALIGNMENT
    reading.forms.append((OTHER, view.dtype, view.shape, view.strides, misalignment, None, False))
    reading.values.append(view.pointer)


def _read_other(reading: Reading, argument: Any) -> None:
    if isinstance(argument, Closable):
        raise TypeError(not_an_argument(argument))
    view = interop.device_view(argument, Stream(0, capturing=streams.resolve().capturing))
    if view is None:
        if isinstance(argument, list | np.void) or (
            hasattr(argument, "__array__") and not isinstance(argument, np.generic)
        ):
            raise host_array_error(type(argument).__name__)
        reading.forms.append(("other", type(argument)))
        return
    form = view.dtype, view.shape, view.strides, view.pointer % ALIGNMENT
    device = driver.device_of(view.pointer)
    reading.forms.append((adapters.of(argument), *form, device, view.readonly))
    reading.values.append(view.pointer)
    reading.streams += (view.stream or 0,)  # DLPack has made the default stream wait for it.
    reading.borrowed += (view,)


def is_passed_by_value(thing: Any) -> bool:
    if type(thing) is not np.ndarray or thing.size > _MOST_BY_VALUE:
        return False
    return thing.dtype.char in "?bBhHiIlLqQefdFD" and thing.dtype.isnative


def _read_numpys(reading: Reading, array: np.ndarray) -> None:
    if not (reading.is_for_shader and is_passed_by_value(array)):
        if reading.is_for_shader and array.size > _MOST_BY_VALUE:
            raise TypeError(
                f"an ndarray in host memory has {array.size} elements, and a shader on a GPU takes "
                f"at most {_MOST_BY_VALUE} by value. Nothing is copied behind your back: pass "
                'cuda.to_device(array), or device="cuda" to have it uploaded for the call.'
            )
        _read_other(reading, array)
        return
    reading.forms.append(ValueForm(array.dtype, array.shape))
    flat = array.ravel()
    reading.values += (flat.view(flat.real.dtype) if array.dtype.kind == "c" else flat).tolist()


Reader = Callable[[Reading, Any], None]


def _reader_for(kind: Any) -> Reader:
    if issubclass(kind, Handle):
        return _read_handle
    if (adapter := adapters.BY_TYPE[kind]).has_quick_read:
        return adapter.read
    if issubclass(kind, tuple):
        return _read_tuple
    if issubclass(kind, enum.Enum | np.timedelta64):
        return _read_other
    if kind in (float, bool) or issubclass(kind, np.integer | np.floating | np.bool_):
        return _read_number
    return _read_complex if kind is complex or issubclass(kind, np.complexfloating) else _read_other


class _Readers(dict[type, Reader]):
    def __missing__(self, kind: type) -> Reader:
        return self.setdefault(kind, _reader_for(kind))


#: By an argument's type.
READERS = _Readers(
    {int: _read_int, Int64s: _read_integers, DeviceView: _read_view, np.ndarray: _read_numpys}
)


def _array_form(raw: tuple[Any, ...], device: int, is_for_shader: bool) -> ArrayForm:
    form: ArrayForm
    if is_for_shader and interop.is_bfloat16_dtype(raw[1]):
        form = raw[0].checked_form((raw[0], np.dtype(np.int16), *raw[2:]))._replace(dtype=BFLOAT16)
    else:
        form = raw[0].checked_form(raw)
    if form.device not in (None, device) and 0 not in form.shape:
        raise wrong_device_error(form.device, device)
    return form


def parsed(raw: Sequence[Any], device: int, is_for_shader: bool = False) -> list[Form]:
    """A reading's flat forms as one checked form for each argument."""

    def take(first: Any, rest: Iterator[Any]) -> Form:
        if isinstance(first, HandleForm):
            first.context.require_current()
            return first
        if isinstance(first, ValueForm):
            return first
        if isinstance(first, type):
            return np.dtype(first)
        if first[0] == "integers":
            return TupleForm(tuple, (np.dtype(np.int64),) * first[1])
        if first[0] == "tuple":
            return TupleForm(first[1], tuple(take(next(rest), rest) for _ in range(first[2])))
        if first[0] == "other":
            return OtherForm(first[1])
        return _array_form(first, device, is_for_shader)

    remaining = iter(raw)
    return [take(first, remaining) for first in remaining]


def value_count(form: Form) -> int:
    """How many of a reading's values belong to a form that is no tuple."""
    if isinstance(form, ValueForm):
        return math.prod(form.shape) * value_count(form.dtype)
    return 2 if isinstance(form, np.dtype) and form.kind == "c" else 1


def flattened(forms: Sequence[Form]) -> Iterator[Form]:
    for form in forms:
        yield from flattened(form.items) if isinstance(form, TupleForm) else [form]
