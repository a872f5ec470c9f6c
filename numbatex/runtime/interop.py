"""Views of any library's arrays, without a copy."""

import itertools
import os
from functools import cache
from typing import NamedTuple

import numpy as np

from numbatex.handle import SIMULATED, Closable
from numbatex.runtime import adapters
from numbatex.runtime.adapters import BY_TYPE, NUMBA, NUMPY, OTHER, Adapter
from numbatex.runtime.adapters.base import NO_SYNCHRONISATION, Array
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView, View
from numbatex.spec import formats


def device_view(array: Array, stream: Stream, writable: bool = False) -> DeviceView | None:
    """The array's device memory, if it has any."""
    adapter = BY_TYPE[type(array)]
    if SIMULATED and adapter is not NUMBA and adapter.is_on_gpu(array):
        raise TypeError(
            f"a {type(array).__name__} in a real GPU's memory cannot be read under "
            "NUMBA_ENABLE_CUDASIM=1: pass a NumPy array, or one from cuda.to_device."
        )
    # A captured stream cannot wait for work outside its graph.
    consumer = NO_SYNCHRONISATION if stream.capturing else stream.handle
    return adapter.device_view(array, consumer, writable)


def is_read_only(view: View) -> bool:
    if 0 in view.strides and any(n > 1 and not step for n, step in zip(view.shape, view.strides)):
        return True
    return view.readonly if isinstance(view, DeviceView) else not view.flags.writeable


@cache
def is_bfloat16_dtype(dtype: object) -> bool:
    return str(dtype).endswith("bfloat16")


def holds_bfloat16(array: object) -> bool:
    return is_bfloat16_dtype(getattr(array, "dtype", None))


def require_library_in_graph(adapter: Adapter, stream: Stream) -> None:
    """Before the library itself converts an array, which it does on its own current stream."""
    if stream.capturing and adapter.current_stream() != stream.handle:
        raise ValueError(
            "bfloat16 is converted on its library's current stream, which this CUDA graph would "
            "miss: make the capturing stream the current one, or pass float32."
        )


def _refuse_lookalikes(given: object) -> None:
    """These hold or name an array, and NumPy would make something else of them."""
    kind = type(given).__name__
    if isinstance(given, Closable):
        raise TypeError(
            f"a {kind} is not accepted here: share a CudaArray (such as tex.array) "
            "by passing it to Texture or Surface, or copy it with copy_from."
        )
    if isinstance(given, str | os.PathLike):
        raise TypeError(
            f"{given!r} is not an array. If it names a file, open that first, for instance with "
            "np.load or zarr.open."
        )
    if hasattr(given, "keys") and not hasattr(given, "shape"):
        names = [repr(name) for name in itertools.islice(given.keys(), 4)]
        raise TypeError(
            f"this {kind} is not an array: pass one of its members, by a key such as "
            f"{' or '.join(names) or 'its name'}."
        )


def as_view(array: Array, stream: Stream, *, writable: bool = False) -> View:
    """Any array's memory, for work that will be queued on ``stream``.

    Asking for a writable view tells the array's library that its values change.
    """
    adapter = BY_TYPE[type(array)]
    if adapter is OTHER:
        _refuse_lookalikes(array)
    if is_bfloat16_dtype(getattr(array, "dtype", None)):
        if writable:
            raise TypeError("out holds bfloat16, which no copy writes: pass a float32 array.")
        if adapter.is_on_gpu(array):
            require_library_in_graph(adapter, stream)
        array = adapter.converted(array, "float32")
    view: View = array
    if type(array) is not np.ndarray:
        view = device_view(array, stream, writable) or adapter.host_view(array, writable)
    formats.require_numbers(view.dtype)
    if writable:
        if is_read_only(view):
            raise ValueError(
                f"out, a {type(array).__name__}, is read-only or repeats its elements: pass an "
                "array that can be written, or use copy_to_host()."
            )
        adapter.mark_written(array)
    return view


class Kind(NamedTuple):
    """What a call's result should be, if it is to be like an argument. Pickles store this."""

    #: An adapter's name. Any other library's array gives one of Numba's or NumPy's.
    library: str
    on_gpu: bool
    is_bfloat16: bool = False

    @property
    def adapter(self) -> Adapter:
        return adapters.BY_NAME[self.library]


def kind_of(array: Array) -> Kind:
    adapter = BY_TYPE[type(array)]
    on_gpu = adapter.is_on_gpu(array)
    if adapter in (OTHER, NUMPY):
        return Kind(NUMBA.name if on_gpu else NUMPY.name, on_gpu)
    return Kind(adapter.name, on_gpu, holds_bfloat16(array))
