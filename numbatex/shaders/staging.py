"""A call on a GPU whose ``out`` or whose arguments are in host memory."""

from contextlib import closing
from typing import Any, Protocol

import numpy as np

from numbatex.launch.arguments import is_passed_by_value
from numbatex.runtime import interop, views
from numbatex.runtime.adapters.base import Array
from numbatex.shaders import host_arguments, outputs, overlaps
from numbatex.shaders.errors import WritesByValueError
from numbatex.shaders.new_arrays import library_of, replaced
from numbatex.shaders.outputs import Options
from numbatex.shaders.placement import is_host_array


class Ferry(Protocol):
    """Carries one call's arrays, which last until it is closed."""

    #: What the call must be given as ``stream=``.
    stream: object

    def blank(self, like: np.ndarray) -> Array: ...

    def upload(self, source: np.ndarray) -> Array: ...

    def download(self, source: Array, target: np.ndarray) -> None:
        """It waits."""

    def close(self) -> None: ...


class Runner(Protocol):
    def call(
        self, given: tuple[object, ...], out: Any, options: Options, stream: object
    ) -> Any: ...

    def ferry(self, everything: tuple[object, ...], stream: object) -> Ferry: ...

    def written(
        self, given: tuple[object, ...], out: Any, options: Options
    ) -> tuple[int, ...] | None:
        """The places of those that a call writes, among the flattened arguments, if it can tell."""


def _same_view(view: np.ndarray) -> object:
    return views.address_of(view), view.shape, view.strides, view.dtype


def _require_apart(arrays: dict[int, np.ndarray], written: list[int]) -> None:
    """The GPU has a copy of each, and would not see that they share memory."""
    for place in written:
        if interop.is_read_only(target := arrays[place]):
            raise ValueError(
                "the shader writes a host array that is read-only or repeats its elements, as a "
                "broadcast does. Pass an array that can be written."
            )
        others = (other for other in arrays.values() if _same_view(other) != _same_view(target))
        if any(overlaps.share_an_element(target, other) for other in others):
            raise ValueError(
                "the shader writes a host array that shares memory with another argument, and each "
                "is uploaded by itself. Pass a copy as one of them."
            )


def call(
    runner: Runner,
    given: tuple[object, ...],
    out: Any,
    options: Options,
    stream: object,
    uploads: bool,
) -> Any:
    """Without ``uploads``, only ``out`` is carried. Whatever the shader writes is copied back."""
    everything = out, *given
    options = options._replace(library=options.library or library_of(everything, on_gpu=True))
    with closing(runner.ferry(everything, stream)) as ferry:
        return _carried(runner, ferry, given, out, options, uploads)


def _carried(
    runner: Runner,
    ferry: Ferry,
    given: tuple[object, ...],
    out: Any,
    options: Options,
    uploads: bool,
) -> Any:
    leaves = tuple(outputs.flattened(given))
    places = [i for i, thing in enumerate(leaves) if uploads and is_host_array(thing)]
    arrays = {i: host_arguments.on_cpu(leaves[i]) for i in places}
    for array in arrays.values():
        outputs.require_readable(array.dtype.newbyteorder("="))
    target, host_out = out, None
    if is_host_array(out):
        host_out = host_arguments.on_cpu(out, writable=True)
        outputs.checked_array(host_arguments.layout(host_out), options)
        target = ferry.blank(host_out)
    copies: dict[object, Array] = {}

    def uploaded(chosen: list[int]) -> tuple[Any, ...]:
        for i in chosen:
            if _same_view(arrays[i]) not in copies:
                copies[_same_view(arrays[i])] = ferry.upload(arrays[i])
        return replaced(given, arrays | {i: copies[_same_view(arrays[i])] for i in chosen})

    on_device = uploaded([i for i in places if not is_passed_by_value(arrays[i])])
    try:
        written = runner.written(on_device, target, options)
    except WritesByValueError:
        on_device = uploaded(places)
        written = runner.written(on_device, target, options)
    changed = [i for i in written or () if i in arrays and arrays[i].size]
    _require_apart(arrays, changed)
    if written is None:
        on_device, changed = uploaded(places), [i for i in places if arrays[i].flags.writeable]
    results = runner.call(on_device, target, options, ferry.stream)
    for i in changed:
        ferry.download(copies[_same_view(arrays[i])], host_arguments.on_cpu(leaves[i], True))
    if host_out is None:
        return results
    ferry.download(target, host_out)
    return (out, *results[1:]) if isinstance(results, tuple) else out
