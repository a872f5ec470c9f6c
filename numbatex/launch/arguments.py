"""Reading a launch's arguments, split into what rarely changes and what changes at each call.

The first part is a flat list of *forms*, under which everything that follows from it is cached:
the compiled kernel, and the parameters that hold shapes and strides. The second is the values.
"""

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from numbatex.handle import Closable, Handle, not_an_argument
from numbatex.runtime import interop, streams
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView
from numbatex.spec.description import Description
from numbatex.spec.geometry import Shape

_ALIGNMENT = 16


class Reading:
    """One call's arguments."""

    __slots__ = ("borrowed", "forms", "streams", "values")

    def __init__(self, *forms: object) -> None:
        self.forms, self.values = list(forms), list[object]()
        #: The streams that Numba's arrays name as their own.
        self.streams: list[int] = []
        #: Arrays of a library whose allocator knows nothing of the launch's stream.
        self.borrowed: list[DeviceView] = []

    def add(self, arguments: Sequence[object]) -> None:
        for argument in arguments:
            (_readers.get(type(argument)) or _reader_for(argument))(self, argument)


class ArrayForm(NamedTuple):
    #: "torch", "cupy", or nothing for another library.
    library: str
    dtype: np.dtype
    shape: Shape
    strides: Shape
    #: How far its address is past a multiple of the widest alignment.
    misalignment: int
    readonly: bool


class TupleForm(NamedTuple):
    kind: type
    items: tuple["Form", ...]


class OtherForm(NamedTuple):
    """Something that only the compiler's own launch can pass."""

    kind: type


Form: TypeAlias = Description | np.dtype | ArrayForm | TupleForm | OtherForm


def _read_handle(reading: Reading, handle: Handle[Any]) -> None:
    reading.forms.append(handle._description)
    reading.values.append(handle._resource.number)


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
    reading.add(items)


def _read_tensor(reading: Reading, tensor: Any) -> None:
    pointer = tensor.data_ptr()
    form = tensor.dtype, tensor.shape, tensor.stride(), pointer % _ALIGNMENT, tensor.get_device()
    reading.forms.append(("torch", *form, tensor.is_neg() or tensor.is_conj()))
    reading.values.append(pointer)


def _read_cupy(reading: Reading, array: Any) -> None:
    data = array.data
    form = array.dtype, array.shape, array.strides, data.ptr % _ALIGNMENT, data.device_id
    reading.forms.append(("cupy", *form, False))
    reading.values.append(data.ptr)


def _read_numba(reading: Reading, array: Any) -> None:
    pointer = array.device_ctypes_pointer.value or 0
    reading.forms.append(
        ("", array.dtype, array.shape, array.strides, pointer % _ALIGNMENT, None, False)
    )
    reading.values.append(pointer)
    if array.stream:
        reading.streams.append(streams.handle_of(array.stream))


def host_array_error(kind: str) -> TypeError:
    return TypeError(
        f"a {kind} in host memory was passed to a GPU launch, and nothing is "
        "copied behind your back. Pass cuda.to_device(array), or an array of CuPy, PyTorch or JAX "
        "that is on the GPU."
    )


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
    form = view.dtype, view.shape, view.strides, view.pointer % _ALIGNMENT, None, view.readonly
    reading.forms.append(("", *form))
    reading.values.append(view.pointer)
    reading.streams.append(view.stream or 0)  # DLPack has made the default stream wait for it.
    reading.borrowed.append(view)


Reader = Callable[[Reading, Any], None]
_readers: dict[type, Reader] = {int: _read_int}


def _reader_for(argument: object) -> Reader:
    kind, library = type(argument), streams.library_of(argument)
    reader: Reader = _read_other
    if isinstance(argument, Handle):
        reader = _read_handle
    elif library:
        reader = _read_tensor if library == "torch" else _read_cupy
    elif any(base.__name__ == "DeviceNDArray" for base in kind.__mro__):  # Each compiler has one.
        reader = _read_numba
    elif isinstance(argument, tuple):
        reader = _read_tuple
    elif not isinstance(argument, enum.Enum | np.timedelta64):
        if kind in (float, bool) or isinstance(argument, np.integer | np.floating | np.bool_):
            reader = _read_number
        elif kind is complex or isinstance(argument, np.complexfloating):
            reader = _read_complex
    return _readers.setdefault(kind, reader)


def _array_form(raw: tuple[Any, ...], device: int) -> ArrayForm:
    library, dtype, shape, strides, misalignment, ordinal, readonly = raw
    if library == "torch":
        if ordinal < 0:
            raise host_array_error("Tensor")
        if readonly:
            raise ValueError(
                "a tensor is a negated or conjugated view, whose memory holds other values: pass "
                "tensor.resolve_neg().resolve_conj()."
            )
        dtype = interop.tensor_dtype(dtype)
        strides = [stride * dtype.itemsize for stride in strides]
    if ordinal not in (None, device) and 0 not in shape:
        raise ValueError(
            f"an array is on device {ordinal}, and the current device is {device}. Move it, or "
            f"make this call within `with cuda.gpus[{ordinal}]:`."
        )
    return ArrayForm(library, dtype, tuple(shape), tuple(strides), misalignment, readonly)


def parsed(raw: Sequence[Any], device: int) -> list[Form]:
    """A reading's flat forms as one checked form for each argument."""

    def take(first: Any, rest: Iterator[Any]) -> Form:
        if isinstance(first, Description):
            return first
        if isinstance(first, type):
            return np.dtype(first)
        if first[0] == "tuple":
            return TupleForm(first[1], tuple(take(next(rest), rest) for _ in range(first[2])))
        return OtherForm(first[1]) if first[0] == "other" else _array_form(first, device)

    remaining = iter(raw)
    return [take(first, remaining) for first in remaining]


def flattened(forms: Sequence[Form]) -> Iterator[Form]:
    for form in forms:
        yield from flattened(form.items) if isinstance(form, TupleForm) else [form]
