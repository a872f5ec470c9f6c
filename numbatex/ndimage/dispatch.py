"""Whether a call runs now, or gives a dask array."""

import sys
from typing import Any

from numbatex.handle import Device
from numbatex.interp.frameworks import Arrays
from numbatex.ndimage import kinds, outputs
from numbatex.ndimage.calls import Call
from numbatex.ndimage.prepared import Prepared
from numbatex.ndimage.tiling.storage import is_dasks


def _has_dask_array(input: Any, coordinates: Any) -> bool:
    if "dask.array" not in sys.modules:
        return False
    given = coordinates if isinstance(coordinates, list | tuple) else [coordinates]
    return is_dasks(input) or any(map(is_dasks, given))


def _may_be_lazy(input: Any, output: Any) -> bool:
    """Dask's chunks are NumPy's arrays or CuPy's, and a result is of its input's kind."""
    kind = input._kind if isinstance(input, Prepared) else kinds.kind_of(input)
    return kind.library in ("numpy", "cupy") and not outputs.is_array(output)


def _refuse_chunks(chunks: object) -> None:
    if chunks is not None:
        raise TypeError(
            f"chunks={chunks!r} is for dask arrays, and this call's result is not one: leave it "
            "out. max_memory= sets the size of tiles."
        )


def tracked_call(
    framework: type[Arrays],
    given: tuple[Any, ...],
    device: Device,
    stream: object,
    max_memory: int | None,
    chunks: object,
) -> Call:
    """For a framework that watches what is given: the input, the output or the map."""
    from numbatex.ndimage.tracked import TrackedCall

    _refuse_chunks(chunks)
    return TrackedCall(framework, given, device, stream, max_memory)


def general_call(
    input: Any,
    output: Any,
    device: Device,
    stream: object,
    max_memory: int | None,
    chunks: object,
    coordinates: Any = None,
) -> Call:
    call: type[Call] = Call
    if _has_dask_array(input, coordinates):
        from numbatex.ndimage import eager, lazy

        if _may_be_lazy(input, output):
            return lazy.LazyCall(input, output, device, stream, max_memory, chunks)
        call = eager.EagerCall
    _refuse_chunks(chunks)
    return call(input, output, device, stream, max_memory)
